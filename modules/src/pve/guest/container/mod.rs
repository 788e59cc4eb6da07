//! Modules for LXC containers.
//!
//! Only creation and conversion have planners of their own. The other modules are the arguments and the manual of a container's
//! task, and hand it to the planner in `vm` that serves both kinds.

mod clone;
mod config;
mod convert;
mod create;
mod destroy;
mod info;
pub(crate) mod login;
mod power;
mod resize;
mod wait;

use pvbook_converge::Spec;

use crate::pve::guest::{NAME, NODE, REBOOT_NEEDED, VMID};

pub(crate) static SPECS: &[&Spec] = &[
    &create::SPEC,
    &clone::SPEC,
    &config::SPEC,
    &resize::SPEC,
    &power::SPEC,
    &wait::SPEC,
    &info::SPEC,
    &convert::SPEC,
    &destroy::SPEC,
];

const PENDING: (&str, &str) = ("pending", "The keys whose change waits for a restart.");
const RETURNS: &[(&str, &str)] = &[VMID, NAME, NODE, PENDING, REBOOT_NEEDED];

const REFUSED: &[(&str, &str)] = &[(
    "hostname",
    "a container's host name is its `name`; `ct_clone` renames one with `rename_from`",
)];
