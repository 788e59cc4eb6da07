//! `vm_power` and `ct_power`.

mod container_reboot;
mod ha_pause;
mod outage;
mod shutdown;
mod switch;
mod verb;

use pvbook_converge::{
    Error, Guest, GuestKind, Module, Observer, Plan, Power, Pve, Report, Result, Spec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::ha_pause::HaResource;
pub(crate) use self::ha_pause::hand_back;
pub(crate) use self::outage::{Outage, is_owed_a_start, remove_stale_note};
pub(crate) use self::shutdown::check_gentle;
use self::shutdown::{Progress, Shutdown};
use self::switch::Switch;
pub(crate) use self::verb::Verb;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::{NAME, NODE, VMID};

const SHUTDOWN_SECONDS: u32 = 180;

const RETURNS: &[(&str, &str)] = &[VMID, NAME, NODE, ("status", "`running` or `stopped`.")];

pub(super) static SPEC: Spec = Spec::pve::<VmPower>("vm_power").returns(RETURNS).example(
    "\n- vm_power: { state: started }\n- vm_power: { state: rebooted, only_if_needed: true }\n",
);

pub(super) static CT_SPEC: Spec = Spec::pve::<CtPower>("ct_power").returns(RETURNS).example(
    "\n- ct_power: { state: started }\n- ct_power: { state: rebooted, only_if_needed: true }\n",
);

/// Starts, shuts down or reboots a VM, and waits until it is in that state, also under HA.
///
/// A reboot is a shutdown and a fresh start, so pending settings and new cloud-init data take effect. With
/// `only_if_needed` in a play with `serial`, it is a rolling change. HA would cut the power of a VM that is slow to
/// shut down, so without `force` HA is told to ignore the VM meanwhile, which takes `Sys.Console` and `Sys.Audit` on `/`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmPower {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The state to bring it to. `started` also resumes a VM that is paused or hibernated, and `restarted` is
    /// taken for `rebooted`.
    pub state: State,
    /// With `rebooted`: reboot only a running guest that has pending settings or new cloud-init data.
    #[serde(default)]
    pub only_if_needed: bool,
    /// Seconds for the guest to shut itself down; 180 by default.
    pub timeout: Option<u32>,
    /// With `stopped`, or a container's `rebooted`: cut the power if the guest has not shut down by then. With
    /// `timeout: 0`, at once. Without it the power is never cut, also under HA.
    #[serde(default)]
    pub force: bool,
}

/// Starts, shuts down or reboots a container, and waits until it is in that state, also under HA.
///
/// A reboot applies pending settings. A container that has not shut down within `timeout` is killed only with `force`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtPower {
    #[serde(flatten)]
    pub task: VmPower,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Started,
    Stopped,
    #[serde(alias = "restarted")]
    Rebooted,
}

pub(crate) enum Observed {
    Reached(Report),
    /// One request brings the guest to its state.
    Due(Box<Switch>),
    /// The next of several steps.
    Staged(Box<Plan>),
}

fn stopped_cannot_reboot(guest: &Guest) -> Error {
    Error::failed(format!("{guest} is stopped, so it cannot be rebooted"))
        .help("use `state: started`")
        .at("state")
}

impl VmPower {
    fn seconds(&self) -> u32 {
        self.timeout.unwrap_or(SHUTDOWN_SECONDS)
    }

    fn check_as(&self, kind: GuestKind) -> Result<()> {
        let reboots_vm = self.state == State::Rebooted && kind == GuestKind::Vm;
        refuse_arguments([
            (
                self.only_if_needed && self.state != State::Rebooted,
                "only_if_needed",
                "`only_if_needed` goes with `state: rebooted`",
            ),
            (
                self.force && (self.state == State::Started || reboots_vm),
                "force",
                "`force` goes with `state: stopped`",
            ),
            (
                self.timeout.is_some() && self.state == State::Started,
                "timeout",
                "`timeout` is for a shutdown; `vm_wait` or `ct_wait` waits for a boot",
            ),
        ])
    }

    /// The request that leads from `power` to the task's state, if the guest is not in it.
    fn verb(&self, power: &Power) -> Option<Verb> {
        // A paused guest cannot shut itself down.
        let cuts_power_at_once = self.force && (self.timeout == Some(0) || power.paused);
        match self.state {
            State::Started if !power.running => Some(Verb::Start),
            State::Started if power.paused => Some(Verb::Resume),
            State::Started => None,
            State::Stopped if !power.running => None,
            State::Stopped if cuts_power_at_once => Some(Verb::Stop),
            State::Stopped => Some(Verb::Shutdown),
            State::Rebooted => Some(Verb::Reboot),
        }
    }

    /// The next step of a shutdown for which HA has to ignore the guest, or of handing the guest back afterwards.
    async fn shutdown_without_ha(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        power: &Power,
    ) -> Result<Option<Plan>> {
        let paused = HaResource::paused(observer, pve, guest, power.ha_managed).await?;
        let shutdown = Shutdown {
            seconds: self.seconds(),
            force: self.force,
            ends_as: "stopped",
        };
        if self.verb(power) == Some(Verb::Shutdown)
            && (paused.is_some() || shutdown.conflicts_with_ha(guest, power))
        {
            let mut guest = guest.clone();
            // Only a plan needs the config, for the pending settings that the shutdown applies.
            if observer.check_mode() {
                guest = pve.configured(guest).await?;
            }
            match shutdown.next(observer, pve, &guest, power).await? {
                Progress::Next(plan) => return Ok(Some(*plan)),
                Progress::Failed(error) => return Err(error),
                Progress::Stopped => {}
            }
        }
        Ok(paused.map(|resource| resource.resume(guest, power.running)))
    }

    async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let search = self.guest.search(observer, kind).await?;
        let pve = &search.pve;
        let mut guest = search.existing_by_status().await?;
        let power = pve.power(&guest).await?;
        // A status does not show the fleet, so the config is read if there may be something to do.
        if self.verb(&power).is_some() && observer.fleet()?.is_some() {
            guest = pve.configured(guest).await?;
            search.check_fleet(&guest)?;
        }
        if let Some(plan) = self
            .shutdown_without_ha(observer, pve, &guest, &power)
            .await?
        {
            return Ok(Observed::Staged(Box::new(plan)));
        }
        let Some(verb) = self.verb(&power) else {
            return Ok(Observed::Reached(report(&guest, &power)));
        };
        if verb == Verb::Reboot {
            guest = pve.configured(guest).await?;
            if kind == GuestKind::Container && !self.force {
                let outage = Outage {
                    observer,
                    pve,
                    guest: &guest,
                    power: &power,
                };
                return Ok(match container_reboot::next(self, &outage).await? {
                    Some(plan) => Observed::Staged(Box::new(plan)),
                    None => Observed::Reached(report(&guest, &power)),
                });
            }
            if !switch::is_reboot_due(self, observer, &guest, &power)? {
                return Ok(Observed::Reached(report(&guest, &power)));
            }
        }
        let switch = Switch { guest, power, verb };
        let switch = switch.checked(self, observer, pve).await?;
        Ok(Observed::Due(Box::new(switch)))
    }
}

fn report(guest: &Guest, power: &Power) -> Report {
    Report::about(guest.subject()).with("status", power.status())
}

impl Module for VmPower {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.check_as(GuestKind::Vm)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        match observed {
            Observed::Reached(report) => Ok(report.into()),
            Observed::Due(switch) => switch.plan(self),
            Observed::Staged(plan) => Ok(*plan),
        }
    }
}

impl Module for CtPower {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.task.check_as(GuestKind::Container)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task.plan(observed)
    }
}
