//! Tells the reporters what one task on one host is doing.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use pvbook_converge::Progress;

use crate::report::{Event, Sink, TaskInfo, TaskRunId, Wait};
use crate::secrets::TaskSecrets;

pub struct TaskReporter {
    pub id: TaskRunId,
    pub host: Arc<str>,
    pub info: Rc<TaskInfo>,
    pub secrets: Rc<TaskSecrets>,
    /// The module has said that it only waits.
    pub idle: Cell<bool>,
    sink: Sink,
    started: Cell<bool>,
}

impl TaskReporter {
    pub fn new(
        sink: &Sink,
        id: u64,
        host: Arc<str>,
        info: Rc<TaskInfo>,
        secrets: Rc<TaskSecrets>,
    ) -> Self {
        let [idle, started] = [false; 2].map(Cell::new);
        Self {
            id: TaskRunId(id),
            host,
            info,
            secrets,
            idle,
            sink: sink.clone(),
            started,
        }
    }

    /// Only a task that takes time is announced.
    pub fn start(&self) {
        if !self.started.replace(true) {
            self.sink.emit(Event::TaskStarted {
                unit: self.id,
                host: self.host.clone(),
                task: self.info.clone(),
            });
        }
    }

    pub fn wait(&self, limit: &'static str, what: String) {
        self.start();
        self.sink.emit(Event::Waiting {
            unit: self.id,
            wait: Wait { limit, what },
        });
    }

    pub fn resume(&self) {
        self.sink.emit(Event::Resumed { unit: self.id });
    }

    /// A module's own words may hold its arguments, so `no_log` drops them.
    pub fn progress(&self, progress: Progress) {
        let or = |what: String, plain: &str| {
            if self.secrets.no_log.get() {
                plain.to_owned()
            } else {
                self.secrets.mask(&what)
            }
        };
        self.idle.set(matches!(progress, Progress::Waiting { .. }));
        match progress {
            Progress::Waiting { what, limit } => {
                self.wait(limit.unwrap_or_default(), or(what, "its turn"))
            }
            Progress::Working { what, percent } => {
                self.sink.emit(Event::Progress {
                    unit: self.id,
                    doing: or(what, "working"),
                    percent,
                });
            }
        }
    }
}
