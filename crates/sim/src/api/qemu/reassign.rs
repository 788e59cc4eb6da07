//! Giving a disk to another VM of the same node: `move_disk` with `target-vmid`.

use super::pending;
use crate::StorageKind;
use crate::api::call::{Call, Context};
use crate::error::{Outcome, die, reject};
use crate::world::property::{self, Drive};
use crate::world::{NewVolume, storage_of};

fn target(call: &Context) -> (u32, &str) {
    (
        call.text("target-vmid").parse().unwrap_or_default(),
        call.get("target-disk").unwrap_or(call.text("disk")),
    )
}

fn check(call: &Context) -> Outcome<Drive> {
    let (world, key, (target_id, target_key)) = (call.sim.world(), call.text("disk"), target(call));
    let source = call.vm()?;
    let Ok(target) = world.guest(target_id) else {
        return die(format!("could not find target VM {target_id}"));
    };
    if source.node != target.node {
        return die(format!(
            "Both VMs need to be on the same node ({} != {})",
            source.node, target.node
        ));
    }
    source.check_lock().and(target.check_lock())?;
    if source.is_template() || target.is_template() {
        return die("Can't move disks from or to template VMs");
    }
    for (vm, fence) in [(&source, "digest"), (target, "target-digest")] {
        if call.get(fence).is_some_and(|digest| digest != vm.digest()) {
            let text = "detected modified configuration - file changed by other user? Try again.";
            return die(format!("VM {}: {text}", vm.vmid));
        }
    }
    let Some(drive) = source.config.get(key).map(Drive::parse) else {
        return die(format!(
            "Disk '{key}' for VM '{}' does not exist",
            source.vmid
        ));
    };
    let mut in_snapshots = source
        .snapshots
        .values()
        .flat_map(|snapshot| snapshot.config.drives());
    let kind = || Some(world.storage_holding(&drive.file).ok()?.kind);
    if target.config.has(target_key) {
        die(format!(
            "Target disk key '{target_key}' is already in use for VM '{target_id}'"
        ))
    } else if drive.is_medium() {
        die("CD drive contents can't be moved to another VM")
    } else if storage_of(&drive.file).is_none() {
        die(format!("Volume '{}' not managed by PVE", drive.file))
    } else if in_snapshots.any(|(_, held)| held.file == drive.file) {
        die("Can't move disk used by a snapshot to another VM")
    } else if matches!(kind(), Some(StorageKind::Zfs | StorageKind::Iscsi)) {
        die("Storage does not support moving of this disk to another VM")
    } else if source.running && property::is_drive(key) {
        die("Cannot move disk to another VM while the source VM is running - detach first")
    } else if !world.objects.replication_targets(target.vmid).is_empty()
        && kind() != Some(StorageKind::Zfspool)
    {
        die("Cannot move disk to a replicated VM. Storage does not support replication!")
    } else {
        Ok(drive)
    }
}

/// Renames the volume, and takes it out of the source's config and boot order.
fn release(call: &Context, drive: &Drive) -> Outcome<String> {
    let (key, mut world) = (call.text("disk"), call.sim.world_mut());
    world.store_system(call.vmid(), key)?;
    let old = world.existing_volume(&call.node, &drive.file)?.clone();
    let renamed = NewVolume {
        format: Some(old.format),
        // A linked volume stays linked (pve-storage, each plugin's `rename_volume`).
        linked_to: old.base,
        ..NewVolume::disk(target(call).0, old.size)
    };
    let storage = storage_of(&drive.file).unwrap_or_default();
    world.storage_on(&call.node, storage)?;
    world.remove_volume(&call.node, &drive.file);
    let volid = world.create_volume(&call.node, storage, &renamed)?;
    if let Some(volume) = world.volume_mut(&call.node, &volid) {
        volume.system = old.system;
    }
    let config = &mut world.guest_mut(call.vmid())?.config;
    config.remove(key);
    let (gone, order): (Vec<_>, Vec<_>) = config
        .boot_order()
        .into_iter()
        .partition(|device| device == key);
    if !gone.is_empty() {
        config.set(
            "boot",
            if order.is_empty() {
                " ".to_owned()
            } else {
                format!("order={}", order.join(";"))
            },
        );
    }
    Ok(volid)
}

pub(super) fn reassign(call: &Call) -> Outcome<String> {
    let (target_id, target_key) = target(call);
    if call.get("storage").is_some() {
        return reject(
            "target-vmid",
            "either set 'storage' or 'target-vmid', but not both",
        );
    }
    call.require(&format!("/vms/{target_id}"), &["VM.Config.Disk"])?;
    if target_id == call.vmid() {
        return reject(
            "target-vmid",
            "must be different than source VMID to reassign disk",
        );
    }
    call.require_space(storage_of(&check(call)?.file).unwrap_or_default())?;
    let id = format!(
        "{}-{}>{target_id}-{target_key}",
        call.vmid(),
        call.text("disk")
    );
    call.fork("qmmove", id, async move |call, job| {
        let _held = (
            job.lock_vm(call.vmid()).await?,
            job.lock_vm(target_id).await?,
        );
        let mut drive = check(&call)?;
        call.check_writable()?;
        drive.file = release(&call, &drive)?;
        // For a moment, neither VM has it.
        job.work(call.sim.durations.config).await?;
        let (key, mut world) = (target(&call).1, call.sim.world_mut());
        drive.set_size(world.existing_volume(&call.node, &drive.file)?.size);
        let vm = world.guest_mut(target_id)?;
        if !property::is_drive(key) {
            vm.config.set(key, drive.file);
            return Ok(());
        }
        // A disk reaches a slot as in any update of the config.
        vm.pending.set(key, drive.to_string());
        if vm.running {
            pending::hotplug(&mut world, &call.sim.files, target_id, &[key.to_owned()])
        } else {
            pending::apply_all(&mut world, &call.sim.files, target_id)
        }
    })
}
