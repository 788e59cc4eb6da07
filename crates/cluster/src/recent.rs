//! Answers that later tasks may use again while nothing has been written, so that several tasks on an unchanged guest
//! cost one read.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::NodeName;
use tokio::time::Instant;

use crate::guest::NodeStatuses;
use crate::{Json, Pve};

/// An answer stands in for a task's own read only this long.
const LIFETIME: Duration = Duration::from_secs(10);

pub(crate) fn oldest_usable() -> Option<Instant> {
    Instant::now().checked_sub(LIFETIME)
}

/// The answers that a plan or a preflight check has had.
#[derive(Default)]
pub(crate) struct RecentReads {
    /// By login and path.
    answers: HashMap<String, Answer>,
    nodes: HashMap<(String, NodeName), Rc<NodeStatuses>>,
    cleared_at: Option<Instant>,
}

struct Answer {
    read_at: Instant,
    /// Text takes far less memory than a JSON tree.
    text: Box<str>,
    /// The playbook task that last had this answer.
    last_task: Option<u64>,
}

impl RecentReads {
    pub fn clear(&mut self) {
        *self = Self {
            cleared_at: Some(Instant::now()),
            ..Self::default()
        };
    }

    /// When a read must have begun, to be as good as the answers kept here.
    pub fn not_before(&self) -> Option<Instant> {
        self.cleared_at.max(oldest_usable())
    }

    pub fn node_statuses(
        &mut self,
        login: &str,
        node: &NodeName,
        new: impl FnOnce() -> NodeStatuses,
    ) -> Rc<NodeStatuses> {
        let entry = self.nodes.entry((login.to_owned(), node.clone()));
        entry.or_insert_with(|| Rc::new(new())).clone()
    }
}

impl Pve<'_> {
    fn answer_key(&self, path: &str) -> String {
        format!("{} {path}", self.identity())
    }

    /// An earlier answer for `path`, if this task may use it.
    pub(crate) fn recent_answer(&self, path: &str) -> Option<Json> {
        let mut recent = self.cluster().recent_reads.borrow_mut();
        let answer = recent.answers.get_mut(&self.answer_key(path))?;
        if !self.task.is_preflight {
            // A task that asks again is waiting for a change.
            let asks_again = answer.last_task == Some(self.task.id);
            if asks_again || self.task.confirming.get() || answer.read_at.elapsed() >= LIFETIME {
                return None;
            }
            answer.last_task = Some(self.task.id);
            // A run looks again before it writes.
            self.task.from_recent_reads.set(!self.task.is_plan);
        }
        serde_json::from_str(&answer.text).ok()
    }

    /// `used_by` is the task that has had the answer already.
    pub(crate) fn keep_answer(&self, path: &str, answer: &Json, used_by: Option<u64>) {
        let answer = Answer {
            read_at: Instant::now(),
            text: answer.to_string().into(),
            last_task: used_by,
        };
        let mut recent = self.cluster().recent_reads.borrow_mut();
        recent.answers.insert(self.answer_key(path), answer);
    }

    /// Call this before a fresh read, so that no later task gets an older answer than this one.
    pub(crate) fn forget_answer(&self, path: &str) {
        let mut recent = self.cluster().recent_reads.borrow_mut();
        recent.answers.remove(&self.answer_key(path));
    }
}
