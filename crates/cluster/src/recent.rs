//! Answers that later tasks may use again while nothing has been written, so that several tasks on an unchanged guest
//! cost one read.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Json;

/// An answer stands in for a task's own read only this long.
const LIFETIME: Duration = Duration::from_secs(10);

/// The answers that a plan or a preflight check has had, by their paths.
#[derive(Default)]
pub(crate) struct RecentReads(HashMap<String, RecentRead>);

struct RecentRead {
    read_at: Instant,
    /// As JSON text, which takes a tenth of the memory of its tree.
    answer: String,
    /// The playbook task that last had this answer.
    last_task: Option<u64>,
}

impl RecentReads {
    pub fn keep(&mut self, path: &str, answer: &Json, for_task: Option<u64>) {
        let read = RecentRead {
            read_at: Instant::now(),
            answer: answer.to_string(),
            last_task: for_task,
        };
        self.0.insert(path.to_owned(), read);
    }

    /// The answer, however old it is.
    pub fn peek(&self, path: &str) -> Option<Json> {
        serde_json::from_str(&self.0.get(path)?.answer).ok()
    }

    /// The answer, unless it is old or the task has just had it. A task that asks again is waiting for a change.
    pub fn reuse(&mut self, path: &str, task: u64) -> Option<Json> {
        let read = self.0.get_mut(path)?;
        if read.read_at.elapsed() >= LIFETIME || read.last_task == Some(task) {
            return None;
        }
        read.last_task = Some(task);
        self.peek(path)
    }

    pub fn forget(&mut self, path: &str) {
        self.0.remove(path);
    }
}
