//! Modules that run something on a target, or wait for it.

mod program;
mod run;
mod shell;
mod words;

pub(crate) use words::split;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&program::SPEC, &shell::SPEC];
