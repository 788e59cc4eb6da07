//! Restoring a container from a backup, as a new one or over an old one.

use super::{permits, update};
use crate::api::backup::{self, Archive};
use crate::api::call::{Call, Context};
use crate::api::qemu::permits::{check_bridge, check_pool, may_allocate};
use crate::error::{Failure, Outcome, die, reject};
use crate::runtime::Job;
use crate::world::property::{Drive, is_mount, slot};
use crate::world::{NewVolume, storage_of, volume_owner};
use crate::{Config, Guest, GuestKind};

/// Every volume goes to this one.
fn storage(call: &Context) -> &str {
    call.get("storage").unwrap_or("local")
}

/// The container that is overwritten, if there is one.
fn check(call: &Context, settings: &Config) -> Outcome<Option<Guest>> {
    if call.flag("start")
        || call.flag("ha-managed")
        || settings.iter().any(|(key, _)| is_mount(key))
    {
        return Err(Failure::not_modelled(
            "a restore that starts, joins HA or is given volumes",
        ));
    }
    call.sim.world().check_quorum()?;
    let (vmid, old) = (call.vmid(), call.vm().ok().filter(|_| call.flag("force")));
    match &old {
        None => call.check_unused(vmid)?,
        Some(old) if old.running => return die("can't overwrite running container"),
        Some(old) => old.check_protection(&format!("unable to restore CT {vmid}"))?,
    }
    check_pool(call)?;
    if old.is_none() || !call.allows(&format!("/vms/{vmid}"), &["VM.Backup"]) {
        may_allocate(call, "vmid")?;
    }
    settings
        .iter()
        .try_for_each(|(key, value)| permits::check(call, &Config::default(), key, Some(value)))?;
    backup::check_access(call, call.text("ostemplate"), Some(vmid))?;
    if !call
        .sim
        .world()
        .storage_on(&call.node, storage(call))?
        .holds("rootdir")
    {
        return reject(
            "storage",
            format!(
                "storage '{}' does not support container directories",
                storage(call)
            ),
        );
    }
    call.require_space(storage(call))?;
    old.iter().try_for_each(Guest::check_lock)?;
    Ok(old)
}

pub(super) fn restore(call: Call) -> Outcome<String> {
    let (settings, vmid) = (update::settings(&call), call.vmid());
    let old = check(&call, &settings)?;
    if old.is_none() {
        call.sim.world_mut().insert_guest(Guest::new(
            vmid,
            GuestKind::Lxc,
            &call.node,
            Config::default(),
        ));
    }
    call.edit_vm(|container| container.config.set("lock", "create"))?;
    call.fork("vzrestore", vmid, async move |call, job| {
        let _held = job.lock_vm(vmid).await?;
        job.log(format!(
            "recovering backed-up configuration from '{}'",
            call.text("ostemplate")
        ));
        let (archive, mut created) = (read(&call, settings, old.as_ref()), Vec::new());
        // Once it has begun on the volumes, a failure takes the old container with it.
        let keeps_old = old.is_some() && archive.is_err();
        let Err(failure) = async { unpack(&call, &job, archive?, &mut created).await }.await else {
            return Ok(());
        };
        job.discard(&created).await;
        if keeps_old {
            call.edit_vm(|container| container.config.remove("lock"))?;
        } else {
            call.sim.world_mut().remove_guest(vmid);
        }
        Err(failure.after(&format!("unable to restore CT {vmid} - ")))
    })
}

/// The archive with the request's settings, if the caller may restore what it holds.
fn read(call: &Context, settings: Config, old: Option<&Guest>) -> Outcome<Archive> {
    let mut archive = Archive::read(call, call.text("ostemplate"))?;
    archive.config = archive.config.iter().chain(&settings).collect();
    let config = &archive.config;
    for (key, nic) in config.iter().filter(|(key, _)| slot(key, "net").is_some()) {
        check_bridge(call, key, nic)?;
    }
    let was_privileged = old.is_some_and(|old| !old.config.flag("unprivileged"));
    if !config.flag("unprivileged") && !was_privileged && call.sim.since(9, 0) {
        call.require("/", &["Sys.Modify"])?;
    }
    let is_refused =
        |(_, mount): &(&str, Drive)| storage_of(&mount.file).is_none() && !call.caller.is_root();
    if let Some((key, _)) = config.volumes().find(is_refused) {
        return die(format!(
            "restoring '{key}' to bind mount is only possible for root"
        ));
    }
    Ok(archive)
}

async fn unpack(call: &Context, job: &Job, archive: Archive, created: &mut Vec<String>) -> Outcome {
    let (
        Archive {
            mut config,
            files,
            behaviour,
            ..
        },
        vmid,
    ) = (archive, call.vmid());
    // PVE makes `rootfs` first, and then the others by number (pve-container, `create_disks` in LXC.pm). A mount point
    // that was not saved is made anew, empty.
    let saved = config.clone();
    let mut mounts: Vec<_> = saved.disks().collect();
    mounts.sort_by_key(|(key, _)| (*key != "rootfs", key.len(), key.to_owned()));
    for (key, mut mount) in mounts {
        let volume = NewVolume::disk(vmid, mount.size().unwrap_or_default());
        mount.file = job.allocate(storage(call), &volume).await?;
        if config.flag("template") {
            mount.file = call.sim.world_mut().make_base(&call.node, &mount.file)?;
        }
        created.push(mount.file.clone());
        config.set(key, mount.to_string());
    }
    let old = call
        .vm()?
        .volume_ids()
        .into_iter()
        .filter(|volid| volume_owner(volid) == Some(vmid));
    job.discard(&old.collect::<Vec<_>>()).await;
    call.edit_vm(|container| {
        (container.config, container.pending) =
            (Config::from_iter([("lock", "create")]), Config::default());
        container.snapshots.clear();
    })?;
    job.copy(
        config.disks().filter_map(|(_, mount)| mount.size()).sum(),
        storage(call),
        call.number("bwlimit"),
    )
    .await?;
    for (key, nic) in config
        .clone()
        .iter()
        .filter(|(key, _)| slot(key, "net").is_some())
    {
        config.set(
            key,
            call.sim.world_mut().veth_with_mac(nic, call.flag("unique")),
        );
    }
    call.check_writable()?;
    call.edit_vm(|container| {
        (container.config, container.files, container.behaviour) = (config, files, behaviour);
        container.pool = call.get("pool").map(String::from).or(container.pool.take());
    })
}
