//! The types that YAML 1.1 gives to unquoted scalars, as PyYAML applies them.

use super::Kind;

/// What an unquoted scalar means, or `None` if it is plain text.
pub fn resolve_plain(text: &str) -> Option<Kind> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Kind::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Some(Kind::Bool(true))
        }
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(Kind::Bool(false))
        }
        ".nan" | ".NaN" | ".NAN" => Some(Kind::Float(f64::NAN)),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => None,
        _ => {
            let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
            let sign = if text.starts_with('-') { -1 } else { 1 };
            if let Some(value) = integer(unsigned) {
                return Some(Kind::Int(value * i128::from(sign)));
            }
            float(unsigned, unsigned.len() < text.len())
                .map(|value| Kind::Float(value * f64::from(sign)))
        }
    }
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    let valid = text.chars().all(|c| c == '_' || c.is_digit(radix));
    if !valid {
        return None;
    }
    i128::from_str_radix(&text.replace('_', ""), radix).ok()
}

fn integer(text: &str) -> Option<i128> {
    if let Some(rest) = text.strip_prefix("0b") {
        digits(rest, 2)
    } else if let Some(rest) = text.strip_prefix("0x") {
        digits(rest, 16)
    } else if text.starts_with('0') {
        digits(text, 8)
    } else {
        base_sixty(text)
    }
}

/// Decimal digits, then any number of `:59` groups.
fn base_sixty(text: &str) -> Option<i128> {
    let mut groups = text.split(':');
    let first = groups
        .next()
        .filter(|first| first.starts_with(|c: char| c.is_ascii_digit()))?;
    groups.try_fold(digits(first, 10)?, |total, group| {
        let value = digits(group, 10)
            .filter(|&value| value < 60 && group.len() <= 2 && !group.contains('_'))?;
        total.checked_mul(60)?.checked_add(value)
    })
}

/// A float needs a point, and its exponent needs a sign: `1e3` and `1.0e3` are text.
fn float(text: &str, signed: bool) -> Option<f64> {
    if matches!(text, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }
    let is_digits = |part: &str| part.chars().all(|c| c == '_' || c.is_ascii_digit());
    let leads_with_digit = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
    let (whole, rest) = text.split_once('.')?;
    if whole.contains(':') {
        if !is_digits(rest) {
            return None;
        }
        let fraction: f64 = format!("0.{}0", rest.replace('_', "")).parse().ok()?;
        return Some(base_sixty(whole)? as f64 + fraction);
    }
    let (fraction, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let exponent = exponent.strip_prefix(['+', '-'])?;
    let starts_well = if whole.is_empty() {
        !signed && leads_with_digit(fraction)
    } else {
        leads_with_digit(whole)
    };
    let valid = starts_well && is_digits(whole) && is_digits(fraction) && !exponent.contains('_');
    if !valid {
        return None;
    }
    text.replace('_', "").parse().ok()
}
