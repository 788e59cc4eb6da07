//! The cluster's nodes and its version, which no task's effect changes.

use std::collections::BTreeMap;
use std::time::Duration;

use pvbook_pve::{NodeName, Version, number, text};

use crate::catalog::{choices, entries};
use crate::{Error, Json, Pve, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub online: bool,
    /// `None` without `Sys.Audit` on the node.
    pub free_memory_bytes: Option<u64>,
}

pub(crate) fn read_nodes(reply: &Json) -> Result<Vec<Node>> {
    let nodes = entries("nodes", reply)?.iter().filter_map(|entry| {
        // A healthy node is "unknown" until its statistics arrive.
        let online = entry.get("status").and_then(Json::as_str) != Some("offline");
        let bytes = |key| entry.get(key).and_then(number);
        let free_memory_bytes = bytes("maxmem")
            .zip(bytes("mem"))
            .map(|(all, used)| all.saturating_sub(used));
        Some(Node {
            name: entry.get("node").and_then(text)?.parse().ok()?,
            online,
            free_memory_bytes,
        })
    });
    let mut nodes = nodes.collect::<Vec<_>>();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

impl Pve<'_> {
    /// The version of the node that answers; others may differ during an upgrade.
    pub async fn version(&self) -> Result<Version> {
        let reply = self.shared("/version", &[]).await?;
        let version = reply
            .get("version")
            .and_then(text)
            .and_then(|version| version.parse().ok());
        version.ok_or_else(|| Error::odd_reply("PVE gives no version", &reply))
    }

    /// Refuses something that PVE has only from the release `since` on.
    pub async fn require_version(&self, since: Version, what: &str) -> Result<()> {
        let version = self.version().await?;
        if version >= since {
            return Ok(());
        }
        let message = format!("{what} needs PVE {since} or later, and this is {version}");
        Err(Error::setup(message))
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.nodes_within(Duration::from_secs(60)).await
    }

    /// The fingerprint of each node's certificate, which PVE shows to any login.
    pub async fn node_certificates(&self) -> Result<BTreeMap<String, Option<String>>> {
        let reply = self.shared("/nodes", &[]).await?;
        let mut certificates = BTreeMap::new();
        for entry in entries("nodes", &reply)? {
            if let Some(name) = entry.get("node").and_then(text) {
                certificates.insert(name, entry.get("ssl_fingerprint").and_then(text));
            }
        }
        Ok(certificates)
    }

    pub(crate) async fn nodes_within(&self, age: Duration) -> Result<Vec<Node>> {
        self.note_nodes(&*self.shared_within(age, "/nodes", &[]).await?)
    }

    fn note_nodes(&self, reply: &Json) -> Result<Vec<Node>> {
        let nodes = read_nodes(reply)?;
        self.cluster().placements.borrow_mut().note_nodes(&nodes);
        Ok(nodes)
    }

    /// Checks that the cluster has this node.
    pub async fn node(&self, typed: &str) -> Result<Node> {
        self.pick("/nodes", &[], |reply| {
            for node in self.note_nodes(reply)? {
                if node.name.as_str() == typed.trim() {
                    return Ok(node);
                }
            }
            let mut message = format!("the cluster has no node `{typed}`");
            if typed.parse::<std::net::IpAddr>().is_ok() {
                message += ": `node` takes a node's name, not its address";
            }
            let help = choices(typed, "its nodes", entries("nodes", reply)?, "node");
            Err(Error::setup(message).about(typed).help(help))
        })
        .await
    }
}
