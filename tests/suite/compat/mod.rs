//! The adapters for `community.proxmox`: alone, and against the real collection.

mod against_ansible;
mod blame;
mod containers;
pub mod differential;
mod logins;
mod sweep;
mod vms;
