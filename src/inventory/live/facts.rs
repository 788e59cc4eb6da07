//! `want_facts`: a guest's configuration, snapshots and addresses, shaped as community.proxmox shapes them so
//! that existing `compose` expressions work.

use pvbook_pve::props::Props;
use pvbook_pve::{Client, Error, Request, flag, segment, tags, text};
use serde_json::{Map, Value, json};

use crate::inventory::listing::{Guest, UNKNOWN};

/// The facts by name, without the prefix.
pub(super) async fn read(client: &Client, guest: &Guest) -> Result<Map<String, Value>, Error> {
    let mut facts = Map::from_iter([("status".to_owned(), json!(guest.status))]);
    if guest.status == UNKNOWN {
        return Ok(facts);
    }
    match gather(client, guest, &mut facts).await {
        // It was destroyed or moved after it was listed.
        Err(error) if error.is_missing_guest() => Ok(facts),
        result => result.map(|()| facts),
    }
}

async fn gather(
    client: &Client,
    guest: &Guest,
    facts: &mut Map<String, Value>,
) -> Result<(), Error> {
    let path = format!(
        "/nodes/{}/{}/{}",
        segment(&guest.node),
        guest.kind,
        guest.vmid
    );
    let get = |leaf: &str| Request::get(format!("{path}/{leaf}"));
    let running = guest.status == "running";
    if guest.kind == "qemu" {
        let status = if running {
            client.read(&get("status/current")).await?
        } else {
            Value::Null
        };
        facts.insert(
            "qmpstatus".into(),
            json!(status["qmpstatus"].as_str().unwrap_or(&guest.status)),
        );
    }
    let config = client.read(&get("config")).await?;
    for (key, value) in config.as_object().into_iter().flatten() {
        facts.insert(key.clone(), shape(key, value));
    }
    if !guest.tags.is_empty() {
        let written = config["tags"].as_str().unwrap_or_default();
        facts.insert("tags_parsed".into(), tags::split(written).collect());
    }
    let snapshots = client.read(&get("snapshot")).await?;
    let names = items(&snapshots)
        .map(|snapshot| snapshot["name"].clone())
        .filter(|name| name != "current");
    facts.insert("snapshots".into(), names.collect());

    // A guest that does not answer simply has no addresses.
    let (name, interfaces): (_, Vec<Value>) = if running && guest.kind == "lxc" {
        let reply = client.send(&get("interfaces")).await.unwrap_or_default();
        (
            "lxc_interfaces",
            items(&reply).map(container_interface).collect(),
        )
    } else if running && has_agent(&config) {
        let reply = client
            .send(&get("agent/network-get-interfaces"))
            .await
            .unwrap_or_default();
        (
            "agent_interfaces",
            items(&reply["result"]).map(agent_interface).collect(),
        )
    } else {
        return Ok(());
    };
    if !interfaces.is_empty() {
        facts.insert(name.into(), interfaces.into());
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn has_agent(config: &Value) -> bool {
    Props::from_json("agent", &config["agent"])
        .is_ok_and(|agent| flag(&json!(agent.get("enabled"))))
}

/// A value that is all `name=value` parts becomes a map. A disk's volume is its `disk_image`.
fn shape(key: &str, value: &Value) -> Value {
    if key == "lxc" {
        let pair = |pair: &Value| {
            Some((
                pair[0].as_str()?.trim_start_matches("lxc.").to_owned(),
                pair[1].clone(),
            ))
        };
        return Value::Object(items(value).filter_map(pair).collect());
    }
    let written = match value.as_str() {
        Some(text) if key != "description" => text,
        _ => return value.clone(),
    };
    let is_disk = ["rootfs", "virtio", "sata", "ide", "scsi"]
        .iter()
        .any(|stem| key.starts_with(stem));
    let whole = if is_disk {
        format!("disk_image={written}")
    } else {
        written.to_owned()
    };
    let parts = whole.split(',').map(|part| {
        part.split_once('=')
            .map(|(name, value)| (name.to_owned(), json!(value)))
    });
    parts
        .collect::<Option<Map<_, _>>>()
        .map_or_else(|| json!(whole), Value::Object)
}

fn container_interface(interface: &Value) -> Value {
    let known = ["name", "hwaddr", "inet", "inet6"].into_iter();
    Value::Object(
        known
            .filter_map(|key| Some((key.to_owned(), interface.get(key)?.clone())))
            .collect(),
    )
}

fn agent_interface(interface: &Value) -> Value {
    let address = |entry: &Value| {
        Some(format!(
            "{}/{}",
            text(&entry["ip-address"])?,
            text(&entry["prefix"])?
        ))
    };
    json!({
        "name": interface["name"],
        "mac-address": interface["hardware-address"].as_str().unwrap_or_default(),
        "ip-addresses": items(&interface["ip-addresses"]).filter_map(address).collect::<Vec<_>>(),
    })
}
