//! `forks`, `throttle` and `host_limit`.

use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use super::call::{Call, Turn};
use super::dispatch::Batch;
use super::evaluate::Stop;
use super::unit::Unit;
use crate::schedule::{GateId, Gates, LaneId};
use crate::source::Diagnostic;
use crate::template;

const DEFAULT_HOST_LIMIT: usize = 8;

pub struct Limits {
    gates: Gates,
    forks: GateId,
    /// By step.
    throttles: HashMap<usize, GateId>,
    hosts: HashMap<String, GateId>,
    /// Requests since the last round of grants. Those that it leaves waiting are reported.
    fresh: HashMap<LaneId, (Rc<Unit>, Vec<GateId>)>,
}

impl Limits {
    pub fn new(forks: usize) -> Self {
        let mut gates = Gates::default();
        let forks = gates.add(forks);
        Self {
            gates,
            forks,
            throttles: HashMap::new(),
            hosts: HashMap::new(),
            fresh: HashMap::new(),
        }
    }
}

/// The gates that a lane holds.
#[derive(Default)]
pub struct Held {
    gates: Vec<GateId>,
    /// As in Ansible, they are kept through delays. Otherwise a host that waits holds none.
    kept: bool,
}

impl Batch {
    pub fn grant(&self) {
        let limits = &mut *self.limits.borrow_mut();
        if self.is_halted() {
            limits.fresh.clear();
            return limits
                .gates
                .cancel()
                .into_iter()
                .for_each(|lane| self.wake(lane));
        }
        while let Some(lane) = limits.gates.grant() {
            limits.fresh.remove(&lane);
            self.wake(lane);
        }
        for (unit, gates) in std::mem::take(&mut limits.fresh).into_values() {
            // A request lists the host's gate last.
            let (limit, what) = match limits.gates.first_full(&gates) {
                Some(gate) if gate == limits.forks => ("forks", "a free fork"),
                gate if gate.as_ref() == gates.last() => {
                    ("host_limit", "other tasks on the same host")
                }
                _ => ("throttle", "other hosts to end this task"),
            };
            unit.wait(limit, what.to_owned());
        }
    }
}

impl Call {
    /// The gates of a module call. `on_host` says that it does SSH or local work.
    pub fn gates(&self, turn: &Turn, on_host: bool) -> Result<Held, Stop> {
        let throttle = turn
            .eval
            .count(&self.task.context.throttle)?
            .filter(|limit| *limit > 0);
        let machine = turn
            .delegate
            .as_ref()
            .map_or(&*self.unit.host, |delegate| &delegate.name);
        let known = self.batch.limits.borrow().hosts.get(machine).copied();
        let host_limit = if known.is_some() {
            0
        } else {
            self.host_limit(turn)?
        };
        let Limits {
            gates,
            forks,
            throttles,
            hosts,
            ..
        } = &mut *self.batch.limits.borrow_mut();
        let linear = self.batch.play.vars.play.strategy == crate::playbook::Strategy::Linear;
        let wanted = [
            throttle.map(|limit| {
                *throttles
                    .entry(self.step)
                    .or_insert_with(|| gates.add(limit))
            }),
            (linear || on_host).then_some(*forks),
            known.or_else(|| {
                Some(
                    *hosts
                        .entry(machine.to_owned())
                        .or_insert_with(|| gates.add(host_limit)),
                )
            }),
        ];
        Ok(Held {
            gates: wanted.into_iter().flatten().collect(),
            kept: linear || throttle.is_some(),
        })
    }

    /// The machine's own variable, or else the play's keyword.
    fn host_limit(&self, turn: &Turn) -> Result<usize, Stop> {
        let machine = turn.machine()?;
        let Some(value) = machine.lift(machine.view.given("host_limit"))? else {
            let keyword = turn.eval.count(&self.batch.play.vars.play.host_limit)?;
            return Ok(keyword.unwrap_or(DEFAULT_HOST_LIMIT));
        };
        let text = template::to_text(&value);
        let wrong = || {
            Diagnostic::new(format!(
                "`host_limit` must be a number above 0, but it is `{text}`"
            ))
        };
        Ok(text
            .parse()
            .ok()
            .filter(|limit| *limit > 0)
            .ok_or_else(wrong)?)
    }

    pub async fn acquire(&self, wanted: Held) -> Result<(), Stop> {
        if self.batch.is_halted() {
            return Err(Stop::Cancelled);
        }
        if self.held.borrow().gates == wanted.gates {
            return Ok(());
        }
        self.release();
        {
            let limits = &mut *self.batch.limits.borrow_mut();
            limits
                .gates
                .request(self.lane, self.progress(), wanted.gates.clone());
            limits
                .fresh
                .insert(self.lane, (self.unit.clone(), wanted.gates.clone()));
        }
        self.batch.stirred.notify_one();
        self.batch.sleep(self.lane).await?;
        self.held.replace(wanted);
        Ok(())
    }

    pub fn release(&self) -> Held {
        let held = self.held.take();
        if !held.gates.is_empty() {
            self.batch.limits.borrow_mut().gates.release(&held.gates);
            self.batch.stirred.notify_one();
        }
        held
    }

    /// The delay between tries, or between items.
    pub async fn rest(&self, seconds: f64, what: &str) -> Result<(), Stop> {
        if seconds > 0.0 {
            if !self.held.borrow().kept {
                self.release();
            }
            self.unit.wait("", what.to_owned());
            self.engine().sleep(seconds).await?;
            self.unit.resume();
        }
        if self.batch.is_halted() {
            Err(Stop::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Runs a module, lending its gates out while it only waits, as `wait_for` does for a port.
    pub async fn lending<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        while !self.held.borrow().kept {
            let until_idle = std::future::poll_fn(|context| match work.as_mut().poll(context) {
                Poll::Pending if self.unit.idle.get() => Poll::Ready(None),
                polled => polled.map(Some),
            });
            if let Some(done) = until_idle.await {
                return done;
            }
            let held = self.release();
            // Whatever the module waits for has this task's waker.
            let mut woken = false;
            std::future::poll_fn(|_| {
                if std::mem::replace(&mut woken, true) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            if self.acquire(held).await.is_err() {
                break;
            }
            self.unit.idle.set(false);
        }
        work.await
    }
}
