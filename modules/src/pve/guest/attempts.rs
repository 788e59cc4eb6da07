//! Learning from a node's task history what became of a request that leaves no state to observe.

use pvbook_cluster::guest::PveTask;
use pvbook_converge::{Error, Guest, Observer, Pve, Result, Wait};
use pvbook_pve::{NodeName, Vmid};

/// The tasks of one type on a guest that had not ended when this playbook task first looked. Each list is newest first.
#[derive(Default)]
pub(crate) struct PveTasks {
    /// Those that began later.
    new: Vec<PveTask>,
    /// Those that were already running, as a killed run leaves them.
    inherited: Vec<PveTask>,
}

impl PveTasks {
    /// The first call, which must come before the request is sent, notes the tasks that are already there.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        kind: &str,
    ) -> Result<Self> {
        Self::on_node(observer, pve, &guest.node, guest.vmid, kind).await
    }

    pub async fn on_node(
        observer: &Observer,
        pve: &Pve<'_>,
        node: &NodeName,
        vmid: Vmid,
        kind: &str,
    ) -> Result<Self> {
        let mut attempts = Self::default();
        if observer.check_mode() {
            return Ok(attempts);
        }
        let tasks = pve.task_history(node, vmid, kind).await?;
        let was_running = observer.pin(&format!("{kind} tasks of {vmid} on {node}"), || {
            Ok(tasks
                .iter()
                .map(|task| (task.upid.as_str(), task.end.is_none()))
                .collect())
        })?;
        for task in tasks {
            match was_running[task.upid.as_str()].as_bool() {
                None => attempts.new.push(task),
                Some(true) => attempts.inherited.push(task),
                Some(false) => {}
            }
        }
        Ok(attempts)
    }

    pub fn all(&self) -> impl Iterator<Item = &PveTask> {
        self.new.iter().chain(&self.inherited)
    }

    pub fn running(&self) -> bool {
        self.all().any(|task| task.end.is_none())
    }

    fn succeeded(&self) -> bool {
        self.new.iter().any(PveTask::succeeded)
    }

    /// Why the newest one failed. One that only met a lock has done nothing, and does not count.
    pub fn failure(&self) -> Option<&str> {
        let end = self.new.first()?.end.as_deref()?;
        if self.succeeded() || end.contains("is locked") || end.contains("can't lock") {
            return None;
        }
        Some(end)
    }
}

/// Whether the work of a step has been done.
pub(crate) enum Outcome {
    NotDone,
    Done,
    /// This login had already begun a task of that type, and it has succeeded. If the caller finds that it did the
    /// same work, it is that of a killed run, and is not done again.
    Inherited(PveTask),
}

/// What has become of the step `label`, which starts a task of type `kind`. After a lost reply it is not done only
/// when the node lists no such task and the request can no longer be under way.
pub(crate) async fn outcome(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
    label: &str,
    kind: &str,
) -> Result<Outcome> {
    if observer.done(label).is_some() {
        return Ok(Outcome::Done);
    }
    // Asked before the list is read, so that a request which lands between the two is not missed.
    let under_way = pve.may_still_be_in_flight(label);
    let attempts = PveTasks::observe(observer, pve, guest, kind).await?;
    if attempts.running() {
        return Err(Wait::new(format!("the {kind} task on {guest} to end"))
            .on_task()
            .into());
    }
    if !observer.uncertain(label) {
        let own = attempts
            .inherited
            .into_iter()
            .find(|task| task.succeeded() && task.is_by(pve.identity()));
        return Ok(own.map_or(Outcome::NotDone, Outcome::Inherited));
    }
    if let Some(why) = attempts.failure() {
        return Err(
            Error::failed(format!("cannot {label}: {why}")).help(format!(
                "see the log of the last {kind} task on {}",
                guest.node
            )),
        );
    }
    if attempts.succeeded() {
        return Ok(Outcome::Done);
    }
    if under_way {
        return Err(Wait::new(format!("an unanswered request to {label} to land or lapse")).into());
    }
    Ok(Outcome::NotDone)
}
