//! Reads that many tasks share: one fetches, and the rest wait for its answer.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::scope::ScopeMap;
use crate::{Json, Result, Scope};

/// The run's shared reads. A write drops those that it touches.
#[derive(Default)]
pub(crate) struct Cache {
    slots: HashMap<String, Rc<Slot<Rc<Json>>>>,
    keys: ScopeMap<HashSet<String>>,
}

impl Cache {
    pub fn slot(&mut self, key: String, scopes: Vec<Scope>) -> Rc<Slot<Rc<Json>>> {
        if !self.slots.contains_key(&key) {
            for scope in scopes {
                self.keys.entry(scope).insert(key.clone());
            }
        }
        self.slots.entry(key).or_default().clone()
    }

    pub fn forget(&mut self, scope: &Scope) {
        if *scope == Scope::everything() {
            *self = Self::default();
        }
        for keys in self.keys.remove_overlapping(scope) {
            for key in keys {
                self.slots.remove(&key);
            }
        }
    }
}

pub(crate) struct Slot<T>(Mutex<Option<Fetched<T>>>);

struct Fetched<T> {
    began: Instant,
    ended: Instant,
    answer: Result<T>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Slot<T> {
    /// The answer of a fetch that began at `not_before` or later; of any fetch, if that is `None`.
    pub async fn get(
        &self,
        not_before: Option<Instant>,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let asked = Instant::now();
        let mut slot = self.0.lock().await;
        // A failure is shared only with those who queued behind it, so each does not sit out its own deadline.
        let good = slot.as_ref().filter(|last| match last.answer {
            Ok(_) => not_before.is_none_or(|limit| last.began >= limit),
            Err(_) => last.ended >= asked,
        });
        if let Some(last) = good {
            return last.answer.clone();
        }
        let began = Instant::now();
        let answer = fetch.await;
        *slot = Some(Fetched {
            began,
            ended: Instant::now(),
            answer: answer.clone(),
        });
        answer
    }
}
