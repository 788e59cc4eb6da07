//! What a run may do to PVE, as the user has approved it.
//!
//! An [`Approval`] is the executor's guard, so it sees each write before that is sent. To refuse before the *first*
//! write, it also has the playbooks planned in silence ahead of the run. That plan is the *review*.

mod destroys;
pub mod saved;

use futures_util::future::LocalBoxFuture;
use pvbook_converge::Guard;

pub use destroys::Destroys;

use crate::report::Event;
use crate::source::Diagnostic;

pub trait Approval: Guard {
    fn needs_review(&self) -> bool {
        false
    }

    /// Sees each event of the review and of the run.
    fn note_event(&self, _event: &Event) {}

    /// Says whether the run may start, once the review has ended.
    fn judge_review(&self) -> LocalBoxFuture<'_, Result<(), Diagnostic>> {
        Box::pin(std::future::ready(Ok(())))
    }
}
