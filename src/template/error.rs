//! How an evaluation fails: [`Fault`] inside this folder, [`Error`] outside.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

use super::Abort;
use super::compile::Site;
use crate::source::{Diagnostic, Span};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A variable, key or index does not exist.
    #[error("{problem}")]
    Undefined {
        problem: Diagnostic,
        /// The variable or key, if it is known and is no secret.
        name: Option<String>,
    },
    #[error("{0}")]
    Failed(Diagnostic),
    /// A simulated run would have had to start a program, use the network or write a file.
    #[error("{0}")]
    Undetermined(Diagnostic),
    #[error("the evaluation was interrupted")]
    Aborted(Abort),
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        match error {
            Error::Undefined { problem: found, .. }
            | Error::Failed(found)
            | Error::Undetermined(found) => found,
            Error::Aborted(_) => Diagnostic::new(error.to_string()),
        }
    }
}

pub(super) type Res<T = Value> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Undefined,
    Failed,
    Undetermined,
    /// The scope's [`Abort`] waits in the evaluation, as it cannot pass through minijinja.
    Aborted,
}

#[derive(Clone, Debug)]
pub(super) struct Fault(pub Box<Details>);

#[derive(Clone, Debug)]
pub(super) struct Details {
    pub class: Class,
    pub diagnostic: Diagnostic,
    /// Where in a template, until that is turned into the diagnostic's span.
    pub site: Option<Site>,
    /// Kept for "did you mean", which is too dear to work out for each `default()`.
    pub sought: Option<(Value, Among)>,
}

#[derive(Clone, Debug)]
pub(super) enum Among {
    Variables(usize),
    Keys(Value),
}

pub(super) fn fail<T>(message: impl Into<String>) -> Res<T> {
    Err(Fault::failed(message))
}

impl Fault {
    pub fn new(class: Class, diagnostic: Diagnostic) -> Self {
        Self(Box::new(Details {
            class,
            diagnostic,
            site: None,
            sought: None,
        }))
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Diagnostic::new(message).into()
    }

    pub fn undefined(message: impl Into<String>) -> Self {
        Self::new(Class::Undefined, Diagnostic::new(message))
    }

    pub fn seeking(mut self, name: Value, among: Among) -> Self {
        self.0.sought = Some((name, among));
        self
    }

    pub fn is_undefined(&self) -> bool {
        self.0.class == Class::Undefined
    }

    pub fn is_placed(&self) -> bool {
        self.0.site.is_some() || self.0.diagnostic.span.is_some()
    }

    pub fn at(mut self, site: Site) -> Self {
        if !self.is_placed() {
            self.0.site = Some(site);
        }
        self
    }

    /// Says what was being tried, unless the fault arose in another template.
    pub fn context(mut self, tried: impl fmt::Display) -> Self {
        if self.0.class == Class::Failed && !self.is_placed() {
            self.0.diagnostic = self.0.diagnostic.context(tried);
        }
        self
    }

    /// Places the fault in a file. `span` is the YAML value that held the template.
    pub fn within(mut self, span: &Span) -> Self {
        if self.0.diagnostic.span.is_none() {
            let exact = self.0.site.map(|site| site.span(span));
            self.0.diagnostic = self.0.diagnostic.at(exact.as_ref().unwrap_or(span));
        }
        self
    }

    /// The value that stands for this fault until something needs it.
    pub fn defer(self) -> Value {
        Value::from_object(Missing(self))
    }
}

impl From<Diagnostic> for Fault {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(Class::Failed, diagnostic)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.diagnostic.fmt(f)
    }
}

impl std::error::Error for Fault {}

/// An undefined value that remembers why. It can be chained, stored and defaulted, and nothing else.
#[derive(Debug)]
pub(super) struct Missing(pub Fault);

impl Object for Missing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn is_missing(value: &Value) -> bool {
    value.is_undefined() || value.downcast_object_ref::<Missing>().is_some()
}

pub(super) fn defined(value: &Value) -> Res<&Value> {
    match value.downcast_object_ref::<Missing>() {
        Some(missing) => Err(missing.0.clone()),
        None if value.is_undefined() => Err(Fault::undefined("a value is undefined")),
        None => Ok(value),
    }
}

/// Turns "undefined" into a value and leaves every other fault alone.
pub(super) fn deferred(result: Res) -> Res {
    match result {
        Err(fault) if fault.is_undefined() => Ok(fault.defer()),
        other => other,
    }
}
