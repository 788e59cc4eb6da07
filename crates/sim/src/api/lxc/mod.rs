//! Everything under `/nodes/{node}/lxc`. Reads, snapshots and HA requests work as they do for a VM, and use
//! its handlers.

mod clone;
mod lifecycle;
pub(super) mod migrate;
mod permits;
pub(super) mod power;
mod resize;
mod restore;
mod update;

use serde_json::{Value, json};

use super::call::Call;
use super::qemu::{VM, read, snapshot};
use super::route::Table;
use crate::error::Outcome;
use crate::schema::{boolean, formats, formatted, text};
use crate::world::network;

pub(super) fn routes(table: &mut Table) {
    clone::routes(table);
    lifecycle::routes(table);
    migrate::routes(table);
    power::routes(table);
    resize::routes(table);
    update::routes(table);

    let (audit, name) = (&["VM.Audit"], |key| {
        formatted(key, formats::config_id).max_length(40)
    });
    table
        .add("GET /nodes/{node}/lxc/{vmid}/config", read::config)
        .needs(VM, audit)
        .params(&[boolean("current"), name("snapshot")]);
    table
        .add("GET /nodes/{node}/lxc/{vmid}/pending", read::pending)
        .needs(VM, audit);
    table
        .add("GET /nodes/{node}/lxc/{vmid}/status/current", read::status)
        .needs(VM, audit)
        .protected();
    table
        .add("GET /nodes/{node}/lxc/{vmid}/interfaces", interfaces)
        .needs(VM, audit)
        .protected()
        .since(8, 1);

    let (take, any) = (
        &["VM.Snapshot"],
        &["VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"],
    );
    table
        .add("GET /nodes/{node}/lxc/{vmid}/snapshot", snapshot::list)
        .needs(VM, audit)
        .protected();
    table
        .add("POST /nodes/{node}/lxc/{vmid}/snapshot", snapshot::take)
        .needs(VM, take)
        .params(&[name("snapname").required(), text("description")]);
    table
        .add(
            "DELETE /nodes/{node}/lxc/{vmid}/snapshot/{snapname}",
            snapshot::delete,
        )
        .needs(VM, take)
        .params(&[boolean("force")]);
    table
        .add(
            "GET /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config",
            snapshot::config,
        )
        .needs(VM, any);
    table
        .add(
            "PUT /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config",
            snapshot::describe,
        )
        .needs(VM, take)
        .params(&[text("description")]);
    table
        .add(
            "POST /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/rollback",
            snapshot::roll_back,
        )
        .needs(VM, &["VM.Snapshot", "VM.Snapshot.Rollback"])
        .params(&[boolean("start")]);
}

/// Null, and no error, for a container that does not run or does not exist.
async fn interfaces(call: Call) -> Outcome<Value> {
    let Some(container) = call.vm().ok().filter(|container| container.running) else {
        return Ok(Value::Null);
    };
    let delay = container.behaviour.boot_seconds.unwrap_or_default() + call.sim.durations.dhcp;
    let leased = container
        .booting_since
        .is_none_or(|since| since.elapsed() >= call.sim.scaled(delay));
    let render = |interface: network::Interface| {
        let mut row = json!({ "name": interface.name, "hwaddr": interface.mac });
        let mut all = Vec::new();
        // The kernel lists link-local addresses last, and `inet` and `inet6` hold only the last of each.
        let (local, global): (Vec<_>, Vec<_>) = interface
            .addresses
            .iter()
            .partition(|(address, _)| address.to_string().starts_with("fe80:"));
        for (address, prefix) in global.into_iter().chain(local) {
            let family = if address.is_ipv4() { "inet" } else { "inet6" };
            row[family] = json!(format!("{address}/{prefix}"));
            all.push(
                json!({ "ip-address": address, "ip-address-type": family, "prefix": prefix.to_string() }),
            );
        }
        if call.sim.since(8, 4) {
            (row["ip-addresses"], row["hardware-address"]) = (all.into(), interface.mac.into());
        }
        row
    };
    Ok(network::interfaces(&container, leased)
        .into_iter()
        .map(render)
        .collect())
}
