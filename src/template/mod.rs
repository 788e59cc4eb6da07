//! Jinja as Ansible means it: native types, lazy variables, Python's results.
//!
//! minijinja parses each template once, `rewrite` turns its operators, attributes and filters into
//! calls of `runtime`'s helpers, and minijinja runs the result. Only text from a [`Node`](crate::yaml::Node)
//! or a template file is ever compiled: a [`Value`] is data, whatever braces it holds.

mod ansible;
mod args;
mod check;
mod compile;
mod convert;
mod error;
mod evaluation;
mod file;
mod filters;
mod globals;
mod lazy;
mod lookups;
mod predicates;
mod provenance;
mod python;
mod rewrite;
mod runtime;
mod scope;
mod templar;
mod work;

pub use ansible::uses_of_ansible;
pub use check::{check, check_expression, check_file, has_lookup};
pub use convert::{from_json, is_omit, literal, to_json, to_text};
pub use error::Error;
pub use file::{FileOptions, find_file};
pub use minijinja::Value;
pub use scope::{Abort, Scope, Var, Vars};
pub use templar::Templar;

pub fn is_template(text: &str) -> bool {
    text.contains('{') && ["{{", "{%", "{#"].iter().any(|open| text.contains(open))
}
