//! Lenient readers for replies. PVE does not check them against its schema: a boolean arrives as 0 or 1,
//! false is often absent, and a number may be a string.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Invalid};

/// True for `1`, `"1"`, `true` and the words that PVE takes for true; false for all else, null included.
pub fn flag(value: &Value) -> bool {
    text(value).and_then(|text| boolean(&text)).unwrap_or(false)
}

/// A whole number that is not negative, however it was written.
pub fn number(value: &Value) -> Option<u64> {
    let text = text(value)?;
    let digits = text.trim();
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}

/// A scalar as PVE would take it in a parameter. Null, lists and maps give `None`.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(u8::from(*flag).to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// Reads a reply into a type. `what` names the reply in the error, as in "the node list".
pub fn decode<T: DeserializeOwned>(what: &str, value: Value) -> Result<T, Error> {
    serde_json::from_value(value).map_err(|cause| Error::unexpected(what, &cause.to_string()))
}

/// PVE's words for true and false.
pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// The error names only the kind of value, which may be a secret.
pub(crate) fn scalar(value: &Value) -> Result<String, Invalid> {
    let found = match value {
        Value::String(text) => return Ok(text.clone()),
        Value::Number(number) => return Ok(number.to_string()),
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    Err(Invalid(format!("expected text or a number, found {found}")))
}
