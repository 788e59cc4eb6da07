//! Property strings such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`, parsed and compared by meaning.
//!
//! The format has no quoting, so a value that holds a comma is refused: it would set another sub-key.

mod formats;
#[cfg(test)]
mod tests;

use std::fmt;

use indexmap::IndexMap;
use serde_json::Value;

use crate::Invalid;
use formats::Format;

/// The sub-keys of one config value, in order. A bare part is held under its default sub-key's name
/// (`file`, `volume`, `model`, `host`, `enabled`, `cputype`, `current`...), and a VM's `virtio=MAC` as
/// `model` and `macaddr`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Props {
    key: String,
    format: Format,
    parts: IndexMap<String, String>,
}

/// Whether a guest's config key holds a property string.
pub fn is_property_string(config_key: &str) -> bool {
    Format::of(config_key).is_some()
}

impl Props {
    /// An empty value for a config key such as `net0`.
    pub fn new(config_key: &str) -> Self {
        let format = Format::of(config_key).unwrap_or_default();
        Self {
            key: config_key.to_owned(),
            format,
            parts: IndexMap::new(),
        }
    }

    pub fn parse(config_key: &str, text: &str) -> Result<Self, Invalid> {
        let mut props = Self::new(config_key);
        for part in text
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
        {
            match (part.split_once('='), props.format.default_key) {
                (Some((name, value)), _) => props.add(name, value)?,
                (None, Some(name)) => props.add(name, part)?,
                (None, None) => {
                    return Err(props.invalid(&format!("{part:?} needs the form name=value")));
                }
            }
        }
        Ok(props)
    }

    /// Reads a value given as text, as a number or boolean, or as a map of sub-keys. A list in the map is
    /// joined by semicolons, as in `order: [scsi0, net0]`.
    pub fn from_json(config_key: &str, value: &Value) -> Result<Self, Invalid> {
        let mut props = Self::new(config_key);
        let Value::Object(map) = value else {
            let text = crate::text(value).ok_or_else(|| props.invalid("expected text or a map"))?;
            return Self::parse(config_key, &text);
        };
        for (name, value) in map {
            let text = match value {
                Value::Null => Some(String::new()),
                Value::Array(items) => items
                    .iter()
                    .map(crate::text)
                    .collect::<Option<Vec<_>>>()
                    .map(|items| items.join(";")),
                other => crate::text(other),
            };
            let text =
                text.ok_or_else(|| props.invalid(&format!("{name:?} needs a plain value")))?;
            props.add(name, &text)?;
        }
        Ok(props)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.parts.get(self.stored_name(name)).map(String::as_str)
    }

    /// Sets a sub-key. An empty value removes it, as PVE refuses `name=`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let (name, value) = (name.trim(), value.trim());
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(self.invalid(&format!("{name:?} is not the name of an option")));
        }
        if value.contains(|c: char| c == ',' || c.is_control()) {
            return Err(self.invalid(&format!(
                "the value of {name} holds a comma or a control character, which PVE cannot store there"
            )));
        }
        if self.format.is_nic_model(name) {
            self.set("model", name)?;
            return self.set("macaddr", value);
        }
        if value.is_empty() {
            self.remove(name);
        } else if self.format.is_limit_in_bytes(name) {
            // PVE's own conversion always gives 0, which is no limit (qemu-server, `parse_drive`).
            let wrong = |_| {
                self.invalid(&format!(
                    "{name} takes a whole number of bytes a second, not {value}"
                ))
            };
            let mebibytes = value.parse::<u64>().map_err(wrong)? as f64 / (1024.0 * 1024.0);
            self.parts
                .insert(self.stored_name(name).to_owned(), mebibytes.to_string());
        } else {
            self.parts
                .insert(self.stored_name(name).to_owned(), value.to_owned());
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.parts.shift_remove(self.stored_name(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parts
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Puts the sub-keys in the order in which PVE writes them: the required ones, and then the others by name
    /// (pve-common, `print_property_string`).
    pub fn sort(&mut self) {
        let is_optional = |name: &str| !matches!(name, "mp" | "name");
        self.parts
            .sort_by(|one, _, other, _| (is_optional(one), one).cmp(&(is_optional(other), other)));
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Takes over the sub-keys that `other` names and keeps the rest. One that already means the same keeps
    /// its spelling.
    pub fn merge(&mut self, other: &Self) {
        for (name, value) in other.iter() {
            if !self.holds(name, value) {
                self.parts
                    .insert(self.stored_name(name).to_owned(), value.to_owned());
            }
            for rival in self
                .format
                .rivals(name)
                .iter()
                .filter(|rival| other.get(rival).is_none())
            {
                self.remove(rival);
            }
        }
    }

    /// Equal but for order and the spelling of booleans, MAC addresses, numbers and sizes.
    pub fn same_meaning(&self, other: &Self) -> bool {
        self.parts.len() == other.parts.len()
            && other.iter().all(|(name, value)| self.holds(name, value))
    }

    /// The name under which this value has, or would have, the sub-key.
    fn stored_name<'a>(&self, name: &'a str) -> &'a str {
        let in_use = self
            .format
            .synonyms(name)
            .iter()
            .find(|synonym| self.parts.contains_key(**synonym));
        in_use
            .copied()
            .unwrap_or_else(|| self.format.canonical_name(name))
    }

    /// Whether the sub-key has this value, in any spelling.
    pub fn holds(&self, name: &str, value: &str) -> bool {
        self.get(name)
            .is_some_and(|own| formats::meaning(name, own) == formats::meaning(name, value))
    }

    /// Like `set`, but a sub-key given twice is an error, as it is to PVE.
    fn add(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let mut part = Self::new(&self.key);
        part.set(name, value)?;
        if let Some((name, _)) = part.iter().find(|(name, _)| self.get(name).is_some()) {
            return Err(self.invalid(&format!("{name} is given twice")));
        }
        self.parts.extend(part.parts);
        Ok(())
    }

    fn invalid(&self, reason: &str) -> Invalid {
        Invalid(format!("{}: {reason}", self.key))
    }
}

/// The text to send: the default sub-key first and bare, then the rest in order.
impl fmt::Display for Props {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.clone();
        let mut parts = Vec::new();
        // PVE's web UI cannot read a bare start order.
        if let Some(name) = self.format.default_key.filter(|name| *name != "order")
            && let Some(value) = self.get(name).filter(|value| !value.contains('='))
        {
            rest.remove(name);
            let mac = self
                .format
                .is_nic_model(value)
                .then(|| rest.remove("macaddr"))
                .flatten();
            parts.push(mac.map_or_else(|| value.to_owned(), |mac| format!("{value}={mac}")));
        }
        parts.extend(rest.iter().map(|(name, value)| format!("{name}={value}")));
        f.write_str(&parts.join(","))
    }
}
