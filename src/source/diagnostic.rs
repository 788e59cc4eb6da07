//! An error or warning that says what, where, why and what to do.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Span, did_you_mean};
use crate::secrets;

/// Longer lines are generated data, which is no help to look at.
const MAX_QUOTED_BYTES: usize = 2000;

/// Displays on one line; [`Diagnostic::render`] gives the full form.
#[derive(Clone, Debug)]
pub struct Diagnostic(Box<Parts>);

#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub message: String,
    pub span: Option<Span>,
    pub cause: Option<String>,
    pub help: Option<String>,
    pub is_warning: bool,
    unquoted: bool,
}

impl std::ops::Deref for Diagnostic {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Diagnostic {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            message: message.into(),
            ..Parts::default()
        }))
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            message: message.into(),
            is_warning: true,
            ..Parts::default()
        }))
    }

    pub fn at(mut self, span: &Span) -> Self {
        self.0.span = Some(span.clone());
        self
    }

    /// Sets the place unless a more exact one is known.
    pub fn or_at(self, span: &Span) -> Self {
        if self.span.is_some() {
            self
        } else {
            self.at(span)
        }
    }

    pub fn cause(mut self, cause: impl Into<String>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Puts what was being tried in front of the message.
    pub fn context(mut self, tried: impl fmt::Display) -> Self {
        self.0.message = format!("{tried}: {}", self.message);
        self
    }

    /// Makes "did you mean" the help, if a candidate is close to `typed`.
    pub fn suggest<S: AsRef<str>>(
        self,
        typed: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        match did_you_mean(typed, candidates) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    pub(super) fn into_warning(mut self) -> Self {
        self.0.is_warning = true;
        self
    }

    /// Gives the file and line but never the line's text, as for a `no_log` task.
    pub fn unquoted(mut self) -> Self {
        self.0.unquoted = true;
        self
    }

    /// The form that rustc uses, with no colour, and no line end after it.
    pub fn render(&self) -> String {
        let level = if self.is_warning {
            Level::WARNING
        } else {
            Level::ERROR
        };
        let mut group = Group::with_title(level.primary_title(&*self.message));
        if let Some(span) = &self.span {
            let path = super::shown(span.path());
            group = match self.quotable_line(span) {
                Some((line, marked)) => group.element(
                    Snippet::source(line)
                        .line_start(span.line())
                        .path(path)
                        .annotation(AnnotationKind::Primary.span(marked)),
                ),
                None => group.element(
                    Origin::path(path)
                        .line(span.line())
                        .char_column(span.column()),
                ),
            };
        }
        if let Some(cause) = &self.cause {
            group = group.element(Level::NOTE.with_name("cause").message(printable(cause)));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        Renderer::plain().render(&[group])
    }

    /// The span's first line and the part of it to underline.
    fn quotable_line<'a>(&self, span: &'a Span) -> Option<(&'a str, std::ops::Range<usize>)> {
        let source = span.source();
        let range = span.range();
        let start = source.line_at(range.start).1;
        let (before, rest) = source.text().split_at_checked(start)?;
        let line = rest.lines().next()?;
        let hidden = self.unquoted
            || source.is_secret()
            || line.len() > MAX_QUOTED_BYTES
            || secrets::may_hold_secret(before, line);
        if hidden {
            return None;
        }
        let from = (range.start - start).min(line.len());
        let to = (range.end - start).min(line.len());
        Some((line, from..to))
    }
}

/// Keeps a file's control characters from driving the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}")
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(cause) = &self.cause {
            write!(f, ": {cause}")?;
        }
        if let Some(span) = &self.span {
            write!(f, " (at {span})")?;
        }
        match &self.help {
            Some(help) => write!(f, "; {help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Diagnostic {}
