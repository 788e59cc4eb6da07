//! Decides which host may run which step next.
//!
//! A play's top-level tasks form a [`Graph`]. Hosts move through it with cursors in a [`Schedule`], and
//! take [`Gates`] to stay within limits. Hosts and tasks are only numbers here: nothing does I/O, reads
//! a clock or knows what a task means, so any order of events can be replayed in a test.
//!
//! No wait can deadlock, because a host only ever waits for hosts that are at an earlier [`Place`], and
//! holds no gate while it does.

mod barrier;
mod batch;
mod cursor;
mod fragment;
mod gates;
mod graph;
mod job;
mod render;
#[cfg(test)]
mod tests;
mod waits;

pub use batch::Schedule;
pub use fragment::{Fragment, Item, Pace, Place, Step};
pub use gates::{GateId, Gates};
pub use graph::{Graph, Node, Problem};
pub use job::{Event, HostState, Job, LaneId, Part, StepResult};
pub use render::Format;
pub use waits::WatchId;
