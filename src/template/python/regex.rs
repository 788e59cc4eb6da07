//! Python's regular expressions on fancy-regex: its syntax, its `$`, and its rules for empty matches.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, Regex, RegexBuilder};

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
        return fail(format!("a regular expression may have at most {MAX_PATTERN_BYTES} bytes"));
    }
    let mut translated = [(flags.ignore_case, "(?i)"), (flags.multiline, "(?m)")]
        .map(|(on, flag)| if on { flag } else { "" })
        .concat();
    translate(&mut translated, pattern, subject.ends_with('\n'));
    if let Some(known) = CACHE.with_borrow(|cache| cache.get(&translated).cloned()) {
        return Ok(known);
    }
    work::charge(2000)?;
    let regex = RegexBuilder::new(&translated).build().map(Rc::new).map_err(|error| {
        let invalid =
            Diagnostic::new(format!("{} is not a valid regular expression", shown(&pattern.into())));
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

fn translate(out: &mut String, pattern: &str, ends_line: bool) {
    let mut chars = pattern.chars().peekable();
    let mut in_class = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('Z') => out.push_str("\\z"),
                Some('0') => out.push_str("\\x00"),
                // Rust reads `\<` and `\>` as word boundaries.
                Some(plain) if "<>\"'".contains(plain) || !plain.is_ascii() => out.push(plain),
                next => out.extend([Some('\\'), next].into_iter().flatten()),
            },
            '[' if !in_class => {
                in_class = true;
                out.push('[');
                out.extend(chars.next_if_eq(&'^'));
                out.push_str(if chars.next_if_eq(&']').is_some() { "\\]" } else { "" });
            }
            // Rust has nested classes and set operators where Python has plain characters.
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '$' if !in_class && ends_line => out.push_str("(?:$|(?=\\n\\z))"),
            '{' if !in_class && chars.peek() == Some(&',') => out.push_str("{0"),
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
    }
}

pub fn search<'t>(regex: &Regex, text: &'t str, from: usize) -> Res<Option<Groups<'t>>> {
    work::charge(4 * work::STEP)?;
    regex
        .captures_from_pos(text, from)
        .map_err(|_| Fault::failed("the regular expression backtracks too much"))
}

/// Up to `limit` matches. Unlike Rust, Python lets an empty match follow another match directly.
pub fn matches<'t>(regex: &Regex, text: &'t str, limit: usize) -> Res<Vec<Groups<'t>>> {
    let (mut found, mut from) = (Vec::new(), 0);
    while found.len() < limit
        && let Some(groups) = search(regex, text, from)?
        && let Some(whole) = groups.get(0)
    {
        found.push(groups);
        from = match whole.range().is_empty() {
            true if whole.end() == text.len() => break,
            true => text.ceil_char_boundary(whole.end() + 1),
            false => whole.end(),
        };
    }
    Ok(found)
}

/// A group by number or name. One that took no part in the match is nothing.
pub fn group<'t>(regex: &Regex, groups: &Groups<'t>, name: &str) -> Res<Option<&'t str>> {
    let found = match name.parse::<usize>() {
        Ok(index) if index < groups.len() => groups.get(index),
        Err(_) if regex.capture_names().any(|known| known == Some(name)) => groups.name(name),
        _ => return fail(format!("the regular expression has no group {}", shown(&name.into()))),
    };
    Ok(found.map(|found| found.as_str()))
}

/// Appends a replacement, with `\1` and `\g<name>` filled in.
pub fn expand(out: &mut String, regex: &Regex, groups: &Groups, replacement: &str) -> Res<()> {
    work::charge_bytes(4 * replacement.len())?;
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        let escape = if c == '\\' { chars.next() } else { None };
        let name: String = match escape {
            Some('g') if chars.next_if_eq(&'<').is_some() => {
                chars.by_ref().take_while(|c| *c != '>').collect()
            }
            Some('1'..='9') => escape.into_iter().chain(chars.next_if(char::is_ascii_digit)).collect(),
            Some(letter) => {
                match "ntrfva0\\"
                    .chars()
                    .zip("\n\t\r\x0c\x0b\x07\0\\".chars())
                    .find(|(known, _)| *known == letter)
                {
                    Some((_, meaning)) => out.push(meaning),
                    None if letter.is_ascii_alphabetic() => {
                        return fail("the replacement has an unknown escape");
                    }
                    None => out.extend([c, letter]),
                }
                continue;
            }
            None => {
                out.push(c);
                continue;
            }
        };
        let part = group(regex, groups, &name)?.unwrap_or_default();
        work::charge_bytes(part.len())?;
        out.push_str(part);
    }
    Ok(())
}
