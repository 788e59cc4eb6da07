//! The lookups that only rearrange their terms.

use super::Table;
use crate::template::python;

pub const LOOKUPS: Table = &[
    ("list", |args| args.rest()),
    ("items", |args| {
        let spread = |term| if python::is_list(&term) { python::items(&term) } else { Ok(vec![term]) };
        Ok(args.rest()?.into_iter().map(spread).collect::<Result<Vec<_>, _>>()?.concat())
    }),
];
