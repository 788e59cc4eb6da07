//! The network interfaces inside a running guest, as its agent or its node reports them.

use std::net::IpAddr;

use pvbook_pve::{Version, text};

use crate::{Error, Found, Guest, GuestKind, Json, Pve, Result};

#[derive(Debug, Clone)]
pub struct Interface {
    pub name: String,
    mac: String,
    /// The addresses that other machines can use, so none that is link-local. IPv4 comes first.
    pub addresses: Vec<IpAddr>,
}

impl Interface {
    pub fn read(row: &Json) -> Self {
        let mut listed = Vec::new();
        if let Some(entries) = row["ip-addresses"].as_array() {
            listed.extend(
                entries
                    .iter()
                    .filter_map(|entry| entry["ip-address"].as_str()),
            );
        } else {
            // For a container, PVE at first gave only one address of each family, with its prefix length.
            let with_prefix = ["inet", "inet6"]
                .into_iter()
                .filter_map(|key| row[key].as_str());
            listed.extend(with_prefix.filter_map(|address| address.split('/').next()));
        }
        let mut addresses: Vec<IpAddr> =
            listed.iter().filter_map(|text| text.parse().ok()).collect();
        addresses.retain(is_usable);
        addresses.sort_by_key(IpAddr::is_ipv6);
        let mac = text(&row["hwaddr"]).or_else(|| text(&row["hardware-address"]));
        Self {
            name: text(&row["name"]).unwrap_or_default(),
            mac: mac.unwrap_or_default(),
            addresses,
        }
    }

    pub fn has_mac(&self, mac: &str) -> bool {
        self.mac.eq_ignore_ascii_case(mac)
    }
}

fn is_usable(address: &IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local && !address.is_unspecified()
}

impl Pve<'_> {
    /// Whether PVE can tell the guest's interfaces: a VM's through its agent, a container's from 8.1 on.
    pub async fn can_list_interfaces(&self, guest: &Guest) -> Result<bool> {
        Ok(match guest.kind {
            GuestKind::Vm => guest.has_agent(),
            GuestKind::Container => self.version().await? >= Version::new(8, 1),
        })
    }

    /// `None` while the guest does not run or answer. Undetermined for a guest that only a plan has started or moved.
    pub async fn interfaces(&self, guest: &Guest) -> Result<Option<Vec<Interface>>> {
        let reply = match guest.kind {
            GuestKind::Vm => self.agent(guest, "network-get-interfaces").await?,
            GuestKind::Container => {
                self.shows_addresses(guest).await?;
                Some(self.query(&guest.path("/interfaces"), &[]).await?)
            }
        };
        let Some(Json::Array(rows)) = reply else {
            return Ok(None);
        };
        Ok(Some(rows.iter().map(Interface::read).collect()))
    }

    /// As [`Pve::answerable`]. It is also undetermined for a container whose NICs only a forecast has changed, because
    /// PVE gives a running container its new address at once.
    pub async fn shows_addresses(&self, guest: &Guest) -> Result<()> {
        self.answerable(guest)?;
        if guest.kind == GuestKind::Vm || self.foreseen_guest(guest.vmid).is_none() {
            return Ok(());
        }
        if let Found::Guest(real) = self.before(0).guest(guest.vmid).await? {
            let mut nics = guest.config.keys().filter(|key| key.starts_with("net"));
            if nics.all(|nic| guest.in_effect(nic) == real.in_effect(nic)) {
                return Ok(());
            }
        }
        Err(Error::undetermined(format!(
            "{guest} can be asked for its addresses only once its NICs have changed"
        )))
    }
}
