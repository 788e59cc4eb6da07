//! Rebuilding a VM in place: its system disk is exchanged for a new one from its template, and all else stays.
//!
//! 1. While the VM runs, the template is cloned to a spare VM, whose disks are grown and then given to the VM as
//!    unused ones. The spare is destroyed.
//! 2. The VM is shut down, and one config write puts the new disks into their slots. PVE keeps the old ones as unused.
//! 3. The VM is started. If it comes up, the old disks are removed. If not, they go back and the new ones are removed.
//!
//! The marker holds the [`Progress`], so each round, and each later run, finds its next step from the cluster alone.
//!
//! PVE can also copy a template's disk into a VM with `import-from`. That works only on the template's node, is never
//! linked, and would plug a second copy of the root file system into the running guest.

mod checks;
mod exchange;
mod progress;
mod reason;
mod spare;
mod trial;

use std::collections::BTreeMap;

use pvbook_converge::{
    Change, Diff, Effect, Guest, GuestKind, Module, Observer, Plan, Report, Result, Step,
};
use pvbook_pve::{DiskSize, Method, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use self::progress::{Phase, Progress};
use self::reason::Reason;
use crate::pve::guest::clone::find_template;
use crate::pve::guest::common::{Description, GuestSelector, Marker, Search, generation};
use crate::pve::guest::settings::{Settings, staged};

/// The part of `vm` that keeps a VM's system disk in step with its template. The VM must exist.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Rebuild {
    #[serde(flatten)]
    pub guest: GuestSelector,
    pub template: String,
    pub snapshot: Option<String>,
    pub full: Option<bool>,
    pub bwlimit: Option<u64>,
    pub pool: Option<String>,
    /// The task's settings. Hardware that they name may differ from the template's.
    #[serde(skip)]
    pub settings: Settings,
    /// The size that the task gives for each slot.
    pub sizes: BTreeMap<String, DiskSize>,
    pub generation: Option<String>,
    /// Without this, a rebuild that is due is only reported.
    pub is_allowed: bool,
    /// Whether the VM is to run. One that is not is never started, so its new system is not tried.
    pub starts: bool,
    /// Seconds for the new system to come up.
    pub timeout: Option<u32>,
}

/// The task and its VM, as one round sees them.
struct Round<'a> {
    task: &'a Rebuild,
    search: Search<'a>,
    guest: Guest,
    description: Description,
}

/// Marks a change that takes back the rebuild's own work, which no plan shows.
fn undoing(plan: Plan) -> Plan {
    plan.map_steps(Step::recovery)
}

impl Module for Rebuild {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let search = self.guest.search(observer, GuestKind::Vm).await?;
        let guest = search.existing().await?;
        let round = Round {
            task: self,
            description: Description::of(&guest)?,
            search,
            guest,
        };
        // Boxed, so that the future of a task with nothing to rebuild stays small.
        match Progress::of(&round.guest, &round.description)? {
            None => Box::pin(round.begin_if_due()).await,
            Some(progress) if self.is_allowed => Box::pin(round.carry_on(progress)).await,
            Some(progress) => {
                let warning = format!(
                    "a rebuild of {} from {} was interrupted; `allow: [rebuild]` lets the task finish it",
                    round.guest, progress.template
                );
                Ok(round.report().leave_undone(warning).into())
            }
        }
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

impl Round<'_> {
    async fn begin_if_due(&self) -> Result<Plan> {
        trial::fail_if_gone_back(self.search.observer)?;
        match self.reason().await? {
            Some(_) if self.task.is_allowed => self.begin().await,
            Some(reason) => Ok(self.report().warn(self.not_allowed(&reason)).into()),
            None if self.is_first_generation() => self.record_first_generation().await,
            None => {
                let warning = self.unrecorded_difference().await?;
                Ok(self.report().warn_all(warning).into())
            }
        }
    }

    fn not_allowed(&self, reason: &Reason) -> String {
        format!(
            "rebuild needed: {} {reason}; `allow: [rebuild]` would replace its system disk",
            self.guest
        )
    }

    fn is_first_generation(&self) -> bool {
        self.task.generation.is_some() && generation::of(&self.description).is_none()
    }

    /// For a VM with no record of how it was made, a first `generation` names the system that it has. To take that for
    /// a change would wipe each older VM at the first `vm` task that describes it.
    async fn record_first_generation(&self) -> Result<Plan> {
        let wanted = self.task.generation.clone();
        let mut marker = self.marker();
        generation::record(&mut marker, wanted.as_deref());
        let label = format!("record the generation of {}", self.guest);
        let step = self.write_marker(label, marker).await?;
        let report = self.report().warn(format!(
            "pvbook has no record of how {} was made, so this `generation` is only recorded; the next change of it calls for a rebuild",
            self.guest
        ));
        let diff = Diff::value("generation", None, wanted);
        Ok(Change::new(report).step(step).diff(diff).into())
    }

    /// Checks all that can be known beforehand, and notes the rebuild in the marker.
    async fn begin(&self) -> Result<Plan> {
        let template = self.template().await?;
        let slots = self.check(&template).await?;
        let spare = self.spare_id()?;
        let mut origin = self.check_spare(spare, &template).await?;
        origin.slots = slots;
        let progress = Progress::new(&self.guest, origin, self.task.generation.clone(), spare)?;
        let label = format!("note the rebuild of {}", self.guest);
        let step = self
            .write_marker(label, self.marker_with(&progress))
            .await?;
        let report = self
            .report()
            .warn_all(self.kept_disks(&template, &progress)?);
        Ok(Change::new(report).step(step.bookkeeping()).into())
    }

    async fn carry_on(&self, progress: Progress) -> Result<Plan> {
        match progress.phase {
            Phase::Copying => self.copy(progress).await,
            Phase::Exchanging | Phase::Undoing if !progress.is_intact(&self.guest)? => {
                self.give_up(&progress).await
            }
            Phase::Finishing if !progress.is_made(&self.guest)? => self.give_up(&progress).await,
            Phase::Exchanging => self.exchange(progress).await,
            Phase::Finishing => self.finish(&progress).await,
            Phase::Undoing => self.undo(&progress).await,
        }
    }

    async fn template(&self) -> Result<Guest> {
        let Rebuild {
            template, snapshot, ..
        } = self.task;
        let pve = &self.search.pve;
        find_template(pve, template, snapshot.as_deref(), &self.guest.node).await
    }

    fn report(&self) -> Report {
        Report::about(self.guest.subject())
    }

    fn change(&self, step: Step) -> Change {
        Change::new(self.report()).step(step)
    }

    fn marker(&self) -> Marker {
        let marker = self.description.marker.clone();
        marker.unwrap_or_else(|| Marker::new(self.guest.vmid))
    }

    fn marker_with(&self, progress: &Progress) -> Marker {
        let mut marker = self.marker();
        progress.write(&mut marker);
        marker
    }

    /// The change that moves the rebuild on to `phase`.
    async fn enter(&self, phase: Phase, mut progress: Progress) -> Result<Plan> {
        progress.phase = phase;
        let label = format!(
            "note that the rebuild of {} is {}",
            self.guest,
            phase.word()
        );
        let step = self
            .write_marker(label, self.marker_with(&progress))
            .await?;
        let plan = Plan::from(self.change(step.bookkeeping()));
        Ok(match phase {
            Phase::Undoing => undoing(plan),
            _ => plan,
        })
    }

    async fn write_marker(&self, label: impl Into<String>, marker: Marker) -> Result<Step> {
        let request = self.config_request(Method::Put);
        self.write(label, request, self.guest.clone(), marker).await
    }

    fn config_request(&self, method: Method) -> Request {
        Request::new(method, self.guest.path("/config"))
    }

    /// The step that sends `request` with the marker and the digest added. It leaves the VM as `after`.
    async fn write(
        &self,
        label: impl Into<String>,
        request: Request,
        mut after: Guest,
        marker: Marker,
    ) -> Result<Step> {
        let guest = &self.guest;
        staged::refuse_others(&self.search.pve, guest).await?;
        let description = Description {
            text: self.description.text.clone(),
            marker: Some(marker),
        }
        .encode()?;
        let mut request = request.param("description", &description);
        if let Some(digest) = &guest.digest {
            request = request.param("digest", digest);
        }
        after.set("description", Some(description));
        Ok(Step::api(label, request, Effect::update_guest(after))
            .on_guest(guest)
            .requires(guest.acl(), "VM.Config.Options"))
    }
}
