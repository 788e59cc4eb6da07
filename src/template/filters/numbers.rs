//! Numbers, sizes and times.

use minijinja::Value;

use super::{Table, string};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::python::{self, as_float, as_int, int, time};

/// From the least to the greatest; each is 1024 of the one before.
const PREFIXES: [(char, &str); 9] = [
    ('B', ""),
    ('K', "kilo"),
    ('M', "mega"),
    ('G', "giga"),
    ('T', "tera"),
    ('P', "peta"),
    ('E', "exa"),
    ('Z', "zetta"),
    ('Y', "yotta"),
];

pub const FILTERS: Table = &[
    ("int", |value, args| {
        let [default, base] = args.bind(["default", "base"])?;
        let base = u32::try_from(base.int_or(10)?).unwrap_or(10);
        let exact = as_int(value).or_else(|| parse_int(value.as_str()?, base));
        let whole = exact.or_else(|| {
            to_float(value)
                .filter(|number| number.abs() < 1e38)
                .map(|number| number as i128)
        });
        Ok(whole.map_or(default.value.unwrap_or(0.into()), int))
    }),
    ("float", |value, args| {
        let [default] = args.bind(["default"])?;
        Ok(to_float(value).map_or(default.value.unwrap_or(0.0.into()), Value::from))
    }),
    ("abs", |value, args| {
        if args.none().and(number(value))? < 0.0 {
            python::negate(value)
        } else {
            Ok(value.clone())
        }
    }),
    ("round", round),
    ("pow", |value, args| {
        finite(number(value)?.powf(number(args.bind(["y"])?[0].required()?)?))
    }),
    ("log", |value, args| {
        let base = args.bind(["base"])?[0]
            .optional()?
            .map(number)
            .transpose()?
            .unwrap_or(std::f64::consts::E);
        finite(if base == 10.0 {
            number(value)?.log10()
        } else {
            number(value)?.ln() / base.ln()
        })
    }),
    ("root", |value, args| {
        let base = args.bind(["base"])?[0]
            .optional()?
            .map(number)
            .transpose()?
            .unwrap_or(2.0);
        finite(if base == 2.0 {
            number(value)?.sqrt()
        } else {
            number(value)?.powf(base.recip())
        })
    }),
    ("filesizeformat", |value, args| {
        let binary = args.bind(["binary"])?[0].flag(false)?;
        Ok(minijinja_contrib::filters::filesizeformat(
            to_float(value).map_or_else(|| number(value), Ok)?,
            Some(binary),
        )
        .into())
    }),
    ("human_readable", human_readable),
    ("human_to_bytes", human_to_bytes),
    ("to_datetime", |value, args| {
        time::parse(
            string(value)?,
            args.bind(["format"])?[0].str_or("%Y-%m-%d %H:%M:%S")?,
        )
    }),
    ("strftime", |format, args| {
        let [second, utc] = args.bind(["second", "utc"])?;
        let second = second
            .optional()?
            .map(|second| to_float(second).map_or_else(|| number(second), Ok))
            .transpose()?;
        time::format_seconds(second, utc.flag(false)?, string(format)?)
    }),
];

fn number(value: &Value) -> Res<f64> {
    as_float(value).ok_or_else(|| {
        Fault::failed(format!(
            "a number is needed, but this is {}",
            python::describe(value)
        ))
    })
}

fn finite(result: f64) -> Res {
    if result.is_finite() {
        Ok(result.into())
    } else {
        fail("the result is not a real number")
    }
}

/// Python allows single underscores between digits.
fn without_underscores(text: &str) -> Option<String> {
    let text = text.trim();
    if text.split('_').any(str::is_empty) {
        return None;
    }
    Some(text.replace('_', ""))
}

fn to_float(value: &Value) -> Option<f64> {
    as_float(value).or_else(|| without_underscores(value.as_str()?)?.parse().ok())
}

fn parse_int(text: &str, base: u32) -> Option<i128> {
    let text = without_underscores(text)?.to_lowercase();
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let marked = |(mark, radix): (&str, u32)| {
        if base != radix && base != 0 {
            return None;
        }
        Some((digits.strip_prefix(mark)?, radix))
    };
    let (digits, base) = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(marked)
        .unwrap_or((digits, if base == 0 { 10 } else { base }));
    if !(2..=36).contains(&base) {
        return None;
    }
    i128::from_str_radix(&format!("{sign}{digits}"), base).ok()
}

fn round(value: &Value, args: Args) -> Res {
    let [precision, method] = args.bind(["precision", "method"])?;
    let number = number(value)?;
    let precision = precision.int_or(0)?.clamp(-300, 300) as i32;
    let scale = 10f64.powi(precision);
    Ok(
        match (
            method.str_or("common")?,
            as_int(value),
            usize::try_from(precision),
        ) {
            ("ceil", ..) => ((number * scale).ceil() / scale + 0.0).into(),
            ("floor", ..) => ((number * scale).floor() / scale + 0.0).into(),
            // Printing rounds the exact binary value, as Python does; scaling first would not.
            ("common", None, Ok(digits)) => format!("{number:.digits$}")
                .parse()
                .unwrap_or(number)
                .into(),
            ("common", Some(whole), Ok(_)) => int(whole),
            ("common", whole, Err(_)) => {
                let unit = 10f64.powi(-precision);
                let rounded = (number / unit).round_ties_even() * unit;
                if whole.is_some() {
                    int(rounded as i128)
                } else {
                    rounded.into()
                }
            }
            _ => return fail("`method` must be common, ceil or floor"),
        },
    )
}

fn human_readable(value: &Value, args: Args) -> Res {
    let [bits, unit] = args.bind(["isbits", "unit"])?;
    let size = number(value)?;
    let bits = bits.flag(false)?;
    let unit = unit.optional_str()?;
    let fits = |(power, (letter, _)): &(usize, &(char, &str))| match unit {
        Some(unit) => unit.to_uppercase().starts_with(*letter),
        None => size >= 1024f64.powi(*power as i32),
    };
    let (power, letter) = PREFIXES
        .iter()
        .enumerate()
        .rfind(fits)
        .map_or((0, 'B'), |(power, prefix)| (power, prefix.0));
    let suffix = match (power, bits) {
        (0, true) => "bits".into(),
        (0, false) => "Bytes".into(),
        _ => format!("{letter}{}", if bits { 'b' } else { 'B' }),
    };
    Ok(format!("{:.2} {suffix}", size / 1024f64.powi(power as i32)).into())
}

fn human_to_bytes(value: &Value, args: Args) -> Res {
    let [default_unit, bits] = args.bind(["default_unit", "isbits"])?;
    let (short, long) = if bits.flag(false)? {
        ('b', "bit")
    } else {
        ('B', "byte")
    };
    let text = python::text(value)?;
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let unit = if unit.trim().is_empty() {
        default_unit.str_or("B")?
    } else {
        unit.trim()
    };
    let names = |(letter, name): &(char, &str)| {
        unit.eq_ignore_ascii_case(&letter.to_string())
            || unit == format!("{letter}{short}")
            || unit.eq_ignore_ascii_case(&format!("{name}{long}"))
    };
    match (digits.parse::<f64>(), PREFIXES.iter().position(names)) {
        (Ok(size), Some(power)) => Ok(int(
            (size * 1024f64.powi(power as i32)).round_ties_even() as i128
        )),
        _ => fail(format!(
            "{} is not a size such as 512M or 1.5 G{short}",
            shown(value)
        )),
    }
}
