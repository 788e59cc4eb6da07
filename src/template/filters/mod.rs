//! Jinja2's filters, ansible.builtin's, and the few from other collections that playbooks lean on.
//!
//! Each file holds one table of names and functions.

mod logic;

use minijinja::Value;

use super::args::{Args, find_plugin};
use super::error::{Res, defined};

type Filter = fn(&Value, Args) -> Res;
type Table = &'static [(&'static str, Filter)];

const TABLES: &[Table] = &[logic::FILTERS];

pub fn find(name: &str) -> Res<Filter> {
    find_plugin("filter", name, TABLES)
}

pub fn apply(name: &str, input: &Value, args: Args) -> Res {
    let filter = find(name)?;
    if !matches!(name.rsplit('.').next(), Some("default" | "d" | "mandatory" | "type_debug")) {
        defined(input)?;
    }
    filter(input, args).map_err(|fault| fault.context(format_args!("the filter `{name}`")))
}
