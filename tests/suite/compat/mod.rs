//! The fronts for `community.proxmox`: alone, and against the real collection.

pub mod differential;
