//! How a module call ended.

use pvbook_pve::Vmid;

use crate::{Diff, Error, ErrorKind, Map, Report, Subject};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok,
    Changed,
    Failed,
    Skipped,
    Unreachable,
    Undetermined,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Created,
    Destroyed,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    pub status: Status,
    /// What `register` gets: the module's values, `changed`, `failed`, and `msg` when something went wrong.
    pub result: Map,
    /// What was changed, or would be, each with the guest that it is about. Filled whether or not diffs are shown,
    /// except for file contents.
    pub diffs: Vec<(Option<Subject>, Diff)>,
    /// The guests that were made and destroyed, or would be, in order.
    pub fates: Vec<(Vmid, Fate)>,
    pub warnings: Vec<String>,
    /// The task has left something undone, as one of its warnings says. `plan --exit-code` counts that as drift.
    pub left_undone: bool,
    /// Why it failed or is undetermined, unless the module itself reported a failure.
    pub error: Option<Error>,
}

impl Outcome {
    fn new(status: Status, changed: bool, values: Map) -> Self {
        let mut result = Map::with_capacity(values.len() + 3);
        result.insert("changed".into(), changed.into());
        result.extend(values);
        match status {
            Status::Skipped => result.insert("skipped".into(), true.into()),
            Status::Unreachable => result.insert("unreachable".into(), true.into()),
            Status::Undetermined => result.insert("undetermined".into(), true.into()),
            Status::Ok | Status::Changed | Status::Failed => None,
        };
        if status != Status::Unreachable {
            result.insert("failed".into(), (status == Status::Failed).into());
        }
        Self {
            status,
            result,
            diffs: Vec::new(),
            fates: Vec::new(),
            warnings: Vec::new(),
            left_undone: false,
            error: None,
        }
    }

    pub(crate) fn of_report(mut report: Report, changed: bool) -> Self {
        let changed = report.changed.unwrap_or(changed);
        let for_now = report.for_now.unwrap_or_default();
        let status = match report.failure {
            Some(message) => {
                report.values.insert("msg".into(), (*message).into());
                Status::Failed
            }
            None if report
                .values
                .get("skipped")
                .is_some_and(|skipped| skipped == true) =>
            {
                Status::Skipped
            }
            None if changed => Status::Changed,
            None => Status::Ok,
        };
        Self {
            diffs: report
                .diffs
                .into_iter()
                .map(|diff| (report.subject.clone(), diff))
                .collect(),
            warnings: [for_now.warnings, report.warnings].concat(),
            left_undone: report.left_undone || for_now.left_undone,
            ..Self::new(status, changed, report.values)
        }
    }

    pub(crate) fn skipped(mut report: Report) -> Self {
        report
            .values
            .entry("msg")
            .or_insert_with(|| "would have run if not in check mode".into());
        Self::new(Status::Skipped, false, report.values)
    }

    /// `changed` says whether anything was written before the error.
    pub fn of_error(error: &Error, changed: bool) -> Self {
        let status = match error.kind() {
            ErrorKind::Unreachable => Status::Unreachable,
            ErrorKind::Undetermined => Status::Undetermined,
            ErrorKind::Failed
            | ErrorKind::Setup
            | ErrorKind::Invalid
            | ErrorKind::Interrupted
            | ErrorKind::Waiting => Status::Failed,
        };
        let mut values = error.values().clone();
        values.insert("msg".into(), error.to_string().into());
        Self {
            error: Some(error.clone()),
            ..Self::new(status, changed, values)
        }
    }
}
