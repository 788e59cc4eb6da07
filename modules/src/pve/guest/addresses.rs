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

/// Whether PVE can tell the guest's addresses: a VM's through its agent, a container's from 8.1 on.
pub(crate) async fn can_report(pve: &Pve<'_>, guest: &Guest) -> Result<bool> {
    Ok(match guest.kind {
        GuestKind::Vm => guest.has_agent(),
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
        let brief = ["inet", "inet6"]
            .into_iter()
            .filter_map(|key| interface.get(key)?.as_str()?.split('/').next());
        let brief = brief
            .map(|address| json!({ "ip-address": address }))
            .collect();
        let all = interface.get("ip-addresses").cloned().unwrap_or(brief);
        json!({ "hardware-address": interface.get("hwaddr"), "ip-addresses": all })
    };
    Ok(reply
        .as_array()
        .map(|interfaces| interfaces.iter().map(in_full).collect()))
}

fn mac_key(kind: GuestKind) -> &'static str {
    if kind == GuestKind::Vm {
        "macaddr"
    } else {
        "hwaddr"
    }
}

pub(crate) fn mac(guest: &Guest, nic: &str) -> Option<String> {
    props(guest, nic)?
        .get(mac_key(guest.kind))
        .map(str::to_owned)
}

/// For a forecast: every NIC gets a new MAC address.
pub(crate) fn draw_macs(guest: &mut Guest) -> Result<()> {
    for (key, value) in guest
        .config
        .iter_mut()
        .filter(|(key, _)| key.starts_with("net"))
    {
        let mut nic = Props::parse(key, value)?;
        nic.set(mac_key(guest.kind), pvbook_converge::UNKNOWN)?;
        *value = nic.to_string();
    }
    Ok(())
}

/// The MAC addresses of all of the guest's NICs.
pub(crate) fn macs(guest: &Guest) -> Vec<String> {
    guest
        .config
        .keys()
        .filter(|key| key.starts_with("net"))
        .filter_map(|nic| mac(guest, nic))
        .collect()
}

fn has_mac(interface: &Json, mac: &str) -> bool {
    interface
        .get("hardware-address")
        .and_then(Json::as_str)
        .is_some_and(|own| own.eq_ignore_ascii_case(mac))
}

/// The addresses that other machines can use, of the interface with this MAC address. IPv4 comes first.
pub(crate) fn reported(interfaces: &Json, mac: &str) -> Vec<IpAddr> {
    usable(
        interfaces
            .as_array()
            .into_iter()
            .flatten()
            .filter(|interface| has_mac(interface, mac)),
    )
}

/// For a NIC that has no address itself: those of the bridge or bond in the guest that it is a port of.
///
/// The agent does not say which interface is a port of which. So this is the interface that has the NIC's static
/// address, or else the only one that is named as administrators name a bridge, if no other NIC could be its port.
pub(crate) fn bridged(
    interfaces: &Json,
    guest: &Guest,
    mac: &str,
    fixed: &[IpAddr],
) -> Vec<IpAddr> {
    let all = interfaces.as_array().map(Vec::as_slice).unwrap_or_default();
    let macs = macs(guest);
    let mut bridges = Vec::new();
    for interface in all
        .iter()
        .filter(|interface| !macs.iter().any(|mac| has_mac(interface, mac)))
    {
        let addresses = usable([interface].into_iter());
        if addresses.iter().any(|address| fixed.contains(address)) {
            return addresses;
        }
        if !addresses.is_empty()
            && interface
                .get("name")
                .and_then(Json::as_str)
                .is_some_and(is_bridge_name)
        {
            bridges.push(addresses);
        }
    }
    let is_port = |mac: &str| {
        all.iter().any(|interface| has_mac(interface, mac)) && reported(interfaces, mac).is_empty()
    };
    let only_port = is_port(mac) && macs.iter().filter(|mac| is_port(mac)).count() == 1;
    if only_port && bridges.len() == 1 {
        bridges.concat()
    } else {
        Vec::new()
    }
}

/// Container engines and libvirt name their private bridges otherwise: `docker0`, `br-1a2b3c`, `cni0`, `virbr0`.
fn is_bridge_name(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    [
        "br", "bridge", "vmbr", "ovsbr", "cloudbr", "bond", "team", "br-ex", "br-lan",
    ]
    .contains(&stem)
}

fn usable<'a>(interfaces: impl Iterator<Item = &'a Json>) -> Vec<IpAddr> {
    let listed = interfaces
        .filter_map(|interface| interface.get("ip-addresses")?.as_array())
        .flatten();
    let parsed =
        listed.filter_map(|entry| entry.get("ip-address")?.as_str()?.parse::<IpAddr>().ok());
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
    let address = |part| {
        Some(
            config
                .as_ref()?
                .get(part)?
                .parse::<ipnet::IpNet>()
                .ok()?
                .addr(),
        )
    };
    ["ip", "ip6"].into_iter().filter_map(address).collect()
}

pub(crate) fn expects_ipv4(guest: &Guest, nic: &str) -> bool {
    ipconfig(guest, nic).is_some_and(|config| config.get("ip").is_some_and(|ip| ip != "manual"))
}
