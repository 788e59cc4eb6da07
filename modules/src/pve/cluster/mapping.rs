//! `pve_mapping`
//!
//! What it assumes of PVE is from pve-manager, `API2/Cluster/Mapping`, and pve-guest-common, `Mapping`.

use std::collections::BTreeSet;

use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{
    AtArgument, Error, Json, KnownArgs, Module, Observer, Plan, Pve, Result, Scope, Spec,
};
use pvbook_pve::{NodeName, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fields::{check_id, is_empty, sorted_items, wire};
use super::object::{ASCII, Kind, Observed, PLAIN, RETURNS};
use super::removal::Usage;
use super::values::{Rule, Rules, check_belonging, check_not_unset, check_values};
use crate::arguments::{Presence, word_of};

const SEE: &[&str] = &["Mapping.Audit", "Mapping.Use", "Mapping.Modify"];

const MAPPING: Kind = Kind {
    since: Some(Version::new(8, 0)),
    required: &["map"],
    repeated: &["map"],
    itemised: &["map"],
    // PVE checks an update as if it were a creation.
    resent: &["map"],
    widest: ASCII,
    ..PLAIN
};

static PCI: Kind = Kind {
    noun: "PCI mapping",
    list: ObjectList::new("/cluster/mapping/pci", "id"),
    newer: &[("live-migration-capable", Version::new(8, 4))],
    sees: Some(("/mapping/pci/{id}", SEE)),
    ..MAPPING
};

static USB: Kind = Kind {
    noun: "USB mapping",
    list: ObjectList::new("/cluster/mapping/usb", "id"),
    sees: Some(("/mapping/usb/{id}", SEE)),
    ..MAPPING
};

static DIRECTORY: Kind = Kind {
    noun: "directory mapping",
    list: ObjectList::new("/cluster/mapping/dir", "id"),
    since: Some(Version::new(8, 4)),
    sees: Some(("/mapping/dir/{id}", SEE)),
    ..MAPPING
};

const DEVICE_IDS: (&str, Rule) = (
    "id subsystem-id",
    Rule::Pattern("[0-9a-f]{4}:[0-9a-f]{4}", "two ids such as `10de:2204`"),
);
const NOTE: (&str, Rule) = (
    "description",
    Rule::Pattern(r"[^,=\r\n]{1,4096}", "one line without `,` or `=`"),
);
const PCI_PATH: Rule = Rule::Pattern(
    r"[a-f0-9]{4,}(:[a-f0-9]{2}){2}(\.[a-f0-9])?(;[a-f0-9]{4,}(:[a-f0-9]{2}){2}(\.[a-f0-9])?)*",
    "an address such as `0000:01:00.0`, or several joined by `;`",
);
const USB_PATH: Rule = Rule::Pattern(r"[0-9]+-[0-9]+(\.[0-9]+)*", "a port such as `1-2.3`");
const DIRECTORY_PATH: Rule =
    Rule::Pattern(r"/[^;,=()\r\n]+", "an absolute path without any of `;,=()`");

pub(super) static SPEC: Spec = Spec::pve::<Mapping>("pve_mapping")
    .returns(RETURNS)
    .may_change(may_change)
    .example(
        "
- pve_mapping:
    name: gpu
    type: pci
    map:
      - { node: pve1, path: \"0000:01:00\", id: \"10de:2204\", subsystem_id: \"1458:403b\", iommugroup: 14 }
      - { node: pve2, path: \"0000:41:00\", id: \"10de:2204\", subsystem_id: \"1458:403b\", iommugroup: 9 }
- pve_mapping: { name: media, type: dir, map: [{ node: pve1, path: /srv/media }] }
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let kinds = [&PCI, &USB, &DIRECTORY].into_iter();
    kinds.flat_map(|kind| kind.may_change(args)).collect()
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Device {
    Pci,
    Usb,
    Dir,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Entry {
    /// The node that has it.
    node: String,
    /// Where it is on that node.
    path: Option<String>,
    /// The ids of the vendor and the device.
    id: Option<String>,
    /// Those of the subsystem.
    subsystem_id: Option<String>,
    /// The device's IOMMU group.
    iommugroup: Option<u32>,
    /// A note.
    description: Option<String>,
}

/// Creates, changes or removes a mapping: one name for a PCI device, a USB device or a directory on several nodes.
///
/// PVE compares a device's entry with the hardware only when a VM starts. A directory must exist on the node that
/// pvbook talks to, if it has an entry, and a plan does not look for it.
#[derive(Deserialize, JsonSchema)]
struct Mapping {
    /// The name that guests use.
    name: String,
    /// Each type has its own names. `pci` and `usb` need PVE 8, and `dir` needs 8.4.
    #[serde(rename = "type")]
    device: Device,
    /// All of its entries, each a map with `node`. `pci` needs `path` and `id`, and `subsystem_id` and `iommugroup` if
    /// the device has them. `usb` needs `id`, and takes `path`. Both take `description`. `dir` needs `path`.
    map: Option<Vec<Entry>>,
    /// A note.
    description: Option<String>,
    /// PCI: guests get mediated devices, and not the device itself.
    mdev: Option<bool>,
    /// PCI: the device can follow a live migration. It needs PVE 8.4.
    live_migration_capable: Option<bool>,
    /// Remove it, or a node's last entry, even though a VM there uses it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Entry {
    /// PVE compares the ids with the kernel's, which are in lower case.
    fn fields(&self) -> Json {
        let lower = |id: &Option<String>| id.as_deref().map(str::to_lowercase);
        json!({
            "node": self.node.trim(), "path": self.path, "id": lower(&self.id),
            "subsystem-id": lower(&self.subsystem_id), "iommugroup": self.iommugroup,
            "description": self.description,
        })
    }

    fn check(&self, device: Device) -> Result<()> {
        let (allowed, required, rules): (_, &[&str], Rules) = match device {
            Device::Pci => (
                "node path id subsystem-id iommugroup description",
                &["path", "id"],
                &[DEVICE_IDS, NOTE, ("path", PCI_PATH)],
            ),
            Device::Usb => (
                "node path id description",
                &["id"],
                &[DEVICE_IDS, NOTE, ("path", USB_PATH)],
            ),
            Device::Dir => ("node path", &["path"], &[("path", DIRECTORY_PATH)]),
        };
        let (fields, choice) = (self.fields(), format!("`type: {}`", word_of(&device)));
        check_belonging(&fields, allowed, &choice)?;
        if let Some(key) = required.iter().find(|key| is_empty(&fields[key])) {
            return Err(Error::invalid(format!(
                "an entry for {choice} needs `{key}`"
            )));
        }
        check_not_unset(&fields, &Vec::from_iter(allowed.split(' ')))?;
        check_values(&fields, rules)
    }
}

fn parts(entry: &str) -> BTreeSet<&str> {
    entry.split(',').collect()
}

fn nodes(map: &Json) -> BTreeSet<String> {
    let mut nodes = BTreeSet::new();
    for entry in sorted_items(map) {
        let node = entry.split(',').find_map(|part| part.strip_prefix("node="));
        nodes.extend(node.map(str::to_owned));
    }
    nodes
}

impl Mapping {
    fn fields(&self) -> Json {
        let map: Option<Vec<String>> = self
            .map
            .as_ref()
            .map(|entries| entries.iter().map(|entry| wire(&entry.fields())).collect());
        json!({
            "map": map, "description": self.description,
            "mdev": self.mdev, "live-migration-capable": self.live_migration_capable,
        })
    }

    /// Checks the nodes that the new map names, and those that it no longer names.
    async fn check_nodes(&self, pve: &Pve<'_>, observed: &Observed) -> Result<()> {
        let Some(map) = observed.sets("map") else {
            return Ok(());
        };
        let before = observed.current.as_ref().map(|row| nodes(&row["map"]));
        let (before, after) = (before.unwrap_or_default(), nodes(map));
        for node in after.difference(&before) {
            pve.node(node).await?;
        }
        for node in before.difference(&after).filter(|_| !self.force) {
            let name: NodeName = node.parse()?;
            let kind = word_of(&self.device);
            let usage = Usage::of_mapping(pve, &kind, &self.name, Some(&name)).await?;
            usage.refuse_removal(&format!("{} on {node}", observed.object.name))?;
        }
        Ok(())
    }
}

/// PVE keeps each entry as it was written. One that only has its keys in another order stays as it is.
fn adopt_spellings(observed: &mut Observed) {
    let Some(current) = observed
        .current
        .as_ref()
        .map(|row| sorted_items(&row["map"]))
    else {
        return;
    };
    if let Some(Json::Array(entries)) = observed.object.fields.get_mut("map") {
        for entry in entries {
            let wanted = wire(entry);
            if let Some(same) = current.iter().find(|old| parts(old) == parts(&wanted)) {
                *entry = same.as_str().into();
            }
        }
    }
}

impl Module for Mapping {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_id("a mapping", &self.name, "_-", 128).at("name")?;
        let fields = self.fields();
        if self.device != Device::Pci {
            let choice = format!("`type: {}`", word_of(&self.device));
            check_belonging(&fields, "map description", &choice)?;
        }
        check_not_unset(&fields, &["map"])?;
        check_values(&fields, &[("description", Rule::Line(4096))])?;
        let mut places = BTreeSet::new();
        for (position, entry) in self.map.iter().flatten().enumerate() {
            entry.check(self.device).at(position).at("map")?;
            // Only of PCI devices may a node offer several (qemu-server, `QemuServer/USB.pm`).
            let path = entry.path.as_ref().filter(|_| self.device == Device::Pci);
            if !places.insert((entry.node.trim(), path)) {
                let error =
                    Error::invalid(format!("`map` has an entry too many for {}", entry.node));
                return Err(error.at(position).at("map"));
            }
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let (pve, device) = (observer.pve()?, word_of(&self.device));
        let kind = match self.device {
            Device::Pci => &PCI,
            Device::Usb => &USB,
            Device::Dir => &DIRECTORY,
        };
        let mut object = kind.object(&self.name, self.state, self.fields());
        object.implied.insert("type".into(), device.as_str().into());
        let mut observed = object.forced(self.force).observe(observer).await?;
        adopt_spellings(&mut observed);
        self.check_nodes(&pve, &observed).await.at("map")?;
        let mut path = format!("/mapping/{device}");
        if !observed.creates() && !observed.removes() {
            path = format!("{path}/{}", self.name);
        }
        observed.object.requires.push((path, "Mapping.Modify"));
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
