//! Growing a container's volume.

use std::sync::LazyLock;

use crate::api::call::{Call, Context};
use crate::api::qemu::VM;
use crate::api::route::Table;
use crate::error::{Outcome, die};
use crate::schema::{one_of, pattern, text};
use crate::world::property::{self, Drive};

static MOUNTS: LazyLock<String> =
    LazyLock::new(|| (0..256).fold("rootfs".to_owned(), |all, index| format!("{all}|mp{index}")));

pub(super) fn routes(table: &mut Table) {
    table
        .add("PUT /nodes/{node}/lxc/{vmid}/resize", resize)
        .needs(VM, &["VM.Config.Disk"])
        .params(&[
            one_of("disk", &MOUNTS).required(),
            pattern("size", r"\+?[0-9]+(\.[0-9]+)?[KMGT]?").required(),
            text("digest").max_length(40),
        ]);
}

/// The mount and its new size. This runs before the task and again inside it.
fn check(call: &Context) -> Outcome<(Drive, u64)> {
    let container = call.unlocked_vm()?;
    let mount = Drive::parse(container.config.get(call.text("disk")).unwrap_or_default());
    let world = call.sim.world();
    let storage = world.storage_holding(&mount.file)?;
    let volume = world.existing_volume(&call.node, &mount.file)?;
    if volume.owner != container.vmid {
        return die(format!(
            "can't resize mount point owned by another container ({})",
            volume.owner
        ));
    }
    call.require_space(&storage.name)?;
    let (text, base) = call
        .text("size")
        .strip_prefix('+')
        .map_or((call.text("size"), 0), |text| (text, volume.size));
    match property::parse_size(text)
        .unwrap_or_default()
        .saturating_add(base)
    {
        size if size < volume.size => die("unable to shrink disk size"),
        size if size == volume.size => die("disk is already at specified size"),
        size => Ok((mount, size)),
    }
}

async fn resize(call: Call) -> Outcome<String> {
    check(&call)?;
    call.fork("resize", call.vmid(), async |call, job| {
        let _held = job.lock_vm(call.vmid()).await?;
        let (mut mount, size) = check(&call)?;
        let storage = call.sim.world().storage_holding(&mount.file)?.clone();
        job.work(call.sim.durations.resize * storage.slowness).await?;
        if let Some(volume) = call.sim.world_mut().volume_mut(&call.node, &mount.file) {
            volume.size = storage.round_up(size);
        }
        call.check_writable()?;
        mount.set_size(size);
        call.edit_vm(|container| drop(container.config.set(call.text("disk"), mount.to_string())))?;
        // The failure is no warning of the task's, which ends `OK`.
        if call.vm()?.behaviour.resize2fs_fails_up_to_gib.is_some_and(|gib| size >> 30 <= gib) {
            job.log("Failed to update the container's filesystem: command 'resize2fs' failed: exit code 1");
        }
        Ok(())
    })
}
