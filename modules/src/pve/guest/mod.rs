//! Modules for guests, from their creation to their removal: settings, disks, power, snapshots, moves and backups.
//!
//! Where a container differs from a VM only in detail, the code here serves both, and `container` adds the rest.
//! `common` finds a task's guest and reads its marker.

pub(crate) mod addresses;
pub(crate) mod attempts;
pub(crate) mod backup;
pub(crate) mod clone;
pub(crate) mod cloud_init;
pub(crate) mod common;
pub(crate) mod config;
pub(crate) mod container;
pub(crate) mod convert;
pub(crate) mod create;
pub(crate) mod creation;
pub(crate) mod destroy;
pub(crate) mod disk;
pub(crate) mod disk_resize;
pub(crate) mod drive;
mod incoming_disk;
pub(crate) mod info;
pub(crate) mod migrate;
pub(crate) mod nic;
pub mod overview;
pub(crate) mod place;
pub(crate) mod power;
pub(crate) mod prune;
pub(crate) mod rebuild;
pub(crate) mod revoked_keys;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod wait;

pub(crate) use place::memory_bytes;
use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &clone::SPEC,
    &config::SPEC,
    &disk_resize::SPEC,
    &power::SPEC,
    &wait::SPEC,
    &info::SPEC,
    &destroy::SPEC,
    &disk::SPEC,
    &nic::SPEC,
    &snapshot::VM_SPEC,
    &snapshot::CT_SPEC,
    &migrate::VM_SPEC,
    &migrate::CT_SPEC,
    &migrate::drain::SPEC,
    &backup::VM_SPEC,
    &backup::CT_SPEC,
    &backup::restore::VM_SPEC,
    &backup::restore::CT_SPEC,
    &create::SPEC,
    &convert::SPEC,
];

type Returned = (&'static str, &'static str);

pub(crate) const VMID: Returned = ("vmid", "The guest's id.");
pub(crate) const NAME: Returned = ("name", "Its name.");
pub(crate) const NODE: Returned = ("node", "The node that it is on.");
pub(crate) const PENDING: Returned = (
    "pending",
    "The keys whose change waits for a restart, and `cloud-init` if that does.",
);
pub(crate) const REBOOT_NEEDED: Returned = ("reboot_needed", "Whether anything is pending.");
pub(crate) const RETURNS: &[Returned] = &[VMID, NAME, NODE, PENDING, REBOOT_NEEDED];
