//! Cloning, phase by phase: stub, drives, unlock, move, pool.

use super::{VM, permits};
use crate::api::call::{Call, Context};
use crate::api::route::{Permission, Table};
use crate::error::{Failure, Outcome, die};
use crate::runtime::{Job, Lock};
use crate::schema::{boolean, formats, formatted, int, one_of, text, vmid};
use crate::world::property::{self, Drive};
use crate::world::{NewVolume, World, storage_of};
use crate::{Config, Guest, GuestKind};

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/qemu/{vmid}/clone", start)
        .permission(Permission::Custom(may_clone))
        .params(&[
            vmid("newid").required(),
            formatted("name", formats::dns_name),
            text("description"),
            formatted("pool", formats::pool_id),
            formatted("snapname", formats::config_id).max_length(40),
            boolean("full"),
            formatted("storage", formats::storage_id),
            one_of("format", "raw|qcow2|vmdk"),
            formatted("target", formats::node),
            int("bwlimit").min(0),
        ]);
}

fn may_clone(call: &Context) -> Outcome {
    call.require(&VM.replace("{vmid}", call.text("vmid")), &["VM.Clone"])?;
    permits::may_allocate(call, "newid")
}

fn new_id(call: &Context) -> u32 {
    call.text("newid").parse().unwrap_or_default()
}

fn target(call: &Context) -> Option<&str> {
    call.get("target")
        .filter(|target| *target != call.node && *target != "localhost")
}

/// What is to be cloned.
struct Source {
    vm: Guest,
    /// The VM's configuration, or its snapshot's.
    config: Config,
    full: bool,
}

impl Source {
    /// The drives that get a volume of their own, each with whether it is copied.
    fn drives(&self) -> impl Iterator<Item = (&str, Drive, bool)> {
        self.config
            .drives()
            .filter(|(_, drive)| !drive.is_medium())
            .map(|(key, drive)| {
                let copied = self.full || drive.is_cloudinit() || key == "tpmstate0";
                (key, drive, copied)
            })
    }
}

fn check_destination(call: &Context) -> Outcome {
    permits::check_pool(call)?;
    let world = call.sim.world();
    target(call).map(|target| world.node(target)).transpose()?;
    if let Some(storage) = call.get("storage") {
        world.storage_on(&call.node, storage)?;
        if call.sim.since(8, 4) {
            permits::check_holds_images(call, &call.node, storage)?;
        }
        if target(call)
            .map(|target| world.storage_on(target, storage))
            .transpose()?
            .is_some_and(|s| !s.is_shared())
        {
            return die(format!("can't clone to non-shared storage '{storage}'"));
        }
    }
    world.check_quorum()
}

/// The checks that run before the task and again inside it.
fn check(call: &Context, was_running: bool) -> Outcome<Source> {
    check_destination(call)?;
    let vm = call.unlocked_vm()?;
    if vm.running != was_running {
        return die("unexpected state change");
    }
    let config = match call
        .get("snapname")
        .map(|name| (name, vm.snapshots.get(name)))
    {
        Some((name, None)) => return die(format!("snapshot '{name}' does not exist")),
        Some((_, Some(snapshot))) => snapshot.config.clone(),
        None => vm.config.clone(),
    };
    let full = call
        .get("full")
        .map_or(!vm.is_template(), |full| full == "1");
    if let Some(name) = ["storage", "format"]
        .into_iter()
        .find(|name| !full && call.get(name).is_some())
    {
        return die(format!("parameter '{name}' not allowed for linked clones"));
    }
    let source = Source { vm, config, full };
    check_access(call, &source.config)?;
    let (world, newid, from_snapshot) = (
        call.sim.world(),
        new_id(call),
        call.get("snapname").is_some(),
    );
    // Only this node's own directory is looked at. A guest elsewhere is met later, in the task.
    if world.vm(&call.node, newid).is_ok() {
        return die(format!(
            "unable to create VM {newid}: config file already exists"
        ));
    }
    if full && was_running && !from_snapshot && source.config.has("tpmstate0") {
        return die("cannot clone TPM state while VM is running");
    }
    if let Some((key, drive, _)) = source
        .drives()
        .find(|(_, d, copied)| !copied && !world.can_link(&d.file, from_snapshot))
    {
        return die(format!(
            "Linked clone feature is not supported for '{}' ({key})",
            drive.file
        ));
    }
    Ok(source)
}

fn check_access(call: &Context, config: &Config) -> Outcome {
    let mut all_shared = true;
    for (_, drive) in config
        .drives()
        .filter(|(_, drive)| !matches!(drive.file.as_str(), "none" | "cdrom"))
    {
        let world = call.sim.world();
        let storage = world.storage_holding(&drive.file)?;
        all_shared &= storage.is_shared();
        if !drive.is_cdrom() {
            call.require_space(call.get("storage").unwrap_or(&storage.name))?;
        }
    }
    for (key, value) in config.iter().filter(|_| call.sim.since(8, 0)) {
        permits::check_passthrough(call, key, value)?;
        permits::check_bridge(call, key, value)?;
    }
    match target(call) {
        Some(target) if !all_shared => die(format!(
            "can't clone VM to node '{target}' (VM uses local storage)"
        )),
        _ => Ok(()),
    }
}

async fn start(call: Call) -> Outcome<String> {
    let running = call.sim.world().vm_runs(&call.node, call.vmid())?;
    check(&call, running)?;
    call.fork("qmclone", call.vmid(), async move |call, job| {
        let newid = new_id(&call);
        let _source_lock = job
            .lock(&Lock::vm(&call.node, call.vmid()), !running, 1.0)
            .await?;
        let _new_lock = job.lock(&Lock::vm(&call.node, newid), false, 1.0).await?;
        let source = check(&call, running)?;
        if call.sim.since(9, 1) {
            job.log(format!(
                "creating a clone of VM {} with ID {newid}",
                call.vmid()
            ));
        }
        write_stub(&call, &source)?;
        let mut created = Vec::new();
        let Err(failure) = build(&call, &job, &source, &mut created).await else {
            return Ok(());
        };
        call.sim.sleep(1.0).await;
        job.discard(&created).await;
        call.sim.world_mut().remove_guest(newid);
        Err(failure.after("clone failed: "))
    })
}

fn write_stub(call: &Context, source: &Source) -> Outcome {
    let (mut world, newid) = (call.sim.world_mut(), new_id(call));
    if world.guests.contains_key(&newid) {
        let path = format!("/etc/pve/nodes/{}/qemu-server/{newid}.conf", call.node);
        return die(format!(
            "close (rename) atomic file '{path}' failed: File exists"
        ));
    }
    let stub = Config::from_iter([
        ("lock", "clone"),
        ("description", " qmclone temporary file"),
    ]);
    let (behaviour, files) = (source.vm.behaviour.clone(), source.vm.files.clone());
    world.objects.copy_firewall(call.vmid(), newid);
    world.insert_guest(Guest {
        behaviour,
        files,
        ..Guest::new(newid, GuestKind::Qemu, &call.node, stub)
    });
    Ok(())
}

/// The clone's configuration, still locked and without the drives that need a volume.
fn first_config(call: &Context, source: &Source) -> Config {
    let mut world = call.sim.world_mut();
    let mut config = source.config.clone();
    config.retain(|key, value| {
        let own_volume = property::is_drive(key) && !Drive::parse(value).is_medium();
        !(own_volume || key.starts_with("unused") || matches!(key, "template" | "parent"))
    });
    for (key, value) in source
        .config
        .iter()
        .filter(|(key, _)| property::slot(key, "net").is_some())
    {
        config.set(key, world.nic_with_mac(value, true));
    }
    renew_smbios_uuid(&mut world, &mut config);
    renew_generation_id(&mut world, &mut config);
    let copy_of = format!(
        "Copy-of-VM-{}",
        source.config.get("name").unwrap_or(call.text("vmid"))
    );
    config.set("name", call.get("name").map_or(copy_of, String::from));
    if let Some(description) = call.get("description").filter(|text| !text.is_empty()) {
        config.set("description", description.trim_end());
    }
    config.set("lock", "clone");
    config
}

async fn build(call: &Context, job: &Job, source: &Source, created: &mut Vec<String>) -> Outcome {
    let (sim, newid) = (&call.sim, new_id(call));
    let mut config = first_config(call, source);
    let write = |config: &Config| {
        sim.world().check_writable(&call.node, newid)?;
        sim.world_mut().guest_mut(newid)?.config = config.clone();
        Ok::<_, Failure>(())
    };
    for (key, drive, copied) in source.drives() {
        job.log(format!(
            "create {} clone of drive {key} ({})",
            if copied { "full" } else { "linked" },
            drive.file
        ));
        config.set(
            key,
            clone_drive(call, job, drive, copied, created)
                .await?
                .to_string(),
        );
        write(&config)?;
    }
    job.work(0.0).await?;
    config.remove("lock");
    write(&config)?;
    job.pause(sim.durations.config).await?;
    if let Some(target) = target(call) {
        target.clone_into(&mut sim.world_mut().guest_mut(newid)?.node);
        job.pause(sim.durations.config).await?;
    }
    permits::check_pool(call)?;
    sim.world_mut().guest_mut(newid)?.pool = call.get("pool").map(String::from);
    Ok(())
}

async fn clone_drive(
    call: &Context,
    job: &Job,
    mut drive: Drive,
    copied: bool,
    created: &mut Vec<String>,
) -> Outcome<Drive> {
    let newid = new_id(call);
    let storage = call
        .get("storage")
        .or(storage_of(&drive.file))
        .unwrap_or_default()
        .to_owned();
    let (mut volume, is_cloudinit) = (NewVolume::cloudinit(newid), drive.is_cloudinit());
    if is_cloudinit {
        // It too is copied in its own format, unless another is asked for (qemu-server, `clone_disk`).
        let own = drive
            .file
            .rsplit_once('.')
            .map_or("raw", |(_, extension)| extension);
        volume.format = Some(call.get("format").unwrap_or(own).to_owned());
    } else {
        let original = call
            .sim
            .world()
            .existing_volume(&call.node, &drive.file)?
            .clone();
        let format = if copied {
            call.get("format").unwrap_or(&original.format)
        } else {
            "qcow2"
        };
        let linked_to = (!copied).then_some(original.volid.clone());
        volume = NewVolume {
            format: Some(format.to_owned()),
            linked_to,
            ..NewVolume::disk(newid, original.size)
        };
    }
    drive.file = job.allocate(&storage, &volume).await?;
    created.push(drive.file.clone());
    drive.options.remove("format");
    if copied {
        drive.set_size(volume.size);
        if call.sim.since(9, 1) {
            job.log(format!("allocated target volume '{}'", drive.file));
        }
    }
    match (is_cloudinit, copied) {
        (true, _) => {}
        (false, true) => {
            job.copy(volume.size, &storage, call.number("bwlimit"))
                .await?
        }
        (false, false) => job.work(0.0).await?,
    }
    Ok(drive)
}

pub(super) fn renew_smbios_uuid(world: &mut World, config: &mut Config) {
    let mut smbios = property::parse(config.get("smbios1").unwrap_or_default(), "");
    smbios.set("uuid", property::uuid(&mut world.random));
    let fields: Vec<_> = smbios
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    config.set("smbios1", fields.join(","));
}

/// A VM that has no generation id, or has turned it off, stays so.
pub(super) fn renew_generation_id(world: &mut World, config: &mut Config) {
    if config.get("vmgenid").is_some_and(|id| id != "0") {
        config.set("vmgenid", property::uuid(&mut world.random));
    }
}
