//! The steps of one change, side by side.

use futures_util::future::join_all;
use tokio::time::Instant;

use super::apply::Applied;
use super::rounds::ModuleCall;
use crate::{Change, Error, Result};

/// One step's own deadlines for retries, which last over the rounds, and when it was last at work.
pub(super) type Lane<'a> = (ModuleCall<'a>, Instant);

impl ModuleCall<'_> {
    /// Whether every step was done. Failures are reported once all have ended.
    pub(super) async fn apply_together(&mut self, change: &mut Change) -> Result<bool> {
        let observer = self.observer;
        if observer.state.from_recent_reads.get() {
            return Ok(false);
        }
        let lanes = std::mem::take(&mut change.steps)
            .into_iter()
            .map(|mut step| {
                let (mut lane, idle) = self
                    .lanes
                    .remove(&step.label)
                    .unwrap_or_else(|| (ModuleCall::new(observer, self.module), Instant::now()));
                lane.excuse(idle.elapsed());
                async move {
                    let applied = lane.apply(&mut step, false).await;
                    (step, applied, (lane, Instant::now()))
                }
            });
        let (mut all_done, mut failures) = (true, Vec::new());
        for (step, applied, mut lane) in join_all(lanes).await {
            self.warnings.append(&mut lane.0.warnings);
            if matches!(applied, Ok(Applied::Done(_) | Applied::Uncertain)) {
                self.changed |= !step.bookkeeping;
                self.note_fates(&step);
                self.record(change);
            }
            all_done &= matches!(applied, Ok(Applied::Done(_)));
            failures.extend(applied.err());
            self.lanes.insert(step.label, lane);
        }
        // An interrupt meets every step that had not begun.
        failures.dedup_by(|one, other| one.message() == other.message());
        Error::all(failures).map(|()| all_done)
    }
}
