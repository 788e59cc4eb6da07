//! Modules that run shell scripts on a host. They know nothing of PVE.

pub(crate) mod admin;
pub(crate) mod commands;
pub(crate) mod disks;
pub(crate) mod facts;
pub(crate) mod files;
pub(crate) mod packages;
pub(crate) mod system;
