//! Migration, with the copying of local disks.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::VM;
use crate::api::call::{Call, Context};
use crate::api::route::Table;
use crate::api::{ha_manager, lxc};
use crate::error::{Outcome, die, reject};
use crate::runtime::{Boxed, Job};
use crate::schema::{boolean, formats, formatted, int, list, one_of, text};
use crate::world::property::{Drive, slot, split_list};
use crate::world::{Caller, HaActivity, NewVolume, Volume, disk_number, storage_of};
use crate::{Config, Guest, GuestKind, StorageKind};

const SSH_CHECK_SECONDS: f64 = 1.0;

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/qemu/{vmid}/migrate", start)
        .needs(VM, &["VM.Migrate"])
        .params(&[
            formatted("target", formats::node).required(),
            boolean("online|force|with-local-disks"),
            boolean("with-conntrack-state").since(9, 0),
            list("targetstorage", formats::storage_pair),
            one_of("migration_type", "secure|insecure"),
            text("migration_network"),
            int("bwlimit").min(0),
        ]);
}

/// Where `targetstorage` sends the volumes of a storage.
pub(in crate::api) fn mapped<'a>(call: &'a Context, storage: &'a str) -> &'a str {
    let entries = || {
        split_list(
            call.get("target-storage")
                .unwrap_or(call.text("targetstorage")),
        )
    };
    let paired = entries().find_map(|entry| entry.strip_prefix(storage)?.strip_prefix(':'));
    paired
        .or_else(|| entries().find(|entry| !entry.contains(':') && *entry != "1"))
        .unwrap_or(storage)
}

fn check(call: &Context) -> Outcome<Guest> {
    let (world, target) = (call.sim.world(), call.text("target"));
    world.check_quorum()?;
    world.node(target)?;
    call.root_only(&["force", "migration_type", "migration_network"])?;
    let vm = call.unlocked_vm()?;
    if vm.running && !call.flag("online") {
        return die("can't migrate running VM without --online");
    }
    let replicas = world.objects.replication_targets(vm.vmid);
    let has_copy = replicas.is_empty() || replicas.contains(&target);
    if vm.running && !has_copy && !call.flag("force") {
        return die(format!(
            "Cannot live-migrate replicated VM to node '{target}' - not a replication target. Use 'force' to override."
        ));
    }
    for storage in split_list(call.text("targetstorage"))
        .filter(|entry| *entry != "1")
        .filter_map(|entry| entry.rsplit(':').next())
    {
        call.require(&format!("/vms/{}", vm.vmid), &["VM.Config.Disk"])?;
        call.require_space(storage)?;
        if !world.storage_on(target, storage)?.holds("images") {
            return die(format!("storage '{storage}' does not support vm images"));
        }
    }
    for (_, drive) in vm.config.drives() {
        let Some(storage) = storage_of(&drive.file) else {
            continue;
        };
        let stays = world.storage(storage)?.is_shared() || drive.is_medium();
        world.storage_on(
            target,
            if stays {
                storage
            } else {
                mapped(call, storage)
            },
        )?;
    }
    Ok(vm)
}

async fn start(call: Call) -> Outcome<String> {
    if call.text("target") == call.node {
        return reject("target", "target is local node.");
    }
    begin(&call, &check(&call)?)
}

/// Starts the migration of a VM or container, or asks HA for it.
pub(in crate::api) fn begin(call: &Call, guest: &Guest) -> Outcome<String> {
    if !guest.is_ha_managed() {
        return call.fork(task_type(call.kind), call.vmid(), migrate);
    }
    call.fork("hamigrate", call.vmid(), async move |call, job| {
        let (noun, target) = (call.kind.noun(), call.text("target"));
        job.log(format!(
            "Requesting HA migration for {noun} {} to node {target}",
            call.vmid()
        ));
        job.work(0.0).await?;
        ha_manager::check_usable(&call, call.vmid())?;
        // The manager gives the same command to the guests that rules keep with this one (pve-ha-manager,
        // `queue_resource_motion` in `HA/Manager.pm`).
        for companion in ha_manager::companions(&call.sim, call.vmid())? {
            if companion.node != target {
                migrate_under_ha(call_to_move(&call, &companion));
            }
        }
        migrate_under_ha(Rc::clone(&call));
        Ok(())
    })
}

/// The request with which the manager moves `guest` to the target of `call`.
fn call_to_move(call: &Context, guest: &Guest) -> Call {
    let mut params = Config::default();
    params.set("vmid", guest.vmid.to_string());
    params.set("target", call.text("target"));
    for option in ["online", "restart", "with-local-disks", "force"] {
        params.set(option, "1");
    }
    Rc::new(Context {
        sim: Rc::clone(&call.sim),
        caller: Caller::root(),
        node: guest.node.clone(),
        kind: guest.kind,
        params,
        upload: None,
        picks: Vec::new(),
        number: None,
    })
}

fn migrate_under_ha(call: Call) {
    let sim = Rc::clone(&call.sim);
    ha_manager::command(&sim, call.vmid(), HaActivity::Migrating, move |sim, _| {
        let request = Rc::clone(&call);
        let body = move |job: Job| -> Boxed<Outcome> { Box::pin(migrate(request, job)) };
        sim.fork(
            (&call.node, &Caller::root()),
            (task_type(call.kind), call.text("vmid")),
            None,
            Box::new(body),
        )
    });
}

fn task_type(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Qemu => "qmigrate",
        GuestKind::Lxc => "vzmigrate",
    }
}

async fn migrate(call: Call, job: Job) -> Outcome {
    let moved = match call.kind {
        GuestKind::Qemu => relocate(&call, &job).await,
        GuestKind::Lxc => lxc::migrate::relocate(&call, &job).await,
    };
    let logged = |start: &str| {
        job.task
            .as_ref()
            .is_some_and(|task| task.log.borrow().iter().any(|line| line.starts_with(start)))
    };
    let Err(failure) = moved else {
        if logged("ERROR: ") {
            job.log("ERROR: migration finished with problems");
            return die("migration problems");
        }
        job.log("migration finished successfully");
        return Ok(());
    };
    // Once it is under way, the cause is only in the log.
    if logged("starting migration") || logged("shutdown CT") {
        job.log(format!("ERROR: migration aborted: {}", failure.one_line()));
        return die("migration aborted");
    }
    Err(failure)
}

/// Only ZFS, Btrfs and qcow2 carry snapshots to another node, and not from under a running VM.
pub(in crate::api) fn check_snapshots(call: &Context, guest: &Guest, volume: &Volume) -> Outcome {
    let holds = |config: &Config| {
        config
            .disks()
            .any(|(_, disk)| disk.file == volume.volid && !disk.is_cdrom())
    };
    if !guest
        .snapshots
        .values()
        .any(|snapshot| holds(&snapshot.config))
    {
        return Ok(());
    }
    let why = match call.sim.world().storage_holding(&volume.volid)?.kind {
        _ if guest.running && guest.kind == GuestKind::Qemu => {
            "online storage migration not possible if non-replicated snapshot exists"
        }
        StorageKind::Zfspool | StorageKind::Btrfs => return Ok(()),
        _ if volume.format == "qcow2" => return Ok(()),
        _ => "non-migratable snapshot exists",
    };
    die(format!(
        "can't migrate local disk '{}': {why}",
        volume.volid
    ))
}

/// The volumes that have to be copied.
fn local_volumes(call: &Context, vm: &Guest) -> Outcome<Vec<Volume>> {
    let world = call.sim.world();
    if !world.is_online(call.text("target")) {
        return die("Can't connect to destination address using public key");
    }
    let is_device = |(key, value): &(&String, &String)| {
        slot(key, "hostpci").is_some() && !value.contains("mapping=")
    };
    if let Some((key, _)) = vm
        .config
        .iter()
        .find(is_device)
        .filter(|_| !call.flag("force"))
    {
        return die(format!("can't migrate VM which uses local devices: {key}"));
    }
    crate::api::objects::mappings::check_migration(call, vm, call.text("target"))?;
    let is_local = |volid: &str| {
        world
            .storage_holding(volid)
            .is_ok_and(|storage| !storage.is_shared())
    };
    if let Some((_, drive)) = vm
        .config
        .drives()
        .find(|(_, drive)| drive.is_medium() && is_local(&drive.file))
    {
        return die(format!(
            "can't migrate local disk '{}': local cdrom image",
            drive.file
        ));
    }
    let mut volumes = Vec::new();
    for volid in vm.volume_ids().into_iter().filter(|volid| is_local(volid)) {
        let volume = world.existing_volume(&call.node, &volid)?;
        if let Some(base) = &volume.base {
            return die(format!(
                "can't migrate '{volid}' as it's a clone of '{base}'"
            ));
        }
        check_snapshots(call, vm, volume)?;
        if world.has_linked_clones(&call.node, &volid) {
            return die(format!(
                "can't migrate local disk '{volid}': referenced by linked clone(s)"
            ));
        }
        if vm.running && !call.flag("with-local-disks") && !Drive::parse(&volid).is_cloudinit() {
            return die(format!(
                "can't live migrate attached local disks without with-local-disks option ('{volid}')"
            ));
        }
        volumes.push(volume.clone());
    }
    Ok(volumes)
}

/// A volume that QEMU does not mirror travels as a stream. ZFS neither writes nor reads any but its own, and only a
/// file storage reads that of an image file (pve-storage, `volume_transfer_formats`).
fn check_stream(call: &Context, volume: &Volume, target: &str) -> Outcome {
    let world = call.sim.world();
    let guest = world.guest(call.vmid())?;
    let mirrored = |(key, drive): (&str, Drive)| {
        drive.file == volume.volid && !drive.is_cloudinit() && slot(key, "tpmstate").is_none()
    };
    if guest.running && guest.config.drives().any(mirrored) {
        return Ok(());
    }
    let (from, to) = (
        world.storage_holding(&volume.volid)?,
        world.storage(target)?,
    );
    let is_image = matches!(volume.format.as_str(), "qcow2" | "vmdk");
    if (from.kind == StorageKind::Zfspool) == (to.kind == StorageKind::Zfspool)
        && (!is_image || to.has_files())
    {
        return Ok(());
    }
    die(format!(
        "cannot migrate from storage type '{:?}' to '{:?}'",
        from.kind, to.kind
    )
    .to_lowercase())
}

/// Copies volumes to the target, and notes each one's new id.
async fn copy(
    call: &Context,
    job: &Job,
    there: &Job,
    volumes: &[Volume],
    renamed: &mut BTreeMap<String, String>,
) -> Outcome {
    for volume in volumes {
        job.log(format!("found local disk '{}' (attached)", volume.volid));
        let storage = mapped(call, storage_of(&volume.volid).unwrap_or_default());
        check_stream(call, volume, storage)?;
        // A volume that travels as a stream keeps its name if it can (pve-storage, `storage_migrate`).
        let is_streamed = !call.vm()?.running;
        let disk = NewVolume {
            format: Some(volume.format.clone()),
            preferred_number: disk_number(&volume.volid).filter(|_| is_streamed),
            ..NewVolume::disk(call.vmid(), volume.size)
        };
        let new = if Drive::parse(&volume.volid).is_cloudinit() {
            NewVolume {
                format: disk.format,
                ..NewVolume::cloudinit(call.vmid())
            }
        } else {
            disk
        };
        let mut volid = there.allocate(storage, &new).await?;
        if volume.volid.contains("base-") || volume.volid.contains("basevol-") {
            volid = call.sim.world_mut().make_base(&there.node, &volid)?;
        }
        renamed.insert(volume.volid.clone(), volid.clone());
        job.copy(volume.size, storage, call.number("bwlimit"))
            .await?;
        if let Some(copy) = call.sim.world_mut().volume_mut(&there.node, &volid) {
            copy.cloud_init.clone_from(&volume.cloud_init);
        }
        job.log(format!(
            "volume '{}' is '{volid}' on the target",
            volume.volid
        ));
    }
    job.work(call.sim.durations.migrate).await?;
    if call.sim.world().is_online(&there.node) {
        call.check_writable()
    } else {
        die("lost the connection to the target")
    }
}

fn rename(config: &mut Config, renamed: &BTreeMap<String, String>) {
    for (key, drive) in config.clone().volumes() {
        if let Some(file) = renamed.get(&drive.file).cloned() {
            config.set(key, Drive { file, ..drive }.to_string());
        }
    }
}

async fn relocate(call: &Context, job: &Job) -> Outcome {
    let target = call.text("target");
    let _held = job.lock_vm(call.vmid()).await?;
    // The task first tries SSH to the target. Until that has answered, the config has no lock.
    call.sim.sleep(SSH_CHECK_SECONDS).await;
    let vm = check(call)?;
    job.log(format!(
        "starting migration of VM {} to node '{target}'",
        vm.vmid
    ));
    carry(call, job, &local_volumes(call, &vm)?).await
}

/// Copies the local volumes and hands the guest to the target, under `lock: migrate`.
pub(in crate::api) async fn carry(call: &Context, job: &Job, volumes: &[Volume]) -> Outcome {
    let target = call.text("target");
    call.edit_vm(|vm| vm.config.set("lock", "migrate"))?;
    let (there, mut renamed) = (
        Job {
            node: target.to_owned(),
            ..job.clone()
        },
        BTreeMap::new(),
    );
    if let Err(failure) = copy(call, job, &there, volumes, &mut renamed).await {
        there
            .discard(&renamed.into_values().collect::<Vec<_>>())
            .await;
        call.edit_vm(|vm| vm.config.remove("lock"))?;
        return Err(failure);
    }
    call.edit_vm(|vm| {
        let snapshots = vm
            .snapshots
            .values_mut()
            .map(|snapshot| &mut snapshot.config);
        snapshots
            .chain([&mut vm.config, &mut vm.pending])
            .for_each(|config| rename(config, &renamed));
        target.clone_into(&mut vm.node);
    })?;
    call.sim
        .world_mut()
        .objects
        .reverse_replication(call.vmid(), &call.node, target);
    // The VM is on the target, still locked, while the old copies are freed.
    for volid in renamed.keys() {
        if let Err(failure) = job.free(volid).await {
            job.log(format!(
                "ERROR: removing local copy of '{volid}' failed - {}",
                failure.one_line()
            ));
        }
    }
    call.sim
        .world_mut()
        .guest_mut(call.vmid())?
        .config
        .remove("lock");
    Ok(())
}
