//! One task on one host: its condition, its action, and the tries until it holds.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use pvbook_converge::{Json, Mode};

use super::dispatch::Batch;
use super::engine::Engine;
use super::evaluate::{Eval, Stop};
use super::handlers::Notified;
use super::limits::Held;
use super::outcome::Outcome;
use super::program::Prepared;
use super::unit::Unit;
use super::unknown::mark_unknown;
use super::written_id::GuestArguments;
use crate::inventory::HostId;
use crate::playbook::{Action, Task};
use crate::report::{Event, Status, TaskInfo};
use crate::schedule::{Job, LaneId, Place};
use crate::secrets::TaskSecrets;
use crate::template::{self, Var};
use crate::vars::{Level, Written};

const DEFAULT_RETRIES: usize = 3;
const DEFAULT_DELAY: f64 = 5.0;

/// An expression that reads one peer after another starts again at each. Past this many, it waits for all.
const PEERS_AWAITED_SINGLY: usize = 32;

pub struct Call {
    pub batch: Rc<Batch>,
    pub task: Arc<Task>,
    pub id: u64,
    pub step: usize,
    pub place: Rc<Place>,
    pub lane: LaneId,
    pub slot: usize,
    pub host: HostId,
    /// The other lanes at a task that runs once.
    pub followers: Option<Vec<LaneId>>,
    pub eval: Eval,
    pub unit: Rc<Unit>,
    /// What the task has written so far. Later items see it; other tasks do once it has succeeded.
    pub pending: Rc<RefCell<Written>>,
    /// The same for `delegate_facts`.
    pub delegated: RefCell<Vec<(HostId, Written)>>,
    pub held: RefCell<Held>,
    notified: Notified,
}

#[derive(Clone)]
pub struct Delegate {
    pub name: String,
    /// Absent if it is in no inventory.
    pub host: Option<HostId>,
}

/// The task's keywords as they are for one item of its loop.
#[derive(Clone)]
pub struct Turn {
    pub eval: Eval,
    pub delegate: Option<Delegate>,
    /// Set by `delegate_facts`.
    pub facts_to: Option<HostId>,
    pub guest: GuestArguments,
}

impl Turn {
    pub fn new(task: &Task, eval: &Eval) -> Result<Self, Stop> {
        let delegate = eval.optional_text(&task.context.delegate_to)?.map(|name| {
            let host = eval.view.run.inventory.borrow().find(&name);
            Delegate { name, host }
        });
        let mut facts_to = None;
        if let Some(Delegate { name, host }) = &delegate
            && eval.flag(&task.context.delegate_facts)? == Some(true)
        {
            let unknown = || {
                Stop::failed(format!(
                    "`delegate_facts` cannot keep facts for `{name}`, which is in no inventory"
                ))
            };
            facts_to = Some(host.ok_or_else(unknown)?);
        }
        Ok(Self {
            eval: eval.clone(),
            delegate,
            facts_to,
            guest: GuestArguments::of(task),
        })
    }

    /// The variables of the machine that the task runs on.
    pub fn machine(&self) -> Result<Eval, Stop> {
        match &self.delegate {
            Some(delegate) => Ok(Eval::new(self.eval.view.on(delegate.host)?)),
            None => Ok(self.eval.clone()),
        }
    }
}

impl Call {
    pub fn new(
        batch: &Rc<Batch>,
        job: &Job,
        lane: LaneId,
        prepared: &Prepared,
        notified: Notified,
    ) -> Self {
        let (task, slot, engine) = (&prepared.task, batch.slot(lane), &batch.play.engine);
        let pending = Rc::new(RefCell::default());
        let mut view = batch.view(job, lane).of_task(task);
        view.pending = Some(pending.clone());
        let eval = Eval::new(view);
        let secrets = Rc::new(TaskSecrets::new(engine.vars.forecasting));
        let unit = Unit::new(
            &engine.sink,
            engine.next_number(),
            batch.name(slot),
            info(prepared, &eval),
            secrets,
        );
        // Until the keyword has been rendered, a failure must take it as set.
        unit.secrets
            .no_log
            .set(engine.options.no_log || super::program::may_be_true(&task.context.no_log));
        Self {
            batch: batch.clone(),
            task: task.clone(),
            id: prepared.id,
            step: job.task,
            place: job.place.clone(),
            lane,
            slot,
            host: batch.host(slot),
            followers: None,
            eval,
            unit: Rc::new(unit),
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

    pub fn run(self) -> impl Future<Output = ()> {
        self.unit.secrets.clone().guard(async move {
            let outcome = match &self.task.looping {
                Some(looping) => Box::pin(self.run_loop(looping)).await,
                None => self.run_item(&self.eval).await,
            };
            self.release();
            self.finish(outcome);
        })
    }

    /// Evaluates something, first waiting for each peer that it turns out to read.
    pub async fn settled<T>(&self, evaluate: impl Fn() -> Result<T, Stop>) -> Result<T, Stop> {
        let mut awaited = 0;
        loop {
            match self.unit.secrets.collect(&evaluate) {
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
                self.unit.wait(
                    "hostvars",
                    format!("{} to reach this task", self.batch.name(peer)),
                );
                self.batch.sleep(self.lane).await?;
                self.unit.resume();
            }
        }
        if self.batch.is_halted() {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }

    /// The whole task if it has no loop, or else one item.
    pub async fn run_item(&self, eval: &Eval) -> Outcome {
        let mut outcome = match self.settled(|| self.begin(eval)).await {
            Ok(Ok(turn)) => {
                let mut outcome = self.try_until(&turn).await;
                outcome.delegated_to = turn.delegate.map(|delegate| delegate.name);
                outcome
            }
            Ok(Err(skipped)) => return skipped,
            Err(stop) => self.stopped(stop, eval),
        };
        if let Err(stop) = self.follow_up(eval, &mut outcome).await {
            outcome.stop(stop, &self.task.span);
        }
        outcome
    }

    /// The inner error is the outcome of a task that is skipped.
    fn begin(&self, eval: &Eval) -> Result<Result<Turn, Outcome>, Stop> {
        let context = &self.task.context;
        if self.task.looping.is_none()
            && let Ok(Some(no_log)) = eval.flag(&context.no_log)
        {
            self.unit.secrets.no_log.set(no_log);
        }
        if let Some(condition) = eval.first_false(&context.when)? {
            return Ok(Err(Outcome::skipped(condition)));
        }
        if self.notified == Notified::Perhaps {
            return Err(Stop::Undetermined(
                "the task that notifies it is undetermined".into(),
            ));
        }
        // These are read again where an error could no longer be reported.
        for flag in [
            &context.no_log,
            &context.run_once,
            &context.any_errors_fatal,
        ] {
            eval.flag(flag)?;
        }
        let turn = Turn::new(&self.task, eval)?;
        turn.machine()?;
        Ok(Ok(turn))
    }

    pub fn stopped(&self, stop: Stop, eval: &Eval) -> Outcome {
        if matches!(stop, Stop::Undetermined(_)) {
            mark_unknown(&self.task, &mut self.pending.borrow_mut());
            self.pass_over(eval);
        }
        let stop = match stop {
            Stop::Undefined(problem) => Stop::Undefined(self.hint_at_race(problem)),
            other => other,
        };
        Outcome::stopped(stop, &self.task.span)
    }

    async fn try_until(&self, turn: &Turn) -> Outcome {
        let (task, eval) = (&self.task, &turn.eval);
        let limits = || {
            let retries = eval
                .count(&task.retries)?
                .or((!task.until.is_empty()).then_some(DEFAULT_RETRIES));
            Ok((
                retries.unwrap_or(0),
                eval.number(&task.delay)?.unwrap_or(DEFAULT_DELAY),
            ))
        };
        let (retries, delay) = match self.settled(limits).await {
            Ok(limits) => limits,
            Err(stop) => return self.stopped(stop, eval),
        };
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut outcome = self
                .act(turn)
                .await
                .unwrap_or_else(|stop| self.stopped(stop, eval));
            if outcome.cancelled
                || outcome.diagnostic.is_some()
                || outcome.is("undetermined")
                || outcome.is("unreachable")
            {
                return outcome;
            }
            if retries > 0 {
                outcome.set("attempts", attempt);
            }
            let again = match self.judge(eval, &mut outcome, retries > 0).await {
                Ok(true) => return outcome,
                Ok(false) if self.engine().options.mode == Mode::Plan => Err(Stop::Undetermined(
                    "`until` does not hold yet, and a plan does not wait".into(),
                )),
                Ok(false) if attempt > retries => {
                    outcome.set("attempts", retries);
                    outcome.set("failed", true);
                    outcome.result.entry("msg").or_insert_with(|| {
                        format!("`until` did not hold in {attempt} tries").into()
                    });
                    return outcome;
                }
                Ok(false) => Box::pin(self.await_retry(attempt, retries, delay)).await,
                Err(stop) => Err(stop),
            };
            if let Err(stop) = again {
                outcome.stop(stop, &task.span);
                return outcome;
            }
        }
    }

    async fn await_retry(&self, attempt: usize, retries: usize, delay: f64) -> Result<(), Stop> {
        let (host, task) = (self.unit.host.clone(), self.unit.info.clone());
        self.engine().sink.emit(Event::Retrying {
            host,
            task,
            attempt: attempt as u64,
            attempts: (retries as u64).saturating_add(1),
        });
        // With no delay, a built-in would never let a signal in.
        tokio::task::yield_now().await;
        self.rest(if delay < 0.0 { 1.0 } else { delay }, "the next try")
            .await
    }

    async fn act(&self, turn: &Turn) -> Result<Outcome, Stop> {
        let mut outcome = match &self.task.action {
            Action::Builtin(spec, args) => self.builtin(spec, args, turn).await?,
            Action::Module(_, args) | Action::External(_, args) => {
                Box::pin(self.module(args, turn)).await?
            }
            Action::Include(include) => self.settled(|| self.include(include, turn)).await?,
            Action::Meta(meta) => Box::pin(self.meta(*meta, turn)).await?,
            Action::CheckArguments(spec) => {
                self.settled(|| {
                    super::builtin::check_arguments(spec, Default::default(), &turn.eval)
                })
                .await?
            }
        };
        for flag in ["failed", "changed"] {
            if !outcome.result.contains_key(flag) && !outcome.is("unreachable") {
                outcome.set(flag, false);
            }
        }
        Ok(outcome)
    }

    /// Applies `changed_when` and `failed_when`, and says whether the tries are over.
    async fn judge(
        &self,
        eval: &Eval,
        outcome: &mut Outcome,
        retrying: bool,
    ) -> Result<bool, Stop> {
        let task = &self.task;
        if !task.changed_when.is_empty() && !outcome.is("skipped") {
            self.register(outcome);
            let changed = self.settled(|| eval.holds(&task.changed_when)).await?;
            outcome.set("changed", changed);
        }
        if !task.failed_when.is_empty() && !outcome.is("skipped") {
            self.register(outcome);
            let failed = self.settled(|| eval.holds(&task.failed_when)).await?;
            outcome.set("failed", failed);
            outcome.set("failed_when_result", failed);
        }
        // A command that check mode skips has no output to wait for.
        if !retrying || outcome.is("skipped") {
            return Ok(true);
        }
        if task.until.is_empty() {
            return Ok(!outcome.is("failed"));
        }
        self.register(outcome);
        self.settled(|| eval.holds(&task.until)).await
    }

    /// Renders the keywords that depend on how the item ended.
    pub async fn follow_up(&self, eval: &Eval, outcome: &mut Outcome) -> Result<(), Stop> {
        let context = &self.task.context;
        let ignoring = match outcome.status() {
            Status::Failed => &context.ignore_errors,
            Status::Unreachable => &context.ignore_unreachable,
            _ if context.notify.is_empty() => return Ok(()),
            status => {
                self.register(outcome);
                let render = || {
                    context
                        .notify
                        .iter()
                        .map(|node| eval.texts(node))
                        .collect::<Result<Vec<_>, _>>()
                };
                let notify = self.settled(render).await?.concat();
                if status == Status::Changed {
                    notify
                        .iter()
                        .try_for_each(|name| self.batch.play.program.check_notification(name))?;
                }
                outcome.notify = notify;
                return Ok(());
            }
        };
        outcome.ignored = self.settled(|| eval.flag(ignoring)).await? == Some(true);
        Ok(())
    }

    /// Lets the task's own conditions, and its later items, see a result.
    pub fn register(&self, outcome: &Outcome) {
        if let Some(name) = &self.task.register {
            let fields = || {
                outcome
                    .result
                    .iter()
                    .map(|(key, value)| (key.as_str(), template::from_json(value)))
            };
            let value = (!outcome.is("undetermined"))
                .then(|| self.kept(template::Value::from_pairs(fields())));
            self.pending
                .borrow_mut()
                .set(Level::Set, name.clone(), value);
        }
    }

    /// A value for later tasks, which remembers the parts that came from a secret.
    pub fn kept(&self, value: template::Value) -> Var {
        Var::kept(value, &self.unit.secrets)
    }

    /// Writes a variable on the task's host, or with `delegate_facts` on the delegate.
    pub fn write(&self, turn: &Turn, level: Level, name: Arc<str>, value: Option<Var>) {
        let Some(host) = turn.facts_to else {
            return self.pending.borrow_mut().set(level, name, value);
        };
        let mut delegated = self.delegated.borrow_mut();
        if delegated.last().is_none_or(|(last, _)| *last != host) {
            delegated.push((host, Written::default()));
        }
        if let Some((_, written)) = delegated.last_mut() {
            written.set(level, name, value);
        }
    }

    pub fn censored(&self, result: pvbook_converge::Map) -> Json {
        if !self.unit.secrets.no_log.get() {
            let mut result = Json::Object(result);
            self.unit.secrets.mask_json(&mut result);
            return result;
        }
        serde_json::json!({"censored": "the result is hidden by `no_log`", "changed": result.get("changed")})
    }
}

/// A name that cannot be rendered is shown as it was written.
fn info(prepared: &Prepared, eval: &Eval) -> Rc<TaskInfo> {
    let task = &prepared.task;
    let mut info = prepared.info.borrow_mut();
    if let Some(node) = task.name.as_ref().filter(|name| !name.is_literal()) {
        let name = eval
            .name_to_show(node)
            .map_or_else(|_| task.title(), |name| task.titled(&name));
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
