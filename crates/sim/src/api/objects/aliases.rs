//! Firewall aliases, of the cluster and of guests. Their names are compared without regard to case.
//!
//! No endpoint is forwarded to the node in its path, and none looks for the guest (pve-firewall,
//! API2/Firewall/Aliases.pm). Each write runs under a lock of the whole cluster, so the handlers here never yield.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::firewall::{NAME, rights};
use super::section::{DIGEST, check_digest, digest, typed};
use crate::Config;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::schema::{formatted, pattern, text};
use crate::world::Entries;

pub(super) fn routes(table: &mut Table) {
    macro_rules! lists {
        ($($path:literal),+) => {[$([
            concat!("GET ", $path),
            concat!("POST ", $path),
            concat!("GET ", $path, "/{name}"),
            concat!("PUT ", $path, "/{name}"),
            concat!("DELETE ", $path, "/{name}"),
        ]),+]};
    }
    let name = pattern("name", NAME).required().max_length(64);
    let fields = [name, formatted("cidr", network).required(), text("comment")];
    for [list, post, get, put, delete] in lists!(
        "/cluster/firewall/aliases",
        "/nodes/{node}/qemu/{vmid}/firewall/aliases",
        "/nodes/{node}/lxc/{vmid}/firewall/aliases"
    ) {
        let (path, see, change) = rights(list);
        table.add(list, index).on_entry_node().needs(path, see);
        table
            .add(post, create)
            .on_entry_node()
            .needs(path, change)
            .params(&fields);
        table
            .add(get, read)
            .on_entry_node()
            .needs(path, see)
            .params(&[name]);
        table
            .add(put, update)
            .on_entry_node()
            .needs(path, change)
            .params(&fields)
            .params(&[pattern("rename", NAME), DIGEST]);
        table
            .add(delete, remove)
            .on_entry_node()
            .needs(path, change)
            .params(&[name, DIGEST]);
    }
}

fn network(text: &str) -> Result<(), String> {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "0"));
    if address.parse::<IpAddr>().is_ok() && prefix.parse::<u32>().is_ok() {
        Ok(())
    } else {
        Err("value does not look like a valid IP address or CIDR network\n".into())
    }
}

fn file(call: &Context) -> String {
    format!(
        "firewall/{}aliases",
        call.get("vmid")
            .map(|vmid| format!("guest/{vmid}/"))
            .unwrap_or_default()
    )
}

fn stored(call: &Context) -> Entries {
    call.sim
        .world()
        .objects
        .files
        .get(&file(call))
        .cloned()
        .unwrap_or_default()
}

fn key(call: &Context) -> String {
    call.text("name").to_lowercase()
}

fn row(alias: &Config) -> Value {
    let mut row = typed(alias, "");
    row["ipversion"] = json!(
        if alias.get("cidr").is_some_and(|cidr| cidr.contains(':')) {
            6
        } else {
            4
        }
    );
    row
}

/// A write asks for its lock before it reads anything (pve-cluster, `cfs_lock_firewall` in Cluster.pm).
fn lock(call: &Context) -> Outcome {
    if call.sim.world().is_quorate() {
        return Ok(());
    }
    let owner = call
        .get("vmid")
        .map_or("cluster".to_owned(), |vmid| format!("vm-{vmid}"));
    die(format!("cfs-lock 'firewall-{owner}' error: no quorum!"))
}

/// Replaces the whole alias with the request's.
fn put(call: &Context) -> Outcome {
    let cidr = call.text("cidr");
    let cidr = cidr.trim_end_matches(if cidr.contains(':') { "/128" } else { "/32" });
    let fields = [
        ("name", call.text("name")),
        ("cidr", cidr),
        ("comment", call.text("comment").trim()),
    ];
    let alias = fields
        .into_iter()
        .filter(|(_, value)| !matches!(*value, "" | "0"))
        .collect();
    call.sim
        .world_mut()
        .objects
        .file(&file(call))
        .insert(key(call), alias);
    Ok(())
}

async fn index(call: Call) -> Outcome<Vec<Value>> {
    let aliases = stored(&call);
    let mut rows: Vec<_> = aliases.values().map(row).collect();
    rows.iter_mut()
        .for_each(|row| row["digest"] = json!(digest(&aliases)));
    Ok(rows)
}

async fn read(call: Call) -> Outcome<Value> {
    stored(&call)
        .get(&key(&call))
        .map(row)
        .ok_or_else(|| Failure::parameter("name", "no such alias"))
}

async fn create(call: Call) -> Outcome {
    lock(&call)?;
    if stored(&call).contains_key(&key(&call)) {
        reject(
            "name",
            format!("alias '{}' already exists", call.text("name")),
        )
    } else {
        put(&call)
    }
}

async fn update(call: Call) -> Outcome {
    lock(&call)?;
    let aliases = stored(&call);
    check_digest(&call, &digest(&aliases))?;
    if !aliases.contains_key(&key(&call)) {
        return reject("name", "no such alias");
    }
    if call
        .get("rename")
        .is_some_and(|new| new.to_lowercase() != key(&call))
    {
        return Err(Failure::not_modelled("renaming an alias"));
    }
    put(&call)
}

async fn remove(call: Call) -> Outcome {
    lock(&call)?;
    check_digest(&call, &digest(&stored(&call)))?;
    let objects = &mut call.sim.world_mut().objects;
    let aliases = objects.file(&file(&call));
    aliases.remove(&key(&call));
    // PVE deletes a file that has nothing left in it (`save_vmfw_conf` in Firewall.pm).
    if aliases.is_empty() {
        objects.files.remove(&file(&call));
    }
    Ok(())
}
