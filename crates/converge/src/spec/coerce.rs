//! Ansible's loose typing of arguments: `"yes"` for a boolean, `"5"` for a number, `"a,b"` for a list.
//!
//! A value that cannot be converted is left as it is, for serde to refuse.

use crate::{Json, Map};

/// The schema and every branch of its `anyOf`, `oneOf` and `allOf`.
pub(super) fn alternatives(schema: &Json) -> Vec<&Json> {
    let branches = ["anyOf", "oneOf", "allOf"]
        .iter()
        .filter_map(|key| schema.get(key)?.as_array())
        .flatten();
    std::iter::once(schema)
        .chain(branches.flat_map(alternatives))
        .collect()
}

/// The JSON types that the schema accepts, null aside. Empty means any.
pub(super) fn types(schema: &Json) -> Vec<&str> {
    let mut found = Vec::new();
    for declared in alternatives(schema)
        .into_iter()
        .filter_map(|schema| schema.get("type"))
    {
        let names = declared
            .as_array()
            .map_or(std::slice::from_ref(declared), Vec::as_slice);
        for name in names.iter().filter_map(Json::as_str) {
            if name != "null" && !found.contains(&name) {
                found.push(name);
            }
        }
    }
    found
}

pub(super) fn coerce(value: Json, schema: &Json) -> Json {
    let types = types(schema);
    if types.is_empty() {
        return value;
    }
    let value = if types.iter().any(|name| is_a(&value, name)) {
        value
    } else {
        ["boolean", "integer", "number", "string", "array", "object"]
            .iter()
            .filter(|name| types.contains(name))
            .find_map(|name| convert(&value, name))
            .unwrap_or(value)
    };
    let part = |key: &str| {
        alternatives(schema)
            .into_iter()
            .find_map(|schema| schema.get(key))
    };
    match (value, part("items"), part("properties")) {
        (Json::Array(items), Some(item), _) => {
            items.into_iter().map(|value| coerce(value, item)).collect()
        }
        (Json::Object(fields), _, Some(properties)) => {
            let fields = fields
                .into_iter()
                .map(|(key, value)| match properties.get(&key) {
                    Some(schema) => (key, coerce(value, schema)),
                    None => (key, value),
                });
            Json::Object(fields.collect())
        }
        (value, ..) => value,
    }
}

fn is_a(value: &Json, name: &str) -> bool {
    match value {
        Json::Null => true,
        Json::Bool(_) => name == "boolean",
        Json::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Json::String(_) => name == "string",
        Json::Array(_) => name == "array",
        Json::Object(_) => name == "object",
    }
}

fn convert(value: &Json, to: &str) -> Option<Json> {
    let text = match value {
        Json::String(text) => text.clone(),
        Json::Number(number) => number.to_string(),
        Json::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
        Json::Object(_) if to == "array" => return Some(Json::Array(vec![value.clone()])),
        _ => return None,
    };
    match to {
        "boolean" => boolean(&text).map(Json::from),
        "integer" => text
            .trim()
            .trim_end_matches(".0")
            .parse::<i64>()
            .ok()
            .map(Json::from),
        "number" => text
            .trim()
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .map(Json::Number),
        "string" => Some(text.into()),
        "array" if !value.is_string() => Some(Json::Array(vec![value.clone()])),
        "array" if text.is_empty() => Some(Json::Array(Vec::new())),
        "array" => Some(text.split(',').map(Json::from).collect()),
        _ if text.trim_start().starts_with('{') => {
            serde_json::from_str::<Map>(&text).ok().map(Json::Object)
        }
        _ => {
            let pairs = text
                .split([',', ' '])
                .filter(|pair| !pair.is_empty())
                .map(|pair| pair.split_once('='));
            let pairs =
                pairs.map(|pair| pair.map(|(key, value)| (key.to_owned(), Json::from(value))));
            pairs
                .collect::<Option<Map>>()
                .filter(|map| !map.is_empty())
                .map(Json::Object)
        }
    }
}

/// Ansible's words for true and false.
pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "y" | "yes" | "on" | "1" | "1.0" | "true" | "t" => Some(true),
        "n" | "no" | "off" | "0" | "0.0" | "false" | "f" => Some(false),
        _ => None,
    }
}
