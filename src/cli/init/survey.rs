//! Reads what `init` needs to know of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use pvbook_converge::GuestKind;
use pvbook_pve::props::Props;
use pvbook_pve::{Client, DiskSize, Request, flag, number, segment, text};
use serde_json::Value;

use crate::cli::Failure;
use crate::cli::api::list;
use crate::report;

const READS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Cluster {
    /// Those that are online.
    pub nodes: BTreeSet<String>,
    pub storages: BTreeMap<String, Storage>,
    pub guests: Vec<Guest>,
    /// Also of the guests that are left out.
    pub vmids: BTreeSet<u64>,
    pub names: BTreeSet<String>,
}

pub struct Storage {
    pub content: String,
    pub shared: bool,
    pub nodes: BTreeSet<String>,
}

pub struct Guest {
    pub kind: GuestKind,
    pub vmid: u64,
    pub name: String,
    pub node: String,
    pub is_template: bool,
    pub config: BTreeMap<String, String>,
}

pub struct Disk<'a> {
    pub key: &'a str,
    pub storage: String,
    pub size: String,
}

impl Guest {
    /// The disks that can be resized.
    pub fn disks(&self) -> impl Iterator<Item = Disk<'_>> {
        let is_drive = |key: &str| {
            key == "rootfs" || is_numbered(key, &["scsi", "virtio", "sata", "ide", "mp"])
        };
        self.config
            .iter()
            .filter(move |(key, _)| is_drive(key))
            .filter_map(|(key, value)| {
                let drive = Props::parse(key, value)
                    .ok()
                    .filter(|drive| drive.get("media") != Some("cdrom"))?;
                let volume = drive
                    .get("file")
                    .or(drive.get("volume"))
                    .filter(|file| !file.starts_with('/'))?;
                // A container's volume of size 0 is a directory without a limit.
                let size = drive
                    .get("size")
                    .filter(|size| DiskSize::from_pve(size).is_ok_and(|size| size.bytes() > 0))?;
                Some(Disk {
                    key,
                    storage: volume.split_once(':')?.0.to_owned(),
                    size: size.to_owned(),
                })
            })
    }
}

/// Whether the key is one of these families and a number, as `net0` is.
pub fn is_numbered(key: &str, families: &[&str]) -> bool {
    let family = key.trim_end_matches(|c: char| c.is_ascii_digit());
    family != key && families.contains(&family)
}

pub async fn cluster(client: &Client) -> Result<Cluster, Failure> {
    let mut cluster = Cluster::default();
    for node in list(client, "/nodes").await? {
        let name = field(&node, "node");
        if field(&node, "status") == "online" {
            cluster.nodes.insert(name);
        } else {
            report::warn(&format!(
                "node {name} is not online, so it and its guests are left out"
            ));
        }
    }
    for node in &cluster.nodes {
        for storage in list(client, &format!("/nodes/{}/storage", segment(node))).await? {
            if ["enabled", "active"]
                .iter()
                .all(|key| storage.get(key).is_none_or(flag))
            {
                let content = field(&storage, "content");
                let shared = flag(&storage["shared"]);
                let known = cluster.storages.entry(field(&storage, "storage"));
                known
                    .or_insert(Storage {
                        content,
                        shared,
                        nodes: BTreeSet::new(),
                    })
                    .nodes
                    .insert(node.clone());
            }
        }
    }
    let mut wanted = Vec::new();
    for guest in list(client, "/cluster/resources").await? {
        let Some(vmid) = number(&guest["vmid"]) else {
            continue;
        };
        cluster.vmids.insert(vmid);
        cluster.names.insert(field(&guest, "name"));
        let kind = if field(&guest, "type") == "lxc" {
            GuestKind::Container
        } else {
            GuestKind::Vm
        };
        if cluster.nodes.contains(&field(&guest, "node")) {
            wanted.push((vmid, kind, field(&guest, "node")));
        }
    }
    wanted.sort_by_key(|(vmid, ..)| *vmid);
    let reads = stream::iter(wanted).map(|(vmid, kind, node)| guest(client, vmid, kind, node));
    let mut reads = reads.buffered(READS_AT_ONCE);
    while let Some(guest) = reads.next().await {
        cluster.guests.extend(guest?);
    }
    // The listing's names lag behind the configs'.
    cluster
        .names
        .extend(cluster.guests.iter().map(|guest| guest.name.clone()));
    Ok(cluster)
}

async fn guest(
    client: &Client,
    vmid: u64,
    kind: GuestKind,
    node: String,
) -> Result<Option<Guest>, Failure> {
    let path = format!("/nodes/{}/{}/{vmid}/config", segment(&node), kind.segment());
    let Value::Object(config) = client.read(&Request::get(&path)).await? else {
        return Err(format!("GET {path} did not return a guest's settings").into());
    };
    let config: BTreeMap<String, String> = config
        .into_iter()
        .filter_map(|(key, value)| Some((key, text(&value)?)))
        .collect();
    let Some(name) = config.get(kind.name_key()).cloned() else {
        report::warn(&format!(
            "{} {vmid} has no name, so it is left out",
            kind.noun()
        ));
        return Ok(None);
    };
    let is_template = config.get("template").is_some_and(|on| on == "1");
    Ok(Some(Guest {
        kind,
        vmid,
        name,
        node,
        is_template,
        config,
    }))
}

fn field(object: &Value, key: &str) -> String {
    object.get(key).and_then(text).unwrap_or_default()
}
