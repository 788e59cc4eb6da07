//! Tests of the simulator, over real HTTPS with a client that knows nothing about Proxmox VE.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a helper that panics fails its test"
)]

mod access;
mod ansible;
mod clones;
mod cloudinit;
mod config;
mod containers;
mod control;
mod lifecycle;
mod shared_data;
mod storage;
mod support;
mod wire;
