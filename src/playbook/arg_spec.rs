//! A role's argument specification, and the check of variables against it.

use pvbook_converge::boolean;
use serde_json::{Map as JsonMap, Value as Json};

use super::keywords;
use crate::source::{Diagnostic, Span};
use crate::template;
use crate::yaml::Node;

const TYPES: [&str; 12] = [
    "bits", "bool", "bytes", "dict", "float", "int", "json", "jsonarg", "list", "path", "raw",
    "str",
];
const RELATIONS: [&str; 5] = [
    "mutually_exclusive",
    "required_by",
    "required_if",
    "required_one_of",
    "required_together",
];
const KEYS: [&str; 12] = [
    "aliases",
    "apply_defaults",
    "choices",
    "context",
    "default",
    "description",
    "elements",
    "no_log",
    "options",
    "required",
    "type",
    "version_added",
];

/// The specification of one entry point.
pub struct ArgumentSpec {
    pub(super) span: Span,
    pub(super) title: String,
    options: Vec<Argument>,
}

struct Argument {
    name: String,
    aliases: Vec<String>,
    kind: String,
    elements: Option<String>,
    required: bool,
    has_default: bool,
    choices: Vec<Json>,
    options: Vec<Argument>,
    /// Rules such as `required_together` between the `options`.
    relations: Vec<(&'static str, Json)>,
}

fn json(node: &Node) -> Json {
    template::to_json(&template::literal(node))
}

impl ArgumentSpec {
    pub fn read(entry_point: &str, spec: &Node) -> Result<Self, Diagnostic> {
        let mut title = format!("Validating arguments against arg spec '{entry_point}'");
        if let Some(summary) = spec.get("short_description").and_then(Node::text) {
            title = format!("{title} - {summary}");
        }
        Ok(Self {
            span: spec.span().clone(),
            title,
            options: read_options(spec)?,
        })
    }

    /// The variables to look up for [`ArgumentSpec::check`].
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|option| option.name.as_str())
    }

    /// What is wrong with `given`, which holds those of the variables that are defined. No value is repeated.
    pub fn check(&self, given: &JsonMap<String, Json>) -> Vec<String> {
        let mut faults = Vec::new();
        check_options(&self.options, given, "", &mut faults);
        faults
    }
}

fn read_options(spec: &Node) -> Result<Vec<Argument>, Diagnostic> {
    let Some(options) = spec.get("options").filter(|options| !options.is_null()) else {
        return Ok(Vec::new());
    };
    let options = options
        .as_map()
        .ok_or_else(|| options.mismatch("`options`", "a map"))?;
    options
        .named()
        .map(|(name, _, option)| read_option(name, option))
        .collect()
}

fn read_option(name: &str, option: &Node) -> Result<Argument, Diagnostic> {
    if option.as_map().is_none() && !option.is_null() {
        return Err(option.mismatch("an argument's specification", "a map"));
    }
    for (key, node, _) in option.as_map().into_iter().flat_map(|map| map.named()) {
        if !KEYS.contains(&key) && !RELATIONS.contains(&key) {
            let warning = Diagnostic::new(format!(
                "`{key}` means nothing in an argument's specification"
            ));
            crate::source::warn(warning.at(node.span()).suggest(key, KEYS));
        }
    }
    let type_in = |key| match option.get(key).and_then(|node| Some((node, node.text()?))) {
        Some((node, kind)) if !TYPES.contains(&kind) => Err(Diagnostic::new(format!(
            "there is no argument type `{kind}`"
        ))
        .at(node.span())
        .help(format!("the types are {}", TYPES.join(", ")))),
        found => Ok(found.map(|(_, kind)| kind.to_owned())),
    };
    let list = |key| {
        option
            .get(key)
            .map(Node::one_or_many)
            .unwrap_or_default()
            .iter()
    };
    let choices = option.get("choices");
    Ok(Argument {
        name: name.to_owned(),
        aliases: list("aliases")
            .filter_map(Node::text)
            .map(str::to_owned)
            .collect(),
        kind: type_in("type")?.unwrap_or_else(|| "str".to_owned()),
        elements: type_in("elements")?,
        required: option
            .get("required")
            .and_then(keywords::flag)
            .unwrap_or(false),
        has_default: option
            .get("default")
            .is_some_and(|default| !default.is_null()),
        choices: match choices.and_then(Node::as_map) {
            Some(described) => described.iter().map(|(choice, _)| json(choice)).collect(),
            // Choices that come from a template cannot be known here.
            None if !choices.is_some_and(Node::is_literal) => Vec::new(),
            None => list("choices").map(json).collect(),
        },
        options: read_options(option)?,
        relations: RELATIONS
            .iter()
            .filter_map(|rule| Some((*rule, json(option.get(rule)?))))
            .collect(),
    })
}

fn check_options(
    options: &[Argument],
    given: &JsonMap<String, Json>,
    within: &str,
    faults: &mut Vec<String>,
) {
    let spellings =
        |option: &'_ Argument| std::iter::once(option.name.clone()).chain(option.aliases.clone());
    for name in given.keys().filter(|name| {
        !options
            .iter()
            .flat_map(spellings)
            .any(|known| known == **name)
    }) {
        faults.push(format!("`{within}{name}` is not a supported argument"));
    }
    for option in options {
        let name = format!("{within}{}", option.name);
        match spellings(option).find_map(|name| given.get(&name)) {
            None if option.required => faults.push(format!("missing required arguments: {name}")),
            None => {}
            Some(Json::Null) if !option.required && !option.has_default => {}
            Some(value) if !converts(value, &option.kind) => {
                faults.push(format!("`{name}` must be of type {}", option.kind))
            }
            Some(Json::Array(items)) if option.kind == "list" => {
                for item in items {
                    option.check_one(item, &name, faults);
                }
            }
            Some(Json::String(items)) if option.kind == "list" => {
                for item in items.split(',') {
                    option.check_one(&item.into(), &name, faults);
                }
            }
            Some(value) => option.check_one(value, &name, faults),
        }
    }
}

impl Argument {
    /// Checks a value, or one element of a list.
    fn check_one(&self, value: &Json, name: &str, faults: &mut Vec<String>) {
        if let Some(kind) = self.elements.as_ref().filter(|kind| !converts(value, kind)) {
            return faults.push(format!("each element of `{name}` must be of type {kind}"));
        }
        let same = |choice: &Json| match choice {
            Json::Bool(flag) => boolean(&text(value)) == Some(*flag),
            _ => text(choice) == text(value),
        };
        if !self.choices.is_empty() && !self.choices.iter().any(same) {
            let choices: Vec<_> = self.choices.iter().map(text).collect();
            faults.push(format!(
                "value of {name} must be one of: {}",
                choices.join(", ")
            ));
        }
        if let Some(fields) = value.as_object()
            && !self.options.is_empty()
        {
            check_options(&self.options, fields, &format!("{name}."), faults);
            for (rule, cases) in &self.relations {
                faults.extend(
                    broken(rule, cases, fields)
                        .into_iter()
                        .map(|case| format!("`{name}` breaks {rule}: {case}")),
                );
            }
        }
    }
}

/// The cases of a rule between options that `fields` does not keep.
fn broken(rule: &str, cases: &Json, fields: &JsonMap<String, Json>) -> Vec<Json> {
    let count = |names: &Json| {
        let names = names
            .as_array()
            .map_or(std::slice::from_ref(names), Vec::as_slice);
        (
            names
                .iter()
                .filter(|name| fields.contains_key(&text(name)))
                .count(),
            names.len(),
        )
    };
    if let Some(by) = cases.as_object() {
        let unmet = by
            .iter()
            .filter(|(key, needed)| fields.contains_key(*key) && count(needed).0 < count(needed).1);
        return unmet
            .map(|(key, needed)| serde_json::json!({ key: needed }))
            .collect();
    }
    let is_broken = |case: &&Json| match (rule, count(case), case.as_array().map(Vec::as_slice)) {
        ("mutually_exclusive", (given, _), _) => given > 1,
        ("required_one_of", (given, _), _) => given == 0,
        ("required_together", (given, all), _) => given > 0 && given < all,
        (_, _, Some([key, value, needed, any @ ..])) if fields.get(&text(key)) == Some(value) => {
            let (given, all) = count(needed);
            given
                < if any.first() == Some(&Json::Bool(true)) {
                    1
                } else {
                    all
                }
        }
        _ => false,
    };
    cases
        .as_array()
        .into_iter()
        .flatten()
        .filter(is_broken)
        .cloned()
        .collect()
}

fn text(value: &Json) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Whether Ansible would convert `value` to the type.
fn converts(value: &Json, kind: &str) -> bool {
    let number = || text(value).trim().parse::<f64>().ok();
    match (kind, value) {
        ("raw", _) | ("str" | "path", Json::Null) => true,
        (_, Json::Null) => false,
        ("bool", _) => boolean(&text(value)).is_some(),
        ("int" | "float", Json::Bool(_)) => true,
        ("int", _) => number().is_some_and(|number| number.fract() == 0.0),
        ("float", _) => number().is_some(),
        ("list", _) => !value.is_object(),
        ("dict", Json::String(text)) => text.starts_with('{') || text.contains('='),
        ("dict", _) => value.is_object(),
        ("json" | "jsonarg", _) => !value.is_number() && !value.is_boolean(),
        ("bytes" | "bits", _) => text(value).starts_with(|c: char| c.is_ascii_digit()),
        _ => true,
    }
}
