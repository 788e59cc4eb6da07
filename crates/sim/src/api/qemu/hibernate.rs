//! Suspending a VM to disk, and the start that resumes it.

use crate::Guest;
use crate::api::call::{Call, Context};
use crate::error::{Outcome, die};
use crate::runtime::Job;
use crate::world::{NewVolume, storage_of};

/// Where the memory goes: a shared storage that the VM uses is preferred to a local one.
fn state_storage(call: &Context, vm: &Guest) -> String {
    let world = call.sim.world();
    let disks = vm.config.disks().filter(|(_, drive)| !drive.is_cdrom());
    let used = disks.filter_map(|(_, drive)| world.storage(storage_of(&drive.file)?).ok());
    let best = used
        .max_by_key(|storage| storage.is_shared())
        .map(|storage| storage.name.as_str());
    call.get("statestorage")
        .or(vm.config.get("vmstatestorage"))
        .or(best)
        .unwrap_or("local")
        .to_owned()
}

pub(super) fn suspend(call: &Call) -> Outcome<String> {
    let vm = call.vm()?;
    if vm.is_ha_managed() {
        return die("Cannot suspend HA managed VM to disk");
    }
    call.require(&format!("/vms/{}", vm.vmid), &["VM.Config.Disk"])?;
    if vm.config.iter().any(|(key, _)| key.starts_with("hostpci")) {
        return die("cannot suspend VM to disk due to passed-through PCI device(s)");
    }
    let storage = state_storage(call, &vm);
    call.require_space(&storage)?;
    call.fork("qmsuspend", vm.vmid, async move |call, job| {
        let held = job.lock_vm(call.vmid()).await?;
        let vm = call.unlocked_vm()?;
        let state = NewVolume {
            suffix: Some("state-suspend".into()),
            ..NewVolume::disk(vm.vmid, vm.memory_bytes())
        };
        let volid = job.allocate(&storage, &state).await?;
        call.edit_vm(|vm| {
            drop([
                vm.config.set("lock", "suspending"),
                vm.config.set("vmstate", volid),
            ])
        })?;
        drop(held);
        job.work(call.sim.durations.shutdown).await?;
        job.log("State saved, quitting");
        call.edit_vm(|vm| {
            vm.power_off();
            vm.config.set("lock", "suspended");
        })
    })
}

/// The guest goes on where it was: it does not boot, and nothing pending is applied.
pub(super) async fn wake(job: &Job, vmid: u32) -> Outcome {
    job.log("Resuming suspended VM");
    job.work(job.sim.durations.start).await?;
    let state = {
        let mut world = job.sim.world_mut();
        let vm = world.guest_mut(vmid)?;
        vm.running = true;
        vm.config.remove("lock");
        vm.config.remove("vmstate")
    };
    job.discard(state.as_slice()).await;
    Ok(())
}
