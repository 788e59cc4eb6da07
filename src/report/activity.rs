//! What each host is doing now, and since when. Finished work goes on to `timing`.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::timing::{Pause, Step, Timing};
use super::{Event, Finished, TaskInfo, TaskRunId, Wait};

/// Times are from the start of the run.
#[derive(Default)]
pub(super) struct Activity {
    pub running: BTreeMap<TaskRunId, Running>,
    /// Hosts that are between two tasks.
    pub held: BTreeMap<Arc<str>, (Wait, Duration)>,
    pub play: Play,
    /// The number of hosts whose tasks are being checked.
    pub checking: Option<usize>,
    pub timing: Timing,
}

#[derive(Default)]
pub(super) struct Play {
    pub hosts: usize,
    pub tasks: usize,
    pub finished: usize,
    pub done: HashSet<Arc<str>>,
    pub failed: HashSet<Arc<str>>,
    /// With its leading dot, if every host's name has it.
    domain: String,
}

impl Play {
    fn new(hosts: &[Arc<str>], tasks: usize) -> Self {
        let domain = hosts
            .first()
            .and_then(|host| host.get(host.find('.')?..))
            .filter(|domain| {
                domain.contains(char::is_alphabetic)
                    && hosts.iter().all(|host| host.ends_with(domain))
            });
        Self {
            hosts: hosts.len(),
            tasks,
            domain: domain.unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }

    pub fn short<'a>(&self, host: &'a str) -> &'a str {
        host.strip_suffix(&self.domain).unwrap_or(host)
    }
}

pub(super) struct Running {
    pub host: Arc<str>,
    pub task: Rc<TaskInfo>,
    pub start: Duration,
    pub doing: String,
    pub percent: Option<f32>,
    pub wait: Option<(Wait, Duration)>,
    pauses: Vec<Pause>,
}

impl Running {
    fn resume(&mut self, now: Duration) {
        if let Some((wait, start)) = self.wait.take() {
            self.pauses.push(Pause {
                wait,
                start,
                end: now,
            });
        }
    }
}

impl Activity {
    /// Every event but `TaskFinished`.
    pub fn note(&mut self, event: &Event, now: Duration) {
        match event {
            Event::Checking { hosts } => self.checking = Some(*hosts),
            Event::PlayStarted { hosts, tasks, .. } => {
                self.checking = None;
                self.play = Play::new(hosts, *tasks);
                self.held.clear();
            }
            Event::TaskStarted { unit, host, task } => {
                self.release(host, now);
                let host = host.clone();
                let task = task.clone();
                let doing = String::new();
                let pauses = Vec::new();
                self.running.insert(
                    *unit,
                    Running {
                        host,
                        task,
                        start: now,
                        doing,
                        percent: None,
                        wait: None,
                        pauses,
                    },
                );
            }
            Event::Progress {
                unit,
                doing,
                percent,
            } => {
                if let Some(running) = self.resumed(*unit, now) {
                    running.doing.clone_from(doing);
                    running.percent = *percent;
                }
            }
            Event::Waiting { unit, wait } => {
                let known = self
                    .running
                    .get(unit)
                    .and_then(|running| running.wait.as_ref());
                if known.is_none_or(|(known, _)| known.what != wait.what)
                    && let Some(running) = self.resumed(*unit, now)
                {
                    running.wait = Some((wait.clone(), now));
                }
            }
            Event::Resumed { unit } => {
                self.resumed(*unit, now);
            }
            Event::HostWaiting { host, wait } => {
                self.release(host, now);
                self.held.insert(host.clone(), (wait.clone(), now));
            }
            Event::HostDone { host } => {
                self.release(host, now);
                self.play.done.insert(host.clone());
            }
            _ => {}
        }
    }

    /// Returns how long the task took.
    pub fn finish(&mut self, finished: &Finished, now: Duration) -> Duration {
        self.release(&finished.host, now);
        self.play.finished += 1;
        if finished.stops_host() {
            self.play.failed.insert(finished.host.clone());
        }
        let Some(mut running) = self.running.remove(&finished.unit) else {
            return Duration::ZERO;
        };
        running.resume(now);
        let Running {
            host,
            task,
            start,
            pauses,
            ..
        } = running;
        self.timing.add_step(Step {
            host,
            task,
            status: finished.status,
            start,
            end: now,
            pauses,
        });
        now - start
    }

    fn resumed(&mut self, unit: TaskRunId, now: Duration) -> Option<&mut Running> {
        let running = self.running.get_mut(&unit)?;
        running.resume(now);
        Some(running)
    }

    fn release(&mut self, host: &Arc<str>, now: Duration) {
        if let Some((wait, start)) = self.held.remove(host) {
            self.timing.add_hold(
                host,
                Pause {
                    wait,
                    start,
                    end: now,
                },
            );
        }
    }
}
