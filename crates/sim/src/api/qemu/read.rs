//! Reading a VM's or a container's configuration and status.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::VM;
use crate::api::call::{Call, Context};
use crate::api::nodes;
use crate::api::route::Table;
use crate::error::{Failure, Outcome};
use crate::schema::{boolean, container, formats, formatted, vm};
use crate::{Config, GuestKind};

pub(super) const MASK: &str = "**********";

pub(super) fn routes(table: &mut Table) {
    table
        .add("GET /nodes/{node}/qemu/{vmid}/config", config)
        .needs(VM, &["VM.Audit"])
        .params(&[
            boolean("current"),
            formatted("snapshot", formats::config_id).max_length(40),
        ]);
    table
        .add("GET /nodes/{node}/qemu/{vmid}/pending", pending)
        .needs(VM, &["VM.Audit"]);
    table
        .add("GET /nodes/{node}/qemu/{vmid}/status/current", status)
        .needs(VM, &["VM.Audit"])
        .protected();
}

/// A value as it reads back: a number if the key's type is one, and never a password.
pub(super) fn shown(call: &Context, key: &str, value: &str) -> Value {
    let setting = if call.kind == GuestKind::Lxc {
        container::setting
    } else {
        vm::setting
    };
    let is_numeric = |_: &i64| {
        key == "snaptime"
            || setting(key, call.sim.version).is_some_and(|param| param.reads_as_number())
    };
    match key {
        // Each line of a container's description comes back with its line end, the last one too.
        "description" if call.kind == GuestKind::Lxc => {
            json!(format!("{}\n", value.trim_end_matches('\n')))
        }
        "cipassword" => json!(MASK),
        "description" => json!(value.trim_end()),
        _ => value
            .parse()
            .ok()
            .filter(is_numeric)
            .map_or_else(|| json!(value), Value::from),
    }
}

pub(super) fn render(call: &Context, config: &Config) -> Value {
    let pairs = config
        .iter()
        .map(|(key, value)| (key, shown(call, key, value)));
    call.sim.shuffled(pairs.collect()).into_iter().collect()
}

pub(in crate::api) async fn config(call: Call) -> Outcome<Value> {
    let world = call.sim.world();
    let vm = world.of_kind(call.kind, &call.node, call.vmid())?;
    let mut config = match call.get("snapshot") {
        Some(name) => {
            let snapshot = vm.snapshots.get(name);
            render(
                &call,
                &snapshot
                    .ok_or_else(|| Failure::died(format!("snapshot '{name}' does not exist")))?
                    .config,
            )
        }
        None if call.flag("current") => render(&call, &vm.config),
        None => render(&call, &vm.with_pending()),
    };
    config["digest"] = json!(vm.digest());
    Ok(config)
}

pub(in crate::api) async fn pending(call: Call) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let vm = world.of_kind(call.kind, &call.node, call.vmid())?;
    let keys: BTreeSet<&String> = vm
        .config
        .iter()
        .chain(&vm.pending)
        .map(|(key, _)| key)
        .collect();
    let row = |key: &String| {
        let show = |name, config: &Config| Some((name, shown(&call, key, config.get(key)?)));
        let delete = vm
            .pending_delete
            .get(key)
            .map(|force| ("delete", json!(1 + u8::from(*force))));
        let parts = [
            Some(("key", json!(key))),
            show("value", &vm.config),
            show("pending", &vm.pending),
            delete,
        ];
        parts.into_iter().flatten().collect()
    };
    let digest = json!({ "key": "digest", "value": vm.digest() });
    Ok(call
        .sim
        .shuffled(keys.into_iter().map(row).chain([digest]).collect()))
}

pub(in crate::api) async fn status(call: Call) -> Outcome<Value> {
    let world = call.sim.world();
    let vm = world.of_kind(call.kind, &call.node, call.vmid())?;
    let mut row = nodes::full_row(vm, world.version);
    row["ha"] = if vm.is_ha_managed() {
        json!({ "managed": 1, "state": vm.ha_status() })
    } else {
        json!({ "managed": 0 })
    };
    if vm.agent_enabled() {
        row["agent"] = json!(1);
    }
    Ok(row)
}
