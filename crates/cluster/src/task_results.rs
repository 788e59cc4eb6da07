//! Results that one host of a playbook task leaves for the others, so that costly work is done once.

use crate::{Json, Pve, TaskState};

/// What a forecast has only foreseen must not count as done in the run, so each has its own results.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key {
    task: u64,
    is_forecast: bool,
    is_preflight: bool,
    name: String,
}

impl Key {
    fn new(task: &TaskState, name: &str) -> Self {
        Self {
            task: task.id,
            is_forecast: task.is_forecast,
            is_preflight: task.is_preflight,
            name: name.to_owned(),
        }
    }
}

impl Pve<'_> {
    pub fn share_result(&self, key: &str, result: Json) {
        self.cluster()
            .task_results
            .borrow_mut()
            .insert(Key::new(self.task, key), result);
    }

    /// What any host of this playbook task has shared under `key`, by itself or with `Step::shared_as`.
    pub fn shared_result(&self, key: &str) -> Option<Json> {
        self.cluster()
            .task_results
            .borrow()
            .get(&Key::new(self.task, key))
            .cloned()
    }
}
