//! Filters that pick from, map over or order a list by its items' attributes.

use std::cmp::Ordering;

use minijinja::Value;

use super::{Set, Table};
use crate::template::args::{Arg, Args};
use crate::template::error::{Fault, Res, deferred, defined, is_missing};
use crate::template::python::{self, list};
use crate::template::{predicates, work};

pub const FILTERS: Table = &[
    ("map", map),
    ("select", |value, args| select(value, None, args, true)),
    ("reject", |value, args| select(value, None, args, false)),
    ("selectattr", |value, mut args| {
        select(value, Some(args.shift("attribute").required()?), args, true)
    }),
    ("rejectattr", |value, mut args| {
        select(
            value,
            Some(args.shift("attribute").required()?),
            args,
            false,
        )
    }),
    ("attr", |value, args| {
        let [name] = args.bind(["name"])?;
        if python::is_map(value) && python::is_data(value) {
            Err(Fault::undefined(
                "`attr` does not read a dict's keys; use `[name]`",
            ))
        } else {
            python::descend(value, &[name.str()?.into()])
        }
    }),
    ("extract", |key, args| {
        let [container, more] = args.bind(["container", "morekeys"])?;
        let mut path = vec![key.clone()];
        match more.optional()? {
            Some(more) if python::is_list(more) => path.extend(python::items(more)?),
            more => path.extend(more.cloned()),
        }
        python::descend(container.required()?, &path)
    }),
    ("sort", |value, args| {
        let [reverse, case_sensitive, attribute] =
            args.bind(["reverse", "case_sensitive", "attribute"])?;
        let sorted = python::sort_by_key(
            keyed(value, &attribute, case_sensitive.flag(false)?)?,
            reverse.flag(false)?,
        )?;
        Ok(list(sorted.into_iter().map(|(_, item)| item).collect()))
    }),
    ("min", |value, args| extreme(value, args, Ordering::Less)),
    ("max", |value, args| extreme(value, args, Ordering::Greater)),
    ("unique", |value, args| {
        let [case_sensitive, attribute] = args.bind(["case_sensitive", "attribute"])?;
        let mut seen = Set::default();
        let mut kept = Vec::new();
        for (key, item) in keyed(value, &attribute, case_sensitive.flag(false)?)? {
            if seen.insert(&key)? {
                kept.push(item);
            }
        }
        Ok(list(kept))
    }),
    ("groupby", group_by),
    ("sum", |value, args| {
        let [attribute, start] = args.bind(["attribute", "start"])?;
        let start = start.optional()?.cloned().unwrap_or(0.into());
        keyed(value, &attribute, true)?
            .iter()
            .try_fold(start, |sum, (item, _)| python::binary("+", &sum, item))
    }),
    ("join", |value, args| {
        let [separator, attribute] = args.bind(["d", "attribute"])?;
        let separator = separator
            .optional()?
            .map(python::text)
            .transpose()?
            .unwrap_or_default();
        let mut out = String::new();
        for (index, (item, _)) in keyed(value, &attribute, true)?.iter().enumerate() {
            let text = python::text(item)?;
            work::charge_bytes(text.len() + separator.len())?;
            out.extend([if index > 0 { &separator } else { "" }, &text]);
        }
        Ok(out.into())
    }),
];

/// `a.b.0` as keys.
fn path(attribute: &Value) -> Vec<Value> {
    match attribute.as_str() {
        Some(text) => text
            .split('.')
            .map(|part| part.parse::<u32>().map_or(part.into(), Value::from))
            .collect(),
        None => vec![attribute.clone()],
    }
}

pub fn fold_case(key: Value, case_sensitive: bool) -> Res {
    if !case_sensitive && let Some(text) = key.as_str() {
        work::charge_bytes(text.len())?;
        return Ok(text.to_lowercase().into());
    }
    Ok(key)
}

/// Each item with what it is compared by. Several attributes, with commas between, make a list.
fn keyed(value: &Value, attribute: &Arg, case_sensitive: bool) -> Res<Vec<(Value, Value)>> {
    let paths: Vec<Vec<Value>> = match attribute.optional()? {
        None => vec![Vec::new()],
        Some(names) => match names.as_str() {
            Some(names) => names.split(',').map(|name| path(&name.into())).collect(),
            None => vec![path(names)],
        },
    };
    let key = |item: &Value, path: &Vec<Value>| {
        work::charge(1)?;
        fold_case(
            defined(&python::descend(item, path)?)?.clone(),
            case_sensitive,
        )
    };
    let entry = |item: Value| match paths.as_slice() {
        [only] => Ok((key(&item, only)?, item)),
        _ => Ok((
            list(
                paths
                    .iter()
                    .map(|path| key(&item, path))
                    .collect::<Res<_>>()?,
            ),
            item,
        )),
    };
    python::items(value)?.into_iter().map(entry).collect()
}

/// Jinja treats any false value, none included, as an empty list here.
fn items_if_any(value: &Value) -> Res<Vec<Value>> {
    let items = if value.is_true() {
        python::loose_items(value)?
    } else {
        Vec::new()
    };
    work::charge(items.len().saturating_mul(work::STEP)).map(|()| items)
}

fn attribute_or(item: &Value, path: &[Value], default: &Arg) -> Res {
    let found = deferred(python::descend(item, path))?;
    Ok(default
        .value
        .clone()
        .filter(|default| is_missing(&found) && !default.is_none())
        .unwrap_or(found))
}

fn map(value: &Value, mut args: Args) -> Res {
    let items = items_if_any(value)?.into_iter();
    if args.positional.is_empty() {
        let [attribute, default] = args.bind(["attribute", "default"])?;
        let path = path(attribute.required()?);
        return items
            .map(|item| attribute_or(&item, &path, &default))
            .collect::<Res<_>>()
            .map(list);
    }
    let name = args.shift("name");
    items
        .map(|item| deferred(super::apply(name.str()?, &item, args.clone())))
        .collect::<Res<_>>()
        .map(list)
}

fn select(value: &Value, attribute: Option<&Value>, mut args: Args, keep: bool) -> Res {
    let path = attribute.map(path).unwrap_or_default();
    let test = args.shift("test");
    let mut kept = Vec::new();
    for item in items_if_any(value)? {
        let subject = deferred(python::descend(&item, &path))?;
        let verdict = match test.optional_str()? {
            Some(test) => predicates::apply(test, &subject, args.clone())?,
            None => python::truth(&subject)?,
        };
        if verdict == keep {
            kept.push(item);
        }
    }
    Ok(list(kept))
}

fn extreme(value: &Value, args: Args, better: Ordering) -> Res {
    let [case_sensitive, attribute] = args.bind(["case_sensitive", "attribute"])?;
    let mut entries = keyed(value, &attribute, case_sensitive.flag(false)?)?.into_iter();
    let mut best = entries
        .next()
        .ok_or_else(|| Fault::undefined("an empty list has no least or greatest item"))?;
    for entry in entries {
        if python::compare(&entry.0, &best.0)? == better {
            best = entry;
        }
    }
    Ok(best.1)
}

fn group_by(value: &Value, args: Args) -> Res {
    let [attribute, default, case_sensitive] =
        args.bind(["attribute", "default", "case_sensitive"])?;
    let path = path(attribute.required()?);
    let case_sensitive = case_sensitive.flag(false)?;
    let entry = |item: Value| {
        Ok((
            fold_case(attribute_or(&item, &path, &default)?, case_sensitive)?,
            item,
        ))
    };
    let mut groups: Vec<(Value, Value, Vec<Value>)> = Vec::new();
    for (key, item) in python::sort_by_key(
        python::items(value)?
            .into_iter()
            .map(entry)
            .collect::<Res<_>>()?,
        false,
    )? {
        match groups.last_mut() {
            Some((last, _, members)) if python::equal(last, &key)? => members.push(item),
            _ => groups.push((key, attribute_or(&item, &path, &default)?, vec![item])),
        }
    }
    Ok(list(
        groups
            .into_iter()
            .map(|(_, name, members)| python::group(name, members))
            .collect(),
    ))
}
