//! `vm_wait`, which also does the work of `ct_wait`.

mod ansible_host;
mod cloud_init_status;

use std::net::IpAddr;
use std::time::Duration;

use pvbook_converge::{
    Error, Guest, GuestKind, Module, Observer, Plan, Pve, Report, Result, Spec, Wait,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::settings::{Context, Settings, Update};
use super::{addresses, revoked_keys};
use crate::pve::guest::common::{Description, GuestSelector};
use cloud_init_status::Status;

/// An IPv6 address, or that of a bridge in the guest, often comes a moment before DHCP's answer.
const DHCP_GRACE: Duration = Duration::from_secs(5);
/// A VM is down for a moment in the middle of a reboot.
const STOPPED_GRACE: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) static SPEC: Spec = Spec::pve::<VmWait>("vm_wait")
    .read_only()
    .returns(&[
        super::VMID,
        super::NAME,
        super::NODE,
        ("address", "The NIC's first address, unless the wait was only for the agent."),
        ("addresses", "All of the NIC's addresses but link-local ones."),
    ])
    .example("\n- vm_wait:\n  register: vm\n- vm_wait: { port: 22 }\n- vm_wait: { for: cloud_init, timeout: 900 }\n");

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

/// The result of a wait that is over.
pub(crate) struct Observed {
    report: Report,
    /// Set if the VM may still hold revoked SSH keys. This is the first chance to remove them after a start.
    revocation: Option<Box<Update>>,
}

impl Observed {
    pub fn plan(self) -> Result<Plan> {
        match self.revocation {
            Some(update) => update.plan(|_| self.report),
            None => Ok(self.report.into()),
        }
    }
}

impl VmWait {
    fn goal(&self) -> Goal {
        self.goal.unwrap_or(if self.port.is_some() {
            Goal::Port
        } else {
            Goal::Address
        })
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
            return Ok(self.wait(format!("the guest agent of {guest}")).help(
                "qemu-guest-agent must be installed and running in the guest; most cloud images lack it, and a vendor snippet can add it",
            ));
        }
        Ok(Wait::new(format!("{guest}, which is stopped"))
            .at_most(STOPPED_GRACE)
            .help(format!(
                "start it first, with `{}_power`",
                guest.kind.prefix()
            )))
    }

    async fn addresses(
        &self,
        observer: &Observer,
        pve: &Pve<'_>,
        guest: &Guest,
    ) -> Result<Vec<IpAddr>> {
        let nic = self.nic();
        let fixed = addresses::configured(guest, nic);
        let container = guest.kind == GuestKind::Container;
        let no_nic = || Error::failed(format!("{guest} has no NIC `{nic}`"));
        if container && guest.get(nic).is_none() {
            return Err(no_nic());
        }
        let mut on_bridge = false;
        let mut found = if pve.can_list_interfaces(guest).await? {
            let Some(interfaces) = pve.interfaces(guest).await? else {
                return Err(self.silent(pve, guest).await?.into());
            };
            if self.goal() == Goal::Agent {
                return Ok(Vec::new());
            }
            let mac = addresses::mac(guest, nic).ok_or_else(no_nic)?;
            let own = addresses::reported(&interfaces, &mac);
            on_bridge = own.is_empty();
            if on_bridge {
                addresses::bridged(&interfaces, guest, &mac, &fixed)
            } else {
                own
            }
        } else if fixed.is_empty() && container {
            return Err(Error::failed(format!(
                "before 8.1, PVE cannot tell the address of {guest}"
            ))
            .help(format!("give {nic} a static `ip`")));
        } else if fixed.is_empty() || matches!(self.goal(), Goal::Agent | Goal::CloudInit) {
            return Err(Error::failed(format!("{guest} has no guest agent configured, so PVE cannot look inside it"))
                .help("set `agent: true` before it starts; for an address or a port, a static `ipconfig` will also do"));
        } else if pve.power(guest).await?.running {
            fixed.clone()
        } else {
            return Err(self.silent(pve, guest).await?.into());
        };
        found.retain(|address| {
            self.family
                .is_none_or(|family| address.is_ipv4() == (family == Family::Ipv4))
        });
        found.sort_by_key(|address| (address.is_ipv6(), !fixed.contains(address)));
        let second_best = |first: &IpAddr| {
            (on_bridge && !fixed.contains(first))
                || (first.is_ipv6() && self.family.is_none() && addresses::expects_ipv4(guest, nic))
        };
        let early = match found.first() {
            Some(first) if second_best(first) => {
                let now = observer.elapsed().as_secs_f64();
                let since = observer
                    .pin("first address", || Ok(now.into()))?
                    .as_f64()
                    .unwrap_or_default();
                now - since < DHCP_GRACE.as_secs_f64()
                    && observer.elapsed() + DHCP_GRACE < self.timeout()
            }
            first => first.is_none(),
        };
        let wait = || {
            self.wait(format!("an address on {nic} of {guest}"))
                .help(format!(
                    "check its `{}`, bridge and DHCP server",
                    if container { "ip" } else { "ipconfig" }
                ))
        };
        Ok(if early {
            return Err(wait().into());
        } else {
            found
        })
    }

    async fn cloud_init(&self, pve: &Pve<'_>, guest: &Guest, report: Report) -> Result<Report> {
        let output = pve
            .agent_read(guest, &["cloud-init", "status", "--long"])
            .await?
            .map(|(_, output)| output);
        let output = output.unwrap_or_default();
        let help = "/var/log/cloud-init-output.log in the guest has the details";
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
            .help(help)),
            Status::Unfinished => Err(self
                .wait(format!("cloud-init in {guest} to finish"))
                .help(help)
                .into()),
        }
    }

    pub async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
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
        let found = self.addresses(observer, pve, guest).await?;
        let report = Report::about(guest.subject());
        let Some(first) = found.first().copied() else {
            return Ok(report);
        };
        let mut report = report
            .with("address", first.to_string())
            .with("addresses", json!(found));
        let own = self.guest.name.is_none() || self.guest.name.as_deref() == observer.host();
        if own && let Some(facts) = ansible_host::facts(self, observer, guest, &found)? {
            report = report.with("ansible_facts", facts);
        }
        match self.goal() {
            Goal::Agent | Goal::Address => Ok(report),
            Goal::CloudInit => self.cloud_init(pve, guest, report).await,
            Goal::Port => {
                let port = self.port.unwrap_or(22);
                observer.real_world(&format!("port {port} of {guest}"))?;
                if pve.power(guest).await?.foreseen {
                    return Err(Error::undetermined(format!("{guest} is not running yet")));
                }
                let connected = tokio::time::timeout(
                    CONNECT_TIMEOUT,
                    tokio::net::TcpStream::connect((first, port)),
                )
                .await;
                let wait = || self.wait(format!("port {port} of {guest} at {first} to open"));
                Ok(if matches!(connected, Ok(Ok(_))) {
                    report
                } else {
                    return Err(wait().into());
                })
            }
        }
    }
}

impl Module for VmWait {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.port.is_some() && self.goal() != Goal::Port {
            return Err(Error::invalid("`port` goes with `for: port`"));
        }
        if self.goal() == Goal::Agent && (self.interface.is_some() || self.family.is_some()) {
            return Err(Error::invalid(
                "`interface` and `family` choose an address, and `for: agent` waits for none",
            ));
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        Observed::plan(observed)
    }
}
