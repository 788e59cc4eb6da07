//! The `version` test.

use std::cmp::Ordering;

use minijinja::Value;

use crate::template::args::Args;
use crate::template::error::{Fault, Res, fail};
use crate::template::evaluation::shown;
use crate::template::{python, work};

/// Numbers sort before words, as semantic versions ask.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'t> {
    Number(u128),
    Word(&'t str),
}

fn part(text: &str) -> Part<'_> {
    text.parse().map_or(Part::Word(text), Part::Number)
}

pub fn test(value: &Value, args: Args) -> Res<bool> {
    let [other, operator, strict, scheme] =
        args.bind(["version", "operator", "strict", "version_type"])?;
    let a = python::text(value)?;
    let b = python::text(other.required()?)?;
    work::charge(a.len() + b.len())?;
    if a.is_empty() || b.is_empty() {
        return fail("a version may not be empty");
    }
    let scheme = scheme.str_or(if strict.flag(false)? {
        "strict"
    } else {
        "loose"
    })?;
    let order = match scheme {
        "loose" => loose(&a, &b),
        "semver" | "semantic" => semantic(&a).zip(semantic(&b)).map(|(a, b)| a.cmp(&b)),
        "strict" => staged(&a, true)
            .zip(staged(&b, true))
            .map(|(a, b)| a.cmp(&b)),
        "pep440" => staged(&a, false)
            .zip(staged(&b, false))
            .map(|(a, b)| a.cmp(&b)),
        _ => return fail("`version_type` must be loose, strict, semver or pep440"),
    };
    let order = order.ok_or_else(|| {
        Fault::failed(format!(
            "cannot compare {} and {} as {scheme} versions",
            shown(value),
            shown(&b.as_ref().into())
        ))
    })?;
    Ok(match operator.str_or("eq")? {
        "==" | "=" | "eq" => order.is_eq(),
        "!=" | "<>" | "ne" => order.is_ne(),
        "<" | "lt" => order.is_lt(),
        "<=" | "le" => order.is_le(),
        ">" | "gt" => order.is_gt(),
        ">=" | "ge" => order.is_ge(),
        _ => return fail("the operator must be one of ==, !=, <, <=, > and >="),
    })
}

/// Runs of digits, of small letters and of anything else. Dots only separate.
fn runs(text: &str) -> Vec<Part<'_>> {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase());
    let pieces = text
        .split('.')
        .flat_map(|piece| piece.as_bytes().chunk_by(move |a, b| class(a) == class(b)));
    pieces
        .filter_map(|run| std::str::from_utf8(run).ok())
        .map(part)
        .collect()
}

/// A number cannot be compared with a word.
fn loose(a: &str, b: &str) -> Option<Ordering> {
    let a = runs(a);
    let b = runs(b);
    match a.iter().zip(&b).find(|(a, b)| a != b) {
        Some((Part::Number(_), Part::Word(_)) | (Part::Word(_), Part::Number(_))) => None,
        _ => Some(a.cmp(&b)),
    }
}

fn semantic(text: &str) -> Option<(Vec<u128>, bool, Vec<Part<'_>>)> {
    let text = text.split('+').next()?;
    let (core, early) = text.split_once('-').unwrap_or((text, ""));
    let core = core
        .split('.')
        .map(|number| number.parse().ok())
        .collect::<Option<Vec<_>>>()?;
    if core.len() != 3 {
        return None;
    }
    Some((core, early.is_empty(), early.split('.').map(part).collect()))
}

/// The epoch, the release without trailing zeros, and stages ranked around the final release.
type Staged = (u128, Vec<u128>, Vec<(i8, u128)>);

fn staged(text: &str, strict: bool) -> Option<Staged> {
    let (epoch, text) = text
        .split('+')
        .next()?
        .split_once('!')
        .unwrap_or(("0", text.split('+').next()?));
    let mut parts = runs(text.trim_start_matches('v'))
        .into_iter()
        .filter(|part| !matches!(part, Part::Word("-" | "_")))
        .peekable();
    let number = |parts: &mut std::iter::Peekable<_>| match parts
        .next_if(|part| matches!(part, Part::Number(_)))
    {
        Some(Part::Number(number)) => Some(number),
        _ => None,
    };
    let mut release: Vec<u128> = std::iter::from_fn(|| number(&mut parts)).collect();
    if release.is_empty() || strict && !(2..=3).contains(&release.len()) {
        return None;
    }
    release.truncate(
        release
            .iter()
            .rposition(|number| *number != 0)
            .map_or(0, |last| last + 1),
    );
    let mut stages = Vec::new();
    while let Some(stage) = parts.next() {
        let rank = match stage {
            Part::Word("a") => -3,
            Part::Word("b") => -2,
            _ if strict => return None,
            Part::Word("dev") => -4,
            Part::Word("alpha") => -3,
            Part::Word("beta") => -2,
            Part::Word("rc" | "c" | "pre" | "preview") => -1,
            Part::Word("post" | "rev" | "r") => 1,
            _ => return None,
        };
        stages.push((rank, number(&mut parts).unwrap_or(0)));
    }
    stages.push((0, 0));
    Some((epoch.parse().ok()?, release, stages))
}
