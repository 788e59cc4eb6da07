//! YAML as PyYAML lays it out, so that a file made by Ansible does not change under pvbook.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Table, json};
use crate::source::Source;
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::{convert, evaluation, python, work};
use crate::{secrets, yaml};

pub const FILTERS: Table = &[
    ("to_yaml", |value, args| dump(value, args, 2, None)),
    ("to_nice_yaml", |value, args| {
        dump(value, args, 4, Some(false))
    }),
    ("from_yaml", |value, args| {
        match load(value, args)?.as_deref() {
            None => Ok(value.clone()),
            Some([]) => Ok(().into()),
            Some([only]) => Ok(only.clone()),
            Some(_) => fail("there are several documents; use `from_yaml_all`"),
        }
    }),
    ("from_yaml_all", |value, args| match load(value, args)? {
        None if !value.is_none() => Ok(value.clone()),
        documents => Ok(python::list(documents.unwrap_or_default())),
    }),
];

/// Nothing if the value is not text.
fn load(value: &Value, args: Args) -> Res<Option<Vec<Value>>> {
    let Some(text) = args.none().map(|()| value.as_str())? else {
        return Ok(None);
    };
    work::charge(50 + text.len())?;
    let hidden = evaluation::current()?.read_secret.get();
    // The parser registers a secret source's values for the whole run, which suits only a whole vault.
    let source = if secrets::is_registered(text) {
        Source::secret
    } else {
        Source::new
    };
    let text = text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    let parse = || yaml::parse_all(&source("the input of from_yaml", text));
    let documents = if hidden {
        crate::source::without_warnings(parse)
    } else {
        parse()
    };
    let documents = documents.map_err(|error| {
        let line = error.span.as_ref().map_or(1, |span| span.line());
        Fault::failed(format!(
            "line {line} is not YAML{}",
            if hidden {
                String::new()
            } else {
                format!(": {}", error.message)
            }
        ))
    })?;
    // Aliases can make far more values than there is text; finishing charges for each.
    documents
        .iter()
        .map(|node| evaluation::current()?.finish(convert::literal(node)))
        .collect::<Res<_>>()
        .map(Some)
}

struct Emitter {
    out: String,
    column: usize,
    step: usize,
    width: usize,
    /// Without a choice, collections of scalars are written on one line.
    flow: Option<bool>,
    quote_all: Option<char>,
}

fn dump(value: &Value, args: Args, step: i64, flow: Option<bool>) -> Res {
    let names = [
        "indent",
        "width",
        "sort_keys",
        "default_flow_style",
        "explicit_start",
        "explicit_end",
        "default_style",
    ];
    let [indent, width, sort_keys, flow_style, start, end, style] = args.bind(names)?;
    let step = usize::try_from(indent.int_or(step)?)
        .ok()
        .filter(|step| (2..10).contains(step))
        .unwrap_or(2);
    let width = match width.optional()?.map(python::as_float) {
        Some(Some(width)) if width < 0.0 => usize::MAX,
        Some(Some(width)) if width > 2.0 * step as f64 => width as usize,
        Some(None) => return fail("`width` must be a number"),
        _ => 80,
    };
    let quote_all = match style.optional_str()? {
        None | Some("") => None,
        Some(mark @ ("'" | "\"")) => mark.chars().next(),
        Some(_) => return fail("`default_style` may only be a quotation mark"),
    };
    let flow = if flow_style.value.is_some() {
        flow_style.optional()?.map(Value::is_true)
    } else {
        flow
    };
    let mut emitter = Emitter {
        out: String::new(),
        column: 0,
        step,
        width,
        flow,
        quote_all,
    };
    let value = evaluation::current()?.finish(value.clone())?;
    if start.flag(false)? {
        emitter.word("---");
    }
    emitter.node(
        &if sort_keys.flag(true)? {
            json::sorted(&value)?
        } else {
            value
        },
        None,
        Place::Root,
    )?;
    Ok((emitter.out + if end.flag(false)? { "\n...\n" } else { "\n" }).into())
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    /// After `- `, where a nested collection starts on the same line.
    Item,
    Value,
    Key {
        in_flow: bool,
    },
    Flow,
}

impl Emitter {
    fn raw(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += text.chars().count();
    }

    fn word(&mut self, text: &str) {
        if self.column > 0 && !self.out.ends_with([' ', '[', '{']) {
            self.raw(" ");
        }
        self.raw(text);
    }

    fn line(&mut self, indent: usize) {
        self.out.push('\n');
        self.column = 0;
        self.raw(&" ".repeat(indent));
    }

    fn node(&mut self, value: &Value, outer: Option<usize>, place: Place) -> Res<()> {
        let inner = outer.unwrap_or(0) + self.step;
        work::charge(4 + inner / 16)?;
        let entries: Vec<(Option<Value>, Value)> = match value.kind() {
            ValueKind::Seq => python::items(value)?
                .into_iter()
                .map(|item| (None, item))
                .collect(),
            ValueKind::Map => python::pairs(value)?
                .into_iter()
                .map(|(key, item)| (Some(key), item))
                .collect(),
            _ => return self.scalar(value, inner, place),
        };
        let is_map = python::is_map(value);
        let is_flat = || {
            entries
                .iter()
                .all(|(_, item)| !python::is_list(item) && !python::is_map(item))
        };
        if place == Place::Flow || entries.is_empty() || self.flow.unwrap_or_else(is_flat) {
            self.word(if is_map { "{" } else { "[" });
            for (index, (key, item)) in entries.iter().enumerate() {
                self.raw(if index > 0 { "," } else { "" });
                if self.column > self.width {
                    self.line(inner);
                }
                self.entry(key.as_ref(), item, inner, Place::Flow)?;
            }
            self.raw(if is_map { "}" } else { "]" });
            return Ok(());
        }
        let indent = outer.map_or(0, |outer| {
            if place == Place::Value && !is_map {
                outer
            } else {
                inner
            }
        });
        for (index, (key, item)) in entries.iter().enumerate() {
            if index == 0 && (place == Place::Item || self.out.is_empty()) {
                self.raw(&" ".repeat(indent.saturating_sub(self.column)));
            } else {
                self.line(indent);
            }
            self.raw(if is_map { "" } else { "-" });
            self.entry(
                key.as_ref(),
                item,
                indent,
                if is_map { Place::Value } else { Place::Item },
            )?;
        }
        Ok(())
    }

    fn entry(&mut self, key: Option<&Value>, item: &Value, indent: usize, place: Place) -> Res<()> {
        if let Some(key) = key {
            self.scalar(
                key,
                indent,
                Place::Key {
                    in_flow: place == Place::Flow,
                },
            )?;
            self.raw(":");
        }
        self.node(item, Some(indent), place)
    }

    fn scalar(&mut self, value: &Value, indent: usize, place: Place) -> Res<()> {
        let text = python::text(value)?;
        if value.as_bytes().is_none() {
            self.word(&match (value.kind(), text.as_ref()) {
                (ValueKind::None | ValueKind::Bool, _) => convert::json_key(value),
                (_, "inf" | "-inf" | "nan") => text.replace("inf", ".inf").replace("nan", ".nan"),
                (ValueKind::Number, _) if !text.contains('.') => text.replace('e', ".0e"),
                _ => text.into(),
            });
            return Ok(());
        }
        work::charge(
            text.len() / 4 + text.matches([' ', '\n']).count().saturating_mul(indent) / 16,
        )?;
        let is_key = matches!(place, Place::Key { .. });
        let width = if is_key { usize::MAX } else { self.width };
        let is_special = text.contains(|c: char| c != '\n' && is_unprintable(c))
            || text.contains(" \n")
            || text.contains("\n ");
        if is_special || self.quote_all == Some('"') || is_key && text.contains('\n') {
            self.double_quoted(&text, indent, width);
        } else if self.quote_all.is_none()
            && is_plain(
                &text,
                matches!(place, Place::Flow | Place::Key { in_flow: true }),
            )
        {
            self.word("");
            self.folded(&text, indent, width);
        } else {
            self.word("'");
            self.folded(&text.replace('\'', "''"), indent, width);
            self.raw("'");
        }
        Ok(())
    }

    /// A lone space past the width becomes a line break. A line break is doubled, as folding eats one.
    fn folded(&mut self, text: &str, indent: usize, width: usize) {
        let mut chars = text.chars().peekable();
        let mut before = ' ';
        while let Some(c) = chars.next() {
            match (c, chars.peek()) {
                (' ', Some(next)) if before != ' ' && *next != ' ' && self.column > width => {
                    self.line(indent)
                }
                ('\n', next) => {
                    self.out.push_str(if before == '\n' { "" } else { "\n" });
                    self.line(if next == Some(&'\n') { 0 } else { indent });
                }
                _ => self.raw(c.encode_utf8(&mut [0; 4])),
            }
            before = c;
        }
    }

    fn double_quoted(&mut self, text: &str, indent: usize, width: usize) {
        const SHORT: [(char, char); 14] = [
            ('\0', '0'),
            ('\x07', 'a'),
            ('\x08', 'b'),
            ('\t', 't'),
            ('\n', 'n'),
            ('\x0b', 'v'),
            ('\x0c', 'f'),
            ('\r', 'r'),
            ('\x1b', 'e'),
            ('"', '"'),
            ('\\', '\\'),
            ('\u{85}', 'N'),
            ('\u{2028}', 'L'),
            ('\u{2029}', 'P'),
        ];
        self.word("\"");
        let mut chars = text.chars().peekable();
        let mut before = ' ';
        while let Some(c) = chars.next() {
            match (SHORT.iter().find(|(known, _)| *known == c), c as u32) {
                (Some((_, letter)), _) => self.raw(&format!("\\{letter}")),
                (_, code @ ..0x100) if is_unprintable(c) => self.raw(&format!("\\x{code:02X}")),
                (_, code @ ..0x10000) if is_unprintable(c) => self.raw(&format!("\\u{code:04X}")),
                (_, code) if is_unprintable(c) => self.raw(&format!("\\U{code:08X}")),
                _ if c == ' ' && before != ' ' && self.column > width && chars.peek().is_some() => {
                    self.line(indent);
                    self.raw(if chars.peek() == Some(&' ') { "\\" } else { "" });
                }
                _ => self.raw(c.encode_utf8(&mut [0; 4])),
            }
            before = c;
        }
        self.raw("\"");
    }
}

fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}'..)
}

/// Whether YAML 1.1 would read the text back as this same text without quotes.
fn is_plain(text: &str, in_flow: bool) -> bool {
    let is_date = text.get(..10).is_some_and(|day| {
        day.chars().zip("dddd-dd-dd".chars()).all(|(c, shape)| {
            if shape == 'd' {
                c.is_ascii_digit()
            } else {
                c == shape
            }
        })
    }) && (text.len() == 10
        || text.get(10..).is_some_and(|rest| {
            rest.starts_with(['T', 't', ' ']) && rest.matches(':').count() >= 2
        }));
    let is_typed = is_date
        || yaml::resolve_plain(text).is_some()
        || matches!(text, "" | "<<" | "=" | "-" | "?");
    let has_indicator = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."]
            .iter()
            .any(|start| text.starts_with(start))
        || text.ends_with([' ', ':'])
        || [": ", " #", "\n"].iter().any(|part| text.contains(part))
        || in_flow && text.contains([',', '?', '[', ']', '{', '}', ':']);
    !is_typed && !has_indicator
}
