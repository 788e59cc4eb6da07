//! A guest's status, from its node's list if a plan or a preflight check is asking for many of that node's VMs.
//!
//! `status/current` takes one of pvedaemon's few workers and ends the connection. The list with `full=1` comes from
//! the same function, `vmstatus` in qemu-server's QemuServer.pm, and pvestatd calls that for every VM each 10 s.

use std::cell::Cell;

use pvbook_pve::NodeName;

use super::directory::vmid_of;
use crate::cache::Slot;
use crate::catalog::entries;
use crate::recent;
use crate::{Guest, GuestKind, Json, Pve, Result};

/// A node's list is read once this many of its VMs have been asked for, and at least one in [`LEAST_SHARE`].
const LEAST_ASKED: usize = 5;
const LEAST_SHARE: usize = 10;

/// What a status is read for. The list has much more, such as each disk's counters.
const FIELDS: [&str; 7] = [
    "status",
    "qmpstatus",
    "pid",
    "uptime",
    "name",
    "lock",
    "template",
];

/// How much a node has been asked for since the last write.
pub(crate) struct NodeStatuses {
    asked: Cell<usize>,
    asked_before_listing: usize,
    listing: Slot<()>,
}

impl NodeStatuses {
    fn new(guests_on_node: usize) -> Self {
        Self {
            asked: Cell::new(0),
            asked_before_listing: LEAST_ASKED.max(guests_on_node / LEAST_SHARE),
            listing: Slot::default(),
        }
    }
}

fn listed_key(guest: &Guest) -> String {
    guest.path(" as listed")
}

impl Pve<'_> {
    /// The reply of `status/current`, or at least its [`FIELDS`] and `ha`.
    pub(super) async fn status_reply(&self, guest: &Guest) -> Result<Json> {
        let path = guest.path("/status/current");
        if let Some(reply) = self.answer_at_hand(&path) {
            return Ok(reply);
        }
        if guest.kind == GuestKind::Vm {
            Box::pin(self.list_statuses_if_worthwhile(&guest.node)).await?;
            if let Some(reply) = self.recent_answer(&listed_key(guest)) {
                self.task.round_reads.keep(&path, &reply);
                return Ok(reply);
            }
            self.forget_answer(&listed_key(guest));
        }
        self.get(&path).await
    }

    async fn list_statuses_if_worthwhile(&self, node: &NodeName) -> Result<()> {
        if !self.task.is_plan && !self.task.is_preflight {
            return Ok(());
        }
        let cluster = self.cluster();
        let first_asked = || NodeStatuses::new(cluster.directory.borrow().count_on(node));
        let statuses =
            cluster
                .recent_reads
                .borrow_mut()
                .node_statuses(self.identity(), node, first_asked);
        statuses.asked.set(statuses.asked.get() + 1);
        if statuses.asked.get() < statuses.asked_before_listing {
            return Ok(());
        }
        let fetch = Box::pin(self.list_statuses(node));
        statuses.listing.get(recent::oldest_usable(), fetch).await
    }

    async fn list_statuses(&self, node: &NodeName) -> Result<()> {
        // The list does not say which VMs are under HA. The index does, and those are asked for one by one.
        let not_before = self.cluster().recent_reads.borrow().not_before();
        self.index(not_before).await?;
        let path = GuestKind::Vm.list_path(node);
        let list = self.query(&path, &[("full", "1")]).await?;
        for entry in entries("guests", &list)? {
            let Some(vmid) = vmid_of(entry) else { continue };
            if self.is_listed_under_ha(vmid) {
                continue;
            }
            let mut status = serde_json::Map::new();
            for field in FIELDS {
                if let Some(value) = entry.get(field) {
                    status.insert(field.to_owned(), value.clone());
                }
            }
            let guest = Guest::new(GuestKind::Vm, vmid, node.clone());
            self.keep_answer(&listed_key(&guest), &status.into(), None);
        }
        Ok(())
    }
}
