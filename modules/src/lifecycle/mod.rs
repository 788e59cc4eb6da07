//! What happens to a guest between its making and its removal: disks, NICs, snapshots, moves and backups.

mod attempts;
pub(crate) mod disk;
pub(crate) mod nic;
pub(crate) mod snapshot;

use pvbook_converge::{Error, Result, Spec};

pub(crate) static SPECS: &[&Spec] = &[&disk::SPEC, &nic::SPEC, &snapshot::VM_SPEC, &snapshot::CT_SPEC];

/// Refuses arguments for each rule that they break.
fn refuse_if<'a>(rules: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    Error::all(rules.into_iter().filter(|(broken, _)| *broken).map(|(_, why)| Error::invalid(why)))
}
