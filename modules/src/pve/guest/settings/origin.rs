//! What a guest or a disk was made from. PVE does not keep that, so the marker holds a hash of it, with which a later
//! run compares its own arguments.

use pvbook_cluster::sha256;
use pvbook_converge::{Guest, GuestKind, Result};
use pvbook_pve::DiskSize;

use super::compare::Edit;
use super::drives;
use super::keys::Form;
use crate::pve::guest::common::cloned_from::boot_disk;
use crate::pve::guest::common::{ClonedFrom, Description, Marker, volumes};
use crate::pve::guest::drive::Drive;

/// The marker's field for the source of the disk at `slot`.
pub(crate) fn import_field(slot: &str) -> String {
    format!("from.{slot}")
}

/// The marker's field for the size that the disk at `slot` was made with.
fn size_field(slot: &str) -> String {
    format!("size.{slot}")
}

/// Whether the disk at `slot` is on record as having been made with `size`, whatever it has grown to since.
pub(super) fn was_made_with(guest: &Guest, slot: &str, size: DiskSize) -> Result<bool> {
    Ok(Description::of(guest)?.field(&size_field(slot)) == Some(&size.to_string()))
}

pub(crate) fn fingerprint(source: &str) -> String {
    format!("{:.12}", sha256(source.as_bytes()))
}

/// Adds the field to the description's marker, if it has one.
pub(crate) fn record(description: &mut Description, field: &str, source: &str) {
    description.set(field, Some(fingerprint(source)));
}

/// False where nothing was recorded.
pub(crate) fn differs(guest: &Guest, field: &str, source: &str) -> Result<bool> {
    Ok(Description::of(guest)?
        .field(field)
        .is_some_and(|recorded| recorded != fingerprint(source)))
}

/// Forgets how the disk at `slot` was made, as another has taken its place.
pub(crate) fn forget_disk(marker: &mut Marker, slot: &str) {
    marker.set(&import_field(slot), None);
    marker.set(&size_field(slot), None);
}

/// Records the source or the size of each disk that the edits make, and forgets those of each disk that leaves its slot.
pub(super) fn record_disks(description: &mut Description, edits: &[Edit]) {
    for edit in edits.iter().filter(|edit| edit.key.form == Form::Drive) {
        let slot = &edit.name;
        if edit.old.is_some() && edit.new.is_some() && !edit.replaces_disk() {
            continue;
        }
        ClonedFrom::forget_slot(description, slot);
        let drive = edit.new_drive();
        let source = drive
            .as_ref()
            .and_then(|drive| drive.props.get("import-from"));
        let size = drive.as_ref().and_then(drives::allocated_size);
        description.set(&import_field(slot), source.map(fingerprint));
        description.set(&size_field(slot), size.map(|size| size.to_string()));
    }
}

/// The marker's field for the volume that a clone boots from, as `HASH:SIZE`.
pub(crate) const SYSTEM_VOLUME: &str = "from.volume";

pub(crate) fn system_volume_record(disk: &Drive) -> String {
    let size = disk.props.get("size").unwrap_or_default();
    format!("{}:{size}", fingerprint(disk.volume()))
}

/// The clone's system volume, if the VM now boots from another disk.
///
/// A name alone proves little. A restore or a migration numbers the volumes anew, and a move to another storage may
/// leave the old one behind as an unused disk. In both cases the disk that the VM boots from has the recorded size.
pub(crate) fn displaced_system_volume(
    guest: &Guest,
    description: &Description,
) -> Result<Option<Drive>> {
    let record = description
        .field(SYSTEM_VOLUME)
        .and_then(|record| record.split_once(':'));
    let (Some((hash, size)), Some(boot)) = (record, boot_disk(guest)?) else {
        return Ok(None);
    };
    let mut drives = volumes::in_config(guest)?.into_iter();
    let Some(named) =
        drives.find(|drive| drive.slot != boot.slot && fingerprint(drive.volume()) == hash)
    else {
        return Ok(None);
    };
    let may_be_another = match named.props.get("size") {
        Some(own_size) => own_size != size,
        None => named.storage() != boot.storage(),
    };
    if may_be_another && boot.props.get("size") == Some(size) {
        return Ok(None);
    }
    Ok(Some(named))
}

/// Records the system volume of a clone that is about to get another disk, so that a rebuild can tell the two apart.
pub(crate) fn record_system_volume(guest: &Guest, description: &mut Description) -> Result<()> {
    if guest.kind == GuestKind::Vm
        && ClonedFrom::of(description).is_some()
        && displaced_system_volume(guest, description)?.is_none()
        && let Some(disk) = boot_disk(guest)?
    {
        description.set(SYSTEM_VOLUME, Some(system_volume_record(&disk)));
    }
    Ok(())
}

/// The marker's field for the archive that a container was unpacked from.
pub(crate) const ARCHIVE: &str = "from.ostemplate";

/// The warning for a container that was unpacked from another archive.
pub(crate) fn other_archive(guest: &Guest, archive: &str) -> Result<Option<String>> {
    if !differs(guest, ARCHIVE, archive)? {
        return Ok(None);
    }
    Ok(Some(format!(
        "{guest} was made from an `ostemplate` other than {archive}, and is never rebuilt"
    )))
}
