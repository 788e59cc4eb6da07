//! Looking at a running simulator.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::{Control, Request};
use crate::runtime::{Sim, Task};
use crate::{Guest, Volume};

/// The cluster at one moment.
#[derive(Clone, Debug)]
pub struct State {
    /// VMs, containers and templates.
    pub guests: BTreeMap<u32, Guest>,
    pub volumes: Vec<Volume>,
    /// Pools, HA, users, grants, firewall, SDN and jobs: `key=value` lines under names such as `ha/rules/web`.
    pub objects: BTreeMap<String, String>,
    /// Oldest first.
    pub tasks: Vec<TaskRecord>,
}

/// One task.
#[derive(Clone, Debug)]
pub struct TaskRecord {
    pub upid: String,
    pub node: String,
    /// Such as `qmclone`.
    pub kind: String,
    pub id: String,
    /// `None` while it runs.
    pub exit_status: Option<String>,
    pub log: Vec<String>,
    /// Real time since the simulator started.
    pub began: Duration,
    pub ended: Option<Duration>,
}

impl TaskRecord {
    fn of(task: &Task) -> Self {
        Self {
            upid: task.upid.clone(),
            node: task.node.clone(),
            kind: task.kind.to_owned(),
            id: task.id.clone(),
            exit_status: task.exit_status(),
            log: task.log.borrow().clone(),
            began: task.began,
            ended: task.end.borrow().as_ref().map(|end| end.after),
        }
    }
}

impl State {
    fn of(sim: &Sim) -> Self {
        let world = sim.world();
        let tasks = sim
            .tasks
            .borrow()
            .all
            .iter()
            .map(|task| TaskRecord::of(task))
            .collect();
        Self {
            guests: world.guests.clone(),
            volumes: world.volumes.values().cloned().collect(),
            objects: world.describe_objects(),
            tasks,
        }
    }

    /// The guests of that name. Names need not be unique.
    pub fn named(&self, name: &str) -> Vec<&Guest> {
        self.guests
            .values()
            .filter(|guest| guest.name() == Some(name))
            .collect()
    }

    /// The volume in one of a guest's slots, such as `scsi0`.
    pub fn disk(&self, vmid: u32, slot: &str) -> Option<&Volume> {
        let guest = self.guests.get(&vmid)?;
        let volid = guest.config.get(slot)?.split(',').next()?;
        self.volumes.iter().find(|volume| {
            volume.volid == volid && volume.node.as_ref().is_none_or(|node| *node == guest.node)
        })
    }

    /// The volumes that no guest on their node refers to.
    pub fn strays(&self) -> Vec<&Volume> {
        let mut used = BTreeSet::new();
        for guest in self.guests.values() {
            for volid in guest.volume_ids() {
                used.extend([(volid.clone(), None), (volid, Some(guest.node.clone()))]);
            }
        }
        self.volumes
            .iter()
            .filter(|volume| !used.contains(&(volume.volid.clone(), volume.node.clone())))
            .collect()
    }

    /// The guests that have a `lock` key, with its value.
    pub fn locks(&self) -> Vec<(u32, &str)> {
        self.guests
            .values()
            .filter_map(|guest| Some((guest.vmid, guest.lock()?)))
            .collect()
    }

    /// The most tasks that ran at once, among those that `counts` picks.
    pub fn peak_tasks(&self, counts: impl Fn(&TaskRecord) -> bool) -> usize {
        let tasks: Vec<_> = self.tasks.iter().filter(|task| counts(task)).collect();
        let running_at = |at| {
            tasks
                .iter()
                .filter(|task| task.began <= at && task.ended.is_none_or(|end| at < end))
                .count()
        };
        tasks
            .iter()
            .map(|task| running_at(task.began))
            .max()
            .unwrap_or(0)
    }
}

impl Control {
    pub fn state(&self) -> State {
        self.ask(|sim| State::of(sim))
    }

    /// Every request so far, in the order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests_since(0)
    }

    /// The requests after the first `count`; see [`Self::request_count`].
    pub fn requests_since(&self, count: u64) -> Vec<Request> {
        self.ask(move |sim| {
            sim.journal
                .borrow()
                .requests
                .iter()
                .skip(count as usize)
                .cloned()
                .collect()
        })
    }

    /// How many connections so far have resumed no earlier TLS session.
    pub fn full_handshakes(&self) -> u64 {
        self.ask(|sim| sim.journal.borrow().full_handshakes)
    }

    pub fn request_count(&self) -> u64 {
        self.ask(|sim| sim.journal.borrow().count())
    }

    /// Every request so far that asked for a change.
    pub fn writes(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(Request::is_write)
            .collect()
    }

    /// Waits until no request, task, late request or HA action is under way.
    pub fn wait_idle(&self) {
        self.run(|sim| Box::pin(async move { sim.idle().await }));
    }

    /// Where a file such as `local:snippets/a.yml` of that node is on this machine, or would be.
    pub fn file_path(&self, node: &str, volid: &str) -> Option<PathBuf> {
        let (node, volid) = (node.to_owned(), volid.to_owned());
        self.ask(move |sim| sim.files.locate(&sim.world(), &node, &volid).ok())
    }

    pub fn password(&self, user: &str) -> Option<String> {
        let user = user.to_owned();
        self.ask(move |sim| sim.world().access.users.get(&user)?.password.clone())
    }

    /// `USER@REALM!NAME=SECRET` for `USER@REALM!NAME`.
    pub fn token_of(&self, id: &str) -> Option<String> {
        let id = id.to_owned();
        self.ask(move |sim| {
            Some(format!(
                "{id}={}",
                sim.world().access.token(&id)?.secret.as_ref()?
            ))
        })
    }
}
