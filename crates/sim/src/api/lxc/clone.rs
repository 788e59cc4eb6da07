//! Cloning a container. The source is locked and the new id claimed before the task starts.

use crate::api::call::{Call, Context};
use crate::api::qemu::permits::{check_bridge, check_pool, may_allocate};
use crate::api::route::{Permission, Table};
use crate::error::{Outcome, die};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, number, text, vmid};
use crate::world::property::{self, slot};
use crate::world::{NewVolume, storage_of};
use crate::{Config, Guest, GuestKind};

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/lxc/{vmid}/clone", start)
        .permission(Permission::Custom(may_clone))
        .params(&[
            vmid("newid").required(),
            formatted("hostname", formats::dns_name),
            text("description"),
            formatted("pool", formats::pool_id),
            formatted("snapname", formats::config_id).max_length(40),
            boolean("full"),
            formatted("storage", formats::storage_id),
            formatted("target", formats::node),
            number("bwlimit").min(0),
        ]);
}

fn may_clone(call: &Context) -> Outcome {
    call.require(&format!("/vms/{}", call.text("vmid")), &["VM.Clone"])?;
    may_allocate(call, "newid")
}

fn new_id(call: &Context) -> u32 {
    call.text("newid").parse().unwrap_or_default()
}

fn target(call: &Context) -> Option<&str> {
    call.get("target")
        .filter(|target| *target != call.node && *target != "localhost")
}

fn check_destination(call: &Context) -> Outcome {
    check_pool(call)?;
    let world = call.sim.world();
    target(call).map(|target| world.node(target)).transpose()?;
    if let Some(storage) = call.get("storage") {
        world.storage_on(&call.node, storage)?;
        if let Some(target) = target(call)
            && !world.storage_on(target, storage)?.is_shared()
        {
            return die(format!("can't clone to non-shared storage '{storage}'"));
        }
    }
    world.check_quorum()
}

/// The configuration that is copied, and whether the volumes are.
fn check_source(call: &Context, source: &Guest) -> Outcome<(Config, bool)> {
    let (world, snapshot) = (call.sim.world(), call.get("snapname"));
    let full = call
        .get("full")
        .map_or(!source.is_template(), |full| full == "1");
    if !full && call.get("storage").is_some() {
        return die("parameter 'storage' not allowed for linked clones");
    }
    let config = match snapshot.map(|name| (name, source.snapshots.get(name))) {
        Some((name, None)) => return die(format!("snapshot '{name}' does not exist")),
        Some((_, Some(snapshot))) => &snapshot.config,
        None => &source.config,
    };
    for (key, mount) in config.volumes().filter(|(key, _)| property::is_mount(key)) {
        let Some(own) = storage_of(&mount.file) else {
            let kind = if mount.file.starts_with("/dev/") {
                "device"
            } else {
                "bind"
            };
            return die(format!("unable to clone mountpoint '{key}' (type {kind})"));
        };
        let storage = world.storage(call.get("storage").unwrap_or(own))?;
        call.require_space(&storage.name)?;
        if full && source.running && snapshot.is_none() {
            return die("Full clone of a running container is only possible from a snapshot");
        }
        // A linked clone on a file storage would be qcow2, which a container cannot mount.
        if !full && (storage.has_files() || !world.can_link(&mount.file, snapshot.is_some())) {
            return die(format!(
                "Linked clone feature for '{}' is not available",
                mount.file
            ));
        }
        if let Some(target) = target(call).filter(|_| !storage.is_shared()) {
            return die(format!(
                "can't clone CT to node '{target}' (CT uses local storage)"
            ));
        }
    }
    config
        .iter()
        .try_for_each(|(key, value)| check_bridge(call, key, value))?;
    Ok((config.clone(), full))
}

/// The clone's configuration, locked and without its mounts.
fn first_config(call: &Context, source: &Config) -> Config {
    let mut config = source.clone();
    config.retain(|key, _| {
        !(property::is_mount(key)
            || key.starts_with("unused")
            || matches!(key, "template" | "parent"))
    });
    for (key, nic) in source.iter().filter(|(key, _)| slot(key, "net").is_some()) {
        config.set(key, call.sim.world_mut().veth_with_mac(nic, true));
    }
    for key in ["hostname", "description"] {
        if let Some(value) = call.get(key).filter(|value| !value.is_empty()) {
            config.set(key, value.trim_end_matches('\n'));
        }
    }
    config.set("lock", "create");
    config
}

async fn start(call: Call) -> Outcome<String> {
    check_destination(&call)?;
    drop(call.job().lock_vm(call.vmid()).await?);
    let (source, newid) = (call.unlocked_vm()?, new_id(&call));
    call.check_unused(newid)?;
    let (config, full) = check_source(&call, &source)?;
    // Both locks stay if the worker never starts, or is killed.
    call.edit_vm(|source| source.config.set("lock", "disk"))?;
    let stub = Guest::new(
        newid,
        GuestKind::Lxc,
        &call.node,
        first_config(&call, &config),
    );
    call.sim.world_mut().insert_guest(Guest {
        behaviour: source.behaviour,
        files: source.files,
        ..stub
    });
    call.fork("vzclone", call.vmid(), async move |call, job| {
        if call.sim.since(9, 1) {
            job.log(format!(
                "creating a clone of container {} with ID {newid}",
                call.vmid()
            ));
        }
        let mut created = Vec::new();
        let built = build(&call, &job, (&config, full), &mut created).await;
        call.edit_vm(|source| source.config.remove("lock"))?;
        if let Err(failure) = built {
            call.sim.sleep(1.0).await;
            job.discard(&created).await;
            call.sim.world_mut().remove_guest(newid);
            return Err(failure.after("clone failed: "));
        }
        let mut world = call.sim.world_mut();
        let clone = world.guest_mut(newid)?;
        clone.config.remove("lock");
        clone.node = target(&call).unwrap_or(&call.node).to_owned();
        Ok(())
    })
}

async fn build(
    call: &Context,
    job: &Job,
    (config, full): (&Config, bool),
    created: &mut Vec<String>,
) -> Outcome {
    let newid = new_id(call);
    for (key, mut mount) in config.disks() {
        let how = if full {
            "full clone of mountpoint"
        } else {
            "linked clone of mount point"
        };
        job.log(format!("create {how} {key} ({})", mount.file));
        let original = call
            .sim
            .world()
            .existing_volume(&call.node, &mount.file)?
            .clone();
        let storage = call
            .get("storage")
            .or(storage_of(&original.volid))
            .unwrap_or_default();
        let linked_to = (!full).then(|| original.volid.clone());
        mount.file = job
            .allocate(
                storage,
                &NewVolume {
                    linked_to,
                    ..NewVolume::disk(newid, original.size)
                },
            )
            .await?;
        created.push(mount.file.clone());
        if full {
            job.copy(original.size, storage, call.number("bwlimit"))
                .await?
        } else {
            job.work(0.0).await?
        }
        call.sim.world().check_writable(&call.node, newid)?;
        call.sim
            .world_mut()
            .guest_mut(newid)?
            .config
            .set(key, mount.to_string());
    }
    job.work(call.sim.durations.config).await?;
    call.sim
        .world_mut()
        .objects
        .copy_firewall(call.vmid(), newid);
    call.sim.world_mut().guest_mut(newid)?.pool = call.get("pool").map(String::from);
    Ok(())
}
