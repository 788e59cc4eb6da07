//! The states of `proxmox_kvm` that are about power.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, Impact, Plan, PowerState, Report, Result, Step,
};
use pvbook_pve::Request;
use serde_json::json;

use super::{Kvm, State};
use crate::pve::community::guest::unchanged;
use crate::pve::community::{Adapter, SHUTDOWN_SECONDS};

impl Kvm {
    pub(super) async fn in_state(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.who()).await?;
        let running = adapter.was_running(&guest).await?;
        let status = if running { "running" } else { "stopped" };
        let timeout = self.timeout.unwrap_or(SHUTDOWN_SECONDS);
        let power = async |args| adapter.ask_about(&guest, "vm_power", args).await;
        let (plan, changed, same) = match self.state {
            State::Started => (
                power(json!({ "state": "started" })).await?,
                "started",
                "is already running",
            ),
            State::Template => {
                let plan = adapter
                    .templated(&guest, self.force.then_some(timeout))
                    .await?;
                (plan, "converted to template", "is already a template")
            }
            State::Stopped if !running => (unchanged(&guest), "", "is already stopped"),
            State::Stopped => {
                let args = json!({ "state": "stopped", "force": self.force, "timeout": timeout });
                (power(args).await?, "stopped", "is already stopped")
            }
            State::Restarted | State::Paused | State::Hibernated if !running => {
                (unchanged(&guest), "", "is not running")
            }
            State::Hibernated => (hibernated(adapter, &guest).await?, "is hibernated", ""),
            State::Restarted if self.force => {
                (signal(adapter, &guest, "reset").await?, "is restarted", "")
            }
            State::Restarted => (
                power(json!({ "state": "rebooted", "timeout": self.timeout })).await?,
                "is restarted",
                "",
            ),
            State::Paused if adapter.pve.power(&guest).await?.paused => {
                (unchanged(&guest), "is paused", "is already paused")
            }
            State::Paused => (signal(adapter, &guest, "suspend").await?, "is paused", ""),
            _ => (
                unchanged(&guest),
                "",
                if running { "is running" } else { "is stopped" },
            ),
        };
        let vmid = guest.vmid;
        let plan = adapter.with_msg(
            plan,
            format!("VM {vmid} {changed}"),
            format!("VM {vmid} {same}"),
        );
        Ok(plan.map_report(|report| report.with("status", status)))
    }
}

/// A reset or a pause, which `vm_power` does not have.
async fn signal(adapter: &Adapter<'_>, guest: &Guest, verb: &str) -> Result<Plan> {
    if let Some(wait) = adapter.pve.blocking_lock(guest).await? {
        return Ok(wait.into());
    }
    let step = Step::api_without_effect(
        format!("{verb} the VM"),
        Request::post(guest.path(&format!("/status/{verb}"))),
    )
    .on_guest_despite_lock(guest.vmid)
    .requires(guest.acl(), "VM.PowerMgmt");
    let (step, after) = if verb == "reset" {
        (step.action(), "reset")
    } else {
        (
            step.unfenced()
                .effect(Effect::power(&guest, PowerState::Paused)),
            "paused",
        )
    };
    let diff =
        Diff::value("status", Some("running".into()), Some(after.into())).impact(Impact::Downtime);
    Ok(Change::new(Report::about(guest.subject()))
        .step(step)
        .diff(diff)
        .last()
        .into())
}

async fn hibernated(adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
    let power = adapter.pve.power(guest).await?;
    if guest.lock() == Some("suspended") {
        return Ok(unchanged(guest));
    }
    if let Some(wait) = adapter.pve.blocking_lock(guest).await? {
        return Ok(wait.into());
    }
    if !power.running {
        return Ok(unchanged(guest));
    }
    if power.ha_managed {
        return Err(Error::setup(format!(
            "{guest} is under HA, where PVE does not hibernate it"
        )));
    }
    let mut after = guest.clone();
    after.config.insert("lock".into(), "suspended".into());
    let step = Step::api_without_effect(
        "hibernate the VM",
        Request::post(guest.path("/status/suspend")).param("todisk", 1),
    )
    .on_guest_despite_lock(guest.vmid)
    .wait_before_resending()
    .requires(guest.acl(), "VM.PowerMgmt")
    .requires(guest.acl(), "VM.Config.Disk")
    .raced_if("not running")
    .effect(Effect::update_guest(after))
    .effect(Effect::power(&guest, PowerState::Stopped));
    let diff = Diff::value("status", Some("running".into()), Some("hibernated".into()))
        .impact(Impact::Downtime);
    Ok(Change::new(Report::about(guest.subject()))
        .step(step)
        .diff(diff)
        .into())
}
