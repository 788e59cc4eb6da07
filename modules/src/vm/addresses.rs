//! A guest's addresses, as its agent or its node reports them, or as its settings give them.

use std::net::IpAddr;

use pvbook_converge::{Guest, GuestKind, Json, Pve, Result};
use pvbook_pve::Version;
use pvbook_pve::props::Props;
use serde_json::json;

use super::settings::in_effect;

fn props(guest: &Guest, key: &str) -> Option<Props> {
    Props::parse(key, in_effect(guest, key)?).ok()
}

pub(crate) fn has_agent(guest: &Guest) -> bool {
    props(guest, "agent")
        .is_some_and(|agent| agent.get("enabled").is_some_and(|on| pvbook_pve::flag(&on.into())))
}

/// Whether PVE can tell the guest's addresses: a VM's through its agent, a container's from 8.1 on.
pub(crate) async fn can_report(pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
    Ok(match guest.kind {
        GuestKind::Vm => has_agent(guest),
        GuestKind::Container => pve.version().await? >= Version::new(8, 1),
    })
}

/// The guest's interfaces in the agent's form, or `None` while it does not run or answer.
pub(crate) async fn interfaces(pve: &Pve<'_>, guest: &Guest) -> Result<Option<Json>> {
    if guest.kind == GuestKind::Vm {
        return pve.agent(guest, "network-get-interfaces").await;
    }
    pve.answerable(guest)?;
    let reply = pve.query(&guest.path("/interfaces"), &[]).await?;
    let in_full = |interface: &Json| {
        // At first PVE gave one address of each family, with its prefix length.
        let brief =
            ["inet", "inet6"].into_iter().filter_map(|key| interface.get(key)?.as_str()?.split('/').next());
        let brief = brief.map(|address| json!({ "ip-address": address })).collect();
        let all = interface.get("ip-addresses").cloned().unwrap_or(brief);
        json!({ "hardware-address": interface.get("hwaddr"), "ip-addresses": all })
    };
    Ok(reply.as_array().map(|interfaces| interfaces.iter().map(in_full).collect()))
}

fn mac_key(kind: GuestKind) -> &'static str {
    if kind == GuestKind::Vm { "macaddr" } else { "hwaddr" }
}

pub(crate) fn mac(guest: &Guest, nic: &str) -> Option<String> {
    props(guest, nic)?.get(mac_key(guest.kind)).map(str::to_owned)
}

/// For a forecast: every NIC gets a new MAC address.
pub(crate) fn draw_macs(guest: &mut Guest) -> Result<()> {
    for (key, value) in guest.config.iter_mut().filter(|(key, _)| key.starts_with("net")) {
        let mut nic = Props::parse(key, value)?;
        nic.set(mac_key(guest.kind), pvbook_converge::UNKNOWN)?;
        *value = nic.to_string();
    }
    Ok(())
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
    match guest.kind {
        GuestKind::Vm => props(guest, &nic.replace("net", "ipconfig")),
        GuestKind::Container => props(guest, nic),
    }
}

/// The static addresses that the settings give this NIC.
pub(crate) fn configured(guest: &Guest, nic: &str) -> Vec<IpAddr> {
    let config = ipconfig(guest, nic);
    let address = |part| Some(config.as_ref()?.get(part)?.parse::<ipnet::IpNet>().ok()?.addr());
    ["ip", "ip6"].into_iter().filter_map(address).collect()
}

pub(crate) fn expects_ipv4(guest: &Guest, nic: &str) -> bool {
    ipconfig(guest, nic).is_some_and(|config| config.get("ip").is_some_and(|ip| ip != "manual"))
}
