//! `node: auto` for a new guest.

use pvbook_converge::{Error, NewGuest, Pve, Result};
use pvbook_pve::NodeName;
use pvbook_pve::props::Props;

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

/// Chooses among the nodes that are up and have the storage and bridges. `inherited` is the template's `memory`.
pub(crate) async fn place(
    pve: &Pve<'_>,
    name: &str,
    storage: Option<&str>,
    settings: &Settings,
    inherited: Option<String>,
) -> Result<NodeName> {
    let eligible = eligible(pve, storage, settings).await?;
    place_among(pve, name, settings, inherited, &eligible).await
}

/// The nodes that could run the guest. If there is none, the error says what each lacks.
pub(crate) async fn eligible(
    pve: &Pve<'_>,
    storage: Option<&str>,
    settings: &Settings,
) -> Result<Vec<NodeName>> {
    let (mut eligible, mut reasons) = (Vec::new(), Vec::new());
    for node in pve.nodes().await?.into_iter().filter(|node| node.online) {
        let mut problems = settings.problems_on(pve, &node.name).await;
        if let Some(id) = storage {
            problems.extend(
                pve.storage(&node.name, id, Some(settings.kind().disk_content()))
                    .await
                    .err(),
            );
        }
        match Error::all(problems) {
            Ok(()) => eligible.push(node.name),
            Err(problems) => reasons.push((node.name, problems)),
        }
    }
    if eligible.is_empty() {
        Error::on_nodes(reasons)?;
    }
    Ok(eligible)
}

pub(crate) async fn place_among(
    pve: &Pve<'_>,
    name: &str,
    settings: &Settings,
    inherited: Option<String>,
    eligible: &[NodeName],
) -> Result<NodeName> {
    let memory_bytes = memory_bytes(settings.text("memory").or(inherited).as_deref());
    pve.place(
        &NewGuest {
            kind: settings.kind(),
            name,
            memory_bytes,
        },
        eligible,
    )
    .await
}
