//! `node: auto`: choosing a node for a guest.

use std::collections::HashMap;

use pvbook_pve::{DiskSize, NodeName};

use crate::{Error, Json, Result};
use crate::{GuestKind, Node, Pve};

/// What this run has decided so far.
#[derive(Default)]
pub(crate) struct Placements {
    /// Each placed guest's node, by name, so that every round and every forecast gets the same answer.
    chosen: HashMap<String, NodeName>,
    /// Memory that the nodes' own figures do not show yet.
    promised: HashMap<NodeName, u64>,
    /// How many of each group's members are on each node.
    members: HashMap<String, HashMap<NodeName, usize>>,
}

/// A guest that needs a node.
pub struct NewGuest<'a> {
    pub kind: GuestKind,
    pub name: &'a str,
    pub memory_bytes: u64,
}

impl Pve<'_> {
    /// Of the `eligible` nodes with enough free memory, the one with the fewest of the guest's group, and of those
    /// the one with the most free. The group is the inventory group `pve_spread`, else the hosts of the play.
    pub async fn place(&self, guest: &NewGuest<'_>, eligible: &[NodeName]) -> Result<NodeName> {
        let placements = &self.cluster().placements;
        if let Some(chosen) = placements
            .borrow()
            .chosen
            .get(guest.name)
            .filter(|node| eligible.contains(node))
        {
            return Ok(chosen.clone());
        }
        let group = self.group(guest.kind).await?;
        // The run's first reading: later ones would count its own guests twice.
        let nodes = crate::nodes::read_nodes(&*self.first_reading_of_nodes().await?)?;
        let mut placements = placements.borrow_mut();
        let free = |node: &Node| {
            let promised = placements
                .promised
                .get(&node.name)
                .copied()
                .unwrap_or_default();
            node.free_memory_bytes
                .unwrap_or(u64::MAX)
                .saturating_sub(promised)
        };
        let crowd = |node: &Node| {
            placements
                .members
                .get(&group)
                .and_then(|on| on.get(&node.name))
                .copied()
        };
        let fitting = nodes
            .iter()
            .filter(|node| eligible.contains(&node.name) && free(node) >= guest.memory_bytes);
        let Some(best) = fitting.min_by_key(|node| (crowd(node), std::cmp::Reverse(free(node))))
        else {
            let mib = |bytes: u64| DiskSize::from_bytes(bytes >> 20 << 20);
            let eligible = nodes.iter().filter(|node| eligible.contains(&node.name));
            let list = eligible
                .map(|node| format!("{} has {}", node.name, mib(free(node))))
                .collect::<Vec<_>>();
            let list = if list.is_empty() {
                "none is eligible".to_owned()
            } else {
                list.join(", ")
            };
            return Err(Error::setup(format!(
                "no node has {} of memory free for `{}`: {list}",
                mib(guest.memory_bytes),
                guest.name
            ))
            .help("name a `node` to overcommit it"));
        };
        let best = best.name.clone();
        *placements.promised.entry(best.clone()).or_default() += guest.memory_bytes;
        *placements
            .members
            .entry(group)
            .or_default()
            .entry(best.clone())
            .or_default() += 1;
        placements
            .chosen
            .insert(guest.name.to_owned(), best.clone());
        Ok(best)
    }

    async fn first_reading_of_nodes(&self) -> Result<std::rc::Rc<Json>> {
        self.cluster()
            .first_nodes
            .get(None, Box::pin(self.shared("/nodes", &[])))
            .await
    }

    /// The key of the host's group, whose existing members have then been counted.
    async fn group(&self, kind: GuestKind) -> Result<String> {
        let named = self
            .caller
            .var("pve_spread")?
            .map(|name| pvbook_pve::text(&name).unwrap_or_default());
        let key = named
            .clone()
            .unwrap_or_else(|| format!("task {}", self.task.id));
        if self
            .cluster()
            .placements
            .borrow()
            .members
            .contains_key(&key)
        {
            return Ok(key);
        }
        let members = match &named {
            Some(name) => self
                .caller
                .var("groups")?
                .and_then(|groups| groups.get(name).cloned())
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "`pve_spread` names `{name}`, which is no inventory group"
                    ))
                })?,
            None => self
                .caller
                .var("ansible_play_hosts_all")?
                .unwrap_or_default(),
        };
        self.index(None).await?;
        self.learn_names(kind, None).await?;
        let directory = self.cluster().directory.borrow();
        let names = members
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str);
        let mut counts = HashMap::new();
        for place in names
            .flat_map(|name| directory.named(name))
            .filter_map(|vmid| directory.place(vmid))
        {
            *counts.entry(place.node).or_default() += 1;
        }
        self.cluster()
            .placements
            .borrow_mut()
            .members
            .entry(key.clone())
            .or_insert(counts);
        Ok(key)
    }
}
