//! The nodes and guests of a cluster, in two requests a node and a constant few.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use pvbook_pve::{Class, Client, Error, Request, decode, flag, number, segment, tags, text};
use serde_json::Value;

use crate::source::{self, Diagnostic};

/// The status of a guest whose node is down.
pub const UNKNOWN: &str = "unknown";

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// By VMID.
    pub guests: Vec<Guest>,
    pub pools: Vec<String>,
}

pub struct Node {
    pub name: String,
    pub up: bool,
    pub address: Option<String>,
}

pub struct Guest {
    pub vmid: u64,
    pub name: String,
    /// False if `name` is made up from the id, as PVE's lists have none.
    pub is_named: bool,
    pub is_template: bool,
    pub node: String,
    /// `qemu` or `lxc`.
    pub kind: &'static str,
    pub status: String,
    /// Of a running VM's QEMU process.
    pub pid: Option<u64>,
    pub tags: Vec<String>,
    pub pool: Option<String>,
}

async fn list(client: &Client, path: &str) -> Result<Vec<Value>, Error> {
    decode(path, client.read(&Request::get(path)).await?)
}

impl Cluster {
    /// With only the guests that can be hosts. It warns of each node that is down.
    pub async fn read(client: &Client, with_addresses: bool) -> Result<Self, Error> {
        let mut cluster = Self::read_all(client, with_addresses).await?;
        for node in cluster.nodes.iter().filter(|node| !node.up) {
            warn_of_down_node(&node.name, &cluster.guests);
        }
        cluster
            .guests
            .retain(|guest| !guest.is_template && !guest.is_forgotten());
        Ok(cluster)
    }

    pub async fn read_all(client: &Client, with_addresses: bool) -> Result<Self, Error> {
        let resources = list(client, "/cluster/resources").await?;
        let of_type =
            |kind: &'static str| resources.iter().filter(move |entry| entry["type"] == kind);
        let status = if with_addresses {
            addresses(client).await?
        } else {
            Vec::new()
        };
        let mut nodes: Vec<Node> = of_type("node")
            .filter_map(|entry| {
                let name = text(&entry["node"])?;
                let address = status
                    .iter()
                    .find(|node| node["type"] == "node" && node["name"] == name);
                // A healthy node is `unknown` for a while after its daemons start, so only `offline` is believed.
                Some(Node {
                    up: entry["status"] != "offline",
                    address: address.and_then(|n| text(&n["ip"])),
                    name,
                })
            })
            .collect();
        nodes.sort_by(|one, other| one.name.cmp(&other.name));

        // The resource list has each guest's pool, but its names and states lag by some ten seconds.
        let indexed: HashMap<u64, &Value> = of_type("qemu")
            .chain(of_type("lxc"))
            .filter_map(|entry| Some((number(&entry["vmid"])?, entry)))
            .collect();
        let lists = try_join_all(nodes.iter().map(|node| live_guests(client, node))).await?;
        let mut guests = Vec::new();
        for (node, live) in nodes.iter_mut().zip(lists) {
            node.up = live.is_some();
            let entries = live.unwrap_or_else(|| last_known(&node.name, &resources));
            guests.extend(
                entries
                    .iter()
                    .filter_map(|(kind, entry)| Guest::read(node, kind, entry, &indexed)),
            );
        }
        guests.sort_by_key(|guest| guest.vmid);
        // One that moved while the nodes were read may be on two lists.
        guests.dedup_by_key(|guest| guest.vmid);
        let mut pools: Vec<String> = of_type("pool")
            .filter_map(|entry| text(&entry["pool"]))
            .collect();
        pools.sort();
        Ok(Self {
            nodes,
            guests,
            pools,
        })
    }
}

async fn addresses(client: &Client) -> Result<Vec<Value>, Error> {
    match list(client, "/cluster/status").await {
        Err(error) if error.status() == Some(403) => {
            source::warn(Diagnostic::new(
                "the nodes get no ansible_host: reading their addresses needs Sys.Audit on /",
            ));
            Ok(Vec::new())
        }
        other => other,
    }
}

type Entries = Vec<(&'static str, Value)>;

/// `None` if the node is down.
async fn live_guests(client: &Client, node: &Node) -> Result<Option<Entries>, Error> {
    if !node.up {
        return Ok(None);
    }
    let mut entries = Vec::new();
    for kind in ["qemu", "lxc"] {
        match list(client, &format!("/nodes/{}/{kind}", segment(&node.name))).await {
            Ok(listed) => entries.extend(listed.into_iter().map(|entry| (kind, entry))),
            Err(error) if error.class() == Class::Rejected => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(entries))
}

/// The guests of a node that is down.
fn last_known(node: &str, resources: &[Value]) -> Entries {
    let on_node = |kind: &'static str| {
        let entries = resources
            .iter()
            .filter(move |entry| entry["type"] == kind && entry["node"] == node);
        entries.map(move |entry| (kind, entry.clone()))
    };
    on_node("qemu").chain(on_node("lxc")).collect()
}

fn warn_of_down_node(node: &str, guests: &[Guest]) {
    let mut warning = Diagnostic::new(format!(
        "the node {node} is down, so its guests' status is `{UNKNOWN}`"
    ));
    let vmids: Vec<String> = guests
        .iter()
        .filter(|guest| guest.node == node && guest.is_forgotten())
        .map(|guest| guest.vmid.to_string())
        .collect();
    if !vmids.is_empty() {
        warning = warning.cause(format!(
            "these are left out, as PVE no longer knows their names: {}",
            vmids.join(", ")
        ));
    }
    source::warn(warning);
}

impl Guest {
    /// After five minutes, PVE forgets the names and tags of the guests on a node that is down.
    pub fn is_forgotten(&self) -> bool {
        !self.is_named && self.status == UNKNOWN
    }

    fn read(
        node: &Node,
        kind: &'static str,
        entry: &Value,
        indexed: &HashMap<u64, &Value>,
    ) -> Option<Self> {
        let vmid = number(&entry["vmid"])?;
        let name = text(&entry["name"]).unwrap_or_else(|| format!("VM {vmid}"));
        // A clone in its first moments is a locked stub, listed under a made-up name with a space in it.
        if name.contains(' ') && !entry["lock"].is_null() {
            return None;
        }
        Some(Self {
            vmid,
            name,
            is_named: entry["name"].is_string(),
            is_template: flag(&entry["template"]),
            pid: number(&entry["pid"]),
            node: node.name.clone(),
            kind,
            status: match text(&entry["status"]) {
                Some(status) if node.up => status,
                _ => UNKNOWN.into(),
            },
            tags: tags::split(entry["tags"].as_str().unwrap_or_default())
                .map(str::to_owned)
                .collect(),
            pool: indexed.get(&vmid).and_then(|entry| text(&entry["pool"])),
        })
    }
}
