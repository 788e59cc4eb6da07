//! What a write does to the cluster.

use std::rc::Rc;

use pvbook_pve::Vmid;

use crate::firewall::FirewallEffect;
use crate::grants::{self, GrantEffect};
use crate::guest::snapshots::SnapshotEffect;
use crate::objects::{ObjectEffect, ha};
use crate::pools::PoolEffect;
use crate::volume::VolumeEffect;
use crate::{Guest, GuestKind, PowerState, Scope, sdn};

#[derive(Debug, Clone)]
pub enum Effect {
    /// A guest comes to exist, stopped and without snapshots.
    CreateGuest(Rc<Guest>),
    /// A guest has this config and node from now on.
    UpdateGuest(Rc<Guest>),
    /// A guest goes, with its disks, snapshots, firewall, pool membership, HA entry, replication and grants.
    DestroyGuest(Rc<Guest>),
    SetPower {
        vmid: Vmid,
        kind: GuestKind,
        state: PowerState,
    },
    Snapshot(Vmid, SnapshotEffect),
    Volume(Rc<VolumeEffect>),
    /// A destroy with `purge` also takes the guest's id out of backup jobs.
    LeaveBackupJobs(Vmid),
    Object(Rc<ObjectEffect>),
    Pool(PoolEffect),
    Grant(GrantEffect),
    Firewall(Rc<FirewallEffect>),
    /// All that is staged in SDN, and in the nodes' own networks, takes effect.
    ApplySdn,
    /// Something changes within these scopes, and later reads of them are undetermined.
    Unknown(Vec<Scope>),
}

impl Effect {
    pub fn create_guest(guest: Guest) -> Self {
        Self::CreateGuest(Rc::new(guest.without_reading()))
    }

    pub fn update_guest(guest: Guest) -> Self {
        Self::UpdateGuest(Rc::new(guest.without_reading()))
    }

    pub fn destroy_guest(guest: &Guest) -> Self {
        Self::DestroyGuest(Rc::new(guest.clone()))
    }

    pub fn power(guest: &Guest, state: PowerState) -> Self {
        Self::SetPower {
            vmid: guest.vmid,
            kind: guest.kind,
            state,
        }
    }

    /// The guest as the effect leaves it, if it creates or updates one.
    pub fn guest_after(&self) -> Option<&Guest> {
        match self {
            Self::CreateGuest(guest) | Self::UpdateGuest(guest) => Some(guest),
            _ => None,
        }
    }

    /// All that the effect may change, knock-on effects included. Every read within them meets the effect.
    pub fn scopes(&self) -> Vec<Scope> {
        match self {
            Self::CreateGuest(guest) => {
                let mut scopes = Scope::whole_guest(guest.vmid);
                scopes.push(Scope::guest_name(Some(guest.name())));
                scopes
            }
            Self::UpdateGuest(guest) => vec![
                Scope::config(guest.vmid),
                Scope::disks(guest.vmid),
                Scope::guest_name(Some(guest.name())),
            ],
            Self::DestroyGuest(guest) => {
                let mut scopes = Scope::whole_guest(guest.vmid);
                scopes.push(Scope::guest_name(Some(guest.name())));
                scopes.push(ha::entry_scope(guest));
                scopes.push(Scope::references(guest.vmid));
                scopes.push(grants::scope(Some(&guest.acl())));
                scopes
            }
            Self::SetPower { vmid, .. } => vec![Scope::power(*vmid)],
            Self::Snapshot(vmid, _) => vec![Scope::snapshots(*vmid)],
            Self::Volume(effect) => vec![effect.scope()],
            Self::LeaveBackupJobs(vmid) => vec![Scope::references(*vmid)],
            Self::Object(effect) => effect.scopes(),
            Self::Pool(effect) => effect.scopes(),
            Self::Grant(effect) => effect.scopes(),
            Self::Firewall(effect) => vec![effect.scope()],
            Self::ApplySdn => vec![sdn::applied_scope()],
            Self::Unknown(scopes) => scopes.clone(),
        }
    }
}
