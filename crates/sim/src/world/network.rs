//! The addresses that a guest's operating system ends up with.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::Value;

use super::property::{self, Nic};
use super::{Guest, World};
use crate::{GuestKind, yaml};

/// Leases in the two documentation networks. Further ones come from the benchmarking network.
const DOCUMENTATION_LEASES: u32 = 500;

pub(crate) struct Interface {
    pub name: String,
    pub mac: String,
    pub addresses: Vec<(IpAddr, u32)>,
}

/// What the network data says about one interface.
#[derive(Default)]
struct Setup {
    name: String,
    mac: String,
    fixed: Vec<(IpAddr, u32)>,
    dhcp4: bool,
    dynamic6: bool,
}

impl World {
    /// A lease that depends on the VMID where it can, so that the order of boots does not matter.
    pub(super) fn free_lease(&self, vmid: u32) -> u32 {
        let near = (0..16).map(|step| (vmid + step) % DOCUMENTATION_LEASES);
        let far = DOCUMENTATION_LEASES + vmid % 100_000..;
        near.chain(far)
            .find(|lease| !self.leases.contains_key(lease))
            .unwrap_or_default()
    }
}

fn leased_address(lease: u32) -> Ipv4Addr {
    let host = (lease % 250 + 2) as u8;
    match lease / 250 {
        0 => Ipv4Addr::new(198, 51, 100, host),
        1 => Ipv4Addr::new(203, 0, 113, host),
        network => Ipv4Addr::new(198, 18 + (network / 256 % 2) as u8, network as u8, host),
    }
}

fn parse_address(text: &str, netmask: Option<&str>) -> Option<(IpAddr, u32)> {
    let (address, prefix) = text.split_once('/').unwrap_or((text, ""));
    let from_mask = || Some(u32::from(netmask?.parse::<Ipv4Addr>().ok()?).count_ones());
    Some((
        address.parse().ok()?,
        prefix.parse().ok().or_else(from_mask).unwrap_or(24),
    ))
}

/// Reads network data of version 1 or 2.
fn read_setups(network_data: &str) -> Vec<Setup> {
    let document: Value = yaml::read(network_data).unwrap_or_default();
    let root = document.get("network").unwrap_or(&document);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut setups = Vec::new();
    for entry in items(&root["config"])
        .iter()
        .filter(|entry| entry["type"] == "physical")
    {
        let mut setup = Setup {
            name: text(&entry["name"]),
            mac: text(&entry["mac_address"]),
            ..Setup::default()
        };
        for subnet in items(&entry["subnets"]) {
            setup.fixed.extend(parse_address(
                &text(&subnet["address"]),
                subnet["netmask"].as_str(),
            ));
            setup.dhcp4 |= matches!(subnet["type"].as_str(), Some("dhcp" | "dhcp4"));
            setup.dynamic6 |= matches!(subnet["type"].as_str(), Some("dhcp6" | "ipv6_slaac"));
        }
        setups.push(setup);
    }
    for (name, entry) in root["ethernets"].as_object().into_iter().flatten() {
        let on = |key: &str| entry[key] == true || entry[key] == "yes";
        setups.push(Setup {
            name: name.to_lowercase(),
            mac: text(&entry["match"]["macaddress"]),
            fixed: items(&entry["addresses"])
                .iter()
                .filter_map(|item| parse_address(&text(item), None))
                .collect(),
            dhcp4: on("dhcp4"),
            dynamic6: on("dhcp6"),
        });
    }
    setups
}

/// Proxmox VE writes a container's network configuration itself, from its NICs.
fn container_setups(guest: &Guest) -> Vec<Setup> {
    let nics = guest
        .config
        .iter()
        .filter(|(key, _)| property::slot(key, "net").is_some());
    let setups = nics
        .map(|(_, text)| property::parse(text, ""))
        .map(|nic| Setup {
            name: nic.get("name").unwrap_or_default().to_owned(),
            mac: nic.get("hwaddr").unwrap_or_default().to_lowercase(),
            fixed: ["ip", "ip6"]
                .iter()
                .filter_map(|key| parse_address(nic.get(key)?, None))
                .collect(),
            dhcp4: nic.get("ip") == Some("dhcp"),
            dynamic6: matches!(nic.get("ip6"), Some("dhcp" | "auto")),
        });
    setups.collect()
}

/// The guest's interfaces, in the agent's order. Dynamic addresses appear once `leased` is true.
pub(crate) fn interfaces(guest: &Guest, leased: bool) -> Vec<Interface> {
    let behaviour = &guest.behaviour;
    let loopback = vec![
        (Ipv4Addr::LOCALHOST.into(), 8),
        (Ipv6Addr::LOCALHOST.into(), 128),
    ];
    let mut all = vec![Interface {
        name: "lo".into(),
        mac: "00:00:00:00:00:00".into(),
        addresses: loopback,
    }];
    for (index, name) in (17..).zip(behaviour.extra_interfaces.iter().take(15)) {
        let addresses = vec![(Ipv4Addr::new(172, index, 0, 1).into(), 16)];
        all.push(Interface {
            name: name.clone(),
            mac: format!("02:42:ac:{index:02x}:00:01"),
            addresses,
        });
    }
    let setups = match guest.kind {
        GuestKind::Qemu => guest
            .received()
            .map(|image| read_setups(&image.network_data))
            .unwrap_or_default(),
        GuestKind::Lxc => container_setups(guest),
    };
    let fallback = Setup {
        dhcp4: !behaviour.no_dhcp_fallback,
        ..Setup::default()
    };
    let (lease, nothing) = (guest.lease.unwrap_or_default(), Setup::default());
    let nics = guest
        .config
        .iter()
        .filter_map(|(key, text)| Some((property::slot(key, "net")?, Nic::parse(text))));
    for (position, (index, nic)) in nics.enumerate() {
        let (name, mac) = (
            nic.options
                .get("name")
                .map_or_else(|| format!("eth{index}"), String::from),
            nic.options.get("hwaddr").unwrap_or(&nic.mac).to_lowercase(),
        );
        let fits = |setup: &&Setup| {
            if setup.mac.is_empty() {
                setup.name == name
            } else {
                setup.mac == mac
            }
        };
        let unnamed = setups.get(position).filter(|setup| setup.mac.is_empty());
        let default = if position == 0 && setups.is_empty() {
            &fallback
        } else {
            &nothing
        };
        let setup = setups.iter().find(fits).or(unnamed).unwrap_or(default);
        let v6 = |a, b| {
            Ipv6Addr::new(
                a,
                b,
                0,
                0,
                0,
                index as u16,
                (lease >> 16) as u16,
                (lease as u16).wrapping_add(2),
            )
        };
        let mut addresses = setup.fixed.clone();
        let online = leased && !nic.options.flag("link_down");
        if online && setup.dhcp4 && !behaviour.ipv6_only {
            let chosen = behaviour
                .address
                .as_deref()
                .filter(|_| position == 0)
                .and_then(|a| parse_address(a, None));
            addresses.push(
                chosen.unwrap_or((leased_address(lease + 1000 * position as u32).into(), 24)),
            );
        }
        addresses.push((v6(0xfe80, 0).into(), 64));
        if online && (setup.dynamic6 || (setup.dhcp4 && behaviour.ipv6_only)) {
            addresses.push((v6(0x2001, 0xdb8).into(), 64));
        }
        if let Some(bridge) = behaviour.bridge.clone().filter(|_| position == 0) {
            let addresses = std::mem::take(&mut addresses);
            all.push(Interface {
                name: bridge,
                mac: "5a:00:00:00:00:01".into(),
                addresses,
            });
        }
        all.push(Interface {
            name,
            mac,
            addresses,
        });
    }
    all
}
