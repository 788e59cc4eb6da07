//! Resource mappings (pve-manager, `API2/Cluster/Mapping`, and pve-guest-common, `Mapping`).
//!
//! The nodes have no hardware, so no entry is checked against it, and every directory exists.

use std::collections::BTreeSet;

use serde_json::Value;

use super::section::{self, DELETE, DIGEST, ITEM_SEPARATOR, PLAIN, Section, items};
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{
    Param, Properties, array, boolean, formats, formatted, int, parse_properties, pattern, text,
};
use crate::{Config, Guest};

const LIVE: &str = "live-migration-capable";
const SEE: &[&str] = &["Mapping.Modify", "Mapping.Use", "Mapping.Audit"];
const MODIFY: &[&str] = &["Mapping.Modify"];

const ID: Param = formatted("id", formats::config_id).required();
const DESCRIPTION: Param = text("description").max_length(4096);
const NODE: Param = formatted("node", formats::node).required();
const DEVICE_ID: &str = "[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}";

const PCI_ENTRY: Properties = &[&[
    NODE,
    DESCRIPTION,
    pattern("id", DEVICE_ID).required(),
    pattern("subsystem-id", DEVICE_ID),
    pattern(
        "path",
        r"([a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?;)*[a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?",
    )
    .required(),
    int("iommugroup"),
]];
const USB_ENTRY: Properties = &[&[
    NODE,
    DESCRIPTION,
    pattern("id", DEVICE_ID).required(),
    pattern("path", r"[0-9]+-[0-9]+(\.[0-9]+)*"),
]];
const DIRECTORY_ENTRY: Properties = &[&[NODE, pattern("path", "/[^;,=()].*").required()]];

const MAPPING: Section = Section {
    options: |_| Some("map* description mdev live-migration-capable"),
    numbers: "mdev live-migration-capable",
    missing: "mapping '{}' not found",
    show: |_, _, row| {
        let map = row["map"].as_str().unwrap_or_default();
        row["map"] = map.split(ITEM_SEPARATOR).collect();
    },
    ..PLAIN
};

const PCI: Section = Section {
    file: "mapping/pci",
    kind: Some("pci"),
    exists: "pci ID '{}' already defined",
    failed: ["create hardware mapping", "update hardware mapping", ""],
    visible: |call, id, _| call.allows(&format!("/mapping/pci/{id}"), SEE),
    store: |call, _, mapping| check_entries(call, mapping, PCI_ENTRY).map(drop),
    ..MAPPING
};

const USB: Section = Section {
    file: "mapping/usb",
    kind: Some("usb"),
    exists: "usb ID '{}' already defined",
    visible: |call, id, _| call.allows(&format!("/mapping/usb/{id}"), SEE),
    store: |call, _, mapping| check_entries(call, mapping, USB_ENTRY).map(drop),
    ..PCI
};

const DIRECTORY: Section = Section {
    file: "mapping/dir",
    kind: Some("dir"),
    exists: "dir ID '{}' already defined",
    failed: ["create directory mapping", "update directory mapping", ""],
    visible: |call, id, _| call.allows(&format!("/mapping/dir/{id}"), SEE),
    store: |call, _, mapping| {
        let mut seen = BTreeSet::new();
        let nodes = check_entries(call, mapping, DIRECTORY_ENTRY)?;
        match nodes.iter().find(|node| !seen.insert(*node)) {
            Some(node) => die(format!("Node '{node}' is specified 2 times.")),
            None => Ok(()),
        }
    },
    ..MAPPING
};

pub(super) fn routes(table: &mut Table) {
    macro_rules! kind {
        ($section:ident, $kind:literal, $major:literal, $minor:literal, $more:expr) => {
            let (all, own) = (
                concat!("/mapping/", $kind),
                concat!("/mapping/", $kind, "/{id}"),
            );
            let fields = [ID, DESCRIPTION, array("map")];
            table
                .add(concat!("GET /cluster/mapping/", $kind), |call| {
                    index(call, &$section)
                })
                .since($major, $minor)
                .params(&[text("check-node")]);
            table
                .add(concat!("GET /cluster/mapping/", $kind, "/{id}"), |call| {
                    read(call, &$section)
                })
                .since($major, $minor)
                .needs(own, SEE)
                .params(&[ID])
                .protected();
            table
                .add(concat!("POST /cluster/mapping/", $kind), |call| {
                    section::create(call, &$section)
                })
                .since($major, $minor)
                .needs(all, MODIFY)
                .params(&fields)
                .params(&[array("map").required()])
                .params($more);
            table
                .add(concat!("PUT /cluster/mapping/", $kind, "/{id}"), |call| {
                    update(call, &$section)
                })
                .since($major, $minor)
                .needs(own, MODIFY)
                .params(&fields)
                .params(&[DELETE, DIGEST])
                .params($more);
            table
                .add(
                    concat!("DELETE /cluster/mapping/", $kind, "/{id}"),
                    |call| remove(call, &$section),
                )
                .since($major, $minor)
                .needs(all, MODIFY)
                .params(&[ID]);
        };
    }
    kind!(
        PCI,
        "pci",
        8,
        0,
        &[boolean("mdev"), boolean(LIVE).since(8, 4)]
    );
    kind!(USB, "usb", 8, 0, &[]);
    kind!(DIRECTORY, "dir", 8, 4, &[]);
}

/// Returns the node of each entry.
fn check_entries(
    call: &Context,
    mapping: Option<&mut Config>,
    format: Properties,
) -> Outcome<Vec<String>> {
    let Some(mapping) = mapping else {
        return Ok(Vec::new());
    };
    if mapping.iter().any(|(_, text)| text.contains(['\n', '\r'])) {
        return die("property contains a line feed");
    }
    let mut nodes = Vec::new();
    for (position, entry) in items(mapping, "map").enumerate() {
        let name = format!("map[{position}]");
        match parse_properties(format, &name, entry, call.sim.version) {
            Ok(entry) => nodes.extend(entry.get("node").map(String::from)),
            Err(problem) => return reject(&name, format!("invalid format - {problem}\n")),
        }
    }
    Ok(nodes)
}

async fn index(call: Call, section: &Section) -> Outcome<Vec<Value>> {
    if call.get("check-node").is_some() {
        return Err(Failure::not_modelled(
            "the check of mappings against a node's hardware",
        ));
    }
    section::index(call, section).await
}

async fn read(call: Call, section: &Section) -> Outcome<Value> {
    let mut mapping = section::read(call, section).await?;
    mapping.as_object_mut().and_then(|row| row.remove("id"));
    Ok(mapping)
}

/// An update is checked as if it were a creation, so it needs the whole map.
async fn update(call: Call, section: &Section) -> Outcome {
    if call.get("map").is_none() {
        return die("missing value for required option 'map'");
    }
    section::update(call, section).await
}

/// It is no error if there is no such mapping, or if a guest uses it.
async fn remove(call: Call, section: &Section) -> Outcome {
    let mut world = call.sim.world_mut();
    world.check_quorum()?;
    world.objects.file(section.file).remove(call.text("id"));
    Ok(())
}

/// Refuses a migration that a mapped device cannot follow (qemu-server, `prepare` in `QemuMigrate.pm`).
pub(in crate::api) fn check_migration(call: &Context, vm: &Guest, target: &str) -> Outcome {
    let world = call.sim.world();
    for (key, value) in vm.config.iter() {
        let mut parts = value.split(',');
        let (kind, id) = match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "hostpci" => ("pci", parts.find_map(|part| part.strip_prefix("mapping="))),
            "usb" => ("usb", parts.find_map(|part| part.strip_prefix("mapping="))),
            "virtiofs" => (
                "dir",
                parts.find(|part| part.starts_with("dirid=") || !part.contains('=')),
            ),
            _ => continue,
        };
        let Some(id) = id.map(|id| id.trim_start_matches("dirid=")) else {
            continue;
        };
        let mapping = world.objects.get(&format!("mapping/{kind}"), id);
        if !mapping
            .into_iter()
            .flat_map(|mapping| items(mapping, "map"))
            .flat_map(|entry| entry.split(','))
            .any(|part| part.strip_prefix("node=") == Some(target))
        {
            return die(format!(
                "can't migrate to '{target}': missing mapped devices {key}"
            ));
        }
        if vm.running && !mapping.is_some_and(|mapping| mapping.flag(LIVE)) {
            return die(format!(
                "can't live migrate running VM which uses following mapped devices: {key}:{id}"
            ));
        }
    }
    Ok(())
}
