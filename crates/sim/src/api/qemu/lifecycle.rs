//! Creating a VM, making it a template, and destroying it.

use super::{VM, disk, drives, permits, rewrites};
use crate::api::call::{Call, Context};
use crate::api::power;
use crate::api::route::Table;
use crate::error::{Failure, Outcome, die};
use crate::runtime::{Job, Lock};
use crate::schema::{boolean, formats, formatted, int, text, vm, vmid};
use crate::world::property::slot;
use crate::world::volume_owner;
use crate::{Config, Guest, GuestKind, HaState};

pub(super) fn routes(table: &mut Table) {
    table
        .add("POST /nodes/{node}/qemu", create)
        .params(vm::SETTINGS)
        .params(&[
            vmid("vmid").required(),
            formatted("pool", formats::pool_id),
            formatted("storage", formats::storage_id),
            formatted("import-working-storage", formats::storage_id).since(8, 3),
            text("archive").max_length(255),
            boolean("force|unique").requires("archive"),
            boolean("start|live-restore"),
            boolean("ha-managed").since(9, 1),
            int("bwlimit").min(0),
        ]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/template", template)
        .needs(VM, &["VM.Allocate"])
        .params(&[disk::disk_param()]);
    table
        .add("DELETE /nodes/{node}/qemu/{vmid}", destroy)
        .needs(VM, &["VM.Allocate"])
        .params(&[boolean("purge|destroy-unreferenced-disks|skiplock")]);
}

fn check_create(call: &Context) -> Outcome<Config> {
    let settings = drives::settings(call)?;
    call.sim.world().check_quorum()?;
    permits::check_pool(call)?;
    call.get("storage")
        .map(|storage| call.require_space(storage))
        .transpose()?;
    permits::may_allocate(call, "vmid")?;
    permits::check_storages(call, &settings)?;
    for (key, value) in &settings {
        permits::check_key(call, key)?;
        if !settings.drives().any(|(drive, _)| drive == key) {
            permits::check_value(call, key, value)?;
        }
    }
    Ok(settings)
}

async fn create(call: Call) -> Outcome<String> {
    if call.get("archive").is_some() {
        return super::restore::restore(call).await;
    }
    let (settings, vmid) = (check_create(&call)?, call.vmid());
    let failed = move |failure: Failure| failure.after(&format!("unable to create VM {vmid} - "));
    let lock = Lock::vm(&call.node, vmid);
    drop(call.job().lock(&lock, false, 5.0).await.map_err(failed)?);
    // The id is claimed before the fork, so a worker that never starts leaves `lock: create` behind.
    claim(&call).map_err(failed)?;
    call.fork("qmcreate", vmid, async move |call, job| {
        let mut created = Vec::new();
        let made = async {
            let _held = job.lock(&lock, false, 1.0).await?;
            fill(&call, &job, settings, &mut created).await
        };
        if let Err(failure) = made.await {
            job.discard(&created).await;
            call.sim.world_mut().remove_guest(vmid);
            return Err(failed(failure));
        }
        if call.flag("start") {
            job.log("Execute autostart");
            power::start_in_new_task(&call.sim, &call.node, &call.caller, vmid);
        }
        Ok(())
    })
}

fn claim(call: &Context) -> Outcome {
    let vmid = call.vmid();
    call.check_unused(vmid)?;
    call.sim.world_mut().insert_guest(Guest::new(
        vmid,
        GuestKind::Qemu,
        &call.node,
        Config::from_iter([("lock", "create")]),
    ));
    Ok(())
}

/// The first disk, the first CD-ROM, then the first NIC.
fn default_boot_order(config: &Config) -> Vec<&str> {
    let first = |cdrom: bool| {
        let on_bus = |bus| {
            config
                .drives()
                .find(|(key, drive)| slot(key, bus).is_some() && drive.is_cdrom() == cdrom)
        };
        ["ide", "scsi", "virtio", "sata"]
            .into_iter()
            .find_map(on_bus)
            .map(|(key, _)| key)
    };
    let nic = config
        .iter()
        .map(|(key, _)| key.as_str())
        .find(|key| slot(key, "net").is_some());
    [first(false), first(true), nic]
        .into_iter()
        .flatten()
        .collect()
}

async fn fill(call: &Context, job: &Job, settings: Config, created: &mut Vec<String>) -> Outcome {
    let mut config = settings.clone();
    config.retain(|key, value| {
        !(settings.drives().any(|(drive, _)| drive == key) || (key, value) == ("description", ""))
    });
    for (key, drive) in settings.drives() {
        let drive = drives::realise((call, job), key, drive, &config, created).await?;
        config.set(key, drive.to_string());
    }
    job.work(call.sim.durations.config).await?;
    call.check_writable()?;
    let order = default_boot_order(&config).join(";");
    if !config.has("boot") {
        config.set(
            "boot",
            if order.is_empty() {
                " ".into()
            } else {
                format!("order={order}")
            },
        );
    }
    // Unlike an update, this stores `cipassword` as it is given.
    if let Some(machine) =
        rewrites::pinned_machine(call, config.get("machine")).filter(|_| config.is_windows())
    {
        config.set("machine", machine);
    }
    rewrites::drop_smp(&mut config);
    if let Some(tags) = settings.get("tags").filter(|_| call.sim.since(9, 2)) {
        permits::check_tags(call, "", tags)?;
        config.set("tags", call.sim.world().normal_tags(tags));
    }
    call.sim.world_mut().add_identity(&mut config);
    call.edit_vm(|vm| {
        vm.config = config;
        vm.pool = call.get("pool").map(String::from);
        vm.ha = call.flag("ha-managed").then_some(if call.flag("start") {
            HaState::Started
        } else {
            HaState::Stopped
        });
    })?;
    if settings.flag("template") {
        make_bases(call)
    } else {
        Ok(())
    }
}

pub(super) fn make_bases(call: &Context) -> Outcome {
    let config = call.vm()?.config;
    let wanted = |key: &str| call.get("disk").is_none_or(|disk| disk == key);
    for (key, mut drive) in config
        .drives()
        .filter(|(key, drive)| !drive.is_cdrom() && wanted(key))
    {
        drive.file = call.sim.world_mut().make_base(&call.node, &drive.file)?;
        call.edit_vm(|vm| vm.config.set(key, drive.to_string()))?;
    }
    Ok(())
}

fn check_template(call: &Context) -> Outcome {
    match call.unlocked_vm()? {
        vm if !vm.snapshots.is_empty() => {
            die("unable to create template, because VM contains snapshots")
        }
        vm if vm.is_template() && call.get("disk").is_none() => {
            die("you can't convert a template to a template")
        }
        vm if vm.running => die("you can't convert a VM to template if VM is running"),
        _ => Ok(()),
    }
}

async fn template(call: Call) -> Outcome<String> {
    check_template(&call)?;
    call.fork("qmtemplate", call.vmid(), async |call, job| {
        let _held = job.lock_vm(call.vmid()).await?;
        check_template(&call)?;
        call.check_writable()?;
        // The flag is written first, so for a while this is a template that cannot be linked to.
        call.edit_vm(|vm| vm.config.set("template", "1"))?;
        job.work(call.sim.durations.allocate).await?;
        make_bases(&call)
    })
}

fn check_destroy(call: &Context) -> Outcome<Guest> {
    let (vm, vmid) = (call.vm()?, call.vmid());
    vm.check_protection(&format!("can't remove VM {vmid}"))?;
    if vm.ha.is_some() && !call.flag("purge") {
        return die(format!(
            "unable to remove VM {vmid} - used in HA resources and purge parameter not set."
        ));
    }
    if vm.running {
        die(format!("VM {vmid} is running - destroy failed"))
    } else {
        Ok(vm)
    }
}

async fn destroy(call: Call) -> Outcome<String> {
    call.root_only(&["skiplock"])?;
    check_destroy(&call)?;
    call.fork("qmdestroy", call.vmid(), async |call, job| {
        let vmid = call.vmid();
        let _held = job.lock_vm(vmid).await?;
        let mut volumes = check_destroy(&call)?.volume_ids();
        if call.vm()?.lock() != Some("suspended") {
            call.unlocked_vm()?;
        }
        volumes.retain(|volid| volume_owner(volid) == Some(vmid));
        if let Some(base) = volumes
            .iter()
            .find(|volid| call.sim.world().has_linked_clones(&call.node, volid))
        {
            return die(format!(
                "base volume '{base}' is still in use by linked cloned"
            ));
        }
        job.work(call.sim.durations.config).await?;
        call.check_writable()?;
        if call.flag("destroy-unreferenced-disks") {
            volumes.extend(call.sim.world().volumes_of(&call.node, vmid));
        }
        for volid in volumes {
            if let Err(failure) = job.free(&volid).await {
                job.warn(&format!(
                    "Could not remove disk '{volid}', check manually: {}",
                    failure.one_line()
                ));
            }
        }
        if call.flag("purge") {
            job.log(format!("purging VM {vmid} from related configurations.."));
        }
        call.remove_destroyed_guest();
        Ok(())
    })
}
