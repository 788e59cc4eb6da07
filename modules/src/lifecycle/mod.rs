//! What happens to a guest between its making and its removal: disks, NICs, snapshots, moves and backups.

pub(crate) mod attempts;
mod backup;
pub(crate) mod disk;
pub(crate) mod migrate;
pub(crate) mod nic;
pub(crate) mod snapshot;

use pvbook_converge::Spec;

pub(crate) static SPECS: &[&Spec] = &[
    &disk::SPEC,
    &nic::SPEC,
    &snapshot::VM_SPEC,
    &snapshot::CT_SPEC,
    &migrate::VM_SPEC,
    &migrate::CT_SPEC,
    &migrate::drain::SPEC,
    &backup::VM_SPEC,
    &backup::CT_SPEC,
    &backup::restore::VM_SPEC,
    &backup::restore::CT_SPEC,
];
