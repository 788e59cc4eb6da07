//! Filters that reshape lists.

use minijinja::Value;

use super::Table;
use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::python::random::Random;
use crate::template::python::{self, items, list, loose_items, tuple};
use crate::template::work;

pub const FILTERS: Table = &[
    ("length", length),
    ("count", length),
    ("list", |value, args| {
        args.none().and(loose_items(value)).map(list)
    }),
    ("first", |value, args| end(value, args, 0)),
    ("last", |value, args| end(value, args, -1)),
    ("reverse", |value, args| {
        let value = if value.as_str().is_some() {
            value.clone()
        } else {
            list(loose_items(value)?)
        };
        args.none()
            .and(python::slice(&value, &[().into(), ().into(), (-1).into()]))
    }),
    ("flatten", |value, args| {
        let [levels, skip_nulls] = args.bind(["levels", "skip_nulls"])?;
        flatten(value, levels.int_or(i64::MAX)?, skip_nulls.flag(true)?).map(list)
    }),
    ("batch", |value, args| {
        let [size, fill] = args.bind(["linecount", "fill_with"])?;
        let size = positive(size.int()?)?;
        let fill = fill.optional()?;
        let batch = |chunk: &[Value]| {
            let padding = fill
                .into_iter()
                .flat_map(|fill| std::iter::repeat_n(fill, size - chunk.len()));
            list(chunk.iter().chain(padding).cloned().collect())
        };
        Ok(list(items(value)?.chunks(size).map(batch).collect()))
    }),
    ("slice", |value, args| {
        let [count, fill] = args.bind(["slices", "fill_with"])?;
        let count = positive(count.int()?)?;
        let fill = fill.optional()?;
        let mut rest = items(value)?.into_iter();
        let each = rest.len() / count;
        let longer = rest.len() % count;
        let column = |index: usize| {
            let own = rest.by_ref().take(each + usize::from(index < longer));
            let mut column: Vec<Value> = own.collect();
            if index >= longer
                && let Some(fill) = fill
            {
                column.push(fill.clone());
            }
            list(column)
        };
        Ok(list((0..count).map(column).collect()))
    }),
    ("zip", |value, mut args| {
        let strict = args.take("strict").flag(false)?;
        let lists = columns(value, args)?;
        if strict && lists.iter().any(|other| Some(other.len()) != value.len()) {
            return fail("the lists differ in length");
        }
        rows(zip(&lists, None)?)
    }),
    ("zip_longest", |value, mut args| {
        let fill = args.take("fillvalue").value.unwrap_or(().into());
        rows(zip(&columns(value, args)?, Some(&fill))?)
    }),
    ("product", |value, mut args| {
        let repeat = positive(args.take("repeat").int_or(1)?)?;
        let lists = columns(value, args)?;
        work::charge(
            lists
                .iter()
                .map(|one| one.len() + 1)
                .sum::<usize>()
                .saturating_mul(repeat),
        )?;
        rows(product(
            &std::iter::repeat_n(lists, repeat)
                .flatten()
                .collect::<Vec<_>>(),
        )?)
    }),
    ("permutations", |value, args| choices(value, args, true)),
    ("combinations", |value, args| choices(value, args, false)),
    ("subelements", |value, args| {
        let [path, skip_missing] = args.bind(["subelements", "skip_missing"])?;
        subelements(value, path.required()?, skip_missing.flag(false)?).map(list)
    }),
    ("shuffle", |value, args| {
        let mut random = Random::new(args.bind(["seed"])?[0].optional()?)?;
        let mut all = items(value)?;
        for last in (1..all.len()).rev() {
            all.swap(last, random.below(last as u64 + 1)? as usize);
        }
        Ok(list(all))
    }),
    ("random", random),
];

fn length(value: &Value, args: Args) -> Res {
    args.none().and(python::length(value)).map(Value::from)
}

fn end(value: &Value, args: Args, index: i64) -> Res {
    if args.none().and(python::length(value))? == 0 {
        return Err(Fault::undefined("an empty list has no first or last item"));
    }
    python::descend(
        &if python::is_map(value) {
            list(loose_items(value)?)
        } else {
            value.clone()
        },
        &[index.into()],
    )
}

fn positive(count: i64) -> Res<usize> {
    let count = usize::try_from(count)
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| Fault::failed("the count must be positive"))?;
    work::charge(count.saturating_mul(2)).map(|()| count)
}

fn columns(first: &Value, args: Args) -> Res<Vec<Vec<Value>>> {
    std::iter::once(first)
        .chain(&args.rest()?)
        .map(items)
        .collect()
}

fn rows(rows: Vec<Vec<Value>>) -> Res {
    Ok(list(rows.into_iter().map(tuple).collect()))
}

pub fn flatten(value: &Value, levels: i64, skip_nulls: bool) -> Res<Vec<Value>> {
    let mut flat = Vec::new();
    for item in items(value)? {
        if python::is_list(&item) && levels > 0 {
            flat.extend(flatten(&item, levels - 1, skip_nulls)?);
        } else if !(skip_nulls
            && (item.is_none() || matches!(item.as_str(), Some("None" | "null"))))
        {
            flat.push(item);
        }
    }
    Ok(flat)
}

/// To the shortest list, or with a fill to the longest.
pub fn zip(lists: &[Vec<Value>], fill: Option<&Value>) -> Res<Vec<Vec<Value>>> {
    let lengths = lists.iter().map(Vec::len);
    let length = if fill.is_some() {
        lengths.max()
    } else {
        lengths.min()
    }
    .unwrap_or(0);
    work::charge(length.saturating_mul(lists.len() + 2))?;
    Ok((0..length)
        .map(|index| {
            lists
                .iter()
                .filter_map(|one| one.get(index).or(fill).cloned())
                .collect()
        })
        .collect())
}

pub fn product(lists: &[Vec<Value>]) -> Res<Vec<Vec<Value>>> {
    let mut rows = vec![Vec::new()];
    for (done, next) in lists.iter().enumerate() {
        work::charge(
            rows.len()
                .saturating_mul(next.len())
                .saturating_mul(done + 4),
        )?;
        rows = rows
            .iter()
            .flat_map(|row| {
                next.iter()
                    .map(move |item| [row, std::slice::from_ref(item)].concat())
            })
            .collect();
    }
    Ok(rows)
}

fn choices(value: &Value, args: Args, ordered: bool) -> Res {
    let [size] = args.bind(["r"])?;
    let all = items(value)?;
    let size = if ordered {
        size.int_or(all.len() as i64)?
    } else {
        size.int()?
    };
    let Ok(size) = usize::try_from(size) else {
        return fail("`r` may not be negative");
    };
    let mut picks: Vec<Vec<usize>> = vec![Vec::new()];
    for done in 0..size.min(all.len() + 1) {
        work::charge(
            picks
                .len()
                .saturating_mul(all.len())
                .saturating_mul(done + 4),
        )?;
        let longer = |pick: &Vec<usize>| {
            let fits = |index: &usize| {
                if ordered {
                    !pick.contains(index)
                } else {
                    pick.last() < Some(index)
                }
            };
            (0..all.len())
                .filter(fits)
                .map(|index| [pick, &[index][..]].concat())
                .collect::<Vec<_>>()
        };
        picks = picks.iter().flat_map(longer).collect();
    }
    rows(
        picks
            .iter()
            .map(|pick| {
                pick.iter()
                    .filter_map(|index| all.get(*index).cloned())
                    .collect()
            })
            .collect(),
    )
}

pub fn subelements(value: &Value, path: &Value, skip_missing: bool) -> Res<Vec<Value>> {
    let keys = match path.as_str() {
        Some(dotted) => dotted.split('.').map(Value::from).collect(),
        None => items(path)?,
    };
    let owners = python::values_or_items(value)?;
    let mut pairs = Vec::new();
    for owner in owners {
        match python::descend(&owner, &keys) {
            Ok(children) if python::is_list(&children) => {
                pairs.extend(
                    items(&children)?
                        .into_iter()
                        .map(|child| tuple(vec![owner.clone(), child])),
                );
            }
            Ok(other) => {
                return fail(format!(
                    "{} must lead to a list, not {}",
                    shown(path),
                    python::describe(&other)
                ));
            }
            Err(fault) if !fault.is_undefined() => return Err(fault),
            Err(_) if skip_missing => {}
            Err(_) => {
                return fail(format!(
                    "an item has no {}; pass skip_missing=true to leave it out",
                    shown(path)
                ));
            }
        }
    }
    Ok(pairs)
}

fn random(value: &Value, args: Args) -> Res {
    let [start, step, seed] = args.bind(["start", "step", "seed"])?;
    let mut random = Random::new(seed.optional()?)?;
    let Some(end) = python::as_int(value).and_then(|end| i64::try_from(end).ok()) else {
        if start.optional()?.or(step.optional()?).is_some() {
            return fail("`start` and `step` only go with a number");
        }
        return random.choose(&items(value)?);
    };
    let start = i128::from(start.int_or(0)?);
    let step = i128::from(Some(step.int_or(1)?).filter(|step| *step != 0).unwrap_or(1));
    let count = (i128::from(end) - start + step - step.signum()) / step;
    Ok(python::int(
        start + step * i128::from(random.below(count.try_into().unwrap_or(0))?),
    ))
}
