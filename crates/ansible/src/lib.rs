//! The user's own Ansible, for `--ansible-fallback`.
//!
//! One `ansible-playbook` is started when it is first needed, and serves the whole run (`server.py`). It forks a
//! worker for each connection to its socket. A worker takes one request at a time, and is kept for the next.
//! Ansible opens no connection to a host: it hands its commands back (`connection.py`).

mod fallback;
mod known;
mod process;
mod protocol;
mod worker;

pub use fallback::{Fallback, enable, fallback};
pub use known::is_known_module;
pub use protocol::{Command, Output, PluginCall, PluginKind, Task, Variables};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot start `ansible-playbook`: {0}")]
    CannotStart(String),
    #[error("Ansible gave no result: {0}")]
    NoResult(String),
    /// In Ansible's own words.
    #[error("{0}")]
    Failed(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::NoResult(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::NoResult(error.to_string())
    }
}
