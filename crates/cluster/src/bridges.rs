//! The bridges and vnets that a NIC can be on.

use pvbook_pve::NodeName;

use crate::catalog::{choices, entries, named};
use crate::{Error, Json, Pve, Result};

impl Pve<'_> {
    /// Checks that `node` has this bridge or SDN vnet: PVE itself accepts any name and fails only at the next
    /// start. Returns whether it is known to be a plain bridge. In a forecast, the fact `bridge NAME` counts too.
    pub async fn bridge(&self, node: &NodeName, name: &str) -> Result<bool> {
        let path = format!("/nodes/{node}/network");
        let checked = self.pick(&path, &[("type", "any_bridge")], |reply| {
            let list = entries("bridges", reply)?;
            let entry = named(list, "iface", name).ok_or_else(|| {
                Error::setup(format!(
                    "node {node} has no bridge `{name}`, or this login may not use it"
                ))
                .help(format!(
                    "{}; using one takes SDN.Use on /sdn/zones/localnetwork/{name}",
                    choices(name, "its bridges", list, "iface")
                ))
            })?;
            Ok(matches!(
                entry.get("type").and_then(Json::as_str),
                Some("bridge" | "OVSBridge")
            ))
        });
        match checked.await {
            Err(error) if error.is_forbidden() || self.fact(&format!("bridge {name}")).is_some() => Ok(false),
            Err(error) if error.pve().is_none() && self.is_vnet(name).await => Err(Error::setup(format!(
                "node {node} does not have the vnet `{name}`, or this login may not use it"
            ))
            .help("a vnet is only pending until `sdn_apply`, and is then on its zone's nodes; using it takes SDN.Use")),
            checked => checked,
        }
    }

    async fn is_vnet(&self, name: &str) -> bool {
        let vnets = self.shared("/cluster/sdn/vnets", &[]).await;
        vnets.is_ok_and(|vnets| {
            vnets
                .as_array()
                .is_some_and(|vnets| named(vnets, "vnet", name).is_some())
        })
    }
}
