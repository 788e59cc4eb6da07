//! Python's `str()` and `repr()`.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{as_float, is_list, is_map, is_tuple, loose_items, loose_pairs, time};
use crate::template::error::{Res, defined};
use crate::template::{convert, runtime, work};

pub fn text(value: &Value) -> Res<Cow<'_, str>> {
    match value.as_bytes() {
        Some(bytes) => Ok(value
            .as_str()
            .map_or_else(|| String::from_utf8_lossy(bytes), Cow::Borrowed)),
        None => repr(value).map(Cow::Owned),
    }
}

pub fn repr(value: &Value) -> Res<String> {
    let mut out = String::new();
    write_repr(&mut out, value).map(|()| out)
}

fn write_repr(out: &mut String, value: &Value) -> Res<()> {
    work::charge(2)?;
    if let Some(bytes) = defined(value)?.as_bytes() {
        work::charge_bytes(4 * bytes.len())?;
        quote(out, &String::from_utf8_lossy(bytes));
    } else if is_list(value) {
        let items = loose_items(value)?;
        let is_tuple = is_tuple(value);
        out.push(if is_tuple { '(' } else { '[' });
        for (index, item) in items
            .iter()
            .filter(|item| !convert::is_omit(item))
            .enumerate()
        {
            out.push_str(if index > 0 { ", " } else { "" });
            write_repr(out, item)?;
        }
        out.push_str(if !is_tuple {
            "]"
        } else if items.len() == 1 {
            ",)"
        } else {
            ")"
        });
    } else if is_map(value) {
        out.push('{');
        for (index, (key, item)) in loose_pairs(value)?
            .iter()
            .filter(|pair| !convert::is_omit(&pair.1))
            .enumerate()
        {
            out.push_str(if index > 0 { ", " } else { "" });
            write_repr(out, key)?;
            out.push_str(": ");
            write_repr(out, item)?;
        }
        out.push('}');
    } else if let Some(number) = as_float(value)
        && value.is_number()
        && !value.is_integer()
    {
        out.push_str(&float_repr(number));
    } else if convert::is_omit(value) {
        out.push_str("<<Omit>>");
    } else if !runtime::is_nothing(value) {
        let _ = write!(out, "{value}");
    }
    Ok(())
}

fn quote(out: &mut String, text: &str) {
    let mark = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    out.push(mark);
    for c in text.chars() {
        match c {
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if c == mark || c == '\\' => out.extend(['\\', c]),
            _ if c.is_control() || c == '\u{a0}' => out.push_str(&format!("\\x{:02x}", c as u32)),
            _ => out.push(c),
        }
    }
    out.push(mark);
}

pub fn float_repr(number: f64) -> String {
    let text = format!("{number:?}").replace("NaN", "nan");
    match text.split_once('e') {
        Some((digits, exponent)) => {
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        None => text,
    }
}

pub fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::None => "NoneType",
        ValueKind::Bool => "bool",
        ValueKind::Number if value.is_integer() => "int",
        ValueKind::Number => "float",
        ValueKind::String | ValueKind::Bytes => "str",
        ValueKind::Seq if is_tuple(value) => "tuple",
        ValueKind::Seq | ValueKind::Iterable => "list",
        ValueKind::Map => "dict",
        _ if convert::is_omit(value) => "_OmitType",
        _ if value.downcast_object_ref::<time::DateTime>().is_some() => "datetime",
        _ if value.downcast_object_ref::<time::Delta>().is_some() => "timedelta",
        _ if defined(value).is_err() => "UndefinedMarker",
        _ => "object",
    }
}

/// "a list", "text" and so on, for messages.
pub fn describe(value: &Value) -> &'static str {
    match type_name(value) {
        "NoneType" => "none",
        "bool" => "a boolean",
        "int" | "float" => "a number",
        "str" => "text",
        "tuple" => "a tuple",
        "list" => "a list",
        "dict" => "a dict",
        "_OmitType" => "`omit`",
        "datetime" => "a date",
        "timedelta" => "a duration",
        "UndefinedMarker" => "undefined",
        _ => "an object",
    }
}
