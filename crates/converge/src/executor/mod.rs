//! The executor: the only code that writes.

mod apply;
mod clusters;
mod fleets;
pub(crate) mod guarding;
pub(crate) mod interim;
mod leases;
mod preflight;
mod recover;
mod rounds;
mod together;
mod unforeseen;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Client, Connection, Endpoint};
use pvbook_remote::{Pool, Target};
use tokio::sync::{OnceCell, watch};

pub use clusters::ClusterUsed;
pub use preflight::Upcoming;

use crate::lease::Leases;
use crate::permits::Permits;
use crate::{
    Error, ErrorKind, Guard, Kind, Map, Mode, Observer, Outcome, Result, Spec, Status, Task,
};
use pvbook_cluster::{Cluster, Queue, Unknowns};

#[derive(Default)]
pub struct Settings {
    /// Replaces every way out with a simulated cluster.
    pub simulation: Option<Simulation>,
    /// Someone is watching, so it is worth reading task logs for percentages.
    pub live_progress: bool,
    /// Sees each write to PVE before it is sent or foreseen.
    pub guard: Option<Rc<dyn Guard>>,
}

pub struct Simulation {
    pub connection: Connection,
    /// Shortens pauses and deadlines as the simulator shortens its durations.
    pub time_scale: f64,
    /// The file on this machine that stands for an absolute path on a node, given the node's name and the path.
    pub node_path: Box<NodePath>,
}

type NodePath = dyn Fn(&str, &str) -> PathBuf;
type Login = (Rc<Client>, Rc<Cluster>);

/// What all tasks of a run share.
pub(crate) struct RunState {
    pub settings: Settings,
    pub pool: Pool,
    permits: Permits,
    leases: Rc<Leases>,
    pub node_queue: Queue,
    pub address_queue: Queue,
    pub id_queue: Queue,
    clients: RefCell<HashMap<Connection, Login>>,
    /// By the cluster's id, with a client to ask it.
    clusters_used: RefCell<BTreeMap<usize, (ClusterUsed, Rc<Client>)>>,
    /// The clusters that the guard has been told of, by their addresses.
    introduced: RefCell<HashMap<String, Rc<OnceCell<()>>>>,
    /// The addresses of the real cluster that the simulator stands in for.
    simulated_urls: RefCell<Vec<Endpoint>>,
    /// Counts writes, so that a plan can tell whether one happened since its observation.
    clock: Cell<u64>,
    last_write: RefCell<HashMap<String, u64>>,
    /// Hosts that a forecast has created or started, and that therefore cannot be reached.
    pub foreseen_hosts: RefCell<HashSet<String>>,
    /// What the tasks that a plan or a simulation has passed over may have changed.
    pub unknowns: RefCell<Unknowns>,
    running: RefCell<BTreeSet<String>>,
    interrupted: watch::Sender<bool>,
}

impl RunState {
    pub fn connect(&self, connection: &Connection) -> Result<Login> {
        let mut clients = self.clients.borrow_mut();
        if let Some(known) = clients.get(connection) {
            return Ok(known.clone());
        }
        // Two logins at one address are one cluster, with one set of permits and one forecast.
        let same = clients
            .iter()
            .find(|(other, _)| other.urls.iter().any(|url| connection.urls.contains(url)));
        let cluster = same.map_or_else(
            || Rc::new(Cluster::new(clients.len())),
            |(_, (_, cluster))| cluster.clone(),
        );
        let client = Client::new(connection).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(clients
            .entry(connection.clone())
            .or_insert((Rc::new(client), cluster))
            .clone())
    }

    fn clusters(&self) -> Vec<Rc<Cluster>> {
        self.clients
            .borrow()
            .values()
            .map(|(_, cluster)| cluster.clone())
            .collect()
    }

    pub fn scaled(&self, duration: Duration) -> Duration {
        let scale = self
            .settings
            .simulation
            .as_ref()
            .map_or(1.0, |simulation| simulation.time_scale);
        duration.mul_f64(scale.clamp(0.05, 100.0))
    }

    /// Sleeps, unless the run is interrupted first.
    pub async fn pause(&self, duration: Duration) -> Result<()> {
        self.unless_interrupted(tokio::time::sleep(duration)).await
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut interrupted = self.interrupted.subscribe();
        tokio::select! {
            biased;
            _ = interrupted.wait_for(|stop| *stop) => {
                Err(Error::new(ErrorKind::Interrupted, "interrupted; a rerun continues from here"))
            }
            done = work => Ok(done),
        }
    }
}

/// Runs modules. One serves a whole run, on a single thread.
#[derive(Clone)]
pub struct Executor {
    run_state: Rc<RunState>,
}

impl Executor {
    pub fn new(settings: Settings) -> Self {
        let run_state = RunState {
            settings,
            pool: Pool::new(),
            permits: Permits::default(),
            leases: Rc::default(),
            node_queue: Queue::default(),
            address_queue: Queue::default(),
            id_queue: Queue::default(),
            clients: RefCell::default(),
            clusters_used: RefCell::default(),
            introduced: RefCell::default(),
            simulated_urls: RefCell::default(),
            clock: Cell::new(0),
            last_write: RefCell::default(),
            foreseen_hosts: RefCell::default(),
            unknowns: RefCell::default(),
            running: RefCell::default(),
            interrupted: watch::Sender::new(false),
        };
        Self {
            run_state: Rc::new(run_state),
        }
    }

    /// Runs one module call to its end. `args` are rendered, with `omit` left out.
    pub async fn run(&self, spec: &Spec, args: Map, mut task: Task) -> Outcome {
        // A run's diffs can be compared with a plan's only if they are as full, whether or not they are shown.
        task.diff |= spec.kind == Kind::Pve
            && task.mode == Mode::Apply
            && self.run_state.guard_uses_saved_plan();
        let observer = Observer::new(self.run_state.clone(), task, false);
        let mut call = rounds::ModuleCall::new(&observer, spec.name);
        let not_real = observer.forecasting() || self.run_state.settings.simulation.is_some();
        let mut may_change = Vec::new();
        if not_real || (spec.kind == Kind::Host && !self.run_state.clients.borrow().is_empty()) {
            may_change = spec.unknown_effect(&args, observer.host());
        }
        let end = Box::pin(call.run(spec, args)).await;
        if end.is_err() {
            Box::pin(call.leave_interim()).await;
        }
        let end = if spec.kind == Kind::Pve {
            call.doubted(end)
        } else {
            end
        };
        self.run_state.note_cluster(&observer);
        let passed_over = call.unforeseen;
        let outcome = call.outcome(end);
        Box::pin(observer.tell_guard_of_end(&outcome)).await;
        let is_unknown = match outcome.status {
            Status::Undetermined => true,
            // A module on a host does not know what its files and commands mean to PVE.
            Status::Changed => spec.kind == Kind::Host,
            _ => passed_over,
        };
        if !not_real {
            for cluster in self.run_state.clusters() {
                may_change.iter().for_each(|scope| cluster.forget(scope));
            }
        } else if is_unknown && !may_change.is_empty() {
            if spec.kind == Kind::Pve {
                may_change.extend(observer.state.touched());
            }
            self.run_state
                .unknowns
                .borrow_mut()
                .add(may_change, spec.name);
        }
        outcome
    }

    /// Tells of a call that was not made because it depends on something undetermined. An argument that could not be
    /// rendered is given as its template.
    pub fn pass_over(&self, spec: &Spec, args: &Map, host: &str) {
        let scopes = spec.unknown_effect(args, Some(host));
        self.run_state.unknowns.borrow_mut().add(scopes, spec.name);
    }

    /// From now on no step begins and every wait ends. PVE tasks that are running are still seen to their end.
    pub fn interrupt(&self) {
        self.run_state.interrupted.send_replace(true);
    }

    /// The UPIDs of the PVE tasks that are being waited for.
    pub fn running_tasks(&self) -> Vec<String> {
        self.run_state.running.borrow().iter().cloned().collect()
    }

    /// Lets the commands that are running on hosts outlive this process, and returns those hosts.
    pub fn leave_commands_running(&self) -> Vec<String> {
        self.run_state.pool.leave_running()
    }

    /// Closes the idle shells on a target, so that the next task logs in afresh.
    pub async fn reset_connection(&self, target: &Target) {
        self.run_state.pool.reset(target).await;
    }

    /// Closes the SSH connections.
    pub async fn close(&self) {
        self.run_state.pool.close().await;
    }
}
