//! A change of power that takes one request.

use std::time::Duration;

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Observer, Plan, Power, Pve, Result,
};

use super::{Verb, VmPower, check_gentle, report, stopped_cannot_reboot};
use crate::pve::guest::cloud_init::delivery;
use crate::pve::guest::cloud_init::restart::awaits_restart;
use crate::pve::guest::common::{Description, FOLLOW_UP, check_ha, follow_up, wait_for_ha_manager};

pub(crate) struct Switch {
    pub(super) guest: Guest,
    pub(super) power: Power,
    pub(super) verb: Verb,
}

/// Whether a reboot is still to be sent. It is done once another process runs the guest.
pub(super) fn is_reboot_due(
    task: &VmPower,
    observer: &Observer,
    guest: &Guest,
    power: &Power,
) -> Result<bool> {
    let label = Verb::Reboot.label(guest);
    let first_pid = observer.pin("process", || Ok(power.pid.into()))?.as_u64();
    let is_sent = observer.done(&label).is_some();
    if is_sent || observer.uncertain(&label) {
        if power.running && (power.pid != first_pid || (is_sent && power.pid.is_none())) {
            return Ok(false);
        }
        // PVE's reboot task ends once the VM is down, and the start follows as a task of its own (qemu-server,
        // `vm_reboot` in QemuServer.pm).
        if is_sent || !power.running || observer.pve()?.may_still_be_in_flight(&label) {
            return Err(follow_up(guest, "come up again").into());
        }
    }
    if task.only_if_needed {
        let is_needed =
            !guest.pending.is_empty() || awaits_restart(guest, &Description::of(guest)?, power);
        return Ok(power.running && is_needed);
    }
    if !power.running {
        return Err(stopped_cannot_reboot(guest));
    }
    Ok(true)
}

impl Switch {
    /// Fails, or waits, unless the request can be sent now.
    pub(super) async fn checked(
        mut self,
        task: &VmPower,
        observer: &Observer,
        pve: &Pve<'_>,
    ) -> Result<Self> {
        let Self { guest, power, verb } = &self;
        let mut patience = FOLLOW_UP;
        if verb.stops() {
            patience += Duration::from_secs(task.seconds().into());
        }
        if *verb == Verb::Shutdown && !task.force {
            check_gentle(guest, power, task.seconds())?;
        }
        // The task may be the reboot that an interrupted run asked for.
        if *verb == Verb::Reboot
            && let Some(wait) = pve.wait_for_running_task(guest).await?
        {
            return Err(wait.into());
        }
        if verb.stops() || *verb == Verb::Start {
            check_ha(guest, power)?;
        }
        if observer.done(&verb.label(guest)).is_some() {
            return Err(self.not_reached(patience));
        }
        if *verb == Verb::Start {
            pve.usable(guest.vmid)?;
        }
        if verb.stops()
            && let Some(wait) = wait_for_ha_manager(guest, power)?
        {
            return Err(wait.at_most(patience).into());
        }
        let boots_vm = guest.kind == GuestKind::Vm && matches!(verb, Verb::Start | Verb::Reboot);
        // A plan needs the config for the pending settings that the request applies.
        if boots_vm || observer.check_mode() {
            self.guest = pve.configured(self.guest).await?;
        }
        if boots_vm {
            delivery::check_start(&self.guest)?;
        }
        Ok(self)
    }

    /// The request has succeeded, and the guest is not in the state that it asked for. Under HA that is only a wait,
    /// as PVE's task does no more than file the request (qemu-server, `vm_start` in API2/Qemu.pm).
    fn not_reached(&self, patience: Duration) -> Error {
        let Self { guest, power, verb } = self;
        if power.ha_managed {
            let to = if verb.stops() {
                "be stopped by HA"
            } else {
                "be started by HA"
            };
            return follow_up(guest, to).at_most(patience).into();
        }
        let (label, status) = (verb.label(guest), power.status());
        Error::failed(format!("PVE did {label} but {guest} is {status}"))
            .help("something inside or outside the guest undid it; see its task history")
    }

    pub(super) fn plan(self, task: &VmPower) -> Result<Plan> {
        let Self { guest, power, verb } = self;
        let mut request = verb.request(&guest);
        if matches!(verb, Verb::Shutdown | Verb::Reboot) {
            request = request.param("timeout", task.seconds());
        }
        if verb == Verb::Shutdown && task.force {
            request = request.param("forceStop", 1);
        }
        let mut step = verb
            .step(verb.label(&guest), &guest, request)?
            .explain(explain);
        if verb.stops() {
            step = step.unfenced();
        } else if verb == Verb::Reboot && !task.only_if_needed {
            step = step.action();
        }
        let before = if power.paused {
            "paused"
        } else {
            power.status()
        };
        let (after, impact) = match verb {
            Verb::Start | Verb::Resume => ("running", Impact::Live),
            Verb::Shutdown | Verb::Stop => ("stopped", Impact::Downtime),
            Verb::Reboot => ("rebooted", Impact::Downtime),
        };
        let diff = Diff::value("status", Some(before.into()), Some(after.into())).impact(impact);
        Ok(Change::new(report(&guest, &power))
            .step(step)
            .diff(diff)
            .into())
    }
}

fn explain(text: &str) -> Option<String> {
    let help = if text.contains(":snippets/") && text.contains("does not exist") {
        "the snippet must be on the VM's own node, unless its storage is shared: \
         run `snippet_upload` for this host first"
    } else if text.contains("powerdown failed") || text.contains("container did not stop") {
        "the guest did not shut down in time: raise `timeout`, or with `state: stopped` set `force: true`"
    } else {
        return None;
    };
    Some(help.to_owned())
}
