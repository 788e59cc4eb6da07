//! What the model needs to know of the task that reads through it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use pvbook_pve::{NodeName, Vmid};
use pvbook_remote::{Output, Pool, Target};
use tokio::time::Instant;

use crate::guest::addresses::TaskClaims;
use crate::{Error, Json, Result, RoundReads, Scope, Turn, Unknowns};

/// The executor's side of a task.
pub trait Caller {
    fn state(&self) -> &TaskState;

    /// The inventory name of the task's host; `None` for the implicit localhost.
    fn host(&self) -> Option<&str>;

    /// A variable of the task's host.
    fn var(&self, name: &str) -> Result<Option<Json>>;

    /// The values that the inventory gives a variable, over all its hosts.
    fn var_of_every_host(&self, name: &str) -> Vec<Json>;

    /// How to reach the inventory host named `node`, if there is one.
    fn node_target(&self, node: &str) -> Result<Option<Target>>;

    /// Which of the `fitting` nodes a guest with `node: auto` goes to. `best` is the model's own choice.
    fn choose_node(&self, guest: &str, fitting: &[NodeName], best: NodeName) -> NodeName;

    /// The run's open shells.
    fn shells(&self) -> &Pool;

    /// What the tasks that a plan or a simulation has passed over may have changed, on any cluster.
    fn unknowns(&self) -> &RefCell<Unknowns>;

    fn is_simulated(&self) -> bool;

    /// On the simulator, the file on this machine that stands for a path on a node.
    fn simulated_path(&self, node: &str, path: &str) -> Option<PathBuf>;

    /// Shortens a duration as the simulator shortens its own.
    fn scaled(&self, duration: Duration) -> Duration;

    /// Sleeps, unless the run is interrupted first.
    fn pause(&self, duration: Duration) -> LocalBoxFuture<'_, Result<()>>;

    fn progress(&self, progress: Progress);

    /// Undetermined on the simulator, which has no stand-in for `what`.
    fn real_world(&self, what: &str) -> Result<()> {
        if self.is_simulated() {
            return Err(Error::undetermined(format!(
                "the simulator cannot stand in for {what}"
            )));
        }
        Ok(())
    }
}

/// What a running task is doing.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// Idle until the next `Working`. `what` completes "waiting for ..."; `limit` names the setting that holds
    /// it back, if one does.
    Waiting {
        what: String,
        limit: Option<&'static str>,
    },
    Working {
        what: String,
        percent: Option<f32>,
    },
}

/// What an applied step returned.
#[derive(Debug, Clone, Default)]
pub struct Done {
    /// PVE's `data`, or a local step's value.
    pub reply: Json,
    pub output: Option<Output>,
}

/// What the task's earlier rounds did, by each step's label.
#[derive(Default)]
pub struct History {
    pub done: HashMap<String, Done>,
    /// Steps that may or may not have run, with when they were sent.
    pub uncertain: HashMap<String, Instant>,
    /// The automatic id that a step was sent with, while a copy of that request may still land.
    pub allocated: Option<Vmid>,
}

/// Why what a task has read may not be what a real run would read.
#[derive(Debug, Clone)]
pub enum Doubt {
    UnknownEffect { module: &'static str, what: String },
    NotModelled { what: String },
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownEffect { module, what } => {
                write!(f, "an earlier `{module}` task may change {what}")
            }
            Self::NotModelled { what } => write!(f, "earlier tasks would change {what}"),
        }
    }
}

/// The state of one module call that the executor and the model share.
pub struct TaskState {
    /// The same for every host that runs this task of the playbook, and for no other task.
    pub id: u64,
    /// The number of the host's `serial` batch.
    pub batch: usize,
    /// Writes are held back, and their effects go into the forecast.
    pub is_forecast: bool,
    /// The whole run is a plan, so none of its tasks writes.
    pub is_plan: bool,
    /// This is the silent forecast ahead of a play.
    pub is_preflight: bool,
    /// When this round of observation began. A shared read that started later is as good as one's own.
    pub since: Cell<Instant>,
    /// The permits are held and the write follows at once, so nothing may come from an older read.
    pub confirming: Cell<bool>,
    /// This round was answered from recent reads, which are too old to write on.
    pub from_recent_reads: Cell<bool>,
    /// This round's automatic id passes over a free one that another task is still trying for.
    pub out_of_turn: Cell<bool>,
    /// Host variables do not fill in which guest is meant.
    pub by_arguments: Cell<bool>,
    /// Another module is planning for this task, whose id and name may come from a guest that was found.
    pub delegating: Cell<bool>,
    pub history: RefCell<History>,
    pub round_reads: RoundReads,
    /// The call's place among the hosts that may choose a node.
    pub node_turn: Turn,
    /// Its place among those that may claim an address.
    pub address_turn: Turn,
    pub(crate) address_claims: TaskClaims,
    /// Lasts as long as the task, however that ends.
    pub(crate) life: Rc<()>,
    /// The guests that the task has looked for, and the effects that it has had.
    touched: RefCell<Vec<Scope>>,
    doubt: RefCell<Option<Doubt>>,
}

impl TaskState {
    pub fn new(
        id: u64,
        is_forecast: bool,
        is_preflight: bool,
        node_turn: Turn,
        address_turn: Turn,
    ) -> Self {
        Self {
            id,
            is_forecast,
            batch: 0,
            is_plan: false,
            is_preflight,
            since: Cell::new(Instant::now()),
            confirming: Cell::new(false),
            from_recent_reads: Cell::new(false),
            out_of_turn: Cell::new(false),
            by_arguments: Cell::new(false),
            delegating: Cell::new(false),
            history: RefCell::default(),
            round_reads: RoundReads::default(),
            node_turn,
            address_turn,
            address_claims: TaskClaims::default(),
            life: Rc::new(()),
            touched: RefCell::default(),
            doubt: RefCell::default(),
        }
    }

    /// Notes what the task may change, for the case that it ends undetermined.
    pub fn touches(&self, scopes: Vec<Scope>) {
        let mut touched = self.touched.borrow_mut();
        for scope in scopes {
            if !touched.contains(&scope) {
                touched.push(scope);
            }
        }
    }

    pub fn touched(&self) -> Vec<Scope> {
        self.touched.borrow().clone()
    }

    pub(crate) fn doubt(&self, doubt: Doubt) {
        self.doubt.borrow_mut().get_or_insert(doubt);
    }

    /// The first doubt that any of the task's reads has raised.
    pub fn first_doubt(&self) -> Option<Doubt> {
        self.doubt.borrow().clone()
    }
}
