//! A guest that is already there: what overwriting it destroys, and how it differs from the task if it stays.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Impact, Pve, Result};
use pvbook_pve::text;

use super::Restore;
use super::contents::{Contents, archive_hash, is_saved};
use crate::guest::{Description, Marker};
use crate::lifecycle::snapshot;
use crate::vm::drive::Drive;

/// All that PVE destroys or replaces when it restores over `old`. It refuses to lose data that no backup of the
/// guest holds, unless `destroy_unsaved` allows that.
pub(super) async fn losses(
    pve: &Pve<'_>,
    old: &Guest,
    contents: &Contents,
    destroy_unsaved: bool,
) -> Result<Vec<Diff>> {
    let (mut diffs, mut unsaved) = (Vec::new(), Vec::new());
    let destroyed = |key: &str, before: String, after: Option<&str>| {
        Diff::value(key, Some(before), after.map(str::to_owned)).impact(Impact::Destroys)
    };
    for drive in Drive::all(old)?.iter().filter(|drive| drive.is_owned() && !drive.is_cloud_init()) {
        let in_backup = contents.saved.contains(&drive.slot);
        let disk = format!("on {}", drive.storage().unwrap_or_default());
        // Of a VM, PVE frees only the disks whose slots it restores, and detaches the others (qemu-server,
        // `restore_cleanup_oldconf`). A container loses every volume.
        if old.kind == GuestKind::Vm && !in_backup {
            diffs.push(Diff::value(&drive.slot, Some(disk), Some("detached".into())));
            continue;
        }
        if !in_backup || !is_saved(drive) {
            unsaved.push(drive.slot.clone());
        }
        diffs.push(destroyed(&drive.slot, disk, in_backup.then_some("the backup's")));
    }
    if old.kind == GuestKind::Container {
        for slot in old.config.keys().filter(|key| key.starts_with("unused")) {
            unsaved.push(slot.clone());
            diffs.push(destroyed(slot, "detached".into(), None));
        }
    }
    if !unsaved.is_empty() && !destroy_unsaved {
        return Err(Error::failed(format!(
            "the backup lacks {} of {old}, which a restore would destroy",
            unsaved.join(", ")
        ))
        .help("restore under another id, or set `destroy_unsaved: true`"));
    }
    for name in snapshot::names(pve, old).await? {
        diffs.push(destroyed(&format!("snapshot {name}"), "taken".into(), None));
    }
    if !old.is_foreseen() {
        let rules = pve.get(&old.path("/firewall/rules")).await?;
        if rules.as_array().is_some_and(|rules| !rules.is_empty()) {
            diffs.push(destroyed("firewall", "current".into(), Some("the backup's, if it holds any rules")));
        }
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
    let restored_from = Description::of(guest)?.field(Marker::RESTORED).map(str::to_owned);
    if restored_from != Some(archive_hash(&task.archive)) {
        let origin =
            if restored_from.is_some() { "was restored from another backup" } else { "already exists" };
        warnings.push(format!(
            "{guest} {origin}, so {} is not restored; `replace: true` overwrites it",
            task.archive
        ));
    }
    if let Some(wanted) = storage {
        for drive in Drive::all(guest)?.iter().filter(|drive| drive.is_owned()) {
            if let Some(actual) = drive.storage().filter(|actual| *actual != wanted) {
                warnings.push(format!(
                    "{} of {guest} is on `{actual}`, not on `{wanted}`, and stays there",
                    drive.slot
                ));
            }
        }
    }
    warnings.extend(outside_pool(pve, guest, task.pool.as_deref()).await?);
    Ok(warnings)
}

/// The warning for a guest that exists outside `pool`, which only a new guest joins.
pub(super) async fn outside_pool(pve: &Pve<'_>, guest: &Guest, pool: Option<&str>) -> Result<Option<String>> {
    let Some(pool) = pool else { return Ok(None) };
    let actual = match pve.fact(&format!("pool of {}", guest.acl())) {
        Some(foreseen) => text(&foreseen),
        None => {
            let guests = pve.shared_now("/cluster/resources", &[("type", "vm")]).await?;
            let row = guests.as_array().into_iter().flatten().find(|row| row["vmid"] == guest.vmid.get());
            row.and_then(|row| text(&row["pool"]))
        }
    };
    let warning =
        format!("{guest} is not in the pool `{pool}`, which only a new guest joins; `pool_member` adds it");
    Ok((actual.as_deref() != Some(pool)).then_some(warning))
}
