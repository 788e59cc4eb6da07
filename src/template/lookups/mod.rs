//! ansible.builtin's lookups, for `lookup()`, `query()` and `with_*`. Each gives a list.

mod files;
mod loops;
mod merge;
mod outside;
mod password;
mod url;
mod variables;

use minijinja::Value;
use pvbook_ansible::PluginKind;

use super::args::{Arg, Args, find_plugin};
use super::error::{Class, Fault, Res, fail};
use super::filters::parse_bool;
use super::{ansible, evaluation, provenance, python};
use crate::secrets::trail;
use crate::source;

pub use files::{as_lossy_text, glob_files, read_bytes};

type Lookup = fn(Args) -> Res<Vec<Value>>;
type Table = &'static [(&'static str, Lookup)];

pub fn find(name: &str) -> Res<Option<Lookup>> {
    find_plugin(
        PluginKind::Lookup,
        name,
        &[
            loops::LOOKUPS,
            files::LOOKUPS,
            variables::LOOKUPS,
            outside::LOOKUPS,
            password::LOOKUPS,
        ],
    )
}

pub fn run(name: &str, args: Args) -> Res<Vec<Value>> {
    evaluation::current()?.read_data.set(true);
    let before = trail::position();
    let items = match find(name)? {
        Some(lookup) => lookup(args),
        None => run_in_ansible(name, args),
    };
    let items = items.map_err(|fault| fault.context(format_args!("the lookup `{name}`")))?;
    if trail::position() > before {
        items.iter().for_each(provenance::note_derived);
    }
    Ok(items)
}

fn run_in_ansible(name: &str, args: Args) -> Res<Vec<Value>> {
    refuse_if_simulated("run Ansible's lookups")?;
    let result = ansible::call(PluginKind::Lookup, name, None, args)?;
    if python::is_list(&result) {
        return python::loose_items(&result);
    }
    Ok(vec![result])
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
            return Ok(if as_list {
                python::list(Vec::new())
            } else {
                ().into()
            });
        }
        items => items?,
    };
    Ok(
        match (
            items.as_slice(),
            items.iter().map(Value::as_str).collect::<Option<Vec<_>>>(),
        ) {
            _ if as_list || items.is_empty() => python::list(items),
            ([only], _) => only.clone(),
            (_, Some(texts)) => texts.join(",").into(),
            _ => python::list(items),
        },
    )
}

/// Splits a term such as `user section=db file=a.ini` into its plain words and its options.
fn inline_options(term: &Value, shared: &Args) -> Res<(String, Args)> {
    let text = python::text(term)?;
    let mut words = Vec::new();
    let mut options = Args {
        positional: Vec::new(),
        named: shared.named.clone(),
    };
    // Backslashes are kept, as keys may be regular expressions.
    let split = shell_words::split(&text.replace('\\', "\u{1}"))
        .or_else(|_| fail("a quote is not closed"))?;
    for word in split.iter().map(|word| word.replace('\u{1}', "\\")) {
        match word.split_once('=') {
            Some((name, value)) => {
                options
                    .named
                    .retain(|(known, _)| known.as_str() != Some(name));
                options.named.push((name.into(), value.into()));
            }
            None => words.push(word),
        }
    }
    Ok((words.join(" "), options))
}

/// An option that may be given as text, such as `re=true`.
fn switch(option: &Arg, default: bool) -> Res<bool> {
    let Some(value) = option.optional()? else {
        return Ok(default);
    };
    match parse_bool(value) {
        Some(flag) => Ok(flag),
        None => fail("an option must be true or false"),
    }
}

/// An option that may be given as text, such as `length=8`.
fn number(option: &Arg) -> Res<Option<i64>> {
    match option
        .optional()?
        .and_then(Value::as_str)
        .and_then(|text| text.trim().parse().ok())
    {
        Some(number) => Ok(Some(number)),
        None => option.optional_int(),
    }
}

/// Stops a simulated run's lookup before it reaches outside.
fn refuse_if_simulated(would: &str) -> Res<()> {
    if !evaluation::current()?.simulated {
        return Ok(());
    }
    Err(Fault::new(
        Class::Undetermined,
        source::Diagnostic::new(format!("a simulated run does not {would}")),
    ))
}
