//! The named formats of parameter values.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::world::property;

type Checked = Result<(), String>;

fn ensure(good: bool, problem: &str) -> Checked {
    if good {
        Ok(())
    } else {
        Err(problem.to_owned())
    }
}

fn looks_like(good: bool, what: &str) -> Checked {
    if good {
        Ok(())
    } else {
        Err(format!("value does not look like a valid {what}"))
    }
}

/// Whether the text is not empty, and has only letters, digits and the `extra` characters.
pub(crate) fn made_of(text: &str, extra: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
}

fn is_label(text: &str) -> bool {
    made_of(text, "-") && !text.starts_with('-') && !text.ends_with('-')
}

pub(crate) fn vmid(text: &str) -> Checked {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    looks_like(
        digits && (3..=9).contains(&text.len()) && !text.starts_with('0'),
        "VM ID",
    )
}

pub(crate) fn node(text: &str) -> Checked {
    looks_like(is_label(text), "node name")
}

pub(crate) fn dns_name(text: &str) -> Checked {
    looks_like(text.split('.').all(is_label), "DNS name")
}

pub(crate) fn address(text: &str) -> Checked {
    looks_like(
        text.parse::<IpAddr>().is_ok() || dns_name(text).is_ok(),
        "address",
    )
}

pub(crate) fn storage_id(text: &str) -> Checked {
    let good = text.len() > 1
        && starts_with_letter(text)
        && made_of(text, "-_.")
        && !text.ends_with(['-', '_', '.']);
    ensure(
        good,
        &format!("storage ID '{text}' contains illegal characters"),
    )
}

pub(crate) fn storage_pair(text: &str) -> Checked {
    if text == "1" {
        Ok(())
    } else {
        text.splitn(2, ':').try_for_each(storage_id)
    }
}

pub(crate) fn volume_id(text: &str) -> Checked {
    let good = text
        .split_once(':')
        .is_some_and(|(storage, name)| storage_id(storage).is_ok() && !name.is_empty());
    ensure(good, &format!("unable to parse volume ID '{text}'"))
}

pub(crate) fn drive_file(text: &str) -> Checked {
    if matches!(text, "none" | "cdrom") || text.starts_with('/') {
        Ok(())
    } else {
        volume_id(text)
    }
}

pub(crate) fn content(text: &str) -> Checked {
    let known = [
        "images", "rootdir", "vztmpl", "iso", "backup", "snippets", "import", "none",
    ];
    ensure(
        known.contains(&text),
        &format!("invalid content type '{text}'"),
    )
}

pub(crate) fn config_id(text: &str) -> Checked {
    let good = text.len() > 1 && starts_with_letter(text) && made_of(text, "_-");
    ensure(good, &format!("invalid configuration ID '{text}'"))
}

pub(crate) fn pool_id(text: &str) -> Checked {
    ensure(
        text.split('/').count() <= 3,
        &format!("pool name '{text}' nested too deeply (max levels = 3)"),
    )?;
    let good = text.split('/').all(|part| made_of(part, "._-"));
    ensure(
        good,
        &format!("pool name '{text}' contains invalid characters"),
    )
}

pub(crate) fn tag(text: &str) -> Checked {
    ensure(
        made_of(text, "_+.-") && !text.starts_with(['+', '.', '-']),
        "invalid characters in tag",
    )
}

pub(crate) fn urlencoded(text: &str) -> Checked {
    ensure(
        text.is_empty() || made_of(text, "-%_.!~*'()"),
        &format!("invalid urlencoded string: {text}"),
    )
}

pub(crate) fn disk_size(text: &str) -> Checked {
    looks_like(property::parse_size(text).is_some(), "disk size")
}

pub(crate) fn bridge(text: &str) -> Checked {
    ensure(made_of(text, "-_."), &format!("invalid bridge ID '{text}'"))
}

pub(crate) fn mac(text: &str) -> Checked {
    let octets: Option<Vec<u8>> = text
        .split(':')
        .map(|part| {
            u8::from_str_radix(part, 16)
                .ok()
                .filter(|_| part.len() == 2)
        })
        .collect();
    looks_like(
        matches!(octets.as_deref(), Some([first, _, _, _, _, _]) if first & 1 == 0),
        "unicast MAC address",
    )
}

pub(crate) fn ipv4(text: &str) -> Checked {
    looks_like(text.parse::<Ipv4Addr>().is_ok(), "IPv4 address")
}

pub(crate) fn ipv6(text: &str) -> Checked {
    looks_like(text.parse::<Ipv6Addr>().is_ok(), "IPv6 address")
}

fn is_cidr(text: &str, address: fn(&str) -> Checked, longest: u8) -> bool {
    text.split_once('/').is_some_and(|(host, prefix)| {
        address(host).is_ok()
            && prefix
                .parse()
                .is_ok_and(|prefix: u8| (8..=longest).contains(&prefix))
    })
}

pub(crate) fn network(text: &str) -> Checked {
    looks_like(
        is_cidr(text, ipv4, 32) || is_cidr(text, ipv6, 128),
        "CIDR network",
    )
}

pub(crate) fn ipv4_config(text: &str) -> Checked {
    looks_like(
        matches!(text, "dhcp" | "manual") || is_cidr(text, ipv4, 32),
        "ipv4 network configuration",
    )
}

pub(crate) fn ipv6_config(text: &str) -> Checked {
    looks_like(
        matches!(text, "dhcp" | "manual" | "auto") || is_cidr(text, ipv6, 128),
        "ipv6 network configuration",
    )
}

pub(crate) fn boot_device(text: &str) -> Checked {
    let disk =
        property::is_drive(text) && !text.starts_with("efidisk") && !text.starts_with("tpmstate");
    let other = ["net", "usb", "hostpci"]
        .iter()
        .any(|bus| property::slot(text, bus).is_some());
    ensure(disk || other, &format!("invalid boot device '{text}'"))
}

pub(crate) fn hotplug(text: &str) -> Checked {
    let known =
        |feature: &&str| ["network", "disk", "cpu", "memory", "usb", "cloudinit"].contains(feature);
    match property::split_list(text).find(|feature| !known(feature)) {
        Some(feature) if !matches!(text, "0" | "1") => {
            Err(format!("invalid hotplug feature '{feature}'"))
        }
        _ => Ok(()),
    }
}

pub(crate) fn startup(text: &str) -> Checked {
    let good = text
        .split(',')
        .filter(|part| !part.trim().is_empty())
        .all(|part| {
            let (key, value) = part.split_once('=').unwrap_or(("order", part));
            matches!(key, "order" | "up" | "down") && value.parse::<u64>().is_ok()
        });
    ensure(good, "unable to parse startup options")
}

pub(crate) fn task_status(text: &str) -> Checked {
    let known = ["ok", "error", "warning", "unknown"].contains(&text.to_lowercase().as_str());
    ensure(known, &format!("invalid status '{text}'"))
}
