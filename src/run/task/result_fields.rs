//! `diff` and `invocation`: the fields of a module's result that only `register` gets.
//!
//! They hold files' contents and a task's arguments. No report has them, and a later task that prints them masks
//! the parts that may be private.

use std::collections::HashSet;

use pvbook_converge::{CENSORED, Json, Map, Spec};
use serde_json::json;

use crate::report::Change;
use crate::secrets;

const DIFF: &str = "diff";
const INVOCATION: &str = "invocation";

/// The arguments whose values end up in a file or a request, which may be private.
const PAYLOAD_ARGUMENTS: &[&str] = &[
    "block", "body", "content", "headers", "job", "line", "replace", "stdin", "value", "values",
];

/// The arguments as the module reads them: converted, under each of their names, and with its defaults.
pub fn invocation(spec: &Spec, given: &Map) -> Json {
    let mut args: Map = spec.parse(given.clone()).unwrap_or_else(|_| given.clone());
    // Ansible keeps the name that the task used, which is no longer known here.
    for param in spec.params() {
        if let Some(value) = args.get(&param.name).cloned() {
            for alias in &param.aliases {
                args.insert(alias.clone(), value.clone());
            }
        }
    }
    for (name, value) in &mut args {
        let is_secret = spec.param(name).is_some_and(|param| param.secret);
        if is_secret || (spec.name == "copy" && name == "content") {
            *value = CENSORED.into();
        }
    }
    for param in spec.params() {
        if let Some(default) = param.default() {
            args.entry(&param.name).or_insert_with(|| default.clone());
        }
    }
    json!({"module_args": args})
}

/// Gives the result of a loop's item its `invocation`, unless the module has made its own.
pub fn add_invocation(result: &mut Map, invocation: Json) {
    result.entry(INVOCATION).or_insert(invocation);
}

/// Ansible registers `invocation` only for the items of a loop.
pub fn remove_invocation(result: &mut Map) {
    result.shift_remove(INVOCATION);
}

/// Makes a `diff` from the texts that a task changed, unless the module has made its own.
pub fn add_diff(result: &mut Map, changes: &[Change]) {
    if result.contains_key(DIFF) {
        return;
    }
    let mut diffs = Vec::new();
    for Change { diff, .. } in changes.iter().filter(|change| change.diff.text) {
        diffs.push(json!({
            "before": diff.before.as_deref().unwrap_or_default(),
            "after": diff.after.as_deref().unwrap_or_default(),
            "before_header": diff.key,
            "after_header": diff.key,
        }));
    }
    if diffs.len() > 1 {
        result.insert(DIFF.into(), diffs.into());
    } else if let Some(only) = diffs.pop() {
        result.insert(DIFF.into(), only);
    }
}

/// Removes both fields from a result, and from those of its loop's items.
pub fn remove_all(result: &mut Map) {
    result.shift_remove(DIFF);
    remove_invocation(result);
    if let Some(Json::Array(items)) = result.get_mut("results") {
        for item in items.iter_mut().filter_map(Json::as_object_mut) {
            item.shift_remove(DIFF);
            remove_invocation(item);
        }
    }
}

/// The texts in both fields that a later task must not print.
pub fn private_texts(result: &Map, no_log: bool) -> Vec<&str> {
    let items = result.get("results").and_then(Json::as_array);
    let items = items.into_iter().flatten().filter_map(Json::as_object);
    let mut texts = Vec::new();
    for result in std::iter::once(result).chain(items) {
        texts.extend(file_contents(result));
        texts.extend(private_arguments(result, no_log));
    }
    texts.retain(|text| !text.is_empty());
    texts
}

/// Even a public file may hold a password, which only the task's own diff knows how to mask line by line.
fn file_contents(result: &Map) -> impl Iterator<Item = &str> {
    let diffs = match result.get(DIFF) {
        Some(Json::Array(diffs)) => diffs.as_slice(),
        Some(diff) => std::slice::from_ref(diff),
        None => &[],
    };
    diffs
        .iter()
        .flat_map(|diff| [diff.get("before"), diff.get("after")])
        .filter_map(|side| side?.as_str())
}

fn private_arguments(result: &Map, no_log: bool) -> Vec<&str> {
    let arguments = result
        .get(INVOCATION)
        .and_then(|invocation| invocation.get("module_args")?.as_object());
    let Some(arguments) = arguments else {
        return Vec::new();
    };
    // Masks go by text, so one for an argument would also hide the loop's item that it was taken from.
    let mut public = HashSet::new();
    for (name, value) in result {
        if name != INVOCATION && name != DIFF {
            each_text(name, value, &mut |_, text| {
                public.insert(text);
            });
        }
    }
    let mut private = Vec::new();
    for (argument, value) in arguments {
        let is_wholly_private = no_log || PAYLOAD_ARGUMENTS.contains(&argument.as_str());
        each_text(argument, value, &mut |name, text| {
            let is_private = is_wholly_private
                || secrets::is_named_secret(name, text)
                || text.lines().any(secrets::looks_secret);
            if is_private && !public.contains(text) {
                private.push(text);
            }
        });
    }
    private
}

/// Visits each text in `value`, with the name of the nearest field around it.
fn each_text<'a>(name: &str, value: &'a Json, visit: &mut dyn FnMut(&str, &'a str)) {
    match value {
        Json::String(text) => visit(name, text),
        Json::Array(items) => {
            for item in items {
                each_text(name, item, visit);
            }
        }
        Json::Object(fields) => {
            for (name, field) in fields {
                each_text(name, field, visit);
            }
        }
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}
