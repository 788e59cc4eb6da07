//! What a guest's config says of it at a glance, for `pvbook ls`. The rules are those of the modules.

use std::net::IpAddr;

use pvbook_cluster::guest::Interface;
use pvbook_converge::{Guest, GuestKind, Json, Power, Result};
use pvbook_pve::Vmid;

use super::addresses;
use super::cloud_init::restart::awaits_restart;
use super::common::cloned_from::boot_disk;
use super::common::{ClonedFrom, Description};

/// The guest that another was cloned from.
pub struct Source {
    pub vmid: Vmid,
    /// Its name at that time, if that is on record.
    pub name: Option<String>,
}

/// Without a record in the marker, only a linked clone shows its source, in the name of its disk.
pub fn source(guest: &Guest) -> Result<Option<Source>> {
    if let Some(ClonedFrom { vmid, name, .. }) = ClonedFrom::of(&Description::of(guest)?) {
        return Ok(Some(Source { vmid, name }));
    }
    let base = boot_disk(guest)?.and_then(|disk| disk.base());
    Ok(base.map(|vmid| Source { vmid, name: None }))
}

/// Whether the running guest has settings or cloud-init data that only a restart puts into effect.
pub fn awaits_reboot(guest: &Guest, power: &Power) -> Result<bool> {
    let has_pending_change = power.running && !guest.pending.is_empty();
    Ok(has_pending_change || awaits_restart(guest, &Description::of(guest)?, power))
}

/// In the order of their numbers.
fn nics(guest: &Guest) -> Vec<&str> {
    let keys = guest.config.keys().map(String::as_str);
    let mut nics: Vec<&str> = keys.filter(|key| key.starts_with("net")).collect();
    nics.sort_by_key(|nic| nic.len());
    nics
}

pub fn static_addresses(guest: &Guest) -> Vec<IpAddr> {
    let of_nic = |nic| addresses::configured(guest, nic);
    nics(guest).into_iter().flat_map(of_nic).collect()
}

pub fn has_nic(guest: &Guest) -> bool {
    !nics(guest).is_empty()
}

/// The API path that lists the interfaces inside the running guest, if there is one.
pub fn interfaces_path(guest: &Guest) -> Option<String> {
    match guest.kind {
        GuestKind::Vm if guest.has_agent() => Some(guest.path("/agent/network-get-interfaces")),
        GuestKind::Vm => None,
        GuestKind::Container => Some(guest.path("/interfaces")),
    }
}

/// The addresses of the guest's NICs, from the reply to [`interfaces_path`].
pub fn reported_addresses(guest: &Guest, reply: &Json) -> Option<Vec<IpAddr>> {
    let rows = reply.get("result").unwrap_or(reply).as_array()?;
    let interfaces: Vec<Interface> = rows.iter().map(Interface::read).collect();
    let mut found = Vec::new();
    for nic in nics(guest) {
        let Some(mac) = addresses::mac(guest, nic) else {
            continue;
        };
        found.extend(addresses::reported(&interfaces, &mac));
        if found.is_empty() {
            found = addresses::bridged(&interfaces, guest, &mac, &[]);
        }
    }
    Some(found)
}
