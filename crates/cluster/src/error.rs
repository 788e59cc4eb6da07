//! Why a read or a module stopped.

use std::fmt;

use indexmap::IndexMap;
use indexmap::map::Entry;
use pvbook_pve::{Class, NodeName};

use crate::{Json, Map, Wait};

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
    /// The module cannot observe yet. The executor waits, and asks it again.
    Waiting,
}

/// Where in a task the cause of an error is written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Blame {
    /// The argument's name, followed by keys or list positions within it. Empty if no argument is at fault.
    pub path: Vec<String>,
    /// The part of the argument's value that is at fault, as `vmbr9` is in `virtio,bridge=vmbr9`.
    pub part: Option<String>,
}

/// Names the argument that a call was made for, in case it fails.
pub trait AtArgument {
    fn at(self, argument: impl fmt::Display) -> Self;
}

impl<T> AtArgument for Result<T> {
    fn at(self, argument: impl fmt::Display) -> Self {
        self.map_err(|error| error.at(argument))
    }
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
    blame: Blame,
    wait: Option<Wait>,
    is_unsupported: bool,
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
            blame: Blame::default(),
            wait: None,
            is_unsupported: false,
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

    /// For arguments that are right for Ansible, which may then be given the task.
    pub fn unsupported(message: impl Into<String>) -> Self {
        let mut error = Self::invalid(message);
        error.0.is_unsupported = true;
        error
    }

    pub fn is_unsupported(&self) -> bool {
        self.0.is_unsupported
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

    pub fn with_all(mut self, values: impl IntoIterator<Item = (String, Json)>) -> Self {
        self.0.values.extend(values);
        self
    }

    /// Says what was being tried.
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        self.0.message = format!("{what}: {}", self.0.message);
        self
    }

    /// Blames the task's `argument`. If a key or position is blamed already, that is taken to be within it, so
    /// `error.at("bridge").at("net0")` points at `net0.bridge`.
    pub fn at(mut self, argument: impl fmt::Display) -> Self {
        let argument = argument.to_string();
        for other in &mut self.0.others {
            other.0.blame.path.insert(0, argument.clone());
        }
        self.0.blame.path.insert(0, argument);
        self
    }

    /// For an adapter: blames its own argument, if the error blames the `native` one that it was translated into.
    pub fn renaming_argument(self, native: &str, own: &str) -> Self {
        self.moving_argument(native, &[own])
    }

    /// As [`Error::renaming_argument`], for a value that the adapter takes within an argument: `own` is its path.
    pub fn moving_argument(mut self, native: &str, own: &[&str]) -> Self {
        let others = std::mem::take(&mut self.0.others).into_iter();
        self.0.others = others
            .map(|other| other.moving_argument(native, own))
            .collect();
        let path = &mut self.0.blame.path;
        if path.first().is_some_and(|argument| argument == native) {
            path.splice(..1, own.iter().map(|key| (*key).to_owned()));
        }
        self
    }

    /// Names the part of the argument's value that is at fault.
    pub fn about(mut self, part: impl Into<String>) -> Self {
        self.0.blame.part = Some(part.into());
        self
    }

    pub fn blame(&self) -> &Blame {
        &self.0.blame
    }

    /// What to wait for, if the error is of the kind `Waiting`, or lists one that is.
    pub fn wait(&self) -> Option<&Wait> {
        let listed = || self.0.others.iter().find_map(Error::wait);
        self.0.wait.as_ref().or_else(listed)
    }

    pub fn of_kind(mut self, kind: ErrorKind) -> Self {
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

    pub fn values(&self) -> &Map {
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

    /// Whether PVE refused in the way that it does for something that does not exist. It has no status of its own for
    /// that: a handler dies with 500, or a parameter is refused with 400.
    pub(crate) fn is_about_missing_object(&self) -> bool {
        let status = self.pve().and_then(pvbook_pve::Error::status);
        matches!(status, Some(400 | 404 | 500))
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

impl From<Wait> for Error {
    fn from(wait: Wait) -> Self {
        let mut error = Self::new(ErrorKind::Waiting, format!("waiting for {}", wait.what));
        error.0.wait = Some(wait);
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
