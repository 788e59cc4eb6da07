//! A guest that is already there: what overwriting it destroys, and how it differs from the task if it stays.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Impact, Pve, Result};

use super::Restore;
use super::contents::{Contents, archive_hash, is_saved};
use crate::pve::guest::common::{
    Description, Marker, check_no_other_user, placement_differences, storage_differences,
};

use crate::pve::guest::drive::Drive;

/// All that PVE destroys or replaces when it restores over `old`. It refuses to lose data that no backup of the
/// guest holds, unless `destroy_unsaved` allows that.
pub(super) async fn losses(
    pve: &Pve<'_>,
    old: &Guest,
    contents: &Contents,
    destroy_unsaved: bool,
) -> Result<Vec<Diff>> {
    let mut diffs = Vec::new();
    let mut unsaved = Vec::new();
    let mut freed = Vec::new();
    let destroyed = |key: &str, before: String, after: Option<&str>| {
        Diff::value(key, Some(before), after.map(str::to_owned)).impact(Impact::Destroys)
    };
    for drive in Drive::all(old)?
        .iter()
        .filter(|drive| drive.is_owned() && !drive.is_cloud_init())
    {
        let in_backup = contents.saved.contains(&drive.slot);
        let disk = format!("on {}", drive.storage().unwrap_or_default());
        // Of a VM, PVE frees only the disks whose slots it restores, and detaches the others (qemu-server,
        // `restore_cleanup_oldconf`). A container loses every volume.
        if old.kind == GuestKind::Vm && !in_backup {
            diffs.push(Diff::value(
                &drive.slot,
                Some(disk),
                Some("detached".into()),
            ));
            continue;
        }
        if drive.owner().is_some_and(|owner| owner != old.vmid) {
            diffs.push(Diff::value(
                &drive.slot,
                Some(disk),
                Some("left to the guest that owns it".into()),
            ));
            continue;
        }
        freed.push(drive.clone());
        if !in_backup || !is_saved(drive) {
            unsaved.push(drive.slot.clone());
        }
        let successor = if in_backup {
            Some("the backup's")
        } else {
            None
        };
        diffs.push(destroyed(&drive.slot, disk, successor));
    }
    if old.kind == GuestKind::Container {
        for slot in old.config.keys().filter(|key| key.starts_with("unused")) {
            unsaved.push(slot.clone());
            diffs.push(destroyed(slot, "detached".into(), None));
        }
    }
    if !unsaved.is_empty() && !destroy_unsaved {
        return Err(Error::setup(format!(
            "the backup lacks {} of {old}, which a restore would destroy",
            unsaved.join(", ")
        ))
        .help("restore under another id, or set `destroy_unsaved: true`"));
    }
    check_no_other_user(pve, old, &freed).await?;
    for name in pve.snapshot_names(old).await? {
        diffs.push(destroyed(&format!("snapshot {name}"), "taken".into(), None));
    }
    // After an earlier restore, a plan cannot tell which parts hold anything.
    let (parts, contents) = if pve.has_restored_firewall(old) {
        (
            pvbook_cluster::firewall::guest_parts(),
            pvbook_converge::UNKNOWN,
        )
    } else {
        (pve.firewall_contents(old).await?, "current")
    };
    for part in parts {
        diffs.push(destroyed(
            part,
            contents.into(),
            Some("the backup's, if it holds a firewall"),
        ));
    }
    Ok(diffs)
}

/// A warning for each argument that `guest`, which is left as it is, does not match.
pub(super) async fn differences(
    pve: &Pve<'_>,
    guest: &Guest,
    task: &Restore,
    storage: Option<&str>,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let restored_from = Description::of(guest)?
        .field(Marker::RESTORED)
        .map(str::to_owned);
    if restored_from != Some(archive_hash(&task.archive)) {
        let origin = if restored_from.is_some() {
            "was restored from another backup"
        } else {
            "already exists"
        };
        warnings.push(format!(
            "{guest} {origin}, so {} is not restored; `replace: true` overwrites it",
            task.archive
        ));
    }
    let mut disks = Drive::all(guest)?;
    disks.retain(Drive::is_owned);
    warnings.extend(storage_differences(guest, &disks, storage, None));
    warnings.extend(task.misplaced(pve, guest).await?);
    Ok(warnings)
}

impl Restore {
    /// Warnings for a guest that exists outside the task's `node` or `pool`, which only place a new one.
    pub(super) async fn misplaced(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Vec<String>> {
        placement_differences(pve, guest, self.guest.node.as_deref(), self.pool.as_deref()).await
    }
}
