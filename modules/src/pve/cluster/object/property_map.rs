//! A field that a task gives as a map, such as `prune_backups`.
//!
//! PVE stores it as one property string, and an update replaces that string whole. So the keys that the task leaves
//! out are sent again with the values that they have.

use pvbook_converge::{Json, Map};
use serde_json::json;

use crate::pve::cluster::fields::{is_empty, same, wire};

const RETENTION: &str = "prune-backups";
const KEEP_ALL: &str = "keep-all";

/// The value that the field `name` must get to have the keys of `given`. An empty value unsets its key, and an empty
/// map the whole field.
pub(super) fn merged(name: &str, given: &Map, current: Option<&Json>) -> Json {
    if given.is_empty() {
        return Map::new().into();
    }
    let before = current.and_then(properties).unwrap_or_default();
    let mut after = before.clone();
    for (key, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        if is_empty(value) {
            after.shift_remove(key);
        } else if !before.get(key).is_some_and(|has| same(value, has)) {
            after.insert(key.clone(), value.clone());
        }
    }
    if name == RETENTION && after != before {
        return retention(after, given);
    }
    after.into()
}

/// The keys of a field as PVE returns it: parsed, or as text. `None` for text with a value that does not name its key.
pub(super) fn properties(current: &Json) -> Option<Map> {
    let mut properties = Map::new();
    if let Json::Object(parsed) = current {
        for (key, value) in parsed {
            // Inside a property string, the items of a list are separated by semicolons.
            let value = if value.is_array() {
                wire(value).replace(',', ";").into()
            } else {
                value.clone()
            };
            properties.insert(key.clone(), value);
        }
        return Some(properties);
    }
    for part in wire(current).split_terminator(',') {
        let (key, value) = part.split_once('=')?;
        properties.insert(key.trim().to_owned(), value.into());
    }
    Some(properties)
}

/// PVE has either `keep-all` or limits, and takes limits that are all 0 for `keep-all` (pve-storage,
/// `validate_prune_backups` in `Plugin.pm`). The one that the task gives displaces the other.
fn retention(mut limits: Map, given: &Map) -> Json {
    if limits.is_empty() {
        return limits.into();
    }
    let is_set = |value: &Json| !matches!(wire(value).as_str(), "" | "0");
    let has_limit = |map: &Map| {
        map.iter()
            .any(|(key, value)| key != KEEP_ALL && is_set(value))
    };
    let keeps_all = given.get(KEEP_ALL).is_some_and(is_set);
    if keeps_all && has_limit(given) {
        // PVE refuses this, and says why.
        return given.clone().into();
    }
    limits.shift_remove(KEEP_ALL);
    if keeps_all || !has_limit(&limits) {
        json!({ KEEP_ALL: 1 })
    } else {
        limits.into()
    }
}
