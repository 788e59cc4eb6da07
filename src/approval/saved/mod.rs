//! A saved plan: a bound on a later run, and not a script.
//!
//! `record` writes down what a plan foresees, and `file` is the format. `bound` holds a run to it. `inputs` tells
//! whether the playbooks, variables and inventory are still those of the plan.

mod allowed;
mod bound;
mod checksum;
mod cluster;
mod file;
mod inputs;
mod pattern;
mod project;
mod record;
mod search;

pub use bound::Bound;
pub use file::{Argument, SavedPlan};
pub use inputs::Origin;
pub use record::Recorder;
