//! Gathering the steps and diffs of a task.

use pvbook_converge::{Change, Diff, Done, Plan, Report, Step};

use crate::host::files::Edit;
use crate::host::files::with_streams;

/// What a step prints last if its tool found nothing to do, where only the tool can tell.
pub(crate) const NO_EFFECT: &str = "pvbook: no effect";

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

    /// A plan whose steps end the task. It is no change if each of them prints [`NO_EFFECT`].
    pub fn plan(self, report: Report) -> Plan {
        if self.is_empty() {
            return report.into();
        }
        let finish = |report: Report, done: Vec<Done>| {
            if done.iter().all(had_no_effect) {
                Ok(report.changed(false))
            } else {
                Ok(report)
            }
        };
        self.change(report).finish(finish).into()
    }

    /// A result with a `msg` that names what changes.
    pub fn summary(&self) -> Report {
        let keys: Vec<_> = self.diffs.iter().map(|diff| diff.key.as_str()).collect();
        let message = if keys.is_empty() {
            String::new()
        } else {
            format!("changed: {}", keys.join(", "))
        };
        Report::new().with("msg", message)
    }
}

fn had_no_effect(done: &Done) -> bool {
    let output = done.output.as_ref();
    output.is_some_and(|output| output.stdout_text().trim_end().ends_with(NO_EFFECT))
}

pub(crate) fn transition(
    key: impl Into<String>,
    before: impl ToString,
    after: impl ToString,
) -> Diff {
    Diff::value(key, Some(before.to_string()), Some(after.to_string()))
}

pub(crate) fn stdout_of(done: &[Done]) -> String {
    let outputs = done.iter().filter_map(|done| done.output.as_ref());
    outputs.map(|output| output.stdout_text()).collect()
}

/// Adds what the steps printed.
pub(crate) fn with_output(report: Report, done: &[Done]) -> Report {
    let outputs = done.iter().filter_map(|done| done.output.as_ref());
    let stderr: String = outputs.map(|output| output.stderr_text()).collect();
    with_streams(report, &stdout_of(done), &stderr)
}
