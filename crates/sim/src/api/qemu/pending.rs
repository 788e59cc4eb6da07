//! Moves pending changes into effect: all of them on a stopped VM, and what can be hot-plugged on a running one.

use std::collections::BTreeMap;

use crate::error::{Failure, Outcome};
use crate::world::property::{self, Drive, Nic, slot};
use crate::world::{Files, World, cloudinit, volume_owner};
use crate::{Config, Guest};

/// Keys that never wait, besides the cloud-init ones.
const IMMEDIATE: [&str; 14] = [
    "description",
    "hookscript",
    "lock",
    "migrate_downtime",
    "migrate_speed",
    "name",
    "onboot",
    "protection",
    "shares",
    "startup",
    "tags",
    "vmstatestorage",
    "cpulimit",
    "cpuunits",
];

/// Drive options that QEMU cannot change while it runs.
const FIXED_OPTIONS: [&str; 9] = [
    "aio", "discard", "iothread", "queues", "product", "cache", "ssd", "vendor", "ro",
];

/// Takes a drive out of use: the VM's own disk becomes `unusedN`, or is destroyed if `destroy` is set.
pub(super) fn detach(world: &mut World, vmid: u32, drive: &Drive, destroy: bool) -> Outcome {
    let node = world.guest(vmid)?.node.clone();
    if drive.is_medium() || volume_owner(&drive.file) != Some(vmid) {
        return Ok(());
    }
    if destroy || drive.is_cloudinit() {
        world.remove_volume(&node, &drive.file);
    } else {
        world.guest_mut(vmid)?.add_unused(&drive.file);
    }
    Ok(())
}

/// Puts one pending change into effect.
fn commit(world: &mut World, vmid: u32, key: &str) -> Outcome {
    let vm = world.guest(vmid)?;
    let file_in = |config: &Config| Some(Drive::parse(config.get(key)?).file);
    if property::is_drive(key) && file_in(&vm.config) != file_in(&vm.pending) {
        world.store_system(vmid, key)?;
    }
    let vm = world.guest_mut(vmid)?;
    let (new, destroy) = (
        vm.pending.remove(key),
        vm.pending_delete.remove(key) == Some(true),
    );
    let old = match &new {
        Some(value) => vm.config.set(key, value),
        None => vm.config.remove(key),
    };
    if vm.running && (cloudinit::is_key(key) || key == "name" || slot(key, "net").is_some()) {
        let before = vm
            .cloudinit_before
            .entry(key.to_owned())
            .or_insert_with(|| old.clone());
        if *before == new {
            vm.cloudinit_before.remove(key);
        }
    }
    if !property::is_drive(key) {
        return Ok(());
    }
    let file = new.map(|text| Drive::parse(&text).file);
    if let Some(old) = old
        .map(|text| Drive::parse(&text))
        .filter(|old| Some(&old.file) != file.as_ref())
    {
        detach(world, vmid, &old, destroy)?;
    }
    // A volume that is attached again is no longer unused.
    world
        .guest_mut(vmid)?
        .config
        .retain(|key, value| !key.starts_with("unused") || Some(value) != file.as_deref());
    Ok(())
}

fn waiting(vm: &Guest) -> Vec<String> {
    vm.pending_delete
        .keys()
        .chain(vm.pending.iter().map(|(key, _)| key))
        .cloned()
        .collect()
}

/// Drops changes that change nothing.
pub(super) fn tidy(vm: &mut Guest) {
    vm.pending
        .retain(|key, value| vm.config.get(key) != Some(value));
    vm.pending_delete.retain(|key, _| vm.config.has(key));
}

/// Applies everything to a VM that does not run.
pub(super) fn apply_all(world: &mut World, files: &Files, vmid: u32) -> Outcome {
    let vm = world.guest(vmid)?;
    let new_cloudinit_drive = vm.pending.cloudinit_drive().is_some();
    waiting(vm)
        .iter()
        .try_for_each(|key| commit(world, vmid, key))?;
    if new_cloudinit_drive {
        world.rebuild_cloudinit(files, vmid)
    } else {
        Ok(())
    }
}

fn has_feature(config: &Config, feature: &str) -> bool {
    let features = config
        .get("hotplug")
        .filter(|text| *text != "1")
        .unwrap_or("network,disk,usb");
    property::split_list(features).any(|listed| listed == feature)
}

fn drive_is_pluggable(config: &Config, key: &str, new: Option<&str>) -> Result<bool, String> {
    let hot_bus =
        has_feature(config, "disk") && (key.starts_with("scsi") || key.starts_with("virtio"));
    match (config.get(key).map(Drive::parse), new.map(Drive::parse)) {
        _ if matches!(key, "efidisk0" | "tpmstate0") => Ok(false),
        (Some(old), Some(new)) if old.is_cdrom() != new.is_cdrom() => {
            Err("unable to change media type".into())
        }
        (Some(old), Some(_)) if old.is_cdrom() => Ok(true),
        (Some(old), Some(new)) if old.file == new.file => Ok(FIXED_OPTIONS
            .iter()
            .all(|option| old.options.get(option) == new.options.get(option))),
        (Some(_), _) if hot_bus && config.boot_order().iter().any(|device| device == key) => {
            Err(format!("can't unplug bootdisk '{key}'"))
        }
        _ => Ok(hot_bus),
    }
}

fn nic_is_pluggable(
    world: &World,
    vm: &Guest,
    key: &str,
    new: Option<&str>,
) -> Result<bool, String> {
    let (old, new) = (vm.config.get(key).map(Nic::parse), new.map(Nic::parse));
    let device = |nic: &Nic| {
        format!(
            "{} {} {:?}",
            nic.model,
            nic.mac,
            ["queues", "mtu"].map(|key| nic.options.get(key))
        )
    };
    let pluggable =
        has_feature(&vm.config, "network") || old.as_ref().map(device) == new.as_ref().map(device);
    match new
        .as_ref()
        .and_then(|nic| world.missing_bridge(&vm.node, nic))
    {
        Some(bridge) if pluggable => Err(format!("bridge '{bridge}' does not exist")),
        _ => Ok(pluggable),
    }
}

/// Whether a pending change can reach the running VM now.
fn is_pluggable(world: &World, vm: &Guest, key: &str) -> Result<bool, String> {
    let (config, old, new) = (&vm.config, vm.config.get(key), vm.pending.get(key));
    let agent = |text| {
        let parts = property::parse(text, "enabled");
        (parts.flag("enabled"), parts.get("type").map(String::from))
    };
    Ok(match key {
        _ if IMMEDIATE.contains(&key) || cloudinit::is_key(key) => true,
        _ if property::is_drive(key) => drive_is_pluggable(config, key, new)?,
        _ if slot(key, "net").is_some() => nic_is_pluggable(world, vm, key, new)?,
        _ if slot(key, "usb").is_some() || key == "tablet" => has_feature(config, "usb"),
        "hotplug" => ![old, new]
            .iter()
            .flatten()
            .any(|text| text.contains("cpu") || text.contains("memory")),
        "vcpus" => has_feature(config, "cpu"),
        "memory" => has_feature(config, "memory"),
        "balloon" => (old == Some("0")) == (new == Some("0")),
        "agent" => old.is_some() && old.map(agent) == new.map(agent),
        _ => false,
    })
}

/// Applies what it can of the `changed` keys to a running VM. The rest stays pending with no error.
pub(super) fn hotplug(world: &mut World, files: &Files, vmid: u32, changed: &[String]) -> Outcome {
    let mut errors = BTreeMap::new();
    let vm = world.guest(vmid)?;
    let new_cloudinit_drive = vm
        .pending
        .cloudinit_drive()
        .is_some_and(|(key, _)| changed.iter().any(|k| k == key));
    for key in waiting(vm).into_iter().filter(|key| changed.contains(key)) {
        match is_pluggable(world, world.guest(vmid)?, &key) {
            Ok(true) => commit(world, vmid, &key)?,
            Ok(false) => {}
            Err(problem) => drop(errors.insert(key, format!("hotplug problem - {problem}\n"))),
        }
    }
    let vm = world.guest(vmid)?;
    if new_cloudinit_drive
        || (has_feature(&vm.config, "cloudinit") && !vm.cloudinit_before.is_empty())
    {
        world.rebuild_cloudinit(files, vmid)?;
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(Failure::parameters(errors))
    }
}
