//! The variables of a play, and the batch of hosts that is in it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use crate::inventory::HostId;
use crate::playbook::{Play, Role};
use crate::schedule::{Graph, HostState, Schedule};
use crate::template::{Value, Vars};

pub struct PlayVars {
    pub play: Arc<Play>,
    pub name: RefCell<String>,
    /// The name without what it takes from a secret.
    pub name_to_show: RefCell<String>,
    pub prompted: RefCell<Vars>,
    /// `include_role` with `public` adds to the play's own.
    pub roles: RefCell<Vec<Arc<Role>>>,
    /// The contents of `vars_files`. A host has its own entry only if a file's name is a template.
    pub files: RefCell<HashMap<Option<HostId>, Vec<Arc<Vars>>>>,
    /// Those that the pattern and the limit select, failed ones too.
    pub hosts: RefCell<Vec<HostId>>,
    /// Those that failed or ended before the present batch.
    pub gone: RefCell<HashSet<HostId>>,
    pub(super) all_names: RefCell<Option<Value>>,
}

impl PlayVars {
    pub fn new(play: &Arc<Play>) -> Self {
        Self {
            play: play.clone(),
            name: RefCell::new(play.title()),
            name_to_show: RefCell::new(play.title()),
            prompted: RefCell::default(),
            roles: RefCell::new(play.roles.clone()),
            files: RefCell::default(),
            hosts: RefCell::default(),
            gone: RefCell::default(),
            all_names: RefCell::default(),
        }
    }

    pub fn set_hosts(&self, hosts: Vec<HostId>) {
        self.hosts.replace(hosts);
        self.all_names.take();
    }
}

/// The schedule numbers a batch's hosts from 0. Such a number is a host's *slot*.
pub struct BatchVars {
    pub hosts: Vec<HostId>,
    pub graph: Rc<Graph>,
    pub schedule: RefCell<Schedule>,
    /// Every step is a barrier.
    pub lockstep: bool,
    slots: HashMap<HostId, usize>,
    /// `ansible_play_hosts` and `ansible_play_batch`, each with the count of departures that it was made at.
    pub(super) lists: RefCell<[Option<(usize, Value)>; 2]>,
}

impl BatchVars {
    pub fn new(hosts: Vec<HostId>, graph: Rc<Graph>, schedule: Schedule, lockstep: bool) -> Self {
        let slots = hosts
            .iter()
            .enumerate()
            .map(|(slot, host)| (*host, slot))
            .collect();
        Self {
            hosts,
            graph,
            schedule: RefCell::new(schedule),
            lockstep,
            slots,
            lists: RefCell::default(),
        }
    }

    pub fn slot(&self, host: HostId) -> Option<usize> {
        self.slots.get(&host).copied()
    }

    pub(super) fn has_lost(&self, host: HostId) -> bool {
        self.slot(host)
            .is_some_and(|slot| self.schedule.borrow().host_state(slot) != HostState::Active)
    }
}
