//! Starting, stopping and pausing a VM.

use std::rc::Rc;
use std::time::Instant;

use super::{VM, hibernate, pending};
use crate::Guest;
use crate::api::call::Call;
use crate::api::power::{self, Stop, graceful, start_in_new_task};
use crate::api::route::Table;
use crate::error::{Outcome, die};
use crate::runtime::Job;
use crate::schema::{boolean, formats, formatted, int, one_of, text};
use crate::world::property::{Nic, slot};
use crate::world::{Caller, split_file_volid, storage_of};

const POWER: &[&str] = &["VM.PowerMgmt"];

pub(super) fn routes(table: &mut Table) {
    let (timeout, skiplock, from) = (
        int("timeout").min(0),
        boolean("skiplock"),
        formatted("migratedfrom", formats::node),
    );
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/start", start)
        .needs(VM, POWER)
        .params(&[
            timeout,
            skiplock,
            from,
            text("machine|force-cpu|migration_network|stateuri|targetstorage"),
            one_of("migration_type", "secure|insecure"),
            text("nets-host-mtu").since(9, 0),
            boolean("with-conntrack-state").since(9, 0),
        ]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/stop", stop)
        .needs(VM, POWER)
        .params(&[
            timeout,
            skiplock,
            from,
            boolean("keepActive"),
            boolean("overrule-shutdown").since(8, 2),
        ]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/shutdown", shutdown)
        .needs(VM, POWER)
        .params(&[timeout, skiplock, boolean("forceStop|keepActive")]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/reboot", reboot)
        .needs(VM, POWER)
        .params(&[timeout]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/reset", reset)
        .needs(VM, POWER)
        .params(&[skiplock]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/suspend", |call| {
            set_paused(call, true)
        })
        .needs(VM, POWER)
        .params(&[
            skiplock,
            boolean("todisk"),
            formatted("statestorage", formats::storage_id).requires("todisk"),
        ]);
    table
        .add("POST /nodes/{node}/qemu/{vmid}/status/resume", |call| {
            set_paused(call, false)
        })
        .needs(VM, POWER)
        .params(&[skiplock, boolean("nocheck")]);
}

fn look(job: &Job, vmid: u32, skiplock: bool) -> Outcome<Guest> {
    let vm = job.sim.world().vm(&job.node, vmid)?.clone();
    if skiplock {
        Ok(vm)
    } else {
        vm.check_lock().map(|()| vm)
    }
}

/// What QEMU itself would refuse to start with.
fn check_devices(job: &Job, vmid: u32) -> Outcome {
    let world = job.sim.world();
    let config = &world.vm(&job.node, vmid)?.config;
    for (_, drive) in config
        .drives()
        .filter(|(_, drive)| storage_of(&drive.file).is_some())
    {
        world.storage_on(&job.node, storage_of(&drive.file).unwrap_or_default())?;
        match split_file_volid(&drive.file) {
            Some(_) => drop(job.sim.files.existing(&world, &job.node, &drive.file)?),
            None => drop(world.existing_volume(&job.node, &drive.file)?),
        }
    }
    let mut nics = config
        .iter()
        .filter(|(key, _)| slot(key, "net").is_some())
        .map(|(_, text)| Nic::parse(text));
    if let Some(bridge) = nics.find_map(|nic| world.missing_bridge(&job.node, &nic)) {
        job.log(format!("bridge '{bridge}' does not exist"));
        return die("start failed: QEMU exited with code 1");
    }
    let (cpus, most) = (world.guest(vmid)?.cpus(), world.node(&job.node)?.cpus);
    if cpus > u64::from(most) {
        die(format!("MAX {most} vcpus allowed per VM on this node"))
    } else {
        Ok(())
    }
}

pub(in crate::api) async fn power_on(job: &Job, vmid: u32, skiplock: bool) -> Outcome {
    let sim = &job.sim;
    sim.world().check_quorum()?;
    let _held = job.lock_vm(vmid).await?;
    if look(job, vmid, true)?.is_template() {
        return die("you can't start a vm if it's a template");
    }
    if look(job, vmid, true)?.lock() == Some("suspended") {
        return hibernate::wake(job, vmid).await;
    }
    if look(job, vmid, skiplock)?.running {
        return die(format!("VM {vmid} already running"));
    }
    pending::apply_all(&mut sim.world_mut(), &sim.files, vmid)?;
    if sim.world().guest(vmid)?.config.cloudinit_drive().is_some() {
        job.log("generating cloud-init ISO");
    }
    sim.world_mut().rebuild_cloudinit(&sim.files, vmid)?;
    check_devices(job, vmid)?;
    job.work(sim.durations.start).await?;
    sim.world_mut().boot(&sim.files, vmid, Some(Instant::now()))
}

pub(in crate::api) async fn power_off(job: &Job, vmid: u32, skiplock: bool, how: Stop) -> Outcome {
    let (sim, durations) = (&job.sim, job.sim.durations);
    let _held = job.lock_vm(vmid).await?;
    if !sim.world().vm_runs(&job.node, vmid)? {
        return Ok(());
    }
    let vm = look(job, vmid, skiplock)?;
    match how {
        Stop::Hard => job.work(durations.stop).await?,
        Stop::Shutdown { timeout, force } => {
            if vm.agent_enabled() && vm.behaviour.no_agent {
                job.log(format!("QEMU Guest Agent is not running - VM {vmid} qga command 'guest-ping' failed - got timeout"));
            }
            let obeys =
                !vm.behaviour.ignores_shutdown && !vm.paused && durations.shutdown <= timeout;
            job.work(if obeys { durations.shutdown } else { timeout })
                .await?;
            match (obeys, force) {
                (true, _) => {}
                (false, true) => job.log("VM quit/powerdown failed - terminating now with SIGTERM"),
                (false, false) => return die("VM quit/powerdown failed - got timeout"),
            }
        }
    }
    let mut world = sim.world_mut();
    world.guest_mut(vmid)?.power_off();
    pending::apply_all(&mut world, &sim.files, vmid)
        .unwrap_or_else(|failure| job.log(failure.one_line()));
    Ok(())
}

async fn start(call: Call) -> Outcome<String> {
    call.root_only(&[
        "skiplock",
        "stateuri",
        "migratedfrom",
        "migration_type",
        "migration_network",
        "targetstorage",
        "force-cpu",
    ])?;
    power::bring_up(&call)
}

fn bring_down(call: &Call, how: Stop) -> Outcome<String> {
    call.root_only(&["skiplock", "keepActive", "migratedfrom"])?;
    power::bring_down(call, how)
}

async fn stop(call: Call) -> Outcome<String> {
    bring_down(&call, Stop::Hard)
}

async fn shutdown(call: Call) -> Outcome<String> {
    if call.vm().is_ok_and(|vm| vm.paused) && !call.flag("forceStop") {
        return die("VM is paused - cannot shutdown");
    }
    bring_down(&call, graceful(&call))
}

fn check_running(call: &Call) -> Outcome {
    if call.sim.world().vm_runs(&call.node, call.vmid())? {
        Ok(())
    } else {
        die(format!("VM {} not running", call.vmid()))
    }
}

async fn reboot(call: Call) -> Outcome<String> {
    check_running(&call)?;
    call.fork("qmreboot", call.vmid(), async |call, job| {
        power_off(&job, call.vmid(), false, graceful(&call)).await?;
        // This task ends with the VM down. The node starts it again in a task of its own.
        let sim = Rc::clone(&call.sim);
        sim.in_background(Box::pin(async move {
            call.sim.sleep(call.sim.durations.stop).await;
            if call.sim.world().is_online(&call.node) {
                start_in_new_task(&call.sim, &call.node, &Caller::root(), call.vmid());
            }
        }));
        Ok(())
    })
}

async fn reset(call: Call) -> Outcome<String> {
    call.root_only(&["skiplock"])?;
    check_running(&call)?;
    call.fork("qmreset", call.vmid(), async |call, job| {
        let _held = job.lock_vm(call.vmid()).await?;
        call.unlocked_vm()?;
        job.work(call.sim.durations.config).await?;
        // The same QEMU process: nothing pending is applied, and the cloud-init drive is not rebuilt.
        check_running(&call)?;
        call.sim
            .world_mut()
            .boot(&call.sim.files, call.vmid(), Some(Instant::now()))
    })
}

async fn set_paused(call: Call, paused: bool) -> Outcome<String> {
    call.root_only(&["skiplock", "nocheck"])?;
    check_running(&call)?;
    if call.flag("todisk") {
        return hibernate::suspend(&call);
    }
    call.fork(
        if paused { "qmpause" } else { "qmresume" },
        call.vmid(),
        async move |call, job| {
            let _held = job.lock_vm(call.vmid()).await?;
            call.unlocked_vm()?;
            job.work(call.sim.durations.config).await?;
            call.edit_vm(|vm| vm.paused = paused && vm.running)
        },
    )
}
