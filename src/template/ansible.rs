//! The filters, tests and lookups that only the user's Ansible has, under `--ansible-fallback`.

use std::cell::Cell;

use minijinja::Value;
use pvbook_ansible::{PluginCall, PluginKind, Variables};
use serde_json::Value as Json;

use super::args::Args;
use super::convert::{from_json, json_key, to_json};
use super::error::{Fault, Res, fail};
use super::{evaluation, file, work};

thread_local! {
    static USES: Cell<usize> = const { Cell::new(0) };
}

/// How often one of Ansible's plugins has been found so far.
pub fn uses_of_ansible() -> usize {
    USES.get()
}

/// Whether Ansible may be asked, and has the plugin.
pub fn has(kind: PluginKind, name: &str) -> bool {
    // A name may be computed, and becomes part of an expression.
    let is_name = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let is_found = is_name
        && pvbook_ansible::fallback()
            .is_some_and(|ansible| ansible.has(kind, name, &[]).unwrap_or(false));
    USES.set(USES.get() + usize::from(is_found));
    is_found
}

/// The running template's variables, and the first fault in rendering one.
struct TemplateVariables(Option<Fault>);

impl Variables for TemplateVariables {
    fn names(&mut self) -> Vec<String> {
        let Ok(evaluation) = evaluation::current() else {
            return Vec::new();
        };
        let names = evaluation.names(evaluation.scope_id());
        names.iter().map(ToString::to_string).collect()
    }

    fn get(&mut self, name: &str) -> Option<Json> {
        let value = evaluation::current().and_then(|evaluation| {
            as_json(evaluation.resolve(evaluation.scope_id(), name, &[])?)
        });
        value.map_err(|fault| self.0 = Some(fault)).ok()
    }
}

fn as_json(value: Value) -> Res<Json> {
    Ok(to_json(&evaluation::current()?.finish(value)?))
}

/// A filter's or a test's `input` goes before its arguments.
pub fn call(kind: PluginKind, name: &str, input: Option<&Value>, args: Args) -> Res {
    let Some(ansible) = pvbook_ansible::fallback() else {
        return fail("it needs --ansible-fallback");
    };
    work::charge(file::READ_COST)?;
    let mut call = PluginCall {
        kind,
        name: name.to_owned(),
        args: Vec::new(),
        kwargs: serde_json::Map::new(),
        search_path: file::running_scope()?.search_path(),
    };
    for value in input.cloned().into_iter().chain(args.positional) {
        call.args.push(as_json(value)?);
    }
    for (key, value) in args.named {
        call.kwargs.insert(json_key(&key), as_json(value)?);
    }
    let mut variables = TemplateVariables(None);
    match (ansible.call(&call, &mut variables), variables.0) {
        (Ok(result), _) => Ok(from_json(&result)),
        (Err(_), Some(fault)) => Err(fault),
        // Ansible's words may quote a value.
        (Err(_), None) if evaluation::current()?.read_secret.get() => {
            fail("Ansible's plugin failed, and its message may hold a secret")
        }
        (Err(error), None) => fail(error.to_string()),
    }
}
