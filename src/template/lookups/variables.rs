//! Lookups into variables, the environment and the inventory.

use minijinja::Value;

use super::Table;
use crate::template::error::{Fault, Res, defined};
use crate::template::evaluation::{self, shown};
use crate::template::filters::string;
use crate::template::lazy::ScopeVars;
use crate::template::provenance;
use crate::template::python::{self, regex};

pub const LOOKUPS: Table = &[
    ("vars", |mut args| {
        let default = args.take("default").value;
        let all = Value::from_object(ScopeVars(evaluation::current()?.scope_id()));
        let read = |name: &Value| match &default {
            Some(default) if !python::contains(&all, name)? => Ok(default.clone()),
            _ => string(name).and(python::descend(&all, std::slice::from_ref(name))),
        };
        args.rest()?.iter().map(read).collect()
    }),
    ("merge_variables", super::merge::lookup),
    ("varnames", |args| {
        let evaluation = evaluation::current()?;
        let names = evaluation.names(evaluation.scope_id());
        let mut found = Vec::new();
        for pattern in args.rest()? {
            let pattern = regex::compile(string(&pattern)?, regex::Flags::default(), "")?;
            for name in &names {
                if regex::search(&pattern, string(name)?, 0)?.is_some() {
                    found.push(name.clone());
                }
            }
        }
        Ok(found)
    }),
    ("env", |mut args| {
        let default = args.take("default").value.unwrap_or("".into());
        let read = |name: &Value| match std::env::var(
            string(name)?.split_whitespace().next().unwrap_or_default(),
        ) {
            Ok(value) => {
                let value = Value::from(value);
                provenance::note_if_named_secret(string(name)?, &value);
                Ok(value)
            }
            Err(_) => defined(&default).cloned().map_err(|_| {
                Fault::undefined(format!(
                    "the environment variable {} is not set",
                    shown(name)
                ))
            }),
        };
        args.rest()?.iter().map(read).collect()
    }),
    ("inventory_hostnames", |args| {
        let patterns = args
            .rest()?
            .iter()
            .map(|term| string(term).map(str::to_owned))
            .collect::<Res<Vec<_>>>()?;
        let hosts = evaluation::current()?
            .scope(0)?
            .select_hosts(&patterns.join(","))?;
        Ok(hosts.into_iter().map(Value::from).collect())
    }),
];
