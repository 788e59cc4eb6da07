//! A module's parameters, read from the schema of its argument struct.

use super::coerce::{alternatives, types};
use crate::Json;

#[derive(Debug, Clone)]
pub struct Param {
    /// For a numbered family, its stem: `net` for `net0`, `net1` and so on.
    pub name: String,
    pub numbered: bool,
    pub aliases: Vec<String>,
    pub required: bool,
    pub secret: bool,
    /// A secret that, given as a map, also holds plain values such as host names.
    pub document: bool,
    pub schema: Json,
}

pub(super) struct Params {
    pub list: Vec<Param>,
    pub open: bool,
}

impl Params {
    pub fn read(schema: &Json) -> Self {
        let entries = |key: &str| {
            schema
                .get(key)
                .and_then(Json::as_object)
                .into_iter()
                .flatten()
        };
        let required = strings(schema.get("required"));
        let named = entries("properties")
            .map(|(name, schema)| Param::new(name, schema, required.contains(name)));
        // Patterns are all of the form `^stem\d+$`.
        let numbered = entries("patternProperties").map(|(pattern, schema)| {
            let stem = pattern.trim_start_matches('^').trim_end_matches(r"\d+$");
            Param {
                numbered: true,
                ..Param::new(stem, schema, false)
            }
        });
        let open = schema
            .get("additionalProperties")
            .is_some_and(|rest| rest.as_bool() != Some(false));
        Self {
            list: named.chain(numbered).collect(),
            open,
        }
    }
}

fn strings(list: Option<&Json>) -> Vec<String> {
    list.and_then(Json::as_array)
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
        .map(str::to_owned)
        .collect()
}

impl Param {
    fn new(name: &str, schema: &Json, required: bool) -> Self {
        Self {
            name: name.to_owned(),
            numbered: false,
            aliases: strings(schema.get("x-aliases")),
            required,
            secret: schema
                .get("writeOnly")
                .and_then(Json::as_bool)
                .unwrap_or(false),
            document: schema.get("x-document").is_some(),
            schema: schema.clone(),
        }
    }

    pub(super) fn answers_to(&self, name: &str) -> bool {
        if self.numbered {
            return name
                .strip_prefix(&self.name)
                .is_some_and(|n| n.parse::<u8>().is_ok_and(|i| i.to_string() == n));
        }
        self.spellings().any(|spelling| spelling == name)
    }

    pub(super) fn spellings(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name)
            .chain(&self.aliases)
            .map(String::as_str)
    }

    pub(super) fn takes_anything(&self) -> bool {
        types(&self.schema).is_empty()
    }

    pub fn description(&self) -> &str {
        self.schema
            .get("description")
            .and_then(Json::as_str)
            .unwrap_or_default()
    }

    pub fn default(&self) -> Option<&Json> {
        self.schema.get("default").filter(|value| !value.is_null())
    }

    /// The words that it takes, if they are a fixed set.
    pub fn choices(&self) -> Vec<&str> {
        let words = alternatives(&self.schema).into_iter().flat_map(|schema| {
            schema
                .get("enum")
                .and_then(Json::as_array)
                .into_iter()
                .flatten()
                .chain(schema.get("const"))
        });
        words.filter_map(Json::as_str).collect()
    }

    /// Such as "text or list".
    pub fn type_name(&self) -> String {
        let names = types(&self.schema).into_iter().map(|name| match name {
            "string" => "text",
            "array" => "list",
            "object" => "map",
            other => other,
        });
        let names = names.collect::<Vec<_>>();
        if names.is_empty() {
            "any".to_owned()
        } else {
            names.join(" or ")
        }
    }
}
