//! A container's reboot as a shutdown and a start. PVE's own reboot kills a container that outlasts the timeout
//! (pve-container, `vm_reboot` in `LXC.pm`).

use pvbook_converge::{Change, Diff, Effect, Plan, PowerState, Report, Result, Step};
use pvbook_pve::Request;

use super::outage::{Outage, is_owed_a_start};
use super::shutdown::was_asked;
use super::{VmPower, restarted, stopped_cannot_reboot};
use crate::pve::guest::common::{check_ha, follow_up};

const START: &str = "start the container again";
/// The key under which the task remembers that it has seen the container stopped.
const WAS_DOWN: &str = "was down";

/// The next step; `None` once there is none.
pub(super) async fn next(task: &VmPower, outage: &Outage<'_>) -> Result<Option<Plan>> {
    let Outage {
        observer,
        pve,
        guest,
        power,
    } = *outage;
    if power.running {
        let is_due = was_asked(observer) || !task.only_if_needed || !guest.pending.is_empty();
        return match is_due && observer.pinned(WAS_DOWN).is_none() {
            true => outage.begin(task.timeout, Some("rebooted")).await,
            false => outage.end().await,
        };
    }
    if !was_asked(observer) && !is_owed_a_start(guest)? {
        return if task.only_if_needed {
            Ok(None)
        } else {
            Err(stopped_cannot_reboot(guest))
        };
    }
    observer.pin(WAS_DOWN, || Ok(true.into()))?;
    check_ha(guest, power)?;
    if observer.done(START).is_some() {
        return Ok(Some(follow_up(guest, "come up again").into()));
    }
    if let Some(wait) = pve
        .blocking_lock(guest)
        .await?
        .or(pve.wait_for_running_task(guest).await?)
    {
        return Ok(Some(wait.into()));
    }
    let mut step = Step::api_without_effect(START, Request::post(guest.path("/status/start")))
        .on_guest_despite_lock(guest.vmid)
        .requires(guest.acl(), "VM.PowerMgmt")
        .raced_if("already running")
        .effect(Effect::update_guest(restarted(guest, "start")?))
        .effect(Effect::power(&guest, PowerState::Running));
    if power.ha_managed {
        step = step.predicts_fact(guest.ha_fact(), "started");
    }
    let diff = Diff::value("status", Some("stopped".into()), Some("rebooted".into()));
    Ok(Some(
        Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into(),
    ))
}
