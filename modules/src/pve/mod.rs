//! Modules that work through PVE's API.

pub(crate) mod cloudinit;
pub(crate) mod cluster;
pub(crate) mod community;
pub(crate) mod composite;
pub(crate) mod guest;
pub(crate) mod storage;
pub(crate) mod storage_content;
