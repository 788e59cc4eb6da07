//! How a task, or one item of its loop, ended.

use pvbook_converge::{self as converge, Fate, Json, Map};
use pvbook_pve::Vmid;

use super::render::stop::Stop;
use crate::report::{Change, FailedPveTask, Status};
use crate::schedule::{Part, StepResult};
use crate::source::{Diagnostic, Span};
use crate::yaml::Node;

#[derive(Default)]
pub struct Outcome {
    /// What `register` gets. The status is read from it, as in Ansible.
    pub result: Map,
    pub changes: Vec<Change>,
    /// The guests that the task created and destroyed, in order.
    pub fates: Vec<(Vmid, Fate)>,
    /// The result is the point of the task, as for `debug`.
    pub show: bool,
    pub diagnostic: Option<Diagnostic>,
    /// The module's error, while `msg` is its text.
    pub error: Option<converge::Error>,
    /// For a loop, that of its first failed item.
    pub failed_pve_task: Option<FailedPveTask>,
    pub delegated_to: Option<String>,
    /// A failure that `ignore_errors` or `ignore_unreachable` lets pass.
    pub ignored: bool,
    pub notify: Vec<String>,
    /// What an include brings in.
    pub parts: Vec<Part>,
    /// Where a `meta` task sends the host.
    pub step_result: Option<StepResult>,
    /// The task did nothing, and is not reported.
    pub cancelled: bool,
}

impl Outcome {
    pub fn of<const N: usize>(fields: [(&str, Json); N]) -> Self {
        let mut result = Map::with_capacity(N + 2);
        result.extend(fields.map(|(key, value)| (key.to_owned(), value)));
        Self {
            result,
            ..Self::default()
        }
    }

    pub fn skipped(condition: &Node) -> Self {
        Self::of([
            ("changed", false.into()),
            ("skipped", true.into()),
            ("skip_reason", "Conditional result was False".into()),
            ("false_condition", condition_text(condition)),
        ])
    }

    pub fn stopped(stop: Stop, span: &Span) -> Self {
        let mut outcome = Self::of([("changed", false.into())]);
        outcome.stop(stop, span);
        outcome
    }

    /// Ends the task this way, keeping what it has done so far.
    pub fn stop(&mut self, stop: Stop, span: &Span) {
        match stop {
            Stop::Peer(_) | Stop::Cancelled if self.result.len() == 1 => self.cancelled = true,
            Stop::Peer(_) | Stop::Cancelled => {
                self.fail("stopped before the task had ended".into())
            }
            Stop::Undetermined(reason) => {
                self.set("failed", false);
                self.set("undetermined", true);
                self.set("msg", reason);
            }
            Stop::Undefined { problem, .. } | Stop::Failed(problem) => {
                self.fail(problem.to_string());
                self.diagnostic = Some(problem.or_at(span));
            }
        }
    }

    pub fn fail(&mut self, message: String) {
        self.set("failed", true);
        self.set("msg", message);
        self.error = None;
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        match self.result.get_mut(key) {
            Some(slot) => *slot = value.into(),
            None => {
                self.result.insert(key.to_owned(), value.into());
            }
        }
    }

    pub fn is(&self, flag: &str) -> bool {
        self.result.get(flag) == Some(&Json::Bool(true))
    }

    pub fn status(&self) -> Status {
        let in_order = [
            Status::Failed,
            Status::Unreachable,
            Status::Undetermined,
            Status::Skipped,
            Status::Changed,
        ];
        in_order
            .into_iter()
            .find(|status| self.is(status.word()))
            .unwrap_or(Status::Ok)
    }
}

impl From<converge::Outcome> for Outcome {
    fn from(outcome: converge::Outcome) -> Self {
        let converge::Outcome {
            mut result,
            diffs,
            fates,
            warnings,
            error,
            ..
        } = outcome;
        if !warnings.is_empty() {
            result.entry("warnings").or_insert(warnings.into());
        }
        let changes = diffs
            .into_iter()
            .map(|(guest, diff)| Change { guest, diff })
            .collect();
        let pve_error = error.as_ref().and_then(converge::Error::pve);
        Self {
            result,
            changes,
            fates,
            failed_pve_task: pve_error.and_then(FailedPveTask::of),
            error,
            ..Self::default()
        }
    }
}

pub fn condition_text(condition: &Node) -> Json {
    match condition.as_bool() {
        Some(flag) => flag.into(),
        None => condition.text().unwrap_or_default().into(),
    }
}
