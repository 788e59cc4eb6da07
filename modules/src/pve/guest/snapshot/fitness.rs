//! Which volumes PVE can take a snapshot of. It goes by the config, so that a plan knows too.

use pvbook_converge::{Error, Guest, GuestKind, Pve, Result};

use crate::pve::guest::drive::Drive;

/// The storage types that take no snapshots themselves, and leave that to a qcow2 image.
const WITHOUT_SNAPSHOTS: [&str; 5] = ["dir", "nfs", "cifs", "glusterfs", "lvm"];

pub(super) fn help(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Vm => {
            "every disk must be qcow2, or on LVM-thin, ZFS, Btrfs or Ceph; `vm_disk` moves one, and \
             `vm_backup` needs none of these"
        }
        GuestKind::Container => {
            "every volume must be on LVM-thin, ZFS, Btrfs or Ceph; `ct_backup` needs none of these"
        }
    }
}

/// Refuses what is known to fail. A storage that the login cannot see, or of another type, is left to PVE.
pub(super) async fn check(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    let storages = pve.storages(&guest.node).await?;
    for drive in Drive::all(guest)? {
        if drive.is_cdrom() {
            continue;
        }
        let volume = drive.volume();
        let is_qcow2 = guest.kind == GuestKind::Vm && volume.ends_with(".qcow2");
        let needs_qcow2 = storages.iter().any(|storage| {
            drive.storage() == Some(&storage.id)
                && WITHOUT_SNAPSHOTS.contains(&storage.kind.as_str())
        });
        if volume.starts_with('/') || (needs_qcow2 && !is_qcow2) {
            let slot = &drive.slot;
            let problem =
                format!("PVE cannot take a snapshot of {volume}, which is {slot} of {guest}");
            return Err(Error::setup(problem).help(help(guest.kind)));
        }
    }
    Ok(())
}
