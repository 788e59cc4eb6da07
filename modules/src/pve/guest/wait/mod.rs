//! `vm_wait` and `ct_wait`.

mod address;
mod ansible_host;
mod boot;
mod cloud_init_progress;
mod cloud_init_status;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use pvbook_converge::{
    Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result, Spec, Wait,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::settings::{Context, Settings, Update};
use super::{NAME, NODE, VMID, revoked_keys};
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::{Description, GuestSelector};
pub(crate) use boot::Boot;
use cloud_init_status::Status;

/// A VM is down for a moment in the middle of a reboot.
const STOPPED_GRACE: Duration = Duration::from_secs(10);
const CLOUD_INIT_LOG: &str = "/var/log/cloud-init-output.log in the guest has the details";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) static SPEC: Spec = Spec::pve::<VmWait>("vm_wait")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("address", "The NIC's first address, unless the wait was only for the agent."),
        ("addresses", "All of the NIC's addresses but link-local ones."),
    ])
    .example("\n- vm_wait:\n  register: vm\n- vm_wait: { port: 22 }\n- vm_wait: { for: cloud_init, timeout: 900 }\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtWait>("ct_wait")
    .read_only()
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("address", "The NIC's first address."),
        (
            "addresses",
            "All of the NIC's addresses but link-local ones.",
        ),
    ])
    .example("\n- ct_wait:\n  register: container\n- ct_wait: { port: 22 }\n");

/// Waits until a running VM's agent answers, it has an address, a port is open, or cloud-init has finished.
///
/// The address is that of the NIC's MAC address as the guest agent reports it; with no agent, the static one in
/// `ipconfig`. A host with no `ansible_host` gets it as that, and an `ansible_host` that was the guest's address
/// follows when that changes.
///
/// It changes nothing, except that it removes keys which were taken out of `sshkeys` while the VM was stopped.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmWait {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// What to wait for. The default is `port` if one is given, else `address`.
    #[serde(rename = "for")]
    pub goal: Option<Goal>,
    /// A TCP port to connect to from the control machine; 22 by default.
    pub port: Option<u16>,
    /// The NIC whose address is meant; `net0` by default.
    pub interface: Option<String>,
    /// Accept only addresses of this family. By default IPv4 is preferred.
    pub family: Option<Family>,
    /// Seconds to wait at most; 300 by default.
    pub timeout: Option<u32>,
}

/// Waits until a running container has an address, or a port is open.
///
/// The address is the one that its node sees on the NIC; before PVE 8.1, the static one in its settings. A host
/// with no `ansible_host` gets it as that.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtWait {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// Also wait until this TCP port takes a connection from the control machine.
    pub port: Option<u16>,
    /// The NIC whose address is meant; `net0` by default.
    pub interface: Option<String>,
    /// Accept only addresses of this family. By default IPv4 is preferred.
    pub family: Option<Family>,
    /// Seconds to wait at most; 300 by default.
    pub timeout: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goal {
    Agent,
    Address,
    Port,
    CloudInit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    fn has(self, address: IpAddr) -> bool {
        address.is_ipv4() == (self == Self::Ipv4)
    }
}

/// The result of a wait that is over.
pub(crate) struct Observed {
    report: Report,
    /// Set if the VM may still hold revoked SSH keys. This is the first chance to remove them after a start.
    revocation: Option<Box<Update>>,
}

impl Observed {
    fn plan(self) -> Result<Plan> {
        match self.revocation {
            Some(update) => update.plan(|_| self.report),
            None => Ok(self.report.into()),
        }
    }
}

impl VmWait {
    fn goal(&self) -> Goal {
        match (self.goal, self.port) {
            (Some(goal), _) => goal,
            (None, Some(_)) => Goal::Port,
            (None, None) => Goal::Address,
        }
    }

    fn nic(&self) -> &str {
        self.interface.as_deref().unwrap_or("net0")
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.unwrap_or(300).into())
    }

    fn wait(&self, what: String) -> Wait {
        Wait::new(what).at_most(self.timeout())
    }

    /// The wait for a VM whose agent gives no answer.
    async fn silent(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Wait> {
        let power = pve.power(guest).await?;
        if power.running || power.ha_managed || pve.wait_for_running_task(guest).await?.is_some() {
            if guest.kind == GuestKind::Container {
                return Ok(self.wait(format!("{guest} to start")));
            }
            let help = "qemu-guest-agent must be installed and running in the guest; most cloud images lack it, \
                        and a vendor snippet can add it";
            return Ok(self.wait(format!("the guest agent of {guest}")).help(help));
        }
        Ok(Wait::new(format!("{guest}, which is stopped"))
            .at_most(STOPPED_GRACE)
            .help(format!(
                "start it first, with `{}_power`",
                guest.kind.prefix()
            )))
    }

    fn unfinished_cloud_init(&self, guest: &Guest) -> Wait {
        self.wait(format!("cloud-init in {guest} to finish"))
            .help(CLOUD_INIT_LOG)
    }

    fn is_about_own_host(&self, observer: &Observer) -> bool {
        self.guest.name.is_none() || self.guest.name.as_deref() == observer.host()
    }

    /// Adds the facts that point the task's host at the addresses that were `found`.
    fn with_facts(
        &self,
        observer: &Observer,
        guest: &Guest,
        found: &[IpAddr],
        report: Report,
    ) -> Result<Report> {
        if self.is_about_own_host(observer)
            && let Some(facts) = ansible_host::facts(self, observer, guest, found)?
        {
            return Ok(report.with("ansible_facts", facts));
        }
        Ok(report)
    }

    async fn cloud_init(&self, pve: &Pve<'_>, guest: &Guest, report: Report) -> Result<Report> {
        let answer = pve
            .agent_read(guest, &["cloud-init", "status", "--long"])
            .await?;
        let (_, output) = answer.unwrap_or_default();
        match Status::parse(&output) {
            Status::Done => Ok(report),
            Status::Degraded(problems) => {
                let warning = format!(
                    "cloud-init in {guest} ended degraded: {}",
                    problems.join("; ")
                );
                Ok(report.warn(warning))
            }
            Status::Failed(status) => Err(Error::failed(format!(
                "cloud-init in {guest} reports `{status}`:\n{}",
                output.trim()
            ))
            .help(CLOUD_INIT_LOG)),
            Status::Unfinished => Err(self.unfinished_cloud_init(guest).into()),
        }
    }

    async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let (pve, guest) = self.guest.existing(observer, kind).await?;
        let report = self.goal_reached(observer, &pve, &guest).await?;
        if revoked_keys::revoked(&guest, &Description::of(&guest)?).is_empty() {
            return Ok(Observed {
                report,
                revocation: None,
            });
        }
        let unchanged = Settings::default();
        let context = Context::observe(observer, &pve, guest, &unchanged, false).await?;
        Ok(Observed {
            report,
            revocation: Some(Box::new(Update::new(context, &unchanged))),
        })
    }

    async fn goal_reached(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Report> {
        let found = address::wait_for(self, observer, pve, guest).await?;
        let report = Report::about(guest.subject());
        let Some(first) = found.first().copied() else {
            return Ok(report);
        };
        let report = report
            .with("address", first.to_string())
            .with("addresses", json!(found));
        let report = self.with_facts(observer, guest, &found, report)?;
        match self.goal() {
            Goal::Agent | Goal::Address => Ok(report),
            Goal::CloudInit => self.cloud_init(pve, guest, report).await,
            Goal::Port => {
                self.open_port(observer, pve, guest, first).await?;
                Ok(report)
            }
        }
    }

    async fn open_port(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
        address: IpAddr,
    ) -> Result<()> {
        let port = self.port.unwrap_or(22);
        observer.real_world(&format!("port {port} of {guest}"))?;
        if pve.power(guest).await?.foreseen {
            return Err(Error::undetermined(format!("{guest} is not running yet")));
        }
        let connecting = tokio::net::TcpStream::connect(SocketAddr::new(address, port));
        if let Ok(Ok(_)) = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            return Ok(());
        }
        let wait = self.wait(format!("port {port} of {guest} at {address} to open"));
        Err(wait.into())
    }
}

impl Module for VmWait {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let is_for_agent = self.goal() == Goal::Agent;
        refuse_arguments([
            (
                self.port.is_some() && self.goal() != Goal::Port,
                "port",
                "`port` goes with `for: port`",
            ),
            (
                is_for_agent && (self.interface.is_some() || self.family.is_some()),
                if self.interface.is_some() {
                    "interface"
                } else {
                    "family"
                },
                "`interface` and `family` choose an address, and `for: agent` waits for none",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}

impl Module for CtWait {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let task = VmWait {
            guest: self.guest.clone(),
            goal: None,
            port: self.port,
            interface: self.interface.clone(),
            family: self.family,
            timeout: self.timeout,
        };
        task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}
