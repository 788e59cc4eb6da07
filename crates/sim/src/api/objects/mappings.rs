//! Resource mappings, as far as a migration depends on them (pve-manager, `API2/Cluster/Mapping`).

use serde_json::{Value, json};

use crate::Guest;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::schema::{array, boolean, formats, formatted, text};

/// What the items of an array parameter are joined with.
const SEPARATOR: char = '\0';
const LIVE: &str = "live-migration-capable";

pub(super) fn routes(table: &mut Table) {
    let fields = [
        formatted("id", formats::config_id).required(),
        array("map").required(),
        text("description"),
    ];
    table
        .add("GET /cluster/mapping/pci", |call| index(call, "pci"))
        .since(8, 0)
        .params(&[text("check-node")]);
    table
        .add("GET /cluster/mapping/usb", |call| index(call, "usb"))
        .since(8, 0)
        .params(&[text("check-node")]);
    table
        .add("GET /cluster/mapping/dir", |call| index(call, "dir"))
        .since(8, 4)
        .params(&[text("check-node")]);
    table
        .add("POST /cluster/mapping/pci", |call| create(call, "pci"))
        .since(8, 0)
        .needs("/mapping/pci", &["Mapping.Modify"])
        .params(&fields)
        .params(&[boolean("mdev"), boolean(LIVE).since(8, 4)]);
    table
        .add("POST /cluster/mapping/usb", |call| create(call, "usb"))
        .since(8, 0)
        .needs("/mapping/usb", &["Mapping.Modify"])
        .params(&fields);
    table
        .add("POST /cluster/mapping/dir", |call| create(call, "dir"))
        .since(8, 4)
        .needs("/mapping/dir", &["Mapping.Modify"])
        .params(&fields);
}

async fn index(call: Call, kind: &str) -> Outcome<Vec<Value>> {
    if call.get("check-node").is_some() {
        return Err(Failure::not_modelled(
            "the check of mappings against a node's hardware",
        ));
    }
    let (world, file) = (call.sim.world(), format!("mapping/{kind}"));
    let mut rows = Vec::new();
    for (id, mapping) in world.objects.entries(&file) {
        if call.allows(
            &format!("/{file}/{id}"),
            &["Mapping.Modify", "Mapping.Use", "Mapping.Audit"],
        ) {
            let map: Vec<_> = mapping
                .get("map")
                .unwrap_or_default()
                .split(SEPARATOR)
                .collect();
            let mut row = json!({ "id": id, "map": map });
            if mapping.flag(LIVE) {
                row[LIVE] = json!(1);
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

async fn create(call: Call, kind: &str) -> Outcome {
    let (mut world, id) = (call.sim.world_mut(), call.text("id"));
    world.check_quorum()?;
    let mappings = world.objects.file(&format!("mapping/{kind}"));
    if mappings.contains_key(id) {
        return die(format!(
            "create hardware mapping failed: {kind} ID '{id}' already defined"
        ));
    }
    let given = ["map", "mdev", LIVE]
        .into_iter()
        .filter_map(|key| Some((key, call.get(key)?)));
    mappings.insert(id.to_owned(), given.collect());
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
        let map = mapping
            .and_then(|mapping| mapping.get("map"))
            .unwrap_or_default();
        if !map
            .split([SEPARATOR, ','])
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
