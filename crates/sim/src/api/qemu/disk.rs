//! Resizing and moving a disk.

use std::sync::LazyLock;

use super::{VM, permits};
use crate::Guest;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{Param, boolean, formats, formatted, int, one_of, pattern, text, vmid};
use crate::world::property::{self, Drive};
use crate::world::{NewVolume, storage_of};

fn slots(buses: &[(&str, u32)]) -> String {
    let names = buses
        .iter()
        .flat_map(|(bus, count)| (0..*count).map(move |index| format!("{bus}{index}")));
    names.collect::<Vec<_>>().join("|")
}

const BUSES: [(&str, u32); 7] = [
    ("ide", 4),
    ("scsi", 31),
    ("virtio", 16),
    ("sata", 6),
    ("efidisk", 1),
    ("tpmstate", 1),
    ("unused", 256),
];
static DRIVES: LazyLock<String> = LazyLock::new(|| slots(&BUSES[..6]));
static DRIVES_AND_UNUSED: LazyLock<String> = LazyLock::new(|| slots(&BUSES));

/// The parameter `disk`, which names a drive slot.
pub(super) fn disk_param() -> Param {
    one_of("disk", &DRIVES)
}

pub(super) fn routes(table: &mut Table) {
    table
        .add("PUT /nodes/{node}/qemu/{vmid}/resize", resize)
        .needs(VM, &["VM.Config.Disk"])
        .params(&[
            disk_param().required(),
            pattern("size", r"\+?[0-9]+(\.[0-9]+)?[KMGT]?").required(),
            text("digest").max_length(40),
            boolean("skiplock"),
        ]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/move_disk", move_disk)
        .needs(VM, &["VM.Config.Disk"])
        .params(&[
            one_of("disk", &DRIVES_AND_UNUSED).required(),
            formatted("storage", formats::storage_id),
            one_of("format", "raw|qcow2|vmdk"),
            boolean("delete"),
            int("bwlimit").min(0),
            text("digest|target-digest").max_length(40),
            one_of("target-disk", &DRIVES_AND_UNUSED),
            vmid("target-vmid"),
        ]);
}

fn named_drive(call: &Context, vm: &Guest) -> Outcome<Drive> {
    let key = call.text("disk");
    vm.config
        .get(key)
        .map(Drive::parse)
        .ok_or_else(|| Failure::died(format!("disk '{key}' does not exist")))
}

async fn resize(call: Call) -> Outcome<Option<String>> {
    call.root_only(&["skiplock"])?;
    if !call.sim.since(8, 0) {
        return grow(&call, &call.job()).await.map(|()| None);
    }
    call.fork("resize", call.vmid(), async |call, job| {
        grow(&call, &job).await
    })
    .map(Some)
}

async fn grow(call: &Context, job: &Job) -> Outcome {
    let _held = job.lock_vm(call.vmid()).await?;
    let (vm, key) = (call.unlocked_vm()?, call.text("disk"));
    let mut drive = named_drive(call, &vm)?;
    if drive.is_cdrom() {
        return die("you can't resize a cdrom");
    }
    let storage = call.sim.world().storage_holding(&drive.file)?.clone();
    call.require_space(&storage.name)?;
    let volume = call
        .sim
        .world()
        .existing_volume(&call.node, &drive.file)?
        .clone();
    if !call.sim.since(8, 0) && volume.format == "qcow2" && !vm.snapshots.is_empty() {
        return die(format!("can't resize volume: {key} if snapshot exists"));
    }
    let (text, base) = call
        .text("size")
        .strip_prefix('+')
        .map_or((call.text("size"), 0), |text| (text, volume.size));
    let size = property::parse_size(text)
        .unwrap_or_default()
        .saturating_add(base);
    if size < volume.size {
        return die("shrinking disks is not supported");
    }
    if size == volume.size {
        return Ok(());
    }
    if volume.format == "vmdk" {
        return die("can't resize this image format");
    }
    job.work(call.sim.durations.resize * storage.slowness)
        .await?;
    if let Some(volume) = call.sim.world_mut().volume_mut(&call.node, &drive.file) {
        volume.size = storage.round_up(size);
    }
    if storage.has_files() && !vm.running {
        job.log("Image resized.");
    }
    call.check_writable()?;
    // What was asked for, which may be less than the storage gave.
    drive.set_size(size);
    call.edit_vm(|vm| drop(vm.config.set(key, drive.to_string())))
}

fn check_move(call: &Context) -> Outcome<(Drive, NewVolume)> {
    let vm = call.unlocked_vm()?;
    let drive = named_drive(call, &vm)?;
    if drive.is_medium() {
        return die("you can't move a cdrom");
    }
    let old = call
        .sim
        .world()
        .existing_volume(&call.node, &drive.file)?
        .clone();
    let format = call.get("format").unwrap_or(&old.format);
    if storage_of(&drive.file) == call.get("storage") && format == old.format {
        return die("you can't move to the same storage with same format");
    }
    let in_snapshot = vm
        .snapshots
        .values()
        .any(|snapshot| snapshot.config.drives().any(|(_, d)| d.file == drive.file));
    if in_snapshot && call.flag("delete") {
        return die("you can't move a disk with snapshots and delete the source");
    }
    let disk = NewVolume {
        format: Some(format.to_owned()),
        ..NewVolume::disk(vm.vmid, old.size)
    };
    let volume = if drive.is_cloudinit() {
        NewVolume::cloudinit(vm.vmid)
    } else {
        disk
    };
    Ok((drive, volume))
}

async fn move_disk(call: Call) -> Outcome<String> {
    if call.get("target-vmid").is_some() {
        return super::reassign::reassign(&call);
    }
    let Some(storage) = call.get("storage") else {
        return reject("storage", "either 'storage' or 'target-vmid' must be set");
    };
    call.require_space(storage)?;
    permits::check_holds_images(&call, &call.node, storage)?;
    check_move(&call)?;
    call.fork("qmmove", call.vmid(), async |call, job| {
        let _held = job.lock_vm(call.vmid()).await?;
        let ((mut drive, volume), key, storage) =
            (check_move(&call)?, call.text("disk"), call.text("storage"));
        job.log(format!("create full clone of drive {key} ({})", drive.file));
        let failed = |failure: Failure| failure.after("storage migration failed: ");
        let new = job.allocate(storage, &volume).await.map_err(failed)?;
        if let Err(failure) = job
            .copy(volume.size, storage, call.number("bwlimit"))
            .await
            .and_then(|()| call.check_writable())
        {
            job.discard(&[new]).await;
            return Err(failed(failure));
        }
        let old = std::mem::replace(&mut drive.file, new);
        if property::is_drive(key) {
            drive.set_size(volume.size);
        }
        call.edit_vm(|vm| vm.config.set(key, drive.to_string()))?;
        if call.flag("delete") {
            job.discard(&[old]).await;
            return Ok(());
        }
        call.edit_vm(|vm| vm.add_unused(&old))
    })
}
