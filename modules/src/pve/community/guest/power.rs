//! Starting and stopping a guest of either kind, and making it a template.

use pvbook_converge::{Change, Diff, Error, Guest, GuestKind, Impact, Plan, Report, Result, Step};

use super::{GuestRef, selector_of};
use crate::pve::community::Adapter;
use crate::pve::guest::container::convert::CtToTemplate;
use crate::pve::guest::convert::{VmToTemplate, check_no_snapshots};
use crate::pve::guest::power::{CtPower, State, VmPower};

/// The collection's default `timeout`.
pub(crate) const SHUTDOWN_SECONDS: u32 = 30;

impl Adapter<'_> {
    /// Whether the guest was running when the task began, which is the `status` that the collection returns.
    pub(crate) async fn was_running(&self, guest: &Guest) -> Result<bool> {
        const KEY: &str = "was running";
        if let Some(running) = self.observer.pinned(KEY) {
            return Ok(running == true);
        }
        self.first_value(KEY, self.pve.power(guest).await?.running)
    }

    pub(crate) async fn start(&self, guest: &Guest) -> Result<Plan> {
        self.switch(guest, State::Started, None, false).await
    }

    /// With `force`, the power is cut if the guest has not shut down in time.
    pub(crate) async fn stop(
        &self,
        guest: &Guest,
        timeout: Option<u32>,
        force: bool,
    ) -> Result<Plan> {
        let seconds = timeout.unwrap_or(SHUTDOWN_SECONDS);
        self.switch(guest, State::Stopped, Some(seconds), force)
            .await
    }

    pub(crate) async fn reboot(&self, guest: &Guest, timeout: Option<u32>) -> Result<Plan> {
        self.switch(guest, State::Rebooted, timeout, false).await
    }

    async fn switch(
        &self,
        guest: &Guest,
        state: State,
        timeout: Option<u32>,
        force: bool,
    ) -> Result<Plan> {
        let task = VmPower {
            guest: selector_of(guest),
            state,
            only_if_needed: false,
            timeout,
            force,
        };
        match guest.kind {
            GuestKind::Vm => self.observer.plan_for(&task).await,
            GuestKind::Container => self.observer.plan_for(&CtPower { task }).await,
        }
    }

    /// Makes the guest a template. With `force`, a running one is stopped first.
    pub(crate) async fn convert_to_template(
        &self,
        guest: &Guest,
        timeout: Option<u32>,
        force: bool,
    ) -> Result<Plan> {
        if !guest.is_template() && self.pve.power(guest).await?.running {
            self.check_owned(GuestRef::of(guest), guest, "make it a template")
                .await?;
            check_no_snapshots(&self.pve, guest).await?;
            if !force {
                let error = Error::setup(format!("{guest} is running"));
                return Err(error.help("stop it first, or set `force: true`"));
            }
            return self.stop(guest, timeout, true).await;
        }
        let kind = guest.kind;
        let guest = selector_of(guest);
        match kind {
            GuestKind::Vm => self.observer.plan_for(&VmToTemplate { guest }).await,
            GuestKind::Container => self.observer.plan_for(&CtToTemplate { guest }).await,
        }
    }
}

/// The change in which `step` interrupts a running guest, and leaves it with `status`.
pub(crate) fn interruption(guest: &Guest, step: Step, status: &str) -> Change {
    let diff = Diff::value("status", Some("running".into()), Some(status.into()));
    Change::new(Report::about(guest.subject()))
        .step(step)
        .diff(diff.impact(Impact::Downtime))
}
