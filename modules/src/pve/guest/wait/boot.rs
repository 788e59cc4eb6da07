//! Waiting until a guest that is meant to run is ready for the tasks that log in to it.

use std::net::IpAddr;
use std::time::Duration;

use pvbook_converge::{
    Error, ErrorKind, Guest, GuestKind, Json, Module, Observer, Plan, Pve, Report, Result, UNKNOWN,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::cloud_init_progress::{self, Progress};
use super::{CLOUD_INIT_LOG, Goal, VmWait, ansible_host};
use crate::pve::guest::addresses;
use crate::pve::guest::cloud_init::restart::awaits_restart;
use crate::pve::guest::common::{Description, GuestSelector};

const DEFAULT_SECONDS: u32 = 600;
/// A guest that has run for longer than this is taken to have finished its boot.
const LONGEST_BOOT_SECONDS: u64 = 3600;
/// How long such a guest gets to answer.
const SECONDS_AFTER_BOOT: u32 = 30;
/// While only the agent is waited for, the guest's config and status are read no more often than this.
const REREAD_AFTER: Duration = Duration::from_secs(10);
const IS_BOOTING: &str = "the guest is booting";
const CLOUD_INIT_ERRORS: &str = "errors of cloud-init";

/// Waits as `vm_wait` does for an address, and in a VM that has just booted also for the end of cloud-init.
///
/// A plan does not wait for a guest that only the run will start. It gives the static address, if there is one.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Boot {
    pub guest: GuestSelector,
    #[serde(skip)]
    pub kind: GuestKind,
    /// Seconds to wait at most.
    pub timeout: Option<u32>,
    /// The boot tries a new system disk, so it is judged in full, whichever run began it and however long ago.
    pub is_trial: bool,
}

/// `net0`, or else the guest's first NIC.
fn first_nic(guest: &Guest) -> Option<String> {
    let mut nics = (0..32).map(|index| format!("net{index}"));
    nics.find(|nic| guest.in_effect(nic).is_some())
}

fn without_address(guest: &Guest) -> Report {
    Report::about(guest.subject()).with("address", Json::Null)
}

fn unseen_boot(vm: &Guest) -> String {
    format!(
        "{vm} has no guest agent, so it may still be booting: set `agent: true`, or wait for it \
         with `vm_wait: {{ port: 22 }}`"
    )
}

/// Fails if the login could not ask the agent of a VM that is yet to be started.
async fn check_may_ask_agent(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    const PRIVILEGE: &str = "VM.GuestAgent.Audit";
    if !guest.has_agent() || pve.may(&guest.acl(), PRIVILEGE).await? {
        return Ok(());
    }
    let privileges = pve.agent_privileges(PRIVILEGE).await?;
    match pve.lacks(&guest.acl(), &privileges).await {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// The result for a guest that cannot be asked yet.
fn foreseen(task: &VmWait, observer: &Observer, guest: &Guest, fixed: &[IpAddr]) -> Result<Report> {
    // The result prefers IPv4, so a static IPv6 address is not the one if DHCP gives another.
    let expects_ipv4 = addresses::expects_ipv4(guest, task.nic());
    let address = fixed
        .first()
        .filter(|address| address.is_ipv4() || !expects_ipv4);
    let report = Report::about(guest.subject());
    if let Some(address) = address {
        let report = report.with("address", address.to_string());
        return task.with_facts(observer, guest, fixed, report);
    }
    let report = report.with("address", UNKNOWN);
    if !task.is_about_own_host(observer) {
        return Ok(report);
    }
    Ok(match ansible_host::foreseen_facts(observer)? {
        Some(facts) => report.with("ansible_facts", facts),
        None => report,
    })
}

/// Waits for the end of cloud-init, and returns its errors.
async fn cloud_init_errors(
    task: &VmWait,
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Vec<String>> {
    if let Some(errors) = observer.pinned(CLOUD_INIT_ERRORS) {
        return Ok(serde_json::from_value(errors).unwrap_or_default());
    }
    let errors = match cloud_init_progress::read(pve, guest).await? {
        Progress::AgentIsSilent => return Err(task.silent(pve, guest).await?.into()),
        Progress::Running => return Err(task.unfinished_cloud_init(guest).into()),
        Progress::Finished { errors } => errors,
        Progress::Unknown => Vec::new(),
    };
    observer.pin(CLOUD_INIT_ERRORS, || Ok(json!(errors)))?;
    Ok(errors)
}

impl Boot {
    fn task(&self, guest: &Guest, seconds: u32) -> VmWait {
        let interface = first_nic(guest);
        VmWait {
            guest: self.guest.clone(),
            goal: interface.is_none().then_some(Goal::Agent),
            port: None,
            interface,
            family: None,
            timeout: Some(seconds),
        }
    }

    async fn wait(&self, observer: &Observer, pve: &Pve<'_>, guest: &Guest) -> Result<Report> {
        let seconds = self.timeout.unwrap_or(DEFAULT_SECONDS);
        let mut task = self.task(guest, seconds);
        let has_nic = task.interface.is_some();
        let mut fixed = addresses::configured(guest, task.nic());
        let can_look_inside = pve.can_list_interfaces(guest).await?;
        if !has_nic && (!can_look_inside || guest.kind == GuestKind::Container) {
            return Ok(without_address(guest));
        }
        if !can_look_inside && fixed.is_empty() {
            let way_out = match guest.kind {
                GuestKind::Vm => "`agent: true`",
                GuestKind::Container => "PVE 8.1",
            };
            return Ok(without_address(guest).warn(format!(
                "PVE cannot tell the address of {guest}: that takes {way_out} or a static \
                 address; `wait: false` does without"
            )));
        }

        let power = pve.power(guest).await?;
        if let Err(error) = pve.shows_addresses(guest).await {
            if error.kind() != ErrorKind::Undetermined {
                return Err(error);
            }
            check_may_ask_agent(pve, guest).await?;
            if !has_nic {
                return Ok(without_address(guest));
            }
            if can_look_inside && awaits_restart(guest, &Description::of(guest)?, &power) {
                fixed.clear();
            }
            return foreseen(&task, observer, guest, &fixed);
        }
        if observer.is_preflight() {
            return Ok(without_address(guest));
        }

        let longest_boot = LONGEST_BOOT_SECONDS.max(seconds.into());
        let is_booting = observer.pin(IS_BOOTING, || {
            Ok((self.is_trial || power.uptime < longest_boot).into())
        })?;
        let mut errors = Vec::new();
        if is_booting != true {
            task.timeout = Some(self.timeout.unwrap_or(SECONDS_AFTER_BOOT));
        } else if guest.has_agent() {
            errors = cloud_init_errors(&task, observer, pve, guest).await?;
        }
        let mut report = task.goal_reached(observer, pve, guest).await?;
        if !has_nic {
            report = without_address(guest);
        }
        if errors.is_empty() {
            return Ok(report);
        }
        let problem = format!(
            "cloud-init in {guest} ended with errors: {}",
            errors.join("; ")
        );
        // A failure stops a rolling change at the first guest that it breaks. A later run could not mend it.
        if self.is_trial || pve.has_started(guest) {
            return Err(Error::failed(problem).help(CLOUD_INIT_LOG));
        }
        Ok(report.warn(format!("{problem}; {CLOUD_INIT_LOG}")))
    }
}

impl Module for Boot {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Report> {
        let (pve, guest) = self.guest.existing(observer, self.kind).await?;
        let mut result = self.wait(observer, &pve, &guest).await;
        let is_unseen = guest.kind == GuestKind::Vm && !guest.has_agent();
        if is_unseen && pve.has_started(&guest) {
            result = result.map(|report| report.warn(unseen_boot(&guest)));
        }
        let waits = result.as_ref().is_err_and(|error| error.wait().is_some());
        if waits && pve.power(&guest).await?.running {
            observer.keep_reads_while_waiting(REREAD_AFTER);
        }
        result
    }

    fn plan(&self, report: Report) -> Result<Plan> {
        Ok(report.into())
    }
}
