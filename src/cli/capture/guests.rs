//! Guests and templates, with their settings cleaned of secrets.

use futures_util::{StreamExt, TryStreamExt, stream};
use pvbook_pve::props::Props;
use pvbook_pve::{Client, Error, flag, number, segment, text};
use pvbook_sim::{Cluster, Config, GuestKind, GuestSpec};
use serde_json::Value;

use super::{items, list, optional};

/// Passwords, free text that is handed to a program, and bookkeeping that the simulator does itself.
const DROPPED: [&str; 8] = [
    "cipassword",
    "args",
    "env",
    "entrypoint",
    "lxc",
    "digest",
    "parent",
    "vmstate",
];

pub(super) async fn capture(
    client: &Client,
    resources: &[Value],
    keep_descriptions: bool,
    cluster: &mut Cluster,
) -> Result<(), Error> {
    let entries = resources
        .iter()
        .filter(|entry| entry["type"] == "qemu" || entry["type"] == "lxc");
    let is_up = |entry: &Value| {
        cluster
            .nodes
            .iter()
            .any(|node| node.online && entry["node"] == node.name)
    };
    let reads =
        stream::iter(entries).map(|entry| guest(client, entry, is_up(entry), keep_descriptions));
    let found: Vec<Option<GuestSpec>> = reads.buffered(32).try_collect().await?;
    let mut guests: Vec<GuestSpec> = found.into_iter().flatten().collect();

    if resources.iter().any(|entry| entry["hastate"].is_string()) {
        for resource in items(&optional(client, "/cluster/ha/resources").await?) {
            let vmid = resource["sid"]
                .as_str()
                .and_then(|sid| sid.rsplit(':').next()?.parse().ok());
            let state = resource["state"]
                .as_str()
                .filter(|state| *state != "enabled")
                .unwrap_or("started");
            if let Some(guest) = guests.iter_mut().find(|guest| Some(guest.vmid) == vmid) {
                guest.ha = serde_json::from_value(state.into()).ok();
            }
        }
    }
    let (templates, guests) = guests
        .into_iter()
        .partition(|guest| guest.config.get("template") == Some("1"));
    cluster.templates = Some(templates);
    cluster.guests = guests;
    Ok(())
}

/// `None` for one that went away meanwhile.
async fn guest(
    client: &Client,
    entry: &Value,
    up: bool,
    keep_descriptions: bool,
) -> Result<Option<GuestSpec>, Error> {
    let Some(vmid) = number(&entry["vmid"]).and_then(|vmid| vmid.try_into().ok()) else {
        return Ok(None);
    };
    let (kind, api) = if entry["type"] == "lxc" {
        (GuestKind::Lxc, "lxc")
    } else {
        (GuestKind::Qemu, "qemu")
    };
    let mut guest = GuestSpec {
        vmid,
        kind,
        node: text(&entry["node"]),
        pool: text(&entry["pool"]),
        ..GuestSpec::default()
    };
    if !up {
        guest.name = text(&entry["name"]);
        if flag(&entry["template"]) {
            guest.config.set("template", "1");
        }
        return Ok(Some(guest));
    }
    let path = format!(
        "/nodes/{}/{api}/{vmid}",
        segment(entry["node"].as_str().unwrap_or_default())
    );
    let read = async {
        for row in list(client, &format!("{path}/pending")).await? {
            let key = row["key"].as_str().unwrap_or_default();
            keep(&mut guest.config, key, &row["value"], keep_descriptions);
            keep(&mut guest.pending, key, &row["pending"], keep_descriptions);
        }
        // The resource list's status lags, and a guest that has just started has none there.
        guest.running =
            optional(client, &format!("{path}/status/current")).await?["status"] == "running";
        let mut snapshots = list(client, &format!("{path}/snapshot")).await?;
        snapshots.sort_by_key(|snapshot| number(&snapshot["snaptime"]));
        guest.snapshots = snapshots
            .iter()
            .filter_map(|snapshot| text(&snapshot["name"]))
            .collect();
        guest.snapshots.retain(|name| name != "current");
        Ok::<(), Error>(())
    };
    match read.await {
        Err(error) if error.is_missing_guest() => Ok(None),
        result => result.map(|()| Some(guest)),
    }
}

fn keep(config: &mut Config, key: &str, value: &Value, keep_descriptions: bool) {
    if DROPPED.contains(&key) {
        return;
    }
    let Some(value) = text(value) else {
        return;
    };
    let cleaned = match key {
        // Without pvbook's own marker the twin's guests would look unfinished.
        "description" if !keep_descriptions => value
            .lines()
            .filter(|line| is_marker(line))
            .collect::<Vec<_>>()
            .join("\n"),
        // Its other fields are a common way to hand a guest a token.
        "smbios1" => {
            let uuid = Props::parse(key, &value)
                .ok()
                .and_then(|smbios| Some(format!("uuid={}", smbios.get("uuid")?)));
            uuid.unwrap_or_default()
        }
        _ => value,
    };
    if !cleaned.is_empty() {
        config.set(key, cleaned);
    }
}

fn is_marker(line: &str) -> bool {
    line.starts_with("[//]: # (pvbook ")
}
