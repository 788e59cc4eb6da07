//! The bridges and vnets that a NIC can be on.

use std::fmt;

use pvbook_pve::NodeName;
use serde_json::json;

use crate::catalog::{choices, entries, named};
use crate::objects::{Freshness, ObjectChange, field};
use crate::sdn::{self, VNETS, ZONES};
use crate::{Effect, Error, Json, NotModelled, Pve, Resource, Result, Scope};

pub(crate) fn network_path(node: &NodeName) -> String {
    format!("/nodes/{node}/network")
}

pub(crate) fn is_plain_bridge(row: &Json) -> bool {
    matches!(field(row, "type").as_str(), "bridge" | "OVSBridge")
}

/// What a node offers to this login: its own bridges, even those that are only staged, and the vnets of its zones as
/// of the last apply (pve-manager, `index` in API2/Network.pm; pve-network, `get_local_vnets` in Network/SDN.pm).
struct Bridges<'a> {
    node: &'a NodeName,
    freshness: Freshness,
}

impl fmt::Display for Bridges<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the bridges of node {}", self.node)
    }
}

impl Resource for Bridges<'_> {
    type Value = Vec<Json>;

    fn scopes(&self) -> Vec<Scope> {
        let own_network = Scope::objects(&network_path(self.node));
        vec![own_network, sdn::applied_scope()]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let path = network_path(self.node);
        let reply = pve
            .shared_if(self.freshness, &path, &[("type", "any_bridge")])
            .await?;
        Ok(entries("bridges", &reply)?.to_vec())
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Vec<Json>>> {
        match effect {
            Effect::ApplySdn => Ok(Some(self.after_apply(earlier).await?)),
            _ => Ok(None),
        }
    }

    fn apply(&self, rows: &mut Vec<Json>, effect: &Effect) -> Result<(), NotModelled> {
        let Effect::Object(interface) = effect else {
            return Err(NotModelled);
        };
        if !matches!(interface.change, ObjectChange::Update(_)) {
            interface.apply_to_rows(rows, "iface")?;
            rows.retain(|row| is_plain_bridge(row) || row["type"] == "vnet");
        }
        Ok(())
    }
}

impl Bridges<'_> {
    async fn after_apply(&self, earlier: &Pve<'_>) -> Result<Vec<Json>> {
        let before = earlier.read(Bridges { ..*self }).await?;
        let vnets = earlier.cached_objects(VNETS).await?;
        let zones = earlier.cached_objects(ZONES).await?;
        // `SDN.Use` is enough to be offered a vnet, but not to find it or its zone in the configuration.
        let sees_all = may_any(earlier, "/sdn/zones", ["SDN.Audit", "SDN.Allocate"]).await?;
        let mut after = Vec::new();
        for row in &before {
            let name = field(row, "iface");
            let is_hidden = !sees_all
                && named(&vnets, VNETS.key, &name).is_none()
                && earlier
                    .effects_within(&[VNETS.object(&name).scope()])
                    .is_empty();
            if is_plain_bridge(row) || is_hidden {
                after.push(row.clone());
            }
        }
        for vnet in &vnets {
            let name = field(vnet, VNETS.key);
            let zone_name = field(vnet, "zone");
            let was_offered = named(&before, "iface", &name).is_some();
            let is_here = match named(&zones, ZONES.key, &zone_name) {
                Some(zone) => sdn::is_on_node(zone, self.node),
                None if was_offered => true,
                None => return Err(earlier.not_modelled(self)),
            };
            let acl = format!("/sdn/zones/{zone_name}/{name}");
            if is_here && (was_offered || may_any(earlier, &acl, ["SDN.Audit", "SDN.Use"]).await?) {
                after.push(json!({ "iface": name, "type": "vnet" }));
            }
        }
        Ok(after)
    }
}

async fn may_any(pve: &Pve<'_>, path: &str, [one, other]: [&str; 2]) -> Result<bool> {
    Ok(pve.may(path, one).await? || pve.may(path, other).await?)
}

impl Pve<'_> {
    /// Checks that `node` has this bridge or SDN vnet: PVE itself accepts any name and fails only at the next
    /// start. Returns whether it is known to be a plain bridge.
    pub async fn bridge(&self, node: &NodeName, name: &str) -> Result<bool> {
        let mut rows = Vec::new();
        for freshness in [Freshness::Cached, Freshness::Current] {
            rows = match self.read(Bridges { node, freshness }).await {
                Ok(rows) => rows,
                Err(error) if error.is_forbidden() => return Ok(false),
                Err(error) => return Err(error),
            };
            if let Some(row) = named(&rows, "iface", name) {
                return Ok(is_plain_bridge(row));
            }
        }
        let (problem, help) = if let Ok(Some(_)) = self.cached_object(VNETS, name).await {
            let help = "a vnet is only pending until `sdn_apply`, and is then on its zone's nodes; \
                        using it takes SDN.Use";
            ("does not have the vnet", help.to_owned())
        } else {
            let others = choices(name, "its bridges", &rows, "iface");
            let help =
                format!("{others}; using one takes SDN.Use on /sdn/zones/localnetwork/{name}");
            ("has no bridge", help)
        };
        let message = format!("node {node} {problem} `{name}`, or this login may not use it");
        Err(Error::setup(message).about(name).help(help))
    }
}
