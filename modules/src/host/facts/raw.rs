//! The output of the one script that `setup` runs, and the collectors that each turn a part of it into facts.

use std::collections::BTreeMap;

use pvbook_converge::{Json, Map};

use crate::host::admin::Answer;

/// One subset of the facts.
pub(super) struct Collector {
    /// What `gather_subset` may call it.
    pub names: &'static [&'static str],
    /// It is part of `min`.
    pub minimal: bool,
    /// Shell patterns for small text files. One `grep` reads those of every collector.
    pub files: &'static str,
    /// Shell text. `pv_timed` runs a command that might hang.
    pub script: &'static str,
    /// Gives a map of facts, named without their `ansible_` prefix.
    pub read: fn(&RawFacts) -> Json,
}

pub(super) struct RawFacts {
    pub answer: Answer,
    files: BTreeMap<String, String>,
}

impl RawFacts {
    pub fn new(answer: Answer) -> Self {
        let mut files = BTreeMap::<String, String>::new();
        for (path, line) in answer
            .get("files")
            .lines()
            .filter_map(|line| line.split_once(':'))
        {
            files
                .entry(path.to_owned())
                .or_default()
                .extend([line, "\n"]);
        }
        Self { answer, files }
    }

    pub fn file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(|text| text.trim())
    }

    pub fn text(&self, path: &str) -> &str {
        self.file(path).unwrap_or_default()
    }

    pub fn number(&self, path: &str) -> Option<i64> {
        self.file(path)?.parse().ok()
    }

    /// What stands between `prefix` and `suffix` in the paths that were read.
    pub fn between<'a>(
        &'a self,
        prefix: &'a str,
        suffix: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        let from = self
            .files
            .range(prefix.to_owned()..)
            .map_while(move |(path, _)| path.strip_prefix(prefix));
        from.filter_map(move |rest| rest.strip_suffix(suffix))
            .filter(|name| !name.contains('/'))
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// A value in a file of `NAME=value` lines.
    pub fn setting(&self, path: &str, name: &str) -> Option<&str> {
        let value = self
            .text(path)
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
    }
}

/// The entries of a JSON object.
pub(super) fn entries(value: Json) -> Map {
    match value {
        Json::Object(map) => map,
        _ => Map::new(),
    }
}

/// The word that follows `key`.
pub(super) fn after<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace()
        .skip_while(|word| *word != key)
        .nth(1)
}

/// The keys and values of `key: value` lines.
pub(super) fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(key, value)| (key.trim(), value.trim()))
}
