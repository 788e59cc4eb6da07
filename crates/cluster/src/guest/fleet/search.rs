//! Looking for a cluster's orphans.
//!
//! No list of guests shows their descriptions, so the fleet of each takes a request. Only the guests that no host
//! accounts for are read.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::StreamExt;
use pvbook_pve::{NodeName, Vmid};
use tokio::time::Instant;

use super::{FleetName, Membership, Roster};
use crate::{Error, Found, Guest, GuestKind, Pve, Result, Scope, Subject};

/// Configs that are asked for at once. The client limits each node further.
pub(super) const READS_AT_ONCE: usize = 32;

/// A cluster's guests as the run's index has them. A name may lag, or be empty.
pub struct Census {
    pub(super) guests: Vec<Subject>,
    /// The nodes that are offline and hold guests.
    pub(super) nodes_down: BTreeSet<NodeName>,
}

impl Census {
    /// Tells the roster which of its hosts' guests are on this cluster.
    pub fn note_in(&self, roster: &mut Roster) {
        for guest in &self.guests {
            roster.note_found(guest.vmid, &guest.name);
        }
    }
}

/// A guest of a fleet that the inventory has no host for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Orphan {
    pub guest: Subject,
    pub kind: GuestKind,
    pub fleet: FleetName,
    /// The host that it stood for.
    pub host: String,
    /// The digest of its config, which tells whether two URLs lead to the same guest.
    digest: Option<String>,
}

impl Orphan {
    fn of(guest: &Guest, roster: &Roster) -> Result<Option<Self>> {
        if !roster.is_orphan(guest)? {
            return Ok(None);
        }
        Ok(Membership::of(guest)?.map(|membership| Self {
            guest: guest.subject(),
            kind: guest.kind,
            fleet: membership.fleet,
            host: membership.host.unwrap_or_default(),
            digest: guest.digest.clone(),
        }))
    }

    /// What stays the same if the guest is moved or configured between two looks.
    pub fn identity(&self) -> (Vmid, &str, &FleetName, &str) {
        (self.guest.vmid, &self.guest.name, &self.fleet, &self.host)
    }
}

impl fmt::Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subject { vmid, name, .. } = &self.guest;
        write!(f, "{} {vmid} ({name})", self.kind.noun())
    }
}

/// What the orphans are wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrphanUse {
    /// To be shown. What cannot be looked at is a warning.
    Listing,
    /// To be destroyed, so every guest must be visible, and is looked at afresh.
    Pruning,
    /// As `Pruning`, where nobody has said how many may go. They must not be more than half of a fleet.
    UnboundedPruning,
}

/// The orphans on all the clusters of an inventory.
#[derive(Default)]
pub struct OrphanReport {
    /// Each with the index of the task through which its cluster was reached.
    pub orphans: Vec<(usize, Orphan)>,
    pub warnings: Vec<String>,
    /// Why the list may be incomplete or, for pruning, wrong.
    pub problems: Vec<Error>,
}

impl Pve<'_> {
    /// Notes that a task has found this guest to be its own, so that it is no orphan and need not be read again.
    pub fn note_described(&self, vmid: Vmid) {
        self.cluster().directory.borrow_mut().described.insert(vmid);
    }

    /// With `afresh`, a real run relies on nothing that it has read before, here or in its later tasks.
    pub async fn census(&self, afresh: bool) -> Result<Census> {
        let mut not_before = None;
        if afresh && !self.task.is_forecast {
            self.cluster().drop_recent_reads();
            self.cluster().forget(&Scope::everything());
            not_before = Some(Instant::now());
        }
        self.index(not_before).await?;
        let guests = self.cluster().directory.borrow().subjects();
        let mut nodes_down = BTreeSet::new();
        for node in self.nodes().await? {
            if !node.online && guests.iter().any(|guest| guest.node == node.name) {
                nodes_down.insert(node.name);
            }
        }
        Ok(Census { guests, nodes_down })
    }

    /// In a plan, the guests are as the plan's tasks would leave them.
    pub async fn find_orphans(
        &self,
        census: &Census,
        roster: &Roster,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Orphan>> {
        let mut candidates = Vec::new();
        let mut unread_nodes = BTreeSet::new();
        for guest in &census.guests {
            let directory = self.cluster().directory.borrow();
            if roster.accounts_for(guest.vmid, &guest.name)
                || directory.described.contains(&guest.vmid)
            {
                continue;
            }
            if census.nodes_down.contains(&guest.node) {
                unread_nodes.insert(&guest.node);
            } else {
                candidates.push(guest.vmid);
            }
        }
        for node in unread_nodes {
            let warning = format!("node {node} is down, so any orphans on it are not listed");
            warnings.push(warning);
        }
        let mut reads = futures_util::stream::iter(candidates)
            .map(|vmid| self.guest(vmid))
            .buffered(READS_AT_ONCE);
        let mut orphans = Vec::new();
        while let Some(found) = reads.next().await {
            let Found::Guest(guest) = found? else {
                continue;
            };
            match Orphan::of(&guest, roster) {
                Ok(orphan) => orphans.extend(orphan),
                Err(error) => warnings.push(format!("{}, so it is no orphan", error.message())),
            }
        }
        Ok(orphans)
    }
}
