//! Guests: what one is, how a task finds its own, and how a new one gets an id and a node.

pub mod addresses;
mod agent;
mod allocate;
mod directory;
mod find;
pub mod fleet;
mod foreseen;
pub mod ha_nodes;
mod holders;
mod interfaces;
pub mod listing;
mod locks;
pub mod marker;
pub mod password;
mod placement;
mod power;
mod selector;
pub mod snapshots;
mod statuses;
mod tasks;

pub(crate) use directory::Directory;
pub use find::Found;
pub(crate) use holders::SearchedConfigs;
use indexmap::IndexMap;
pub use interfaces::Interface;
pub use locks::is_work;
pub use placement::NewGuest;
pub(crate) use placement::Placements;
pub use power::{Power, PowerState};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Vmid, flag, number, text};
pub use selector::Selector;
use serde::Serialize;
pub(crate) use statuses::NodeStatuses;
pub use tasks::PveTask;

use crate::{Error, Json, Pve, Result};

/// The guest that a result or a change is about.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Subject {
    pub vmid: Vmid,
    pub name: String,
    pub node: NodeName,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum GuestKind {
    #[default]
    Vm,
    Container,
}

impl GuestKind {
    pub const ALL: [Self; 2] = [Self::Vm, Self::Container];

    /// The API path at which a node lists and creates guests of this kind.
    pub fn list_path(self, node: &NodeName) -> String {
        format!("/nodes/{node}/{}", self.segment())
    }

    /// The part of a NIC's setting that holds its MAC address.
    pub fn mac_key(self) -> &'static str {
        match self {
            Self::Vm => "macaddr",
            Self::Container => "hwaddr",
        }
    }

    /// The kind's word in API paths.
    pub fn segment(self) -> &'static str {
        match self {
            Self::Vm => "qemu",
            Self::Container => "lxc",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Vm => "VM",
            Self::Container => "container",
        }
    }

    /// What the names of its modules begin with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Vm => "vm",
            Self::Container => "ct",
        }
    }

    /// Its command on a node.
    pub fn tool(self) -> &'static str {
        match self {
            Self::Vm => "qm",
            Self::Container => "pct",
        }
    }

    /// The content type of the storages that can hold its disks.
    pub fn disk_content(self) -> &'static str {
        match self {
            Self::Vm => "images",
            Self::Container => "rootdir",
        }
    }

    /// The config key that holds the name.
    pub fn name_key(self) -> &'static str {
        match self {
            Self::Vm => "name",
            Self::Container => "hostname",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Guest {
    pub vmid: Vmid,
    pub kind: GuestKind,
    pub node: NodeName,
    /// The config with pending changes applied, every value as text.
    pub config: IndexMap<String, String>,
    /// For each key whose change waits for a restart, the value that is in effect.
    pub pending: IndexMap<String, Option<String>>,
    /// Fences a write against this reading. A predicted guest has none.
    pub digest: Option<String>,
    /// Where the API really has this guest; for a predicted clone, its source. `None` for one made from nothing.
    pub origin: Option<(NodeName, Vmid)>,
    /// Set when the guest was read by its status, which gives only the name, lock and template flag.
    pub(crate) power: Option<Power>,
    password: password::Password,
}

impl Guest {
    /// A guest with an empty config, to be filled in as a prediction.
    pub fn new(kind: GuestKind, vmid: Vmid, node: NodeName) -> Self {
        let (config, pending) = Default::default();
        Self {
            vmid,
            kind,
            node,
            config,
            pending,
            digest: None,
            origin: None,
            power: None,
            password: password::Password::default(),
        }
    }

    /// The guest without what belongs to one reading of it, as a write leaves it.
    pub(crate) fn without_reading(self) -> Self {
        Self {
            digest: None,
            power: None,
            ..self
        }
    }

    /// Reads the reply of `GET .../pending`, which has both the wanted and the effective values.
    pub fn read_config(mut self, reply: &Json) -> Result<Self> {
        let odd = || {
            Error::odd_reply(
                format!("PVE's config of {self} is not a list of keys"),
                reply,
            )
        };
        let (mut config, mut pending) = (IndexMap::new(), IndexMap::new());
        for entry in reply.as_array().ok_or_else(odd)? {
            let key = entry.get("key").and_then(text).ok_or_else(odd)?;
            let value = entry.get("value").and_then(text);
            let deleted = entry
                .get("delete")
                .and_then(number)
                .is_some_and(|delete| delete > 0);
            let next = entry.get("pending").and_then(text);
            if deleted || (next.is_some() && next != value) {
                pending.insert(key.clone(), value.clone());
            }
            config.extend(
                next.or(value)
                    .filter(|_| !deleted)
                    .map(|value| (key, value)),
            );
        }
        self.digest = Some(config.shift_remove("digest").ok_or_else(odd)?);
        config.sort_keys();
        pending.sort_keys();
        Ok(Self {
            config,
            pending,
            origin: Some((self.node.clone(), self.vmid)),
            ..self
        })
    }

    pub(crate) fn read_status(mut self, reply: &Json) -> Result<Self> {
        self.power = Some(Power::read(&self, reply)?);
        let field = |key| reply.get(key).and_then(text);
        let name = field("name").filter(|name| !is_placeholder(name, self.vmid));
        let template = reply
            .get("template")
            .is_some_and(flag)
            .then(|| "1".to_owned());
        for (key, value) in [
            (self.kind.name_key(), name),
            ("lock", field("lock")),
            ("template", template),
        ] {
            self.config
                .extend(value.map(|value| (key.to_owned(), value)));
        }
        Ok(Self {
            origin: Some((self.node.clone(), self.vmid)),
            ..self
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    /// The value that the running guest has for `key`, which differs from [`Guest::get`] while a change is pending.
    pub fn in_effect(&self, key: &str) -> Option<&str> {
        match self.pending.get(key) {
            Some(value) => value.as_deref(),
            None => self.get(key),
        }
    }

    /// Sets a key of the config, or removes it.
    pub fn set(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.config.insert(key.to_owned(), value),
            None => self.config.shift_remove(key),
        };
    }

    /// Empty for a guest with no name, such as a clone that has only begun.
    pub fn name(&self) -> &str {
        self.get(self.kind.name_key()).unwrap_or_default()
    }

    pub fn lock(&self) -> Option<&str> {
        self.get("lock")
    }

    pub fn is_template(&self) -> bool {
        self.get("template") == Some("1")
    }

    /// The guest's UUID or first MAC address, which tells it from a later guest with the same id and name. PVE draws
    /// both anew for a clone (`clone_vm` in qemu-server's API2/Qemu.pm and pve-container's API2/LXC.pm).
    pub fn identity(&self) -> Option<String> {
        let part = |key: &str, name: &str| {
            let props = Props::parse(key, self.get(key)?).ok()?;
            props.get(name).map(str::to_owned)
        };
        part("smbios1", "uuid").or_else(|| part("net0", self.kind.mac_key()))
    }

    /// Whether the guest exists only in a forecast.
    pub fn is_foreseen(&self) -> bool {
        self.origin
            .as_ref()
            .is_none_or(|(_, vmid)| *vmid != self.vmid)
    }

    /// The API path of the guest, followed by `tail`, which is empty or starts with a slash.
    pub fn path(&self, tail: &str) -> String {
        format!(
            "/nodes/{}/{}/{}{tail}",
            self.node,
            self.kind.segment(),
            self.vmid
        )
    }

    /// As [`Guest::path`], for reading what a forecast does not hold: it leads to the guest's origin.
    pub fn origin_path(&self, tail: &str) -> Option<String> {
        self.origin
            .as_ref()
            .map(|(node, vmid)| format!("/nodes/{node}/{}/{vmid}{tail}", self.kind.segment()))
    }

    /// The guest's path in access control lists.
    pub fn acl(&self) -> String {
        format!("/vms/{}", self.vmid)
    }

    pub fn subject(&self) -> Subject {
        Subject {
            vmid: self.vmid,
            name: self.name().to_owned(),
            node: self.node.clone(),
        }
    }
}

impl std::fmt::Display for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}",
            if self.is_template() {
                "template"
            } else {
                self.kind.noun()
            },
            self.vmid
        )?;
        if self.name().is_empty() {
            Ok(())
        } else {
            write!(f, " ({})", self.name())
        }
    }
}

/// Whether `name` is what PVE's lists show for a guest that has none.
pub(crate) fn is_placeholder(name: &str, vmid: Vmid) -> bool {
    name == format!("VM {vmid}") || name == format!("CT{vmid}")
}

impl Pve<'_> {
    /// The whole config of a guest that was found by its status.
    pub async fn configured(&self, guest: Guest) -> Result<Guest> {
        if guest.power.is_none() || guest.digest.is_some() {
            return Ok(guest);
        }
        let reply = self.get(&guest.path("/pending")).await?;
        guest.read_config(&reply)
    }
}
