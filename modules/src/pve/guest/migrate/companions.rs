//! The guests that an HA rule keeps together with the one that a task moves. HA moves each in a task of its own, so a
//! migration is over, and later tasks find them where the plan has them, only once they have all arrived.

use pvbook_converge::{Found, Guest, Observer, Pve, Result};
use pvbook_pve::Vmid;
use serde_json::json;

use crate::pve::guest::common::{check_ha, follow_up};

/// The key under which the task remembers their ids.
const COMPANIONS: &str = "companions";

pub(super) fn note(observer: &Observer, companions: &[Guest]) -> Result<()> {
    let ids: Vec<Vmid> = companions.iter().map(|companion| companion.vmid).collect();
    observer.pin(COMPANIONS, || Ok(json!(ids)))?;
    Ok(())
}

/// Waits until the [noted](note) guests have followed `guest` to its node.
pub(super) async fn wait_for(observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    let noted = observer.pinned(COMPANIONS).unwrap_or_default();
    for vmid in serde_json::from_value::<Vec<Vmid>>(noted).unwrap_or_default() {
        let Found::Guest(companion) = pve.guest(vmid).await? else {
            continue;
        };
        if companion.lock() == Some("migrate")
            && let Some(wait) = pve.blocking_lock(&companion).await?
        {
            return Err(wait.into());
        }
        if companion.node != guest.node {
            check_ha(&companion, &pve.power(&companion).await?)?;
            let to = format!("follow {guest} to {}", guest.node);
            return Err(follow_up(&companion, &to).into());
        }
    }
    Ok(())
}
