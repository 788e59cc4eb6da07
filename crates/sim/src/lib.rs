//! A simulated Proxmox VE cluster behind a real HTTPS server.
//!
//! It is written from Proxmox's behaviour and shares no type or parser with pvbook's client, so that
//! the two cannot agree by construction. Whatever it does not model is answered with 501.
//!
//! A request passes through `http` (the wire), `api` (authentication, routes, handlers) and `schema`
//! (parameter checks), and acts on `world` (the cluster's state) by way of `runtime` (time, locks,
//! tasks). `cluster` is the file that a world is built from, and `control` is the outside view.

mod api;
mod cluster;
mod control;
mod error;
mod fault;
mod http;
mod runtime;
mod schema;
mod state_file;
mod version;
mod world;
mod yaml;

pub use cluster::{
    AclEntry, Behaviour, CloudInitOutcome, Cluster, Datacenter, Download, Durations, ExecResult,
    FileSpec, GuestKind, GuestSpec, HaState, NodeSpec, PoolSpec, StorageKind, StorageSpec,
    TokenSpec, UserSpec, VolumeSpec,
};
pub use control::{Control, Handle, Options, Request, Simulator, State, TaskRecord, When};
pub use error::Error;
pub use fault::{Effect, Fault};
pub use version::Version;
pub use world::{Boot, CloudInitImage, Config, Guest, Layout, Volume};
