//! What starting and stopping have in common for VMs and containers, by hand and through HA.

use std::rc::Rc;

use super::call::Call;
use super::{lxc, qemu};
use crate::error::Outcome;
use crate::runtime::{Boxed, Job, Sim};
use crate::world::Caller;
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
    Stop::Shutdown { timeout: call.number("timeout").unwrap_or(60) as f64, force: call.flag("forceStop") }
}

/// The type of the task that starts a guest, or stops it so.
fn task_kind(kind: GuestKind, stop: Option<Stop>) -> &'static str {
    let (vm, container) = match stop {
        None => ("qmstart", "vzstart"),
        Some(Stop::Hard) => ("qmstop", "vzstop"),
        Some(Stop::Shutdown { .. }) => ("qmshutdown", "vzshutdown"),
    };
    if kind == GuestKind::Lxc { container } else { vm }
}

async fn switch(job: &Job, kind: GuestKind, vmid: u32, skiplock: bool, stop: Option<Stop>) -> Outcome {
    match (kind, stop) {
        (GuestKind::Qemu, None) => qemu::power::power_on(job, vmid, skiplock).await,
        (GuestKind::Qemu, Some(how)) => qemu::power::power_off(job, vmid, skiplock, how).await,
        (GuestKind::Lxc, None) => lxc::power::power_on(job, vmid, skiplock).await,
        (GuestKind::Lxc, Some(how)) => lxc::power::power_off(job, vmid, skiplock, how).await,
    }
}

fn switch_in_new_task(sim: &Rc<Sim>, node: &str, caller: &Caller, vmid: u32, stop: Option<Stop>) {
    let kind = sim.world().guest(vmid).map_or(GuestKind::Qemu, |guest| guest.kind);
    let body = move |job: Job| -> Boxed<Outcome> {
        Box::pin(async move { switch(&job, kind, vmid, false, stop).await })
    };
    sim.fork((node, caller), (task_kind(kind, stop), &vmid.to_string()), None, Box::new(body));
}

pub(super) fn start_in_new_task(sim: &Rc<Sim>, node: &str, caller: &Caller, vmid: u32) {
    switch_in_new_task(sim, node, caller, vmid, None);
}

/// Lets the HA manager bring a guest to its requested state, one round from now.
fn reconcile_later(sim: &Rc<Sim>, vmid: u32, how: Stop) {
    let manager = Rc::clone(sim);
    sim.in_background(Box::pin(async move {
        manager.sleep(manager.durations.ha).await;
        let Ok(guest) = manager.world().guest(vmid).cloned() else { return };
        let stop = match (guest.ha, guest.running) {
            _ if !manager.world().is_online(&guest.node) => return,
            (Some(HaState::Started), false) => None,
            (Some(HaState::Stopped), true) => Some(how),
            _ => return,
        };
        switch_in_new_task(&manager, &guest.node, &Caller::root(), vmid, stop);
    }));
}

pub(super) fn ha_state_changed(sim: &Rc<Sim>, vmid: u32) {
    reconcile_later(sim, vmid, Stop::Hard);
}

/// For a managed guest a power call only files a request, and its task ends at once.
fn ask_ha(call: &Call, state: HaState, how: Stop) -> Option<Outcome<String>> {
    call.sim.world().guest(call.vmid()).ok().filter(|vm| vm.is_ha_managed())?;
    let (kind, verb) = if state == HaState::Started { ("hastart", "start") } else { ("hastop", "stop") };
    Some(call.fork(kind, call.vmid(), async move |call, job| {
        job.log(format!("Requesting HA {verb} for {} {}", call.kind.noun(), call.vmid()));
        job.work(0.0).await?;
        call.sim.world().check_quorum()?;
        call.sim.world_mut().guest_mut(call.vmid())?.ha = Some(state);
        reconcile_later(&call.sim, call.vmid(), how);
        Ok(())
    }))
}

/// Answers a request to start the guest.
pub(super) fn bring_up(call: &Call) -> Outcome<String> {
    ask_ha(call, HaState::Started, Stop::Hard).unwrap_or_else(|| {
        call.fork(task_kind(call.kind, None), call.vmid(), async |call, job| {
            switch(&job, call.kind, call.vmid(), call.flag("skiplock"), None).await
        })
    })
}

/// Answers a request to stop the guest or shut it down.
pub(super) fn bring_down(call: &Call, how: Stop) -> Outcome<String> {
    let for_ha = match how {
        Stop::Hard => how,
        Stop::Shutdown { timeout, .. } => Stop::Shutdown { timeout, force: true },
    };
    ask_ha(call, HaState::Stopped, for_ha).unwrap_or_else(|| {
        call.fork(task_kind(call.kind, Some(how)), call.vmid(), async move |call, job| {
            if call.flag("overrule-shutdown") {
                let (tasks, shutdown) =
                    (call.sim.tasks.borrow(), task_kind(call.kind, Some(graceful(&call))));
                let waiting =
                    tasks.all.iter().filter(|task| task.kind == shutdown && task.id == call.text("vmid"));
                waiting.for_each(|task| task.interrupt());
            }
            switch(&job, call.kind, call.vmid(), call.flag("skiplock"), Some(how)).await
        })
    })
}
