//! SDN zones, vnets and subnets. Edits are pending until they are applied; then each node reloads by itself.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};

use super::section::{
    DELETE, DIGEST, PLAIN, Section, create, delete, index, read, sort_list, typed, update,
};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Outcome, die, reject};
use crate::schema::{array, boolean, formats, int, list, one_of, pattern, text};
use crate::world::World;
use crate::world::property::{self, split_list};

const ALLOCATE: &[&str] = &["SDN.Allocate"];
const SEE: &[&str] = &["SDN.Audit", "SDN.Allocate"];
const ID: &str = "[A-Za-z][A-Za-z0-9]{1,7}";

pub(super) fn routes(table: &mut Table) {
    let (views, lock, edit) = (
        boolean("pending|running"),
        text("lock-token").since(9, 0),
        [DELETE, DIGEST],
    );
    let kind = one_of("type", "evpn|faucet|qinq|simple|vlan|vxlan");
    let zone = [
        pattern("zone", ID).required(),
        list("nodes|exitnodes", formats::node),
        int("mtu|tag|dp-id|vrf-vxlan"),
        int("vxlan-port").since(8, 0),
        boolean(
            "advertise-subnets|bridge-disable-mac-learning|disable-arp-nd-suppression|exitnodes-local-routing",
        ),
        text("bridge|controller|dns|dnszone|exitnodes-primary|ipam|mac|peers|reversedns|rt-import"),
        one_of("vlan-protocol", "802.1q|802.1ad"),
        one_of("dhcp", "dnsmasq").since(8, 1),
        text("fabric").since(9, 0),
        lock,
    ];
    let own = "/sdn/zones/{zone}";
    table
        .add("GET /cluster/sdn/zones", |c| view(c, &ZONE))
        .params(&[views, kind]);
    table
        .add("POST /cluster/sdn/zones", |c| create(c, &ZONE))
        .needs("/sdn/zones", ALLOCATE)
        .params(&zone)
        .params(&[kind.required()]);
    table
        .add("GET /cluster/sdn/zones/{zone}", |c| view_one(c, &ZONE))
        .needs(own, ALLOCATE)
        .params(&[views]);
    table
        .add("PUT /cluster/sdn/zones/{zone}", |c| update(c, &ZONE))
        .needs(own, ALLOCATE)
        .params(&zone)
        .params(&edit);
    table
        .add("DELETE /cluster/sdn/zones/{zone}", |c| delete(c, &ZONE))
        .needs(own, ALLOCATE)
        .params(&[lock]);

    let vnet = [
        pattern("vnet", ID).required(),
        text("alias").max_length(256),
        int("tag").range(1, 16_777_215),
        boolean("vlanaware"),
        boolean("isolate-ports").since(8, 3),
        lock,
    ];
    table
        .add("GET /cluster/sdn/vnets", |c| view(c, &VNET))
        .params(&[views]);
    table
        .add("POST /cluster/sdn/vnets", |c| create(c, &VNET))
        .needs(own, ALLOCATE)
        .params(&vnet)
        .params(&[text("zone").required(), one_of("type", "vnet")]);
    table
        .add("GET /cluster/sdn/vnets/{vnet}", |c| async move {
            zone_of(&c, SEE)?;
            view_one(c, &VNET).await
        })
        .params(&[views]);
    table
        .add("PUT /cluster/sdn/vnets/{vnet}", |c| update(c, &VNET))
        .params(&vnet)
        .params(&[text("zone"), DELETE, DIGEST]);
    table
        .add("DELETE /cluster/sdn/vnets/{vnet}", |c| delete(c, &VNET))
        .params(&[lock]);

    let subnet = [
        text("subnet").required(),
        text("dnszoneprefix|gateway"),
        boolean("snat"),
        text("dhcp-dns-server").since(8, 1),
        array("dhcp-range").since(8, 1),
        lock,
    ];
    table
        .add("GET /cluster/sdn/vnets/{vnet}/subnets", subnets)
        .params(&[views]);
    table
        .add("POST /cluster/sdn/vnets/{vnet}/subnets", |c| {
            create(c, &SUBNET)
        })
        .params(&subnet)
        .params(&[one_of("type", "subnet").required()]);
    table
        .add("PUT /cluster/sdn/vnets/{vnet}/subnets/{subnet}", |c| {
            update(c, &SUBNET)
        })
        .params(&subnet)
        .params(&edit);
    table
        .add("DELETE /cluster/sdn/vnets/{vnet}/subnets/{subnet}", |c| {
            delete(c, &SUBNET)
        })
        .params(&[lock]);

    table
        .add("GET /cluster/sdn/controllers", |c| view(c, &CONTROLLER))
        .params(&[views, text("type")]);
    // No fabric can be made, so both lists are empty.
    table
        .add("GET /cluster/sdn/fabrics/all", |_| async {
            Ok(json!({ "fabrics": [], "nodes": [] }))
        })
        .since(9, 0)
        .params(&[views]);
    table
        .add("PUT /cluster/sdn", apply)
        .needs("/sdn", ALLOCATE)
        .params(&[lock, boolean("release-lock").since(9, 0)]);
    table.add("GET /nodes/{node}/sdn/zones", status).protected();
}

/// None can be made, so the list is empty.
static CONTROLLER: Section = Section {
    file: "sdn/controllers",
    key: "controller",
    ..PLAIN
};

static ZONE: Section = Section {
    file: "sdn/zones",
    key: "zone",
    options: |kind| match kind {
        "simple" => Some("nodes mtu dns reversedns dnszone ipam dhcp"),
        "vlan" => Some("nodes mtu dns reversedns dnszone ipam bridge* bridge-disable-mac-learning"),
        "qinq" => Some("nodes mtu dns reversedns dnszone ipam bridge* tag* vlan-protocol"),
        "vxlan" => Some("nodes mtu dns reversedns dnszone ipam peers* vxlan-port"),
        _ => None,
    },
    numbers: "mtu tag vxlan-port vrf-vxlan",
    exists: "sdn zone object ID '{}' already defined",
    missing: "sdn '{}' does not exist",
    failed: [
        "create sdn zone object",
        "update sdn zone object",
        "delete sdn zone object",
    ],
    visible: |call, id, _| call.allows(&format!("/sdn/zones/{id}"), SEE),
    store: |call, id, zone| {
        let Some(zone) = zone else {
            let vnets = VNET.entries(&call.sim.world());
            let user = vnets.iter().find(|(_, vnet)| vnet.get("zone") == Some(id));
            return user.map_or(Ok(()), |(vnet, _)| {
                die(format!("zone {id} is used by vnet {vnet}"))
            });
        };
        sort_list(zone, "nodes");
        zone.get("controller")
            .map_or(Ok(()), |name| die(format!("controller {name} don't exist")))
    },
    ..PLAIN
};

static VNET: Section = Section {
    file: "sdn/vnets",
    key: "vnet",
    kind: Some("vnet"),
    options: |_| Some("zone* tag alias vlanaware isolate-ports"),
    numbers: "tag vlanaware isolate-ports",
    exists: "sdn vnet object ID '{}' already defined",
    missing: "sdn vnet '{}' does not exist",
    failed: [
        "create sdn vnet object",
        "update sdn vnet object",
        "delete sdn vnet object",
    ],
    visible: |call, id, vnet| {
        call.allows(
            &format!("/sdn/zones/{}/{id}", vnet.get("zone").unwrap_or_default()),
            SEE,
        )
    },
    store: store_vnet,
    ..PLAIN
};

/// The zone of the vnet in the path, if the caller has one of these privileges on that vnet.
fn zone_of(call: &Context, any_of: &[&str]) -> Outcome<String> {
    let vnet = call.text("vnet");
    let zone = VNET.find(call, vnet)?.remove("zone").unwrap_or_default();
    call.require(&format!("/sdn/zones/{zone}/{vnet}"), any_of)
        .map(|()| zone)
}

fn store_vnet(call: &Context, id: &str, vnet: Option<&mut Config>) -> Outcome {
    let old_zone = if VNET.find(call, id).is_ok() {
        Some(zone_of(call, ALLOCATE)?)
    } else {
        None
    };
    let world = call.sim.world();
    let has_subnets = world
        .objects
        .entries(SUBNET.file)
        .any(|(_, subnet)| subnet.get("vnet") == Some(id));
    let Some(vnet) = vnet else {
        return if has_subnets {
            reject("vnet", "Can't delete vnet if subnets exists")
        } else {
            Ok(())
        };
    };
    let (zone, tag) = (vnet.get("zone"), vnet.get("tag"));
    if has_subnets && old_zone.as_deref() != zone {
        return reject("zone", "can't change zone if subnets exist");
    }
    let zone_type = |zone: Option<&str>| world.objects.get(ZONE.file, zone?)?.get("type");
    let own_type = ZONE
        .find(call, zone.unwrap_or_default())?
        .remove("type")
        .unwrap_or_default();
    let twin = world.objects.entries(VNET.file).find(|(other_id, other)| {
        let competes = match own_type.as_str() {
            "vxlan" => zone_type(other.get("zone")) == Some("vxlan"),
            _ => other.get("zone") == zone,
        };
        *other_id != id && competes && other.get("tag") == tag
    });
    let is_too_high = tag.is_some_and(|tag| tag.parse().is_ok_and(|tag: u32| tag > 4096));
    // As each zone's `vnet_update_hook`, in pve-network's Network/SDN/Zones.
    match (own_type.as_str(), tag, twin) {
        ("simple", Some(_), _) => reject("tag", "vlan tag is not allowed on simple zone"),
        ("vlan" | "vxlan", None, _) => reject("tag", format!("missing {own_type} tag")),
        ("vlan" | "qinq", ..) if is_too_high => reject("tag", "vlan tag max value is 4096"),
        ("qinq", None, Some((other, _))) => {
            let zone = zone.unwrap_or_default();
            reject(
                "tag",
                format!("tag-less vnet already exists in zone {zone} vnet {other}"),
            )
        }
        (_, Some(tag), Some((other, _))) => {
            reject("tag", format!("tag {tag} already exist in vnet {other}"))
        }
        _ if has_subnets && vnet.flag("vlanaware") => {
            reject("vlanaware", "vlanaware vnet is not compatible with subnets")
        }
        _ => Ok(()),
    }
}

static SUBNET: Section = Section {
    file: "sdn/subnets",
    key: "subnet",
    id: Some(|call| {
        let (zone, given) = (zone_of(call, ALLOCATE)?, call.text("subnet"));
        Ok(if given.contains('/') {
            format!("{zone}-{}", given.replace('/', "-"))
        } else {
            given.to_owned()
        })
    }),
    options: |_| Some("vnet* gateway snat dnszoneprefix dhcp-range dhcp-dns-server"),
    numbers: "snat",
    exists: "sdn subnet object ID '{}' already defined",
    missing: "sdn subnet '{}' does not exist",
    failed: [
        "create sdn subnet object",
        "update sdn subnet object",
        "delete sdn subnet object",
    ],
    visible: |call, _, subnet| subnet.get("vnet") == call.get("vnet"),
    show: |call, id, row| {
        if let [zone, network, mask] = id.split('-').collect::<Vec<_>>()[..] {
            (row["zone"], row["network"], row["mask"]) = (json!(zone), json!(network), json!(mask));
            (row["id"], row["cidr"]) = (json!(id), json!(format!("{network}/{mask}")));
        }
        if call.sim.since(8, 1) {
            let ranges = row
                .get("dhcp-range")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .split_terminator('\0');
            row["dhcp-range"] = ranges
                .map(|range| typed(&property::parse(range, ""), ""))
                .collect();
        }
    },
    store: |call, _, subnet| {
        if subnet.is_some() && VNET.find(call, call.text("vnet"))?.flag("vlanaware") {
            reject("vnet", "you can't add a subnet on a vlanaware vnet")
        } else {
            Ok(())
        }
    },
    ..PLAIN
};

async fn subnets(call: Call) -> Outcome<Vec<Value>> {
    zone_of(&call, SEE)?;
    view(call, &SUBNET).await
}

fn running(section: &Section) -> String {
    format!("running/{}", section.file)
}

/// What is configured; or what was applied; or, under `pending`, that and how the two differ.
async fn view(call: Call, section: &Section) -> Outcome<Vec<Value>> {
    if !call.flag("pending") && !call.flag("running") {
        return index(call, section).await;
    }
    let (world, running) = (call.sim.world(), running(section));
    let wanted = if call.flag("pending") {
        section.file
    } else {
        &running
    };
    let ids = world
        .objects
        .entries(&running)
        .chain(world.objects.entries(wanted))
        .map(|(id, _)| id);
    let rows = ids.collect::<BTreeSet<_>>().into_iter().filter_map(|id| {
        let (old, new) = (
            world.objects.get(&running, id),
            world.objects.get(wanted, id),
        );
        let either = old
            .or(new)
            .filter(|config| (section.visible)(&call, id, config))?;
        let mut shown = either.clone();
        shown.retain(|key, _| old.is_some() || matches!(key, "type" | "vnet"));
        let mut row = section.row(&call, id, &shown, None);
        if old != new {
            let mut changes = new.cloned().unwrap_or_default();
            changes.retain(|key, value| shown.get(key) != Some(value));
            let unset = shown
                .iter()
                .filter(|(key, _)| new.is_some_and(|new| !new.has(key)));
            for (key, _) in unset {
                changes.set(key, "deleted");
            }
            row["pending"] = typed(&changes, section.numbers);
            row["state"] = json!(old.map_or("new", |_| new.map_or("deleted", |_| "changed")));
        }
        Some(row)
    });
    Ok(rows.collect())
}

/// One zone or vnet, as [`view`] lists it.
async fn view_one(call: Call, section: &Section) -> Outcome<Value> {
    if !call.flag("pending") && !call.flag("running") {
        return read(call, section).await;
    }
    let id = call.text(section.key).to_owned();
    let mut rows = view(call, section).await?.into_iter();
    rows.find(|row| row[section.key] == id)
        .ok_or_else(|| section.absent(&id))
}

fn zones_on<'a>(world: &'a World, node: &'a str) -> impl Iterator<Item = &'a String> {
    let here = move |zone: &Config| {
        zone.get("nodes")
            .is_none_or(|nodes| split_list(nodes).any(|own| own == node))
    };
    world
        .objects
        .entries("running/sdn/zones")
        .filter(move |(_, zone)| here(zone))
        .map(|(id, _)| id)
}

/// The commit comes before the task, and the task does not wait for the nodes' reloads.
async fn apply(call: Call) -> Outcome<String> {
    {
        let mut world = call.sim.world_mut();
        world.check_quorum()?;
        for section in [&ZONE, &VNET, &SUBNET] {
            *world.objects.file(&running(section)) = section.entries(&world);
        }
        world.objects.file("sdn/versions").clear();
    }
    call.fork("reloadnetworkall", "", async |call, job| {
        job.work(call.sim.durations.config).await?;
        let sim = Rc::clone(&call.sim);
        call.sim.in_background(Box::pin(async move {
            sim.sleep(sim.durations.start).await;
            let mut world = sim.world_mut();
            let online: Vec<_> = world
                .nodes
                .keys()
                .filter(|node| world.is_online(node))
                .cloned()
                .collect();
            for node in online {
                // A reload first puts the node's own staged configuration in place (pve-manager, `API2/Network.pm`).
                if let Some(reloaded) = world.nodes.get_mut(&node) {
                    let spec = &mut reloaded.spec;
                    spec.bridges.append(&mut spec.staged_bridges);
                }
                let vnets = world.objects.entries("running/sdn/vnets");
                let vnets = vnets.filter_map(|(id, vnet)| Some((id.as_str(), vnet.get("zone")?)));
                let bridges: Config = vnets
                    .filter(|(_, zone)| zones_on(&world, &node).any(|own| own == zone))
                    .collect();
                world
                    .objects
                    .file("sdn/bridges")
                    .insert(node.clone(), bridges);
                world
                    .objects
                    .file("sdn/versions")
                    .insert(node, Config::default());
            }
        }));
        Ok(())
    })
}

async fn status(call: Call) -> Outcome<Vec<Value>> {
    let world = call.sim.world();
    let status = if world.objects.get("sdn/versions", &call.node).is_some() {
        "available"
    } else {
        "pending"
    };
    let visible =
        zones_on(&world, &call.node).filter(|zone| call.allows(&format!("/sdn/zones/{zone}"), SEE));
    Ok(visible
        .map(|zone| json!({ "zone": zone, "status": status }))
        .collect())
}
