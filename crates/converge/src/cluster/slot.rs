//! A read that many tasks share: one fetches, and the rest wait for its answer.

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Result;

pub(super) struct Slot<T>(Mutex<Option<Fetched<T>>>);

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
