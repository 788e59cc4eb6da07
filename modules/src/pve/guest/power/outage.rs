//! Shutting a guest down for the length of a task, where PVE itself would cut its power.
//!
//! The marker says that the guest is to run again, so that a later run starts it if this one is interrupted.

use pvbook_converge::{Change, Effect, Guest, Observer, Plan, Power, Pve, Report, Result, Step};
use pvbook_pve::Request;

use super::SHUTDOWN_SECONDS;
use super::ha_pause::HaResource;
use super::shutdown::{Progress, Shutdown, was_asked};
use crate::pve::guest::common::{Description, Marker, check_ha};

const FIELD: &str = "restart";

pub(crate) struct Outage<'a> {
    pub observer: &'a Observer,
    pub pve: &'a Pve<'a>,
    pub guest: &'a Guest,
    pub power: &'a Power,
}

/// Whether a run has shut the guest down, and has yet to see it run again.
pub(crate) fn is_owed_a_start(guest: &Guest) -> Result<bool> {
    Ok(Description::of(guest)?.field(FIELD).is_some())
}

/// A run that is killed once PVE has taken its rollback leaves the note behind, although the guest runs again. This is
/// the step that removes such a note, before it can start a guest that someone has stopped on purpose.
pub(crate) async fn remove_stale_note(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Option<Plan>> {
    if !is_owed_a_start(guest)? || !pve.may(&guest.acl(), "VM.Config.Options").await? {
        return Ok(None);
    }
    if let Some(wait) = pve.wait_for_running_task(guest).await? {
        return Err(wait.into());
    }
    let power = &pve.power(guest).await?;
    if !power.running {
        return Ok(None);
    }
    let outage = Outage {
        observer,
        pve,
        guest,
        power,
    };
    outage.note(false).map(Some)
}

impl Outage<'_> {
    /// Refuses, before any write, a shutdown that [`Outage::begin`] could not see through.
    pub async fn check(&self) -> Result<()> {
        if !self.power.running {
            return check_ha(self.guest, self.power);
        }
        let shutdown = Shutdown {
            seconds: SHUTDOWN_SECONDS,
            force: false,
            ends_as: "stopped",
        };
        shutdown.check(self.pve, self.guest, self.power).await
    }

    /// Whether this task has asked the guest to shut down.
    pub fn has_begun(&self) -> bool {
        was_asked(self.observer)
    }

    /// The next step towards a stopped guest; `None` once it is. With `restarts_as`, which is the plan's word for it,
    /// the guest is to run again afterwards.
    pub async fn begin(
        &self,
        timeout: Option<u32>,
        restarts_as: Option<&'static str>,
    ) -> Result<Option<Plan>> {
        let Self {
            observer,
            pve,
            guest,
            power,
        } = *self;
        let seconds = timeout.unwrap_or(SHUTDOWN_SECONDS);
        let shutdown = Shutdown {
            seconds,
            force: false,
            ends_as: restarts_as.unwrap_or("stopped"),
        };
        if power.running
            && restarts_as.is_some()
            && !was_asked(observer)
            && !is_owed_a_start(guest)?
        {
            shutdown.check(pve, guest, power).await?;
            // A login that may only switch the power does without the note.
            if pve.may(&guest.acl(), "VM.Config.Options").await? {
                return self.note(true).map(Some);
            }
        }
        match shutdown.next(observer, pve, guest, power).await? {
            Progress::Next(plan) => Ok(Some(*plan)),
            Progress::Stopped => Ok(None),
            Progress::Failed(_) if is_owed_a_start(guest)? => self.note(false).map(Some),
            Progress::Failed(error) => Err(error),
        }
    }

    /// The next step in tidying up after [`Outage::begin`], once the guest is in the state that the task wants.
    pub async fn end(&self) -> Result<Option<Plan>> {
        let Self {
            observer,
            pve,
            guest,
            power,
        } = *self;
        if let Some(resource) = HaResource::paused(observer, pve, guest, power.ha_managed).await? {
            return Ok(Some(resource.resume(guest, power.running)));
        }
        if is_owed_a_start(guest)? && pve.may(&guest.acl(), "VM.Config.Options").await? {
            return self.note(false).map(Some);
        }
        Ok(None)
    }

    /// Notes in the marker whether the guest is `owed` a start.
    fn note(&self, owed: bool) -> Result<Plan> {
        let guest = self.guest;
        let mut description = Description::of(guest)?;
        let bare = Marker::new(guest.vmid);
        let mut marker = description.marker.take().unwrap_or_else(|| bare.clone());
        marker.set(FIELD, owed.then(|| "1".into()));
        description.marker = Some(marker).filter(|marker| *marker != bare);
        let text = description.encode()?;
        let mut after = guest.clone();
        let mut request = Request::put(guest.path("/config"));
        if text.is_empty() {
            request = request.param("delete", "description");
            after.config.shift_remove("description");
        } else {
            request = request.param("description", &text);
            after.config.insert("description".into(), text);
        }
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        let label = if owed {
            "note that the guest is to run again"
        } else {
            "remove the note of the restart"
        };
        let step = Step::api(label, request, Effect::update_guest(after))
            .on_guest(guest)
            .bookkeeping();
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .into())
    }
}
