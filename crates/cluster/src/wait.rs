//! Something to wait for, with a deadline.

use std::time::Duration;

/// The executor pauses, and then observes again. `observe` returns it as an error, and `plan` as a plan.
#[derive(Debug, Clone)]
pub struct Wait {
    pub what: String,
    pub deadline: Deadline,
    pub help: Option<String>,
    pub interval: Option<Duration>,
    /// See [`Wait::noting_timeout_as`].
    pub timeout_note: Option<&'static str>,
}

#[derive(Debug, Clone, Copy)]
pub enum Deadline {
    Lock,
    Task,
    Exactly(Duration),
}

impl Wait {
    /// `what` completes "waiting for ...". The deadline is `pve_lock_timeout`.
    pub fn new(what: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            deadline: Deadline::Lock,
            help: None,
            interval: None,
            timeout_note: None,
        }
    }

    /// The wait is for a PVE task that is known to be running, so the deadline is `pve_task_timeout`.
    pub fn on_task(mut self) -> Self {
        self.deadline = Deadline::Task;
        self
    }

    pub fn at_most(mut self, limit: Duration) -> Self {
        self.deadline = Deadline::Exactly(limit);
        self
    }

    /// Looks at a fixed interval instead of backing off.
    pub fn every(mut self, interval: Duration) -> Self {
        self.interval = Some(interval);
        self
    }

    /// The deadline does not fail the task. The failure's message is pinned under `key`, and the module observes
    /// again, so that it can undo its work first.
    pub fn noting_timeout_as(mut self, key: &'static str) -> Self {
        self.timeout_note = Some(key);
        self
    }

    /// What to tell the user at the deadline.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}
