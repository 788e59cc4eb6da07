//! A PVE cluster as modules see it: reads that survive faults, one index of guests for the whole run, and the
//! forecast that stands in for writes in check mode.

mod agent;
mod allocate;
mod catalog;
mod checksum;
mod directory;
mod find;
mod forecast;
mod guest;
mod holders;
mod limits;
mod placement;
mod privileges;
pub(crate) mod read;
mod selector;
mod slot;
mod staged;
mod stale;
mod task_results;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::{Rc, Weak};

use pvbook_pve::{Client, Connection, NodeName, Vmid};
use tokio::time::Instant;

pub use catalog::{Copies, Node, Storage};
use directory::Directory;
pub use find::Found;
pub(crate) use forecast::Forecast;
pub use guest::{Guest, GuestKind, Power};
pub(crate) use limits::Limits;
pub use placement::NewGuest;
pub use selector::Selector;
use slot::Slot;
pub use staged::Intent;

use crate::{Error, Json, Map, Observer, Result};

/// What the whole run knows of one cluster.
#[derive(Default)]
pub(crate) struct Cluster {
    /// Tells clusters apart in permit keys.
    pub id: usize,
    pub directory: RefCell<Directory>,
    pub forecast: RefCell<Forecast>,
    index: Slot<()>,
    first_nodes: Slot<Rc<Json>>,
    placements: RefCell<placement::Placements>,
    shared: RefCell<HashMap<String, Rc<Slot<Rc<Json>>>>>,
    /// The preflight check's reads, each good for one more use until something is written.
    pub preflight_reads: RefCell<HashMap<String, (Instant, Json)>>,
    /// When each node was first seen offline.
    offline_since: RefCell<HashMap<NodeName, Instant>>,
    /// Nodes that SSH could not reach for a read that can do without it.
    pub without_ssh: RefCell<HashMap<NodeName, Error>>,
    /// Ids that a lost stop or destroy may still hit.
    pub quarantined: RefCell<BTreeSet<Vmid>>,
    /// Automatic ids that a task has sent a request with, each with that task's life. One that failed keeps its id.
    reserved: RefCell<BTreeMap<Vmid, Weak<()>>>,
    /// Guests that this run is creating, by the names that they will have.
    pub creating: RefCell<BTreeMap<Vmid, String>>,
    /// The inventory host that each `pve_vmid` belongs to.
    pinned: RefCell<BTreeMap<Vmid, String>>,
    /// Ids that tasks or the inventory name, which are never given out automatically.
    asked_for: RefCell<BTreeSet<Vmid>>,
    knows_inventory: Cell<bool>,
    /// Guests that this run has made and not started.
    pub unbooted: RefCell<BTreeSet<Vmid>>,
    /// What this run's tasks have asked of objects whose changes PVE only stages.
    requested: RefCell<staged::Requested>,
    /// For a playbook task and a key: the first host to want a value, and that value.
    agreed: RefCell<HashMap<(u64, String), (String, String)>>,
    /// What one host has done or found out for the other hosts of its playbook task.
    task_results: RefCell<HashMap<task_results::Key, Json>>,
    /// The checksums of files on the control machine, which no write to the cluster outdates.
    local_checksums: RefCell<HashMap<String, Rc<Slot<Rc<Json>>>>>,
}

impl Cluster {
    pub fn new(id: usize) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    /// Drops the shared copies of every path that contains `part`.
    pub fn forget(&self, part: &str) {
        self.shared
            .borrow_mut()
            .retain(|path, _| !path.contains(part));
    }
}

/// One task's login to a cluster.
pub(crate) struct Session {
    pub connection: Connection,
    pub client: Rc<Client>,
    pub cluster: Rc<Cluster>,
    pub limits: Limits,
}

/// A read-only handle on a cluster. In check mode its answers include what earlier steps predicted.
#[derive(Clone)]
pub struct Pve<'a> {
    pub(crate) observer: &'a Observer,
    pub(crate) session: Rc<Session>,
}

impl Observer {
    /// The cluster that the host's `pve_*` variables, or the environment, name.
    pub fn pve(&self) -> Result<Pve<'_>> {
        self.pve_with(&Map::new())
    }

    /// As [`Observer::pve`], where `overrides` replace variables of the same names; null hides one. The first call
    /// in a task decides the cluster, also for its steps.
    pub fn pve_with(&self, overrides: &Map) -> Result<Pve<'_>> {
        if let Some(session) = self.session.borrow().clone() {
            return Ok(Pve {
                observer: self,
                session,
            });
        }
        let connection = match &self.run_state.settings.simulation {
            Some(simulation) => {
                // A rehearsal needs none of the real connection, so a `pve_url` that cannot be read is no error.
                let urls = Connection::urls_in(&|name| self.var(name).ok().flatten());
                self.run_state.check_simulated(urls.unwrap_or_default())?;
                simulation.connection.clone()
            }
            None => self.connection(overrides)?,
        };
        let (client, cluster) = self.run_state.connect(&connection)?;
        let limits = Limits::read(self)?;
        let session = Rc::new(Session {
            connection,
            client,
            cluster,
            limits,
        });
        *self.session.borrow_mut() = Some(session.clone());
        Ok(Pve {
            observer: self,
            session,
        })
    }

    fn connection(&self, overrides: &Map) -> Result<Connection> {
        let failure = RefCell::new(None);
        let connection = Connection::from_lookup(&|name| match overrides.get(name) {
            Some(value) => Some(value.clone()).filter(|value| !value.is_null()),
            None => self.var(name).unwrap_or_else(|error| {
                failure.borrow_mut().get_or_insert(error);
                None
            }),
        });
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        let connection = connection.map_err(|error| Error::invalid(error.to_string()))?;
        self.secret(connection.credentials.secret().expose());
        Ok(connection)
    }
}

impl Pve<'_> {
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
        let host = self.observer.host().unwrap_or("localhost");
        let mut agreed = self.cluster().agreed.borrow_mut();
        let (first, wanted) = agreed
            .entry((self.observer.task.id, key.to_owned()))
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
        let history = self.observer.history.borrow();
        history
            .uncertain
            .get(label)
            .is_some_and(|sent| sent.elapsed() < self.session.limits.retry / 3)
    }
}
