//! What starting and stopping have in common for VMs and containers, by hand and through HA.

use std::rc::Rc;

use super::call::Call;
use super::{ha_manager, lxc, qemu};
use crate::error::Outcome;
use crate::runtime::{Boxed, Job, Sim, Task};
use crate::world::{Caller, HaActivity};
use crate::{GuestKind, HaState};

/// How a guest is brought down.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Hard,
    /// Asks the guest, and waits that long. With `force`, it is then stopped anyway.
    Shutdown {
        timeout: f64,
        force: bool,
    },
}

pub(super) fn graceful(call: &Call) -> Stop {
    Stop::Shutdown {
        timeout: call.number("timeout").unwrap_or(60) as f64,
        force: call.flag("forceStop"),
    }
}

/// The type of the task that starts a guest, or stops it so.
fn task_kind(kind: GuestKind, stop: Option<Stop>) -> &'static str {
    let (vm, container) = match stop {
        None => ("qmstart", "vzstart"),
        Some(Stop::Hard) => ("qmstop", "vzstop"),
        Some(Stop::Shutdown { .. }) => ("qmshutdown", "vzshutdown"),
    };
    if kind == GuestKind::Lxc {
        container
    } else {
        vm
    }
}

async fn switch(
    job: &Job,
    kind: GuestKind,
    vmid: u32,
    skiplock: bool,
    stop: Option<Stop>,
) -> Outcome {
    match (kind, stop) {
        (GuestKind::Qemu, None) => qemu::power::power_on(job, vmid, skiplock).await,
        (GuestKind::Qemu, Some(how)) => qemu::power::power_off(job, vmid, skiplock, how).await,
        (GuestKind::Lxc, None) => lxc::power::power_on(job, vmid, skiplock).await,
        (GuestKind::Lxc, Some(how)) => lxc::power::power_off(job, vmid, skiplock, how).await,
    }
}

pub(super) fn switch_in_new_task(
    sim: &Rc<Sim>,
    node: &str,
    caller: &Caller,
    vmid: u32,
    stop: Option<Stop>,
) -> Rc<Task> {
    let kind = sim
        .world()
        .guest(vmid)
        .map_or(GuestKind::Qemu, |guest| guest.kind);
    let body = move |job: Job| -> Boxed<Outcome> {
        Box::pin(async move { switch(&job, kind, vmid, false, stop).await })
    };
    sim.fork(
        (node, caller),
        (task_kind(kind, stop), &vmid.to_string()),
        None,
        Box::new(body),
    )
}

pub(super) fn start_in_new_task(sim: &Rc<Sim>, node: &str, caller: &Caller, vmid: u32) {
    switch_in_new_task(sim, node, caller, vmid, None);
}

/// For a managed guest a power call only files a request, and its task ends at once.
fn ask_ha(call: &Call, stop: Option<Stop>) -> Option<Outcome<String>> {
    call.sim
        .world()
        .guest(call.vmid())
        .ok()
        .filter(|vm| vm.is_ha_managed())?;
    let (kind, verb) = if stop.is_none() {
        ("hastart", "start")
    } else {
        ("hastop", "stop")
    };
    Some(call.fork(kind, call.vmid(), async move |call, job| {
        job.log(format!(
            "Requesting HA {verb} for {} {}",
            call.kind.noun(),
            call.vmid()
        ));
        job.work(0.0).await?;
        call.sim.world().check_quorum()?;
        let (sim, vmid) = (&call.sim, call.vmid());
        ha_manager::check_usable(&call, vmid)?;
        let Some(how) = stop else {
            return ha_manager::request_start(sim, vmid);
        };
        if ha_manager::command(sim, vmid, HaActivity::Stopping, move |sim, guest| {
            ha_manager::stop(sim, guest, how)
        }) {
            sim.world_mut().guest_mut(vmid)?.ha = Some(HaState::Stopped);
        }
        Ok(())
    }))
}

/// Answers a request to start the guest.
pub(super) fn bring_up(call: &Call) -> Outcome<String> {
    ask_ha(call, None).unwrap_or_else(|| {
        call.fork(
            task_kind(call.kind, None),
            call.vmid(),
            async |call, job| {
                switch(&job, call.kind, call.vmid(), call.flag("skiplock"), None).await
            },
        )
    })
}

/// Answers a request to stop the guest or shut it down.
pub(super) fn bring_down(call: &Call, how: Stop) -> Outcome<String> {
    ask_ha(call, Some(how)).unwrap_or_else(|| {
        call.fork(
            task_kind(call.kind, Some(how)),
            call.vmid(),
            async move |call, job| {
                if call.flag("overrule-shutdown") {
                    let (tasks, shutdown) = (
                        call.sim.tasks.borrow(),
                        task_kind(call.kind, Some(graceful(&call))),
                    );
                    let waiting = tasks
                        .all
                        .iter()
                        .filter(|task| task.kind == shutdown && task.id == call.text("vmid"));
                    waiting.for_each(|task| task.interrupt());
                }
                switch(
                    &job,
                    call.kind,
                    call.vmid(),
                    call.flag("skiplock"),
                    Some(how),
                )
                .await
            },
        )
    })
}
