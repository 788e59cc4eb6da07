//! `node: auto`: choosing a node for a guest.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::{Rc, Weak};

use pvbook_pve::{DiskSize, NodeName, text};
use tokio::time::Instant;

use crate::nodes::read_nodes;
use crate::{Effect, Error, GuestKind, Json, Node, PowerState, Pve, Result, Scope};

/// A guest that needs a node.
pub struct NewGuest<'a> {
    pub kind: GuestKind,
    pub name: &'a str,
    pub memory_bytes: u64,
}

/// The guests that are spread over the nodes together.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Group {
    /// The inventory group that `pve_spread` names.
    Named(String),
    /// The hosts of the play, as the task with this id finds them.
    Play(u64),
}

#[derive(Clone)]
struct Choice {
    node: NodeName,
    memory_bytes: u64,
    group: Group,
    /// The life of the module call that made the choice.
    chooser: Weak<()>,
}

/// What this run has decided so far.
#[derive(Clone, Default)]
pub(crate) struct Placements {
    /// Each node's free memory when the run first saw it. A plan cannot know later figures, and they would count the
    /// run's own guests twice.
    first_free_memory: HashMap<NodeName, u64>,
    /// By the guest's name, so that every round gets the same answer.
    chosen: HashMap<String, Choice>,
    /// The names of the chosen guests that have been destroyed since, and so count on no node.
    destroyed: HashSet<String>,
    /// For each guest's name, the id of the last task that set out to create it.
    creators: HashMap<String, u64>,
    /// Memory that the nodes' own figures do not show.
    promised: HashMap<NodeName, u64>,
    /// How many of each group's members are on each node.
    members: HashMap<Group, HashMap<NodeName, usize>>,
    /// The tasks for which a group has been counted afresh, each with whether that was in a forecast.
    counted_for: HashSet<(Group, u64, bool)>,
}

impl Placements {
    pub fn note_nodes(&mut self, nodes: &[Node]) {
        for node in nodes {
            if let Some(bytes) = node.free_memory_bytes {
                self.first_free_memory
                    .entry(node.name.clone())
                    .or_insert(bytes);
            }
        }
    }

    pub fn forget_free_memory(&mut self) {
        self.first_free_memory.clear();
    }

    /// Forgets what has been decided since `earlier`, but keeps the nodes' figures.
    pub fn go_back_to(&mut self, earlier: Self) {
        *self = Self {
            first_free_memory: std::mem::take(&mut self.first_free_memory),
            ..earlier
        };
    }

    /// Follows a write that was made, or in a plan would have been.
    pub fn note_write(&mut self, effect: &Effect) {
        if let Effect::DestroyGuest(guest) = effect
            && self.chosen.contains_key(guest.name())
        {
            self.destroyed.insert(guest.name().to_owned());
        }
    }

    /// Without Sys.Audit the figure is hidden, and the node is taken to have room.
    fn free_memory(&self, node: &Node) -> u64 {
        let promised = self.promised.get(&node.name).copied().unwrap_or_default();
        let free = node.free_memory_bytes.unwrap_or(u64::MAX);
        free.saturating_sub(promised)
    }

    fn best(&self, nodes: &[Node], guest: &NewGuest<'_>, group: &Group) -> Option<NodeName> {
        let members_on = |node: &Node| self.members.get(group)?.get(&node.name).copied();
        nodes
            .iter()
            .filter(|node| self.free_memory(node) >= guest.memory_bytes)
            .min_by_key(|node| (members_on(node), Reverse(self.free_memory(node))))
            .map(|node| node.name.clone())
    }

    fn choose(&mut self, guest: &NewGuest<'_>, node: &NodeName, group: Group, chooser: Weak<()>) {
        *self.promised.entry(node.clone()).or_default() += guest.memory_bytes;
        let members = self.members.entry(group.clone()).or_default();
        *members.entry(node.clone()).or_default() += 1;
        let choice = Choice {
            node: node.clone(),
            memory_bytes: guest.memory_bytes,
            group,
            chooser,
        };
        self.chosen.insert(guest.name.to_owned(), choice);
        self.destroyed.remove(guest.name);
    }

    fn no_room(&self, nodes: &[Node], guest: &NewGuest<'_>) -> Error {
        let whole_mib = |bytes: u64| DiskSize::from_bytes(bytes >> 20 << 20);
        let mut figures = Vec::new();
        for node in nodes {
            let free = whole_mib(self.free_memory(node));
            figures.push(format!("{} has {free}", node.name));
        }
        if figures.is_empty() {
            figures.push("none is eligible".to_owned());
        }
        Error::setup(format!(
            "no node has {} of memory free for `{}`: {}",
            whole_mib(guest.memory_bytes),
            guest.name,
            figures.join(", ")
        ))
        .help("name a `node` to overcommit it")
    }
}

impl Pve<'_> {
    /// Of the `eligible` nodes with enough free memory, the one with the fewest of the guest's group, and of those
    /// the one with the most free. The group is the inventory group `pve_spread`, else the hosts of the play.
    pub async fn place(&self, guest: &NewGuest<'_>, eligible: &[NodeName]) -> Result<NodeName> {
        let group = match self.caller.var("pve_spread")? {
            Some(name) => Group::Named(text(&name).unwrap_or_default()),
            None => Group::Play(self.task.id),
        };
        self.task.node_turn.wait().await;
        let placements = &self.cluster().placements;
        let earlier_choice = placements
            .borrow()
            .chosen
            .get(guest.name)
            .map(|choice| choice.node.clone());
        let earlier_choice = earlier_choice.filter(|node| eligible.contains(node));
        if let Some(node) = &earlier_choice
            && !self.is_destroyed(guest.name)
        {
            return Ok(node.clone());
        }
        let mut nodes = self.nodes().await?;
        self.count_members(&group, guest.kind).await?;
        nodes.retain(|node| eligible.contains(&node.name));
        for node in &mut nodes {
            node.free_memory_bytes = placements
                .borrow()
                .first_free_memory
                .get(&node.name)
                .copied();
        }
        // A guest that is made again goes where it went the first time.
        let mut best = earlier_choice.or_else(|| placements.borrow().best(&nodes, guest, &group));
        if best.is_none() {
            nodes = self.nodes_with_present_memory().await?;
            nodes.retain(|node| eligible.contains(&node.name));
            best = placements.borrow().best(&nodes, guest, &group);
        }
        let Some(best) = best else {
            return Err(placements.borrow().no_room(&nodes, guest));
        };
        let has_room = |node: &&Node| placements.borrow().free_memory(node) >= guest.memory_bytes;
        let fitting: Vec<_> = nodes
            .iter()
            .filter(has_room)
            .map(|node| node.name.clone())
            .collect();
        let best = self.caller.choose_node(guest.name, &fitting, best);
        placements
            .borrow_mut()
            .choose(guest, &best, group, Rc::downgrade(&self.task.life));
        self.task.node_turn.end();
        Ok(best)
    }

    /// Lets this module call choose its nodes again, by the guests that the cluster has by then.
    pub fn withdraw_node_choices(&self) {
        let life = Rc::downgrade(&self.task.life);
        let mut placements = self.cluster().placements.borrow_mut();
        placements
            .chosen
            .retain(|_, choice| !choice.chooser.ptr_eq(&life));
        placements
            .counted_for
            .retain(|(_, task, _)| *task != self.task.id);
    }

    /// Reads the nodes' free memory, unless the run has already. The executor calls this before it starts or stops a
    /// guest, so that a run places guests by the same figures as its plan.
    pub async fn note_free_memory(&self) -> Result<()> {
        if self
            .cluster()
            .placements
            .borrow()
            .first_free_memory
            .is_empty()
        {
            self.nodes().await?;
        }
        Ok(())
    }

    /// The executor calls this before it creates a guest, in a plan as in a run.
    pub fn note_creation(&self, name: &str) {
        let mut placements = self.cluster().placements.borrow_mut();
        placements.creators.insert(name.to_owned(), self.task.id);
    }

    /// Guests may have been stopped since the run began. How much memory that frees is known only afterwards.
    async fn nodes_with_present_memory(&self) -> Result<Vec<Node>> {
        for (_, effect) in self.effects_within(&[Scope::power(None)]) {
            if let Effect::SetPower {
                state: PowerState::Stopped,
                ..
            } = effect
            {
                return Err(self.not_modelled(&"the nodes' free memory"));
            }
        }
        let reply = self
            .shared_since(Some(Instant::now()), "/nodes", &[])
            .await?;
        read_nodes(&reply)
    }

    /// Whether the guest that was placed under this name has been destroyed, or in a plan would have been.
    fn is_destroyed(&self, name: &str) -> bool {
        self.cluster().placements.borrow().destroyed.contains(name)
    }

    fn member_names(&self, group: &Group) -> Result<Vec<String>> {
        let hosts = match group {
            Group::Play(_) => self
                .caller
                .var("ansible_play_hosts_all")?
                .unwrap_or_default(),
            Group::Named(name) => {
                let groups = self.caller.var("groups")?.unwrap_or_default();
                let Some(hosts) = groups.get(name) else {
                    let problem =
                        format!("`pve_spread` names `{name}`, which is no inventory group");
                    return Err(Error::invalid(problem));
                };
                hosts.clone()
            }
        };
        let hosts = hosts.as_array().map_or(&[][..], Vec::as_slice);
        Ok(hosts
            .iter()
            .filter_map(Json::as_str)
            .map(str::to_owned)
            .collect())
    }

    /// The node of each guest that has this name.
    fn nodes_of_name(&self, name: &str) -> Vec<NodeName> {
        let directory = self.cluster().directory.borrow();
        let mut ids = self.foreseen_named(name);
        ids.extend(directory.named(name));
        let mut nodes = Vec::new();
        for vmid in ids {
            let node = match self.foreseen_guest(vmid) {
                Some(Some(guest)) if guest.name() == name => Some(guest.node),
                Some(_) => None,
                None => directory.place(vmid).map(|place| place.node),
            };
            if let Some(node) = node {
                nodes.push(node);
            }
        }
        nodes
    }

    /// Counts the group's guests on each node, and the memory promised there. That is done once for each task, as
    /// earlier tasks may have made, moved or destroyed guests.
    async fn count_members(&self, group: &Group, kind: GuestKind) -> Result<()> {
        let placements = &self.cluster().placements;
        let occasion = (group.clone(), self.task.id, self.task.is_forecast);
        if placements.borrow().counted_for.contains(&occasion) {
            return Ok(());
        }
        let names = self.member_names(group)?;
        self.index(None).await?;
        self.learn_names(kind, None).await?;
        // Another host of the task may have counted meanwhile.
        if !placements.borrow_mut().counted_for.insert(occasion) {
            return Ok(());
        }
        let mut members: HashMap<NodeName, usize> = HashMap::new();
        let mut existing = HashSet::new();
        for name in &names {
            // Whether another host of this task has made its guest by now is a matter of timing, on which a plan
            // and its run would disagree.
            if placements.borrow().creators.get(name) == Some(&self.task.id) {
                continue;
            }
            for node in self.nodes_of_name(name) {
                *members.entry(node).or_default() += 1;
                existing.insert(name);
            }
        }
        let mut promised: HashMap<NodeName, u64> = HashMap::new();
        for (name, choice) in &placements.borrow().chosen {
            if self.is_destroyed(name) {
                continue;
            }
            *promised.entry(choice.node.clone()).or_default() += choice.memory_bytes;
            if choice.group == *group && !existing.contains(name) {
                *members.entry(choice.node.clone()).or_default() += 1;
            }
        }
        let mut placements = placements.borrow_mut();
        placements.promised = promised;
        placements.members.insert(group.clone(), members);
        Ok(())
    }
}
