//! Runs one batch: each job that the schedule hands out becomes a future.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use super::call::Call;
use super::evaluate::{Eval, Stop};
use super::handlers::{Notifications, Notified};
use super::limits::Limits;
use super::needs::Watches;
use super::play::PlayRun;
use super::program::{Op, Prepared, Purpose, is_always_once};
use crate::config::Gathering;
use crate::inventory::HostId;
use crate::playbook;
use crate::report::{self, Wait};
use crate::schedule::{Event, Job, LaneId, Pace, Part, Verdict};
use crate::vars::{BatchVars, Vantage, View};

/// Steps that end at once never yield, so after this many the runtime gets a turn for I/O and signals.
const STEPS_PER_TURN: usize = 512;

pub struct Batch {
    pub play: Rc<PlayRun>,
    pub number: usize,
    pub vars: Rc<BatchVars>,
    pub limits: RefCell<Limits>,
    pub watches: Watches,
    pub notifications: RefCell<HashMap<usize, Notifications>>,
    /// For a slot and a role that runs once: present when a task of it has run, true when it has ended.
    pub roles: RefCell<HashMap<(usize, usize), bool>>,
    /// The slots whose failure `meta: clear_host_errors` has cleared.
    pub forgiven: RefCell<HashSet<usize>>,
    /// Tells the dispatcher that a running job has asked for a gate or given one back.
    pub stirred: Notify,
    /// Whether each step that delegates is a barrier in this batch.
    delegating: RefCell<HashMap<usize, bool>>,
    sleepers: RefCell<HashMap<LaneId, oneshot::Sender<()>>>,
}

impl Batch {
    pub fn new(play: &Rc<PlayRun>, number: usize, vars: BatchVars) -> Self {
        Self {
            limits: RefCell::new(Limits::new(play.engine.options.forks)),
            play: play.clone(),
            number,
            vars: Rc::new(vars),
            watches: Watches::default(),
            notifications: RefCell::default(),
            roles: RefCell::default(),
            forgiven: RefCell::default(),
            stirred: Notify::new(),
            delegating: RefCell::default(),
            sleepers: RefCell::default(),
        }
    }

    pub async fn run(self: &Rc<Self>) {
        let engine = &self.play.engine;
        let mut running = JoinSet::new();
        let mut steps = 0;
        loop {
            if engine.is_interrupted() {
                self.halt();
            }
            let event = self.vars.schedule.borrow_mut().next_event();
            if let Some(event) = event {
                self.handle(event, &mut running);
                steps += 1;
                if steps % STEPS_PER_TURN == 0 {
                    tokio::task::yield_now().await;
                }
                continue;
            }
            self.grant();
            if running.is_empty() {
                return;
            }
            tokio::select! {
                Some(ended) = running.join_next() => {
                    if let Err(Ok(panic)) = ended.map_err(tokio::task::JoinError::try_into_panic) {
                        std::panic::resume_unwind(panic);
                    }
                }
                () = self.stirred.notified() => {}
                _ = engine.unless_interrupted(std::future::pending::<()>()), if !self.is_halted() => {}
            }
        }
    }

    fn handle(self: &Rc<Self>, event: Event, running: &mut JoinSet<()>) {
        let sink = &self.play.engine.sink;
        match event {
            Event::Run(job) => self.start(job, running),
            Event::Wake(lane) => self.wake(lane),
            Event::Blocked { host, node, by } => self.report_blocked(host, node, by),
            Event::Done { host } => sink.emit(report::Event::HostDone {
                host: self.name(host),
            }),
            Event::Held { .. } if self.vars.lockstep => {}
            Event::Held { host, task } => {
                if let Op::Task(prepared) = self.play.program.op(task) {
                    let what =
                        format!("the other hosts to reach `{}`", prepared.info.borrow().name);
                    sink.emit(report::Event::HostWaiting {
                        host: self.name(host),
                        wait: Wait {
                            limit: "barrier",
                            what,
                        },
                    });
                }
            }
        }
    }

    fn start(self: &Rc<Self>, job: Job, running: &mut JoinSet<()>) {
        let (lane, slot) = (job.lane, self.slot(job.lane));
        match self.play.program.op(job.task) {
            Op::Task(prepared) => self.start_task(job, &prepared, running),
            Op::Needs(item) => launch(self.clone().await_needs(job, item), running),
            Op::Flush => self.finish(lane, self.flush(slot)),
            Op::Role {
                once: Some(once), ..
            } if self.roles.borrow().get(&(slot, once)) == Some(&true) => {
                self.finish(lane, Verdict::Done);
            }
            Op::Role { body, .. } => {
                let tag = self.vars.schedule.borrow().tag(lane);
                self.finish(
                    lane,
                    Verdict::Enter(vec![Part {
                        key: "".into(),
                        fragment: body,
                        tag,
                        is_scope: true,
                    }]),
                );
            }
            Op::RoleDone(once) => {
                self.roles
                    .borrow_mut()
                    .entry((slot, once))
                    .and_modify(|ended| *ended = true);
                self.finish(lane, Verdict::Done);
            }
        }
    }

    fn start_task(self: &Rc<Self>, job: Job, prepared: &Rc<Prepared>, running: &mut JoinSet<()>) {
        let task = &prepared.task;
        if job.pace == Pace::Free
            && task.context.delegate_to.is_some()
            && self.delegates_within(&job, task)
        {
            return self.finish(job.lane, Verdict::Regroup(Pace::Together));
        }
        let lanes = std::iter::once(job.lane).chain(job.others.iter().copied());
        let mut due = lanes.filter_map(|lane| {
            let due = self.due(&job, lane, prepared);
            if due.is_none() {
                self.finish(lane, Verdict::Done);
            }
            Some((lane, due?))
        });
        while let Some((lane, notified)) = due.next() {
            let mut call = Call::new(self, &job, lane, prepared, notified);
            // A `run_once` that cannot be rendered counts as set, so that the task fails once.
            if job.pace == Pace::Once
                && (is_always_once(&task.action)
                    || !matches!(
                        call.eval.flag(&task.context.run_once),
                        Ok(Some(false) | None)
                    ))
            {
                call.followers = Some(due.by_ref().map(|(lane, _)| lane).collect());
            }
            launch(call.run(), running);
        }
    }

    /// `None` if the lane passes the step without a word.
    fn due(&self, job: &Job, lane: LaneId, prepared: &Prepared) -> Option<Notified> {
        let slot = self.slot(lane);
        let runs = match prepared.purpose {
            Purpose::Handler(number) => return self.take_due(slot, number),
            Purpose::Task | Purpose::InHandler => true,
            Purpose::Gather => {
                let engine = &self.play.engine;
                let asked = Eval::new(self.view(job, lane)).flag(&self.play.vars.play.gather_facts);
                match (asked, engine.options.gathering) {
                    (Ok(Some(false)), _) => false,
                    (_, Gathering::Smart) => !engine
                        .vars
                        .write(self.host(slot), |written| written.gathered),
                    _ => true,
                }
            }
        };
        runs.then_some(Notified::Surely)
    }

    /// Whether a host may delegate this step to another of the batch. What cannot be known yet counts as yes.
    fn delegates_within(&self, job: &Job, task: &playbook::Task) -> bool {
        if let Some(known) = self.delegating.borrow().get(&job.task) {
            return *known;
        }
        let mut view = self.view(job, job.lane).of_task(task);
        view.vantage = None;
        let within = self.vars.hosts.len() > 1
            && self.vars.hosts.iter().any(|&host| {
                view.host = Some(host);
                match Eval::new(view.clone()).optional_text(&task.context.delegate_to) {
                    Ok(name) => name
                        .and_then(|name| view.run.inventory.borrow().find(&name))
                        .is_some_and(|delegate| {
                            delegate != host && self.vars.slot(delegate).is_some()
                        }),
                    Err(_) => true,
                }
            });
        self.delegating.borrow_mut().insert(job.task, within);
        within
    }

    /// What the lane's host sees at the job's place, before any task's own variables.
    pub fn view(&self, job: &Job, lane: LaneId) -> View {
        let host = self.host(self.slot(lane));
        let mut view = self.play.view(Some(host));
        view.vantage = Some(Vantage {
            batch: self.vars.clone(),
            place: job.place.clone(),
            viewer: host,
        });
        view.locals = self
            .vars
            .schedule
            .borrow()
            .tag(lane)
            .map(|tag| self.play.locals.borrow()[tag].clone());
        view
    }

    pub fn slot(&self, lane: LaneId) -> usize {
        self.vars.schedule.borrow().host(lane)
    }

    pub fn host(&self, slot: usize) -> HostId {
        self.vars.hosts[slot]
    }

    pub fn name(&self, slot: usize) -> Arc<str> {
        self.play.engine.vars.name(self.host(slot))
    }

    pub fn finish(&self, lane: LaneId, verdict: Verdict) {
        self.vars.schedule.borrow_mut().finish(lane, verdict);
    }

    pub fn is_halted(&self) -> bool {
        self.vars.schedule.borrow().is_halted()
    }

    /// Starts nothing more. Jobs that wait are cancelled, and those at work are left to end.
    pub fn halt(&self) {
        if !self.is_halted() {
            self.vars.schedule.borrow_mut().halt();
        }
    }

    /// Sleeps until the schedule wakes the lane or its gates are granted.
    pub async fn sleep(&self, lane: LaneId) -> Result<(), Stop> {
        let (wake, woken) = oneshot::channel();
        self.sleepers.borrow_mut().insert(lane, wake);
        drop(woken.await);
        if self.is_halted() {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }

    pub fn wake(&self, lane: LaneId) {
        self.sleepers.borrow_mut().remove(&lane);
    }
}

/// Most steps end at their first poll, and never become a task of the runtime.
fn launch(work: impl Future<Output = ()> + 'static, running: &mut JoinSet<()>) {
    let mut work = Box::pin(work);
    if work
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
    {
        running.spawn_local(work);
    }
}
