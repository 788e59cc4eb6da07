//! What a run keeps for each cluster, and one task's handle on it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::time::Duration;

use pvbook_pve::{Client, Connection, NodeName, Vmid};
use pvbook_remote::{Output, Script};
use tokio::time::Instant;

use crate::cache::{Cache, Slot};
use crate::forecast::Forecast;
use crate::guest::addresses::AddressBook;
use crate::guest::{Directory, Placements, SearchedConfigs};
use crate::recent::RecentReads;
use crate::{
    Caller, Effect, Error, Json, Limits, PowerState, Result, Scope, TaskState, staged, task_results,
};

/// What the whole run knows of one cluster.
#[derive(Default)]
pub struct Cluster {
    /// Tells clusters apart in permit keys.
    pub id: usize,
    pub(crate) directory: RefCell<Directory>,
    pub(crate) forecast: RefCell<Forecast>,
    pub(crate) index: Slot<()>,
    /// An index that was loaded before this is loaded again.
    pub(crate) reads_dropped_at: Cell<Option<Instant>>,
    pub(crate) placements: RefCell<Placements>,
    /// What the preflight check found in `placements`, to be put back after it.
    pub(crate) placements_before_preflight: RefCell<Placements>,
    pub(crate) addresses: AddressBook,
    pub(crate) cache: RefCell<Cache>,
    pub(crate) searched_configs: SearchedConfigs,
    pub(crate) recent_reads: RefCell<RecentReads>,
    /// When each node was first seen offline.
    pub(crate) offline_since: RefCell<HashMap<NodeName, Instant>>,
    /// Nodes that SSH could not reach for a read that can do without it.
    pub(crate) without_ssh: RefCell<HashMap<NodeName, Error>>,
    /// Ids that a lost stop or destroy may still hit.
    pub(crate) quarantined: RefCell<BTreeSet<Vmid>>,
    /// Automatic ids that a task has sent a request with, each with that task's life. One that failed keeps its id.
    pub(crate) reserved: RefCell<BTreeMap<Vmid, Weak<()>>>,
    /// Guests that this run is creating, by the names that they will have.
    pub(crate) creating: RefCell<BTreeMap<Vmid, String>>,
    /// The inventory host that each `pve_vmid` belongs to.
    pub(crate) pinned: RefCell<BTreeMap<Vmid, String>>,
    /// Ids that tasks or the inventory name, which are never given out automatically.
    pub(crate) asked_for: RefCell<BTreeSet<Vmid>>,
    pub(crate) knows_inventory: Cell<bool>,
    /// Guests that this run has made and not started.
    pub(crate) unbooted: RefCell<BTreeSet<Vmid>>,
    /// Guests that this run has started or restarted, or that a plan would have.
    pub(crate) started: RefCell<BTreeSet<Vmid>>,
    /// What this run's tasks have asked of objects whose changes PVE only stages.
    pub(crate) requested: RefCell<staged::Requested>,
    /// For a playbook task and a key: the first host to want a value, and that value.
    pub(crate) agreed: RefCell<HashMap<(u64, String), (String, String)>>,
    /// What one host has done or found out for the other hosts of its playbook task.
    pub(crate) task_results: RefCell<HashMap<task_results::Key, Json>>,
    /// The checksums of files on the control machine, which no write to the cluster outdates.
    pub(crate) local_checksums: RefCell<Cache>,
}

impl Cluster {
    pub fn new(id: usize) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    /// Adds the effect of a write that a plan holds back to the forecast.
    pub fn foresee(&self, effect: Effect, module: &'static str) {
        self.placements.borrow_mut().note_write(&effect);
        self.forecast.borrow_mut().record(effect, module);
    }

    pub fn begin_preflight(&self) {
        self.recent_reads.borrow_mut().clear();
        self.placements_before_preflight
            .replace(self.placements.borrow().clone());
    }

    /// Drops the check's forecast and the nodes that it chose. A run that knew the choices of its later tasks would
    /// place guests otherwise than its plan.
    pub fn end_preflight(&self) {
        self.forecast.take();
        let earlier = self.placements_before_preflight.borrow().clone();
        self.placements.borrow_mut().go_back_to(earlier);
    }

    /// From the first write on, the recent reads may be out of date.
    pub fn drop_recent_reads(&self) {
        self.recent_reads.borrow_mut().clear();
    }

    /// Drops all that the run has read, because another run may have written since.
    pub fn drop_reads(&self) {
        self.drop_recent_reads();
        self.forget(&Scope::everything());
        self.reads_dropped_at.set(Some(Instant::now()));
    }

    /// Has guests placed by the nodes' present figures, because another run has been at work since they were read.
    pub fn forget_free_memory(&self) {
        self.placements.borrow_mut().forget_free_memory();
    }

    /// Has the addresses in use read again, because another run may have handed some out.
    pub fn forget_addresses(&self) {
        self.addresses.outdate();
    }

    /// Drops the shared reads within `scope`.
    pub fn forget(&self, scope: &Scope) {
        self.cache.borrow_mut().forget(scope);
    }

    /// Brings the guest index and the shared reads up to date with a write that was really sent.
    pub fn note_write(&self, effect: &Effect, succeeded: bool) {
        for scope in effect.scopes() {
            self.forget(&scope);
        }
        self.addresses.note_write(effect, succeeded);
        if succeeded {
            self.placements.borrow_mut().note_write(effect);
        }
        match effect {
            Effect::CreateGuest(guest) | Effect::UpdateGuest(guest) if succeeded => {
                self.directory.borrow_mut().saw(guest);
                if guest.is_foreseen() {
                    self.unbooted.borrow_mut().insert(guest.vmid);
                }
            }
            Effect::DestroyGuest(guest) if succeeded => {
                self.directory.borrow_mut().remove(guest.vmid)
            }
            Effect::SetPower {
                vmid,
                state: PowerState::Running,
                ..
            } => {
                self.unbooted.borrow_mut().remove(vmid);
            }
            _ => {}
        }
    }

    pub fn note_started(&self, vmid: Vmid) {
        self.started.borrow_mut().insert(vmid);
    }

    /// Notes the name that a guest will have, or with `None` that its creation has ended.
    pub fn note_creating(&self, vmid: Vmid, name: Option<&str>) {
        let mut creating = self.creating.borrow_mut();
        match name {
            Some(name) => creating.insert(vmid, name.to_owned()),
            None => creating.remove(&vmid),
        };
    }

    /// Takes an id that a lost stop or destroy may still hit out of use for the rest of the run.
    pub fn quarantine(&self, vmid: Vmid) {
        self.quarantined.borrow_mut().insert(vmid);
    }
}

/// One task's login to a cluster. Only the executor holds one, so only the executor can write.
pub struct Session {
    pub connection: Connection,
    pub client: Rc<Client>,
    pub cluster: Rc<Cluster>,
    pub limits: Limits,
}

impl Session {
    pub async fn run_on_node(
        self: &Rc<Self>,
        caller: &dyn Caller,
        node: &NodeName,
        script: &Script,
    ) -> Result<Output> {
        Pve::new(caller, self.clone()).on_node(node, script).await
    }

    pub async fn write_node_file(
        self: &Rc<Self>,
        caller: &dyn Caller,
        node: &NodeName,
        path: &str,
        content: &[u8],
    ) -> Result<()> {
        Pve::new(caller, self.clone())
            .write_node_file(node, path, content)
            .await
    }
}

/// A task's read-only handle on a cluster. In a plan, its answers include the effects of earlier steps.
#[derive(Clone)]
pub struct Pve<'a> {
    pub(crate) caller: &'a dyn Caller,
    pub(crate) task: &'a TaskState,
    pub(crate) session: Rc<Session>,
    /// Only the effects before this position in the forecast count.
    pub(crate) horizon: usize,
}

impl<'a> Pve<'a> {
    pub fn new(caller: &'a dyn Caller, session: Rc<Session>) -> Self {
        Self {
            caller,
            task: caller.state(),
            session,
            horizon: usize::MAX,
        }
    }

    /// The cluster as it was before the effect at this position in the forecast.
    pub(crate) fn before(&self, position: usize) -> Self {
        Self {
            horizon: position,
            ..self.clone()
        }
    }

    /// How long requests that get no answer are repeated.
    pub fn retry_timeout(&self) -> Duration {
        self.session.limits.retry
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.session.cluster
    }

    /// Whether the login is `root@pam` itself. A token never is, even root's.
    pub fn is_root(&self) -> bool {
        self.session.connection.credentials.is_root()
    }

    /// The login: `USER@REALM` or `USER@REALM!TOKEN`.
    pub fn identity(&self) -> &str {
        self.session.connection.credentials.identity()
    }

    /// Has the hosts of one playbook task agree on `key`. Returns the host that wanted another value first.
    pub fn disagreement(&self, key: &str, value: &str) -> Option<String> {
        let host = self.caller.host().unwrap_or("localhost");
        let mut agreed = self.cluster().agreed.borrow_mut();
        let (first, wanted) = agreed
            .entry((self.task.id, key.to_owned()))
            .or_insert_with(|| (host.to_owned(), value.to_owned()));
        (first != host && wanted != value).then(|| first.clone())
    }

    /// Refuses an id that a lost stop or destroy may still hit.
    pub fn usable(&self, vmid: Vmid) -> Result<()> {
        if !self.cluster().quarantined.borrow().contains(&vmid) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "a request to stop or destroy guest {vmid} got no answer earlier in this run and may still take \
             effect, so the id is not used again in it"
        ))
        .help("run the playbook again in a minute"))
    }

    /// Whether the step with this label was sent, got no answer, and may yet begin.
    pub fn may_still_be_in_flight(&self, label: &str) -> bool {
        let history = self.task.history.borrow();
        history
            .uncertain
            .get(label)
            .is_some_and(|sent| sent.elapsed() < self.session.limits.retry / 3)
    }
}
