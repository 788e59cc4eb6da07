//! Modules that describe a target. A script prints what it finds, and all parsing happens here.

mod distribution;
mod getent;
mod hardware;
mod network;
mod package_facts;
mod platform;
mod python;
mod raw;
mod service_facts;
mod setup;

pub(crate) use distribution::{PACKAGE_MANAGER, SERVICE_MANAGER};
pub(crate) use python::python_interpreter;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &getent::SPEC,
    &package_facts::SPEC,
    &service_facts::SPEC,
    &setup::SPEC,
];
