//! One reading of a guest for all the modules that a task is made of.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Json;

/// The answers that a task has had in this round of observation, by their API path.
#[derive(Default)]
pub struct RoundReads {
    is_open: Cell<bool>,
    answers: RefCell<HashMap<String, (Instant, Json)>>,
    /// How old an answer may be and still serve the next round.
    carried_for: Cell<Duration>,
}

impl RoundReads {
    /// Begins a round. Until [`RoundReads::close`], each path is read once.
    pub fn open(&self) {
        let carried_for = self.carried_for.take();
        let mut answers = self.answers.borrow_mut();
        answers.retain(|_, (read, _)| read.elapsed() < carried_for);
        self.is_open.set(true);
    }

    /// Ends the round, so that whatever is read around a write is fresh.
    pub fn close(&self) {
        self.is_open.set(false);
    }

    /// Has the rest of this round read everything anew.
    pub(crate) fn forget(&self) {
        self.answers.borrow_mut().clear();
    }

    /// Lets the next round use the answers that are younger than `age` by then. This round must end in a wait.
    pub fn carry_over(&self, age: Duration) {
        self.carried_for.set(age);
    }

    pub(crate) fn get(&self, path: &str) -> Option<Json> {
        if !self.is_open.get() {
            return None;
        }
        let answers = self.answers.borrow();
        answers.get(path).map(|(_, answer)| answer.clone())
    }

    pub(crate) fn keep(&self, path: &str, answer: &Json) {
        if self.is_open.get() {
            let entry = (Instant::now(), answer.clone());
            self.answers.borrow_mut().insert(path.to_owned(), entry);
        }
    }
}
