//! The modules that only report on the cluster.

mod nodes;
mod storages;
mod tasks;

pub(super) use nodes::SPEC as NODE_SPEC;
use pvbook_converge::{AtArgument, Json, Pve, Result};
use pvbook_pve::NodeName;
pub(super) use storages::SPEC as STORAGE_SPEC;
pub(super) use tasks::SPEC as TASK_SPEC;

/// The node that the argument `node` names, or else all that are online.
async fn chosen_nodes(pve: &Pve<'_>, named: Option<&String>) -> Result<Vec<NodeName>> {
    if let Some(name) = named {
        return Ok(vec![pve.node(name).await.at("node")?.name]);
    }
    let online = pve.nodes().await?.into_iter().filter(|node| node.online);
    Ok(online.map(|node| node.name).collect())
}

fn set(row: &mut Json, key: &str, value: impl Into<Json>) {
    if let Some(fields) = row.as_object_mut() {
        fields.insert(key.to_owned(), value.into());
    }
}
