//! Tells whether a cluster is the one that a plan was made for.

use pvbook_converge::ClusterIdentity;

/// Why `found` is not the cluster `saved`, if it is not. Nodes may have joined or left since.
///
/// Clusters are often named alike, so the nodes' certificates decide. The simulator makes new ones whenever it starts.
pub fn difference(
    saved: &ClusterIdentity,
    found: &ClusterIdentity,
    is_simulated: bool,
) -> Option<String> {
    if let (Some(saved), Some(found)) = (&saved.name, &found.name)
        && saved != found
    {
        return Some(format!("it is named {found}, and not {saved}"));
    }
    let mut has_common_node = false;
    for (node, certificate) in &found.nodes {
        let Some(saved) = saved.nodes.get(node) else {
            continue;
        };
        has_common_node = true;
        if !is_simulated && saved.is_some() && certificate.is_some() && saved != certificate {
            return Some(format!("its node {node} has another certificate"));
        }
    }
    if has_common_node {
        return None;
    }
    Some("it has none of the plan's nodes".to_owned())
}
