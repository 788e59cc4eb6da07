//! `node: auto` for a new VM.

use pvbook_converge::{Error, GuestKind, Newcomer, Pve, Result};
use pvbook_pve::NodeName;
use pvbook_pve::props::Props;

use super::settings::Settings;

/// What PVE gives a VM with no `memory`.
const DEFAULT_MIB: u64 = 512;

pub(crate) fn memory_bytes(setting: Option<&str>) -> u64 {
    let mib = setting.and_then(|setting| Props::parse("memory", setting).ok()?.get("current")?.parse().ok());
    mib.unwrap_or(DEFAULT_MIB).saturating_mul(1 << 20)
}

/// Chooses among the nodes that are up and have the storage and bridges. `inherited` is the template's `memory`.
pub(crate) async fn place(
    pve: &Pve<'_>,
    name: &str,
    storage: Option<&str>,
    settings: &Settings,
    inherited: Option<String>,
) -> Result<NodeName> {
    let (mut eligible, mut reasons) = (Vec::new(), Vec::new());
    for node in pve.nodes().await?.into_iter().filter(|node| node.online) {
        let mut problems = settings.problems_on(pve, &node.name).await;
        if let Some(id) = storage {
            problems.extend(pve.storage(&node.name, id, Some("images")).await.err());
        }
        eligible.extend(problems.is_empty().then_some(node.name));
        reasons.extend(problems);
    }
    if eligible.is_empty() {
        Error::all(reasons)?;
    }
    let memory_bytes = memory_bytes(settings.text("memory").or(inherited).as_deref());
    pve.place(&Newcomer { kind: GuestKind::Vm, name, memory_bytes }, &eligible).await
}
