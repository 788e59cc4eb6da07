//! Modules for LXC containers.
//!
//! Only creation and conversion have planners of their own. The other modules are the arguments and the manual of a
//! container's task, and hand it to the planner that serves both kinds. Some of them are beside that planner.

pub(crate) mod clone;
mod config;
pub(crate) mod convert;
pub(crate) mod create;
pub(crate) mod login;
pub(crate) mod resize;

use pvbook_converge::Spec;

use crate::pve::guest::{NAME, NODE, REBOOT_NEEDED, VMID};

pub(crate) static SPECS: &[&Spec] = &[
    &create::SPEC,
    &clone::SPEC,
    &config::SPEC,
    &resize::SPEC,
    &super::power::CT_SPEC,
    &super::wait::CT_SPEC,
    &super::info::CT_SPEC,
    &convert::SPEC,
    &super::destroy::CT_SPEC,
];

pub(crate) const PENDING: (&str, &str) = ("pending", "The keys whose change waits for a restart.");
const RETURNS: &[(&str, &str)] = &[VMID, NAME, NODE, PENDING, REBOOT_NEEDED];

const REFUSED: &[(&str, &str)] = &[HOSTNAME];
pub(crate) const HOSTNAME: (&str, &str) = (
    "hostname",
    "a container's host name is its `name`; `rename_from` renames one",
);
