//! Versions, and the ranges that a requirement gives for a collection.

use std::cmp::Ordering;

/// Sorts as versions do: `1.10` after `v1.9`, and `2.0.0-rc1` before `2.0`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: Vec<u64>,
    pub is_release: bool,
    pre_release: String,
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v').split('+').next()?;
        let (release, pre_release) = text.split_once('-').unwrap_or((text, ""));
        let mut numbers = Vec::new();
        for number in release.split('.') {
            numbers.push(number.parse().ok()?);
        }
        while numbers.last() == Some(&0) {
            numbers.pop();
        }
        Some(Self {
            numbers,
            is_release: pre_release.is_empty(),
            pre_release: pre_release.to_owned(),
        })
    }

    /// Whether it is within a range such as `>=1.2.0,<2.0.0`. `None` if that is no range.
    pub fn is_within(&self, range: &str) -> Option<bool> {
        let mut is_within = true;
        for bound in range
            .split(',')
            .map(str::trim)
            .filter(|bound| *bound != "*")
        {
            let version = bound.trim_start_matches(['<', '>', '=', '!']);
            let order = self.cmp(&Self::parse(version)?);
            is_within &= match bound.strip_suffix(version)? {
                "" | "=" | "==" => order == Ordering::Equal,
                "!=" => order != Ordering::Equal,
                "<" => order == Ordering::Less,
                "<=" => order != Ordering::Greater,
                ">" => order == Ordering::Greater,
                ">=" => order != Ordering::Less,
                _ => return None,
            };
        }
        Some(is_within)
    }
}
