//! Worker tasks: detached, logged, and known only to their node.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Boxed, Job, Sim};
use crate::Effect;
use crate::error::Outcome;
use crate::world::{Caller, unix_time};

pub(crate) struct Task {
    pub upid: String,
    pub node: String,
    pub kind: &'static str,
    pub id: String,
    pub caller: Caller,
    pub pid: u64,
    pub pstart: u64,
    pub starttime: u64,
    pub began: Duration,
    pub log: RefCell<Vec<String>>,
    pub end: watch::Sender<Option<End>>,
    pub(super) warnings: Cell<u32>,
    pub(super) interrupted: watch::Sender<bool>,
    /// A fault that has yet to strike.
    pub(super) sabotage: Cell<Option<Effect>>,
    worker: OnceCell<AbortHandle>,
}

#[derive(Clone)]
pub(crate) struct End {
    pub status: String,
    pub time: u64,
    pub after: Duration,
}

impl Task {
    /// The exit status, once there is one.
    pub fn exit_status(&self) -> Option<String> {
        self.end.borrow().as_ref().map(|end| end.status.clone())
    }

    pub fn is_running(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// Waits for the end. An error is the exit status of a failed task.
    pub async fn finished(&self) -> Result<(), String> {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
        match self.exit_status().unwrap_or_default() {
            status if status == "OK" || status.starts_with("WARNINGS: ") => Ok(()),
            status => Err(status),
        }
    }

    /// SIGTERM: the worker fails at its next step, and cleans up.
    pub fn interrupt(&self) {
        self.interrupted.send_replace(true);
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.worker.get().into_iter().for_each(AbortHandle::abort);
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// Oldest first.
    pub all: Vec<Rc<Task>>,
    by_upid: HashMap<String, Rc<Task>>,
}

impl Tasks {
    pub fn find(&self, upid: &str) -> Option<Rc<Task>> {
        self.by_upid.get(upid).cloned()
    }
}

impl Sim {
    /// Starts a task on a node.
    pub fn fork(
        self: &Rc<Self>,
        (node, caller): (&str, &Caller),
        (kind, id): (&'static str, &str),
        sabotage: Option<Effect>,
        body: Box<dyn FnOnce(Job) -> Boxed<Outcome>>,
    ) -> Rc<Task> {
        let mut tasks = self.tasks.borrow_mut();
        let (began, starttime) = (self.began.elapsed(), unix_time());
        let (pid, pstart) = (
            4096 + tasks.all.len() as u64,
            250_000 + began.as_millis() as u64 / 10,
        );
        let task = Rc::new(Task {
            upid: format!(
                "UPID:{node}:{pid:08X}:{pstart:08X}:{starttime:08X}:{kind}:{id}:{caller}:"
            ),
            node: node.to_owned(),
            kind,
            id: id.to_owned(),
            caller: caller.clone(),
            pid,
            pstart,
            starttime,
            began,
            log: RefCell::default(),
            end: watch::Sender::new(None),
            warnings: Cell::new(0),
            interrupted: watch::Sender::new(false),
            sabotage: Cell::new(sabotage),
            worker: OnceCell::new(),
        });
        tasks.all.push(Rc::clone(&task));
        tasks.by_upid.insert(task.upid.clone(), Rc::clone(&task));

        let job = Job {
            sim: Rc::clone(self),
            node: node.to_owned(),
            task: Some(Rc::clone(&task)),
        };
        let worker = tokio::task::spawn_local(async move {
            job.sim.sleep(job.sim.durations.fork).await;
            body(job.clone()).await?;
            job.last_sabotage().await
        });
        task.worker.get_or_init(|| worker.abort_handle());
        let (sim, watched) = (Rc::clone(self), Rc::clone(&task));
        self.in_background(Box::pin(async move {
            sim.record_end(&watched, worker.await.ok())
        }));
        task
    }

    fn record_end(&self, task: &Task, outcome: Option<Outcome>) {
        let status = match (&outcome, task.warnings.get()) {
            (None, _) => "unexpected status".to_owned(),
            (Some(Err(failure)), _) => failure.one_line(),
            (Some(Ok(())), 0) => "OK".to_owned(),
            (Some(Ok(())), warnings) => format!("WARNINGS: {warnings}"),
        };
        let label = |outcome: Outcome| {
            if outcome.is_ok() {
                "TASK"
            } else {
                "TASK ERROR:"
            }
        };
        task.log
            .borrow_mut()
            .extend(outcome.map(|outcome| format!("{} {status}", label(outcome))));
        task.end.send_replace(Some(End {
            status,
            time: unix_time(),
            after: self.began.elapsed(),
        }));
    }
}
