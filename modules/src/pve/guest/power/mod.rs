//! `vm_power`, which also does the work of `ct_power`.

mod container_reboot;
mod ha_pause;
mod outage;
mod shutdown;

use std::time::Duration;

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Module, Observer, Plan, Power,
    PowerState, Pve, Report, Result, Spec, Step,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use self::ha_pause::HaResource;
pub(crate) use self::ha_pause::hand_back;
pub(crate) use self::outage::{Outage, is_owed_a_start};
pub(crate) use self::shutdown::check_gentle;
use self::shutdown::{Progress, Shutdown};
use super::drive::apply_pending;
use crate::arguments::refuse_if;
use crate::pve::guest::cloud_init::delivery;
use crate::pve::guest::cloud_init::restart::awaits_restart;
use crate::pve::guest::common::{
    Description, FOLLOW_UP, GuestSelector, Marker, check_ha, follow_up, wait_for_ha_manager,
};

const SHUTDOWN_SECONDS: u32 = 180;

pub(super) static SPEC: Spec = Spec::pve::<VmPower>("vm_power")
    .returns(&[
        super::VMID,
        super::NAME,
        super::NODE,
        ("status", "`running` or `stopped`."),
    ])
    .example(
        "\n- vm_power: { state: started }\n- vm_power: { state: rebooted, only_if_needed: true }\n",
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Started,
    Stopped,
    #[serde(alias = "restarted")]
    Rebooted,
}

pub(crate) enum Observed {
    /// One request at most brings the guest to its state.
    Simple(Box<Switch>),
    /// The next of several steps.
    Staged(Box<Plan>),
}

pub(crate) struct Switch {
    guest: Guest,
    power: Power,
    /// The request to send, if one is due.
    verb: Option<&'static str>,
}

fn status(running: bool) -> &'static str {
    if running { "running" } else { "stopped" }
}

fn label(verb: &str, guest: &Guest) -> String {
    format!(
        "{} the {}",
        if verb == "shutdown" {
            "shut down"
        } else {
            verb
        },
        guest.kind.noun()
    )
}

fn stopped_cannot_reboot(guest: &Guest) -> Error {
    Error::failed(format!("{guest} is stopped, so it cannot be rebooted"))
        .help("use `state: started`")
}

impl VmPower {
    fn seconds(&self) -> u32 {
        self.timeout.unwrap_or(SHUTDOWN_SECONDS)
    }

    pub fn check_as(&self, kind: GuestKind) -> Result<()> {
        let reboots_vm = self.state == State::Rebooted && kind == GuestKind::Vm;
        refuse_if([
            (
                self.only_if_needed && self.state != State::Rebooted,
                "`only_if_needed` goes with `state: rebooted`",
            ),
            (
                self.force && (self.state == State::Started || reboots_vm),
                "`force` goes with `state: stopped`",
            ),
            (
                self.timeout.is_some() && self.state == State::Started,
                "`timeout` is for a shutdown; `vm_wait` or `ct_wait` waits for a boot",
            ),
        ])
    }

    /// The next step of a shutdown for which HA has to ignore the guest, or of handing the guest back afterwards.
    async fn beside_ha(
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
        if self.verb(power) == Some("shutdown")
            && (paused.is_some() || shutdown.conflicts_with_ha(guest, power))
        {
            let guest = if observer.check_mode() {
                pve.configured(guest.clone()).await?
            } else {
                guest.clone()
            };
            match shutdown.next(observer, pve, &guest, power).await? {
                Progress::Next(plan) => return Ok(Some(*plan)),
                Progress::Failed(error) => return Err(error),
                Progress::Stopped => {}
            }
        }
        Ok(paused.map(|resource| resource.resume(guest, power.running)))
    }

    fn verb(&self, power: &Power) -> Option<&'static str> {
        match self.state {
            State::Started if !power.running => Some("start"),
            State::Started => power.paused.then_some("resume"),
            State::Stopped if self.force && (self.timeout == Some(0) || power.paused) => {
                power.running.then_some("stop")
            }
            State::Stopped => power.running.then_some("shutdown"),
            State::Rebooted => Some("reboot"),
        }
    }

    /// Whether a reboot is still to be sent. It is done once another process runs.
    fn reboot_due(&self, observer: &Observer, guest: &Guest, power: &Power) -> Result<bool> {
        let reboot = label("reboot", guest);
        let first = observer.pin("process", || Ok(power.pid.into()))?.as_u64();
        let done = observer.done(&reboot).is_some();
        if done || observer.uncertain(&reboot) {
            if power.running && (power.pid != first || (done && power.pid.is_none())) {
                return Ok(false);
            }
            if done || !power.running || observer.pve()?.may_still_be_in_flight(&reboot) {
                return Err(follow_up(guest, "come up again").into());
            }
        }
        if self.only_if_needed {
            let waiting =
                !guest.pending.is_empty() || awaits_restart(guest, &Description::of(guest)?, power);
            return Ok(power.running && waiting);
        }
        match power.running {
            true => Ok(true),
            false => Err(stopped_cannot_reboot(guest)),
        }
    }

    pub async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let search = self.guest.search(observer, kind).await?;
        let pve = &search.pve;
        let mut guest = search.existing_by_status().await?;
        let power = pve.power(&guest).await?;
        if let Some(plan) = self.beside_ha(observer, pve, &guest, &power).await? {
            return Ok(Observed::Staged(Box::new(plan)));
        }
        let mut verb = self.verb(&power);
        if verb == Some("shutdown") && !self.force {
            check_gentle(&guest, &power, self.seconds())?;
        }
        if self.state == State::Rebooted {
            guest = pve.configured(guest).await?;
            if kind == GuestKind::Container && !self.force {
                let outage = Outage {
                    observer,
                    pve,
                    guest: &guest,
                    power: &power,
                };
                if let Some(plan) = container_reboot::next(self, &outage).await? {
                    return Ok(Observed::Staged(Box::new(plan)));
                }
                verb = None;
            } else if !self.reboot_due(observer, &guest, &power)? {
                verb = None;
            } else if let Some(wait) = pve.wait_for_running_task(&guest).await? {
                // It may be the reboot that an interrupted run asked for.
                return Err(wait.into());
            }
        }
        if let Some(verb) = verb {
            let stops = self.state == State::Stopped;
            let patience =
                FOLLOW_UP + Duration::from_secs(if stops { self.seconds().into() } else { 0 });
            if stops || verb == "start" {
                check_ha(&guest, &power)?;
            }
            if observer.done(&label(verb, &guest)).is_some() {
                let to = if stops {
                    "be stopped by HA"
                } else {
                    "be started by HA"
                };
                return match power.ha_managed {
                    true => Err(follow_up(&guest, to).at_most(patience).into()),
                    false => Err(Error::failed(format!(
                        "PVE did {} but {guest} is {}",
                        label(verb, &guest),
                        status(power.running)
                    ))
                    .help("something inside or outside the guest undid it; see its task history")),
                };
            }
            if verb == "start" {
                pve.usable(guest.vmid)?;
            }
            if !(verb == "start" && guest.lock() == Some("suspended"))
                && let Some(wait) = pve.blocking_lock(&guest).await?
            {
                return Err(wait.into());
            }
            if stops && let Some(wait) = wait_for_ha_manager(&guest, &power)? {
                return Err(wait.at_most(patience).into());
            }
            let boots_vm = kind == GuestKind::Vm && matches!(verb, "start" | "reboot");
            // A forecast needs the config for what a restart applies.
            if boots_vm || observer.check_mode() {
                guest = pve.configured(guest).await?;
            }
            if boots_vm {
                delivery::check_start(&guest)?;
            }
        }
        Ok(Observed::Simple(Box::new(Switch { guest, power, verb })))
    }
}

impl Module for VmPower {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        self.check_as(GuestKind::Vm)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let Switch { guest, power, verb } = match observed {
            Observed::Simple(switch) => *switch,
            Observed::Staged(plan) => return Ok(*plan),
        };
        let report = Report::about(guest.subject()).with("status", status(power.running));
        let Some(verb) = verb else {
            return Ok(report.into());
        };
        let mut request = Request::post(guest.path(&format!("/status/{verb}")));
        if matches!(verb, "shutdown" | "reboot") {
            request = request.param("timeout", self.seconds());
        }
        if verb == "shutdown" && self.force {
            request = request.param("forceStop", 1);
        }
        let running = self.state != State::Stopped;
        let step = Step::api_without_effect(label(verb, &guest), request)
            .on_guest_despite_lock(guest.vmid)
            .requires(guest.acl(), "VM.PowerMgmt");
        let step = match verb {
            "start" | "resume" => step.raced_if("already running"),
            "reboot" if !self.only_if_needed => step.action(),
            "reboot" => step,
            _ => step
                .unfenced()
                .raced_if(format!("CT {} not running", guest.vmid)),
        };
        // PVE starts and stops an HA guest by changing the state that is asked of HA.
        let step = match power.ha_managed && !matches!(verb, "resume" | "reboot") {
            true => {
                step.predicts_fact(guest.ha_fact(), if running { "started" } else { "stopped" })
            }
            false => step,
        };
        let step = step
            .effect(Effect::update_guest(restarted(&guest, verb)?))
            .effect(Effect::power(&guest, PowerState::running_if(running)))
            .explain(explain);
        let before = if power.paused {
            "paused"
        } else {
            status(power.running)
        };
        let after = if verb == "reboot" {
            "rebooted"
        } else {
            status(running)
        };
        let impact = if self.state == State::Started {
            Impact::Live
        } else {
            Impact::Downtime
        };
        let diff = Diff::value("status", Some(before.into()), Some(after.into())).impact(impact);
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

/// The config once QEMU has ended or begun anew, which applies all that was pending.
fn restarted(guest: &Guest, verb: &str) -> Result<Guest> {
    let mut after = guest.clone();
    let mut description = Description::of(guest)?;
    after.config.shift_remove("lock");
    if verb != "resume" {
        apply_pending(&mut after)?;
        if description.field(Marker::STALE_PROCESS).is_some() {
            description.set(Marker::STALE_PROCESS, None);
            after
                .config
                .insert("description".into(), description.encode()?);
        }
    }
    Ok(after)
}

fn explain(text: &str) -> Option<String> {
    let help = if text.contains(":snippets/") && text.contains("does not exist") {
        "the snippet must be on the VM's own node, unless its storage is shared: run `snippet_upload` for this host first"
    } else if text.contains("powerdown failed") || text.contains("container did not stop") {
        "the guest did not shut down in time: raise `timeout`, or with `state: stopped` set `force: true`"
    } else {
        return None;
    };
    Some(help.to_owned())
}
