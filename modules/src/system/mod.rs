//! Modules for a target's accounts, services and settings. Each asks the system's own tools in one
//! round trip, and plans the commands that an administrator would type.

pub(crate) mod fstab;
pub(crate) mod tool;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[];
