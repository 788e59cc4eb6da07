//! Arithmetic, comparison and membership. Python refuses mixed types where minijinja would guess.

use std::cmp::Ordering;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{
    describe, is_list, is_map, is_tuple, items, list, loose_items, percent, text, time, tuple,
};
use crate::template::error::{Fault, Res, defined, fail};
use crate::template::{convert, lazy, runtime, work};

pub fn int(whole: i128) -> Value {
    i64::try_from(whole).map_or_else(|_| whole.into(), Value::from)
}

/// Booleans are integers, as in Python.
pub fn as_int(value: &Value) -> Option<i128> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true().into()),
        _ if value.is_integer() => i128::try_from(value.clone()).ok(),
        _ => None,
    }
}

pub fn as_float(value: &Value) -> Option<f64> {
    match as_int(value) {
        Some(whole) => Some(whole as f64),
        None if value.is_number() => f64::try_from(value.clone()).ok(),
        None => None,
    }
}

pub fn truth(value: &Value) -> Res<bool> {
    Ok(defined(value)?.is_true())
}

pub fn negate(value: &Value) -> Res {
    match (as_int(defined(value)?), as_float(value)) {
        (Some(whole), _) => whole.checked_neg().map(int).ok_or_else(too_large),
        (_, Some(number)) => Ok((-number).into()),
        _ => fail(format!("cannot negate {}", describe(value))),
    }
}

fn too_large() -> Fault {
    Fault::failed("the number is too large; whole numbers have 128 bits")
}

pub fn binary(operator: &str, left: &Value, right: &Value) -> Res {
    let left = defined(left)?;
    let right = defined(right)?;
    let ordered = |wanted: fn(Ordering) -> bool| {
        let is_nan = [left, right]
            .iter()
            .any(|side| as_float(side).is_some_and(f64::is_nan));
        Ok((wanted(compare(left, right)?) && !is_nan).into())
    };
    match operator {
        "==" => Ok(equal(left, right)?.into()),
        "!=" => Ok((!equal(left, right)?).into()),
        "<" => ordered(Ordering::is_lt),
        "<=" => ordered(Ordering::is_le),
        ">" => ordered(Ordering::is_gt),
        ">=" => ordered(Ordering::is_ge),
        "in" => Ok(contains(right, left)?.into()),
        "not in" => Ok((!contains(right, left)?).into()),
        "~" => joined(&text(left)?, &text(right)?),
        _ => arithmetic(operator, left, right),
    }
}

fn joined(left: &str, right: &str) -> Res {
    work::charge_bytes(left.len() + right.len())?;
    Ok([left, right].concat().into())
}

fn arithmetic(operator: &str, left: &Value, right: &Value) -> Res {
    if let (Some(a), Some(b)) = (as_float(left), as_float(right)) {
        if b == 0.0 && matches!(operator, "/" | "//" | "%")
            || a == 0.0 && b < 0.0 && operator == "**"
        {
            return fail("division by zero");
        }
        return match (as_int(left), as_int(right)) {
            (Some(a), Some(b)) if operator != "/" && (operator != "**" || b >= 0) => {
                whole(operator, a, b).map(int).ok_or_else(too_large)
            }
            _ => Ok(fractional(operator, a, b).into()),
        };
    }
    let like = |model: &Value, items| {
        if is_tuple(model) {
            tuple(items)
        } else {
            list(items)
        }
    };
    match (operator, left.as_str(), right.as_str()) {
        ("+", Some(a), Some(b)) => joined(a, b),
        ("+", ..) if is_list(left) && is_list(right) && is_tuple(left) == is_tuple(right) => {
            let mut all = loose_items(left)?;
            all.extend(loose_items(right)?);
            Ok(like(left, all))
        }
        ("%", Some(format), _) => Ok(percent(format, right)?.into()),
        ("*", ..) if as_int(left).is_some() && (is_list(right) || right.as_str().is_some()) => {
            arithmetic("*", right, left)
        }
        ("*", text, _) if as_int(right).is_some() && (text.is_some() || is_list(left)) => {
            let times = usize::try_from(as_int(right).unwrap_or(0).max(0)).unwrap_or(usize::MAX);
            if let Some(text) = text {
                work::charge_bytes(text.len().saturating_mul(times))?;
                return Ok(text.repeat(times).into());
            }
            let once = loose_items(left)?;
            let total = once.len().saturating_mul(times);
            work::charge(total)?;
            Ok(like(
                left,
                once.iter().cycle().take(total).cloned().collect(),
            ))
        }
        _ => time::arithmetic(operator, left, right)
            .unwrap_or_else(|| Err(mismatch(operator, left, right))),
    }
}

fn mismatch(operator: &str, left: &Value, right: &Value) -> Fault {
    let error = crate::source::Diagnostic::new(format!(
        "cannot apply {operator} to {} and {}",
        describe(left),
        describe(right)
    ));
    let mixed = (left.is_number() || right.is_number())
        && (left.as_str().is_some() || right.as_str().is_some());
    if mixed {
        error.help("convert one with `| int` or `| string`; `~` joins anything as text")
    } else {
        error
    }
    .into()
}

fn whole(operator: &str, a: i128, b: i128) -> Option<i128> {
    let overshoots = || Some(a.checked_rem(b)? != 0 && (a < 0) != (b < 0));
    match operator {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => Some(a.checked_div(b)? - i128::from(overshoots()?)),
        "%" => Some(a.checked_rem(b)? + if overshoots()? { b } else { 0 }),
        _ => a.checked_pow(b.try_into().ok()?),
    }
}

fn fractional(operator: &str, a: f64, b: f64) -> f64 {
    let remainder = if a % b != 0.0 && (a < 0.0) != (b < 0.0) {
        a % b + b
    } else {
        (a % b).copysign(b)
    };
    match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" => ((a - remainder) / b).round(),
        "%" => remainder,
        _ => a.powf(b),
    }
}

pub fn equal(left: &Value, right: &Value) -> Res<bool> {
    work::charge(1)?;
    if defined(left)?.as_object().is_none() || defined(right)?.as_object().is_none() {
        let sizes = [left, defined(right)?].map(|side| side.as_bytes().map_or(0, <[u8]>::len));
        work::charge_bytes(sizes[0].min(sizes[1]) / 8)?;
        return Ok(left == right);
    }
    if is_list(left) && is_list(right) {
        if is_tuple(left) != is_tuple(right) || left.len() != right.len() {
            return Ok(false);
        }
        for (a, b) in loose_items(left)?.iter().zip(&loose_items(right)?) {
            if !equal(a, b)? {
                return Ok(false);
            }
        }
        Ok(true)
    } else if is_map(left) && is_map(right) {
        if left.len() != right.len() {
            return Ok(false);
        }
        for (key, value) in super::loose_pairs(left)? {
            if !contains(right, &key)? || !equal(&value, &super::descend(right, &[key])?)? {
                return Ok(false);
            }
        }
        Ok(true)
    } else {
        Ok(convert::is_omit(left) && convert::is_omit(right)
            || time::compare(left, right) == Some(Ordering::Equal))
    }
}

pub fn compare(left: &Value, right: &Value) -> Res<Ordering> {
    work::charge(1)?;
    let left = defined(left)?;
    let right = defined(right)?;
    if let (Some(a), Some(b)) = (left.as_str(), right.as_str()) {
        work::charge_bytes(a.len().min(b.len()) / 8)?;
        Ok(a.cmp(b))
    } else if as_float(left).is_some() && as_float(right).is_some() {
        Ok(left.cmp(right))
    } else if is_list(left) && is_list(right) {
        for (a, b) in items(left)?.iter().zip(&items(right)?) {
            if !equal(a, b)? {
                return compare(a, b);
            }
        }
        Ok(left.len().cmp(&right.len()))
    } else {
        time::compare(left, right).ok_or_else(|| mismatch("an ordering", left, right))
    }
}

pub fn contains(container: &Value, item: &Value) -> Res<bool> {
    let container = defined(container)?;
    let item = defined(item)?;
    if let Some(text) = container.as_str() {
        work::charge_bytes(text.len())?;
        item.as_str()
            .map(|part| text.contains(part))
            .ok_or_else(|| mismatch("`in`", item, container))
    } else if lazy::is_lazy(container) {
        lazy::contains(container, item)
    } else if is_map(container) {
        super::containers::check_key(item)?;
        Ok(container
            .get_item(item)
            .is_ok_and(|found| !found.is_undefined()))
    } else if let (Some(all), Some(name)) =
        (container.downcast_object_ref::<Vec<Value>>(), item.as_str())
    {
        // `inventory_hostname in groups.web` runs for each host, so it copies nothing.
        work::charge(all.len() / 4)?;
        if all.iter().any(|candidate| candidate.as_str() == Some(name)) {
            return Ok(true);
        }
        for candidate in all.iter() {
            defined(candidate)?;
        }
        Ok(false)
    } else if is_list(container) || runtime::is_nothing(container) {
        for candidate in &loose_items(container)? {
            if equal(candidate, item)? {
                return Ok(true);
            }
        }
        Ok(false)
    } else {
        Err(mismatch("`in`", item, container))
    }
}

/// A stable merge sort of `(key, item)`. The standard one may panic when a comparison fails midway.
pub fn sort_by_key(mut entries: Vec<(Value, Value)>, reverse: bool) -> Res<Vec<(Value, Value)>> {
    if entries.len() < 2 {
        return Ok(entries);
    }
    let mut merged = Vec::with_capacity(entries.len());
    let mut second = sort_by_key(entries.split_off(entries.len() / 2), reverse)?
        .into_iter()
        .peekable();
    let overtakes = if reverse {
        Ordering::Greater
    } else {
        Ordering::Less
    };
    for entry in sort_by_key(entries, reverse)? {
        while let Some(other) = second.peek()
            && compare(&other.0, &entry.0)? == overtakes
        {
            merged.extend(second.next());
        }
        merged.push(entry);
    }
    merged.extend(second);
    Ok(merged)
}
