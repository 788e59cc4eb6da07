//! Jinja2's filters, ansible.builtin's, and the few from other collections that playbooks lean on.
//!
//! Each file holds one table of names and functions.

mod dicts;
mod encoding;
mod hashing;
pub mod ip;
mod json;
mod lists;
mod logic;
mod numbers;
mod paths;
mod patterns;
mod select;
mod sets;
mod text;
pub mod version;
mod yaml;

use minijinja::Value;
use pvbook_ansible::PluginKind;

use super::args::{Args, find_plugin};
use super::error::{Fault, Res, defined};
use super::{ansible, provenance, python, work};
use crate::secrets;

pub use hashing::{crypt, random_salt};
pub use lists::{flatten, product, subelements, zip};
pub use logic::parse_bool;
pub use sets::Set;

type Filter = fn(&Value, Args) -> Res;
type Table = &'static [(&'static str, Filter)];

const TABLES: &[Table] = &[
    logic::FILTERS,
    select::FILTERS,
    lists::FILTERS,
    numbers::FILTERS,
    text::FILTERS,
    dicts::FILTERS,
    patterns::FILTERS,
    sets::FILTERS,
    json::FILTERS,
    yaml::FILTERS,
    encoding::FILTERS,
    paths::FILTERS,
    hashing::FILTERS,
    ip::FILTERS,
];

/// The filters that write a text in another way.
const ENCODINGS: &[&str] = &[
    "b64decode",
    "b64encode",
    "checksum",
    "e",
    "escape",
    "forceescape",
    "hash",
    "md5",
    "password_hash",
    "quote",
    "regex_escape",
    "sha1",
];

/// An input that must already be text.
pub fn string(value: &Value) -> Res<&str> {
    let text = defined(value)?.as_str();
    text.ok_or_else(|| {
        Fault::failed(format!(
            "text is needed, but this is {}",
            python::describe(value)
        ))
    })
}

pub fn find(name: &str) -> Res<Option<Filter>> {
    find_plugin(PluginKind::Filter, name, TABLES)
}

pub fn apply(name: &str, input: &Value, args: Args) -> Res {
    let filter = find(name)?;
    if !matches!(
        name.rsplit('.').next(),
        Some("default" | "d" | "mandatory" | "type_debug")
    ) {
        defined(input)?;
    }
    work::charge_bytes(input.as_bytes().map_or(0, <[u8]>::len))?;
    let output = match filter {
        Some(filter) => filter(input, args),
        None => ansible::call(PluginKind::Filter, name, Some(input), args),
    };
    let output = output.map_err(|fault| fault.context(format_args!("the filter `{name}`")))?;
    provenance::note_filtered(input, &output);
    // A later task may come upon the encoded secret, as in a file that it reads.
    if ENCODINGS.contains(&name.rsplit('.').next().unwrap_or(name))
        && input.as_str().is_some_and(secrets::is_registered)
    {
        secrets::register(output.as_str().unwrap_or_default());
    }
    Ok(output)
}
