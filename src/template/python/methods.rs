//! The methods of lists and dicts. Those of text and dates are in their own files.

use minijinja::Value;

use super::containers::{Dict, List, check_key};
use super::{
    contains, descend, dict, entries, equal, is_list, is_map, items, list, loose_items, loose_pairs,
};
use super::{sort_by_key, strings, time, tuple};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::work;

pub const MUTATING_METHODS: &[&str] = &[
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
];

/// Nothing if the value has no such method.
pub fn call_method(value: &Value, name: &str, args: Args) -> Option<Res> {
    let result = if let Some(text) = value.as_str() {
        strings::method(text, name, args)
    } else if MUTATING_METHODS.contains(&name) && (is_list(value) || is_map(value)) {
        match (
            value.downcast_object_ref::<List>(),
            value.downcast_object_ref::<Dict>(),
        ) {
            (Some(list), _) if !list.is_tuple => change_list(value, list, name, args),
            (_, Some(dict)) => change_dict(dict, name, args),
            _ => fail("this value cannot be changed; make a copy with `.copy()` first"),
        }
    } else if is_list(value) {
        read_list(value, name, args)
    } else if is_map(value) {
        read_dict(value, name, args)
    } else {
        time::method(value, name, args)
    };
    result.transpose()
}

fn position(list: &Value, wanted: &Value) -> Res<usize> {
    for (index, item) in loose_items(list)?.iter().enumerate() {
        if equal(item, wanted)? {
            return Ok(index);
        }
    }
    fail(format!("{} is not in the list", shown(wanted)))
}

fn read_list(value: &Value, name: &str, args: Args) -> Res<Option<Value>> {
    Ok(Some(match name {
        "copy" => args.none().and(loose_items(value)).map(list)?,
        "index" => position(value, args.bind(["value"])?[0].required()?)?.into(),
        "count" => {
            let [wanted] = args.bind(["value"])?;
            let same = items(value)?
                .into_iter()
                .map(|item| Ok(usize::from(equal(&item, wanted.required()?)?)));
            same.sum::<Res<usize>>()?.into()
        }
        _ => return Ok(None),
    }))
}

fn read_dict(value: &Value, name: &str, args: Args) -> Res<Option<Value>> {
    Ok(Some(match name {
        "keys" => args.none().and(loose_items(value)).map(list)?,
        "values" => list(
            args.none()
                .and(loose_pairs(value))?
                .into_iter()
                .map(|(_, value)| value)
                .collect(),
        ),
        "items" => list(
            args.none()
                .and(loose_pairs(value))?
                .into_iter()
                .map(|(key, value)| tuple(vec![key, value]))
                .collect(),
        ),
        "copy" => dict(args.none().and(loose_pairs(value))?)?,
        "get" => {
            let [key, default] = args.bind(["key", "default"])?;
            if contains(value, key.required()?)? {
                descend(value, std::slice::from_ref(key.required()?))?
            } else {
                default.value.unwrap_or(().into())
            }
        }
        _ => return Ok(None),
    }))
}

/// The list may contain itself, so it is never locked while other values are read.
fn change_list(value: &Value, list: &List, name: &str, args: Args) -> Res<Option<Value>> {
    let length = list.lock().len();
    let from_end = |index: i64| {
        if index < 0 {
            index + length as i64
        } else {
            index
        }
    };
    if name != "append" {
        work::charge_bytes(length)?;
    }
    match name {
        "append" => {
            let item = args.bind(["object"])?[0].required()?.clone();
            list.lock().push(item);
        }
        "extend" => {
            let more = items(args.bind(["iterable"])?[0].required()?)?;
            list.lock().extend(more);
        }
        "insert" => {
            let [index, item] = args.bind(["index", "object"])?;
            let index = from_end(index.int()?).clamp(0, length as i64);
            let item = item.required()?.clone();
            list.lock().insert(index as usize, item);
        }
        "pop" => {
            let index = usize::try_from(from_end(args.bind(["index"])?[0].int_or(-1)?)).ok();
            let index = index
                .filter(|index| *index < length)
                .ok_or_else(|| Fault::failed("the list has no such item"))?;
            return Ok(Some(list.lock().remove(index)));
        }
        "remove" => {
            let index = position(value, args.bind(["value"])?[0].required()?)?;
            list.lock().remove(index);
        }
        "clear" => args.none().map(|()| list.lock().clear())?,
        "reverse" => args.none().map(|()| list.lock().reverse())?,
        "sort" => {
            let keyed = items(value)?
                .into_iter()
                .map(|item| (item.clone(), item))
                .collect();
            let sorted = sort_by_key(keyed, args.bind(["reverse"])?[0].flag(false)?)?;
            *list.lock() = sorted.into_iter().map(|(_, item)| item).collect();
        }
        _ => return Ok(None),
    }
    Ok(Some(().into()))
}

fn change_dict(dict: &Dict, name: &str, args: Args) -> Res<Option<Value>> {
    Ok(Some(match name {
        "update" => {
            let more = entries(args)?;
            for (key, _) in &more {
                check_key(key)?;
            }
            dict.lock().extend(more);
            ().into()
        }
        "setdefault" | "pop" => {
            let [key, default] = args.bind(["key", "default"])?;
            let key = key.required()?;
            check_key(key)?;
            if name == "setdefault" {
                return Ok(Some(
                    dict.lock()
                        .entry(key.clone())
                        .or_insert(default.value.unwrap_or(().into()))
                        .clone(),
                ));
            }
            work::charge_bytes(dict.lock().len())?;
            let removed = dict.lock().shift_remove(key);
            removed
                .or(default.value)
                .ok_or_else(|| Fault::failed(format!("the dict has no key {}", shown(key))))?
        }
        "popitem" => {
            let last = args.none().map(|()| dict.lock().pop())?;
            last.map(|(key, value)| tuple(vec![key, value]))
                .ok_or_else(|| Fault::failed("the dict is empty"))?
        }
        "clear" => args.none().map(|()| dict.lock().clear())?.into(),
        _ => return Ok(None),
    }))
}
