//! Values to and from YAML nodes, JSON and text, and the `omit` marker.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};
use serde_json::Value as Json;

use super::python;
use crate::yaml::{Kind, Node};

#[derive(Debug)]
struct Omit;

impl Object for Omit {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

pub(super) fn omit() -> Value {
    Value::from_object(Omit)
}

pub fn is_omit(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

/// A node's value with nothing templated or decrypted.
pub fn literal(node: &Node) -> Value {
    match node.kind() {
        Kind::Null => ().into(),
        Kind::Bool(value) => (*value).into(),
        Kind::Int(value) => python::int(*value),
        Kind::Float(value) => (*value).into(),
        Kind::Str(text) | Kind::Unsafe(text) | Kind::Vault(text) => text.clone().into(),
        Kind::Seq(items) => items.iter().map(literal).collect::<Vec<_>>().into(),
        Kind::Map(map) => Value::from_pairs(
            map.iter()
                .map(|(key, value)| (literal(key), literal(value))),
        ),
    }
}

/// What Python's `str()` gives for a rendered value.
pub fn to_text(value: &Value) -> String {
    python::text(value).map(Into::into).unwrap_or_default()
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(value) => (*value).into(),
        Json::Number(number) => match number.as_i128() {
            Some(whole) => python::int(whole),
            None => number.as_f64().unwrap_or(f64::NAN).into(),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => Value::from_pairs(
            map.iter()
                .map(|(key, value)| (key.as_str(), from_json(value))),
        ),
    }
}

/// For a rendered value. What JSON has no number for becomes text.
pub fn to_json(value: &Value) -> Json {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => Json::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number => {
            let number = match python::as_int(value) {
                Some(whole) => serde_json::Number::from_i128(whole),
                None => python::as_float(value).and_then(serde_json::Number::from_f64),
            };
            number.map_or_else(|| to_text(value).into(), Json::Number)
        }
        ValueKind::Seq | ValueKind::Iterable => value
            .try_iter()
            .into_iter()
            .flatten()
            .map(|item| to_json(&item))
            .collect(),
        ValueKind::Map => {
            let pairs = value
                .as_object()
                .and_then(|map| map.try_iter_pairs())
                .into_iter()
                .flatten();
            Json::Object(
                pairs
                    .map(|(key, value)| (json_key(&key), to_json(&value)))
                    .collect(),
            )
        }
        _ if is_omit(value) => Json::Null,
        _ => python::time::iso(value)
            .unwrap_or_else(|| to_text(value))
            .into(),
    }
}

pub(super) fn json_key(key: &Value) -> String {
    match key.kind() {
        ValueKind::Bool | ValueKind::None => to_json(key).to_string(),
        _ => to_text(key),
    }
}
