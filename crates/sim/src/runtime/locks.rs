//! The locks that are invisible in the API: one file lock for each VM, and one for each storage.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::Sim;
use crate::GuestKind;
use crate::error::{Outcome, die};
use crate::world::World;

/// However small the time scale, a wait outlasts the few timer ticks that an honest holder needs.
const SHORTEST_WAIT: Duration = Duration::from_millis(25);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Lock {
    Vm { node: String, vmid: u32 },
    LocalStorage { node: String, storage: String },
    SharedStorage(String),
}

impl Lock {
    pub fn vm(node: &str, vmid: u32) -> Self {
        Self::Vm {
            node: node.to_owned(),
            vmid,
        }
    }

    fn timeout_text(&self, world: &World) -> String {
        match self {
            Self::Vm { vmid, .. }
                if world
                    .guest(*vmid)
                    .is_ok_and(|guest| guest.kind == GuestKind::Lxc) =>
            {
                format!("can't lock file '/run/lock/lxc/pve-config-{vmid}.lock' - got timeout")
            }
            Self::Vm { vmid, .. } => {
                format!("can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout")
            }
            Self::LocalStorage { storage, .. } => {
                format!(
                    "can't lock file '/var/lock/pve-manager/pve-storage-{storage}' - got timeout"
                )
            }
            Self::SharedStorage(storage) => {
                format!("cfs-lock 'storage-{storage}' error: got lock request timeout")
            }
        }
    }
}

struct Holders {
    count: usize,
    shared: bool,
    released: Rc<Notify>,
}

#[derive(Default)]
pub(super) struct Table(RefCell<HashMap<Lock, Holders>>);

/// A held lock. Like a file lock, it goes when its holder is killed.
pub(crate) struct Held {
    sim: Rc<Sim>,
    lock: Lock,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut table = self.sim.locks.0.borrow_mut();
        let Some(holders) = table.get_mut(&self.lock) else {
            return;
        };
        holders.count -= 1;
        if holders.count == 0 {
            holders.released.notify_waiters();
            table.remove(&self.lock);
        }
    }
}

impl Sim {
    /// Takes a lock, or returns what to wait on. As with `flock`, a waiting writer holds no reader back.
    pub fn try_lock(self: &Rc<Self>, lock: &Lock, shared: bool) -> Result<Held, Rc<Notify>> {
        let mut table = self.locks.0.borrow_mut();
        let holders = table.entry(lock.clone()).or_insert_with(|| Holders {
            count: 0,
            shared,
            released: Rc::default(),
        });
        if holders.count > 0 && !(shared && holders.shared) {
            return Err(Rc::clone(&holders.released));
        }
        holders.count += 1;
        Ok(Held {
            sim: Rc::clone(self),
            lock: lock.clone(),
        })
    }

    /// Waits up to `seconds` for a lock.
    pub async fn lock(self: &Rc<Self>, lock: &Lock, shared: bool, seconds: f64) -> Outcome<Held> {
        let deadline = tokio::time::Instant::now() + self.scaled(seconds).max(SHORTEST_WAIT);
        loop {
            match self.try_lock(lock, shared) {
                Ok(held) => return Ok(held),
                Err(released)
                    if tokio::time::timeout_at(deadline, released.notified())
                        .await
                        .is_ok() => {}
                Err(_) => return die(lock.timeout_text(&self.world())),
            }
        }
    }

    pub fn storage_lock(&self, node: &str, storage: &str) -> Outcome<Lock> {
        let shared = self.world().storage(storage)?.is_shared();
        let (node, storage) = (node.to_owned(), storage.to_owned());
        Ok(if shared {
            Lock::SharedStorage(storage)
        } else {
            Lock::LocalStorage { node, storage }
        })
    }
}
