//! Renders a module's arguments, and registers the secrets among them.

use pvbook_converge::{self as converge, Json, Map, Spec};

use super::evaluator::to_map;
use super::iteration::Iteration;
use super::stop::Stop;
use crate::playbook::Args;
use crate::secrets;

/// Renders a module's arguments, and hides the secret ones from all output.
pub fn module_arguments(
    spec: Option<&Spec>,
    args: &Args,
    iteration: &Iteration,
) -> Result<Map, Stop> {
    let rendered = iteration.eval.arguments(args, &[])?;
    let mut map = to_map(&rendered);
    map.values().for_each(hide_url_logins);
    let Some(spec) = spec else { return Ok(map) };
    if !args.spread.is_empty() {
        // An alias in a spread map gives way to the argument's own name.
        map.retain(|name, _| {
            spec.param(name)
                .is_none_or(|param| param.name == *name || !rendered.contains_key(&*param.name))
        });
    }
    for (name, value) in &map {
        if let Some(param) = spec
            .param(name)
            .filter(|param| param.secret && !is_unknown(value))
        {
            match value {
                Json::Object(_) if param.document => secrets::register_document("", value),
                Json::Number(number) => secrets::register(&number.to_string()),
                other => secrets::register_strings(other),
            }
        }
    }
    Ok(map)
}

/// Masks `USER:PASSWORD` of each URL in `value`. The two go together, as a password alone may be a common word.
fn hide_url_logins(value: &Json) {
    match value {
        Json::String(text) => {
            for rest in text.split("://").skip(1) {
                let authority = rest
                    .split(|c: char| matches!(c, '/' | '"') || c.is_whitespace())
                    .next()
                    .unwrap_or(rest);
                if let Some((login, _)) = authority
                    .rsplit_once('@')
                    .filter(|(login, _)| login.contains(':'))
                {
                    secrets::register(login);
                }
            }
        }
        Json::Array(items) => items.iter().for_each(hide_url_logins),
        Json::Object(map) => map.values().for_each(hide_url_logins),
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}

/// Whether a value was made from [`converge::UNKNOWN`].
pub fn is_unknown(value: &Json) -> bool {
    match value {
        Json::String(text) => text.to_ascii_lowercase().contains(converge::UNKNOWN),
        Json::Array(items) => items.iter().any(is_unknown),
        Json::Object(map) => map.values().any(is_unknown),
        Json::Null | Json::Bool(_) | Json::Number(_) => false,
    }
}
