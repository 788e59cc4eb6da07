//! The fields of a row in one of PVE's lists.

use pvbook_pve::text;

use crate::Json;

/// A value as PVE takes it: a list is joined by commas, a map becomes a property string, and a boolean is 1 or 0.
pub fn wire(value: &Json) -> String {
    match value {
        Json::Array(items) => items.iter().map(wire).collect::<Vec<_>>().join(","),
        Json::Object(map) => {
            let mut pairs = Vec::new();
            for (key, value) in map {
                if !value.is_null() {
                    pairs.push(format!("{key}={}", wire(value)));
                }
            }
            pairs.sort();
            pairs.join(",")
        }
        scalar => text(scalar).unwrap_or_default(),
    }
}

/// The text of a row's field; empty if it has none.
pub fn field(row: &Json, key: &str) -> String {
    row.get(key).map(wire).unwrap_or_default()
}

/// The items of a field that is a list. PVE separates them by commas, semicolons or spaces (pve-common, `split_list`).
pub fn items(row: &Json, key: &str) -> Vec<String> {
    field(row, key)
        .split([',', ';', ' '])
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Sets a field of a row, or with null unsets it.
pub(crate) fn set(row: &mut Json, key: &str, value: Json) {
    let Some(fields) = row.as_object_mut() else {
        return;
    };
    if value.is_null() {
        fields.shift_remove(key);
    } else {
        fields.insert(key.to_owned(), value);
    }
}

/// Takes an item out of a field that is a list. Returns whether it was the last one.
pub(crate) fn remove_item(row: &mut Json, key: &str, item: &str) -> bool {
    let mut rest = items(row, key);
    if !rest.iter().any(|other| other == item) {
        return false;
    }
    rest.retain(|other| other != item);
    if rest.is_empty() {
        set(row, key, Json::Null);
    } else {
        set(row, key, rest.join(",").into());
    }
    rest.is_empty()
}
