//! ansible.builtin's lookups, for `lookup()`, `query()` and `with_*`. Each gives a list.

mod loops;

use minijinja::Value;

use super::args::{Args, find_plugin};
use super::error::{Class, Res, fail};
use super::python;
use crate::source;

type Lookup = fn(Args) -> Res<Vec<Value>>;
type Table = &'static [(&'static str, Lookup)];

pub fn find(name: &str) -> Res<Lookup> {
    find_plugin("lookup", name, &[loops::LOOKUPS])
}

pub fn run(name: &str, args: Args) -> Res<Vec<Value>> {
    find(name)?(args).map_err(|fault| fault.context(format_args!("the lookup `{name}`")))
}

/// `lookup()` and `query()`.
pub fn call(mut args: Args, as_list: bool) -> Res {
    let name = args.shift("name");
    let as_list = args.take("wantlist").flag(false)? || as_list;
    let errors = args.take("errors");
    let errors = errors.str_or("strict")?;
    if !matches!(errors, "strict" | "warn" | "ignore") {
        return fail("`errors` must be strict, warn or ignore");
    }
    find(name.str()?)?;
    let items = match run(name.str()?, args) {
        Err(fault) if errors != "strict" && fault.0.class == Class::Failed => {
            if errors == "warn" {
                source::warn(fault.0.diagnostic);
            }
            return Ok(if as_list { python::list(Vec::new()) } else { ().into() });
        }
        items => items?,
    };
    Ok(match (items.as_slice(), items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()) {
        _ if as_list || items.is_empty() => python::list(items),
        ([only], _) => only.clone(),
        (_, Some(texts)) => texts.join(",").into(),
        _ => python::list(items),
    })
}
