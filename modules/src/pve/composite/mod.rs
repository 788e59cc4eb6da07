//! Modules that describe a whole guest in one task. They run the other modules in stages, and write nothing themselves.

mod ct;
mod disks;
mod ha;
mod lifecycle;
mod target;
pub(crate) mod vm;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&vm::SPEC, &ct::SPEC];
