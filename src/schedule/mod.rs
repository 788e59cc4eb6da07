//! Decides which host may run which step next.
//!
//! A play's top-level tasks form a [`Graph`]. Hosts move through it with cursors in a [`Schedule`], and
//! take [`Gates`] to stay within limits. Hosts and tasks are only numbers here: nothing does I/O, reads
//! a clock or knows what a task means, so any order of events can be replayed in a test.
//!
//! The terms, from the largest to the smallest:
//!
//! - A *node* is one top-level task or block of the play.
//! - A *fragment* is the list of steps inside a node or an included file.
//! - A *step* is one task. A *barrier* is a step that all hosts take together.
//! - A *lane* is one host's way through one node. A host has several while `after` branches overlap.
//! - A *job* is one step that the caller is to run now for one lane.
//! - A *gate* is a counted limit, such as `forks` or `throttle`.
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
