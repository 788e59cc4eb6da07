//! How a script can fail to give a result.

use std::path::PathBuf;
use std::time::Duration;

/// Why a script gave no result. A script that ran and failed is an `Output` with a status instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing of the script was sent, so trying again is safe.
    #[error("cannot reach {host}: {reason}")]
    Unreachable { host: String, reason: String },
    #[error(
        "outcome unknown: the link to {host} was lost while a command ran ({reason}). \
         The command was not repeated; check whether it took effect"
    )]
    OutcomeUnknown { host: String, reason: String },
    #[error("a command on {host} did not finish within {after:?} and was stopped")]
    Timeout { host: String, after: Duration },
    /// The machine answered, but would not switch user. Nothing of the script was sent.
    #[error("cannot become {user} on {host} with {method}: {reason}")]
    Become {
        host: String,
        user: String,
        method: &'static str,
        reason: String,
    },
    /// A connection variable or keyword that cannot be used.
    #[error("host {host}: {problem}")]
    Setting { host: String, problem: String },

    /// A target or a script that cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} the local file {}: {source}", path.display())]
    LocalFile {
        action: &'static str,
        path: PathBuf,
        source: std::io::Error,
    },
}

impl Error {
    /// Whether `ssh` refused a host key for being unknown or changed. It says so only in words. A key that the
    /// user has marked `@revoked` does not count, as nothing may overrule that.
    pub fn is_host_key_refusal(&self) -> bool {
        let Self::Unreachable { reason, .. } = self else {
            return false;
        };
        reason.contains("Host key verification failed") && !reason.contains("revoked")
    }
}
