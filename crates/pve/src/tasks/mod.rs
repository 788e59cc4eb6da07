//! Waiting for PVE tasks. All that are awaited on one node share their polls: whichever is due first lists
//! the node's tasks for the others too.

mod pace;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{Class, Client, Error, NodeName, Request, Upid, segment};

const LOG_TAIL: usize = 15;
const LOG_EVERY: Duration = Duration::from_secs(1);
/// The outcome is known by then, so the log is not worth a long wait.
const LOG_PATIENCE: Duration = Duration::from_secs(30);
/// After this many refusals in a row (a revoked token, a task that the node forgot), polling is pointless.
const REFUSALS: u32 = 6;

/// A task that succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskEnd {
    /// The log's warnings, if the task ended `WARNINGS: n`.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Watches {
    nodes: RefCell<HashMap<NodeName, Rc<Node>>>,
    /// How long each kind of task usually takes.
    usual: RefCell<HashMap<String, Duration>>,
}

#[derive(Default)]
struct Node {
    watches: RefCell<Vec<Weak<Watch>>>,
    polling: Mutex<()>,
}

struct Watch {
    upid: Upid,
    began: Instant,
    /// Its age when it was last asked about.
    polled: Cell<Duration>,
    /// Its age when it was last seen running.
    running: Cell<Duration>,
    /// The listing failed it, so it is asked about by itself from now on.
    alone: Cell<bool>,
    exit: RefCell<Option<String>>,
    ended: Notify,
    last_failure: RefCell<Option<Error>>,
}

impl Watch {
    fn saw(&self, exit: Option<&str>, asked: Instant) {
        let age = asked.saturating_duration_since(self.began);
        self.polled.set(age);
        self.last_failure.take();
        match exit {
            Some(exit) => {
                self.exit.replace(Some(exit.to_owned()));
                self.ended.notify_one();
            }
            None => self.running.set(age),
        }
    }

    fn unfinished(&self) -> Error {
        Error::unfinished(
            &self.upid,
            self.began.elapsed(),
            self.last_failure.borrow().as_ref(),
        )
    }
}

fn task_path(upid: &Upid, leaf: &str) -> String {
    format!(
        "/nodes/{}/tasks/{}/{leaf}",
        upid.node(),
        segment(upid.as_str())
    )
}

impl Client {
    /// Waits for a task to end. A failed poll is not a failed task: polling goes on until the deadline, or until
    /// polls have failed for `silence` on end, and that error is [`Class::Unknown`]. `on_log` gets the log lines of
    /// a task that runs for over a second. Tasks of one type and `workload` are expected to take equally long.
    pub async fn wait_task(
        &self,
        upid: &Upid,
        workload: &str,
        deadline: Instant,
        silence: Duration,
        on_log: Option<&dyn Fn(&str)>,
    ) -> Result<TaskEnd, Error> {
        let watch = Rc::new(Watch {
            upid: upid.clone(),
            began: Instant::now(),
            polled: Cell::default(),
            running: Cell::default(),
            alone: Cell::new(false),
            exit: RefCell::default(),
            ended: Notify::new(),
            last_failure: RefCell::default(),
        });
        let exit = tokio::select! {
            exit = timeout_at(deadline, self.exit_status(&watch, workload, silence)) => exit.map_err(|_| watch.unfinished())??,
            never = self.follow_log(upid, on_log) => match never {},
        };
        drop(watch);
        if exit == "OK" {
            return Ok(TaskEnd::default());
        }
        let log = timeout(LOG_PATIENCE, self.task_log(upid))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        if exit
            .strip_prefix("WARNINGS: ")
            .is_some_and(|count| count.parse::<u32>().is_ok())
        {
            let warnings: Vec<_> = log
                .iter()
                .filter_map(|line| line.strip_prefix("WARN: "))
                .map(Into::into)
                .collect();
            let unexplained = || vec![format!("{upid} ended with {exit}")];
            return Ok(TaskEnd {
                warnings: if warnings.is_empty() {
                    unexplained()
                } else {
                    warnings
                },
            });
        }
        let skipped = log.len().saturating_sub(LOG_TAIL);
        Err(Error::task_failed(
            upid,
            &exit,
            log.into_iter().skip(skipped).collect(),
        ))
    }

    /// A task's whole log.
    async fn task_log(&self, upid: &Upid) -> Result<Vec<String>, Error> {
        Ok(log_lines(
            &self
                .read(&Request::get(task_path(upid, "log")).param("limit", 0))
                .await?,
        ))
    }

    async fn follow_log(
        &self,
        upid: &Upid,
        on_log: Option<&dyn Fn(&str)>,
    ) -> std::convert::Infallible {
        let Some(on_log) = on_log else {
            return std::future::pending().await;
        };
        let (began, mut seen) = (Instant::now(), 0);
        loop {
            sleep((began.elapsed() / 20).clamp(LOG_EVERY, LOG_EVERY * 5)).await;
            let request = Request::get(task_path(upid, "log"))
                .param("start", seen)
                .param("limit", 5000);
            for line in log_lines(&self.send(&request).await.unwrap_or_default()) {
                seen += 1;
                on_log(&line);
            }
        }
    }

    async fn exit_status(
        &self,
        watch: &Rc<Watch>,
        workload: &str,
        silence: Duration,
    ) -> Result<String, Error> {
        let Watches { nodes, usual } = self.watches();
        let node = Rc::clone(
            nodes
                .borrow_mut()
                .entry(watch.upid.node().clone())
                .or_default(),
        );
        node.watches.borrow_mut().push(Rc::downgrade(watch));
        let kind = format!("{} {workload}", watch.upid.kind());
        let expected = usual.borrow().get(&kind).copied();
        let (mut failures, mut refusals) = (0, 0);
        loop {
            if let Some(exit) = watch.exit.take() {
                let late = expected.is_some_and(|expected| watch.running.get() >= expected);
                usual
                    .borrow_mut()
                    .insert(kind, pace::learn(expected, watch.polled.get(), late));
                return Ok(exit);
            }
            let polled = watch.polled.get();
            let turn = async {
                sleep_until(watch.began + pace::next_poll(polled, expected, failures)).await;
                node.polling.lock().await
            };
            let _turn = tokio::select! {
                biased;
                () = watch.ended.notified() => continue,
                turn = turn => turn,
            };
            if watch.polled.get() != polled {
                continue;
            }
            match self.poll(&node, watch).await {
                Ok(()) => (failures, refusals) = (0, 0),
                Err(error) => {
                    failures += 1;
                    refusals = if error.class() == Class::Rejected {
                        refusals + 1
                    } else {
                        0
                    };
                    watch.polled.set(watch.began.elapsed());
                    watch.last_failure.replace(Some(error));
                    let unheard = watch.polled.get().saturating_sub(watch.running.get());
                    if refusals == REFUSALS || (failures > 1 && unheard >= silence) {
                        return Err(watch.unfinished());
                    }
                }
            }
        }
    }

    async fn poll(&self, node: &Node, watch: &Watch) -> Result<(), Error> {
        node.watches
            .borrow_mut()
            .retain(|other| other.strong_count() > 0);
        let mut together: Vec<_> = node
            .watches
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        together.retain(|other| !other.alone.get() && other.exit.borrow().is_none());
        if !watch.alone.get() && together.len() > 1 {
            match self.poll_together(watch.upid.node(), &together).await {
                Err(error) if error.class() == Class::Rejected => watch.alone.set(true),
                Ok(()) if watch.alone.get() => {}
                result => return result,
            }
        }
        let asked = Instant::now();
        let reply = self
            .send(&Request::get(task_path(&watch.upid, "status")))
            .await?;
        match (text_at(&reply, "status"), text_at(&reply, "exitstatus")) {
            (Some("running"), _) => watch.saw(None, asked),
            (Some("stopped"), Some(exit)) => watch.saw(Some(exit), asked),
            _ => {
                return Err(Error::unexpected(
                    "a task's status",
                    "it is neither running nor ended",
                ));
            }
        }
        Ok(())
    }

    async fn poll_together(&self, node: &NodeName, watches: &[Rc<Watch>]) -> Result<(), Error> {
        let since = watches
            .iter()
            .map(|watch| watch.upid.started())
            .min()
            .unwrap_or_default();
        let request = Request::get(format!("/nodes/{node}/tasks"))
            .param("source", "all")
            .param("since", since)
            .param("limit", 50 + 2 * watches.len());
        let asked = Instant::now();
        let reply = self.send(&request).await?;
        let tasks = reply.as_array().into_iter().flatten();
        let listed: HashMap<_, _> = tasks
            .filter_map(|task| Some((text_at(task, "upid")?, task)))
            .collect();
        for watch in watches {
            match listed
                .get(watch.upid.as_str())
                .map(|task| text_at(task, "status"))
            {
                Some(None | Some("RUNNING" | "running")) => watch.saw(None, asked),
                Some(exit) => watch.saw(exit, asked),
                None => watch.alone.set(true),
            }
        }
        Ok(())
    }
}

fn text_at<'a>(reply: &'a Value, key: &str) -> Option<&'a str> {
    reply.get(key)?.as_str()
}

/// PVE makes up the line `no content` when it has none to give.
fn log_lines(reply: &Value) -> Vec<String> {
    let lines = reply
        .as_array()
        .into_iter()
        .flatten()
        .map(|line| text_at(line, "t").unwrap_or_default());
    let lines: Vec<_> = lines.map(str::to_owned).collect();
    if lines == ["no content"] {
        Vec::new()
    } else {
        lines
    }
}
