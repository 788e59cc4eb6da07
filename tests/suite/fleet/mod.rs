//! The main job: VMs from a template to an address, and changes to them.
//!
//! A test whose name starts with a letter and a number is that case of `docs/testing.md`.

mod agent;
mod cloud_init;
pub mod identity;
pub mod lab;
mod pending;
mod real_cluster;
mod requests;
mod rewrites;
pub mod rollout;
mod settings;
mod vm;
