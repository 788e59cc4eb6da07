//! A node's DNS, time zone and `/etc/hosts` (pve-manager, `API2/Nodes.pm`, and pve-common, `INotify.pm`).
//!
//! These files are the node's own, so writing them takes no quorum.

use std::net::IpAddr;

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::call::{Call, Context};
use super::route::Table;
use crate::Config;
use crate::error::{Outcome, die, reject};
use crate::schema::{formats, formatted, text};
use crate::world::cloudinit::DNS_FILE;
use crate::world::unix_time;

const TIME_FILE: &str = "timezone";
const HOSTS_FILE: &str = "hosts";
/// Any place in one of these counts as a time zone.
const AREAS: &str =
    "Africa America Antarctica Arctic Asia Atlantic Australia Etc Europe Indian Pacific";

pub(super) fn routes(table: &mut Table) {
    let (node, audit, modify) = ("/nodes/{node}", &["Sys.Audit"], &["Sys.Modify"]);
    table.add("GET /nodes/{node}/dns", dns).needs(node, audit);
    table
        .add("PUT /nodes/{node}/dns", set_dns)
        .needs(node, modify)
        .params(&[text("search").required(), formatted("dns1|dns2|dns3", ip)]);
    table.add("GET /nodes/{node}/time", time).needs(node, audit);
    table
        .add("PUT /nodes/{node}/time", set_timezone)
        .needs(node, modify)
        .params(&[text("timezone").required()]);
    table
        .add("GET /nodes/{node}/hosts", hosts)
        .needs("/", audit)
        .protected();
    table
        .add("POST /nodes/{node}/hosts", set_hosts)
        .needs(node, modify)
        .params(&[text("data").required(), text("digest").max_length(64)]);
}

fn ip(text: &str) -> Result<(), String> {
    match text.parse::<IpAddr>() {
        Ok(_) => Ok(()),
        Err(_) => Err("value does not look like a valid IP address".to_owned()),
    }
}

fn stored(call: &Context, file: &str, key: &str) -> Option<String> {
    let world = call.sim.world();
    Some(world.objects.get(file, &call.node)?.get(key)?.to_owned())
}

/// Replaces the node's file with those of these parameters that the request has.
fn store(call: &Context, file: &str, keys: &[&str]) -> Outcome {
    let given: Config = keys
        .iter()
        .filter_map(|key| Some((*key, call.get(key)?)))
        .collect();
    let objects = &mut call.sim.world_mut().objects;
    objects.file(file).insert(call.node.clone(), given);
    Ok(())
}

async fn dns(call: Call) -> Outcome<Value> {
    Ok(json!(call.sim.world().node_dns(&call.node)))
}

async fn set_dns(call: Call) -> Outcome {
    store(&call, DNS_FILE, &["search", "dns1", "dns2", "dns3"])
}

/// The local time is not worked out.
async fn time(call: Call) -> Outcome<Value> {
    let zone = stored(&call, TIME_FILE, "timezone").unwrap_or("UTC".to_owned());
    Ok(json!({ "timezone": zone, "time": unix_time(), "localtime": unix_time() }))
}

async fn set_timezone(call: Call) -> Outcome {
    let zone = call.text("timezone");
    let area = zone.split_once('/').map(|(area, _)| area);
    if zone != "UTC" && !AREAS.split(' ').any(|known| area == Some(known)) {
        return reject("timezone", "No such timezone");
    }
    store(&call, TIME_FILE, &["timezone"])
}

/// The file and its digest. Until it is written, it has what the installer puts there.
fn hosts_file(call: &Context) -> Outcome<(String, String)> {
    let mut installed = "127.0.0.1 localhost.localdomain localhost\n".to_owned();
    if let Some(address) = &call.sim.world().node(&call.node)?.address {
        installed += &format!("{address} {0}.example.com {0}\n", call.node);
    }
    installed += "\n# For IPv6\n::1 ip6-localhost ip6-loopback\n";
    let data = stored(call, HOSTS_FILE, "data").unwrap_or(installed);
    let digest = hex::encode(Sha1::digest(&data));
    Ok((data, digest))
}

async fn hosts(call: Call) -> Outcome<Value> {
    let (data, digest) = hosts_file(&call)?;
    Ok(json!({ "data": data, "digest": digest }))
}

async fn set_hosts(call: Call) -> Outcome {
    let (_, digest) = hosts_file(&call)?;
    if !["", &digest].contains(&call.text("digest")) {
        return die("detected modified configuration - file changed by other user? Try again.");
    }
    for line in call.text("data").lines() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        let (address, names) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if ip(address).is_err() {
            return reject("data", format!("Invalid IP '{address}'"));
        }
        if let Some(name) = names
            .split_whitespace()
            .find(|name| !formats::made_of(name, ".-"))
        {
            return reject("data", format!("Invalid Hostname '{name}'"));
        }
    }
    store(&call, HOSTS_FILE, &["data"])
}
