//! What can be found wrong without evaluating anything: syntax, and unknown filters, tests and lookups.

use super::compile::{self, Compiled, Dialect};
use super::error::Res;
use super::rewrite::Plugin;
use super::{filters, is_template, lookups, predicates};
use crate::source::{Diagnostic, Span};
use crate::yaml::{Kind, Node};

/// Checks every template in a value.
pub fn check(node: &Node) -> Vec<Diagnostic> {
    match node.kind() {
        _ if node.is_literal() => Vec::new(),
        Kind::Str(text) => problems(
            compile::inline(text, Dialect::Value, node.span()),
            node.span(),
        ),
        Kind::Seq(items) => items.iter().flat_map(check).collect(),
        Kind::Map(map) => map.iter().flat_map(|(_, value)| check(value)).collect(),
        _ => Vec::new(),
    }
}

/// Checks a condition or a list of them.
pub fn check_expression(node: &Node) -> Vec<Diagnostic> {
    match node.kind() {
        Kind::Str(text) if !text.trim().is_empty() => {
            match compile::inline(text.trim(), Dialect::Expression, node.span()) {
                Err(_) if is_template(text) => check(node),
                compiled => problems(compiled, node.span()),
            }
        }
        Kind::Seq(items) => items.iter().flat_map(check_expression).collect(),
        _ => Vec::new(),
    }
}

/// Checks a template file.
pub fn check_file(path: &std::path::Path) -> Vec<Diagnostic> {
    match crate::source::read(path) {
        Ok(source) => problems(super::file::compile_default(&source), &Span::whole(&source)),
        Err(error) => vec![error],
    }
}

pub fn has_lookup(name: &str) -> bool {
    lookups::find(name).is_ok()
}

fn problems(compiled: Res<std::rc::Rc<Compiled>>, holder: &Span) -> Vec<Diagnostic> {
    let faults = match compiled {
        Err(fault) => vec![fault],
        Ok(compiled) => {
            let unknown = compiled
                .rewritten
                .plugins
                .iter()
                .filter_map(|(plugin, name, site)| {
                    let fault = match plugin {
                        Plugin::Filter => filters::find(name).err(),
                        Plugin::Test => predicates::find(name).err(),
                        Plugin::Lookup => lookups::find(name).err(),
                    };
                    Some(fault?.at(*site))
                });
            unknown.collect()
        }
    };
    faults
        .into_iter()
        .map(|fault| fault.within(holder).0.diagnostic)
        .collect()
}
