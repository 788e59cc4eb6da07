//! The lookups that only rearrange their terms.

use minijinja::Value;

use super::{Table, inline_options, switch};
use crate::template::args::{Arg, Args};
use crate::template::error::{Fault, Res, fail};
use crate::template::python::random::Random;
use crate::template::python::{self, list};
use crate::template::{filters, work};

pub const LOOKUPS: Table = &[
    ("list", Args::rest),
    ("items", |args| spread(args.rest()?)),
    ("flattened", |args| {
        filters::flatten(&list(args.rest()?), i64::MAX, true)
    }),
    ("indexed_items", |args| {
        Ok(spread(args.rest()?)?
            .into_iter()
            .enumerate()
            .map(|(index, item)| list(vec![index.into(), item]))
            .collect())
    }),
    ("dict", |args| {
        let item = |(key, value)| Value::from_pairs([("key", key), ("value", value)]);
        Ok(args
            .rest()?
            .iter()
            .map(python::loose_pairs)
            .collect::<Res<Vec<_>>>()?
            .into_iter()
            .flatten()
            .map(item)
            .collect())
    }),
    ("nested", nested),
    ("cartesian", nested),
    ("together", |args| {
        rows(filters::zip(&columns(args)?, Some(&().into()))?)
    }),
    ("subelements", subelements),
    ("random_choice", |args| {
        let terms = args.rest()?;
        if terms.is_empty() {
            Ok(terms)
        } else {
            Ok(vec![Random::System.choose(&terms)?])
        }
    }),
    ("sequence", |args| {
        let terms = if args.positional.is_empty() {
            vec!["".into()]
        } else {
            args.positional.clone()
        };
        Ok(terms
            .iter()
            .map(|term| sequence(term, &args))
            .collect::<Res<Vec<_>>>()?
            .concat())
    }),
];

fn as_list(term: &Value) -> Res<Vec<Value>> {
    if python::is_list(term) {
        python::items(term)
    } else {
        Ok(vec![term.clone()])
    }
}

/// Flattens one level.
pub fn spread(terms: Vec<Value>) -> Res<Vec<Value>> {
    Ok(terms.iter().map(as_list).collect::<Res<Vec<_>>>()?.concat())
}

fn columns(args: Args) -> Res<Vec<Vec<Value>>> {
    match args.rest()?.as_slice() {
        [] => fail("it needs at least one list"),
        terms => terms.iter().map(as_list).collect(),
    }
}

fn rows(rows: Vec<Vec<Value>>) -> Res<Vec<Value>> {
    rows.into_iter().map(|row| spread(row).map(list)).collect()
}

fn nested(args: Args) -> Res<Vec<Value>> {
    rows(filters::product(&columns(args)?)?)
}

/// Unlike the filter, this takes the list out of each owner, and passes over skipped results.
fn subelements(mut args: Args) -> Res<Vec<Value>> {
    let mut skip_missing = args.take("skip_missing");
    let [owners, path, flags] = args.bind(["list", "key", "flags"])?;
    if let Some(flags) = flags.optional()? {
        [skip_missing] = Args {
            positional: Vec::new(),
            named: python::pairs(flags)?,
        }
        .bind(["skip_missing"])?;
    }
    let is_skipped = |owner: &Value| owner.get_attr("skipped").is_ok_and(|flag| flag.is_true());
    let owners = match owners.required()? {
        owners if is_skipped(owners) => Vec::new(),
        owners if python::is_map(owners) => python::pairs(owners)?
            .into_iter()
            .map(|(_, owner)| owner)
            .collect(),
        owners => python::items(owners)?,
    };
    let keys: Vec<&str> = path.str()?.split('.').collect();
    let mut pairs = Vec::new();
    for owner in owners.iter().filter(|owner| !is_skipped(owner)) {
        let rest = without(owner, &keys)?;
        for pair in filters::subelements(
            &list(vec![owner.clone()]),
            path.required()?,
            switch(&skip_missing, false)?,
        )? {
            pairs.push(list(vec![
                rest.clone(),
                python::descend(&pair, &[1.into()])?,
            ]));
        }
    }
    Ok(pairs)
}

fn without(owner: &Value, path: &[&str]) -> Res {
    let mut kept = Vec::new();
    for (key, value) in python::loose_pairs(owner)? {
        match path {
            [last] if key.as_str() == Some(last) => {}
            [first, rest @ ..] if key.as_str() == Some(first) && python::is_map(&value) => {
                kept.push((key, without(&value, rest)?))
            }
            _ => kept.push((key, value)),
        }
    }
    python::dict(kept)
}

fn integer(text: &str) -> Res<i64> {
    let parsed = match (text.strip_prefix("0x"), text.strip_prefix("0o")) {
        (Some(digits), _) => i64::from_str_radix(digits, 16),
        (_, Some(digits)) => i64::from_str_radix(digits, 8),
        _ => text.parse(),
    };
    parsed.map_err(|_| Fault::failed("`start`, `end`, `count` and `stride` must be whole numbers"))
}

/// `start=1 end=9 stride=2 format=web%02d`, or for short `1-9/2:web%02d`.
fn sequence(term: &Value, shared: &Args) -> Res<Vec<Value>> {
    let (short, mut options) = inline_options(term, shared)?;
    if !short.is_empty() {
        let (rest, format) = short.split_once(':').unwrap_or((&short, "%d"));
        let (rest, stride) = rest.split_once('/').unwrap_or((rest, "1"));
        let (start, end) = rest.split_once('-').unwrap_or(("1", rest));
        let parts = [
            ("start", start),
            ("end", end),
            ("stride", stride),
            ("format", format),
        ];
        options
            .named
            .extend(parts.map(|(name, value)| (name.into(), value.into())));
    }
    let [start, end, count, stride, format] =
        options.bind(["start", "end", "count", "stride", "format"])?;
    let number = |arg: &Arg| {
        arg.optional()?
            .map(|value| integer(&python::text(value)?).map(i128::from))
            .transpose()
    };
    let start = number(&start)?.unwrap_or(1);
    let stride = number(&stride)?.unwrap_or(1);
    let count = match (number(&end)?, number(&count)?) {
        _ if stride == 0 => 0,
        (None, Some(count)) => count,
        (Some(end), None) if (end - start).signum() * stride.signum() >= 0 => {
            (end - start) / stride + 1
        }
        (Some(_), None) => {
            return fail("`stride` must be negative to count down, and positive to count up");
        }
        _ => return fail("it needs either `end` or `count`"),
    };
    work::charge(
        usize::try_from(count.max(0))
            .unwrap_or(usize::MAX)
            .saturating_mul(4 * work::STEP),
    )?;
    (0..count)
        .map(|index| {
            Ok(python::percent(format.str_or("%d")?, &python::int(start + index * stride))?.into())
        })
        .collect()
}
