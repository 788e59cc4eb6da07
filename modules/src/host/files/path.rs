//! A target's paths: their parts, and their shell words.

use pvbook_remote::{quote, quote_path};

/// One shell word for `text` with `~`, `$NAME` and `${NAME}` expanded on the target, as Ansible
/// does for a path. A name that is not set stays as written, and nothing else is interpreted.
pub(crate) fn expand(text: &str) -> String {
    let mut word = String::new();
    let mut rest = text;
    let head = text.split_inclusive('/').next().unwrap_or_default();
    if head.starts_with('~') && !head.contains('$') {
        word = quote_path(head);
        rest = &text[head.len()..];
    }
    let mut literal = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        literal.push_str(before);
        let braced = after
            .strip_prefix('{')
            .and_then(|inner| inner.split_once('}'));
        let end = after
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(after.len());
        let (name, tail) = braced.unwrap_or(after.split_at(end));
        if name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let written = quote(&format!("${}", &after[..after.len() - tail.len()]));
            let before = quote(&std::mem::take(&mut literal));
            // A new shell sees the environment, and none of the script's own variables.
            word.push_str(&format!(
                r#"{before}"$(/bin/sh -c 'printf %s "${{{name}-$1}}"' - {written})""#
            ));
            rest = tail;
        } else {
            literal.push('$');
            rest = after;
        }
    }
    literal.push_str(rest);
    if !literal.is_empty() || word.is_empty() {
        word.push_str(&quote(&literal));
    }
    word
}

/// As [`expand`], and no program takes the word for an option.
pub(crate) fn expand_path(path: &str) -> String {
    if path.starts_with('-') {
        expand(&format!("./{path}"))
    } else {
        expand(path)
    }
}

/// One shell word for a path that is already expanded.
pub(super) fn exact(path: &str) -> String {
    if path.starts_with('~') {
        quote(path)
    } else {
        quote_path(path)
    }
}

/// The root directory stays `/`.
pub(crate) fn without_final_slash(path: &str) -> &str {
    match path.trim_end_matches('/') {
        "" => "/",
        trimmed => trimmed,
    }
}

pub(crate) fn base_name(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default()
}

pub(super) fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((parent, _)) => parent,
        None => ".",
    }
}

/// The path without repeated slashes, `.`, and any `..` that has a name before it. Links are not looked at.
pub(super) fn tidy(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

pub(crate) fn join(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}
