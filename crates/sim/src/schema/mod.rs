//! Declares parameters and checks values against them, with Proxmox VE's own error texts.

pub(crate) mod container;
pub(crate) mod formats;
pub(crate) mod vm;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use regex::Regex;

use crate::error::{Failure, Outcome};
use crate::world::property;
use crate::{Config, Version};

const UNKNOWN: &str =
    "property is not defined in schema and the schema does not allow additional properties";
const MISSING: &str = "property is missing and it is not optional";

/// A named format. Its error is the text after `invalid format - `.
pub(crate) type Check = fn(&str) -> Result<(), String>;

/// The sub-keys of a property string, in groups so that formats can share some.
pub(crate) type Properties = &'static [&'static [Param]];

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Int,
    Number,
    Text,
    Array,
    OneOf(&'static str),
    Pattern(&'static str),
    Props(Properties),
    /// Another name for a sub-key.
    Alias(&'static str),
    /// `virtio=MAC`, which sets both the model and the MAC.
    NicModel,
}

/// One parameter, or one sub-key of a property string. Optional unless marked.
#[derive(Clone, Copy)]
pub(crate) struct Param {
    /// One name, or several joined by `|`.
    name: &'static str,
    kind: Kind,
    format: Option<Check>,
    is_list: bool,
    required: bool,
    default_key: bool,
    slots: u32,
    range: (f64, f64),
    max_length: usize,
    requires: Option<&'static str>,
    versions: (Version, Version),
}

const fn param(name: &'static str, kind: Kind) -> Param {
    Param {
        name,
        kind,
        format: None,
        is_list: false,
        required: false,
        default_key: false,
        slots: 0,
        range: (f64::NEG_INFINITY, f64::INFINITY),
        max_length: usize::MAX,
        requires: None,
        versions: (Version(0, 0), Version(u8::MAX, 0)),
    }
}

pub(crate) const fn boolean(name: &'static str) -> Param {
    param(name, Kind::Bool)
}

pub(crate) const fn int(name: &'static str) -> Param {
    param(name, Kind::Int)
}

pub(crate) const fn number(name: &'static str) -> Param {
    param(name, Kind::Number)
}

pub(crate) const fn text(name: &'static str) -> Param {
    param(name, Kind::Text)
}

pub(crate) const fn array(name: &'static str) -> Param {
    param(name, Kind::Array)
}

/// An enumeration, its values joined by `|`.
pub(crate) const fn one_of(name: &'static str, values: &'static str) -> Param {
    param(name, Kind::OneOf(values))
}

/// Text that must match a regular expression as a whole.
pub(crate) const fn pattern(name: &'static str, regex: &'static str) -> Param {
    param(name, Kind::Pattern(regex))
}

pub(crate) const fn formatted(name: &'static str, check: Check) -> Param {
    Param {
        format: Some(check),
        ..text(name)
    }
}

/// One string of items that are split on commas, semicolons or white space.
pub(crate) const fn list(name: &'static str, check: Check) -> Param {
    Param {
        is_list: true,
        ..formatted(name, check)
    }
}

pub(crate) const fn props(name: &'static str, properties: Properties) -> Param {
    param(name, Kind::Props(properties))
}

pub(crate) const fn vmid(name: &'static str) -> Param {
    Param {
        format: Some(formats::vmid),
        ..int(name)
    }
}

impl Param {
    pub const fn required(self) -> Self {
        Self {
            required: true,
            ..self
        }
    }

    /// The sub-key that a part without `=` belongs to.
    pub const fn default_key(self) -> Self {
        Self {
            default_key: true,
            ..self
        }
    }

    /// Stands for `NAME0` up to, not including, `NAMEcount`.
    pub const fn slots(self, count: u32) -> Self {
        Self {
            slots: count,
            ..self
        }
    }

    pub const fn min(self, min: i64) -> Self {
        Self {
            range: (min as f64, self.range.1),
            ..self
        }
    }

    pub const fn range(self, min: i64, max: i64) -> Self {
        Self {
            range: (min as f64, max as f64),
            ..self
        }
    }

    pub const fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    pub const fn requires(self, other: &'static str) -> Self {
        Self {
            requires: Some(other),
            ..self
        }
    }

    pub const fn since(self, major: u8, minor: u8) -> Self {
        Self {
            versions: (Version(major, minor), self.versions.1),
            ..self
        }
    }

    pub const fn before(self, major: u8, minor: u8) -> Self {
        Self {
            versions: (self.versions.0, Version(major, minor)),
            ..self
        }
    }

    pub fn exists_in(&self, version: Version) -> bool {
        self.versions.0 <= version && version < self.versions.1
    }

    pub fn is_named(&self, key: &str) -> bool {
        match self.slots {
            0 if self.name.len() <= key.len() => self.name == key,
            0 => self.name.contains(key) && self.name.split('|').any(|name| name == key),
            slots => property::slot(key, self.name).is_some_and(|index| index < slots),
        }
    }

    /// Whether a configuration value of this parameter reads back as a JSON number.
    pub fn reads_as_number(&self) -> bool {
        matches!(self.kind, Kind::Bool | Kind::Int)
    }

    fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::Bool => "boolean",
            Kind::Int => "integer",
            Kind::Number => "number",
            _ => "string",
        }
    }

    fn check(&self, path: &str, value: &str, version: Version) -> Result<(), String> {
        let numeric = value
            .parse::<f64>()
            .ok()
            .filter(|_| value.ends_with(|c: char| c.is_ascii_digit()));
        let well_typed = match self.kind {
            Kind::Bool => matches!(value, "0" | "1"),
            Kind::Int => numeric.is_some() && !value.contains(['.', 'e', 'E']),
            Kind::Number => numeric.is_some(),
            _ => true,
        };
        if !well_typed {
            return Err(format!(
                "type check ('{}') failed - got '{value}'",
                self.type_name()
            ));
        }
        if let Some(format) = self.format {
            let checked = if self.is_list {
                property::split_list(value).try_for_each(format)
            } else {
                format(value)
            };
            checked.map_err(|problem| format!("invalid format - {problem}\n"))?;
        }
        match (self.kind, numeric) {
            (Kind::OneOf(values), _) if !values.split('|').any(|known| known == value) => {
                Err(format!(
                    "value '{value}' does not have a value in the enumeration '{}'",
                    values.replace('|', ", ")
                ))
            }
            (Kind::Pattern(regex), _) if !matches(regex, value) => {
                Err("value does not match the regex pattern".into())
            }
            (Kind::Props(properties), _) => {
                match parse_properties(properties, path, value, version) {
                    Ok(_) => Ok(()),
                    Err(problem) => Err(format!("invalid format - {problem}\n")),
                }
            }
            (_, Some(n)) if n < self.range.0 => Err(format!(
                "value must have a minimum value of {}",
                self.range.0
            )),
            (_, Some(n)) if n > self.range.1 => Err(format!(
                "value must have a maximum value of {}",
                self.range.1
            )),
            _ if value.chars().count() > self.max_length => Err(format!(
                "value may only be {} characters long",
                self.max_length
            )),
            _ => Ok(()),
        }
    }
}

fn matches(regex: &'static str, value: &str) -> bool {
    thread_local! {
        static COMPILED: RefCell<HashMap<&'static str, Option<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        let compiled = compiled
            .entry(regex)
            .or_insert_with(|| Regex::new(&format!("^(?:{regex})$")).ok());
        compiled.as_ref().is_some_and(|regex| regex.is_match(value))
    })
}

/// Every problem with a set of values, by name.
fn problems(
    params: &[&Param],
    prefix: &str,
    values: &Config,
    version: Version,
) -> BTreeMap<String, String> {
    let mut problems = BTreeMap::new();
    for param in params
        .iter()
        .filter(|param| param.required && !values.has(param.name))
    {
        problems.insert(format!("{prefix}{}", param.name), MISSING.to_owned());
    }
    for (key, value) in values {
        let path = format!("{prefix}{key}");
        let checked = match params.iter().find(|param| param.is_named(key)) {
            None => Err(UNKNOWN.to_owned()),
            Some(Param {
                requires: Some(other),
                ..
            }) if !values.has(other) => {
                problems.insert(
                    format!("{prefix}{other}"),
                    format!("missing property required by '{path}'"),
                );
                continue;
            }
            Some(param) => param.check(&path, value, version),
        };
        problems.extend(checked.err().map(|problem| (path, problem)));
    }
    problems
}

/// Checks a property string, and returns its parts under their main names, with booleans as 0 or 1.
pub(crate) fn parse_properties(
    properties: Properties,
    path: &str,
    text: &str,
    version: Version,
) -> Result<Config, String> {
    let params: Vec<&Param> = properties
        .iter()
        .copied()
        .flatten()
        .filter(|p| p.exists_in(version))
        .collect();
    let mut values = Config::default();
    let mut set = |key: &str, value: &str| match values.set(key, value) {
        Some(_) => Err(format!(
            "duplicate key in comma-separated list property: {key}"
        )),
        None => Ok(()),
    };
    for part in text.split(',').filter(|part| !part.trim().is_empty()) {
        let (key, value) = match part.split_once('=') {
            Some(("", _) | (_, "")) => {
                return Err("missing key in comma-separated list property".into());
            }
            Some(pair) => pair,
            None => match params.iter().find(|param| param.default_key) {
                Some(param) => (param.name, part),
                None => {
                    return Err(
                        "value without key, but schema does not define a default key".into(),
                    );
                }
            },
        };
        match params
            .iter()
            .find(|param| param.is_named(key))
            .map(|param| param.kind)
        {
            Some(Kind::Alias(main)) => set(main, value)?,
            Some(Kind::NicModel) => set("model", key).and_then(|()| set("macaddr", value))?,
            Some(Kind::Bool) => set(
                key,
                property::parse_bool(value).map_or(value, |on| if on { "1" } else { "0" }),
            )?,
            _ => set(key, value)?,
        }
    }
    let problems = problems(&params, &format!("{path}."), &values, version);
    if problems.is_empty() {
        return Ok(values);
    }
    Err(problems
        .iter()
        .fold("format error".into(), |all, (key, problem)| {
            format!("{all}\n{key}: {problem}")
        }))
}

/// Checks a request's parameters. The items of an array come back joined by NUL.
pub(crate) fn validate(
    params: &[Param],
    given: &[(String, String)],
    version: Version,
) -> Outcome<Config> {
    let params: Vec<&Param> = params
        .iter()
        .filter(|param| param.exists_in(version))
        .collect();
    let mut values = Config::default();
    let mut repeated = BTreeMap::new();
    for (key, value) in given {
        let Some(earlier) = values.remove(key) else {
            values.set(key, value);
            continue;
        };
        values.set(key, format!("{earlier}\0{value}"));
        let scalar = params
            .iter()
            .find(|param| param.is_named(key) && !matches!(param.kind, Kind::Array));
        if let Some(param) = scalar.filter(|_| version >= Version(8, 0)) {
            repeated.insert(
                key.clone(),
                format!("type check ('{}') failed - got ARRAY", param.type_name()),
            );
        }
    }
    let mut problems = problems(&params, "", &values, version);
    problems.extend(repeated);
    if problems.is_empty() {
        Ok(values)
    } else {
        Err(Failure::parameters(problems))
    }
}
