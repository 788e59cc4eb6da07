//! Creating a container, making it a template, and destroying it.

use super::{permits, power, restore, update};
use crate::api::call::{Call, Context};
use crate::api::power::{Stop, start_in_new_task};
use crate::api::qemu::VM;
use crate::api::qemu::permits::{check_pool, may_allocate};
use crate::api::route::Table;
use crate::api::storage::check_volume_access;
use crate::error::{Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{boolean, container, formats, formatted, number, text, vmid};
use crate::world::property::{self, Drive, slot};
use crate::world::{NewVolume, split_file_volid, storage_of, volume_owner};
use crate::{Config, Guest, GuestKind, HaState, StorageKind};

const SYSTEMS: [&str; 10] = [
    "debian",
    "devuan",
    "ubuntu",
    "centos",
    "fedora",
    "opensuse",
    "archlinux",
    "alpine",
    "gentoo",
    "nixos",
];

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/lxc", create)
        .params(container::SETTINGS)
        .params(&[
            vmid("vmid").required(),
            text("ostemplate").required().max_length(255),
            formatted("pool", formats::pool_id),
            formatted("storage", formats::storage_id),
            text("password|ssh-public-keys"),
            boolean("force|restore|start|ignore-unpack-errors"),
            boolean("unique").requires("restore"),
            boolean("ha-managed").since(9, 1),
            number("bwlimit").min(0),
        ]);
    table
        .add("POST /nodes/{node}/lxc/{vmid}/template", template)
        .needs(VM, &["VM.Allocate"]);
    table
        .add("DELETE /nodes/{node}/lxc/{vmid}", destroy)
        .needs(VM, &["VM.Allocate"])
        .params(&[boolean("force|purge|destroy-unreferenced-disks")]);
}

fn check_login(call: &Context) -> Outcome {
    if call
        .get("password")
        .is_some_and(|password| password.chars().count() < 5)
    {
        return reject("password", "value must be at least 5 characters long");
    }
    let is_key = |line: &str| {
        ["ssh-", "ecdsa-", "sk-"]
            .iter()
            .any(|kind| line.contains(kind))
    };
    let mut lines = call
        .text("ssh-public-keys")
        .lines()
        .filter(|line| !line.trim().is_empty());
    if lines.all(is_key) {
        Ok(())
    } else {
        die("SSH public key validation error")
    }
}

/// The new container's settings, with each mount's storage filled in.
fn check_create(call: &Context) -> Outcome<Config> {
    check_login(call)?;
    call.sim.world().check_quorum()?;
    let mut settings = update::settings(call);
    settings.retain(|key, value| {
        key != "unprivileged" && slot(key, "unused").is_none() && !value.is_empty()
    });
    let unprivileged = call
        .get("unprivileged")
        .map_or(call.sim.since(9, 0), |flag| flag == "1");
    if !unprivileged && call.sim.since(9, 0) {
        call.require("/", &["Sys.Modify"])?;
    }
    if call.flag("ha-managed") {
        call.require("/", &["Sys.Console"])?;
    }
    call.check_unused(call.vmid())?;
    check_pool(call)?;
    may_allocate(call, "vmid")?;
    let start: Config = unprivileged
        .then_some(("unprivileged", "1"))
        .into_iter()
        .collect();
    settings
        .iter()
        .try_for_each(|(key, value)| permits::check(call, &start, key, Some(value)))?;
    let archive = call.text("ostemplate");
    check_volume_access(call, archive, Some(call.vmid()))?;
    if split_file_volid(archive).is_some_and(|(_, content, _)| content != "vztmpl") {
        return die(format!(
            "unable to use volume {archive} - content type needs to be 'vztmpl'"
        ));
    }
    if !settings.has("rootfs") {
        if settings.volumes().next().is_some() {
            return die("mount points configured, but 'rootfs' not set - aborting");
        }
        settings.set("rootfs", "4");
    }
    for (key, mut mount) in settings.clone().disks() {
        if storage_of(&mount.file).is_none() {
            mount.file = format!("{}:{}", call.get("storage").unwrap_or("local"), mount.file);
        }
        let storage = storage_of(&mount.file).unwrap_or_default();
        if !call
            .sim
            .world()
            .storage_on(&call.node, storage)?
            .holds("rootdir")
        {
            return reject(
                "storage",
                format!("storage '{storage}' does not support container directories"),
            );
        }
        call.require_space(storage)?;
        settings.set(key, mount.to_string());
    }
    Ok(settings.iter().chain(&start).collect())
}

async fn create(call: Call) -> Outcome<String> {
    if call.flag("restore") {
        return restore::restore(call);
    }
    let (settings, vmid) = (check_create(&call)?, call.vmid());
    // The id is claimed before the fork, so a worker that never starts leaves `lock: create` behind.
    let stub = Config::from_iter([("lock", "create")]);
    call.sim
        .world_mut()
        .insert_guest(Guest::new(vmid, GuestKind::Lxc, &call.node, stub));
    call.fork("vzcreate", vmid, async move |call, job| {
        let held = job.lock_vm(vmid).await?;
        let mut created = Vec::new();
        if let Err(failure) = fill(&call, &job, settings, &mut created).await {
            job.discard(&created).await;
            call.sim.world_mut().remove_guest(vmid);
            return Err(failure.after(&format!("unable to create CT {vmid} - ")));
        }
        drop(held);
        if call.flag("start") {
            start_in_new_task(&call.sim, &call.node, &call.caller, vmid);
        }
        Ok(())
    })
}

async fn fill(call: &Context, job: &Job, mut config: Config, created: &mut Vec<String>) -> Outcome {
    let (sim, vmid, archive) = (&call.sim, call.vmid(), call.text("ostemplate"));
    let asked = config.clone();
    let (root, others): (Vec<_>, Vec<_>) = asked.disks().partition(|(key, _)| *key == "rootfs");
    for (key, mut mount) in root.into_iter().chain(others) {
        let Some(size) = mount.requested_size() else {
            continue;
        };
        mount.file = job
            .allocate(
                storage_of(&mount.file).unwrap_or_default(),
                &NewVolume::disk(vmid, size),
            )
            .await?;
        created.push(mount.file.clone());
        mount.set_size(size);
        config.set(key, mount.to_string());
    }
    let path = sim.files.existing(&sim.world(), &call.node, archive)?;
    job.log(format!("extracting archive '{}'", path.display()));
    job.work(sim.durations.copy_per_gib).await?;
    for (key, nic) in asked.iter().filter(|(key, _)| slot(key, "net").is_some()) {
        config.set(key, sim.world_mut().veth_with_mac(nic, false));
    }
    let system = SYSTEMS
        .into_iter()
        .find(|system| archive.contains(system))
        .unwrap_or("debian");
    for (key, default) in [("arch", "amd64"), ("ostype", system)] {
        config.set(key, asked.get(key).unwrap_or(default));
    }
    // Once the system is known the file is written without its lock, while the task goes on.
    call.check_writable()?;
    call.edit_vm(|container| container.config = config.clone())?;
    job.pause(sim.durations.config).await?;
    for (key, default) in [
        ("hostname", format!("CT{vmid}").as_str()),
        ("memory", "512"),
        ("swap", "512"),
    ] {
        config.set(key, asked.get(key).unwrap_or(default));
    }
    let state = if call.flag("start") {
        HaState::Started
    } else {
        HaState::Stopped
    };
    call.edit_vm(|container| {
        container.config = config;
        container.pool = call.get("pool").map(String::from);
        container.ha = call.flag("ha-managed").then_some(state);
        if let Some(keys) = call.get("ssh-public-keys") {
            container
                .files
                .insert("/root/.ssh/authorized_keys".into(), keys.into());
        }
    })
}

/// Answers null, although a task does the work.
async fn template(call: Call) -> Outcome {
    let held = call.job().lock_vm(call.vmid()).await?;
    match call.unlocked_vm()? {
        ct if !ct.snapshots.is_empty() => {
            return die("unable to create template, because CT contains snapshots");
        }
        ct if ct.is_template() => return die("you can't convert a template to a template"),
        ct if ct.running => return die("you can't convert a CT to template if the CT is running"),
        _ => {}
    }
    let forked = call.fork("vztemplate", call.vmid(), async move |call, job| {
        let (_held, mut config) = (held, call.vm()?.config);
        let mounts: Vec<(String, Drive)> = config
            .volumes()
            .filter(|(key, _)| property::is_mount(key))
            .map(|(key, m)| (key.into(), m))
            .collect();
        for (_, mount) in &mounts {
            if !call
                .sim
                .world()
                .storage_holding(&mount.file)
                .is_ok_and(|on| on.kind != StorageKind::Lvm)
            {
                return die(format!(
                    "Template feature is not available for '{}'",
                    mount.file
                ));
            }
        }
        job.work(call.sim.durations.allocate).await?;
        call.check_writable()?;
        for (key, mut mount) in mounts {
            mount.file = call.sim.world_mut().make_base(&call.node, &mount.file)?;
            config.set(&key, mount.to_string());
        }
        config.set("template", "1");
        call.edit_vm(|container| container.config = config)
    });
    forked.map(drop)
}

fn check_destroy(call: &Context) -> Outcome<Guest> {
    let (container, vmid) = (call.vm()?, call.vmid());
    container.check_protection(&format!("can't remove CT {vmid}"))?;
    container.check_lock()?;
    if container.ha.is_some() && !call.flag("purge") {
        return die(format!(
            "unable to remove CT {vmid} - used in HA resources and purge parameter not set."
        ));
    }
    if container.running && !call.flag("force") {
        return die(format!(
            "unable to destroy CT {vmid} - container is running"
        ));
    }
    Ok(container)
}

async fn destroy(call: Call) -> Outcome<String> {
    check_destroy(&call)?;
    call.fork("vzdestroy", call.vmid(), async |call, job| {
        let vmid = call.vmid();
        let _held = job.lock_vm(vmid).await?;
        let container = check_destroy(&call)?;
        power::halt(&job, &container, Stop::Hard).await?;
        job.work(call.sim.durations.config).await?;
        call.check_writable()?;
        let mut volumes = container.volume_ids();
        volumes.retain(|volid| storage_of(volid).is_some() && volume_owner(volid) == Some(vmid));
        if call.flag("destroy-unreferenced-disks") {
            volumes.extend(call.sim.world().volumes_of(&call.node, vmid));
        }
        // Unlike a VM's, a volume that cannot be freed fails the task.
        for volid in volumes {
            job.free(&volid).await?;
        }
        call.remove_destroyed_guest();
        Ok(())
    })
}
