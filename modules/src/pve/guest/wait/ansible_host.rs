//! When the address that a wait found becomes the host's `ansible_host`.

use std::net::IpAddr;

use pvbook_converge::{Guest, Json, Observer, Result, UNKNOWN};
use serde_json::json;

use super::VmWait;
use crate::pve::guest::addresses;

/// The facts that point the host at its guest, or `None` if its `ansible_host` is the user's own business, such as
/// a DNS name or an address behind NAT.
pub(super) fn facts(
    task: &VmWait,
    observer: &Observer,
    guest: &Guest,
    found: &[IpAddr],
) -> Result<Option<Json>> {
    let (Some(host), Some(first)) = (observer.host(), found.first()) else {
        return Ok(None);
    };
    let given = observer.var("ansible_host")?.filter(|given| given != host);
    let mut address = *first;
    if let Some(given) = given {
        // In a plan, an earlier wait may have found an address that only the run will tell.
        if given == UNKNOWN {
            return Ok(Some(UNKNOWN.into()));
        }
        let Some(Ok(given)) = given.as_str().map(str::parse::<IpAddr>) else {
            return Ok(None);
        };
        if found.contains(&given) {
            address = given;
        } else if !was_address_of_nic(task, observer, guest, given)? {
            return Ok(None);
        }
    }
    observer.reach_target_at(address)?;
    let source = json!({ "vmid": guest.vmid, "interface": task.nic(), "address": address });
    Ok(Some(
        json!({ "ansible_host": address, Observer::ADDRESS_SOURCE: source }),
    ))
}

/// As [`facts`], in a plan that does not know the address.
pub(super) fn foreseen_facts(observer: &Observer) -> Result<Option<Json>> {
    let Some(host) = observer.host() else {
        return Ok(None);
    };
    let is_address = |given: &Json| {
        given
            .as_str()
            .is_some_and(|text| text.parse::<IpAddr>().is_ok())
    };
    Ok(
        match observer.var("ansible_host")?.filter(|given| given != host) {
            None => Some(json!({ "ansible_host": UNKNOWN, Observer::ADDRESS_SOURCE: UNKNOWN })),
            Some(given) if given == UNKNOWN || is_address(&given) => Some(UNKNOWN.into()),
            Some(_) => None,
        },
    )
}

/// Whether an earlier wait, or the live inventory, saw this address on the NIC that the task is about.
fn was_address_of_nic(
    task: &VmWait,
    observer: &Observer,
    guest: &Guest,
    address: IpAddr,
) -> Result<bool> {
    // A wait for one family says nothing of the other's addresses.
    if task.family.is_some_and(|family| !family.has(address)) {
        return Ok(false);
    }
    let nic = task.nic();
    if let Some(source) = observer.var(Observer::ADDRESS_SOURCE)?
        && source.get("address") == Some(&json!(address))
    {
        return Ok(source.get("interface") == Some(&json!(nic)));
    }
    let mentions = |value: &Json, text: &str| value.to_string().to_lowercase().contains(text);
    let with_prefix_length = format!("\"{address}/");
    let mac = addresses::mac(guest, nic)
        .unwrap_or_default()
        .to_lowercase();
    for prefix in ["pve_", "proxmox_"] {
        let mut about_nic = Vec::new();
        for key in [nic, &nic.replace("net", "ipconfig")] {
            about_nic.extend(observer.var(&format!("{prefix}{key}"))?);
        }
        for key in ["agent_interfaces", "lxc_interfaces"] {
            if let Some(Json::Array(interfaces)) = observer.var(&format!("{prefix}{key}"))? {
                about_nic.extend(
                    interfaces
                        .into_iter()
                        .filter(|interface| mentions(interface, &mac)),
                );
            }
        }
        if about_nic
            .iter()
            .any(|value| mentions(value, &with_prefix_length))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
