//! Which volumes PVE can take a snapshot of. It goes by the config, so that a plan knows too.

use pvbook_converge::{Error, Guest, GuestKind, Pve, Result};

use crate::pve::guest::drive::Drive;

pub(super) fn help(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Vm => {
            "every disk must be qcow2, or on LVM-thin, ZFS, Btrfs or Ceph; `vm_disk` moves one, and `vm_backup` needs none of these"
        }
        GuestKind::Container => {
            "every volume must be on LVM-thin, ZFS, Btrfs or Ceph; `ct_backup` needs none of these"
        }
    }
}

/// Refuses what is known to fail. A storage that the login cannot see, or of another type, is left to PVE.
pub(super) async fn check(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    let storages = pve.storages(&guest.node).await?;
    for drive in Drive::all(guest)?
        .into_iter()
        .filter(|drive| !drive.is_cdrom())
    {
        let (volume, storage) = (
            drive.volume(),
            storages
                .iter()
                .find(|known| Some(&*known.id) == drive.storage()),
        );
        let is_qcow2 = guest.kind == GuestKind::Vm && volume.ends_with(".qcow2");
        let plain = storage
            .is_some_and(|on| matches!(&*on.kind, "dir" | "nfs" | "cifs" | "glusterfs" | "lvm"));
        if volume.starts_with('/') || (plain && !is_qcow2) {
            return Err(Error::setup(format!(
                "PVE cannot take a snapshot of {volume}, which is {} of {guest}",
                drive.slot
            ))
            .help(help(guest.kind)));
        }
    }
    Ok(())
}
