//! Defaults, choices and types.

use minijinja::Value;

use super::Table;
use crate::source::{self, Diagnostic};
use crate::template::args::Args;
use crate::template::error::{Fault, Res, defined, is_missing};
use crate::template::{python, runtime};

pub const FILTERS: Table = &[
    ("default", default),
    ("d", default),
    ("bool", |value, args| {
        args.none().map(|()| to_bool(value).into())
    }),
    ("ternary", |value, args| {
        let [yes, no, none] = args.bind(["true_val", "false_val", "none_val"])?;
        let chosen = match &none.value {
            Some(given) if value.is_none() && !given.is_none() => none,
            _ if value.is_true() => yes,
            _ => no,
        };
        chosen.required().cloned()
    }),
    ("mandatory", |value, args| {
        let [message] = args.bind(["msg"])?;
        match (defined(value), message.optional_str()?) {
            (Ok(value), _) => Ok(value.clone()),
            (Err(_), Some(message)) => Err(Fault::failed(message)),
            (Err(fault), None) => Err(Fault::failed(fault.0.diagnostic.message.clone())),
        }
    }),
    ("type_debug", |value, args| {
        args.none().map(|()| python::type_name(value).into())
    }),
];

fn default(value: &Value, args: Args) -> Res {
    let [fallback, boolean] = args.bind(["default_value", "boolean"])?;
    let absent =
        is_missing(value) || runtime::is_nothing(value) || boolean.flag(false)? && !value.is_true();
    Ok(if absent {
        fallback.value.unwrap_or("".into())
    } else {
        value.clone()
    })
}

/// What Ansible's `boolean()` accepts for an option.
pub fn parse_bool(value: &Value) -> Option<bool> {
    pvbook_converge::boolean(&python::text(value).ok()?)
}

fn to_bool(value: &Value) -> bool {
    let word = value.as_str().map(str::to_lowercase);
    match (word.as_deref(), python::as_float(value)) {
        (Some("yes" | "on" | "1" | "true"), _) | (_, Some(1.0)) => true,
        (Some("no" | "off" | "0" | "false" | ""), _) | (_, Some(0.0)) => false,
        _ if value.is_none() => false,
        _ => {
            let what = python::describe(value);
            let warning = Diagnostic::warning(format!(
                "the filter `bool` took {what} that it does not know as false"
            ));
            source::warn(warning.help("it knows true, yes, on and 1, and false, no, off and 0"));
            false
        }
    }
}
