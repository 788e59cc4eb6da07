//! `'%s' % x` and `'{}'.format(x)`. minijinja's own versions print lists and floats differently,
//! and put no limit on a width.

use std::iter::Peekable;
use std::str::Chars;

use minijinja::Value;

use super::{as_float, as_int, descend, describe, float_repr, is_map, is_tuple, items, repr, text};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, defined, fail};
use crate::template::work;

/// Past this a float has only zeros, and Rust's formatter has its own limit.
const MAX_PRECISION: usize = 1000;

#[derive(Default)]
struct Spec {
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    alternate: bool,
    zero: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

fn number(chars: &mut Peekable<Chars>) -> usize {
    let digits = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)?.to_digit(10));
    digits.fold(0, |sum: usize, digit| {
        sum.saturating_mul(10).saturating_add(digit as usize)
    })
}

pub fn percent(format: &str, values: &Value) -> Res<String> {
    work::charge_bytes(4 * format.len())?;
    let mut queue = if is_tuple(values) {
        items(values)?
    } else {
        vec![values.clone()]
    }
    .into_iter();
    let mut next = || {
        queue
            .next()
            .ok_or_else(|| Fault::failed("the format needs more values than were given"))
    };
    let mut out = String::new();
    let mut chars = format.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }
        let key = chars
            .next_if_eq(&'(')
            .map(|_| chars.by_ref().take_while(|c| *c != ')').collect::<String>());
        let mut spec = Spec {
            align: Some('>'),
            ..Spec::default()
        };
        while let Some(flag) = chars.next_if(|c| "-+ #0".contains(*c)) {
            match flag {
                '-' => spec.align = Some('<'),
                '#' => spec.alternate = true,
                '0' => spec.zero = true,
                _ => spec.sign = spec.sign.max(Some(flag)),
            }
        }
        let mut size = |chars: &mut Peekable<Chars>| match chars.next_if_eq(&'*') {
            Some(_) => next().map(|size| size.as_usize().unwrap_or(0)),
            None => Ok(number(chars)),
        };
        spec.width = size(&mut chars)?;
        spec.precision = chars
            .next_if_eq(&'.')
            .map(|_| size(&mut chars))
            .transpose()?;
        chars.next_if(|c| "hlL".contains(*c));
        let mut value = match key {
            Some(key) => descend(values, &[key.into()])
                .map_err(|_| Fault::failed("the format names a key that is not there"))?,
            None => next()?,
        };
        spec.kind = chars.next();
        match spec.kind {
            Some('s') => value = text(&value)?.as_ref().into(),
            Some('r' | 'a') => (value, spec.kind) = (repr(&value)?.into(), None),
            Some('c') if value.as_str().is_some() => spec.kind = None,
            Some('d' | 'i' | 'u') => {
                spec.kind = Some('d');
                if as_int(&value).is_none()
                    && let Some(number) = as_float(&value)
                {
                    value = super::int(number as i128);
                }
            }
            Some('c' | 'o' | 'x' | 'X' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G') => {}
            _ => {
                return fail(
                    "the format has a `%` with no known letter after it; write `%%` for a percent sign",
                );
            }
        }
        if spec.zero && spec.align == Some('>') && value.as_str().is_none() {
            spec.fill = Some('0');
            spec.align = Some('=');
        }
        out.push_str(&apply(&spec, &value)?);
    }
    if queue.next().is_some() && !is_map(values) {
        return fail("the format uses fewer values than were given");
    }
    Ok(out)
}

pub fn braces(format: &str, args: &Args) -> Res<String> {
    fields(format, args, &mut 0)
}

fn fields(format: &str, args: &Args, automatic: &mut usize) -> Res<String> {
    work::charge(1 + format.len() / 4)?;
    let mut out = String::new();
    let mut chars = format.chars().peekable();
    while let Some(c) = chars.next() {
        if !matches!(c, '{' | '}') || chars.next_if_eq(&c).is_some() {
            out.push(c);
            continue;
        }
        let mut depth = 1;
        let inside = |c: &char| {
            depth += i32::from(*c == '{') - i32::from(*c == '}');
            depth > 0
        };
        let field: String = chars.by_ref().take_while(inside).collect();
        if c == '}' || depth > 0 {
            return fail("the format has an unmatched brace");
        }
        let (field, spec) = field.split_once(':').unwrap_or((&field, ""));
        let (field, conversion) = field.split_once('!').unwrap_or((field, ""));
        let value = field_value(field, args, automatic)?;
        let value = match conversion {
            "" => value,
            "s" => text(&value)?.as_ref().into(),
            "r" | "a" => repr(&value)?.into(),
            _ => return fail("a conversion is `!s` or `!r`"),
        };
        match fields(spec, args, automatic)?.as_str() {
            "" => out.push_str(&apply(&Spec::default(), &text(&value)?.as_ref().into())?),
            spec => out.push_str(&apply(
                &parse_spec(spec, value.as_str().is_none())?,
                &value,
            )?),
        }
    }
    Ok(out)
}

fn field_value(field: &str, args: &Args, automatic: &mut usize) -> Res {
    let mut parts = field
        .split(['.', '['])
        .map(|part| part.trim_end_matches(']'));
    let first = parts.next().unwrap_or_default();
    let root = match first.parse::<usize>() {
        Ok(index) => args.positional.get(index),
        Err(_) if first.is_empty() => args
            .positional
            .get(std::mem::replace(automatic, *automatic + 1)),
        Err(_) => args
            .named
            .iter()
            .find(|(name, _)| name.as_str() == Some(first))
            .map(|(_, value)| value),
    };
    let path: Vec<Value> = parts
        .map(|part| part.parse::<i64>().map_or(part.into(), Value::from))
        .collect();
    descend(
        root.ok_or_else(|| Fault::failed("the format names a value that was not given"))?,
        &path,
    )
}

fn parse_spec(source: &str, numeric: bool) -> Res<Spec> {
    let is_align = |c: &char| "<>^=".contains(*c);
    let mut spec = Spec::default();
    let mut chars = source.chars().peekable();
    if source.chars().nth(1).is_some_and(|c| is_align(&c)) {
        spec.fill = chars.next();
    }
    spec.align = chars.next_if(is_align);
    spec.sign = chars
        .next_if(|c| "+- ".contains(*c))
        .filter(|sign| *sign != '-');
    spec.alternate = chars.next_if_eq(&'#').is_some();
    if chars.next_if_eq(&'0').is_some() {
        spec.fill.get_or_insert('0');
        if numeric {
            spec.align.get_or_insert('=');
        }
    }
    spec.width = number(&mut chars);
    spec.grouping = chars.next_if(|c| ",_".contains(*c));
    spec.precision = chars.next_if_eq(&'.').map(|_| number(&mut chars));
    spec.kind = chars.next();
    if chars.next().is_some() {
        return fail("the format's `:` is not followed by a valid specification");
    }
    Ok(spec)
}

fn apply(spec: &Spec, value: &Value) -> Res<String> {
    let (prefix, body) = match (defined(value)?.as_str(), spec.kind) {
        (Some(text), None | Some('s')) => (
            String::new(),
            text.chars()
                .take(spec.precision.unwrap_or(usize::MAX))
                .collect(),
        ),
        _ => digits(spec, value).ok_or_else(|| {
            Fault::failed(format!("the format does not suit {}", describe(value)))
        })?,
    };
    work::charge_bytes(spec.width.saturating_add(body.len()).saturating_mul(4))?;
    let room = spec
        .width
        .saturating_sub(prefix.len() + body.chars().count());
    let pad = |count: usize| spec.fill.unwrap_or(' ').to_string().repeat(count);
    Ok(
        match spec
            .align
            .unwrap_or(if value.as_str().is_some() { '<' } else { '>' })
        {
            '<' => [prefix, body, pad(room)].concat(),
            '^' => [pad(room / 2), prefix, body, pad(room - room / 2)].concat(),
            '=' => [prefix, pad(room), body].concat(),
            _ => [pad(room), prefix, body].concat(),
        },
    )
}

/// A number's sign and radix mark, and its digits.
fn digits(spec: &Spec, value: &Value) -> Option<(String, String)> {
    let number = as_float(value)?;
    let size = number.abs();
    let whole = as_int(value).map(i128::unsigned_abs);
    let precision = spec.precision.unwrap_or(6).min(MAX_PRECISION);
    let (mark, mut body) = match (spec.kind.map(|kind| kind.to_ascii_lowercase()), whole) {
        (None | Some('d' | 'n'), Some(whole)) => (
            "",
            format!(
                "{whole:0width$}",
                width = spec.precision.unwrap_or(0).min(MAX_PRECISION)
            ),
        ),
        (Some('x'), Some(whole)) => ("0x", format!("{whole:x}")),
        (Some('o'), Some(whole)) => ("0o", format!("{whole:o}")),
        (Some('b'), Some(whole)) => ("0b", format!("{whole:b}")),
        (Some('c'), Some(whole)) => ("", char::from_u32(whole.try_into().ok()?)?.to_string()),
        (None | Some('e' | 'f' | 'g'), _) if !size.is_finite() => ("", float_repr(size)),
        (Some('f'), _) => ("", format!("{size:.precision$}")),
        (Some('%'), _) => ("", format!("{:.precision$}%", size * 100.0)),
        (Some('e'), _) => (
            "",
            scientific(size, precision).map(|(digits, power)| format!("{digits}e{power:+03}"))?,
        ),
        (None, _) if spec.precision.is_none() => ("", float_repr(size)),
        (None | Some('g'), _) => ("", general(size, precision.max(1))?),
        _ => return None,
    };
    if let Some(separator) = spec.grouping {
        let end = body
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(body.len());
        for at in (1..end).rev().skip(2).step_by(3) {
            body.insert(at, separator);
        }
    }
    let mut prefix: String = if number.is_sign_negative() {
        Some('-')
    } else {
        spec.sign
    }
    .into_iter()
    .collect();
    prefix.push_str(if spec.alternate { mark } else { "" });
    let upper = spec.kind.is_some_and(|kind| kind.is_ascii_uppercase());
    Some(if upper {
        (prefix.to_uppercase(), body.to_uppercase())
    } else {
        (prefix, body)
    })
}

fn scientific(size: f64, precision: usize) -> Option<(String, i64)> {
    let text = format!("{size:.precision$e}");
    let (digits, power) = text.split_once('e')?;
    Some((digits.into(), power.parse().ok()?))
}

fn general(size: f64, significant: usize) -> Option<String> {
    let trim = |text: &str| {
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            text
        }
        .to_owned()
    };
    let (digits, power) = scientific(size, significant - 1)?;
    Some(match usize::try_from(significant as i64 - 1 - power) {
        Ok(decimals) if power >= -4 => trim(&format!("{size:.decimals$}")),
        _ => format!("{}e{power:+03}", trim(&digits)),
    })
}
