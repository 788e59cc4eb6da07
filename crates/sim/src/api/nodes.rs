//! Nodes: their status, network, and live lists of guests.

use serde_json::{Value, json};

use super::call::{Call, Context};
use super::route::{Data, Table};
use crate::error::Outcome;
use crate::schema::{boolean, one_of};
use crate::world::World;
use crate::{Guest, GuestKind, NodeSpec, Version};

const ROOT_DISK: u64 = 100 << 30;

pub(super) fn routes(table: &mut Table) {
    let types = "bridge|bond|eth|alias|vlan|OVSBridge|OVSBond|OVSPort|OVSIntPort|any_bridge|any_local_bridge";
    let newer = "bridge|bond|eth|alias|vlan|fabric|OVSBridge|OVSBond|OVSPort|OVSIntPort|vnet|any_bridge|\
                 any_local_bridge|include_sdn";
    table.add("GET /nodes", list);
    table
        .add("GET /nodes/{node}/status", status)
        .needs("/nodes/{node}", &["Sys.Audit"]);
    table.add("GET /nodes/{node}/network", network).params(&[
        one_of("type", types).before(9, 0),
        one_of("type", newer).since(9, 0),
    ]);
    table
        .add("GET /nodes/{node}/qemu", |call| {
            guests(call, GuestKind::Qemu)
        })
        .protected()
        .params(&[boolean("full")]);
    table
        .add("GET /nodes/{node}/lxc", |call| guests(call, GuestKind::Lxc))
        .protected();
}

fn uptime(call: &Context) -> u64 {
    86_400 + call.sim.began.elapsed().as_secs()
}

/// A node's row in `/nodes` and `/cluster/resources`.
/// A sixteenth for the node itself, and all that its running guests may take.
fn used_memory(world: &World, node: &NodeSpec) -> u64 {
    let running = world
        .guests
        .values()
        .filter(|guest| guest.running && guest.node == node.name);
    running
        .map(Guest::memory_bytes)
        .fold(node.memory_gib << 26, u64::saturating_add)
        .min(node.memory_gib << 30)
}

pub(super) fn row(call: &Context, node: &NodeSpec) -> Value {
    let status = match (node.online, node.just_started) {
        (false, _) => "offline",
        (true, true) => "unknown",
        (true, false) => "online",
    };
    let mut row = json!({ "id": format!("node/{}", node.name), "type": "node", "node": node.name, "status": status });
    if status == "online" {
        (row["level"], row["uptime"]) = (json!(""), json!(uptime(call)));
        if call.allows(&format!("/nodes/{}", node.name), &["Sys.Audit"]) {
            (row["maxcpu"], row["cpu"]) = (json!(node.cpus), json!(0.02));
            (row["maxmem"], row["mem"]) = (
                json!(node.memory_gib << 30),
                json!(used_memory(&call.sim.world(), node)),
            );
            (row["maxdisk"], row["disk"]) = (json!(ROOT_DISK), json!(ROOT_DISK / 20));
        }
    }
    row
}

async fn list(call: Call) -> Outcome<Vec<Value>> {
    drop(call.sim.world_mut());
    let world = call.sim.world();
    let rows = world.nodes.iter().map(|(name, node)| {
        let mut row = row(&call, &node.spec);
        row["ssl_fingerprint"] =
            json!(call.sim.daemons.get(name).map(|daemon| &daemon.fingerprint));
        row
    });
    Ok(call.sim.shuffled(rows.collect()))
}

async fn status(call: Call) -> Outcome<Value> {
    let world = call.sim.world();
    let node = world.node(&call.node)?;
    let (memory, used) = (node.memory_gib << 30, used_memory(&world, node));
    let free = ROOT_DISK - ROOT_DISK / 20;
    Ok(json!({
        "pveversion": format!("pve-manager/{}/00000000", world.version.full()),
        "kversion": "Linux (simulated)",
        "uptime": uptime(&call), "cpu": 0.02, "wait": 0, "idle": 0, "loadavg": ["0.20", "0.20", "0.20"],
        "cpuinfo": { "cpus": node.cpus, "cores": node.cpus, "sockets": 1, "model": "simulated", "hvm": "1" },
        "memory": { "total": memory, "used": used, "free": memory - used },
        "swap": { "total": 0, "used": 0, "free": 0 },
        "rootfs": { "total": ROOT_DISK, "used": ROOT_DISK - free, "free": free, "avail": free },
    }))
}

async fn network(call: Call) -> Outcome<Data> {
    let world = call.sim.world();
    let node = world.node(&call.node)?;
    let interface = |name: &str, kind: &str| json!({ "iface": name, "type": kind, "active": 1, "autostart": 1, "method": "manual", "families": ["inet"] });
    let mut all = vec![interface("eno1", "eth")];
    for (index, bridge) in node.bridges.iter().enumerate() {
        let mut row = interface(bridge, "bridge");
        row["bridge_ports"] = if node.isolated_bridges.contains(bridge) {
            json!("")
        } else {
            json!(format!("eno{}", index + 1))
        };
        if let (0, Some(address)) = (index, &node.address) {
            row["method"] = json!("static");
            (row["address"], row["netmask"], row["cidr"]) =
                (json!(address), json!("24"), json!(format!("{address}/24")));
        }
        // From 8.0 a bridge that the caller may not use is left out, silently.
        let path = format!("/sdn/zones/localnetwork/{bridge}");
        if !call.sim.since(8, 0) || call.allows(&path, &["SDN.Audit", "SDN.Use"]) {
            all.push(row);
        }
    }
    all.extend(
        node.staged_bridges
            .iter()
            .map(|name| json!({ "iface": name, "type": "bridge" })),
    );
    let wanted = call.get("type").map(|kind| {
        if kind.starts_with("any_") {
            "bridge"
        } else {
            kind
        }
    });
    all.retain(|row| wanted.is_none_or(|kind| kind == "include_sdn" || row["type"] == kind));
    if matches!(call.get("type"), Some("any_bridge" | "include_sdn")) {
        let vnets = world
            .objects
            .get("sdn/bridges", &call.node)
            .into_iter()
            .flatten();
        let usable = vnets.filter(|(vnet, zone)| {
            call.allows(
                &format!("/sdn/zones/{zone}/{vnet}"),
                &["SDN.Audit", "SDN.Use"],
            )
        });
        all.extend(usable.map(|(vnet, _)| json!({ "iface": vnet, "type": "vnet", "active": "1" })));
    }
    let all = call.sim.shuffled(all);
    let changes: String = node
        .staged_bridges
        .iter()
        .map(|name| format!("+iface {name} inet manual\n"))
        .collect();
    Ok(if changes.is_empty() {
        all.into()
    } else {
        Data::Staged(all, changes)
    })
}

/// A guest has another process after each boot, and on each node that it migrates to.
fn pid(guest: &Guest) -> u32 {
    let on_node: u32 = guest.node.bytes().map(u32::from).sum();
    on_node * 1000 + guest.vmid % 1_000_000 + guest.boots.len() as u32
}

/// What a node's guest list and `status/current` have in common.
pub(super) fn live_row(guest: &Guest, version: Version) -> Value {
    let memory = guest.memory_bytes();
    let mut row = json!({
        "vmid": guest.vmid, "name": guest.display_name(), "status": guest.status(), "uptime": guest.uptime(),
        "cpus": guest.cpus(), "cpu": 0, "maxmem": memory, "mem": if guest.running { memory / 4 } else { 0 },
        "maxdisk": guest.boot_disk_size(), "disk": 0, "netin": 0, "netout": 0,
    });
    let optional = [
        ("lock", guest.lock().map(Value::from)),
        ("tags", guest.config.get("tags").map(Value::from)),
        ("template", guest.is_template().then(|| json!(1))),
        ("pid", guest.running.then(|| json!(pid(guest)))),
        ("type", (guest.kind == GuestKind::Lxc).then(|| json!("lxc"))),
        (
            "memhost",
            (version >= Version(9, 0) && guest.kind == GuestKind::Qemu).then(|| json!(0)),
        ),
    ];
    for (key, value) in optional {
        if let Some(value) = value {
            row[key] = value;
        }
    }
    // Containers' VMIDs were strings in this list until 8.1.
    if guest.kind == GuestKind::Lxc && version < Version(8, 1) {
        row["vmid"] = json!(guest.vmid.to_string());
    }
    row
}

async fn guests(call: Call, kind: GuestKind) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let here = world
        .guests
        .values()
        .filter(|guest| guest.kind == kind && guest.node == call.node);
    let visible = here.filter(|guest| call.allows(&format!("/vms/{}", guest.vmid), &["VM.Audit"]));
    let row = if call.flag("full") {
        full_row
    } else {
        live_row
    };
    let rows = visible.map(|guest| row(guest, world.version));
    Ok(call.sim.shuffled(rows.collect()))
}

/// As [`live_row`], with what a VM's QEMU process says of itself (qemu-server, `vmstatus` with `$full`).
pub(super) fn full_row(guest: &Guest, version: Version) -> Value {
    let mut row = live_row(guest, version);
    if guest.kind == GuestKind::Qemu {
        row["qmpstatus"] = json!(if guest.paused {
            "paused"
        } else {
            guest.status()
        });
        // To back up a stopped VM, PVE starts a QEMU process that stays paused before its first instruction.
        if !guest.running && guest.lock() == Some("backup") {
            (row["status"], row["qmpstatus"]) = (json!("running"), json!("prelaunch"));
            row["pid"] = json!(9_000);
        }
    }
    row
}
