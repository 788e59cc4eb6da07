//! What a module's `plan` returns.

use serde::Serialize;

use crate::{Done, Json, Map, Result, Step, Subject, Wait};

pub enum Plan {
    /// Nothing is left to do.
    Converged(Report),
    /// Observe again shortly.
    Wait(Wait),
    Change(Change),
}

/// A module's return values.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub(crate) values: Map,
    pub(crate) warnings: Vec<String>,
    pub(crate) left_undone: bool,
    /// Boxed, as few reports have any.
    pub(crate) for_now: Option<Box<ForNow>>,
    pub(crate) diffs: Vec<Diff>,
    pub(crate) failure: Option<Box<str>>,
    pub(crate) changed: Option<bool>,
    pub(crate) subject: Option<Subject>,
}

/// Warnings about the guest's present state, which a later [stage](crate::Stages) of the task may end.
#[derive(Debug, Clone, Default)]
pub(crate) struct ForNow {
    pub warnings: Vec<String>,
    pub left_undone: bool,
}

impl Report {
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts with the guest's `vmid`, `name` and `node`.
    pub fn about(subject: Subject) -> Self {
        let report = Self::new()
            .with("vmid", subject.vmid.get())
            .with("name", subject.name.as_str())
            .with("node", subject.node.to_string());
        Self {
            subject: Some(subject),
            ..report
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Json>) -> Self {
        self.values.insert(key.to_owned(), value.into());
        self
    }

    pub fn with_all(mut self, values: Map) -> Self {
        self.values.extend(values);
        self
    }

    pub fn warn(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }

    /// Warns that the task, though it does not fail, has left something undone.
    pub fn leave_undone(mut self, warning: impl std::fmt::Display) -> Self {
        self.left_undone = true;
        self.warn(format!("unfinished: {warning}"))
    }

    /// As [`Report::warn`], for what every look at the guest reports while it lasts, such as a pending reboot. In a
    /// task of several stages, only the last look counts.
    pub fn warn_for_now(mut self, warning: impl Into<String>) -> Self {
        let for_now = self.for_now.get_or_insert_default();
        for_now.warnings.push(warning.into());
        self
    }

    /// As [`Report::leave_undone`], in the way of [`Report::warn_for_now`].
    pub fn leave_undone_for_now(mut self, warning: impl std::fmt::Display) -> Self {
        self.for_now.get_or_insert_default().left_undone = true;
        self.warn_for_now(format!("unfinished: {warning}"))
    }

    pub fn warn_all(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    /// What another program says that it changed, which no plan could know beforehand.
    pub fn with_diffs(mut self, diffs: Vec<Diff>) -> Self {
        self.diffs = diffs;
        self
    }

    /// Fails the task and keeps the values, as for a command that exits non-zero.
    pub fn fail(mut self, message: impl Into<String>) -> Self {
        self.failure = Some(message.into().into());
        self
    }

    /// Overrides `changed`, for an action whose own output tells.
    pub fn changed(mut self, changed: bool) -> Self {
        self.changed = Some(changed);
        self
    }
}

/// What a change does to a running guest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Impact {
    #[default]
    Live,
    NeedsReboot,
    RerunsCloudInit,
    /// A running guest is stopped, restarted or paused.
    Downtime,
    Destroys,
}

/// One changed value or file. `None` is "absent".
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Diff {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The two sides are file contents, to be shown as a unified diff.
    pub text: bool,
    pub impact: Impact,
    /// The two sides are not for every reader, so reports say only how much changes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

impl Diff {
    pub fn value(key: impl Into<String>, before: Option<String>, after: Option<String>) -> Self {
        Self {
            key: key.into(),
            before,
            after,
            text: false,
            impact: Impact::Live,
            private: false,
        }
    }

    pub fn text(path: impl Into<String>, before: Option<String>, after: Option<String>) -> Self {
        Self {
            text: true,
            ..Self::value(path, before, after)
        }
    }

    pub fn impact(mut self, impact: Impact) -> Self {
        self.impact = impact;
        self
    }

    /// Keeps both sides out of the reports if `private` is true. It never lifts an earlier mark.
    pub fn private(mut self, private: bool) -> Self {
        self.private |= private;
        self
    }

    /// Marks the diff as private unless a file with these permission bits can be read by everyone.
    pub fn with_file_mode(self, mode: u32) -> Self {
        self.private(mode & 0o004 == 0)
    }
}

type Finish = Box<dyn FnOnce(Report, Vec<Done>) -> Result<Report>>;

/// Steps to apply in order, and what they change.
///
/// Afterwards the executor observes and plans again, unless the change is [`last`](Change::last). In check mode it
/// does so only if a step has a known effect; otherwise the task ends there as changed, with `report`.
pub struct Change {
    pub(crate) steps: Vec<Step>,
    pub(crate) diffs: Vec<Diff>,
    pub(crate) report: Report,
    pub(crate) finish: Option<Finish>,
    pub(crate) foreseeable: bool,
    pub(crate) together: bool,
}

impl Change {
    pub fn new(report: Report) -> Self {
        Self {
            steps: Vec::new(),
            diffs: Vec::new(),
            report,
            finish: None,
            foreseeable: true,
            together: false,
        }
    }

    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn diff(mut self, diff: Diff) -> Self {
        self.diffs.push(diff);
        self
    }

    pub fn diffs(mut self, diffs: impl IntoIterator<Item = Diff>) -> Self {
        self.diffs.extend(diffs);
        self
    }

    /// The steps do not depend on each other: each begins once it has its permits, and one that fails stops no other.
    pub fn together(mut self) -> Self {
        self.together = true;
        self
    }

    /// The steps verify their own work, so the task ends with `report` and no further look.
    pub fn last(self) -> Self {
        self.finish(|report, _| Ok(report))
    }

    /// As `last`, with the result made from `report` and what each step returned.
    pub fn finish(
        mut self,
        finish: impl FnOnce(Report, Vec<Done>) -> Result<Report> + 'static,
    ) -> Self {
        self.finish = Some(Box::new(finish));
        self
    }

    /// Nobody can tell what the steps would change: skipped under `--check`, undetermined in a plan.
    pub fn unforeseeable(mut self) -> Self {
        self.foreseeable = false;
        self
    }
}

impl From<Report> for Plan {
    fn from(report: Report) -> Self {
        Self::Converged(report)
    }
}

impl From<Wait> for Plan {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Change> for Plan {
    fn from(change: Change) -> Self {
        Self::Change(change)
    }
}
