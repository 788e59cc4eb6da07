//! Modules for a target's partitions, logical volumes and file systems.
//!
//! Where Ansible's would write over data that the task does not mention, these refuse.

mod device;
mod filesystem;
mod lvg;
mod lvm;
mod lvol;
mod parted;
mod partition_table;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[&filesystem::SPEC, &lvg::SPEC, &lvol::SPEC, &parted::SPEC];

const COLLECTIONS: &[&str] = &["community.general", "ansible.builtin"];
