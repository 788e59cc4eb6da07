//! A guest's settings, under PVE's own key names: reading them from a task, and the one config write that makes
//! them hold. Every module that changes a guest's config goes through here.

mod addresses;
pub(crate) mod boot;
mod checks;
mod cloud_init;
mod compare;
mod container;
mod context;
mod drives;
mod forecast;
mod impact;
mod keys;
pub(crate) mod origin;
mod parse;
mod parts;
pub(crate) mod password;
mod refusals;
mod request;
mod rights;
mod slots;
pub(crate) mod staged;
mod tags;
mod update;
mod windows;

use indexmap::{IndexMap, IndexSet};
use keys::Key;
use pvbook_converge::{Error, Guest, GuestKind, Map, Result, Spec};
use pvbook_pve::Secret;
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use checks::bridge;
pub(crate) use container::CtSettings;
pub(crate) use context::{Context, Stage};
pub(crate) use impact::plugs_disk;
pub(crate) use parse::public_keys;
pub(crate) use rights::host_device;
pub(crate) use update::{Update, report};

#[derive(Debug, Clone)]
enum Wanted {
    /// The value as it is sent.
    Plain(String),
    /// Merged into what is there.
    Props(Props),
    Password(Secret),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    kind: GuestKind,
    values: IndexMap<String, (&'static Key, Wanted)>,
    /// Keys to remove, and with a sub-key only that part.
    removals: Vec<(String, Option<String>)>,
    /// Each drive is made anew, and the disk that its slot holds is detached.
    replaces_disks: bool,
    /// The guest is made in order to become a template, so it answers to no address.
    is_for_template: bool,
}

impl Settings {
    /// Reads settings as a task gives them; `delete` lists keys to remove.
    pub fn parse(given: Map) -> Result<Self> {
        Self::parse_for(GuestKind::Vm, given)
    }

    pub fn parse_for(kind: GuestKind, given: Map) -> Result<Self> {
        let mut settings = Self {
            kind,
            ..Self::default()
        };
        let mut problems = Vec::new();
        for (name, value) in given {
            if let Err(problem) = parse::add(&mut settings, &name, &value) {
                problems.push(problem.at(name));
            }
        }
        for (name, part) in &settings.removals {
            let set = match (settings.values.get(name), part) {
                (Some((_, Wanted::Props(props))), Some(part)) => props.get(part).is_some(),
                (value, _) => value.is_some(),
            };
            if set {
                problems.push(Error::invalid(format!("`{name}` is both set and deleted")).at(name));
            }
        }
        Error::all(problems)?;
        Ok(settings)
    }

    /// These settings, for a task that asks for new disks in the place of the old.
    pub fn replacing_disks(self) -> Self {
        Self {
            replaces_disks: true,
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.removals.is_empty()
    }

    /// The kind of guest that they are for.
    pub fn kind(&self) -> GuestKind {
        self.kind
    }

    pub fn one(name: &str, value: &str) -> Result<Self> {
        Self::parse(Map::from_iter([(name.to_owned(), value.into())]))
    }

    /// The value that the task gives for `name`, as it would be sent. Never a password.
    pub fn text(&self, name: &str) -> Option<String> {
        match &self.values.get(name)?.1 {
            Wanted::Plain(text) => Some(text.clone()),
            Wanted::Props(props) => Some(props.to_string()),
            Wanted::Password(_) => None,
        }
    }

    /// These settings with `defaults` beneath them; property strings merge.
    pub fn over(&self, mut defaults: Self) -> Self {
        defaults
            .values
            .retain(|name, _| !self.removals.contains(&(name.clone(), None)));
        for (name, (key, wanted)) in &self.values {
            match (defaults.values.get_mut(name), wanted) {
                (Some((_, Wanted::Props(props))), Wanted::Props(own)) => props.merge(own),
                _ => drop(defaults.values.insert(name.clone(), (key, wanted.clone()))),
            }
        }
        Self {
            removals: self.removals.clone(),
            ..defaults
        }
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.values
            .retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    /// The keys that are set or deleted, in whole or in part.
    pub fn names(&self) -> IndexSet<&str> {
        let removed = self.removals.iter().map(|(name, _)| name);
        self.values
            .keys()
            .chain(removed)
            .map(String::as_str)
            .collect()
    }

    /// Blames the argument that sets or deletes the key.
    fn blame(&self, name: &str, error: Error) -> Error {
        if self.values.contains_key(name) {
            error.at(name)
        } else if self.removals.iter().any(|(removed, _)| removed == name) {
            error.about(name).at("delete")
        } else {
            error
        }
    }

    /// Whether the guest is a Windows VM once these settings hold.
    fn leaves_windows(&self, guest: &Guest) -> bool {
        if self.names().contains("ostype") {
            windows::is_windows(self.text("ostype").as_deref())
        } else {
            windows::is_windows(guest.get("ostype"))
        }
    }

    pub fn adds_cloud_init_drive(&self) -> bool {
        self.values.values().any(|(_, wanted)| match wanted {
            Wanted::Props(props) => props
                .get("file")
                .is_some_and(|file| file.ends_with(":cloudinit")),
            _ => false,
        })
    }

    /// The description that the task gives, which is empty if it deletes that.
    pub fn description(&self) -> Option<&str> {
        match self.values.get("description") {
            Some((_, Wanted::Plain(text))) => Some(text),
            _ if self.names().contains("description") => Some(""),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(Map::deserialize(from)?).map_err(Spec::reject)
    }
}

impl JsonSchema for Settings {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "VmSettings".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schema(GuestKind::Vm)
    }
}

fn schema(kind: GuestKind) -> schemars::Schema {
    let mut schema = Key::schema(kind);
    schema["properties"]["delete"] = serde_json::json!({
        "description": "Keys to remove, or parts of them such as `net0.tag`. A disk is only detached.",
        "type": ["string", "array"],
    });
    schemars::Schema::try_from(schema).unwrap_or_default()
}
