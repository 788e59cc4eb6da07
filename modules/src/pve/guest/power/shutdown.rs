//! A shutdown that has work before and after it, and that cuts the power only if it is told to.

use std::time::Duration;

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Observer, Plan, Power, Pve, Report, Result,
};

use super::Verb;
use super::ha_pause::{self, HaResource};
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
    let error = if power.paused {
        Error::failed(format!("{guest} is paused, so it cannot shut itself down"))
    } else if power.ha_managed && seconds == 0 {
        let problem = format!("with `timeout: 0`, HA would cut the power of {guest} at once");
        Error::failed(problem).at("timeout")
    } else {
        return Ok(());
    };
    Err(error.help("set `force: true` if its power may be cut"))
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
        let (rule, way_out) = if self.force {
            (
                "never cuts the power of",
                "set `timeout: 0` to cut it at once, or leave `force` out",
            )
        } else {
            (
                "would cut the power of",
                "set `force: true` if its power may be cut",
            )
        };
        let problem = format!(
            "HA {rule} {guest} after {} s, and this login may not have HA ignore it for the shutdown",
            self.seconds
        );
        let help = format!("grant Sys.Console and Sys.Audit on /, or {way_out}");
        Err(Error::setup(problem).help(help))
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
            let patience = FOLLOW_UP + Duration::from_secs(self.seconds.into());
            return Err(follow_up(guest, "be stopped by HA")
                .at_most(patience)
                .into());
        }
        if is_sent {
            if let Some(resource) = paused {
                return Ok(Progress::Next(Box::new(resource.resume(guest, true))));
            }
            let seconds = self.seconds;
            let problem = format!("{guest} did not shut down within {seconds} s, and runs on");
            let help =
                "give it longer with `timeout`, or set `force: true` if its power may be cut";
            return Ok(Progress::Failed(Error::failed(problem).help(help)));
        }
        self.check(pve, guest, power).await?;
        if let Some(wait) = wait_for_ha_manager(guest, power)? {
            return Err(wait.into());
        }
        // The task may be the shutdown that an interrupted run asked for.
        if let Some(wait) = pve.wait_for_running_task(guest).await? {
            return Err(wait.into());
        }
        if paused.is_some() {
            ha_pause::wait_for_manager(observer, pve, guest).await?;
        }
        let plan = if self.conflicts_with_ha(guest, power) {
            HaResource::pause(pve, guest).await?
        } else {
            self.request(guest, paused.is_some())?
        };
        Ok(Progress::Next(Box::new(plan)))
    }

    fn request(&self, guest: &Guest, ha_is_paused: bool) -> Result<Plan> {
        let mut request = Verb::Shutdown.request(guest).param("timeout", self.seconds);
        if self.force {
            request = request.param("forceStop", 1);
        }
        // A failure is reported only once what came before the shutdown has been undone.
        let mut step = Verb::Shutdown
            .step(SHUT_DOWN, guest, request)?
            .wait_before_resending()
            .excuse(|log| Some(log.last().cloned().into_iter().collect()));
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
