//! Python's regular expressions on fancy-regex: its syntax, its `$`, and its rules for empty matches.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, Regex, RegexBuilder};
use pvbook_modules::python_regex::{self, Piece};

use crate::source::Diagnostic;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::work;

const MAX_CACHED: usize = 256;
const MAX_PATTERN_BYTES: usize = 100_000;

pub type Groups<'t> = Captures<'t, str>;

#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub ignore_case: bool,
    pub multiline: bool,
}

thread_local! {
    static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

/// `subject` is the text to be searched: a plain `$` is far quicker, and the same unless that ends a line.
pub fn compile(pattern: &str, flags: Flags, subject: &str) -> Res<Rc<Regex>> {
    work::charge_bytes(4 * (subject.len() + pattern.len()))?;
    if pattern.len() > MAX_PATTERN_BYTES {
        return fail(format!(
            "a regular expression may have at most {MAX_PATTERN_BYTES} bytes"
        ));
    }
    let mut translated = [(flags.ignore_case, "(?i)"), (flags.multiline, "(?m)")]
        .map(|(on, flag)| if on { flag } else { "" })
        .concat();
    translated += &python_regex::translate(
        pattern,
        if subject.ends_with('\n') {
            r"(?:$|(?=\n\z))"
        } else {
            "$"
        },
    );
    if let Some(known) = CACHE.with_borrow(|cache| cache.get(&translated).cloned()) {
        return Ok(known);
    }
    work::charge(2000)?;
    let regex = RegexBuilder::new(&translated)
        .build()
        .map(Rc::new)
        .map_err(|error| {
            let invalid = Diagnostic::new(format!(
                "{} is not a valid regular expression",
                shown(&pattern.into())
            ));
            match error {
                fancy_regex::Error::ParseError(at, _) => {
                    invalid.cause(format!("it goes wrong near character {at}"))
                }
                _ => invalid,
            }
        })?;
    CACHE.with_borrow_mut(|cache| {
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(translated, regex.clone())
    });
    Ok(regex)
}

pub fn search<'t>(regex: &Regex, text: &'t str, from: usize) -> Res<Option<Groups<'t>>> {
    work::charge(4 * work::STEP)?;
    regex
        .captures_from_pos(text, from)
        .map_err(|_| Fault::failed("the regular expression backtracks too much"))
}

/// Up to `limit` matches. Unlike Rust, Python lets an empty match follow another match directly.
pub fn matches<'t>(regex: &Regex, text: &'t str, limit: usize) -> Res<Vec<Groups<'t>>> {
    let mut found = Vec::new();
    let mut from = 0;
    while found.len() < limit
        && let Some(groups) = search(regex, text, from)?
        && let Some(whole) = groups.get(0)
    {
        found.push(groups);
        from = if !whole.range().is_empty() {
            whole.end()
        } else if whole.end() < text.len() {
            text.ceil_char_boundary(whole.end() + 1)
        } else {
            break;
        };
    }
    Ok(found)
}

/// A group by number or name. One that took no part in the match is nothing.
pub fn group<'t>(regex: &Regex, groups: &Groups<'t>, name: &str) -> Res<Option<&'t str>> {
    let found = match name.parse::<usize>() {
        Ok(index) if index < groups.len() => groups.get(index),
        Err(_) if regex.capture_names().any(|known| known == Some(name)) => groups.name(name),
        _ => {
            return fail(format!(
                "the regular expression has no group {}",
                shown(&name.into())
            ));
        }
    };
    Ok(found.map(|found| found.as_str()))
}

/// Appends a replacement, with `\1` and `\g<name>` filled in.
pub fn expand(out: &mut String, regex: &Regex, groups: &Groups, replacement: &str) -> Res<()> {
    work::charge_bytes(4 * replacement.len())?;
    for piece in python_regex::replacement(replacement)
        .or_else(|why| fail(format!("bad replacement: {why}")))?
    {
        match piece {
            Piece::Text(text) => out.push_str(text),
            Piece::Char(character) => out.push(character),
            Piece::Group(name) => {
                let part = group(regex, groups, name)?.unwrap_or_default();
                work::charge_bytes(part.len())?;
                out.push_str(part);
            }
        }
    }
    Ok(())
}
