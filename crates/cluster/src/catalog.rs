//! Looking a name up in one of PVE's lists. A wrong name is an error that lists the right ones.

use crate::{Error, Json, Result, closest};

pub(crate) fn entries<'a>(what: &str, reply: &'a Json) -> Result<&'a [Json]> {
    let list = reply.as_array().map(Vec::as_slice);
    list.ok_or_else(|| Error::odd_reply(format!("PVE's list of {what} is not a list"), reply))
}

pub(crate) fn named<'a>(list: &'a [Json], key: &str, name: &str) -> Option<&'a Json> {
    list.iter()
        .find(|entry| entry.get(key).and_then(Json::as_str) == Some(name))
}

/// The help for a wrong name: the likeliest right one, and all of them.
pub(crate) fn choices(typed: &str, plural: &str, list: &[Json], key: &str) -> String {
    let mut names = list
        .iter()
        .filter_map(|entry| entry.get(key)?.as_str())
        .collect::<Vec<_>>();
    names.sort_unstable();
    let guess =
        closest(typed, names.iter().copied()).map(|name| format!("did you mean `{name}`? "));
    let all = if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    };
    format!("{}{plural}: {all}", guess.unwrap_or_default())
}
