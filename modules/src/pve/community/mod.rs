//! The modules of Ansible's `community.proxmox`, as adapters. Each builds the arguments of pvbook's native modules
//! from the collection's, asks for their plan, and words the result as the collection does. An error that blames a
//! native argument is made to blame the collection's. `docs/reference/community-proxmox.md` lists where they differ on purpose.

mod adapter;
mod api;
pub(crate) mod cluster;
mod container;
mod disk;
mod guest;
mod kvm;
mod nic;
mod snap;
mod template;
mod unbind;
mod unused;
mod vm_info;

pub(crate) use adapter::{Adapter, COLLECTIONS};
pub(crate) use api::Api;
use pvbook_converge::Spec;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) static SPECS: &[&Spec] = &[
    &kvm::SPEC,
    &container::SPEC,
    &disk::SPEC,
    &nic::SPEC,
    &snap::SPEC,
    &template::SPEC,
    &vm_info::SPEC,
];

const MSG: (&str, &str) = ("msg", "What was done, in words.");

/// community.general's `proxmox_default_behavior`.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Defaults {
    #[default]
    NoDefaults,
    Compatibility,
}
