//! A field's value on the wire, and whether PVE's form of it is the one that a task wants.

pub(crate) use pvbook_cluster::objects::{field, wire};
use pvbook_converge::{Error, Json, Map, Result};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A whole number, or `""` to unset the field.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Json")]
#[schemars(extend("type" = ["integer", "string"]))]
pub(super) struct Number(Json);

impl TryFrom<Json> for Number {
    type Error = &'static str;

    fn try_from(given: Json) -> Result<Self, Self::Error> {
        let number = pvbook_pve::number(&given)
            .map(Json::from)
            .or((given == "").then_some(given));
        number
            .map(Self)
            .ok_or("expected a whole number, or \"\" to unset it")
    }
}

/// Adds a parameter. If it is `repeated`, each item of a list is sent by itself.
pub(super) fn send(mut request: Request, key: &str, value: &Json, repeated: bool) -> Request {
    match value {
        value if is_secret(key) => request.secret_param(key, wire(value)),
        Json::Array(items) if repeated => {
            for item in items {
                request = request.param(key, wire(item));
            }
            request
        }
        value => request.param(key, wire(value)),
    }
}

/// The parts of a list or a property string, in a fixed order.
fn parts(value: &Json) -> Vec<String> {
    let mut parts: Vec<_> = match value {
        Json::Array(items) if items.iter().any(Json::is_object) => items.iter().map(wire).collect(),
        value => wire(value)
            .split([',', ';'])
            .map(|part| part.trim().to_owned())
            .collect(),
    };
    parts.retain(|part| !part.is_empty());
    parts.sort();
    parts.dedup();
    parts
}

/// The items of a list, each whole. Any other value is one item.
pub(super) fn sorted_items(value: &Json) -> Vec<String> {
    let mut items: Vec<String> = match value {
        Json::Array(items) => items.iter().map(wire).collect(),
        single => vec![wire(single)],
    };
    items.sort();
    items
}

/// The field `disable` for an argument `enabled`, where PVE does not keep a 0.
pub(super) fn disable(enabled: Option<bool>) -> Json {
    match enabled {
        Some(true) => "".into(),
        Some(false) => true.into(),
        None => Json::Null,
    }
}

/// PVE returns lists in any order, and some property strings parsed.
pub(super) fn same(wanted: &Json, current: &Json) -> bool {
    if [wanted, current]
        .iter()
        .any(|value| value.is_array() || value.is_object())
    {
        return parts(wanted) == parts(current);
    }
    wire(wanted).trim() == wire(current).trim()
}

pub(super) fn is_empty(value: &Json) -> bool {
    wire(value).trim().is_empty()
}

/// Whether a parameter's name says that its value must not be shown.
pub(super) fn is_secret(key: &str) -> bool {
    key.contains("password")
        || key.contains("secret")
        || matches!(
            key,
            "token" | "key" | "keyring" | "encryption-key" | "client-key"
        )
}

/// Checks a name against PVE's rule for ids: a letter, then at least one of letters, digits and `extra`.
pub(super) fn check_id(what: &str, id: &str, extra: &str, longest: usize) -> Result<()> {
    let good = id.starts_with(|c: char| c.is_ascii_alphabetic())
        && (2..=longest).contains(&id.len())
        && id
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c));
    if good {
        return Ok(());
    }
    let mut rule = format!(
        "PVE takes a letter, then 1 to {} letters or digits",
        longest - 1
    );
    if !extra.is_empty() {
        rule += &format!(" or any of `{extra}`");
    }
    Err(Error::invalid(format!("{id:?} is not a valid name for {what}")).help(rule))
}

/// Checks the argument `name` against PVE's rule for the ids of groups and roles.
pub(super) fn check_access_id(what: &str, name: &str) -> Result<()> {
    let good = !matches!(name, "" | "." | "..")
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if good {
        return Ok(());
    }
    let error = Error::invalid(format!("{name:?} is not a valid name for a {what}"));
    Err(error.help("PVE takes letters, digits and `._-`").at("name"))
}

/// Perl takes this text for nothing, so PVE drops it.
pub(super) fn check_comment(comment: &str) -> Result<()> {
    if comment.trim() == "0" {
        return Err(Error::invalid(
            "PVE does not keep a `comment` that is only 0",
        ));
    }
    Ok(())
}

/// Refuses a key of `options` that has an argument of its own, or that pvbook sends itself.
pub(super) fn check_options(options: &Map, typed: &Json) -> Result<()> {
    for key in options.keys() {
        if typed.get(key).is_some() || matches!(key.as_str(), "delete" | "digest") {
            let error = Error::invalid(format!("`{key}` does not belong in `options`"))
                .help("use the module's own argument for it; an empty value unsets a field");
            return Err(error.at(key).at("options"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::same;

    #[test]
    fn values_are_compared_by_meaning() {
        for (wanted, current, expected) in [
            (json!(["iso", "images"]), json!("images,iso"), true),
            (json!(["iso"]), json!("images,iso"), false),
            (
                json!({"keep-last": 3, "keep-daily": 2}),
                json!({"keep-daily": "2", "keep-last": "3"}),
                true,
            ),
            (
                json!({"keep-last": 3}),
                json!("keep-last=3,keep-daily=2"),
                false,
            ),
            (json!("b=2,a=1"), json!({"a": 1, "b": 2}), true),
            (
                json!([{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
                json!([{"a": 1, "b": 4}, {"a": 3, "b": 2}]),
                false,
            ),
            (json!(true), json!(1), true),
            (json!("a, b"), json!("b, a"), false),
            (json!(""), json!(null), true),
        ] {
            assert_eq!(same(&wanted, &current), expected, "{wanted} {current}");
        }
    }
}
