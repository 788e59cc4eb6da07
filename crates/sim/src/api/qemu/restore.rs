//! Restoring a VM from a backup, as a new one or over an old one.

use super::clone::{renew_generation_id, renew_smbios_uuid};
use super::{drives, permits};
use crate::api::backup::{self, Archive};
use crate::api::call::{Call, Context};
use crate::api::power;
use crate::error::{Failure, Outcome, die, reject};
use crate::runtime::Job;
use crate::world::property::slot;
use crate::world::{NewVolume, storage_of, volume_owner};
use crate::{Config, Guest, GuestKind};

/// The settings that override the archive's.
fn check(call: &Context) -> Outcome<Config> {
    if call.flag("live-restore") || call.flag("ha-managed") {
        return Err(Failure::not_modelled("a restore that is live or joins HA"));
    }
    let (settings, vmid) = (drives::settings(call)?, call.vmid());
    call.sim.world().check_quorum()?;
    permits::check_pool(call)?;
    call.get("storage")
        .map(|storage| call.require_space(storage))
        .transpose()?;
    let overwrites = call.flag("force") && call.sim.world().vm(&call.node, vmid).is_ok();
    if !(overwrites && call.allows(&format!("/vms/{vmid}"), &["VM.Backup"])) {
        permits::may_allocate(call, "vmid")?;
    }
    if let Some((key, _)) = settings.drives().next() {
        return reject(key, "option conflicts with option 'archive'");
    }
    backup::check_access(call, call.text("archive"), Some(vmid))?;
    for (key, value) in &settings {
        permits::check_key(call, key)?;
        permits::check_value(call, key, value)?;
    }
    Ok(settings)
}

fn claim(call: &Context) -> Outcome {
    let vmid = call.vmid();
    match call.sim.world().guests.get(&vmid) {
        Some(old) if old.kind == GuestKind::Qemu && old.node == call.node && call.flag("force") => {
            old.check_lock()?
        }
        _ => call.check_unused(vmid)?,
    }
    let mut world = call.sim.world_mut();
    if !world.guests.contains_key(&vmid) {
        world.insert_guest(Guest::new(
            vmid,
            GuestKind::Qemu,
            &call.node,
            Config::default(),
        ));
    }
    world.guest_mut(vmid)?.config.set("lock", "create");
    Ok(())
}

pub(super) async fn restore(call: Call) -> Outcome<String> {
    let (settings, vmid) = (check(&call)?, call.vmid());
    claim(&call).map_err(|failure| failure.after(&format!("unable to restore VM {vmid} - ")))?;
    call.fork("qmrestore", vmid, async move |call, job| {
        // A failure is not cleaned up: the VM stays, with whatever config it has by then.
        let outcome = unpack(&call, &job, settings).await;
        call.edit_vm(|vm| vm.config.remove("lock"))?;
        if outcome.is_ok() && call.flag("start") {
            power::start_in_new_task(&call.sim, &call.node, &call.caller, vmid);
        }
        outcome
    })
}

async fn unpack(call: &Context, job: &Job, settings: Config) -> Outcome {
    let (old, vmid) = (call.vm()?, call.vmid());
    old.check_protection(&format!("unable to restore VM {vmid} -"))?;
    if old.running {
        return die(format!("unable to restore VM {vmid} - vm is running"));
    }
    let _held = job.lock_vm(vmid).await?;
    let Archive {
        mut config,
        disks,
        files,
        behaviour,
        ..
    } = Archive::read(call, call.text("archive"))?;
    let file = call.text("archive").rsplit('/').next().unwrap_or_default();
    job.log(format!(
        "restore vma archive: vma extract -v -r /var/tmp/vzdumptmp.fifo {file} /var/tmp/vzdumptmp"
    ));
    // Once the archive's header is read, the config is a placeholder with no name, no disks and no lock.
    call.edit_vm(|vm| {
        (vm.config, vm.pending) = (Config::from_iter([("memory", "128")]), Config::default());
        vm.snapshots.clear();
    })?;
    // The old disks go first. Those that the archive has nothing for are kept as unused ones.
    let own = old
        .config
        .volumes()
        .filter(|(_, drive)| !drive.is_medium() && volume_owner(&drive.file) == Some(vmid));
    let (replaced, kept): (Vec<_>, Vec<_>) =
        own.partition(|(key, drive)| disks.contains_key(*key) || drive.is_cloudinit());
    job.discard(
        &replaced
            .into_iter()
            .map(|(_, drive)| drive.file)
            .collect::<Vec<_>>(),
    )
    .await;
    let mut created = Vec::new();
    if let Err(failure) = make_disks(call, job, &mut config, &disks, &mut created).await {
        job.discard(&created).await;
        return Err(failure);
    }
    for (key, value) in config
        .clone()
        .iter()
        .filter(|(key, _)| slot(key, "net").is_some())
    {
        config.set(
            key,
            call.sim
                .world_mut()
                .nic_with_mac(value, call.flag("unique")),
        );
    }
    // A restore renews the ids that the archive has, and adds none (qemu-server, `restore_update_config_line`).
    if call.flag("unique") && config.has("smbios1") {
        renew_smbios_uuid(&mut call.sim.world_mut(), &mut config);
    }
    renew_generation_id(&mut call.sim.world_mut(), &mut config);
    call.edit_vm(|vm| {
        vm.config = config.iter().chain(&settings).collect();
        (vm.files, vm.behaviour) = (files, behaviour);
        vm.pool = call.get("pool").map(String::from).or(vm.pool.take());
        kept.iter()
            .for_each(|(_, drive)| vm.add_unused(&drive.file));
    })?;
    if config.flag("template") {
        super::lifecycle::make_bases(call)
    } else {
        Ok(())
    }
}

async fn make_disks(
    call: &Context,
    job: &Job,
    config: &mut Config,
    sizes: &std::collections::BTreeMap<String, u64>,
    created: &mut Vec<String>,
) -> Outcome {
    for (key, mut drive) in config
        .clone()
        .drives()
        .filter(|(_, drive)| !drive.is_medium())
    {
        // A cloud-init drive keeps its format too (qemu-server, `parse_backup_hints` in QemuServer.pm).
        let format = drive.file.ends_with(".qcow2").then(|| "qcow2".to_owned());
        let volume = match sizes.get(key) {
            Some(size) => NewVolume {
                format,
                ..NewVolume::disk(call.vmid(), *size)
            },
            None if drive.is_cloudinit() => NewVolume {
                format,
                ..NewVolume::cloudinit(call.vmid())
            },
            None => {
                config.remove(key);
                continue;
            }
        };
        let storage = call
            .get("storage")
            .or(storage_of(&drive.file))
            .unwrap_or("local")
            .to_owned();
        call.require_space(&storage)?;
        permits::check_holds_images(call, &call.node, &storage)?;
        drive.file = job.allocate(&storage, &volume).await?;
        created.push(drive.file.clone());
        job.copy(volume.size, &storage, call.number("bwlimit"))
            .await?;
        config.set(key, drive.to_string());
    }
    call.check_writable()
}
