//! Snapshots, of VMs and containers alike.

use serde_json::{Value, json};

use super::{VM, read};
use crate::api::call::{Call, Context};
use crate::api::power;
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, text};
use crate::world::property::{is_mount, uuid};
use crate::world::{Snapshot, unix_time, volume_owner};
use crate::{Guest, GuestKind};

pub(super) fn routes(table: &mut Table) {
    let (take_one, any) = (
        &["VM.Snapshot"],
        &["VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"],
    );
    table
        .add("GET /nodes/{node}/qemu/{vmid}/snapshot", list)
        .needs(VM, &["VM.Audit"])
        .protected();
    table
        .add("POST /nodes/{node}/qemu/{vmid}/snapshot", take)
        .needs(VM, take_one)
        .params(&[
            formatted("snapname", formats::config_id)
                .required()
                .max_length(40),
            text("description"),
            boolean("vmstate"),
        ]);
    table
        .add(
            "DELETE /nodes/{node}/qemu/{vmid}/snapshot/{snapname}",
            delete,
        )
        .needs(VM, take_one)
        .params(&[boolean("force")]);
    table
        .add(
            "GET /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
            config,
        )
        .needs(VM, any);
    table
        .add(
            "PUT /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
            describe,
        )
        .needs(VM, take_one)
        .params(&[text("description")]);
    table
        .add(
            "POST /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback",
            roll_back,
        )
        .needs(VM, &["VM.Snapshot", "VM.Snapshot.Rollback"])
        .params(&[boolean("start")]);
}

fn task_kind(call: &Context, vm: &'static str, container: &'static str) -> &'static str {
    if call.kind == GuestKind::Lxc {
        container
    } else {
        vm
    }
}

fn named(call: &Context, vm: &Guest) -> Outcome<Snapshot> {
    let name = call.text("snapname");
    vm.snapshots
        .get(name)
        .cloned()
        .ok_or_else(|| Failure::died(format!("snapshot '{name}' does not exist")))
}

/// Does the slow part under a `lock` key, which stays if the worker is killed.
async fn while_locked(
    call: &Context,
    job: &Job,
    reason: &str,
    check: fn(&Context, &Guest) -> Outcome,
) -> Outcome {
    let held = job.lock_vm(call.vmid()).await?;
    check(call, &call.unlocked_vm()?)?;
    call.check_writable()?;
    call.edit_vm(|vm| vm.config.set("lock", reason))?;
    drop(held);
    let outcome = job.work(call.sim.durations.snapshot).await;
    call.edit_vm(|vm| vm.config.remove("lock"))?;
    outcome
}

pub(in crate::api) async fn list(call: Call) -> Outcome<Vec<Value>> {
    let vm = call.vm()?;
    let with_parent = |mut row: Value, parent: Option<&str>| {
        if let Some(parent) = parent {
            row["parent"] = json!(parent);
        }
        row
    };
    let taken = vm.snapshots.iter().map(|(name, snapshot)| {
        let (description, vmstate) = (&snapshot.description, u8::from(snapshot.with_memory));
        let mut row =
            json!({ "name": name, "description": description, "snaptime": snapshot.time });
        match call.kind {
            GuestKind::Qemu => row["vmstate"] = json!(vmstate),
            GuestKind::Lxc if description.is_empty() => {}
            GuestKind::Lxc => {
                row["description"] = json!(format!("{}\n", description.trim_end_matches('\n')))
            }
        }
        with_parent(row, snapshot.config.get("parent"))
    });
    let current = json!({ "name": "current", "description": "You are here!", "running": u8::from(vm.running), "digest": vm.digest() });
    let mut rows = call.sim.shuffled(taken.collect());
    rows.push(with_parent(current, vm.config.get("parent")));
    Ok(rows)
}

pub(in crate::api) async fn config(call: Call) -> Outcome<Value> {
    let Snapshot {
        mut config,
        description,
        time,
        ..
    } = named(&call, &call.vm()?)?;
    config.set("snaptime", time.to_string());
    config.set("description", description);
    let mut shown = read::render(&call, &config);
    // Unlike the VM's own config, this one is not masked.
    if let Some(stored) = config.get("cipassword") {
        shown["cipassword"] = stored.into();
    }
    Ok(shown)
}

pub(in crate::api) async fn describe(call: Call) -> Outcome {
    let _held = call.job().lock_vm(call.vmid()).await?;
    let mut snapshot = named(&call, &call.unlocked_vm()?)?;
    call.check_writable()?;
    snapshot.description = call
        .get("description")
        .map_or(snapshot.description.clone(), String::from);
    call.edit_vm(|vm| {
        drop(
            vm.snapshots
                .insert(call.text("snapname").to_owned(), snapshot),
        )
    })
}

fn check_take(call: &Context, vm: &Guest) -> Outcome {
    let name = call.text("snapname");
    if vm.is_template() {
        return die("you can't take a snapshot if it's a template");
    }
    if vm.snapshots.contains_key(name) {
        return die(format!("snapshot name '{name}' already used"));
    }
    let binds = vm
        .config
        .volumes()
        .any(|(key, drive)| is_mount(key) && drive.file.starts_with('/'));
    if !binds
        && vm
            .config
            .disks()
            .all(|(_, drive)| drive.is_cdrom() || call.sim.world().can_snapshot(&drive.file))
    {
        Ok(())
    } else {
        die("snapshot feature is not available")
    }
}

pub(in crate::api) async fn take(call: Call) -> Outcome<String> {
    let name = call.text("snapname");
    let reserved = match call.kind {
        GuestKind::Qemu => name.eq_ignore_ascii_case("pending"),
        GuestKind::Lxc => name == "vzdump",
    };
    if name == "current" || reserved {
        return die(format!(
            "unable to use snapshot name '{name}' (reserved name)"
        ));
    }
    call.fork(
        task_kind(&call, "qmsnapshot", "vzsnapshot"),
        call.vmid(),
        async |call, job| {
            while_locked(&call, &job, "snapshot", check_take).await?;
            call.edit_vm(|vm| {
                for (key, drive) in vm
                    .config
                    .disks()
                    .filter(|(key, drive)| !drive.is_cdrom() && !is_mount(key))
                {
                    job.log(format!("snapshotting 'drive-{key}' ({})", drive.file));
                }
                let with_memory = vm.running && call.flag("vmstate");
                let mut snapshot = Snapshot::of(
                    &vm.config,
                    call.text("description"),
                    unix_time(),
                    with_memory,
                );
                snapshot.files = Some(vm.files.clone());
                vm.snapshots
                    .insert(call.text("snapname").to_owned(), snapshot);
                vm.config.set("parent", call.text("snapname"));
            })
        },
    )
}

pub(in crate::api) async fn delete(call: Call) -> Outcome<String> {
    call.fork(
        task_kind(&call, "qmdelsnapshot", "vzdelsnapshot"),
        call.vmid(),
        async |call, job| {
            while_locked(&call, &job, "snapshot-delete", |call, vm| {
                named(call, vm).map(drop)
            })
            .await?;
            let name = call.text("snapname");
            call.edit_vm(|vm| {
                let parent = vm
                    .snapshots
                    .remove(name)
                    .and_then(|mut gone| gone.config.remove("parent"));
                let configs = vm
                    .snapshots
                    .values_mut()
                    .map(|snapshot| &mut snapshot.config)
                    .chain([&mut vm.config]);
                for config in configs.filter(|config| config.get("parent") == Some(name)) {
                    config.remove("parent");
                    parent.as_ref().map(|parent| config.set("parent", parent));
                }
            })
        },
    )
}

pub(in crate::api) async fn roll_back(call: Call) -> Outcome<String> {
    call.fork(
        task_kind(&call, "qmrollback", "vzrollback"),
        call.vmid(),
        async |call, job| {
            while_locked(&call, &job, "rollback", |call, vm| {
                named(call, vm).map(drop)
            })
            .await?;
            let snapshot = named(&call, &call.vm()?)?;
            let generation = uuid(&mut call.sim.world_mut().random);
            call.edit_vm(|vm| {
                vm.power_off();
                if let Some(files) = &snapshot.files {
                    vm.files.clone_from(files);
                }
                let replaced = std::mem::replace(&mut vm.config, snapshot.config.clone());
                replaced
                    .get("description")
                    .map(|description| vm.config.set("description", description));
                vm.config.set("parent", call.text("snapname"));
                if vm.config.get("vmgenid").is_some_and(|id| id != "0") {
                    vm.config.set("vmgenid", generation);
                }
                // Disks that were added since are kept, as unused ones.
                for (_, drive) in replaced.volumes().filter(|(_, drive)| !drive.is_cdrom()) {
                    if volume_owner(&drive.file) == Some(vm.vmid)
                        && !snapshot.config.disks().any(|(_, d)| d.file == drive.file)
                    {
                        vm.add_unused(&drive.file);
                    }
                }
            })?;
            for (_, drive) in snapshot
                .config
                .disks()
                .filter(|(_, drive)| !drive.is_cdrom())
            {
                let mut world = call.sim.world_mut();
                if let (Some(volume), Some(size)) =
                    (world.volume_mut(&call.node, &drive.file), drive.size())
                {
                    volume.size = size;
                }
            }
            if snapshot.with_memory {
                call.edit_vm(|vm| vm.running = true)?;
            } else if call.flag("start") {
                power::start_in_new_task(&call.sim, &call.node, &call.caller, call.vmid());
            }
            Ok(())
        },
    )
}
