//! Python's data model over minijinja's values: containers, operators, text forms and methods.
//!
//! The `loose_` readers let undefined items through; the others fail on them.

mod access;
mod containers;
mod format;
mod methods;
mod operators;
pub mod random;
pub mod regex;
mod strings;
mod text;
pub mod time;

pub use access::{
    descend, entries, items, length, loose_items, loose_pairs, pairs, slice, values_or_items,
};
pub use containers::{
    Dict, deep_copy, dict, group, is_data, is_frozen, is_list, is_map, is_tuple, list, namespace,
    tuple,
};
pub use format::percent;
pub use methods::{MUTATING_METHODS, call_method};
pub use operators::{
    as_float, as_int, binary, compare, contains, equal, int, negate, sort_by_key, truth,
};
pub use strings::{lines, method as string_method};
pub use text::{describe, float_repr, repr, text, type_name};
