//! Reading containers: keys, indexes, slices and iteration.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::containers::List;
use super::{as_int, describe, is_list, is_map, is_tuple, list, tuple};
use crate::template::args::Args;
use crate::template::error::{Among, Fault, Res, deferred, defined, fail};
use crate::template::evaluation::shown;
use crate::template::{lazy, runtime, work};

/// `value[a][b]`, which is also `value.a.b`.
pub fn descend(value: &Value, path: &[Value]) -> Res {
    let mut value = value.clone();
    for (index, key) in path.iter().enumerate() {
        defined(key)?;
        if lazy::is_lazy(defined(&value)?) {
            return lazy::descend(&value, key, path.get(index + 1..).unwrap_or_default());
        }
        value = item(&value, key)?;
    }
    Ok(value)
}

fn item(value: &Value, key: &Value) -> Res {
    work::charge_bytes(value.as_bytes().map_or(0, <[u8]>::len))?;
    let fields = value
        .downcast_object_ref::<List>()
        .map(|list| list.fields)
        .unwrap_or_default();
    if let Some(index) = fields.iter().position(|field| key.as_str() == Some(field)) {
        return item(value, &index.into());
    }
    let indexed = is_list(value) || value.kind() == ValueKind::String;
    let fits = key.as_object().is_none() && (!indexed || key.is_integer());
    let item = if fits { value.get_item(key).ok() } else { None };
    match item.filter(|found| !found.is_undefined()) {
        Some(found) => Ok(found),
        None if is_map(value) => Err(Fault::undefined(format!(
            "the dict has no key {}",
            shown(key)
        ))
        .seeking(key.clone(), Among::Keys(value.clone()))),
        None if indexed && key.is_integer() => {
            let length = value.len().unwrap_or(0);
            Err(Fault::undefined(format!(
                "{} of length {length} has no item {}",
                describe(value),
                shown(key)
            )))
        }
        None => Err(Fault::undefined(format!(
            "{} has no attribute {}",
            describe(value),
            shown(key)
        ))),
    }
}

pub fn length(value: &Value) -> Res<usize> {
    work::charge_bytes(defined(value)?.as_bytes().map_or(0, <[u8]>::len))?;
    let length = if runtime::is_nothing(value) {
        Some(0)
    } else {
        value.len()
    };
    length.ok_or_else(|| Fault::failed(format!("{} has no length", describe(value))))
}

/// What `for` would visit: a list's items, a dict's keys, or characters.
pub fn loose_items(value: &Value) -> Res<Vec<Value>> {
    if runtime::is_nothing(defined(value)?) {
        return Ok(Vec::new());
    }
    work::charge(1 + value.len().unwrap_or(0))?;
    if let Some(items) = value.downcast_object_ref::<Vec<Value>>() {
        return Ok(items.clone());
    }
    if let Some(list) = value.downcast_object_ref::<List>() {
        return Ok(list.lock().clone());
    }
    match value.try_iter() {
        Ok(items) if !value.is_none() => Ok(items.collect()),
        _ => fail(format!("a list is needed, but this is {}", describe(value))),
    }
}

pub fn items(value: &Value) -> Res<Vec<Value>> {
    let items = loose_items(value)?;
    for item in &items {
        defined(item)?;
    }
    Ok(items)
}

pub fn loose_pairs(value: &Value) -> Res<Vec<(Value, Value)>> {
    if !is_map(defined(value)?) {
        return fail(format!("a dict is needed, but this is {}", describe(value)));
    }
    if lazy::is_lazy(value) {
        let entry =
            |key: Value| deferred(lazy::descend(value, &key, &[])).map(|found| (key, found));
        return loose_items(value)?.into_iter().map(entry).collect();
    }
    work::charge(1 + value.len().unwrap_or(0))?;
    Ok(value
        .as_object()
        .and_then(|map| map.try_iter_pairs())
        .into_iter()
        .flatten()
        .collect())
}

pub fn pairs(value: &Value) -> Res<Vec<(Value, Value)>> {
    let pairs = loose_pairs(value)?;
    for (_, value) in &pairs {
        defined(value)?;
    }
    Ok(pairs)
}

/// The values of a dict, or the items of anything else.
pub fn values_or_items(value: &Value) -> Res<Vec<Value>> {
    if !is_map(value) {
        return items(value);
    }
    Ok(pairs(value)?.into_iter().map(|(_, item)| item).collect())
}

/// What `dict(...)` and `update(...)` take: a dict or a list of pairs, and keyword arguments.
pub fn entries(args: Args) -> Res<Vec<(Value, Value)>> {
    let pair = |item: &Value| match <[Value; 2]>::try_from(loose_items(item)?) {
        Ok([key, value]) => Ok((key, value)),
        Err(_) => fail("each item must be a pair of a key and a value"),
    };
    let mut entries = match args.positional.as_slice() {
        [] => Vec::new(),
        [map] if is_map(map) => loose_pairs(map)?,
        [pairs] => items(pairs)?.iter().map(pair).collect::<Res<_>>()?,
        _ => return fail("it takes at most one positional argument"),
    };
    entries.extend(args.named);
    Ok(entries)
}

pub fn slice(value: &Value, bounds: &[Value]) -> Res {
    let bound = |index: usize| match bounds
        .get(index)
        .map(defined)
        .transpose()?
        .filter(|bound| !bound.is_none())
    {
        Some(bound) => as_int(bound)
            .map(Some)
            .ok_or_else(|| Fault::failed("a slice takes whole numbers")),
        None => Ok(None),
    };
    if !is_list(defined(value)?) && value.as_str().is_none() {
        return fail(format!("{} cannot be sliced", describe(value)));
    }
    let length = length(value)? as i128;
    let step = bound(2)?.unwrap_or(1);
    if step == 0 {
        return fail("a slice's step may not be 0");
    }
    let (low, high) = if step > 0 {
        (0, length)
    } else {
        (-1, length - 1)
    };
    let clamp = |at: i128| (if at < 0 { at + length } else { at }).clamp(low, high);
    let start = bound(0)?.map_or(if step > 0 { low } else { high }, clamp);
    let stop = bound(1)?.map_or(if step > 0 { high } else { low }, clamp);
    let indexes = std::iter::successors(Some(start), |at| at.checked_add(step))
        .take_while(|at| if step > 0 { *at < stop } else { *at > stop })
        .map(|at| at as usize);
    if let Some(text) = value.as_str() {
        work::charge_bytes(4 * text.len())?;
        let chars: Vec<char> = text.chars().collect();
        return Ok(indexes
            .filter_map(|at| chars.get(at))
            .collect::<String>()
            .into());
    }
    let picked: Vec<Value> = indexes
        .filter_map(|at| value.get_item_by_index(at).ok())
        .collect();
    work::charge(picked.len())?;
    Ok(if is_tuple(value) {
        tuple(picked)
    } else {
        list(picked)
    })
}
