//! The methods of Python's `str`. Positions count characters.

use minijinja::Value;

use super::{describe, format, is_list, items, list, slice, tuple};
use crate::template::args::{Arg, Args};
use crate::template::error::{Fault, Res, fail};
use crate::template::work;

/// Nothing if there is no such method.
pub fn method(text: &str, name: &str, args: Args) -> Res<Option<Value>> {
    work::charge_bytes(2 * text.len())?;
    if let Some(value) = without_arguments(text, name) {
        return args.none().map(|()| Some(value));
    }
    Ok(Some(match name {
        "strip" | "lstrip" | "rstrip" => {
            let [chars] = args.bind(["chars"])?;
            let chars = chars.optional_str()?;
            work::charge_bytes(text.len().saturating_mul(chars.map_or(0, str::len)) / 16)?;
            let unwanted = |c: char| chars.map_or(c.is_whitespace(), |chars| chars.contains(c));
            let text = if name == "rstrip" {
                text
            } else {
                text.trim_start_matches(unwanted)
            };
            if name == "lstrip" {
                text
            } else {
                text.trim_end_matches(unwanted)
            }
            .into()
        }
        "split" | "rsplit" => {
            let [separator, limit] = args.bind(["sep", "maxsplit"])?;
            let parts = usize::try_from(limit.int_or(-1)?).map_or(usize::MAX, |splits| splits + 1);
            texts(split(
                text,
                separator.optional_str()?,
                parts,
                name == "rsplit",
            )?)?
        }
        "splitlines" => texts(lines(text, args.bind(["keepends"])?[0].flag(false)?))?,
        "partition" | "rpartition" => {
            let [separator] = args.bind(["sep"])?;
            let separator = separator.str()?;
            let parts = match if name == "partition" {
                text.split_once(separator)
            } else {
                text.rsplit_once(separator)
            } {
                _ if separator.is_empty() => return fail("the separator is empty"),
                Some((before, after)) => [before, separator, after],
                None if name == "partition" => [text, "", ""],
                None => ["", "", text],
            };
            tuple(parts.map(Value::from).into())
        }
        "join" => {
            let parts = items(args.bind(["iterable"])?[0].required()?)?;
            let parts = parts.iter().map(|part| {
                let part = part.as_str().ok_or_else(|| {
                    Fault::failed(format!("it joins text, not {}", describe(part)))
                })?;
                work::charge_bytes(part.len() + text.len()).map(|()| part)
            });
            parts.collect::<Res<Vec<_>>>()?.join(text).into()
        }
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            let old = old.str()?;
            let new = new.str()?;
            let count = usize::try_from(count.int_or(-1)?).unwrap_or(usize::MAX);
            work::charge_bytes(
                text.matches(old)
                    .take(count)
                    .count()
                    .saturating_mul(new.len() + 4),
            )?;
            text.replacen(old, new, count).into()
        }
        "startswith" | "endswith" => {
            let [affixes, start, end] = args.bind(["prefix", "start", "end"])?;
            let (part, _) = window(text, &start, &end)?;
            let has = |affix: &str| {
                if name == "startswith" {
                    part.starts_with(affix)
                } else {
                    part.ends_with(affix)
                }
            };
            let found = if is_list(affixes.required()?) {
                items(affixes.required()?)?
                    .iter()
                    .any(|affix| affix.as_str().is_some_and(has))
            } else {
                has(affixes.str()?)
            };
            found.into()
        }
        "find" | "rfind" | "index" | "rindex" | "count" => {
            let [wanted, start, end] = args.bind(["sub", "start", "end"])?;
            let (part, skipped) = window(text, &start, &end)?;
            let wanted = wanted.str()?;
            match if name.starts_with('r') {
                part.rfind(wanted)
            } else {
                part.find(wanted)
            } {
                _ if name == "count" => part.matches(wanted).count().into(),
                Some(at) => (skipped + part.split_at(at).0.chars().count()).into(),
                None if name.ends_with("find") => (-1).into(),
                None => return fail("the text does not contain it"),
            }
        }
        "removeprefix" => text
            .strip_prefix(args.bind(["prefix"])?[0].str()?)
            .unwrap_or(text)
            .into(),
        "removesuffix" => text
            .strip_suffix(args.bind(["suffix"])?[0].str()?)
            .unwrap_or(text)
            .into(),
        "ljust" | "rjust" | "center" => {
            let [width, fill] = args.bind(["width", "fillchar"])?;
            let width = width.required().and(width.size_or(0))?;
            let fill = fill.str_or(" ")?;
            if fill.chars().count() != 1 {
                return fail("the fill must be one character");
            }
            let room = width.saturating_sub(text.chars().count());
            let before = match name {
                "ljust" => 0,
                "rjust" => room,
                _ => room / 2 + (room & width & 1),
            };
            [&fill.repeat(before), text, &fill.repeat(room - before)]
                .concat()
                .into()
        }
        "zfill" => {
            let [width] = args.bind(["width"])?;
            let zeros = "0".repeat(
                width
                    .required()
                    .and(width.size_or(0))?
                    .saturating_sub(text.chars().count()),
            );
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            [sign, &zeros, digits].concat().into()
        }
        "expandtabs" => expand_tabs(text, args.bind(["tabsize"])?[0].size_or(8)?)?.into(),
        "format" => format::braces(text, &args)?.into(),
        "format_map" => {
            let named = super::loose_pairs(args.bind(["mapping"])?[0].required()?)?;
            format::braces(
                text,
                &Args {
                    positional: Vec::new(),
                    named,
                },
            )?
            .into()
        }
        "encode" | "decode" => {
            match args.bind(["encoding", "errors"])?[0]
                .str_or("utf-8")?
                .to_lowercase()
                .as_str()
            {
                "utf-8" | "utf8" => text.into(),
                "ascii" if text.is_ascii() => text.into(),
                _ => return fail("only UTF-8 is supported"),
            }
        }
        _ => return Ok(None),
    }))
}

fn without_arguments(text: &str, name: &str) -> Option<Value> {
    let all = |test: fn(char) -> bool| (!text.is_empty() && text.chars().all(test)).into();
    let any = |test: fn(char) -> bool| text.chars().any(test);
    Some(match name {
        "lower" => text.to_lowercase().into(),
        "casefold" => text.to_lowercase().replace('ß', "ss").into(),
        "upper" => text.to_uppercase().into(),
        "title" => title(text).into(),
        "capitalize" => {
            let (first, rest) = text.split_at(text.ceil_char_boundary(1));
            (first.to_uppercase() + &rest.to_lowercase()).into()
        }
        "swapcase" => {
            let swap = |c: char| {
                if c.is_uppercase() {
                    c.to_lowercase().to_string()
                } else {
                    c.to_uppercase().to_string()
                }
            };
            text.chars().map(swap).collect::<String>().into()
        }
        "isdigit" | "isdecimal" => all(|c| c.is_ascii_digit()),
        "isnumeric" => all(char::is_numeric),
        "isalpha" => all(char::is_alphabetic),
        "isalnum" => all(char::is_alphanumeric),
        "isspace" => all(char::is_whitespace),
        "isascii" => text.is_ascii().into(),
        "isprintable" => (!any(char::is_control)).into(),
        "islower" => (any(char::is_lowercase) && !any(char::is_uppercase)).into(),
        "isupper" => (any(char::is_uppercase) && !any(char::is_lowercase)).into(),
        "istitle" => (any(char::is_uppercase) && title(text) == text).into(),
        "isidentifier" if text.starts_with(char::is_numeric) => false.into(),
        "isidentifier" => all(|c| c.is_alphanumeric() || c == '_'),
        _ => return None,
    })
}

fn title(text: &str) -> String {
    let mut out = String::new();
    let mut in_word = false;
    for c in text.chars() {
        if in_word {
            out.extend(c.to_lowercase())
        } else {
            out.extend(c.to_uppercase())
        }
        in_word = c.is_lowercase() || c.is_uppercase();
    }
    out
}

fn texts(parts: Vec<&str>) -> Res {
    work::charge(parts.len())?;
    Ok(list(parts.into_iter().map(Value::from).collect()))
}

/// `text[start:end]`, and how many characters come before it.
fn window(text: &str, start: &Arg, end: &Arg) -> Res<(String, usize)> {
    if start.value.is_none() && end.value.is_none() {
        return Ok((text.into(), 0));
    }
    let bounds = [start, end].map(|bound| bound.value.clone().unwrap_or(().into()));
    let start = start.int_or(0)?;
    let skipped = if start < 0 {
        start + text.chars().count() as i64
    } else {
        start
    };
    Ok((
        slice(&text.into(), &bounds)?.to_string(),
        skipped.try_into().unwrap_or(0),
    ))
}

fn split<'t>(
    text: &'t str,
    separator: Option<&str>,
    parts: usize,
    from_right: bool,
) -> Res<Vec<&'t str>> {
    work::charge(text.len() / 4)?;
    let mut found = Vec::new();
    match separator {
        Some("") => return fail("the separator is empty"),
        Some(separator) if from_right => found.extend(text.rsplitn(parts, separator)),
        Some(separator) => found.extend(text.splitn(parts, separator)),
        None => {
            let mut rest = text;
            loop {
                rest = if from_right {
                    rest.trim_end()
                } else {
                    rest.trim_start()
                };
                let cut = if from_right {
                    rest.rsplit_once(char::is_whitespace)
                        .map(|(rest, word)| (word, rest))
                } else {
                    rest.split_once(char::is_whitespace)
                };
                let Some((word, after)) = cut else {
                    break;
                };
                if found.len() + 1 >= parts {
                    break;
                }
                found.push(word);
                rest = after;
            }
            if !rest.is_empty() {
                found.push(rest);
            }
        }
    }
    if from_right {
        found.reverse();
    }
    Ok(found)
}

pub fn lines(mut text: &str, keep_ends: bool) -> Vec<&str> {
    const ENDS: [char; 10] = [
        '\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}',
    ];
    let mut found = Vec::new();
    while !text.is_empty() {
        let (line, after) = text.split_at(text.find(ENDS).unwrap_or(text.len()));
        let end = if after.starts_with("\r\n") {
            2
        } else {
            after.ceil_char_boundary(1)
        };
        let (whole, rest) = text.split_at(line.len() + end);
        found.push(if keep_ends { whole } else { line });
        text = rest;
    }
    found
}

fn expand_tabs(text: &str, size: usize) -> Res<String> {
    work::charge_bytes(text.matches('\t').count().saturating_mul(size))?;
    let mut out = String::new();
    let mut column = 0usize;
    for c in text.chars() {
        if c == '\t' {
            out.push_str(&" ".repeat(column.checked_rem(size).map_or(0, |used| size - used)));
        } else {
            out.push(c);
        }
        column = if matches!(c, '\t' | '\n' | '\r') {
            0
        } else {
            column + 1
        };
    }
    Ok(out)
}
