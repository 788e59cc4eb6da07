//! One writer at a time: the leases that a run holds on its fleets, and on the cluster's address ranges.
//!
//! `alias` stores a lease in PVE. A `keeper` runs in the background for each lease, and takes, renews and returns it.
//! This file has what the keepers share with the tasks, which `wait` until they may write.

pub mod alias;
mod keeper;
mod wait;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use pvbook_cluster::Session;
use pvbook_cluster::guest::fleet::FleetName;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::Error;
use keeper::Keeper;
pub use wait::LeaseWait;

/// What a lease is for. A task takes its leases in this order.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Leased {
    Fleet(FleetName),
    /// The right to take an address from any range on the cluster.
    AddressRanges,
}

impl fmt::Display for Leased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet(name) => write!(f, "the fleet `{name}`"),
            Self::AddressRanges => f.write_str("the address ranges"),
        }
    }
}

#[derive(Clone)]
pub enum Status {
    /// The keeper is asking for it. `holder` is who has it, once that is known.
    Wanted {
        holder: Option<String>,
    },
    Held {
        until: Validity,
    },
    /// It has been given back. A task that needs it asks anew.
    Returned,
    /// PVE refused it, or did not answer. The next task that needs it asks anew.
    Unavailable(Error),
    /// It was lost, or the run has waited too long for it. The run writes no more under it.
    Forfeited(Error),
}

/// Until when the holder may begin a write, by its own clocks.
#[derive(Clone, Copy)]
pub struct Validity {
    monotonic: Instant,
    /// The monotonic clock stands still while a laptop sleeps, and this one does not.
    wall: SystemTime,
}

impl Validity {
    fn from_now(duration: Duration) -> Self {
        Self {
            monotonic: Instant::now() + duration,
            wall: SystemTime::now() + duration,
        }
    }

    fn has_lapsed(self) -> bool {
        Instant::now() >= self.monotonic || SystemTime::now() >= self.wall
    }
}

/// One lease, from when the run asks for it until it gives it back.
pub struct Lease {
    pub leased: Leased,
    id: String,
    status: RefCell<Status>,
    /// Another run had it when this one asked.
    pub was_contested: Cell<bool>,
    /// When the run dropped what it had read before it got the lease.
    pub reads_dropped_at: Cell<Option<Instant>>,
    /// Why the last try to take or renew it failed, if it did.
    pub last_error: RefCell<Option<Error>>,
    /// What a task last told the user about the wait for it.
    pub announced: RefCell<String>,
    /// The tasks that have begun to write under it, and have not ended.
    writers: Cell<usize>,
    /// When a task last ended writing under it, or else when it was taken.
    used_at: Cell<Instant>,
    /// A lease that the run may never get unless it gives this one back.
    blocks: RefCell<Weak<Lease>>,
}

impl Lease {
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn allows_writes(&self) -> bool {
        matches!(*self.status.borrow(), Status::Held { until } if !until.has_lapsed())
    }

    fn is_held(&self) -> bool {
        matches!(*self.status.borrow(), Status::Held { .. })
    }

    fn is_held_by_another_run(&self) -> bool {
        matches!(*self.status.borrow(), Status::Wanted { holder: Some(_) })
    }

    /// Whether the run is giving it up, or doing without it, to end a deadlock.
    pub fn is_giving_way(&self) -> bool {
        let wanted = self.blocks.borrow().upgrade();
        wanted.is_some_and(|wanted| wanted.is_held_by_another_run())
    }

    fn is_over(&self) -> bool {
        let has_ended = matches!(
            *self.status.borrow(),
            Status::Returned | Status::Unavailable(_)
        );
        has_ended && !self.is_giving_way()
    }
}

/// A task's share in a lease. While there is one, the lease does not give way, so no task is cut off half-way.
pub struct Writer {
    pub lease: Rc<Lease>,
    leases: Rc<Leases>,
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.lease.writers.set(self.lease.writers.get() - 1);
        self.lease.used_at.set(Instant::now());
        if self.lease.is_giving_way() {
            self.leases.changed.notify_waiters();
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    Ending,
    /// The user has interrupted the run, and is waiting for it to end.
    EndingInHaste,
}

/// The number is the cluster's id in this run.
type Key = (usize, Leased);

#[derive(Default)]
pub struct Leases {
    by_key: RefCell<HashMap<Key, Rc<Lease>>>,
    /// Each ends with a warning, if it has one.
    keepers: RefCell<Vec<JoinHandle<Option<String>>>>,
    phase: Cell<Phase>,
    /// Wakes every task and keeper that is waiting, whenever something here changes.
    pub changed: Notify,
}

impl Leases {
    /// The lease on the session's cluster. A keeper sets out to take it, unless one has already.
    fn request(self: &Rc<Self>, leased: &Leased, session: &Rc<Session>) -> Rc<Lease> {
        let key = (session.cluster.id, leased.clone());
        let mut by_key = self.by_key.borrow_mut();
        if let Some(lease) = by_key.get(&key).filter(|lease| !lease.is_over()) {
            return lease.clone();
        }
        let lease = Rc::new(Lease {
            leased: leased.clone(),
            id: format!("{:016x}", fastrand::u64(..)),
            status: RefCell::new(Status::Wanted { holder: None }),
            was_contested: Cell::new(false),
            reads_dropped_at: Cell::new(None),
            last_error: RefCell::default(),
            announced: RefCell::default(),
            writers: Cell::new(0),
            used_at: Cell::new(Instant::now()),
            blocks: RefCell::default(),
        });
        by_key.insert(key, lease.clone());
        let keeper = Keeper::new(self.clone(), lease.clone(), session.clone());
        let running = tokio::task::spawn_local(keeper.run());
        self.keepers.borrow_mut().push(running);
        lease
    }

    pub fn admit(self: &Rc<Self>, lease: &Rc<Lease>) -> Writer {
        lease.writers.set(lease.writers.get() + 1);
        Writer {
            lease: lease.clone(),
            leases: self.clone(),
        }
    }

    pub fn find(&self, fits: impl Fn(&Lease) -> bool) -> Option<Rc<Lease>> {
        let by_key = self.by_key.borrow();
        by_key.values().find(|lease| fits(lease)).cloned()
    }

    /// Gives every lease back, and returns warnings.
    pub async fn give_back(&self, in_haste: bool) -> Vec<String> {
        self.phase.set(if in_haste {
            Phase::EndingInHaste
        } else {
            Phase::Ending
        });
        self.changed.notify_waiters();
        let mut warnings = Vec::new();
        for keeper in self.keepers.take() {
            if let Ok(Some(warning)) = keeper.await {
                warnings.push(warning);
            }
        }
        warnings
    }

    fn set_status(&self, lease: &Lease, status: Status) {
        lease.status.replace(status);
        self.changed.notify_waiters();
    }

    /// For when the holder of `wanted` is itself waiting, perhaps for this run. In every ring of waiting runs, at least
    /// one wants a lease that does not sort after all those that it holds. That run gives those back.
    fn give_way_for(&self, wanted: &Rc<Lease>) {
        for lease in self.by_key.borrow().values() {
            if lease.is_held() && lease.leased >= wanted.leased && !lease.is_giving_way() {
                lease.blocks.replace(Rc::downgrade(wanted));
            }
        }
    }
}
