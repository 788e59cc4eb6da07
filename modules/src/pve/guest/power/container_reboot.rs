//! A container's reboot as a shutdown and a start. PVE's own reboot kills a container that outlasts the timeout
//! (pve-container, `vm_reboot` in `LXC.pm`).

use pvbook_converge::{Change, Diff, Plan, Report, Result};

use super::outage::{Outage, is_owed_a_start};
use super::shutdown::was_asked;
use super::{Verb, VmPower, stopped_cannot_reboot};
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
        if is_due && observer.pinned(WAS_DOWN).is_none() {
            return outage.begin(task.timeout, Some("rebooted")).await;
        }
        return outage.end().await;
    }
    if !was_asked(observer) && !is_owed_a_start(guest)? {
        if task.only_if_needed {
            return Ok(None);
        }
        return Err(stopped_cannot_reboot(guest));
    }
    observer.pin(WAS_DOWN, || Ok(true.into()))?;
    check_ha(guest, power)?;
    if observer.done(START).is_some() {
        return Err(follow_up(guest, "come up again").into());
    }
    if let Some(wait) = pve.wait_for_running_task(guest).await? {
        return Err(wait.into());
    }
    let step = Verb::Start.step(START, guest, Verb::Start.request(guest))?;
    let diff = Diff::value("status", Some("stopped".into()), Some("rebooted".into()));
    let change = Change::new(Report::about(guest.subject())).step(step);
    Ok(Some(change.diff(diff).into()))
}
