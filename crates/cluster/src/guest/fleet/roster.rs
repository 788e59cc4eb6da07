//! What an inventory accounts for, and so which guests are orphans.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use pvbook_pve::Vmid;

use super::{FleetName, Membership};
use crate::{Guest, Result};

/// The whole inventory, before any `--limit`.
#[derive(Debug, Default)]
pub struct Roster {
    /// The fleets that it names. No guest of another fleet is an orphan.
    pub fleets: BTreeSet<FleetName>,
    /// The names of its hosts, whatever their fleet, and the names that tasks give guests or rename them from.
    pub names: HashSet<Arc<str>>,
    /// The hosts that have each `pve_vmid`. Those of different clusters may have the same.
    pub vmids: HashMap<Vmid, Vec<Arc<str>>>,
}

impl Roster {
    /// Whether a host has this name or this id, which settles it without a look at the guest's config.
    pub fn accounts_for(&self, vmid: Vmid, name: &str) -> bool {
        self.names.contains(name) || self.vmids.contains_key(&vmid)
    }

    /// Whether the guest is in one of the fleets and has lost its host. It needs the guest's whole config.
    pub fn is_orphan(&self, guest: &Guest) -> Result<bool> {
        let Some(Membership {
            fleet,
            host: Some(host),
        }) = Membership::of(guest)?
        else {
            return Ok(false);
        };
        let has_host =
            self.names.contains(host.as_str()) || self.accounts_for(guest.vmid, guest.name());
        Ok(self.fleets.contains(&fleet) && !has_host)
    }

    /// Notes that the guest of this name and id has been found. Its name accounts for it, so its id need not, and no
    /// longer hides a guest with that id on another cluster.
    pub(super) fn note_found(&mut self, vmid: Vmid, name: &str) {
        let Some(hosts) = self.vmids.get_mut(&vmid) else {
            return;
        };
        hosts.retain(|host| **host != *name);
        if hosts.is_empty() {
            self.vmids.remove(&vmid);
        }
    }
}
