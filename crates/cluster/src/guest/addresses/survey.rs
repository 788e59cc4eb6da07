//! Reading the addresses of all guests and nodes once, and after that only those of the guests that the run writes to.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::StreamExt;
use futures_util::future::join_all;
use pvbook_pve::{NodeName, Vmid};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::ledger::Ledger;
use super::node_network::NodeNetwork;
use crate::bridges::network_path;
use crate::catalog::entries;
use crate::guest::listing::ListedGuest;
use crate::{Effect, Error, ErrorKind, Guest, Pve, Result, Scope, Wait};

/// Configs that are asked for at once. The client limits the requests to each node; this bounds memory.
const AT_ONCE: usize = 64;
/// How often guests that have moved since they were listed are looked for again.
const MOST_LISTINGS: usize = 4;

/// What the run knows of the cluster's real addresses.
#[derive(Default)]
pub(crate) struct AddressBook {
    pub(super) ledger: RefCell<Ledger>,
    pub(super) nodes: RefCell<BTreeMap<NodeName, NodeNetwork>>,
    /// The nodes on which something could not be read, each with the first cause.
    pub(super) gaps: RefCell<BTreeMap<NodeName, Error>>,
    /// Goes up whenever all that was read may be out of date.
    pub(super) edition: Cell<u64>,
    /// The logins that have read this edition. Each may see guests that the others do not.
    readers: RefCell<HashSet<String>>,
    /// The logins that have been found to see every guest.
    auditors: RefCell<HashSet<String>>,
    /// When the last whole survey ended. Until the first begins, writes need not be followed.
    surveyed_at: Cell<Option<Instant>>,
    /// The guests to be read again.
    stale: RefCell<HashMap<Vmid, Stale>>,
    marks: Cell<u64>,
    /// What to wait for before the addresses of a guest that is being made can be read. Such a guest stays stale.
    pub(super) unfinished: RefCell<Option<Wait>>,
    /// One task reads, and the others wait for it.
    reading: Mutex<()>,
}

#[derive(Clone)]
struct Stale {
    /// `None` if only a new list can tell.
    listed: Option<ListedGuest>,
    /// It differs once the guest has been written to again.
    mark: u64,
}

impl AddressBook {
    /// Has the next task that needs an address read everything anew.
    pub fn outdate(&self) {
        self.edition.set(self.edition.get() + 1);
        self.readers.borrow_mut().clear();
    }

    /// Follows a write that was really sent. The guest is read again before any of its addresses counts as free, as not
    /// every effect knows the whole config, and a write that failed may have been made all the same.
    pub fn note_write(&self, effect: &Effect, succeeded: bool) {
        if self.surveyed_at.get().is_none() {
            return;
        }
        match effect {
            Effect::DestroyGuest(guest) if succeeded => {
                self.stale.borrow_mut().remove(&guest.vmid);
                self.ledger.borrow_mut().remove(guest.vmid);
            }
            Effect::CreateGuest(guest)
            | Effect::UpdateGuest(guest)
            | Effect::DestroyGuest(guest) => {
                self.mark_stale(guest.vmid, Some(ListedGuest::of(guest)));
                if succeeded {
                    self.ledger.borrow_mut().add(guest);
                }
            }
            _ => effect.scopes().iter().for_each(|scope| self.forget(scope)),
        }
    }

    fn forget(&self, scope: &Scope) {
        let touches_node = self.nodes.borrow().keys().any(|node| {
            let network = Scope::objects(&network_path(node));
            network.contains(scope) || scope.contains(&network)
        });
        if let Some(vmid) = scope.guest_of_config() {
            self.mark_stale(vmid, None);
        } else if touches_node || scope.contains(&Scope::config(None)) {
            self.outdate();
        }
    }

    fn mark_stale(&self, vmid: Vmid, listed: Option<ListedGuest>) {
        let mark = self.marks.replace(self.marks.get() + 1);
        self.stale.borrow_mut().insert(vmid, Stale { listed, mark });
    }

    /// Ends the guest's being stale, unless it has been written to since `mark`.
    fn settle(&self, vmid: Vmid, mark: u64) -> bool {
        let mut stale = self.stale.borrow_mut();
        let is_current = stale.get(&vmid).is_some_and(|now| now.mark == mark);
        if is_current {
            stale.remove(&vmid);
        }
        is_current
    }

    /// Takes in what a read found: the guest, or that it has gone.
    fn record(&self, vmid: Vmid, mark: u64, guest: Option<&Guest>) {
        let was_destroyed_since = !self.stale.borrow().contains_key(&vmid);
        if was_destroyed_since {
            return;
        }
        let mut ledger = self.ledger.borrow_mut();
        if self.settle(vmid, mark) {
            ledger.remove(vmid);
        }
        if let Some(guest) = guest {
            ledger.add(guest);
        }
    }

    fn note_gap(&self, node: &NodeName, error: Error) -> Result<()> {
        if error.kind() == ErrorKind::Interrupted {
            return Err(error);
        }
        self.gaps.borrow_mut().entry(node.clone()).or_insert(error);
        Ok(())
    }

    fn is_out_of_reach(&self, node: &NodeName) -> bool {
        let gaps = self.gaps.borrow();
        gaps.get(node)
            .is_some_and(|gap| gap.kind() == ErrorKind::Unreachable)
    }
}

impl Pve<'_> {
    /// Brings the address book up to date, and returns its edition. With `needs_all`, what could not be read before is
    /// tried again.
    pub(super) async fn survey_addresses(&self, needs_all: bool) -> Result<u64> {
        let book = &self.cluster().addresses;
        let _alone = book.reading.lock().await;
        if needs_all && self.may_close_gaps().await? {
            book.outdate();
        }
        loop {
            let edition = book.edition.get();
            let is_whole = !book.readers.borrow().contains(self.identity());
            if is_whole {
                book.surveyed_at.set(Some(Instant::now()));
                self.read_node_networks().await?;
                let known: Vec<Vmid> = book.ledger.borrow().guests().collect();
                for vmid in known {
                    book.mark_stale(vmid, None);
                }
                self.place_stale_guests(true).await?;
            }
            self.read_stale_guests().await?;
            if is_whole {
                book.surveyed_at.set(Some(Instant::now()));
            }
            if edition == book.edition.get() {
                book.readers.borrow_mut().insert(self.identity().to_owned());
                return Ok(edition);
            }
        }
    }

    /// As [`Pve::path_without_audit`], but a login that sees every guest is not asked about again for each guest.
    pub(super) async fn path_without_audit_once(&self) -> Result<Option<String>> {
        let auditors = &self.cluster().addresses.auditors;
        if auditors.borrow().contains(self.identity()) {
            return Ok(None);
        }
        let hidden = self.path_without_audit().await?;
        // The preflight check takes an id that it cannot see for a free one.
        if hidden.is_none() && !self.task.is_preflight {
            auditors.borrow_mut().insert(self.identity().to_owned());
        }
        Ok(hidden)
    }

    /// The hosts that have queued behind a survey share its failure, so that each does not sit out its own deadline.
    async fn may_close_gaps(&self) -> Result<bool> {
        let book = &self.cluster().addresses;
        if book.gaps.borrow().is_empty()
            || self.task.is_preflight
            || book.surveyed_at.get() >= Some(self.task.since.get())
        {
            return Ok(false);
        }
        Ok(self.nodes().await?.iter().all(|node| node.online))
    }

    async fn read_node_networks(&self) -> Result<()> {
        let book = &self.cluster().addresses;
        let nodes = self.nodes().await?;
        let reads = nodes.iter().map(async |node| {
            if !node.online {
                return Err(Error::unreachable(format!("node {} is offline", node.name)));
            }
            NodeNetwork::parse(&self.query(&network_path(&node.name), &[]).await?)
        });
        let networks = join_all(reads).await;
        book.gaps.borrow_mut().clear();
        for (node, network) in nodes.into_iter().zip(networks) {
            match network {
                Ok(network) => drop(book.nodes.borrow_mut().insert(node.name, network)),
                Err(error) => book.note_gap(&node.name, error)?,
            }
        }
        Ok(())
    }

    /// Finds the stale guests' nodes, and drops the guests that have gone. With `all`, every listed guest becomes stale.
    ///
    /// The names in `/cluster/resources` lag, but its ids and nodes do not (pve-manager, `resources` in API2/Cluster.pm).
    async fn place_stale_guests(&self, all: bool) -> Result<()> {
        let book = &self.cluster().addresses;
        let mut unlisted = book.stale.borrow().clone();
        let reply = self.query("/cluster/resources", &[("type", "vm")]).await?;
        for row in entries("guests", &reply)? {
            if let Some(listed) = ListedGuest::parse(row)?
                && (unlisted.remove(&listed.vmid).is_some() || all)
            {
                book.mark_stale(listed.vmid, Some(listed));
            }
        }
        for (vmid, stale) in unlisted {
            book.record(vmid, stale.mark, None);
        }
        Ok(())
    }

    async fn read_stale_guests(&self) -> Result<()> {
        let book = &self.cluster().addresses;
        book.unfinished.take();
        let mut wanted: Vec<Vmid> = book.stale.borrow().keys().copied().collect();
        for _ in 0..MOST_LISTINGS {
            // Guests that become stale meanwhile are left to the next task, or this one might never get to an end.
            let reads = wanted
                .iter()
                .map(async |vmid| Ok((*vmid, self.read_stale_guest(*vmid).await?)));
            let mut reads = futures_util::stream::iter(reads).buffer_unordered(AT_ONCE);
            let mut unplaced = Vec::new();
            while let Some(read) = reads.next().await {
                let read: Result<_> = read;
                if let (vmid, false) = read? {
                    unplaced.push(vmid);
                }
            }
            drop(reads);
            if unplaced.is_empty() {
                return Ok(());
            }
            self.place_stale_guests(false).await?;
            wanted = unplaced;
        }
        for vmid in wanted {
            let stale = book.stale.borrow().get(&vmid).cloned();
            if let Some(listed) = stale.and_then(|stale| stale.listed) {
                let problem =
                    format!("guest {vmid} is not on the node that the cluster lists it on");
                book.note_gap(&listed.node, Error::failed(problem))?;
            }
        }
        Ok(())
    }

    /// False if the guest has to be looked for.
    async fn read_stale_guest(&self, vmid: Vmid) -> Result<bool> {
        let book = &self.cluster().addresses;
        let Some(Stale { listed, mark }) = book.stale.borrow().get(&vmid).cloned() else {
            return Ok(true);
        };
        let Some(listed) = listed else {
            return Ok(false);
        };
        if !book.is_out_of_reach(&listed.node) {
            match self.read_finished_config(&listed).await {
                Ok(guest) => book.record(vmid, mark, Some(&guest)),
                Err(error) if error.wait().is_some() => {
                    book.unfinished.replace(error.wait().cloned());
                    return Ok(true);
                }
                Err(error) if error.pve().is_some_and(pvbook_pve::Error::is_missing_guest) => {
                    return Ok(false);
                }
                Err(error) => book.note_gap(&listed.node, error)?,
            }
        }
        book.settle(vmid, mark);
        Ok(true)
    }

    /// A create or a restore writes the guest's settings only once it has filled the disks. Until then the config has
    /// nothing but a lock (pve-guest-common, `create_and_lock_config`).
    async fn read_finished_config(&self, listed: &ListedGuest) -> Result<Guest> {
        let read = async || {
            let guest = listed.guest();
            let reply = self.query(&guest.path("/pending"), &[]).await?;
            guest.read_config(&reply)
        };
        let guest = read().await?;
        if guest.lock() != Some("create") {
            return Ok(guest);
        }
        if let Some(wait) = self.wait_for_running_task(&guest).await? {
            return Err(wait.into());
        }
        // PVE lists other logins' tasks only with this privilege (pve-manager, `node_tasks` in API2/Tasks.pm).
        let node = format!("/nodes/{}", guest.node);
        if !self.may(&node, "Sys.Audit").await?
            && let Some(wait) = self.blocking_lock(&guest).await?
        {
            return Err(wait.into());
        }
        // The task has either ended just now, or died.
        read().await
    }
}
