//! The state of one task on one host: its variables, its gates, and its waits for other hosts.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use pvbook_converge::{Json, Map};

use super::result_fields;
use crate::inventory::HostId;
use crate::playbook::{Action, Task};
use crate::report::TaskInfo;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::batch::Batch;
use crate::run::state::engine::Engine;
use crate::run::state::handlers::Notified;
use crate::run::state::limits::HeldGates;
use crate::run::state::program::{TaskStep, may_be_true};
use crate::run::state::reporter::TaskReporter;
use crate::schedule::{Job, LaneId, Place};
use crate::secrets::TaskSecrets;
use crate::template::{self, Var};
use crate::vars::{Level, TaskVars};

/// An expression is evaluated anew each time that it has to wait for another host's `hostvars`. After this many such
/// waits, the task waits for all hosts at once.
const PEERS_AWAITED_SINGLY: usize = 32;

pub struct TaskCall {
    pub batch: Rc<Batch>,
    pub task: Arc<Task>,
    pub id: u64,
    pub step: usize,
    pub place: Rc<Place>,
    pub lane: LaneId,
    pub slot: usize,
    pub host: HostId,
    /// For a `run_once` task, the lanes of the other hosts, which wait for this one.
    pub followers: Option<Vec<LaneId>>,
    pub eval: Evaluator,
    pub reporter: Rc<TaskReporter>,
    /// What the task has written so far. Later items see it; other tasks do once it has succeeded.
    pub pending: Rc<RefCell<TaskVars>>,
    /// What the task has written so far on other hosts, through `delegate_facts`.
    pub delegated: RefCell<Vec<(HostId, TaskVars)>>,
    pub held: RefCell<HeldGates>,
    pub notified: Notified,
}

impl TaskCall {
    pub fn new(
        batch: &Rc<Batch>,
        job: &Job,
        lane: LaneId,
        step: &TaskStep,
        notified: Notified,
    ) -> Self {
        let task = &step.task;
        let slot = batch.slot(lane);
        let engine = &batch.play.engine;
        let pending = Rc::new(RefCell::default());
        let mut view = batch.view(job, lane).of_task(task);
        view.pending = Some(pending.clone());
        let eval = Evaluator::new(view);
        let secrets = Rc::new(TaskSecrets::new(engine.vars.forecasting));
        let reporter = TaskReporter::new(
            &engine.sink,
            engine.next_number(),
            batch.name(slot),
            info(step, &eval),
            secrets,
        );
        // Until the keyword has been rendered, a failure must take it as set.
        reporter
            .secrets
            .no_log
            .set(engine.options.no_log || may_be_true(&task.context.no_log));
        Self {
            batch: batch.clone(),
            task: task.clone(),
            id: step.id,
            step: job.task,
            place: job.place.clone(),
            lane,
            slot,
            host: batch.host(slot),
            followers: None,
            eval,
            reporter: Rc::new(reporter),
            pending,
            delegated: RefCell::default(),
            held: RefCell::default(),
            notified,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.batch.play.engine
    }

    pub fn progress(&self) -> u64 {
        self.batch.vars.schedule.borrow().progress(self.lane)
    }

    /// Evaluates something, first waiting for each peer that it turns out to read.
    pub async fn evaluate<T>(&self, evaluate: impl Fn() -> Result<T, Stop>) -> Result<T, Stop> {
        let mut awaited = 0;
        loop {
            match self.reporter.secrets.collect(&evaluate) {
                Err(Stop::Peer(peer)) => Box::pin(self.await_peer(peer, &mut awaited)).await?,
                done => return done,
            }
        }
    }

    pub async fn await_peer(&self, peer: usize, awaited: &mut usize) -> Result<(), Stop> {
        self.release();
        *awaited += 1;
        let peers = if *awaited > PEERS_AWAITED_SINGLY {
            0..self.batch.vars.hosts.len()
        } else {
            peer..peer + 1
        };
        for peer in peers {
            if self
                .batch
                .vars
                .schedule
                .borrow_mut()
                .await_peer(self.lane, peer)
            {
                self.reporter.wait(
                    "hostvars",
                    format!("{} to reach this task", self.batch.name(peer)),
                );
                self.batch.sleep(self.lane).await?;
                self.reporter.resume();
            }
        }
        if self.batch.is_halted() {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Lets the task's own conditions, and its later items, see a result.
    pub fn register(&self, outcome: &Outcome) {
        if let Some(name) = &self.task.register {
            let value = if outcome.is("undetermined") {
                None
            } else {
                Some(self.result_var(&outcome.result))
            };
            self.pending
                .borrow_mut()
                .set(Level::Set, name.clone(), value);
        }
    }

    /// The task's result as a variable.
    pub fn result_var(&self, result: &Map) -> Var {
        let fields = result
            .iter()
            .map(|(key, value)| (key.as_str(), template::from_json(value)));
        let var = self.to_var(template::Value::from_pairs(fields));
        if !self.runs_module() {
            return var;
        }
        let no_log = self.reporter.secrets.no_log.get();
        var.with_private(result_fields::private_texts(result, no_log))
    }

    /// Otherwise the result's field names may be the user's own, as with `debug`.
    fn runs_module(&self) -> bool {
        matches!(self.task.action, Action::Module(..) | Action::External(..))
    }

    /// A value for later tasks, which remembers the parts that came from a secret.
    pub fn to_var(&self, value: template::Value) -> Var {
        Var::kept(value, &self.reporter.secrets)
    }

    /// Writes a variable on the task's host, or with `delegate_facts` on the delegate.
    pub fn write(&self, iteration: &Iteration, level: Level, name: Arc<str>, value: Option<Var>) {
        let Some(host) = iteration.facts_to else {
            return self.pending.borrow_mut().set(level, name, value);
        };
        let mut delegated = self.delegated.borrow_mut();
        if delegated.last().is_none_or(|(last, _)| *last != host) {
            delegated.push((host, TaskVars::default()));
        }
        if let Some((_, written)) = delegated.last_mut() {
            written.set(level, name, value);
        }
    }

    pub fn censored(&self, mut result: Map) -> Json {
        if self.runs_module() {
            result_fields::remove_all(&mut result);
        }
        if !self.reporter.secrets.no_log.get() {
            let mut result = Json::Object(result);
            self.reporter.secrets.mask_json(&mut result);
            return result;
        }
        serde_json::json!({"censored": "the result is hidden by `no_log`", "changed": result.get("changed")})
    }

    pub async fn acquire(&self, wanted: HeldGates) -> Result<(), Stop> {
        if self.batch.is_halted() {
            return Err(Stop::Cancelled);
        }
        if self.held.borrow().gates == wanted.gates {
            return Ok(());
        }
        self.release();
        self.batch
            .limits
            .borrow_mut()
            .request(self.lane, self.progress(), &self.reporter, &wanted);
        self.batch.gates_changed.notify_one();
        self.batch.sleep(self.lane).await?;
        self.held.replace(wanted);
        Ok(())
    }

    pub fn release(&self) -> HeldGates {
        let held = self.held.take();
        if !held.gates.is_empty() {
            self.batch.limits.borrow_mut().release(&held);
            self.batch.gates_changed.notify_one();
        }
        held
    }

    /// The delay between tries, or between items.
    pub async fn delay(&self, seconds: f64, what: &str) -> Result<(), Stop> {
        if seconds > 0.0 {
            if !self.held.borrow().kept {
                self.release();
            }
            self.reporter.wait("", what.to_owned());
            self.engine().sleep(seconds).await?;
            self.reporter.resume();
        }
        if self.batch.is_halted() {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }
}

/// A name that cannot be rendered is shown as it was written.
fn info(step: &TaskStep, eval: &Evaluator) -> Rc<TaskInfo> {
    let task = &step.task;
    let mut info = step.info.borrow_mut();
    if let Some(node) = task.name.as_ref().filter(|name| !name.is_literal()) {
        let name = match eval.name_to_show(node) {
            Ok(name) => task.titled(&name),
            Err(_) => task.title(),
        };
        if name != info.name {
            *info = Rc::new(TaskInfo {
                name,
                module: info.module.clone(),
                location: info.location.clone(),
                handler: info.handler,
            });
        }
    }
    info.clone()
}
