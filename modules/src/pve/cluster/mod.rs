//! The cluster's objects other than guests. `object` makes one have the fields that a task gives; most modules
//! here only declare their kind on it.

mod acl;
mod api;
mod backup_job;
mod datacenter;
mod fields;
mod firewall_alias;
mod firewall_group;
mod firewall_ipset;
mod firewall_options;
mod firewall_owner;
mod firewall_rule;
mod group;
pub(crate) mod ha;
mod info;
mod mapping;
mod metric_server;
mod node;
mod notification;
mod object;
pub(crate) mod pool;
pub(crate) mod pool_member;
mod realm;
mod removal;
mod replication_job;
mod resource;
mod role;
mod sdn;
mod storage;
mod token;
mod user;
mod values;

pub(crate) use object::may_change as may_change_object;
use pvbook_converge::{Error, Found, Guest, GuestKind, Observer, Result, Selector, Spec};
pub(crate) use removal::Usage;

use crate::pve::guest::common::{GuestSelector, Search};

pub(crate) static SPECS: &[&Spec] = &[
    &pool::SPEC,
    &pool_member::SPEC,
    &ha::RESOURCE_SPEC,
    &ha::GROUP_SPEC,
    &ha::RULE_SPEC,
    &storage::SPEC,
    &user::SPEC,
    &group::SPEC,
    &role::SPEC,
    &token::SPEC,
    &acl::SPEC,
    &realm::REALM_SPEC,
    &realm::SYNC_SPEC,
    &realm::SYNC_JOB_SPEC,
    &firewall_options::SPEC,
    &firewall_rule::SPEC,
    &firewall_group::SPEC,
    &firewall_ipset::SPEC,
    &firewall_alias::SPEC,
    &sdn::ZONE_SPEC,
    &sdn::VNET_SPEC,
    &sdn::SUBNET_SPEC,
    &sdn::APPLY_SPEC,
    &backup_job::SPEC,
    &replication_job::SPEC,
    &datacenter::SPEC,
    &mapping::SPEC,
    &metric_server::SPEC,
    &notification::TARGET_SPEC,
    &notification::MATCHER_SPEC,
    &node::DNS_SPEC,
    &node::TIMEZONE_SPEC,
    &node::HOSTS_SPEC,
    &info::NODE_SPEC,
    &info::STORAGE_SPEC,
    &info::TASK_SPEC,
    &resource::SPEC,
    &api::SPEC,
];

/// The task's guest, be it a VM or a container.
async fn any_guest<'a>(
    naming: &GuestSelector,
    observer: &'a Observer,
) -> Result<(Search<'a>, Option<Guest>)> {
    let mut search = naming.search(observer, GuestKind::Vm).await?;
    let mut found = search.pve.find(&search.selector).await?;
    if search.selector.vmid.is_none() {
        let other = search
            .pve
            .find(&Selector {
                kind: GuestKind::Container,
                ..search.selector.clone()
            })
            .await?;
        match (&found, &other) {
            (Found::Guest(vm), Found::Guest(container)) => {
                return Err(
                    Error::failed(format!("both {vm} and {container} have that name"))
                        .help("give the id")
                        .at("name"),
                );
            }
            (Found::Absent, _) | (_, Found::Guest(_)) => found = other,
            _ => {}
        }
    }
    if let Found::Guest(guest) | Found::Unnamed(guest) = &found {
        search.selector.kind = guest.kind;
    }
    search.allow_template = true;
    let guest = search.check_identity(found).await?;
    Ok((search, guest))
}

/// The guest that an item of a list names by its id or its name.
async fn listed_guest(observer: &Observer, item: &str) -> Result<Guest> {
    let (pve, item) = (observer.pve()?, item.trim());
    let mut guests = Vec::new();
    match item.parse() {
        Ok(vmid) => {
            if let Found::Guest(guest) = pve.guest(vmid).await? {
                guests.push(*guest);
            }
        }
        Err(_) => {
            for kind in [GuestKind::Vm, GuestKind::Container] {
                guests.extend(pve.all_named(kind, item).await?);
            }
        }
    }
    match (guests.pop(), guests.pop()) {
        (Some(guest), None) => Ok(guest),
        (Some(one), Some(other)) => {
            let error = Error::failed(format!("both {other} and {one} have that name"));
            Err(error.about(item).help("give the id"))
        }
        (None, _) => {
            let message = format!("there is no guest `{item}`, or this login may not see it");
            Err(Error::failed(message).about(item))
        }
    }
}
