//! The cluster as a whole: version, membership, resources and VMIDs.

use serde_json::{Value, json};

use super::call::Call;
use super::route::{Data, Table};
use super::{nodes, storage};
use crate::Guest;
use crate::error::{Outcome, die, reject};
use crate::schema::{one_of, vmid};
use crate::world::World;

pub(super) fn routes(table: &mut Table) {
    table.add("GET /version", version);
    table.add("GET /nodes/{node}/version", version);
    table
        .add("GET /cluster/status", status)
        .needs("/", &["Sys.Audit"])
        .protected();
    table
        .add("GET /cluster/resources", resources)
        .params(&[one_of("type", "vm|storage|node|sdn")]);
    table
        .add("GET /cluster/nextid", next_id)
        .params(&[vmid("vmid")]);
}

async fn version(call: Call) -> Outcome<Value> {
    let version = call.sim.version;
    Ok(json!({ "version": version.full(), "release": version.to_string(), "repoid": "00000000" }))
}

async fn status(call: Call) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let count = world.nodes.len();
    let quorate = u8::from(world.is_quorate());
    let cluster = json!({
        "id": "cluster", "type": "cluster", "name": world.name, "nodes": count, "version": count, "quorate": quorate,
    });
    let nodes = world.nodes.iter().enumerate().map(|(index, (name, node))| {
        json!({
            "id": format!("node/{name}"), "type": "node", "name": name, "ip": node.spec.address, "level": "",
            "nodeid": if count > 1 { index + 1 } else { 0 },
            "online": u8::from(node.spec.online), "local": u8::from(*name == call.node),
        })
    });
    Ok((count > 1)
        .then_some(cluster)
        .into_iter()
        .chain(call.sim.shuffled(nodes.collect()))
        .collect())
}

/// A guest's row. Its id, node, lock, tags and pool are live; the rest is as last reported.
pub(super) fn guest_row(world: &World, guest: &Guest) -> String {
    let (kind, vmid, node) = (guest.kind.as_str(), guest.vmid, &guest.node);
    let mut row =
        format!(r#"{{"id":"{kind}/{vmid}","type":"{kind}","vmid":{vmid},"node":"{node}","#);
    let live = [
        ("lock", guest.lock()),
        ("tags", guest.config.get("tags")),
        ("pool", guest.pool.as_deref()),
        ("hastate", guest.ha.map(|state| state.as_str())),
    ];
    row.extend(
        live.into_iter()
            .filter_map(|(key, value)| Some(format!(r#""{key}":{},"#, Value::from(value?)))),
    );
    match world.reported(guest) {
        Some(members) => format!(r#"{row}{members},"uptime":{}}}"#, guest.uptime()),
        None => row + r#""status":"unknown"}"#,
    }
}

async fn resources(call: Call) -> Outcome<Data> {
    drop(call.sim.world_mut());
    let world = call.sim.world();
    let wanted = |kind: &str| call.get("type").is_none_or(|wanted| wanted == kind);
    let mut rows = Vec::new();
    if call.get("type").is_none() {
        let visible = world
            .pools
            .keys()
            .filter(|pool| call.allows(&format!("/pool/{pool}"), &["Pool.Audit"]));
        rows.extend(visible.map(|pool| {
            json!({ "id": format!("/pool/{pool}"), "type": "pool", "pool": pool }).to_string()
        }));
    }
    if wanted("vm") {
        let visible = |guest: &&Guest| {
            world.allows(&call.caller, &format!("/vms/{}", guest.vmid), "VM.Audit")
        };
        rows.extend(
            world
                .guests
                .values()
                .filter(visible)
                .map(|guest| guest_row(&world, guest)),
        );
    }
    if wanted("node") {
        rows.extend(
            world
                .nodes
                .values()
                .map(|node| nodes::row(&call, &node.spec).to_string()),
        );
    }
    for spec in world
        .storages
        .values()
        .filter(|spec| wanted("storage") && !spec.disabled)
    {
        if call.allows(&format!("/storage/{}", spec.name), &["Datastore.Audit"]) {
            let nodes = world.nodes.keys().filter(|node| spec.is_on(node));
            rows.extend(nodes.map(|node| storage::resource_row(&world, node, spec).to_string()));
        }
    }
    Ok(Data::Rendered(format!("[{}]", rows.join(","))))
}

async fn next_id(call: Call) -> Outcome<String> {
    let world = call.sim.world();
    if call.get("vmid").is_some() {
        let vmid = call.vmid();
        return if world.guests.contains_key(&vmid) {
            reject("vmid", format!("VM {vmid} already exists"))
        } else {
            Ok(vmid.to_string())
        };
    }
    let (lower, upper) = (
        world.datacenter.next_id_lower,
        world.datacenter.next_id_upper,
    );
    match (lower..upper).find(|vmid| !world.guests.contains_key(vmid)) {
        Some(free) => Ok(free.to_string()),
        None => die(format!(
            "unable to get any free VMID in range [{lower}, {upper}]"
        )),
    }
}
