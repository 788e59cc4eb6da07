//! A shutdown that has work before and after it, and that cuts the power only if it is told to.

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Observer, Plan, Power, PowerState, Pve,
    Report, Result, Step,
};
use pvbook_pve::Request;

use super::ha_pause::{self, HaResource};
use super::restarted;
use crate::pve::guest::common::{FOLLOW_UP, check_ha, follow_up, wait_for_ha_manager};

const SHUT_DOWN: &str = "ask the guest to shut down";

pub(super) struct Shutdown {
    pub seconds: u32,
    pub force: bool,
    /// What the plan shows as the guest's status at the end of the task.
    pub ends_as: &'static str,
}

pub(super) enum Progress {
    Next(Box<Plan>),
    /// HA may still be paused, for the caller to hand the guest back when it is done.
    Stopped,
    /// The guest runs on, and HA has it again.
    Failed(Error),
}

/// Whether the task has asked the guest to shut down.
pub(super) fn was_asked(observer: &Observer) -> bool {
    observer.done(SHUT_DOWN).is_some() || observer.uncertain(SHUT_DOWN)
}

/// Refuses a shutdown without `force` that is sure to fail, or to cut the power.
pub(crate) fn check_gentle(guest: &Guest, power: &Power, seconds: u32) -> Result<()> {
    let problem = if power.paused {
        format!("{guest} is paused, so it cannot shut itself down")
    } else if power.ha_managed && seconds == 0 {
        format!("with `timeout: 0`, HA would cut the power of {guest} at once")
    } else {
        return Ok(());
    };
    Err(Error::failed(problem).help("set `force: true` if its power may be cut"))
}

impl Shutdown {
    /// Whether HA's own way of stopping the guest goes against `force`.
    pub fn conflicts_with_ha(&self, guest: &Guest, power: &Power) -> bool {
        power.ha_managed && (guest.kind == GuestKind::Vm) != self.force
    }

    /// Refuses, before any write, what [`Shutdown::next`] could not see through.
    pub async fn check(&self, pve: &Pve<'_>, guest: &Guest, power: &Power) -> Result<()> {
        check_ha(guest, power)?;
        if !self.force {
            check_gentle(guest, power, self.seconds)?;
        }
        if !self.conflicts_with_ha(guest, power) || ha_pause::may_pause(pve).await? {
            return Ok(());
        }
        let (rule, way_out) = match self.force {
            true => (
                "never cuts the power of",
                "set `timeout: 0` to cut it at once, or leave `force` out",
            ),
            false => (
                "would cut the power of",
                "set `force: true` if its power may be cut",
            ),
        };
        Err(Error::setup(format!(
            "HA {rule} {guest} after {} s, and this login may not have HA ignore it for the shutdown",
            self.seconds
        ))
        .help(format!("grant Sys.Console and Sys.Audit on /, or {way_out}")))
    }

    pub async fn next(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        power: &Power,
    ) -> Result<Progress> {
        if !power.running {
            return Ok(Progress::Stopped);
        }
        let paused = HaResource::paused(observer, pve, guest, power.ha_managed).await?;
        let is_sent = observer.done(SHUT_DOWN).is_some();
        if is_sent && power.ha_managed && !self.conflicts_with_ha(guest, power) {
            // Under HA the request is only filed.
            if let Err(failure) = check_ha(guest, power) {
                return Ok(Progress::Failed(failure));
            }
            let patience = FOLLOW_UP + std::time::Duration::from_secs(self.seconds.into());
            return Ok(Progress::Next(Box::new(
                follow_up(guest, "be stopped by HA")
                    .at_most(patience)
                    .into(),
            )));
        }
        if is_sent {
            return Ok(match paused {
                Some(resource) => Progress::Next(Box::new(resource.resume(guest, true))),
                None => Progress::Failed(
                    Error::failed(format!(
                        "{guest} did not shut down within {} s, and runs on",
                        self.seconds
                    ))
                    .help("give it longer with `timeout`, or set `force: true` if its power may be cut"),
                ),
            });
        }
        self.check(pve, guest, power).await?;
        let mut wait = pve
            .blocking_lock(guest)
            .await?
            .or(wait_for_ha_manager(guest, power)?);
        if wait.is_none() {
            // It may be the shutdown that an interrupted run asked for.
            wait = pve.wait_for_running_task(guest).await?;
        }
        if wait.is_none() && paused.is_some() {
            wait = ha_pause::wait_for_manager(observer, pve, guest).await?;
        }
        Ok(Progress::Next(Box::new(match wait {
            Some(wait) => wait.into(),
            None if self.conflicts_with_ha(guest, power) => HaResource::pause(pve, guest).await?,
            None => self.request(guest, power, paused.is_some())?,
        })))
    }

    fn request(&self, guest: &Guest, power: &Power, ha_is_paused: bool) -> Result<Plan> {
        let mut request =
            Request::post(guest.path("/status/shutdown")).param("timeout", self.seconds);
        if self.force {
            request = request.param("forceStop", 1);
        }
        // A failure is reported only once what came before the shutdown has been undone.
        let mut step = Step::api_without_effect(SHUT_DOWN, request)
            .on_guest_despite_lock(guest.vmid)
            .wait_before_resending()
            .requires(guest.acl(), "VM.PowerMgmt")
            .raced_if(format!("CT {} not running", guest.vmid))
            .excuse(|log| Some(log.last().cloned().into_iter().collect()))
            .effect(Effect::update_guest(restarted(guest, "shutdown")?))
            .effect(Effect::power(&guest, PowerState::Stopped));
        if power.ha_managed {
            step = step.predicts_fact(guest.ha_fact(), "stopped");
        }
        // From here on, no state is safe to give HA without a look at the guest.
        if ha_is_paused {
            step = step.leaves_interim(None, ha_pause::still_ignored(guest));
        }
        let diff = Diff::value("status", Some("running".into()), Some(self.ends_as.into()));
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff.impact(Impact::Downtime))
            .into())
    }
}
