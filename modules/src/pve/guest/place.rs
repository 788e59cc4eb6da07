//! The node of a new guest: the one that its task names, or with `node: auto` one that has room.

use pvbook_converge::{AtArgument, Error, NewGuest, Pve, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Vmid};

use super::settings::Settings;

/// What PVE gives a VM with no `memory`.
const DEFAULT_MIB: u64 = 512;

pub(crate) fn memory_bytes(setting: Option<&str>) -> u64 {
    let mib = setting.and_then(|setting| {
        Props::parse("memory", setting)
            .ok()?
            .get("current")?
            .parse()
            .ok()
    });
    mib.unwrap_or(DEFAULT_MIB).saturating_mul(1 << 20)
}

/// Chooses among the nodes that are up, have what the settings name, and pass `check`. If there is none, the error
/// says what each lacks. For a clone, `clone_id` is its id and `inherited_memory` its template's `memory`.
pub(crate) async fn choose_node(
    pve: &Pve<'_>,
    name: &str,
    settings: &Settings,
    clone_id: Option<Vmid>,
    inherited_memory: Option<String>,
    check: impl AsyncFn(&NodeName) -> Result<()>,
) -> Result<NodeName> {
    let (mut eligible, mut reasons) = (Vec::new(), Vec::new());
    for node in pve.nodes().await?.into_iter().filter(|node| node.online) {
        let mut problems = settings.problems_on(pve, &node.name, clone_id).await;
        if let Err(problem) = check(&node.name).await {
            problems.push(problem);
        }
        match Error::all(problems) {
            Ok(()) => eligible.push(node.name),
            Err(problems) => reasons.push((node.name, problems)),
        }
    }
    if eligible.is_empty() {
        Error::on_nodes(reasons)?;
    }
    let guest = NewGuest {
        kind: settings.kind(),
        name,
        memory_bytes: memory_bytes(settings.text("memory").or(inherited_memory).as_deref()),
    };
    pve.place(&guest, &eligible).await.at("node")
}

/// The node that a task names for a new guest, which must be up.
pub(crate) async fn named_node(pve: &Pve<'_>, node: &str, name: &str) -> Result<NodeName> {
    let node = pve.node(node).await.at("node")?;
    if !node.online {
        let problem = format!("cannot make `{name}`: node {} is offline", node.name);
        return Err(Error::unreachable(problem).at("node"));
    }
    Ok(node.name)
}
