//! Booting the new system, and going back to the old one if it does not come up.

use pvbook_converge::{
    Diff, Error, ErrorKind, GuestKind, Impact, Json, Observer, Plan, Power, Result, Step,
};
use pvbook_pve::Class;

use super::exchange::RESTARTS;
use super::progress::{Phase, Progress, is_unused};
use super::{Round, undoing};
use crate::pve::guest::addresses;
use crate::pve::guest::cloud_init::delivery;
use crate::pve::guest::common::cloned_from::boot_disk;
use crate::pve::guest::common::{check_ha, follow_up, wait_for_ha_manager, wait_until_idle};
use crate::pve::guest::power::Verb;
use crate::pve::guest::wait::{Boot, Goal, VmWait};

/// The key under which a task notes why the new system has failed.
const NOT_UP: &str = "why the new system is not up";
/// The key of the message that the task fails with, once the old system is back.
const GONE_BACK: &str = "went back to the old system";
/// How long a failed system gets to shut down. It may have mounted the data disks.
const SHUTDOWN_SECONDS: u32 = 30;

pub(super) fn fail_if_gone_back(observer: &Observer) -> Result<()> {
    match observer.pinned(GONE_BACK) {
        Some(Json::String(message)) => Err(Error::failed(message)
            .help("clone the template and watch its console; if it is only slow, raise `timeout`")
            .with("rolled_back", true)),
        _ => Ok(()),
    }
}

/// Whether a start has failed for a reason that the executor deals with, and that says nothing of the new system.
fn is_passing_failure(line: &str) -> bool {
    line.contains("already running") || Class::of_failure(line) != Class::Rejected
}

impl Round<'_> {
    /// For a VM without a guest agent, the wait for its SSH port. Its static address alone would show nothing, as
    /// that is only a setting.
    fn wait_for_ssh(&self) -> Result<VmWait> {
        let port = self.search.observer.var("ansible_port")?;
        let port = port.as_ref().and_then(pvbook_pve::text);
        Ok(VmWait {
            guest: self.task.guest.clone(),
            goal: Some(Goal::Port),
            port: port.and_then(|port| port.parse().ok()),
            interface: None,
            family: None,
            timeout: self.task.timeout,
        })
    }

    pub(super) async fn check_boot_can_be_seen(&self) -> Result<()> {
        let (guest, pve) = (&self.guest, &self.search.pve);
        delivery::check_start(guest)?;
        if !guest.has_agent_after_restart() && addresses::configured(guest, "net0").is_empty() {
            return Err(Error::setup(format!(
                "{guest} has no guest agent and no static address, so a rebuild could not tell whether it comes up"
            ))
            .help("set `agent: true`, or give it a static `ipconfig0` at which its SSH port can be reached"));
        }
        if guest.has_agent_after_restart() {
            let privileges = pve.agent_privileges("VM.GuestAgent.Audit").await?;
            Error::all(pve.lacks(&guest.acl(), &privileges).await)?;
        }
        Ok(())
    }

    /// The next step once the new disks are in their slots.
    pub(super) async fn try_new_system(&self, progress: Progress, power: &Power) -> Result<Plan> {
        let observer = self.search.observer;
        if observer.pinned(NOT_UP).is_some() {
            return self.enter(Phase::Undoing, progress).await;
        }
        let outcome = if power.running {
            self.wait_until_up(power).await
        } else if self.task.starts {
            let label = format!("start {} from {}", self.guest, self.boot_volume()?);
            if observer.done(&label).is_none() {
                let step = self.start(label, power).await?.excuse(|log| {
                    let cause = log.last().filter(|line| !is_passing_failure(line))?;
                    Some(vec![cause.clone()])
                });
                let before = if self.outage(power).has_begun() {
                    "running"
                } else {
                    "stopped"
                };
                let after = if before == "running" {
                    "restarted"
                } else {
                    "running"
                };
                let diff = Diff::value("status", Some(before.into()), Some(after.into()));
                return Ok(self.change(step).diff(diff).into());
            }
            Err(self.not_started(power))
        } else {
            Ok(())
        };
        let Err(error) = outcome else {
            return self.enter(Phase::Finishing, progress).await;
        };
        if let Some(wait) = error.wait() {
            if observer.check_mode() {
                return Err(Error::undetermined(format!("{} is not up yet", self.guest)));
            }
            return Ok(wait.clone().noting_timeout_as(NOT_UP).into());
        }
        // Trouble with the API says nothing of the new system. The next run looks again.
        if error.kind() != ErrorKind::Failed || error.pve().is_some() {
            return Err(error);
        }
        observer.pin(NOT_UP, || Ok(error.message().into()))?;
        self.enter(Phase::Undoing, progress).await
    }

    async fn wait_until_up(&self, power: &Power) -> Result<()> {
        // A plan takes it that the system comes up.
        if power.foreseen {
            return Ok(());
        }
        let observer = self.search.observer;
        let plan = if self.guest.has_agent() {
            let boot = Boot {
                guest: self.task.guest.clone(),
                kind: GuestKind::Vm,
                is_trial: true,
                timeout: self.task.timeout,
            };
            observer.plan_for(&boot).await
        } else {
            observer.plan_for(&self.wait_for_ssh()?).await
        };
        match plan {
            Ok(Plan::Wait(wait)) => Err(wait.into()),
            // No port can be tried on the simulator.
            Err(error) if error.kind() != ErrorKind::Undetermined => Err(error),
            _ => Ok(()),
        }
    }

    fn boot_volume(&self) -> Result<String> {
        let disk = boot_disk(&self.guest)?;
        Ok(disk
            .map(|disk| disk.volume().to_owned())
            .unwrap_or_default())
    }

    /// A rebuild may start the VM twice, and `label` tells the executor that the second time is no repetition.
    async fn start(&self, label: String, power: &Power) -> Result<Step> {
        let (guest, pve) = (&self.guest, &self.search.pve);
        check_ha(guest, power)?;
        pve.usable(guest.vmid)?;
        // The task may be the start that an interrupted run asked for.
        wait_until_idle(pve, guest).await?;
        let mut step = Verb::Start.step(label, guest, Verb::Start.request(guest))?;
        if self.search.observer.pinned(RESTARTS) == Some(true.into()) {
            step = step.ends_interim();
        }
        Ok(step.wait_before_resending())
    }

    /// The VM is stopped after its start. Under HA that is a wait, as PVE's task only files the request.
    fn not_started(&self, power: &Power) -> Error {
        let guest = &self.guest;
        match check_ha(guest, power) {
            Err(error) => error,
            Ok(()) if power.ha_managed => follow_up(guest, "be started by HA").into(),
            Ok(()) => Error::failed(format!("{guest} is stopped after its start")),
        }
    }

    /// The next step while the rebuild is [`Phase::Undoing`].
    pub(super) async fn undo(&self, progress: &Progress) -> Result<Plan> {
        Ok(undoing(self.next_undoing(progress).await?))
    }

    async fn next_undoing(&self, progress: &Progress) -> Result<Plan> {
        let (guest, observer) = (&self.guest, self.search.observer);
        let power = self.search.pve.power(guest).await?;
        let (mut is_made, mut is_in_effect) = (false, false);
        for exchange in &progress.exchanges {
            is_made |= exchange.is_made(guest)?;
            is_in_effect |= exchange.is_in_effect(guest)?;
        }
        if power.running && (is_made || is_in_effect) {
            return self.stop_new_system(&power).await;
        }
        if is_made || is_in_effect {
            self.wait_until_at_rest(&power).await?;
            return self.put_back_old_disks(progress).await;
        }
        if self.task.starts && !power.running {
            let label = format!("start {guest} from {} again", self.boot_volume()?);
            if observer.done(&label).is_some() {
                return Err(self.not_started(&power));
            }
            return Ok(self.change(self.start(label, &power).await?).into());
        }
        if let Some(plan) = self.outage(&power).end().await? {
            return Ok(plan);
        }
        if self.still_wants(progress).await? {
            observer.pin(GONE_BACK, || Ok(self.failure(progress).into()))?;
        }
        let mut new_disks = Vec::new();
        for exchange in &progress.exchanges {
            new_disks.extend(exchange.new_disk(guest)?.filter(is_unused));
        }
        let label = format!("remove the new system disk of {guest}");
        let step = self
            .end_by_removing(progress, label, &new_disks, self.marker())
            .await?;
        Ok(self.change(step).into())
    }

    async fn stop_new_system(&self, power: &Power) -> Result<Plan> {
        let guest = &self.guest;
        let label = format!("stop the new system of {guest}");
        if self.search.observer.done(&label).is_some() {
            return Ok(follow_up(guest, "stop").into());
        }
        if let Some(wait) = wait_for_ha_manager(guest, power)? {
            return Ok(wait.into());
        }
        wait_until_idle(&self.search.pve, guest).await?;
        let request = Verb::Shutdown
            .request(guest)
            .param("timeout", SHUTDOWN_SECONDS)
            .param("forceStop", 1);
        let step = Verb::Shutdown.step(label, guest, request)?;
        let diff = Diff::value("status", Some("running".into()), Some("restarted".into()));
        let change = self.change(step.wait_before_resending());
        Ok(change.diff(diff.impact(Impact::Downtime)).into())
    }

    fn failure(&self, progress: &Progress) -> String {
        let (guest, template) = (&self.guest, &progress.template);
        let mut message = format!(
            "{guest} did not come up from template {template}, so it has its old system disk back"
        );
        if let Some(Json::String(cause)) = self.search.observer.pinned(NOT_UP) {
            message += &format!(": {cause}");
        }
        message
    }
}
