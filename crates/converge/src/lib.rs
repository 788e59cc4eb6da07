//! The module contract, and the one executor that runs every module.
//!
//! A [`Module`] is its typed arguments, a read-only `observe` through a [`Observer`], and a pure `plan`. The
//! [`Executor`] goes round observe, plan, take permits and apply until the plan is "converged". It alone owns
//! retries, task polling, permits, check mode and `changed`. Nothing here knows YAML, Jinja or scheduling.

mod adapter;
mod cluster;
mod error;
mod executor;
mod module;
mod observer;
mod outcome;
mod permits;
mod plan;
mod reach;
mod spec;
mod spelling;
mod step;
mod task;

pub use cluster::{
    Copies, Found, Guest, GuestKind, Intent, NewGuest, Node, Power, Pve, Selector, Storage,
};
pub use error::{Error, ErrorKind, Result};
pub use executor::{ClusterUsed, Executor, Settings, Simulation, Upcoming};
pub use module::Module;
pub use observer::Observer;
pub use outcome::{Outcome, Status};
pub use plan::{Change, Diff, Impact, Plan, Report, Subject, UNFINISHED, UNKNOWN, Wait};
pub use reach::NodeFile;
pub use spec::{ArgProblem, Kind, Param, Spec, boolean};
pub use spelling::closest;
pub use step::{Done, Step};
pub use task::{Mode, Progress, Task, TaskContext};

/// A JSON value: the form of every argument and result.
pub type Json = serde_json::Value;
/// A JSON object, with its keys in order.
pub type Map = serde_json::Map<String, Json>;
