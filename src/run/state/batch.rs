//! What lasts for one `serial` batch of a play: its schedule, its limits and its hosts' notifications.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};

use super::handlers::Notifications;
use super::limits::Limits;
use super::play::PlayRun;
use crate::inventory::HostId;
use crate::run::render::stop::Stop;
use crate::schedule::{Job, LaneId, StepResult, WatchId};
use crate::source::Diagnostic;
use crate::vars::{BatchVars, View, Viewpoint};

pub struct Batch {
    pub play: Rc<PlayRun>,
    pub number: usize,
    pub vars: Rc<BatchVars>,
    pub limits: RefCell<Limits>,
    pub watches: Watches,
    pub notifications: Notifications,
    /// The roles that run only once, by host slot and role. An entry is added when a task of the role has run on
    /// the host, and becomes true when the role has ended.
    pub roles: RefCell<HashMap<(usize, usize), bool>>,
    /// The slots whose failure `meta: clear_host_errors` has cleared.
    pub errors_cleared: RefCell<HashSet<usize>>,
    /// Tells the dispatcher that a running job has asked for a gate or given one back.
    pub gates_changed: Notify,
    /// Whether each step that delegates is a barrier in this batch.
    pub delegating: RefCell<HashMap<usize, bool>>,
    /// For each step, whether it makes a guest with `node: auto` for some host.
    pub placing: RefCell<HashMap<usize, bool>>,
    sleepers: RefCell<HashMap<LaneId, oneshot::Sender<()>>>,
}

/// What each `needs` waits for, by the needed node and the host pattern. That is the schedule's watch on the hosts of
/// this batch, and a needed host that failed before this batch, if there is one.
pub type Watches =
    RefCell<HashMap<(usize, Option<String>), Result<(WatchId, Option<HostId>), Diagnostic>>>;

impl Batch {
    pub fn new(play: &Rc<PlayRun>, number: usize, vars: BatchVars) -> Self {
        Self {
            limits: RefCell::new(Limits::new(play.engine.options.forks)),
            play: play.clone(),
            number,
            vars: Rc::new(vars),
            watches: Watches::default(),
            notifications: Notifications::new(play.handlers.clone()),
            roles: RefCell::default(),
            errors_cleared: RefCell::default(),
            gates_changed: Notify::new(),
            delegating: RefCell::default(),
            placing: RefCell::default(),
            sleepers: RefCell::default(),
        }
    }

    /// What the lane's host sees at the job's place, before any task's own variables.
    pub fn view(&self, job: &Job, lane: LaneId) -> View {
        let host = self.host(self.slot(lane));
        let mut view = self.play.view(Some(host));
        view.viewpoint = Some(Viewpoint {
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

    pub fn finish(&self, lane: LaneId, step_result: StepResult) {
        self.vars.schedule.borrow_mut().finish(lane, step_result);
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

    /// Wakes the lanes whose gates are free, or every waiting lane once the batch has halted.
    pub fn grant_gates(&self) {
        let mut limits = self.limits.borrow_mut();
        let lanes = if self.is_halted() {
            limits.cancel()
        } else {
            limits.grant()
        };
        for lane in lanes {
            self.wake(lane);
        }
    }

    pub fn wake(&self, lane: LaneId) {
        self.sleepers.borrow_mut().remove(&lane);
    }
}
