//! Results that one host of a playbook task leaves for the others, so that costly work is done once.

use super::{Cluster, Pve};
use crate::{Json, Observer};

/// What a forecast has only foreseen must not count as done in the run, so each has its own results.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    task: u64,
    is_forecast: bool,
    is_preflight: bool,
    name: String,
}

impl Key {
    fn new(observer: &Observer, name: &str) -> Self {
        let (is_forecast, is_preflight) = (observer.forecasting(), observer.is_preflight);
        Self {
            task: observer.task.id,
            is_forecast,
            is_preflight,
            name: name.to_owned(),
        }
    }
}

impl Cluster {
    pub fn share_result(&self, observer: &Observer, key: &str, result: Json) {
        self.task_results
            .borrow_mut()
            .insert(Key::new(observer, key), result);
    }
}

impl Pve<'_> {
    pub fn share_result(&self, key: &str, result: Json) {
        self.cluster().share_result(self.observer, key, result);
    }

    /// What any host of this playbook task has shared under `key`, by itself or with [`crate::Step::shared_as`].
    pub fn shared_result(&self, key: &str) -> Option<Json> {
        self.cluster()
            .task_results
            .borrow()
            .get(&Key::new(self.observer, key))
            .cloned()
    }
}
