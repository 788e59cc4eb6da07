//! Results that one host of a playbook task leaves for the others, so that costly work is done once.

use super::{Cluster, Pve};
use crate::{Json, Look};

/// What a forecast has only foreseen must not count as done in the run, so each has its own results.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    task: u64,
    is_forecast: bool,
    is_preflight: bool,
    name: String,
}

impl Key {
    fn new(look: &Look, name: &str) -> Self {
        let (is_forecast, is_preflight) = (look.forecasting(), look.rehearsal);
        Self { task: look.task.id, is_forecast, is_preflight, name: name.to_owned() }
    }
}

impl Cluster {
    pub fn share_result(&self, look: &Look, key: &str, result: Json) {
        self.task_results.borrow_mut().insert(Key::new(look, key), result);
    }
}

impl Pve<'_> {
    pub fn share_result(&self, key: &str, result: Json) {
        self.cluster().share_result(self.look, key, result);
    }

    /// What any host of this playbook task has shared under `key`, by itself or with [`crate::Step::shared_as`].
    pub fn shared_result(&self, key: &str) -> Option<Json> {
        self.cluster().task_results.borrow().get(&Key::new(self.look, key)).cloned()
    }
}
