//! Software-defined networks.
//!
//! Zones, vnets and subnets are read and written as any other [`objects`](crate::objects), but a write only stages a
//! change. [`Effect::ApplySdn`] puts all of them into effect.

mod pending;

use std::fmt;

pub use pending::{PendingChange, PendingState};
use pvbook_pve::{NodeName, segment};

use crate::catalog::entries;
use crate::objects::{ObjectList, field, items};
use crate::{Effect, Json, Pve, Resource, Result, Scope};

pub const ZONES: ObjectList = ObjectList::new("/cluster/sdn/zones", "zone");
pub const VNETS: ObjectList = ObjectList::new("/cluster/sdn/vnets", "vnet");

pub fn subnets_path(vnet: &str) -> String {
    format!("{}/{}/subnets", VNETS.path, segment(vnet))
}

/// The configuration as of the last apply, which PVE calls the running one.
pub fn applied_scope() -> Scope {
    Scope::objects("/cluster/sdn/running")
}

/// A zone that names no nodes is on all of them.
pub(crate) fn is_on_node(zone: &Json, node: &NodeName) -> bool {
    let nodes = items(zone, "nodes");
    nodes.is_empty() || nodes.iter().any(|name| name == node.as_str())
}

/// One zone as a node has it.
#[derive(Debug, Clone)]
pub struct ZoneStatus {
    pub node: NodeName,
    pub zone: String,
    /// PVE's word: `available`, `pending` or `error`.
    pub status: String,
}

impl ZoneStatus {
    pub fn is_up(&self) -> bool {
        self.status == "available"
    }

    /// Whether the node has yet to reload its network since the last apply.
    pub fn is_behind(&self) -> bool {
        self.status == "pending"
    }
}

/// The applied zones that a node has.
pub struct ZonesOnNode<'a>(pub &'a NodeName);

impl ZonesOnNode<'_> {
    fn status(&self, zone: &Json, status: String) -> ZoneStatus {
        ZoneStatus {
            node: self.0.clone(),
            zone: field(zone, ZONES.key),
            status,
        }
    }
}

impl fmt::Display for ZonesOnNode<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the SDN zones of node {}", self.0)
    }
}

impl Resource for ZonesOnNode<'_> {
    type Value = Vec<ZoneStatus>;

    fn scopes(&self) -> Vec<Scope> {
        vec![applied_scope()]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let path = format!("/nodes/{}/sdn/zones", self.0);
        let reply = pve.shared_now(&path, &[]).await?;
        let mut zones = Vec::new();
        for row in entries("zones", &reply)? {
            zones.push(self.status(row, field(row, "status")));
        }
        Ok(zones)
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Self::Value>> {
        let Effect::ApplySdn = effect else {
            return Ok(None);
        };
        let mut zones = Vec::new();
        for zone in earlier.cached_objects(ZONES).await? {
            if is_on_node(&zone, self.0) {
                zones.push(self.status(&zone, "available".to_owned()));
            }
        }
        Ok(Some(zones))
    }
}
