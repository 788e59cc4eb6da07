//! Filters on dicts.

use indexmap::IndexMap;
use minijinja::Value;

use super::select::fold_case;
use super::{Set, Table};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, defined, fail};
use crate::template::evaluation::shown;
use crate::template::python::{self, dict, items, list, loose_pairs, tuple};

pub const FILTERS: Table = &[
    ("combine", combine),
    ("dict2items", |value, args| {
        let [key_name, value_name] = args.bind(["key_name", "value_name"])?;
        let key_name = key_name.str_or("key")?;
        let value_name = value_name.str_or("value")?;
        let item = |(key, value)| dict(vec![(key_name.into(), key), (value_name.into(), value)]);
        loose_pairs(value)?
            .into_iter()
            .map(item)
            .collect::<Res<_>>()
            .map(list)
    }),
    ("items2dict", |value, args| {
        let [key_name, value_name] = args.bind(["key_name", "value_name"])?;
        let key_name = key_name.str_or("key")?.into();
        let value_name = value_name.str_or("value")?.into();
        if !python::is_list(value) {
            return fail(format!(
                "a list is needed, but this is {}",
                python::describe(value)
            ));
        }
        let pair = |item: &Value| Ok((member(item, &key_name)?, member(item, &value_name)?));
        dict(items(value)?.iter().map(pair).collect::<Res<_>>()?)
    }),
    ("dict", |value, args| {
        args.none()
            .and(python::entries(Args::positional(vec![value.clone()])))
            .and_then(dict)
    }),
    ("dict_kv", |value, args| {
        dict(vec![(
            args.bind(["key"])?[0].required()?.clone(),
            value.clone(),
        )])
    }),
    ("items", |value, args| {
        Ok(as_tuples(args.none().and(loose_pairs(value))?))
    }),
    ("dictsort", |value, args| {
        let [case_sensitive, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
        let keyed = |(key, value): (Value, Value)| {
            let compared = match by.str_or("key")? {
                "key" => &key,
                "value" => &value,
                _ => return fail("`by` must be key or value"),
            };
            Ok((
                fold_case(compared.clone(), case_sensitive.flag(false)?)?,
                tuple(vec![key, value]),
            ))
        };
        let sorted = python::sort_by_key(
            loose_pairs(value)?
                .into_iter()
                .map(keyed)
                .collect::<Res<_>>()?,
            reverse.flag(false)?,
        )?;
        Ok(list(sorted.into_iter().map(|(_, pair)| pair).collect()))
    }),
    ("rekey_on_member", |value, args| {
        let [key, duplicates] = args.bind(["key", "duplicates"])?;
        let overwrite = match duplicates.str_or("error")? {
            "error" => false,
            "overwrite" => true,
            _ => return fail("`duplicates` must be error or overwrite"),
        };
        let all = python::values_or_items(value)?;
        let mut seen = Set::default();
        let mut pairs = Vec::new();
        for item in all {
            let name = member(&item, key.required()?)?;
            if !seen.insert(&name)? && !overwrite {
                return fail(format!("{} is not unique", shown(&name)));
            }
            pairs.push((name, item));
        }
        dict(pairs)
    }),
];

fn as_tuples(pairs: Vec<(Value, Value)>) -> Value {
    list(
        pairs
            .into_iter()
            .map(|(key, value)| tuple(vec![key, value]))
            .collect(),
    )
}

/// A key that must be there: `default` does not make up for it.
fn member(item: &Value, key: &Value) -> Res {
    if python::is_map(item) && python::contains(item, key)? {
        python::descend(item, std::slice::from_ref(key))
    } else {
        Err(Fault::failed(format!(
            "each item must be a dict with the key {}",
            shown(key)
        )))
    }
}

fn combine(value: &Value, mut args: Args) -> Res {
    let recursive = args.take("recursive").flag(false)?;
    let list_merge = args.take("list_merge");
    let list_merge = list_merge.str_or("replace")?;
    if ![
        "replace",
        "keep",
        "append",
        "prepend",
        "append_rp",
        "prepend_rp",
    ]
    .contains(&list_merge)
    {
        return fail(
            "`list_merge` must be replace, keep, append, prepend, append_rp or prepend_rp",
        );
    }
    let terms = list(std::iter::once(value.clone()).chain(args.rest()?).collect());
    super::flatten(&terms, 1, true)?
        .iter()
        .try_fold(dict(Vec::new())?, |low, high| {
            merge(&low, high, recursive, list_merge)
        })
}

fn merge(low: &Value, high: &Value, recursive: bool, list_merge: &str) -> Res {
    let mut merged: IndexMap<Value, Value> = loose_pairs(low)?.into_iter().collect();
    for (key, new) in loose_pairs(defined(high)?)? {
        let value = match merged.get(&key) {
            Some(old) if recursive && python::is_map(old) && python::is_map(&new) => {
                merge(old, &new, true, list_merge)?
            }
            Some(old)
                if list_merge != "replace" && python::is_list(old) && python::is_list(&new) =>
            {
                let mut old = items(old)?;
                let new = items(&new)?;
                if list_merge.ends_with("_rp") {
                    let present = Set::of(&new)?;
                    let mut absent = Vec::new();
                    for item in old {
                        if !present.contains(&item)? {
                            absent.push(item);
                        }
                    }
                    old = absent;
                }
                list(match list_merge {
                    "keep" => old,
                    "append" | "append_rp" => [old, new].concat(),
                    _ => [new, old].concat(),
                })
            }
            _ => new,
        };
        merged.insert(key, value);
    }
    dict(merged.into_iter().collect())
}
