//! Tests that drive the real `pvbook` binary.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a helper that panics fails its test"
)]

mod addresses;
mod cli;
mod cluster;
mod compat;
mod containers;
mod engine;
mod fleet;
mod images;
mod inventory;
mod layout;
mod lifecycle;
mod load;
mod orphans;
mod plans;
mod rebuild;
mod released;
mod reliability;
mod remote;
mod saved_plans;
mod sim;
mod ssh_keys;
mod support;
mod system;
mod template;
