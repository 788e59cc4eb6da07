//! A guest's addresses, as its agent or its node reports them, or as its settings give them.

use std::net::IpAddr;

use pvbook_cluster::guest::Interface;
use pvbook_converge::{Guest, GuestKind, Result};
use pvbook_pve::props::Props;

fn props(guest: &Guest, key: &str) -> Option<Props> {
    Props::parse(key, guest.in_effect(key)?).ok()
}

pub(crate) fn mac(guest: &Guest, nic: &str) -> Option<String> {
    props(guest, nic)?
        .get(guest.kind.mac_key())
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
        nic.set(guest.kind.mac_key(), pvbook_converge::UNKNOWN)?;
        if guest.kind == GuestKind::Container {
            nic.sort();
        }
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

/// The addresses of the interface with this MAC address. IPv4 comes first.
pub(crate) fn reported(interfaces: &[Interface], mac: &str) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for interface in interfaces {
        if interface.has_mac(mac) {
            addresses.extend(&interface.addresses);
        }
    }
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}

/// For a NIC that has no address itself: those of the bridge or bond in the guest that it is a port of.
///
/// The agent does not say which interface is a port of which. So this is the interface that has the NIC's static
/// address, or else the only one that is named as administrators name a bridge, if no other NIC could be its port.
pub(crate) fn bridged(
    interfaces: &[Interface],
    guest: &Guest,
    mac: &str,
    fixed: &[IpAddr],
) -> Vec<IpAddr> {
    let macs = macs(guest);
    let mut bridges = Vec::new();
    for interface in interfaces {
        let addresses = &interface.addresses;
        let is_nic = macs.iter().any(|mac| interface.has_mac(mac));
        if is_nic || addresses.is_empty() {
            continue;
        }
        if addresses.iter().any(|address| fixed.contains(address)) {
            return addresses.clone();
        }
        if is_bridge_name(&interface.name) {
            bridges.push(interface);
        }
    }
    let may_be_port = |mac: &str| {
        let exists = interfaces.iter().any(|interface| interface.has_mac(mac));
        exists && reported(interfaces, mac).is_empty()
    };
    let is_only_port = may_be_port(mac) && macs.iter().filter(|mac| may_be_port(mac)).count() == 1;
    match bridges.as_slice() {
        [bridge] if is_only_port => bridge.addresses.clone(),
        _ => Vec::new(),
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

fn ipconfig(guest: &Guest, nic: &str) -> Option<Props> {
    match guest.kind {
        GuestKind::Vm => props(guest, &nic.replace("net", "ipconfig")),
        GuestKind::Container => props(guest, nic),
    }
}

/// The static addresses that the settings give this NIC.
pub(crate) fn configured(guest: &Guest, nic: &str) -> Vec<IpAddr> {
    let Some(config) = ipconfig(guest, nic) else {
        return Vec::new();
    };
    let mut addresses = Vec::new();
    for part in ["ip", "ip6"] {
        if let Some(Ok(network)) = config.get(part).map(str::parse::<ipnet::IpNet>) {
            addresses.push(network.addr());
        }
    }
    addresses
}

pub(crate) fn expects_ipv4(guest: &Guest, nic: &str) -> bool {
    ipconfig(guest, nic).is_some_and(|config| config.get("ip").is_some_and(|ip| ip != "manual"))
}

/// For a forecast: PVE draws a new SMBIOS UUID for the VM.
pub(crate) fn draw_smbios_uuid(vm: &mut Guest) -> Result<()> {
    let mut smbios = Props::parse("smbios1", vm.get("smbios1").unwrap_or_default())?;
    smbios.set("uuid", pvbook_converge::UNKNOWN)?;
    smbios.sort();
    vm.set("smbios1", Some(smbios.to_string()));
    Ok(())
}

/// For a forecast: PVE draws a new generation id for a VM that is cloned or restored, unless the id is turned off
/// (qemu-server, `clone_vm` in API2/Qemu.pm and `restore_update_config_line` in QemuServer.pm).
pub(crate) fn draw_generation_id(vm: &mut Guest) {
    if vm.get("vmgenid").is_some_and(|id| id != "0") {
        vm.set("vmgenid", Some(pvbook_converge::UNKNOWN.to_owned()));
    }
}
