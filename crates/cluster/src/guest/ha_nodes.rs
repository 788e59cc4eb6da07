//! The nodes that the HA manager may move a guest to.

use std::collections::BTreeSet;
use std::fmt;

use crate::catalog::entries;
use crate::objects::field;
use crate::{Pve, Resource, Result, Scope};

/// No module changes what it reads. Maintenance mode is set with `ha-manager` on a node.
pub struct HaNodes;

#[derive(Debug, Default)]
pub struct Availability {
    /// The nodes that are up and not in maintenance mode.
    pub usable: BTreeSet<String>,
    pub in_maintenance: BTreeSet<String>,
}

impl fmt::Display for HaNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("which nodes HA may use")
    }
}

impl Resource for HaNodes {
    type Value = Availability;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::objects("/cluster/ha/status")]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Availability> {
        let reply = pve
            .shared_now("/cluster/resources", &[("type", "node")])
            .await?;
        let mut nodes = Availability::default();
        for row in entries("nodes", &reply)? {
            if row["hastate"] == "maintenance" {
                nodes.in_maintenance.insert(field(row, "node"));
            } else if row["status"] != "offline" {
                nodes.usable.insert(field(row, "node"));
            }
        }
        Ok(nodes)
    }
}
