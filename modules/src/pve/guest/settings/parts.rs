//! Checking the parts of a property string, such as the `tag` of a NIC, as a task gives them.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};
use pvbook_converge::{AddressRange, Error, GuestKind, Json, Result, closest};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, VolumeId};

use super::container;

pub(super) fn mebibytes(size: &str) -> Option<u64> {
    // Rounded down, a size in KiB could become the 0 that turns the thing off.
    let with_unit = || {
        size.parse::<DiskSize>()
            .ok()
            .map(DiskSize::bytes)
            .filter(|bytes| !(1..1 << 20).contains(bytes))
    };
    size.trim()
        .trim_end_matches(".0")
        .parse()
        .ok()
        .or_else(|| with_unit().map(|bytes| bytes >> 20))
}

fn memory_mebibytes(given: &str) -> Result<u64> {
    mebibytes(given).filter(|mib| *mib >= 16).ok_or_else(|| {
        Error::invalid(format!(
            "`memory` takes MiB from 16 up, or a size such as 4G, not {given:?}"
        ))
    })
}

pub(super) fn parse(kind: GuestKind, name: &str, value: &Json) -> Result<Props> {
    // A decimal comma would be taken for the end of a part.
    if name == "memory"
        && let Some(given) = value.as_str()
        && given.contains(',')
        && !given.contains('=')
    {
        memory_mebibytes(given)?;
    }
    let mut props = Props::from_json(name, value)?;
    if name == "memory"
        && let Some(given) = props.get("current")
    {
        props.set("current", &memory_mebibytes(given)?.to_string())?;
    }
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
    for (part, value) in props.iter() {
        let problem = match (family, part) {
            ("cicustom", _) => snippet_problem(part, value),
            ("ipconfig", _) => address_problem(&props, part, value),
            ("net", _) => nic_problem(kind, &props, part, value),
            ("boot", "legacy") if props.get("order").is_some() => {
                Some("is dropped by PVE beside `order`")
            }
            _ => None,
        };
        if let Some(problem) = problem {
            let error = Error::invalid(format!("`{name}`: {part}={value}: `{part}` {problem}"));
            return Err(error.about(value).at(part));
        }
    }
    check_spelling(kind, name, &props)?;
    Ok(props)
}

fn snippet_problem(part: &str, value: &str) -> Option<&'static str> {
    let is_snippet = value
        .parse::<VolumeId>()
        .is_ok_and(|volume| volume.name().starts_with("snippets/"));
    match part {
        "user" | "network" | "meta" | "vendor" if is_snippet => None,
        "user" | "network" | "meta" | "vendor" => {
            Some("takes a snippet, as in local:snippets/vendor.yml")
        }
        _ => Some("is not one of user, network, meta and vendor"),
    }
}

fn range_problem(part: &str, value: &str) -> Option<&'static str> {
    match value.parse::<AddressRange>() {
        Ok(range) if part == "ip" && range.first().is_ipv6() => {
            Some("takes IPv4 addresses; these go into `ip6`")
        }
        Ok(range) if part == "ip6" && range.first().is_ipv4() => {
            Some("takes IPv6 addresses; these go into `ip`")
        }
        Ok(_) => None,
        Err(problem) => Some(problem),
    }
}

fn address_problem(props: &Props, part: &str, value: &str) -> Option<&'static str> {
    match part {
        "ip" | "ip6" if value.contains('-') => range_problem(part, value),
        "ip" if value != "dhcp" && value.parse::<Ipv4Net>().is_err() => {
            Some("takes dhcp or an address with its prefix length, as in 192.0.2.10/24")
        }
        "ip6" if !matches!(value, "dhcp" | "auto") && value.parse::<Ipv6Net>().is_err() => {
            Some("takes dhcp, auto or an address with its prefix length, as in 2001:db8::10/64")
        }
        // PVE accepts the pair, and then gives the NIC no address at all.
        "gw" if props.get("ip") == Some("dhcp") => Some("cannot go with ip=dhcp"),
        "gw6" if matches!(props.get("ip6"), Some("dhcp" | "auto")) => Some("needs a static ip6"),
        "gw" if value.parse::<Ipv4Addr>().is_err() => Some("takes an IPv4 address"),
        "gw6" if value.parse::<Ipv6Addr>().is_err() => Some("takes an IPv6 address"),
        "ip" | "ip6" | "gw" | "gw6" => None,
        _ => Some("is not one of ip, gw, ip6 and gw6"),
    }
}

fn nic_problem(kind: GuestKind, props: &Props, part: &str, value: &str) -> Option<&'static str> {
    let is_container = kind == GuestKind::Container;
    match part {
        "ip" | "ip6" if is_container && value == "manual" => None,
        // A container's NIC holds the addresses that a VM has in `ipconfig`.
        "ip" | "ip6" | "gw" | "gw6" if is_container => address_problem(props, part, value),
        "tag"
            if !value
                .parse()
                .is_ok_and(|tag: u16| (1..=4094).contains(&tag)) =>
        {
            Some("takes a VLAN id from 1 to 4094")
        }
        "macaddr" | "model" if is_container => {
            Some("is a VM's; a container's NIC has a `name` and a `hwaddr`")
        }
        "macaddr" | "hwaddr" if !is_mac_address(value) => {
            Some("takes a MAC address; in YAML, put it in quotes")
        }
        _ => None,
    }
}

fn is_mac_address(text: &str) -> bool {
    let is_byte = |pair: &str| pair.len() == 2 && pair.chars().all(|c| c.is_ascii_hexdigit());
    text.split(':').count() == 6 && text.split(':').all(is_byte)
}

/// Refuses a part that is nearly a known one. Any other is left to PVE, as a later release may have added it.
pub(super) fn check_spelling(kind: GuestKind, name: &str, props: &Props) -> Result<()> {
    let known = match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        family if kind == GuestKind::Container => container::parts(family),
        "net" => "bridge firewall link_down macaddr model mtu queues rate tag trunks",
        "agent" => "enabled freeze-fs freeze-fs-on-backup fstrim_cloned_disks guest-fsfreeze type",
        "ide" | "sata" | "scsi" | "virtio" => {
            "backup cache discard file format import-from iothread media replicate serial shared size storage"
        }
        _ => "",
    };
    let known = || known.split_whitespace();
    for (part, _) in props
        .iter()
        .filter(|(part, _)| !known().any(|word| word == *part))
    {
        if let Some(meant) = closest(part, known()) {
            return Err(Error::invalid(format!("`{name}` has no part `{part}`"))
                .help(format!("did you mean `{meant}`?"))
                .about(part)
                .at(part));
        }
    }
    Ok(())
}
