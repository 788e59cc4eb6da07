//! The typed model of a Proxmox VE cluster.
//!
//! Modules read a cluster only through [`Pve`]. Each thing that can be read is a [`Resource`], and each write names
//! its [`Effect`]s. In a plan the effects are recorded instead of the write being sent, and later reads apply them.
//! A [`Scope`] ties the two together: a read meets every effect whose scope overlaps its own, and is undetermined
//! if it cannot say what one of them does.

mod api;
mod backoff;
mod bridges;
mod cache;
mod catalog;
mod effect;
mod error;
pub mod firewall;
mod forecast;
pub mod grants;
pub mod guest;
mod limits;
pub mod lockout;
mod mentions;
mod node;
mod nodes;
pub mod objects;
pub mod pools;
mod privileges;
pub mod raw;
mod recent;
mod resource;
mod round_reads;
mod scope;
pub mod sdn;
mod session;
mod spelling;
mod staged;
pub mod status;
pub mod storages;
mod task;
mod task_results;
mod turn;
pub mod volume;
mod wait;

pub use api::unanswered;
pub use backoff::Backoff;
pub use effect::Effect;
pub use error::{AtArgument, Blame, Error, ErrorKind, Result};
pub use forecast::Unknowns;
pub use guest::{Found, Guest, GuestKind, NewGuest, Power, PowerState, Selector, Subject};
pub use limits::Limits;
pub use node::{NodeFile, sha256, succeeded};
pub use nodes::Node;
pub use resource::{NotModelled, Resource};
pub use round_reads::RoundReads;
pub use scope::Scope;
pub use session::{Cluster, Pve, Session};
pub use spelling::closest;
pub use staged::Intent;
pub use storages::{Copies, Storage};
pub use task::{Caller, Done, Doubt, History, Progress, TaskState};
pub use turn::{Queue, Turn};
pub use wait::{Deadline, Wait};

/// In a forecast's results, stands for a value that only the run will tell, such as a new MAC address. A task that
/// is given it is undetermined.
pub const UNKNOWN: &str = "(undetermined)";

/// A JSON value: the form of every argument and result.
pub type Json = serde_json::Value;
/// A JSON object, with its keys in order.
pub type Map = serde_json::Map<String, Json>;
