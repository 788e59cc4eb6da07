//! A VM's addresses, as its agent reports them or its cloud-init settings give them.

use std::net::IpAddr;

use pvbook_converge::{Guest, Json};
use pvbook_pve::props::Props;

use super::settings::in_effect;

fn props(guest: &Guest, key: &str) -> Option<Props> {
    Props::parse(key, in_effect(guest, key)?).ok()
}

pub(crate) fn has_agent(guest: &Guest) -> bool {
    props(guest, "agent")
        .is_some_and(|agent| agent.get("enabled").is_some_and(|on| pvbook_pve::flag(&on.into())))
}

pub(crate) fn mac(guest: &Guest, nic: &str) -> Option<String> {
    props(guest, nic)?.get("macaddr").map(str::to_owned)
}

/// The addresses that other machines can use, of the interface with this MAC address. IPv4 comes first.
pub(crate) fn reported(interfaces: &Json, mac: &str) -> Vec<IpAddr> {
    let own = interfaces.as_array().into_iter().flatten().filter(|interface| {
        interface
            .get("hardware-address")
            .and_then(Json::as_str)
            .is_some_and(|own| own.eq_ignore_ascii_case(mac))
    });
    let listed = own.filter_map(|interface| interface.get("ip-addresses")?.as_array()).flatten();
    let parsed = listed.filter_map(|entry| entry.get("ip-address")?.as_str()?.parse::<IpAddr>().ok());
    let mut addresses = parsed
        .filter(|address| match address {
            IpAddr::V4(address) => !address.is_link_local() && !address.is_unspecified(),
            IpAddr::V6(address) => !address.is_unicast_link_local() && !address.is_unspecified(),
        })
        .collect::<Vec<_>>();
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}

fn ipconfig(guest: &Guest, nic: &str) -> Option<Props> {
    props(guest, &nic.replace("net", "ipconfig"))
}

/// The static addresses that cloud-init is told to give this NIC.
pub(crate) fn configured(guest: &Guest, nic: &str) -> Vec<IpAddr> {
    let config = ipconfig(guest, nic);
    let address = |part| Some(config.as_ref()?.get(part)?.parse::<ipnet::IpNet>().ok()?.addr());
    ["ip", "ip6"].into_iter().filter_map(address).collect()
}

pub(crate) fn expects_ipv4(guest: &Guest, nic: &str) -> bool {
    ipconfig(guest, nic).is_some_and(|config| config.get("ip").is_some())
}
