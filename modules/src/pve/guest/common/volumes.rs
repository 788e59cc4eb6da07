//! The volumes that a guest's config names, whether or not they are attached.

use pvbook_converge::{Guest, Result};
use pvbook_pve::props::Props;

use crate::pve::guest::drive::Drive;

/// Every drive, every `unusedN`, and every drive that a pending change is about to take out of its slot.
pub(crate) fn in_config(guest: &Guest) -> Result<Vec<Drive>> {
    let mut drives = Drive::all(guest)?;
    let mut others = Drive::all_in_effect(guest)?;
    for (slot, value) in guest
        .config
        .iter()
        .filter(|(key, _)| key.starts_with("unused"))
    {
        others.push(Drive::new(slot, Props::parse(slot, value)?));
    }
    for other in others {
        if !drives.iter().any(|drive| drive.volume() == other.volume()) {
            drives.push(other);
        }
    }
    Ok(drives)
}

/// The disks that PVE frees with the guest: those of [`in_config`] that bear its id (qemu-server, `destroy_vm`).
pub(crate) fn own_disks(guest: &Guest) -> Result<Vec<Drive>> {
    let mut drives = in_config(guest)?;
    drives.retain(|drive| {
        drive.storage().is_some() && !drive.is_cdrom() && drive.owner() == Some(guest.vmid)
    });
    Ok(drives)
}

/// Whether a drive from [`in_config`] is unused, or will be after the next restart.
pub(crate) fn is_detached(guest: &Guest, drive: &Drive) -> bool {
    !matches!(Drive::at(guest, &drive.slot), Ok(Some(attached)) if attached.volume() == drive.volume())
}
