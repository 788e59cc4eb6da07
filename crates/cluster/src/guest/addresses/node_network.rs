//! A node's own addresses, and which of its bridges lead nowhere else.

use std::net::IpAddr;

use super::settings::{Network, Place};
use crate::bridges::is_plain_bridge;
use crate::catalog::{entries, named};
use crate::objects::field;
use crate::{Json, Result};

#[derive(Default)]
pub(super) struct NodeNetwork {
    addresses: Vec<NodeAddress>,
    /// The bridges that have no port.
    isolated: Vec<String>,
}

struct NodeAddress {
    /// `None` if the interface is neither a bridge nor a VLAN of one, and may be wired to any network.
    network: Option<Network>,
    address: IpAddr,
    is_gateway: bool,
}

impl NodeNetwork {
    /// Reads the reply of `GET /nodes/NODE/network`.
    pub fn parse(reply: &Json) -> Result<Self> {
        let rows = entries("network interfaces", reply)?;
        let mut node = Self::default();
        for row in rows {
            let has_ports = ["bridge_ports", "ovs_ports"]
                .iter()
                .any(|key| !matches!(field(row, key).trim(), "" | "none"));
            if is_plain_bridge(row) && !has_ports {
                node.isolated.push(field(row, "iface"));
            }
            for key in ["address", "address6", "gateway", "gateway6"] {
                let text = field(row, key);
                if let Some(Ok(address)) = text.split('/').next().map(str::parse) {
                    node.addresses.push(NodeAddress {
                        network: network_of(row, rows),
                        address,
                        is_gateway: key.starts_with("gateway"),
                    });
                }
            }
        }
        Ok(node)
    }

    /// Whether the node has the address on this very network.
    pub fn has(&self, (network, address): &Place) -> bool {
        self.addresses.iter().any(|own| {
            own.address == *address && !own.is_gateway && own.network.as_ref() == Some(network)
        })
    }

    /// Whether the address may be the node's or its gateway's on this network.
    pub fn may_use(&self, (network, address): &Place) -> bool {
        self.addresses.iter().any(|own| {
            own.address == *address && own.network.as_ref().is_none_or(|own| own == network)
        })
    }

    /// Whether the network ends at this node, so that a bridge of the same name elsewhere is another one.
    pub fn isolates(&self, network: &Network) -> bool {
        self.isolated.contains(&network.bridge)
    }
}

fn network_of(row: &Json, rows: &[Json]) -> Option<Network> {
    let name = field(row, "iface");
    if is_plain_bridge(row) {
        return Some(Network::new(&name, None));
    }
    let (parent, vlan) = name.rsplit_once('.')?;
    named(rows, "iface", parent).filter(|parent| is_plain_bridge(parent))?;
    Some(Network::new(parent, Some(vlan.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_its_bridge_or_vlan_or_else_may_be_anywhere() {
        let node = NodeNetwork::parse(&serde_json::json!([
            {"iface": "vmbr0", "type": "bridge", "bridge_ports": "bond0", "address": "192.0.2.2", "gateway": "192.0.2.1"},
            {"iface": "vmbr0.20", "type": "vlan", "address6": "2001:db8::2"},
            {"iface": "bond0.30", "type": "vlan", "address": "198.51.100.2"},
            {"iface": "vmbr1", "type": "bridge", "bridge_ports": ""},
        ]))
        .unwrap();
        let uses = |vlan, address: &str| {
            let place = (Network::new("vmbr0", vlan), address.parse().unwrap());
            (node.has(&place), node.may_use(&place))
        };
        assert_eq!(uses(None, "192.0.2.2"), (true, true));
        assert_eq!(uses(Some(20), "192.0.2.2"), (false, false));
        assert_eq!(uses(None, "192.0.2.1"), (false, true));
        assert_eq!(uses(Some(20), "2001:db8::2"), (true, true));
        assert_eq!(uses(Some(30), "198.51.100.2"), (false, true));
        assert_eq!(node.isolated, ["vmbr1"]);
    }
}
