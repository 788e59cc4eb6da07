//! YAML 1.1 as Ansible reads it, with a source span on every value.
//!
//! Aliases and merge keys are resolved here, within limits on nesting and expansion, so code that
//! walks a [`Node`] may recurse freely. Nothing here knows of playbooks or evaluates a template.

mod hints;
mod node;
mod parse;
mod scalar;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use node::{Kind, Map, Node};
pub use parse::{parse, parse_all};
pub use scalar::resolve_plain;

use crate::source::{self, Diagnostic};

/// Reads and parses a file of one document.
pub fn load(path: impl AsRef<Path>) -> Result<Node, Diagnostic> {
    parse(&source::read(path)?)
}
