//! The running simulation: the world, and everything about it that takes time.
//!
//! It all lives on one thread. Nothing polls, so an idle simulator uses no CPU.

mod job;
mod locks;
mod tasks;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::HashMap;
use std::pin::Pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, Semaphore, watch};

pub(crate) use job::Job;
pub(crate) use locks::{Held, Lock};
pub(crate) use tasks::{Task, Tasks};

use crate::api::Table;
use crate::control::Journal;
use crate::fault::Rules;
use crate::world::{Files, World};
use crate::{Durations, Options, Version};

pub(crate) type Boxed<T> = Pin<Box<dyn Future<Output = T>>>;

/// Each daemon's worker processes.
const WORKERS: usize = 3;

pub(crate) struct Sim {
    world: RefCell<World>,
    pub files: Files,
    pub routes: Table,
    pub version: Version,
    pub durations: Durations,
    pub daemons: HashMap<String, Daemon>,
    pub tasks: RefCell<Tasks>,
    pub faults: RefCell<Rules>,
    pub journal: RefCell<Journal>,
    pub began: Instant,
    locks: locks::Table,
    scale: Cell<f64>,
    /// Wakes every sleeper when the simulation is told to finish at once.
    hurried: Notify,
    /// Requests, tasks and delayed work that are under way.
    busy: watch::Sender<usize>,
    /// Wakes the locks that the controller holds.
    pub let_go: Notify,
}

/// One node's API daemons.
pub(crate) struct Daemon {
    pub workers: Semaphore,
    pub up: watch::Sender<bool>,
    pub fingerprint: String,
}

impl Daemon {
    /// Ends when the daemons are down.
    pub async fn gone(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.up.subscribe().wait_for(|up| !up).await;
    }
}

/// Keeps the simulator from counting as idle.
pub(crate) struct Busy(Rc<Sim>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.busy.send_modify(|count| *count -= 1);
    }
}

impl Sim {
    pub fn new(
        world: World,
        files: Files,
        options: &Options,
        fingerprints: Vec<(String, String)>,
    ) -> Rc<Self> {
        let daemons = fingerprints.into_iter().map(|(node, fingerprint)| {
            let (workers, up) = (
                Semaphore::new(WORKERS),
                watch::Sender::new(world.is_online(&node)),
            );
            (
                node,
                Daemon {
                    workers,
                    up,
                    fingerprint,
                },
            )
        });
        let mut faults = Rules::new(options.seed);
        for fault in options.cluster.faults.iter().chain(&options.faults) {
            faults.add(fault.clone());
        }
        Rc::new(Self {
            files,
            routes: Table::new(world.version),
            version: world.version,
            durations: world.durations,
            daemons: daemons.collect(),
            world: RefCell::new(world),
            tasks: RefCell::default(),
            faults: RefCell::new(faults),
            journal: RefCell::new(Journal::new(options.record)),
            began: Instant::now(),
            locks: locks::Table::default(),
            scale: Cell::new(options.time_scale),
            hurried: Notify::new(),
            busy: watch::Sender::new(0),
            let_go: Notify::new(),
        })
    }

    pub fn world(&self) -> Ref<'_, World> {
        self.world.borrow()
    }

    /// The world, to change it or to read its statistics.
    pub fn world_mut(&self) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
        let interval = self.scaled(self.durations.stats).as_nanos();
        let round = self.began.elapsed().as_nanos().checked_div(interval);
        let round = round.map_or(world.stats.round() + 1, |round| round as u64);
        if round > world.stats.round() {
            world.report_stats(round);
        }
        world
    }

    pub fn since(&self, major: u8, minor: u8) -> bool {
        self.version >= Version(major, minor)
    }

    /// The real time that simulated seconds take; at most a week. Infinity stays long even at scale 0.
    pub fn scaled(&self, seconds: f64) -> Duration {
        let real = if seconds.is_infinite() {
            seconds
        } else {
            seconds * self.scale.get()
        };
        Duration::try_from_secs_f64(real.clamp(0.0, 604_800.0)).unwrap_or_default()
    }

    pub async fn sleep(&self, seconds: f64) {
        let time = self.scaled(seconds);
        // The timer rounds up to a millisecond, which would be most of the time at a small scale.
        if time < Duration::from_micros(750) || self.scale.get() == 0.0 {
            return tokio::task::yield_now().await;
        }
        let _ = tokio::time::timeout(time, self.hurried.notified()).await;
    }

    /// Makes everything that is under way, or starts later, take no time.
    pub fn hurry(&self) {
        self.scale.set(0.0);
        self.hurried.notify_waiters();
        self.let_go.notify_waiters();
    }

    pub fn busy(self: &Rc<Self>) -> Busy {
        self.busy.send_modify(|count| *count += 1);
        Busy(Rc::clone(self))
    }

    pub async fn idle(&self) {
        let _ = self.busy.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Runs work that outlives the request which caused it.
    pub fn in_background(self: &Rc<Self>, work: Boxed<()>) {
        let busy = self.busy();
        tokio::task::spawn_local(async move {
            work.await;
            drop(busy);
        });
    }

    /// Puts a list in no particular order, as Perl's hashes do.
    pub fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        fastrand::Rng::with_seed(self.journal.borrow().count()).shuffle(&mut items);
        items
    }
}
