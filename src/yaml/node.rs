//! The value tree.

use std::sync::Arc;

use crate::source::{Diagnostic, Span};

/// A YAML value. Cloning shares it.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    kind: Kind,
    span: Span,
    /// What was typed for a scalar that is not a string.
    typed: Option<Box<str>>,
    literal: bool,
}

#[derive(Clone)]
pub enum Kind {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// Text that may hold a template. Dates are text too.
    Str(Arc<str>),
    /// Text under `!unsafe`, which is never templated.
    Unsafe(Arc<str>),
    /// The still encrypted text of a `!vault` value.
    Vault(Arc<str>),
    Seq(Vec<Node>),
    Map(Map),
}

/// Entries in the order written. Keys are distinct scalars.
#[derive(Clone, Default)]
pub struct Map(Vec<(Node, Node)>);

impl Node {
    pub fn new(kind: Kind, span: Span) -> Self {
        Self::scalar(kind, span, None)
    }

    pub fn string(text: &str, span: Span) -> Self {
        Self::new(Kind::Str(text.into()), span)
    }

    /// Types `text` as an unquoted YAML scalar.
    pub fn plain(text: &str, span: Span) -> Self {
        match super::resolve_plain(text) {
            Some(kind) => Self::scalar(kind, span, Some(text)),
            None => Self::string(text, span),
        }
    }

    pub(super) fn scalar(kind: Kind, span: Span, typed: Option<&str>) -> Self {
        let literal = match &kind {
            Kind::Str(text) => !["{{", "{%", "{#"].iter().any(|open| text.contains(open)),
            Kind::Vault(_) => false,
            Kind::Seq(items) => items.iter().all(Node::is_literal),
            Kind::Map(map) => map
                .iter()
                .all(|(key, value)| key.is_literal() && value.is_literal()),
            _ => true,
        };
        Self(Arc::new(Inner {
            kind,
            span,
            typed: typed.map(Box::from),
            literal,
        }))
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub fn span(&self) -> &Span {
        &self.0.span
    }

    /// Whether nothing at any depth needs templating or decrypting. Costs nothing.
    pub fn is_literal(&self) -> bool {
        self.0.literal
    }

    /// The same for all clones of a node and distinct while one lives: a key for caches.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind(), Kind::Null)
    }

    /// The text of a string, safe or not.
    pub fn as_str(&self) -> Option<&str> {
        match self.kind() {
            Kind::Str(text) | Kind::Unsafe(text) => Some(text),
            _ => None,
        }
    }

    /// A string, number or boolean as it was typed: `0644`, not 420; `1.10`, not 1.1.
    pub fn text(&self) -> Option<&str> {
        if self.is_null() {
            None
        } else {
            self.as_str().or(self.0.typed.as_deref())
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Kind::Bool(value) = self.kind() {
            Some(*value)
        } else {
            None
        }
    }

    pub fn as_int(&self) -> Option<i128> {
        if let Kind::Int(value) = self.kind() {
            Some(*value)
        } else {
            None
        }
    }

    pub fn as_seq(&self) -> Option<&[Node]> {
        if let Kind::Seq(items) = self.kind() {
            Some(items)
        } else {
            None
        }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Kind::Map(map) = self.kind() {
            Some(map)
        } else {
            None
        }
    }

    /// As [`Node::text`], unless the value is a template or is encrypted.
    pub fn literal_text(&self) -> Option<&str> {
        if self.is_literal() { self.text() } else { None }
    }

    /// The value under `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.as_map()?.get(key)
    }

    /// A list's items; nothing for null; any other value alone.
    pub fn one_or_many(&self) -> &[Node] {
        match self.kind() {
            Kind::Null => &[],
            Kind::Seq(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A scalar, or the scalars of a list joined by commas, as a host pattern may be written either way.
    pub fn comma_separated(&self) -> String {
        let texts: Vec<&str> = self.one_or_many().iter().filter_map(Self::text).collect();
        texts.join(",")
    }

    /// "a list", "a number" and so on, for messages.
    pub fn describe(&self) -> &'static str {
        match self.kind() {
            Kind::Null => "empty",
            Kind::Bool(_) => "a boolean",
            Kind::Int(_) | Kind::Float(_) => "a number",
            Kind::Str(_) | Kind::Unsafe(_) => "text",
            Kind::Vault(_) => "an encrypted value",
            Kind::Seq(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }

    /// The error "`what` must be `wanted`, but it is a list", pointing here.
    pub fn mismatch(&self, what: &str, wanted: &str) -> Diagnostic {
        Diagnostic::new(format!(
            "{what} must be {wanted}, but it is {}",
            self.describe()
        ))
        .at(self.span())
    }
}

/// Leaves the value out, as it may be a secret.
impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.describe(), self.span())
    }
}

impl Map {
    /// The caller sees to it that the keys are distinct.
    pub fn new(entries: Vec<(Node, Node)>) -> Self {
        Self(entries)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Node, Node)> {
        self.0.iter()
    }

    /// Each key as it was typed, the key, and its value.
    pub fn named(&self) -> impl Iterator<Item = (&str, &Node, &Node)> {
        self.iter()
            .map(|(key, value)| (key.text().unwrap_or_default(), key, value))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.named()
            .find(|(name, ..)| *name == key)
            .map(|(.., value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
