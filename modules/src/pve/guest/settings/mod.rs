//! A guest's settings, under PVE's own key names: reading them from a task, and the one config write that makes
//! them hold. Every module that changes a guest's config goes through here.

pub(crate) mod boot;
mod cloud_init;
mod compare;
mod container;
mod context;
mod drives;
mod impact;
mod keys;
pub(crate) mod origin;
mod parse;
pub(crate) mod password;
mod refusals;
mod rights;
mod slots;
pub(crate) mod staged;
mod update;
mod windows;

use indexmap::{IndexMap, IndexSet};
use keys::Key;
use pvbook_converge::{Error, Guest, GuestKind, Map, Result, Spec};
use pvbook_pve::Secret;
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use container::CtSettings;
pub(crate) use context::{Context, bridge};
pub(crate) use impact::in_effect;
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
            problems.extend(parse::add(&mut settings, &name, &value).err());
        }
        for (name, part) in &settings.removals {
            let set = match (settings.values.get(name), part) {
                (Some((_, Wanted::Props(props))), Some(part)) => props.get(part).is_some(),
                (value, _) => value.is_some(),
            };
            problems
                .extend(set.then(|| Error::invalid(format!("`{name}` is both set and deleted"))));
        }
        Error::all(problems).map(|()| settings)
    }

    /// These settings, for a task that asks for new disks in the place of the old.
    pub fn replacing_disks(self) -> Self {
        Self {
            replaces_disks: true,
            ..self
        }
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
    fn names(&self) -> IndexSet<&str> {
        let removed = self.removals.iter().map(|(name, _)| name);
        self.values
            .keys()
            .chain(removed)
            .map(String::as_str)
            .collect()
    }

    /// Whether the guest is a Windows VM once these settings hold.
    fn leaves_windows(&self, guest: &Guest) -> bool {
        match self.names().contains("ostype") {
            true => windows::is_windows(self.text("ostype").as_deref()),
            false => windows::is_windows(guest.get("ostype")),
        }
    }

    pub fn adds_cloud_init_drive(&self) -> bool {
        self.values.values().any(|(_, wanted)| {
            matches!(wanted, Wanted::Props(props) if props.get("file").is_some_and(|file| file.ends_with(":cloudinit")))
        })
    }

    pub fn description(&self) -> Option<&str> {
        match self.values.get("description") {
            Some((_, Wanted::Plain(text))) => Some(text),
            _ => self
                .removals
                .iter()
                .any(|(name, _)| name == "description")
                .then_some(""),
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
