//! Why a module stopped.

use std::fmt;

use indexmap::IndexMap;
use indexmap::map::Entry;
use pvbook_pve::{Class, NodeName};

use crate::{Json, Map};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Failed,
    /// The task names something that the cluster lacks (a node, template, storage, bridge or privilege).
    /// Found ahead of a play, it stops the play before its first write.
    Setup,
    /// The task is wrong whatever the cluster holds. It stops a play as `Setup` does.
    Invalid,
    Unreachable,
    /// The answer cannot be known in a forecast or on the simulator. It is no failure.
    Undetermined,
    Interrupted,
}

/// What was tried and what came back, with what to do about it.
#[derive(Debug, Clone)]
pub struct Error(Box<Inner>);

#[derive(Debug, Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    values: Map,
    pve: Option<pvbook_pve::Error>,
    others: Vec<Error>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Inner {
            kind,
            message,
            help: None,
            values: Map::new(),
            pve: None,
            others: Vec::new(),
        }))
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn setup(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    pub fn undetermined(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Undetermined, message)
    }

    /// A reply from PVE that is not shaped as expected: `problem`, and then how the reply begins.
    pub fn odd_reply(problem: impl fmt::Display, reply: &Json) -> Self {
        // A JSON value's own `Display` ignores a precision.
        let reply = reply.to_string();
        Self::failed(format!("{problem}: {reply:.200}"))
    }

    /// `Ok` when there are none; otherwise one error that lists them all.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let mut errors = errors.into_iter().flat_map(Error::split);
        let Some(mut first) = errors.next() else {
            return Ok(());
        };
        first.0.others.extend(errors);
        Err(first)
    }

    /// As [`Error::all`], for what each of several nodes lacks. A problem that they share is said once.
    pub fn on_nodes(problems: impl IntoIterator<Item = (NodeName, Error)>) -> Result<()> {
        let mut alike: IndexMap<String, (Error, Vec<String>)> = IndexMap::new();
        for (node, errors) in problems {
            for error in errors.split() {
                match alike.entry(error.message().replace(node.as_str(), "")) {
                    Entry::Vacant(entry) => drop(entry.insert((error, Vec::new()))),
                    Entry::Occupied(entry) if entry.get().0.message() == error.message() => {}
                    Entry::Occupied(mut entry) => entry.get_mut().1.push(node.to_string()),
                }
            }
        }
        Self::all(alike.into_values().map(|(mut error, other_nodes)| {
            let others = match other_nodes.as_slice() {
                [] => return error,
                [only] => only.clone(),
                [most @ .., last] => format!("{} and {last}", most.join(", ")),
            };
            error.0.message += &format!("; the same holds for {others}");
            error
        }))
    }

    /// The separate problems that [`Error::all`] joined.
    pub fn split(mut self) -> Vec<Error> {
        let others = std::mem::take(&mut self.0.others);
        std::iter::once(self).chain(others).collect()
    }

    /// Adds the fix.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Adds a field to the failed task's result.
    pub fn with(mut self, key: &str, value: impl Into<Json>) -> Self {
        self.0.values.insert(key.to_owned(), value.into());
        self
    }

    /// Says what was being tried.
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        self.0.message = format!("{what}: {}", self.0.message);
        self
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn fix(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    pub(crate) fn values(&self) -> &Map {
        &self.0.values
    }

    /// PVE's own answer, when that is the cause.
    pub fn pve(&self) -> Option<&pvbook_pve::Error> {
        self.0.pve.as_ref()
    }

    /// Whether PVE answered with a text that contains `part`.
    pub fn pve_said(&self, part: &str) -> bool {
        self.pve().is_some_and(|error| error.mentions(part))
    }

    /// Whether PVE refused for lack of a privilege.
    pub fn is_forbidden(&self) -> bool {
        self.pve().is_some_and(|error| error.status() == Some(403))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(help) = &self.0.help {
            write!(f, "\nhelp: {help}")?;
        }
        self.0
            .others
            .iter()
            .try_for_each(|other| write!(f, "\n{other}"))
    }
}

impl std::error::Error for Error {}

impl From<pvbook_pve::Error> for Error {
    fn from(source: pvbook_pve::Error) -> Self {
        let kind = if source.class() == Class::NotSent {
            ErrorKind::Unreachable
        } else {
            ErrorKind::Failed
        };
        let mut error = Self::new(kind, source.to_string());
        error.0.pve = Some(source);
        error
    }
}

impl From<pvbook_pve::Invalid> for Error {
    fn from(source: pvbook_pve::Invalid) -> Self {
        Self::invalid(source.0)
    }
}

impl From<pvbook_remote::Error> for Error {
    fn from(source: pvbook_remote::Error) -> Self {
        let unreachable = matches!(source, pvbook_remote::Error::Unreachable { .. });
        Self::new(
            if unreachable {
                ErrorKind::Unreachable
            } else {
                ErrorKind::Failed
            },
            source.to_string(),
        )
    }
}
