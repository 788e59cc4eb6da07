//! The reasons why a task cannot go on.

use crate::source::Diagnostic;
use crate::vars::Unavailable;

/// Why a task cannot go on.
#[derive(Debug, Clone)]
pub enum Stop {
    /// It reads the host in this slot, and is to be tried again when that host has come as far.
    Peer(usize),
    Undetermined(String),
    Undefined {
        problem: Diagnostic,
        /// The variable or key that does not exist, if it is known.
        name: Option<String>,
    },
    Failed(Diagnostic),
    /// The run was interrupted, or the play ended, before the task did anything.
    Cancelled,
}

impl Stop {
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Diagnostic::new(message))
    }

    /// For a place where there is no task to be undetermined and no peer to wait for.
    pub fn into_diagnostic(self) -> Diagnostic {
        match self {
            Self::Undefined { problem, .. } | Self::Failed(problem) => problem,
            Self::Undetermined(reason) => Diagnostic::new(reason),
            Self::Peer(_) | Self::Cancelled => Diagnostic::new("interrupted"),
        }
    }
}

impl From<Diagnostic> for Stop {
    fn from(problem: Diagnostic) -> Self {
        Self::Failed(problem)
    }
}

impl From<Unavailable> for Stop {
    fn from(unavailable: Unavailable) -> Self {
        match unavailable {
            Unavailable::Peer(slot) => Self::Peer(slot),
            Unavailable::Undetermined(name) => {
                Self::Undetermined(format!("it depends on `{name}`, which is undetermined"))
            }
            Unavailable::Broken(problem) => Self::Failed(problem),
        }
    }
}

impl From<pvbook_converge::Error> for Stop {
    fn from(error: pvbook_converge::Error) -> Self {
        let is_single = error.clone().split().len() == 1;
        match error.fix() {
            Some(fix) if is_single => Self::Failed(Diagnostic::new(error.message()).help(fix)),
            _ => Self::failed(error.to_string()),
        }
    }
}
