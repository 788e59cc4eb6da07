//! Which guest a task means, from its arguments and its host.

use pvbook_pve::{Vmid, text};

use crate::{Error, Result};
use crate::{Guest, GuestKind, Pve};

/// How a task names its guest.
#[derive(Debug, Clone)]
pub struct Selector {
    pub kind: GuestKind,
    pub vmid: Option<Vmid>,
    pub name: Option<String>,
    /// Where the guest is first placed. It plays no part in finding it. [`Pve::node`] checks it.
    pub node: Option<String>,
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.vmid, &self.name) {
            (Some(vmid), Some(name)) => write!(f, "{} {vmid} ({name})", self.kind.noun()),
            (Some(vmid), None) => write!(f, "{} {vmid}", self.kind.noun()),
            (None, name) => write!(
                f,
                "{} `{}`",
                self.kind.noun(),
                name.as_deref().unwrap_or_default()
            ),
        }
    }
}

impl Pve<'_> {
    /// Whether the play has several hosts, and the inventory gives this id to another host than the task's.
    pub fn may_belong_to_peer(&self, vmid: Vmid) -> Result<bool> {
        let hosts = self.caller.var("ansible_play_hosts_all")?;
        let has_peers = hosts.is_some_and(|hosts| hosts.get(1).is_some());
        if !has_peers || self.vmid_of_host()? == Some(vmid) {
            return Ok(false);
        }
        Ok(self.inventory_ids().contains(&vmid))
    }

    /// The `pve_vmid` of every host that has one.
    pub(super) fn inventory_ids(&self) -> Vec<Vmid> {
        let values = self.caller.var_of_every_host("pve_vmid").into_iter();
        values
            .filter_map(|id| serde_json::from_value(id).ok())
            .collect()
    }

    /// Fills in what a task leaves out from `pve_vmid`, the inventory name and `pve_node`.
    pub fn selector(
        &self,
        kind: GuestKind,
        vmid: Option<Vmid>,
        name: Option<&str>,
        node: Option<&str>,
    ) -> Result<Selector> {
        let as_given = || Selector {
            kind,
            vmid,
            name: name.map(str::to_owned),
            node: node.map(str::to_owned),
        };
        // An adapter has checked the task's own words. An id that it found in a forecast is not one that was asked for.
        if self.task.by_arguments.get() && self.task.delegating.get() && vmid.is_some() {
            return Ok(as_given());
        }
        // An empty variable must not come to mean some guest that has no name.
        if name.is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::invalid("`name` is empty")
                .help("give the guest's name, or leave the argument out"));
        }
        // An id that a task names is not given out automatically from then on, in a plan as in a run. The exception is
        // one that the preflight check gave to this very guest, as the run must be free to give it the same.
        let given_out = |vmid: &Vmid| {
            let foreseen = self
                .foreseen_guest(*vmid)
                .flatten()
                .filter(Guest::is_foreseen);
            self.task.is_preflight
                && foreseen.is_some_and(|guest| name.or(self.caller.host()) == Some(guest.name()))
        };
        self.cluster()
            .asked_for
            .borrow_mut()
            .extend(vmid.filter(|vmid| !given_out(vmid)));
        if self.task.by_arguments.get() {
            return Ok(as_given());
        }
        let own_vmid = if vmid.is_none() {
            self.vmid_of_host()?
        } else {
            None
        };
        if let (Some(vmid), Some(host), None) = (own_vmid, self.caller.host(), name) {
            let mut pinned = self.cluster().pinned.borrow_mut();
            let first = pinned.entry(vmid).or_insert_with(|| host.to_owned());
            if first != host {
                return Err(Error::invalid(format!(
                    "VMID {vmid} is given to both {first} and {host}"
                ))
                .help("give each host its own `pve_vmid`"));
            }
        }
        let node = match node {
            Some(node) => Some(node.to_owned()),
            None => self
                .caller
                .var("pve_node")?
                .map(|node| text(&node).unwrap_or_else(|| node.to_string())),
        };
        // The control machine is no guest, also when the inventory lists it.
        let host = self
            .caller
            .host()
            .filter(|host| !matches!(*host, "localhost" | "127.0.0.1" | "::1"));
        let name = name.or(host).map(str::to_owned);
        Ok(Selector {
            kind,
            vmid: vmid.or(own_vmid),
            name,
            node,
        })
    }

    fn vmid_of_host(&self) -> Result<Option<Vmid>> {
        let vmid = self
            .caller
            .var("pve_vmid")?
            .map(serde_json::from_value)
            .transpose();
        vmid.map_err(|error| Error::invalid(format!("bad value for `pve_vmid`: {error}")))
    }
}
