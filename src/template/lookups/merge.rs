//! community.general's `merge_variables` lookup.

use indexmap::IndexMap;
use minijinja::Value;

use crate::source::{self, Diagnostic};
use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::evaluation::{self, ScopeId, shown};
use crate::template::filters::string;
use crate::template::python::{self, regex};

struct Merger {
    /// `prefix`, `suffix` or `regex`.
    pattern_type: String,
    /// What to do when two maps give one key different values: `error`, `warn` or `ignore`.
    on_override: String,
}

pub fn lookup(mut args: Args) -> Res<Vec<Value>> {
    let merger = Merger {
        pattern_type: args.take("pattern_type").str_or("regex")?.to_owned(),
        on_override: args.take("override").str_or("error")?.to_owned(),
    };
    if !["prefix", "suffix", "regex"].contains(&merger.pattern_type.as_str()) {
        return fail("`pattern_type` must be prefix, suffix or regex");
    }
    if !["error", "warn", "ignore"].contains(&merger.on_override.as_str()) {
        return fail("`override` must be error, warn or ignore");
    }
    let initial = args.take("initial_value").optional()?.cloned();
    let scopes = match args.take("groups").optional()? {
        Some(groups) if python::truth(groups)? => scopes_of(groups)?,
        _ => vec![evaluation::current()?.scope_id()],
    };
    let mut results = Vec::new();
    for pattern in args.rest()? {
        let mut merged = initial.clone();
        for scope in &scopes {
            for value in merger.matching(string(&pattern)?, *scope)? {
                merged = Some(match merged {
                    Some(so_far) => merger.merge(&so_far, &value)?,
                    None => value,
                });
            }
        }
        results.push(merged.unwrap_or(().into()));
    }
    Ok(results)
}

/// The variables of each host that is in one of the groups.
fn scopes_of(groups: &Value) -> Res<Vec<ScopeId>> {
    let groups = if python::is_list(groups) {
        python::loose_items(groups)?
    } else {
        vec![groups.clone()]
    };
    let evaluation = evaluation::current()?;
    let mut scopes = Vec::new();
    for host in evaluation.scope(0)?.host_names() {
        let Some(scope) = evaluation.host(&host)? else {
            continue;
        };
        let own = python::loose_items(&evaluation.resolve(scope, "group_names", &[])?)?;
        if groups
            .iter()
            .any(|group| group.as_str() == Some("all") || own.contains(group))
        {
            scopes.push(scope);
        }
    }
    Ok(scopes)
}

impl Merger {
    /// In the order of their names.
    fn matching(&self, pattern: &str, scope: ScopeId) -> Res<Vec<Value>> {
        let evaluation = evaluation::current()?;
        let mut names: Vec<_> = evaluation
            .names(scope)
            .iter()
            .map(ToString::to_string)
            .collect();
        names.sort();
        let mut values = Vec::new();
        for name in names {
            let matches = match self.pattern_type.as_str() {
                "prefix" => name.starts_with(pattern),
                "suffix" => name.ends_with(pattern),
                _ => {
                    let pattern = regex::compile(pattern, regex::Flags::default(), "")?;
                    regex::search(&pattern, &name, 0)?.is_some()
                }
            };
            if matches {
                let value = evaluation.finish(evaluation.resolve(scope, &name, &[])?)?;
                if !python::is_list(&value) && !python::is_map(&value) {
                    return fail(format!("`{name}` is neither a list nor a dict"));
                }
                values.push(value);
            }
        }
        Ok(values)
    }

    fn merge(&self, earlier: &Value, later: &Value) -> Res {
        if python::is_list(earlier) && python::is_list(later) {
            return Ok(python::list(
                [python::loose_items(earlier)?, python::loose_items(later)?].concat(),
            ));
        }
        if !python::is_map(earlier) || !python::is_map(later) {
            return fail("only lists merge with lists, and dicts with dicts");
        }
        let mut merged: IndexMap<Value, Value> =
            python::loose_pairs(earlier)?.into_iter().collect();
        for (key, mut value) in python::loose_pairs(later)? {
            match merged.get(&key) {
                Some(old) if python::is_list(&value) || python::is_map(&value) => {
                    value = self.merge(old, &value)?
                }
                Some(old) if !python::equal(old, &value)? => {
                    let problem = format!(
                        "two variables give the key {} different values",
                        shown(&key)
                    );
                    match self.on_override.as_str() {
                        "error" => return fail(problem),
                        "warn" => source::warn(Diagnostic::warning(problem)),
                        _ => {}
                    }
                }
                _ => {}
            }
            merged.insert(key, value);
        }
        python::dict(merged.into_iter().collect())
    }
}
