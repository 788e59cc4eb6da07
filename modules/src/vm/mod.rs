//! Modules for QEMU virtual machines, from the clone to the first boot and on to their removal.
//!
//! Where a container differs only in detail, the code here serves both kinds, and `container` adds the rest.

pub(crate) mod addresses;
pub(crate) mod clone;
pub(crate) mod cloudinit;
pub(crate) mod config;
pub(crate) mod destroy;
pub(crate) mod disk_resize;
pub(crate) mod drive;
pub(crate) mod info;
pub(crate) mod place;
pub(crate) mod power;
pub(crate) mod revoked_keys;
pub(crate) mod settings;
pub(crate) mod snippet;
pub(crate) mod wait;

pub(crate) use place::{memory_bytes, place};
use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &clone::SPEC,
    &config::SPEC,
    &disk_resize::SPEC,
    &snippet::SPEC,
    &cloudinit::SPEC,
    &power::SPEC,
    &wait::SPEC,
    &info::SPEC,
    &destroy::SPEC,
];

type Returned = (&'static str, &'static str);

pub(crate) const VMID: Returned = ("vmid", "The guest's id.");
pub(crate) const NAME: Returned = ("name", "Its name.");
pub(crate) const NODE: Returned = ("node", "The node that it is on.");
pub(crate) const PENDING: Returned =
    ("pending", "The keys whose change waits for a restart, and `cloud-init` if that does.");
pub(crate) const REBOOT_NEEDED: Returned = ("reboot_needed", "Whether anything is pending.");
pub(crate) const RETURNS: &[Returned] = &[VMID, NAME, NODE, PENDING, REBOOT_NEEDED];
