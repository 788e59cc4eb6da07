//! How a command ends.

use std::fmt::Display;
use std::process::ExitCode;

use crate::report::{self, Recap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    BadInput = 1,
    HostFailed = 2,
    Changes = 3,
    Unreachable = 4,
    Interrupted = 130,
}

impl Exit {
    pub fn of(recap: &Recap) -> Self {
        let any = |count: fn(&report::Counts) -> u32| {
            recap.hosts.values().any(|counts| count(counts) > 0)
        };
        if recap.interrupted {
            Self::Interrupted
        } else if any(|counts| counts.unreachable) {
            Self::Unreachable
        // Exit code 1 promises that nothing was done, so a refusal in a later play cannot have it.
        } else if any(|counts| counts.failed) || (recap.refused && any(|counts| counts.changed)) {
            Self::HostFailed
        } else if recap.refused {
            Self::BadInput
        } else {
            Self::Done
        }
    }
}

/// Stops a command with exit code 1. Anything that can be displayed converts into it.
pub struct Failure(Vec<String>);

impl Failure {
    pub fn several(messages: Vec<String>) -> Self {
        Self(messages)
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(vec![error.to_string()])
    }
}

pub(super) fn conclude(outcome: Result<Exit, Failure>) -> ExitCode {
    report::source_warnings();
    let mut exit = outcome.unwrap_or_else(|Failure(messages)| {
        for (index, message) in messages.iter().enumerate() {
            if index > 0 {
                report::err("");
            }
            report::error(message);
        }
        Exit::BadInput
    });
    if let Err(error) = report::terminal::flush() {
        report::error(&format!("some output was lost: {error}"));
        let _ = report::terminal::flush();
        if exit == Exit::Done {
            exit = Exit::BadInput;
        }
    }
    ExitCode::from(exit as u8)
}
