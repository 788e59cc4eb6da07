//! Starting and stopping a container. Unlike a VM's, these calls refuse at once what is already so.

use std::time::Instant;

use super::update;
use crate::api::call::{Call, Context};
use crate::api::power::{self, Stop, graceful};
use crate::api::qemu::VM;
use crate::api::route::Table;
use crate::error::{Outcome, die, reject};
use crate::runtime::Job;
use crate::schema::{boolean, int};
use crate::world::World;
use crate::world::property::{Nic, slot};
use crate::{Guest, GuestKind};

pub(super) fn routes(table: &mut Table) {
    let (power, timeout) = (&["VM.PowerMgmt"], int("timeout").min(0));
    table
        .add("POST /nodes/{node}/lxc/{vmid}/status/start", start)
        .needs(VM, power)
        .params(&[boolean("skiplock|debug")]);
    table
        .add("POST /nodes/{node}/lxc/{vmid}/status/stop", stop)
        .needs(VM, power)
        .params(&[
            boolean("skiplock"),
            boolean("overrule-shutdown").since(8, 2),
        ]);
    table
        .add("POST /nodes/{node}/lxc/{vmid}/status/shutdown", shutdown)
        .needs(VM, power)
        .params(&[timeout, boolean("forceStop")]);
    table
        .add("POST /nodes/{node}/lxc/{vmid}/status/reboot", reboot)
        .needs(VM, power)
        .params(&[timeout]);
}

fn look(job: &Job, vmid: u32, skiplock: bool) -> Outcome<Guest> {
    let container = job
        .sim
        .world()
        .of_kind(GuestKind::Lxc, &job.node, vmid)?
        .clone();
    if !skiplock && container.lock() != Some("mounted") {
        container.check_lock()?;
    }
    Ok(container)
}

pub(super) fn check_bridge(world: &World, node: &str, nic: &str) -> Outcome {
    match world.missing_bridge(node, &Nic::parse(nic)) {
        Some(bridge) => die(format!("bridge '{bridge}' does not exist")),
        None => Ok(()),
    }
}

/// Starts a container whose lock is held.
pub(super) async fn boot(job: &Job, mut container: Guest) -> Outcome {
    let (sim, vmid) = (&job.sim, container.vmid);
    update::apply_all(&mut sim.world_mut(), &mut container);
    let config = container.config.clone();
    sim.world_mut().insert_guest(container);
    for (_, mount) in config.disks() {
        sim.world().existing_volume(&job.node, &mount.file)?;
    }
    let mut nics = config.iter().filter(|(key, _)| slot(key, "net").is_some());
    if let Err(failure) = nics.try_for_each(|(_, nic)| check_bridge(&sim.world(), &job.node, nic)) {
        job.log(failure.one_line());
        return die(format!("startup for container '{vmid}' failed"));
    }
    job.work(sim.durations.start).await?;
    sim.world_mut().boot(&sim.files, vmid, Some(Instant::now()))
}

pub(in crate::api) async fn power_on(job: &Job, vmid: u32, skiplock: bool) -> Outcome {
    let _held = job.lock_vm(vmid).await?;
    match look(job, vmid, skiplock)? {
        container if container.is_template() => die("you can't start a CT if it's a template"),
        // lxc-start finds it running, and the state that is waited for has been reached.
        container if container.running => Ok(()),
        container => boot(job, container).await,
    }
}

/// Brings down a container whose lock is held.
pub(super) async fn halt(job: &Job, container: &Guest, how: Stop) -> Outcome {
    let durations = job.sim.durations;
    match how {
        _ if !container.running => return Ok(()),
        Stop::Hard => job.work(durations.stop).await?,
        Stop::Shutdown { timeout, force } => {
            let obeys = !container.behaviour.ignores_shutdown && durations.shutdown <= timeout;
            job.work(if obeys { durations.shutdown } else { timeout })
                .await?;
            if !obeys && !force {
                return die("container did not stop");
            }
        }
    }
    // PVE applies what was pending once the container has stopped (pve-container, lxc-pve-poststop-hook).
    let mut world = job.sim.world_mut();
    let mut stopped = world.guest(container.vmid)?.clone();
    stopped.power_off();
    update::apply_all(&mut world, &mut stopped);
    world.insert_guest(stopped);
    Ok(())
}

pub(in crate::api) async fn power_off(job: &Job, vmid: u32, skiplock: bool, how: Stop) -> Outcome {
    let _held = job.lock_vm(vmid).await?;
    halt(job, &look(job, vmid, skiplock)?, how).await
}

fn runs(call: &Context) -> bool {
    call.vm().is_ok_and(|container| container.running)
}

async fn start(call: Call) -> Outcome<String> {
    call.root_only(&["skiplock"])?;
    if runs(&call) {
        return die(format!("CT {} already running", call.vmid()));
    }
    call.sim.world().check_quorum()?;
    power::bring_up(&call)
}

fn bring_down(call: &Call, how: Stop) -> Outcome<String> {
    call.root_only(&["skiplock"])?;
    if !runs(call) {
        return die(format!("CT {} not running", call.vmid()));
    }
    if call.flag("overrule-shutdown") && call.vm()?.is_ha_managed() {
        return reject("overrule-shutdown", "Not applicable for HA resources.");
    }
    power::bring_down(call, how)
}

async fn stop(call: Call) -> Outcome<String> {
    bring_down(&call, Stop::Hard)
}

async fn shutdown(call: Call) -> Outcome<String> {
    bring_down(&call, graceful(&call))
}

/// One task, which kills a container that outlasts the timeout, and ends with it running again.
async fn reboot(call: Call) -> Outcome<String> {
    if !runs(&call) {
        return die(format!("VM {} not running", call.vmid()));
    }
    call.fork("vzreboot", call.vmid(), async |call, job| {
        let _held = job.lock_vm(call.vmid()).await?;
        let container = call.vm()?;
        if !container.running {
            return Ok(());
        }
        let timeout = call.number("timeout").unwrap_or(60) as f64;
        halt(
            &job,
            &container,
            Stop::Shutdown {
                timeout,
                force: true,
            },
        )
        .await?;
        boot(&job, call.vm()?).await
    })
}
