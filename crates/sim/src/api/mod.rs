//! The API: authentication, routing, and one file of handlers for each family of endpoints.
//!
//! To add a family, write a file with a `routes` function and name it in [`FAMILIES`].

mod access;
mod auth;
mod backup;
mod call;
mod cluster;
mod dispatch;
mod ha_manager;
mod lxc;
mod node_settings;
mod nodes;
mod objects;
mod pools;
mod power;
mod qemu;
mod route;
mod storage;
mod tasks;
mod transfer;

pub(crate) use dispatch::{answer, call_as_root};
pub(crate) use route::Table;

const FAMILIES: &[fn(&mut Table)] = &[
    access::routes,
    backup::routes,
    cluster::routes,
    lxc::routes,
    node_settings::routes,
    nodes::routes,
    objects::routes,
    pools::routes,
    qemu::routes,
    storage::routes,
    tasks::routes,
    transfer::routes,
];
