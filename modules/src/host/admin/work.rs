//! Gathering the steps and diffs of a task.

use pvbook_converge::{Change, Diff, Done, Plan, Report, Step};

use crate::host::files::Edit;
use crate::host::files::with_streams;

/// The steps and diffs that a task turns out to need, if any.
#[derive(Default)]
pub(crate) struct PlannedSteps {
    pub steps: Vec<Step>,
    pub diffs: Vec<Diff>,
}

impl PlannedSteps {
    pub fn add(&mut self, step: Step, diffs: impl IntoIterator<Item = Diff>) {
        self.steps.push(step);
        self.diffs.extend(diffs);
    }

    pub fn edit(&mut self, edit: Option<Edit>) {
        if let Some(edit) = edit {
            self.add(edit.step(), edit.diffs);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn change(self, report: Report) -> Change {
        let mut change = Change::new(report);
        for step in self.steps {
            change = change.step(step);
        }
        change.diffs(self.diffs)
    }

    /// A plan after whose steps the executor observes again, to find what else is needed.
    pub fn plan_and_observe_again(self, report: Report) -> Plan {
        if self.is_empty() {
            report.into()
        } else {
            self.change(report).into()
        }
    }

    /// A plan whose steps end the task.
    pub fn plan(self, report: Report) -> Plan {
        if self.is_empty() {
            report.into()
        } else {
            self.change(report).last().into()
        }
    }
}

pub(crate) fn transition(
    key: impl Into<String>,
    before: impl ToString,
    after: impl ToString,
) -> Diff {
    Diff::value(key, Some(before.to_string()), Some(after.to_string()))
}

/// Adds what the steps printed.
pub(crate) fn with_output(report: Report, done: &[Done]) -> Report {
    let outputs = || done.iter().filter_map(|done| done.output.as_ref());
    let stdout: String = outputs().map(|output| output.stdout_text()).collect();
    let stderr: String = outputs().map(|output| output.stderr_text()).collect();
    with_streams(report, &stdout, &stderr)
}
