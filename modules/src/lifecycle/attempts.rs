//! Learning from a node's task history what became of a request that leaves no state to observe.

use pvbook_converge::{Error, Guest, Json, Look, Pve, Result, Wait};
use pvbook_pve::text;

use crate::guest::Ready;

/// The tasks of one type on a guest that began after this playbook task first looked.
pub(crate) struct Attempts {
    /// Each one's status, newest first; `None` while it runs.
    ends: Vec<Option<String>>,
}

impl Attempts {
    /// The first call, which must come before the request is sent, notes the tasks that are already there.
    pub async fn observe(look: &Look, pve: &Pve<'_>, guest: &Guest, kind: &str) -> Result<Self> {
        if look.check_mode() {
            return Ok(Self { ends: Vec::new() });
        }
        let (path, vmid) = (format!("/nodes/{}/tasks", guest.node), guest.vmid.to_string());
        let listed = pve.query(&path, &[("source", "all"), ("typefilter", kind), ("vmid", &vmid)]).await?;
        let tasks = listed.as_array().map(Vec::as_slice).unwrap_or_default();
        let upid = |task: &Json| task.get("upid").cloned().unwrap_or_default();
        let earlier = look.pin(&format!("{path} {kind} {vmid}"), || Ok(tasks.iter().map(upid).collect()))?;
        let new =
            tasks.iter().filter(|task| earlier.as_array().is_some_and(|old| !old.contains(&upid(task))));
        let end = |task: &Json| task.get("endtime").and(task.get("status")).and_then(text);
        Ok(Self { ends: new.map(end).collect() })
    }

    pub fn running(&self) -> bool {
        self.ends.contains(&None)
    }

    fn succeeded(&self) -> bool {
        self.ends.iter().flatten().any(|end| end == "OK" || end.starts_with("WARNINGS"))
    }

    /// Why the newest one failed. One that only met a lock has done nothing, and does not count.
    pub fn failure(&self) -> Option<&str> {
        let end = self.ends.first()?.as_deref().filter(|_| !self.succeeded())?;
        Some(end).filter(|end| !end.contains("is locked") && !end.contains("can't lock"))
    }
}

/// Whether the step `label`, which starts a task of type `kind`, has run. After a lost reply the answer is no only
/// when the node lists no such task and the request can no longer be under way.
pub(crate) async fn has_run(
    look: &Look,
    pve: &Pve<'_>,
    guest: &Guest,
    label: &str,
    kind: &str,
) -> Result<Ready<bool>> {
    if look.done(label).is_some() {
        return Ok(Ready::Now(true));
    }
    // Asked before the list is read, so that a request which lands between the two is not missed.
    let under_way = pve.may_still_land(label);
    let attempts = Attempts::observe(look, pve, guest, kind).await?;
    if !look.uncertain(label) {
        return Ok(Ready::Now(false));
    }
    if attempts.running() {
        return Ok(Ready::After(Wait::new(format!("the {kind} task on {guest} to end")).on_task()));
    }
    if let Some(why) = attempts.failure() {
        return Err(Error::failed(format!("cannot {label}: {why}"))
            .help(format!("see the log of the last {kind} task on {}", guest.node)));
    }
    Ok(if under_way && !attempts.succeeded() {
        Ready::After(Wait::new(format!("an unanswered request to {label} to land or lapse")))
    } else {
        Ready::Now(attempts.succeeded())
    })
}
