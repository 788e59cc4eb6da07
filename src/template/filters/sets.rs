//! Set operations on lists. Results keep the order of the input, which Ansible leaves to chance.

use std::collections::HashMap;

use minijinja::Value;

use super::Table;
use crate::template::args::Args;
use crate::template::error::{Res, defined};
use crate::template::{python, work};

pub const FILTERS: Table = &[
    ("union", |value, args| combine(value, args, |_, _| true)),
    ("intersect", |value, args| {
        combine(value, args, |in_a, in_b| in_a && in_b)
    }),
    ("difference", |value, args| {
        combine(value, args, |in_a, in_b| in_a && !in_b)
    }),
    ("symmetric_difference", |value, args| {
        combine(value, args, |in_a, in_b| in_a != in_b)
    }),
];

/// Holds lists and dicts too, by a fingerprint that equal values share.
#[derive(Default)]
pub struct Set(HashMap<u64, Vec<Value>>);

fn fingerprint(value: &Value) -> Res<u64> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let parts = if python::is_list(defined(value)?) {
        python::items(value)?
    } else if python::is_map(value) {
        python::pairs(value)?
            .into_iter()
            .map(|(_, value)| value)
            .collect()
    } else {
        work::charge(1 + value.as_bytes().map_or(0, <[u8]>::len) / 32)?;
        return Ok(BuildHasherDefault::<DefaultHasher>::default().hash_one(value));
    };
    parts
        .iter()
        .try_fold(0u64, |sum, part| Ok(sum.wrapping_add(fingerprint(part)?)))
}

impl Set {
    pub fn of(items: &[Value]) -> Res<Self> {
        let mut set = Self::default();
        for item in items {
            set.insert(item)?;
        }
        Ok(set)
    }

    pub fn contains(&self, value: &Value) -> Res<bool> {
        let mut alike = self.0.get(&fingerprint(value)?).into_iter().flatten();
        alike.try_fold(false, |found, known| {
            Ok(found || python::equal(known, value)?)
        })
    }

    /// Whether the value is new.
    pub fn insert(&mut self, value: &Value) -> Res<bool> {
        let is_new = !self.contains(value)?;
        if is_new {
            self.0
                .entry(fingerprint(value)?)
                .or_default()
                .push(value.clone());
        }
        Ok(is_new)
    }
}

fn combine(value: &Value, args: Args, keep: fn(bool, bool) -> bool) -> Res {
    let a = python::items(value)?;
    let b = python::items(args.bind(["b"])?[0].required()?)?;
    let in_a = Set::of(&a)?;
    let in_b = Set::of(&b)?;
    let mut seen = Set::default();
    let mut kept = Vec::new();
    for item in a.into_iter().chain(b) {
        if keep(in_a.contains(&item)?, in_b.contains(&item)?) && seen.insert(&item)? {
            kept.push(item);
        }
    }
    Ok(python::list(kept))
}
