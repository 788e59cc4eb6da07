//! The addresses that a guest's settings give it, and the network that each is on.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_pve::boolean;
use pvbook_pve::props::Props;

use crate::guest::marker::{Description, Marker};
use crate::{Guest, GuestKind};

/// The parts of a setting that hold an address, each with that of its gateway.
pub const ADDRESS_PARTS: [(&str, &str); 2] = [("ip", "gw"), ("ip6", "gw6")];

/// A bridge or a vnet, and a VLAN on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Network {
    pub bridge: String,
    vlan: Option<u16>,
}

impl Network {
    pub(super) fn new(bridge: &str, vlan: Option<u16>) -> Self {
        Self {
            bridge: bridge.to_owned(),
            // On a VLAN-aware bridge, a NIC without a tag is in VLAN 1 (pve-common, `tap_plug` in Network.pm).
            vlan: vlan.filter(|vlan| *vlan != 1),
        }
    }

    fn of_nic(nic: &Props) -> Option<Self> {
        let vlan = nic.get("tag").and_then(|tag| tag.parse().ok());
        Some(Self::new(nic.get("bridge")?, vlan))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.vlan {
            Some(vlan) => write!(f, "VLAN {vlan} of {}", self.bridge),
            None => f.write_str(&self.bridge),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StaticAddress {
    /// The setting that holds it, such as `ipconfig0`.
    pub key: String,
    /// `ip` or `ip6`.
    pub part: &'static str,
    pub network: Network,
    pub address: IpAddr,
    /// False if its NIC has `link_down`.
    pub is_connected: bool,
}

/// What an address is to a guest or a node, from the least to the most binding. A range passes over all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Gateway,
    /// It is not in the way of a task that asks for this very address.
    Dormant,
    /// A clone has it from its source, and no task has given it one of its own yet.
    Inherited,
    Active,
}

pub(super) type Place = (Network, IpAddr);

/// A NIC that is on a network, with the setting that holds its addresses.
struct Nic {
    key: String,
    network: Network,
    is_connected: bool,
    addresses: Props,
}

impl Nic {
    fn address(&self, part: &str) -> Option<IpAddr> {
        Some(self.addresses.get(part)?.parse::<IpNet>().ok()?.addr())
    }
}

impl GuestKind {
    /// The key of the NIC whose addresses or network the setting `key` gives, if it is such a setting.
    pub fn nic_of(self, key: &str) -> Option<String> {
        let index = match key.strip_prefix("ipconfig") {
            Some(index) if self == Self::Vm => index,
            _ => key.strip_prefix("net")?,
        };
        index.parse::<u8>().ok().map(|index| format!("net{index}"))
    }
}

impl Guest {
    /// The network that the NIC with this key is on, once pending changes apply.
    pub fn network_of(&self, nic: &str) -> Option<Network> {
        Network::of_nic(&Props::parse(nic, self.get(nic)?).ok()?)
    }

    /// The addresses that the guest has once pending changes apply.
    pub fn static_addresses(&self) -> Vec<StaticAddress> {
        static_addresses(&self.nics(Self::get))
    }

    /// The addresses that it has until then.
    pub fn static_addresses_in_effect(&self) -> Vec<StaticAddress> {
        static_addresses(&self.nics(Self::in_effect))
    }

    /// The addresses that a clone still has from its source.
    pub fn inherited_addresses(&self) -> Vec<IpAddr> {
        let description = Description::of(self).unwrap_or_default();
        description.addresses(Marker::INHERITED_ADDRESSES)
    }

    /// The addresses that a running VM keeps until it restarts. PVE writes `ipconfigN` at once, and shows the old value
    /// nowhere once the cloud-init image is rebuilt (qemu-server, `fast_plug_option`). The pending change that reminds
    /// of the restart goes with it.
    pub fn former_addresses(&self) -> Vec<IpAddr> {
        if self.pending.is_empty() {
            return Vec::new();
        }
        let description = Description::of(self).unwrap_or_default();
        description.addresses(Marker::FORMER_ADDRESSES)
    }

    /// Whether it is a template, or `vm_template` is making one of it.
    pub fn is_or_becomes_template(&self) -> bool {
        let description = || Description::of(self).unwrap_or_default();
        self.is_template() || description().field(Marker::IMAGE).is_some()
    }

    /// Every address that the guest has, is to have, or uses as a gateway.
    pub(super) fn address_roles(&self) -> Vec<(Place, Role)> {
        let mut nics = self.nics(Self::get);
        if !self.pending.is_empty() {
            nics.extend(self.nics(Self::in_effect));
        }
        let (inherited, former) = (self.inherited_addresses(), self.former_addresses());
        let is_template = self.is_or_becomes_template();
        let mut roles = Vec::new();
        for nic in &nics {
            let mut add = |address, role| roles.push(((nic.network.clone(), address), role));
            for (part, gateway) in ADDRESS_PARTS {
                match nic.address(part) {
                    Some(address) if is_template || !nic.is_connected => {
                        add(address, Role::Dormant)
                    }
                    Some(address) if inherited.contains(&address) => add(address, Role::Inherited),
                    Some(address) => add(address, Role::Active),
                    None => {}
                }
                if let Some(Ok(gateway)) = nic.addresses.get(gateway).map(str::parse) {
                    add(gateway, Role::Gateway);
                }
            }
            for address in &former {
                add(*address, Role::Dormant);
            }
        }
        roles
    }

    fn nics(&self, value: for<'a> fn(&'a Self, &str) -> Option<&'a str>) -> Vec<Nic> {
        let props = |key: &str| Props::parse(key, value(self, key)?).ok();
        let removed = self.pending.keys().filter(|key| self.get(key).is_none());
        let mut nics = Vec::new();
        for name in self.config.keys().chain(removed) {
            if name.starts_with("net")
                && let Some(nic) = props(name)
                && let Some(network) = Network::of_nic(&nic)
            {
                let key = match self.kind {
                    GuestKind::Vm => name.replace("net", "ipconfig"),
                    GuestKind::Container => name.clone(),
                };
                nics.push(Nic {
                    network,
                    is_connected: nic.get("link_down").and_then(boolean) != Some(true),
                    addresses: props(&key).unwrap_or_else(|| Props::new(&key)),
                    key,
                });
            }
        }
        nics
    }
}

fn static_addresses(nics: &[Nic]) -> Vec<StaticAddress> {
    let mut addresses = Vec::new();
    for nic in nics {
        for (part, _) in ADDRESS_PARTS {
            addresses.extend(nic.address(part).map(|address| StaticAddress {
                key: nic.key.clone(),
                part,
                network: nic.network.clone(),
                address,
                is_connected: nic.is_connected,
            }));
        }
    }
    addresses
}

impl Marker {
    /// The static addresses that a clone has from its source.
    pub const INHERITED_ADDRESSES: &str = "ip.inherited";
    /// The static addresses that a running VM keeps until it restarts.
    pub const FORMER_ADDRESSES: &str = "ip.former";

    /// Sets a field that lists addresses, or removes it if there are none.
    pub fn set_addresses(&mut self, field: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        let mut texts: Vec<_> = addresses.into_iter().map(|ip| ip.to_string()).collect();
        texts.sort();
        texts.dedup();
        self.set(field, Some(texts.join(",")).filter(|all| !all.is_empty()));
    }
}

impl Description {
    fn addresses(&self, field: &str) -> Vec<IpAddr> {
        let texts = self.field(field).unwrap_or_default().split(',');
        texts.filter_map(|text| text.parse().ok()).collect()
    }
}
