//! The module contract, and the one executor that runs every module.
//!
//! A [`Module`] is its typed arguments, a read-only `observe` through a [`Observer`], and a pure `plan`. The
//! [`Executor`] goes round observe, plan, take permits and apply until the plan is "converged". It alone owns
//! retries, task polling, permits, check mode and `changed`. Nothing here knows YAML, Jinja or scheduling.

mod adapter;
mod connect;
mod executor;
mod guard;
mod lease;
mod module;
mod observer;
mod outcome;
mod permits;
mod plan;
mod reach;
mod spec;
mod stages;
mod step;
mod task;

pub use executor::{ClusterUsed, Executor, Settings, Simulation, Upcoming};
pub use guard::{
    Action, Certainty, Clearance, ClusterIdentity, Guard, GuestName, Operation, Purpose, PveWrite,
    TaskOrigin,
};
pub use module::Module;
pub use observer::Observer;
pub use outcome::{Fate, Outcome, Status};
pub use plan::{Change, Diff, Impact, Plan, Report};
pub use pvbook_cluster::guest::addresses::AddressRange;
pub use pvbook_cluster::volume::STAND_IN;
pub use pvbook_cluster::{
    AtArgument, Blame, Copies, Done, Effect, Error, ErrorKind, Found, Guest, GuestKind, Intent,
    Json, Map, NewGuest, Node, NodeFile, Power, PowerState, Progress, Pve, Result, Scope, Selector,
    Storage, Subject, UNKNOWN, Wait, closest,
};
pub use reach::is_unverifiable_host_key;
pub use spec::{ArgProblem, Kind, KnownArgs, Param, Spec, boolean};
pub use stages::{Halt, Stages};
pub use step::{Step, TargetShell};
pub use task::{Mode, Task, TaskContext};

/// What Ansible puts in the place of a secret argument.
pub const CENSORED: &str = "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER";
