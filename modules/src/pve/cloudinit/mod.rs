//! Modules that get cloud-init data to a VM: snippets, PVE's generated drive, and an ISO in its place.

pub(crate) mod iso;
pub(crate) mod regen;
pub(crate) mod snippet;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&snippet::SPEC, &regen::SPEC, &iso::SPEC];
