//! The options of a file with `plugin:`.

use super::vars_dir::entries;
use crate::source::Diagnostic;
use crate::template;
use crate::yaml::Node;

pub(super) fn check_keys(map: &Node, known: &[&[&str]]) -> Result<(), Diagnostic> {
    let known = known.concat();
    match entries(map, "this entry")?.find(|(name, ..)| !known.contains(name)) {
        Some((name, key, _)) => Err(Diagnostic::new(format!("unknown option `{name}`"))
            .at(key.span())
            .help(format!("the options are {}", known.join(", ")))
            .suggest(name, known)),
        None => Ok(()),
    }
}

pub(super) fn option<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    map.get(name).filter(|value| !value.is_null())
}

pub(super) fn flag(map: &Node, name: &str, default: bool) -> Result<bool, Diagnostic> {
    let Some(value) = option(map, name) else {
        return Ok(default);
    };
    let typed = value
        .text()
        .map(|text| Node::plain(text, value.span().clone()));
    let meant =
        typed.and_then(|typed| typed.as_bool().or(typed.as_int().map(|number| number != 0)));
    meant.ok_or_else(|| value.mismatch(&format!("`{name}`"), "true or false"))
}

pub(super) fn text<'a>(map: &'a Node, name: &str) -> Result<Option<&'a str>, Diagnostic> {
    let text = |value: &'a Node| {
        value
            .text()
            .ok_or_else(|| value.mismatch(&format!("`{name}`"), "text"))
    };
    option(map, name).map(text).transpose()
}

/// An expression that can never work is an error even when the rules are not strict.
pub(super) fn expression(node: &Node) -> Result<Node, Diagnostic> {
    match template::check_expression(node).into_iter().next() {
        Some(problem) => Err(problem),
        None => Ok(node.clone()),
    }
}
