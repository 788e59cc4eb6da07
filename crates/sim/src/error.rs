//! The simulator's own errors, and the failures that it answers requests with.

use std::collections::BTreeMap;
use std::io;

/// Why the simulator could not start, stop, or do what its controller asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A cluster file, state file, fault rule or option is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// The simulated cluster refused a mutation, with the text that Proxmox VE would give.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action: action.into(),
            cause,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure.one_line())
    }
}

/// An API error as Proxmox VE reports it.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub status: u16,
    pub message: String,
    pub errors: BTreeMap<String, String>,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            errors: BTreeMap::new(),
        }
    }

    /// What a handler's plain `die` becomes: a 500, whatever the cause.
    pub fn died(text: impl AsRef<str>) -> Self {
        Self::new(500, format!("{}\n", text.as_ref()))
    }

    pub fn parameters(errors: BTreeMap<String, String>) -> Self {
        Self {
            errors,
            ..Self::new(400, "Parameter verification failed.\n")
        }
    }

    pub fn parameter(name: &str, text: impl Into<String>) -> Self {
        Self::parameters(BTreeMap::from([(name.to_owned(), text.into())]))
    }

    pub fn forbidden(detail: impl AsRef<str>) -> Self {
        match detail.as_ref() {
            "" => Self::new(403, "Permission check failed\n"),
            detail => Self::new(403, format!("Permission check failed ({detail})\n")),
        }
    }

    /// Something that Proxmox VE can do and the simulator cannot.
    pub fn not_modelled(what: &str) -> Self {
        Self::new(501, format!("{what} is not implemented by the simulator"))
    }

    /// The same failure, caught and raised again behind `prefix`.
    pub fn after(self, prefix: &str) -> Self {
        Self::died(format!("{prefix}{}", self.one_line()))
    }

    /// The text as a task's exit status shows it.
    pub fn one_line(&self) -> String {
        let mut text = self.message.trim_end().to_owned();
        if matches!(self.status, 400 | 403) {
            text = format!("{} {text}", self.status);
        }
        for (name, problem) in &self.errors {
            text = format!("{text} {name}: {}", problem.trim_end());
        }
        text.replace('\n', " ")
    }
}

/// Fails with a 500.
pub(crate) fn die<T>(text: impl AsRef<str>) -> Outcome<T> {
    Err(Failure::died(text))
}

/// Fails with a 400 that blames one parameter.
pub(crate) fn reject<T>(name: &str, text: impl Into<String>) -> Outcome<T> {
    Err(Failure::parameter(name, text))
}
