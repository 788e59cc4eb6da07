//! Guests that are locked, half-made or hidden: what to wait for, and when waiting cannot help.

use pvbook_cluster::guest::is_work;
use pvbook_cluster::guest::listing::GuestsOnNode;
use pvbook_converge::{Error, Found, Guest, GuestKind, Pve, Result, Wait};
use pvbook_pve::Vmid;

use crate::pve::guest::drive::Drive;

/// The tasks that hold `lock: clone` or `lock: create` on a new guest. A clone's task bears the source's id.
const MAKERS: &[&str] = &[
    "qmclone",
    "qmcreate",
    "qmrestore",
    "vzclone",
    "vzcreate",
    "vzrestore",
];

pub(crate) fn is_being_created(guest: &Guest) -> bool {
    matches!(guest.lock(), Some("clone" | "create"))
}

async fn maker_runs(pve: &Pve<'_>, node: &pvbook_pve::NodeName) -> Result<bool> {
    Ok(pve
        .running_tasks(node, None)
        .await?
        .iter()
        .any(|kind| MAKERS.contains(&kind.as_str())))
}

/// The wait for a guest that is being made or removed; an error if provably nothing is working on it.
pub(super) async fn unfinished(pve: &Pve<'_>, guest: &Guest) -> Result<Wait> {
    let Guest { vmid, node, .. } = guest;
    let (lock, tool) = (guest.lock().unwrap_or_default(), guest.kind.tool());
    let recovery = |first: &str| {
        format!(
            "on {node}, run `{first}{tool} unlock {vmid} && {tool} destroy {vmid} --purge --destroy-unreferenced-disks 1`, \
         then run the playbook again"
        )
    };
    if !is_being_created(guest) {
        return Ok(Wait::new(format!("{guest} to be removed"))
            .help(format!("if no task is removing it: {}", recovery(""))));
    }
    let wait = Wait::new(format!("the {lock} of {guest} on {node} to end"));
    if maker_runs(pve, node).await? {
        return Ok(wait.on_task());
    }
    let sources = stranded_sources(pve, guest).await?;
    // A restore over a guest takes this lock too, and until it begins the guest is whole.
    let whole =
        lock == "create" && sources.is_empty() && Drive::all(guest)?.iter().any(Drive::is_owned);
    let recovery = if whole {
        format!("on {node}, run `{tool} unlock {vmid}`, then run the playbook again")
    } else {
        let unlocks = sources.iter().map(|id| format!("pct unlock {id} && "));
        recovery(&unlocks.collect::<String>())
    };
    if !pve.sees_all_tasks(node).await? {
        return Ok(wait.help(format!(
            "without Sys.Audit on /nodes/{node}, pvbook cannot tell whether it still runs; if it does not: {recovery}"
        )));
    }
    // The task may have ended, and another begun, between the reads.
    let still = matches!(pve.guest(*vmid).await?, Found::Guest(now) if is_being_created(&now) && now.node == *node);
    if !still || maker_runs(pve, node).await? {
        return Ok(wait);
    }
    let lock = if whole { "restore" } else { lock };
    Err(Error::failed(format!(
        "{guest} on {node} is what an interrupted {lock} left behind: it is locked and no {lock} is running there. \
         Only root can clear the lock"
    ))
    .help(recovery))
}

/// Waits for the guest's lock to go, and for any task on it to end. Some tasks take their lock late, or take none.
pub(crate) async fn wait_until_idle(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    if let Some(wait) = pve.blocking_lock(guest).await? {
        return Err(wait.into());
    }
    match pve.wait_for_running_task(guest).await? {
        Some(wait) => Err(wait.into()),
        None => Ok(()),
    }
}

/// For a task that knows its guest `by_name`, the wait for a VM that has none because it is being restored.
pub(super) async fn restoring(pve: &Pve<'_>, guest: &Guest, by_name: bool) -> Result<Option<Wait>> {
    if !by_name || !guest.name().is_empty() || guest.lock().is_some() || guest.is_foreseen() {
        return Ok(None);
    }
    let wait = Wait::new(format!("the restore of {guest} to end"));
    if pve.is_being_restored(guest).await? {
        return Ok(Some(wait.on_task()));
    }
    // The restore may have ended since the guest was read.
    let is_nameless =
        matches!(pve.guest(guest.vmid).await?, Found::Guest(now) if now.name().is_empty());
    if is_nameless {
        return Ok(None);
    }
    Ok(Some(wait))
}

/// The containers beside `clone` that are locked as a clone's source is, with no task working on them.
async fn stranded_sources(pve: &Pve<'_>, clone: &Guest) -> Result<Vec<Vmid>> {
    let mut stranded = Vec::new();
    if clone.kind != GuestKind::Container {
        return Ok(stranded);
    }
    for (vmid, listed) in pve.read(GuestsOnNode(&clone.node, clone.kind)).await? {
        if listed.lock.as_deref() != Some("disk") {
            continue;
        }
        let tasks = pve.running_tasks(&clone.node, Some(vmid)).await?;
        if !tasks.iter().any(|task_type| is_work(task_type)) {
            stranded.push(vmid);
        }
    }
    Ok(stranded)
}

/// A login that is limited to a pool sees a clone only once it has joined the pool, at the very end.
pub(super) async fn hidden(pve: &Pve<'_>, vmid: Vmid) -> Result<Wait> {
    let wait = Wait::new(format!(
        "guest {vmid}, which may be a clone in progress, to become visible"
    ));
    for node in pve.nodes().await?.iter().filter(|node| node.online) {
        if maker_runs(pve, &node.name).await? {
            return Ok(wait.on_task());
        }
    }
    if !matches!(pve.guest(vmid).await?, Found::Hidden(_)) {
        return Ok(wait);
    }
    Err(Error::failed(format!(
        "id {vmid} is taken by a guest that this login may not see; nothing was changed"
    ))
    .help(format!(
        "choose a free id, or grant VM.Audit on /vms/{vmid}"
    ))
    .at("vmid"))
}
