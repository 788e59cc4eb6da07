//! The states of `proxmox_kvm` that are about power.

use pvbook_converge::{Effect, Error, Guest, Plan, PowerState, Result, Step, UNKNOWN};
use pvbook_pve::Request;

use super::{Kvm, State};
use crate::pve::community::Adapter;
use crate::pve::community::guest::power::interruption;
use crate::pve::community::guest::unchanged;

impl Kvm {
    pub(super) async fn reach_state(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.guest()).await?;
        let was_running = adapter.was_running(&guest).await?;
        let plan = match self.state {
            State::Started => adapter.start(&guest).await?,
            State::Template => {
                adapter
                    .convert_to_template(&guest, self.timeout, self.force)
                    .await?
            }
            _ if !was_running => unchanged(&guest),
            State::Stopped => adapter.stop(&guest, self.timeout, self.force).await?,
            State::Restarted if self.force => reset(adapter, &guest).await?,
            State::Restarted => adapter.reboot(&guest, self.timeout).await?,
            State::Paused => pause(adapter, &guest).await?,
            State::Hibernated => hibernate(adapter, &guest).await?,
            State::Present | State::Absent | State::Current => unchanged(&guest),
        };
        let (changed, same) = match self.state {
            State::Started => ("started", "is already running"),
            State::Template => ("converted to template", "is already a template"),
            State::Stopped => ("stopped", "is already stopped"),
            State::Restarted | State::Paused | State::Hibernated if !was_running => {
                ("", "is not running")
            }
            State::Restarted => ("is restarted", ""),
            State::Paused => ("is paused", "is already paused"),
            State::Hibernated => ("is hibernated", "is hibernated"),
            _ if was_running => ("", "is running"),
            _ => ("", "is stopped"),
        };
        let vmid = guest.vmid;
        let plan = adapter.with_msg(
            plan,
            format!("VM {vmid} {changed}"),
            format!("VM {vmid} {same}"),
        );
        let status = if was_running { "running" } else { "stopped" };
        Ok(plan.map_report(|report| report.with("status", status)))
    }
}

/// A request that `vm_power` does not have, after which the VM is in `state`.
fn power_step(label: &str, guest: &Guest, request: Request, state: PowerState) -> Step {
    Step::api(label, request, Effect::power(guest, state))
        .on_guest(guest)
        .requires(guest.acl(), "VM.PowerMgmt")
}

async fn reset(adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
    // The QEMU process lives on, so pending settings stay pending and a paused VM stays paused (qemu-server,
    // `vm_reset` in QemuServer.pm).
    let state = if adapter.pve.power(guest).await?.paused {
        PowerState::Paused
    } else {
        PowerState::Running
    };
    let request = Request::post(guest.path("/status/reset"));
    let step = power_step("reset the VM", guest, request, state).action();
    Ok(interruption(guest, step, "reset").last().into())
}

async fn pause(adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
    if adapter.pve.power(guest).await?.paused {
        return Ok(unchanged(guest));
    }
    let request = Request::post(guest.path("/status/suspend"));
    let step = power_step("suspend the VM", guest, request, PowerState::Paused).unfenced();
    Ok(interruption(guest, step, "paused").last().into())
}

async fn hibernate(adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
    let power = adapter.pve.power(guest).await?;
    if guest.lock() == Some("suspended") {
        return Ok(unchanged(guest));
    }
    // PVE ends the VM's process before it turns the lock `suspending` into `suspended` (qemu-server, `vm_suspend` in
    // QemuServer/RunState.pm), so a VM that is stopped and locked is not done yet.
    if let Some(wait) = adapter.pve.blocking_lock(guest).await? {
        return Err(wait.into());
    }
    if !power.running {
        return Ok(unchanged(guest));
    }
    if power.ha_managed {
        let problem = format!("{guest} is under HA, where PVE does not hibernate it");
        return Err(Error::setup(problem).at("state"));
    }
    let mut after = guest.clone();
    after.set("lock", Some("suspended".into()));
    // PVE chooses where the memory goes, and notes what the VM ran as (qemu-server, `__snapshot_save_vmstate`).
    for key in ["vmstate", "runningmachine", "runningcpu"] {
        after.set(key, Some(UNKNOWN.into()));
    }
    let request = Request::post(guest.path("/status/suspend")).param("todisk", 1);
    let step = power_step("hibernate the VM", guest, request, PowerState::Stopped)
        .effect(Effect::update_guest(after))
        .wait_before_resending()
        .requires(guest.acl(), "VM.Config.Disk")
        .raced_if("not running");
    Ok(interruption(guest, step, "hibernated").into())
}
