//! What the engine tells the reporters.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use pvbook_cluster::guest::fleet::Orphan;
use pvbook_converge::{ClusterUsed, Diff, Fate, Subject};
use pvbook_pve::Vmid;
use serde::Serialize;
use serde_json::Value;

/// One task on one host, from `TaskStarted` to `TaskFinished`. Unique within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskRunId(pub u64);

/// Events carry no time: the sink stamps them as they arrive.
pub enum Event {
    /// The check before a play's first write, which lasts until `PlayStarted`.
    Checking {
        hosts: usize,
    },
    /// A play, or one `serial` batch of it. `tasks` is the number known per host, for the progress bar.
    PlayStarted {
        name: String,
        hosts: Vec<Arc<str>>,
        tasks: usize,
        lockstep: bool,
    },
    /// Optional for a task that ends without waiting on anything.
    TaskStarted {
        unit: TaskRunId,
        host: Arc<str>,
        task: Rc<TaskInfo>,
    },
    /// What a started task is doing now, such as `cloning` at 40 percent. Ends any wait.
    Progress {
        unit: TaskRunId,
        doing: String,
        percent: Option<f32>,
    },
    /// A started task waits, until its next `Progress`, `Waiting`, `Resumed` or `TaskFinished`.
    Waiting {
        unit: TaskRunId,
        wait: Wait,
    },
    Resumed {
        unit: TaskRunId,
    },
    /// A host cannot start its next task, until its next `TaskStarted` or `TaskFinished`.
    HostWaiting {
        host: Arc<str>,
        wait: Wait,
    },
    /// One item of a loop. The task's own result follows the last one.
    ItemFinished {
        host: Arc<str>,
        task: Rc<TaskInfo>,
        label: String,
        status: Status,
        result: Value,
    },
    /// `until` was false, and the task will run again.
    Retrying {
        host: Arc<str>,
        task: Rc<TaskInfo>,
        attempt: u64,
        attempts: u64,
    },
    TaskFinished(Box<Finished>),
    /// The host has nothing left to do in this play.
    HostDone {
        host: Arc<str>,
    },
    /// Printed once, however often it is sent.
    Warning(String),
    /// A remark on the run itself: `no hosts matched`, `interrupted; waiting for 3 tasks`.
    Notice(String),
    /// A problem that belongs to no one task, such as a failed preflight check.
    Error(String),
}

/// What is the same for every host that runs a task.
#[derive(Debug, Default)]
pub struct TaskInfo {
    /// As Ansible shows it: `role : name`, or the module when there is no name.
    pub name: String,
    pub module: String,
    /// `file:line`.
    pub location: Option<String>,
    pub handler: bool,
}

#[derive(Clone, Debug)]
pub struct Wait {
    /// The limit that holds it (`pve_storage_limit`, `throttle`, `forks`) or `needs`; the recap sums by this.
    /// Empty when it waits on the state of something.
    pub limit: &'static str,
    /// Reads after "waiting for": `storage ceph`, `task server on k3s-1`.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Changed,
    Failed,
    Skipped,
    Unreachable,
    Undetermined,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Changed => "changed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Unreachable => "unreachable",
            Self::Undetermined => "undetermined",
        }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Unreachable)
    }
}

pub struct Finished {
    pub unit: TaskRunId,
    pub host: Arc<str>,
    pub task: Rc<TaskInfo>,
    pub status: Status,
    /// What `register` would hold. `msg` is the text of a failure or an undetermined task.
    pub result: Value,
    pub changes: Vec<Change>,
    /// The guests that the task created and destroyed, in order.
    pub fates: Vec<(Vmid, Fate)>,
    pub delegated_to: Option<String>,
    /// A failure that `ignore_errors` or `ignore_unreachable` lets pass.
    pub ignored: bool,
    /// A failure that a `rescue` section takes over.
    pub rescued: bool,
    /// The sink drops the result and the changes' values.
    pub no_log: bool,
    /// Show the result without `-v`, as for `debug`.
    pub show_result: bool,
    /// Show the changes: `--diff`, or the task's `diff` keyword.
    pub show_diff: bool,
    /// A failure rendered with its source line, shown in place of `msg`.
    pub diagnostic: Option<String>,
    pub failed_pve_task: Option<FailedPveTask>,
}

/// A task on the cluster whose failure made the playbook's task fail.
pub struct FailedPveTask {
    /// PVE's name for the kind of task, such as `qmclone`.
    pub kind: String,
    pub node: String,
    /// PVE's reason, without the task's log.
    pub reason: String,
}

impl FailedPveTask {
    pub fn of(error: &pvbook_pve::Error) -> Option<Self> {
        let upid = error.upid()?;
        Some(Self {
            kind: upid.kind().to_owned(),
            node: upid.node().to_string(),
            reason: error.text().to_owned(),
        })
    }
}

impl Finished {
    pub fn new(
        unit: TaskRunId,
        host: Arc<str>,
        task: Rc<TaskInfo>,
        status: Status,
        result: Value,
    ) -> Self {
        Self {
            unit,
            host,
            task,
            status,
            result,
            changes: Vec::new(),
            fates: Vec::new(),
            delegated_to: None,
            ignored: false,
            rescued: false,
            no_log: false,
            show_result: false,
            show_diff: false,
            diagnostic: None,
            failed_pve_task: None,
        }
    }

    pub(super) fn stops_host(&self) -> bool {
        self.status.is_failure() && !self.ignored && !self.rescued
    }

    pub(super) fn message(&self) -> String {
        message(&self.result)
    }
}

/// Why a result is a failure, or is undetermined. For a loop, that includes its first failed item.
pub(super) fn message(result: &Value) -> String {
    let own = message_without_items(result);
    let mut items = result
        .get("results")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    match items.find(|item| item.get("failed") == Some(&Value::Bool(true))) {
        Some(item) => format!("{own}\n{}", message(item)).trim_start().to_owned(),
        None => own,
    }
}

pub(super) fn message_without_items(result: &Value) -> String {
    let field = |key: &str| match result.get(key)? {
        Value::Null => None,
        Value::String(text) => Some(text.trim_end().to_owned()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    };
    let labelled = |key: &str| field(key).map(|text| format!("{key}: {text}"));
    let details = [
        field("msg").or_else(|| field("censored")),
        labelled("assertion"),
        labelled("rc"),
        labelled("stderr").or_else(|| labelled("stdout")),
    ];
    let mut lines: Vec<String> = details.into_iter().flatten().collect();
    if result.get("failed_when_result") == Some(&Value::Bool(true)) {
        lines.push("`failed_when` is true".into());
    }
    lines.join("\n")
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The guest that changes, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest: Option<Subject>,
    #[serde(flatten)]
    pub diff: Diff,
}

/// Per host, counted as Ansible counts: `ok` includes `changed` and ignored failures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Counts {
    pub ok: u32,
    pub changed: u32,
    pub failed: u32,
    pub unreachable: u32,
    pub skipped: u32,
    pub rescued: u32,
    pub ignored: u32,
    pub undetermined: u32,
}

#[derive(Debug, Default)]
pub struct Recap {
    pub hosts: IndexMap<Arc<str>, Counts>,
    pub interrupted: bool,
    /// Bad input or a failed preflight stopped the run; it was reported as an `Event::Error`.
    pub refused: bool,
    pub unfinished: Unfinished,
    /// A task that did not fail has warned of work that it could not do.
    pub left_undone: bool,
    /// Filled in only for a plan.
    pub clusters: Vec<ClusterUsed>,
    /// Filled in only for a plan, or with `--prune`.
    pub orphans: Vec<Orphan>,
}

/// What a failure kept from running, besides the rest of the failed hosts' own tasks.
#[derive(Debug, Default)]
pub struct Unfinished {
    /// The hosts of a stopped play that had not reached its end.
    pub hosts: Vec<Arc<str>>,
    /// Whole plays were left out. Their hosts are not known, as earlier tasks may add hosts and groups.
    pub plays: bool,
    /// `add_host` ran. A rerun has those hosts only if the host that added them runs too.
    pub added_hosts: bool,
}
