//! Waiting until the NIC that a task is about has an address.

use std::net::IpAddr;
use std::time::Duration;

use pvbook_converge::{Error, Guest, GuestKind, Observer, Pve, Result};

use super::{Goal, VmWait};
use crate::pve::guest::addresses;

/// An IPv6 address, or that of a bridge in the guest, often comes a moment before DHCP's answer.
const DHCP_GRACE: Duration = Duration::from_secs(5);

/// The NIC's addresses, best first. There are none only if the task waits for no more than the agent.
pub(super) async fn wait_for(
    task: &VmWait,
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Vec<IpAddr>> {
    let nic = task.nic();
    let no_nic = || Error::failed(format!("{guest} has no NIC `{nic}`")).at("interface");
    if guest.kind == GuestKind::Container && guest.get(nic).is_none() {
        return Err(no_nic());
    }
    let fixed = addresses::configured(guest, nic);
    let mut found = fixed.clone();
    let mut is_on_bridge = false;
    if pve.can_list_interfaces(guest).await? {
        let Some(interfaces) = pve.interfaces(guest).await? else {
            return Err(task.silent(pve, guest).await?.into());
        };
        if task.goal() == Goal::Agent {
            return Ok(Vec::new());
        }
        let mac = addresses::mac(guest, nic).ok_or_else(no_nic)?;
        found = addresses::reported(&interfaces, &mac);
        if found.is_empty() {
            is_on_bridge = true;
            found = addresses::bridged(&interfaces, guest, &mac, &fixed);
        }
    } else {
        check_settings_suffice(task, guest, &fixed)?;
        if !pve.power(guest).await?.running {
            return Err(task.silent(pve, guest).await?.into());
        }
    }
    if let Some(family) = task.family {
        found.retain(|address| family.has(*address));
    }
    found.sort_by_key(|address| (address.is_ipv6(), !fixed.contains(address)));
    if let Some(first) = found.first() {
        let lacks_ipv4 =
            first.is_ipv6() && task.family.is_none() && addresses::expects_ipv4(guest, nic);
        let is_second_best = lacks_ipv4 || (is_on_bridge && !fixed.contains(first));
        if !is_second_best || !may_wait_for_dhcp(task, observer)? {
            return Ok(found);
        }
    }
    let setting = match guest.kind {
        GuestKind::Vm => "ipconfig",
        GuestKind::Container => "ip",
    };
    let wait = task
        .wait(format!("an address on {nic} of {guest}"))
        .help(format!("check its `{setting}`, bridge and DHCP server"));
    Err(wait.into())
}

/// For a guest that PVE cannot look into, fails unless the `fixed` addresses in its settings are all that the task needs.
fn check_settings_suffice(task: &VmWait, guest: &Guest, fixed: &[IpAddr]) -> Result<()> {
    if fixed.is_empty() && guest.kind == GuestKind::Container {
        let problem = format!("before 8.1, PVE cannot tell the address of {guest}");
        return Err(Error::failed(problem).help(format!("give {} a static `ip`", task.nic())));
    }
    if fixed.is_empty() || matches!(task.goal(), Goal::Agent | Goal::CloudInit) {
        let problem =
            format!("{guest} has no guest agent configured, so PVE cannot look inside it");
        let help = "set `agent: true` before it starts; for an address or a port, a static `ipconfig` will also do";
        return Err(Error::failed(problem).help(help));
    }
    Ok(())
}

/// Whether the first address is so new that a better one may follow, and the task has the time to wait for it.
fn may_wait_for_dhcp(task: &VmWait, observer: &Observer) -> Result<bool> {
    let now = observer.elapsed().as_secs_f64();
    let first_seen = observer.pin("first address", || Ok(now.into()))?;
    let age = now - first_seen.as_f64().unwrap_or_default();
    Ok(age < DHCP_GRACE.as_secs_f64() && observer.elapsed() + DHCP_GRACE < task.timeout())
}
