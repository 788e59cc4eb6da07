//! The HA manager, which acts in rounds and learns how a task ended a round later (pve-ha-manager, `HA/Manager.pm`).

use std::rc::Rc;

use super::call::Context;
use super::power::{Stop, switch_in_new_task};
use crate::error::{Outcome, die};
use crate::runtime::{Sim, Task};
use crate::world::property::split_list;
use crate::world::{Caller, HaActivity};
use crate::{Guest, GuestKind, HaState};

fn activity(sim: &Sim, vmid: u32) -> Option<HaActivity> {
    sim.world().guest(vmid).ok()?.ha_activity
}

fn set_activity(sim: &Sim, vmid: u32, activity: Option<HaActivity>) {
    if let Ok(guest) = sim.world_mut().guest_mut(vmid) {
        guest.ha_activity = activity.filter(|_| guest.is_ha_managed());
    }
}

/// The guest, if the manager can act on it.
fn in_reach(sim: &Sim, vmid: u32) -> Option<Guest> {
    let world = sim.world();
    world
        .guest(vmid)
        .ok()
        .filter(|guest| guest.is_ha_managed() && world.is_online(&guest.node))
        .cloned()
}

/// Refuses a request for a resource in the error state.
pub(super) fn check_usable(call: &Context, vmid: u32) -> Outcome {
    if activity(&call.sim, vmid) != Some(HaActivity::Failed) {
        return Ok(());
    }
    let sid = call.sim.world().guest(vmid)?.sid();
    die(format!(
        "service '{sid}' in error state, must be disabled and fixed first"
    ))
}

/// The other guests that positive affinity rules tie to this one, also by way of a third (`HA/Rules/ResourceAffinity.pm`).
pub(super) fn companions(sim: &Sim, vmid: u32) -> Outcome<Vec<Guest>> {
    let world = sim.world();
    let mut groups: Vec<Vec<&str>> = Vec::new();
    for (_, rule) in world.objects.entries("ha/rules") {
        if rule.get("affinity") == Some("positive") && !rule.flag("disable") {
            groups.push(split_list(rule.get("resources").unwrap_or_default()).collect());
        }
    }
    let own = world.guest(vmid)?.sid();
    let mut together = vec![own.as_str()];
    while let Some(position) = groups
        .iter()
        .position(|group| group.iter().any(|sid| together.contains(sid)))
    {
        together.extend(groups.remove(position));
    }
    let is_companion = |guest: &&Guest| {
        guest.vmid != vmid && guest.is_ha_managed() && together.contains(&guest.sid().as_str())
    };
    Ok(world
        .guests
        .values()
        .filter(is_companion)
        .cloned()
        .collect())
}

/// Has the manager start a task in its next round. A command for a resource that is not at rest is lost, and then
/// the answer is false.
pub(super) fn command(
    sim: &Rc<Sim>,
    vmid: u32,
    doing: HaActivity,
    start: impl FnOnce(&Rc<Sim>, &Guest) -> Rc<Task> + 'static,
) -> bool {
    if activity(sim, vmid).is_some() {
        return false;
    }
    set_activity(sim, vmid, Some(doing));
    let manager = Rc::clone(sim);
    sim.in_background(Box::pin(async move {
        manager.sleep(manager.durations.ha).await;
        let task = in_reach(&manager, vmid).map(|guest| start(&manager, &guest));
        see_through(&manager, vmid, task).await;
    }));
    true
}

async fn see_through(sim: &Sim, vmid: u32, task: Option<Rc<Task>>) {
    let Some(task) = task else {
        return set_activity(sim, vmid, None);
    };
    let failed = task.finished().await.is_err()
        && activity(sim, vmid) == Some(HaActivity::Stopping)
        && in_reach(sim, vmid).is_some_and(|guest| guest.running);
    sim.sleep(sim.durations.ha).await;
    set_activity(sim, vmid, failed.then_some(HaActivity::Failed));
}

/// Whatever was asked for, HA cuts the power of a VM that outlasts the timeout, and never that of a container.
pub(super) fn stop(sim: &Rc<Sim>, guest: &Guest, how: Stop) -> Rc<Task> {
    let how = match how {
        Stop::Shutdown { timeout, .. } if timeout > 0.0 => Stop::Shutdown {
            timeout,
            force: guest.kind == GuestKind::Qemu,
        },
        _ => Stop::Hard,
    };
    switch_in_new_task(sim, &guest.node, &Caller::root(), guest.vmid, Some(how))
}

/// Changes the requested state, to which the manager brings the guest once it has ended what it is doing.
pub(super) fn request(sim: &Rc<Sim>, vmid: u32, state: Option<HaState>) -> Outcome {
    {
        let mut world = sim.world_mut();
        let guest = world.guest_mut(vmid)?;
        let known = guest.is_ha_managed();
        guest.ha = state;
        guest.ha_activity = match guest.ha_activity {
            _ if !guest.is_ha_managed() => None,
            _ if !known => Some(HaActivity::Queued),
            Some(HaActivity::Failed) if state == Some(HaState::Disabled) => None,
            other => other,
        };
    }
    sim.in_background(Box::pin(reconcile(Rc::clone(sim), vmid)));
    Ok(())
}

/// A start runs `ha-manager set --state started`, so the entry names that state from then on, though it is the default.
pub(super) fn request_start(sim: &Rc<Sim>, vmid: u32) -> Outcome {
    {
        let mut world = sim.world_mut();
        let sid = world.guest(vmid)?.sid();
        let entry = world.objects.file("ha/resources").entry(sid).or_default();
        entry.set("state", "started");
    }
    request(sim, vmid, Some(HaState::Started))
}

async fn reconcile(sim: Rc<Sim>, vmid: u32) {
    sim.sleep(sim.durations.ha).await;
    while matches!(
        activity(&sim, vmid),
        Some(HaActivity::Stopping | HaActivity::Migrating)
    ) {
        sim.sleep(sim.durations.ha.max(1.0)).await;
    }
    if activity(&sim, vmid) == Some(HaActivity::Failed) {
        return;
    }
    set_activity(&sim, vmid, None);
    let Some(guest) = in_reach(&sim, vmid) else {
        return;
    };
    match (guest.ha == Some(HaState::Started), guest.running) {
        (true, false) => drop(switch_in_new_task(
            &sim,
            &guest.node,
            &Caller::root(),
            vmid,
            None,
        )),
        (false, true) => {
            set_activity(&sim, vmid, Some(HaActivity::Stopping));
            let task = stop(
                &sim,
                &guest,
                Stop::Shutdown {
                    timeout: 60.0,
                    force: false,
                },
            );
            see_through(&sim, vmid, Some(task)).await;
        }
        _ => {}
    }
}
