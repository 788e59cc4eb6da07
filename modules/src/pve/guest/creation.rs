//! What `vm_create` and `ct_create` share: a new guest's node, its first settings, and the claim on its id.

use pvbook_converge::{Effect, Error, Guest, Result, Step};
use pvbook_pve::{NodeName, Vmid};

use crate::pve::guest::common::{AUTO, Search, claim_id, placement_differences};
use crate::pve::guest::settings::Settings;

/// Noted by a task that has found its guest absent.
pub(crate) const MADE_HERE: &str = "made here";

/// How a guest differs from the task's `node` and `pool`. One that the task has just made is not looked up again.
pub(crate) async fn differences(
    search: &Search<'_>,
    guest: &Guest,
    node: Option<&str>,
    pool: Option<&str>,
) -> Result<Vec<String>> {
    match search.observer.pinned(MADE_HERE) {
        Some(_) => Ok(Vec::new()),
        None => placement_differences(&search.pve, guest, node, pool).await,
    }
}

pub(crate) async fn node(search: &Search<'_>, name: &str, settings: &Settings) -> Result<NodeName> {
    let pve = &search.pve;
    let node = match search.selector.node.as_deref() {
        Some(AUTO) => return crate::pve::guest::place(pve, name, None, settings, None).await,
        Some(node) => pve.node(node).await?,
        None => <[_; 1]>::try_from(pve.nodes().await?)
            .map(|[only]| only)
            .map_err(|_| {
                Error::invalid(format!(
                    "`{name}` does not exist, and the task does not say where to create it"
                ))
                .help("give `node` or `pve_node`: a node's name, or `auto`")
            })?,
    };
    if !node.online {
        return Err(Error::unreachable(format!(
            "cannot make `{name}`: node {} is offline",
            node.name
        )));
    }
    Ok(node.name)
}

/// The settings that go with the create itself. PVE checks the right to set tags before the guest has joined its
/// pool, so for a login with rights only there they are left to the next round.
pub(crate) async fn first_settings(
    search: &Search<'_>,
    vmid: Vmid,
    pool: Option<&str>,
    settings: Settings,
) -> Result<Settings> {
    let pooled = pool.is_some() && !search.observer.is_delegated();
    let later = pooled
        && !search
            .pve
            .may(&format!("/vms/{vmid}"), "VM.Config.Options")
            .await?;
    Ok(if later {
        settings.without(&["tags"])
    } else {
        settings
    })
}

/// Completes the step that creates `guest`, whose id is the task's own or else `automatic`.
pub(crate) fn claim(step: Step, guest: &Guest, automatic: bool, pool: Option<&str>) -> Step {
    let step = claim_id(step, guest, automatic)
        .heavy(&guest.node)
        .requires(guest.acl(), "VM.Allocate")
        .raced_if("already exists on node");
    match pool {
        Some(pool) => step.effect(Effect::join_pool(guest.vmid, pool)),
        None => step,
    }
}
