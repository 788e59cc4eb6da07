//! The hosts of a task choose nodes and ids in the order in which they began it, and not in that of PVE's answers.
//! So a run makes the same choices as its plan.

use std::cell::Cell;
use std::collections::BTreeSet;

use tokio::sync::watch;

/// The module calls that may yet make one kind of choice.
#[derive(Default)]
pub struct Queue {
    /// Each call's task id and number.
    calls: watch::Sender<BTreeSet<(u64, u64)>>,
    next_number: Cell<u64>,
}

impl Queue {
    /// Puts a call of the task with this id behind that task's other calls.
    pub fn join(&self, task: u64) -> Turn {
        let number = self.next_number.replace(self.next_number.get() + 1);
        self.calls.send_modify(|calls| {
            calls.insert((task, number));
        });
        Turn {
            calls: self.calls.clone(),
            task,
            number,
        }
    }
}

/// A call's place in a [`Queue`]. Dropping it ends the turn.
pub struct Turn {
    calls: watch::Sender<BTreeSet<(u64, u64)>>,
    task: u64,
    number: u64,
}

impl Turn {
    /// Waits until the task's earlier calls have ended their turns. A call that has ended its own does not wait, as
    /// it may hold a permit.
    pub async fn wait(&self) {
        let own = (self.task, self.number);
        let is_due = |calls: &BTreeSet<(u64, u64)>| {
            !calls.contains(&own) || calls.range((self.task, 0)..own).next().is_none()
        };
        // This fails only when there is no sender, and the turn holds one.
        drop(self.calls.subscribe().wait_for(is_due).await);
    }

    pub fn end(&self) {
        self.calls
            .send_if_modified(|calls| calls.remove(&(self.task, self.number)));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}
