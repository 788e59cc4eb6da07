//! Who uses a vnet or a subnet.

use ipnet::IpNet;
use pvbook_converge::{Guest, Json, Pve, Result};

use super::Usage;
use super::firewall::Reference;
use crate::pve::cluster::fields::{field, is_empty};

fn is_on(vnet: &str, key: &str, value: &str) -> bool {
    key.starts_with("net")
        && value
            .split(',')
            .any(|part| part.strip_prefix("bridge=") == Some(vnet))
}

/// The fixed addresses of the NIC `key`: a container has them in the NIC itself, and a VM in its `ipconfig`.
fn fixed_addresses(guest: &Guest, key: &str, nic: &str) -> Vec<IpNet> {
    let ipconfig = guest
        .get(&key.replace("net", "ipconfig"))
        .unwrap_or_default();
    let mut addresses = Vec::new();
    for part in nic.split(',').chain(ipconfig.split(',')) {
        if let Some(("ip" | "ip6", value)) = part.split_once('=')
            && let Ok(address) = value.parse()
        {
            addresses.push(address);
        }
    }
    addresses
}

impl Usage {
    pub(super) async fn add_vnet_users(&mut self, pve: &Pve<'_>, vnet: &str) -> Result<()> {
        for guest in self
            .guests_mentioning(pve, &format!("bridge={vnet}"), None)
            .await?
        {
            self.add_settings(&guest, |key, value| is_on(vnet, key, value));
        }
        self.add_rules(pve, &Reference::Vnet(vnet)).await
    }

    /// A NIC on the vnet uses the subnet unless its fixed addresses are all in other subnets. Without a fixed
    /// address, it may have one from the subnet's DHCP or be routed by its gateway.
    pub(super) async fn add_subnet_users(
        &mut self,
        pve: &Pve<'_>,
        vnet: &str,
        subnet: &Json,
    ) -> Result<()> {
        let Ok(network) = field(subnet, "cidr").parse::<IpNet>() else {
            return Ok(());
        };
        let has_gateway_or_dhcp = ["gateway", "dhcp-range"]
            .iter()
            .any(|key| subnet.get(key).is_some_and(|set| !is_empty(set)));
        for guest in self
            .guests_mentioning(pve, &format!("bridge={vnet}"), None)
            .await?
        {
            self.add_settings(&guest, |key, value| {
                let mut fixed = fixed_addresses(&guest, key, value);
                fixed.retain(|address| address.addr().is_ipv4() == network.addr().is_ipv4());
                let is_inside = fixed
                    .iter()
                    .any(|address| network.contains(&address.addr()));
                is_on(vnet, key, value) && (is_inside || (fixed.is_empty() && has_gateway_or_dhcp))
            });
        }
        Ok(())
    }
}
