//! What a drive setting means for a slot, given what the slot holds.
//!
//! `STORE:32` allocates a disk each time that it is sent and pushes the old one aside, so it is sent only to an empty
//! slot, and no setting ever replaces a disk. What counts only when a volume is made is compared with the volume.

use pvbook_converge::{Error, Guest, GuestKind, Result};
use pvbook_pve::DiskSize;
use pvbook_pve::props::Props;

use super::drives::{allocated_size, allocates, allocation};
use super::origin;
use crate::pve::guest::cloud_init::isos;
use crate::pve::guest::drive::{Drive, ROUNDING, is_mount};

/// The options that describe what PVE put into an EFI or TPM disk when it made it, each with its default. Changed
/// later, they would only mislead PVE about the volume (qemu-server, `create_efidisk` and `get_ovmf_files`).
const FIXED_AT_ALLOCATION: [(&str, &str, &str); 3] = [
    ("efidisk0", "efitype", "2m"),
    ("efidisk0", "pre-enrolled-keys", "0"),
    ("tpmstate0", "version", "v1.2"),
];

/// What of `wanted` is to be merged into the slot; `None` leaves the slot alone. A difference that no setting can
/// remove is refused, or added to `warnings`.
pub(super) fn resolve(
    guest: &Guest,
    slot: &str,
    wanted: &Props,
    warnings: &mut Vec<String>,
) -> Result<Option<Props>> {
    let mut wanted = Drive::new(slot, wanted.clone());
    if let Some(iso) = isos::attached(guest)?.filter(|_| wanted.is_cloud_init()) {
        let why = format!(
            "{guest} gets its cloud-init data from the ISO at {}",
            iso.slot
        );
        warnings.push(format!("{why}, so no cloud-init drive is added at {slot}"));
        return Ok(None);
    }
    if let Some(own) =
        Drive::cloud_init(guest)?.filter(|own| wanted.is_cloud_init() && own.slot != slot)
    {
        warnings.push(format!(
            "{guest} has its cloud-init drive at {}, so none is added at {slot}",
            own.slot
        ));
        return Ok(None);
    }
    // A drive whose removal is pending still fills its slot.
    let Some(present) = guest.get(slot).or(guest.in_effect(slot)) else {
        check_new(guest, &wanted)?;
        return Ok(Some(wanted.props));
    };
    let present = Drive::new(slot, Props::parse(slot, present)?);
    let asks_for_a_disk = allocation(&wanted).is_some() && !present.is_cdrom();
    if asks_for_a_disk || (wanted.is_cloud_init() && present.is_cloud_init()) {
        warnings.extend(creation_differences(guest, &wanted, &present)?);
        for creation_only in ["file", "import-from", "format"] {
            wanted.props.remove(creation_only);
        }
    } else if !wanted.volume().is_empty() && wanted.volume() != present.volume() {
        check_replacement(guest, &wanted, &present)?;
    } else if wanted
        .size()
        .is_some_and(|asked| !has_size(&present, asked))
        && !present.is_cdrom()
    {
        return Err(no_resizing(guest, slot, "has another size"));
    }
    wanted.props.remove("size");
    if wanted.props.holds("format", present.format()) {
        wanted.props.remove("format");
    }
    // PVE enrols all the certificates that it has, and notes the latest. Their names sort by age.
    if let (Some(asked), Some(enrolled)) =
        (wanted.props.get("ms-cert"), present.props.get("ms-cert"))
        && asked.starts_with("2023")
        && enrolled >= asked
    {
        wanted.props.remove("ms-cert");
    }
    for (_, option, default) in FIXED_AT_ALLOCATION.iter().filter(|(own, ..)| *own == slot) {
        if present.props.get(option).is_none() && wanted.props.holds(option, default) {
            wanted.props.remove(option);
        }
    }
    Ok(Some(wanted.props))
}

/// Whether the volume has the size that was `asked` for, or what a storage makes of that.
fn has_size(drive: &Drive, asked: DiskSize) -> bool {
    drive
        .size()
        .and_then(|size| size.bytes().checked_sub(asked.bytes()))
        .is_some_and(|excess| excess < ROUNDING)
}

fn check_new(guest: &Guest, wanted: &Drive) -> Result<()> {
    let slot = &wanted.slot;
    if wanted.volume().is_empty() {
        return Err(Error::failed(format!("{guest} has no drive at {slot}"))
            .help("to add one, give its `storage` and `size`"));
    }
    if slot.starts_with("mp") && wanted.props.get("mp").is_none() {
        return Err(Error::failed(format!(
            "the new {slot} of {guest} needs the path to mount it at"
        ))
        .help("give it as `mp`, as in `mp: /srv/data`"));
    }
    Ok(())
}

/// Only what holds no volume of the guest's may be exchanged: a CD-ROM's medium, or the host path of a mount point.
fn check_replacement(guest: &Guest, wanted: &Drive, present: &Drive) -> Result<()> {
    let slot = &wanted.slot;
    let media = present.is_cdrom() && wanted.is_cdrom() && !present.is_owned();
    let host_paths = is_mount(slot)
        && slot != "rootfs"
        && [present, wanted]
            .iter()
            .all(|mount| mount.volume().starts_with('/'));
    if media || host_paths {
        return Ok(());
    }
    let help = match guest.get(slot) {
        Some(_) => format!("use a free slot, or detach it first with `delete: {slot}`"),
        None => "its removal is pending: restart the guest first, or use a free slot".to_owned(),
    };
    Err(Error::failed(format!(
        "{slot} of {guest} holds {}, which a setting never replaces",
        present.volume()
    ))
    .help(help))
}

fn no_resizing(guest: &Guest, slot: &str, finding: &str) -> Error {
    let module = if guest.kind == GuestKind::Vm {
        "disk_resize"
    } else {
        "ct_resize"
    };
    Error::failed(format!(
        "{slot} of {guest} {finding}, and a setting resizes nothing"
    ))
    .help(format!(
        "grow it with `{module}: {{ disk: {slot}, size: ... }}`"
    ))
}

/// How the volume differs from the one that `wanted` would make in an empty slot.
fn creation_differences(guest: &Guest, wanted: &Drive, present: &Drive) -> Result<Vec<String>> {
    let slot = &wanted.slot;
    let mut differences = Vec::new();
    let storage = wanted.storage().unwrap_or_default();
    if present.storage() != wanted.storage() {
        let finding = format!(
            "{slot} of {guest} is {}, which is not on {storage}",
            present.volume()
        );
        if !present.is_cloud_init() {
            return Err(
                Error::failed(finding).help("name the storage that it is on, or move it first")
            );
        }
        differences.push(format!(
            "the cloud-init drive at {slot} of {guest} is not on {storage}, and a setting moves nothing"
        ));
    }
    if let (Some(asked), Some(size)) = (allocated_size(wanted), present.size()) {
        // PVE rounds a new disk to KiB, and a container's volume down to MiB.
        let rounded_off = if guest.kind == GuestKind::Vm {
            1 << 10
        } else {
            1 << 20
        };
        if size.bytes().saturating_add(rounded_off) < asked.bytes() {
            return Err(no_resizing(guest, slot, &format!("exists with {size}")));
        }
        if size.bytes() >= asked.bytes().saturating_add(ROUNDING)
            && !origin::was_made_with(guest, slot, asked)?
        {
            differences.push(format!(
                "{slot} of {guest} has {size}, not the {asked} that the task gives, and a setting resizes nothing"
            ));
        }
    }
    let format = present.format();
    if let Some(asked) = wanted.props.get("format")
        && asked != format
    {
        differences.push(format!(
            "{slot} of {guest} is {format}, not {asked}, and a setting converts nothing"
        ));
    }
    if let Some(source) = wanted.props.get("import-from")
        && origin::differs(guest, &origin::import_field(slot), source)?
    {
        differences.push(format!(
            "{slot} of {guest} was imported from something other than {source}, and a setting never replaces a disk"
        ));
    }
    Ok(differences)
}

/// Checks a drive's options once the task's have been merged into those that it has.
pub(super) fn check_merged(guest: &Guest, slot: &str, before: &Props, after: &Props) -> Result<()> {
    for (_, option, default) in FIXED_AT_ALLOCATION
        .iter()
        .filter(|(own, ..)| *own == slot && !before.is_empty())
    {
        let made_with = before.get(option).unwrap_or(default);
        let kept = after.holds(option, made_with)
            || (after.get(option).is_none() && made_with == *default);
        if !kept {
            let problem = format!(
                "{slot} of {guest} was made with {option}={made_with}, and `{option}` cannot change in an existing volume"
            );
            let help = format!(
                "to start afresh, without the keys that it holds, detach it with `delete: {slot}` and then give its `storage` again"
            );
            return Err(Error::failed(problem).help(help).at(option));
        }
    }
    let drive = Drive::new(slot, after.clone());
    let is_known = drive.storage().is_some() && !allocates(&drive);
    if let Some(asked) = after
        .get("format")
        .filter(|asked| is_known && *asked != drive.format() && !before.holds("format", asked))
    {
        return Err(Error::failed(format!(
            "{slot} of {guest} is {}, not {asked}, and a setting converts nothing",
            drive.format()
        ))
        .help("`vm_disk` converts a disk to another `format`"));
    }
    // PVE drops the note if it has enrolled nothing (qemu-server, `drive_change`).
    let enrols = after
        .get("ms-cert")
        .is_some_and(|name| name.starts_with("2023") && !before.holds("ms-cert", name));
    if enrols && !after.holds("pre-enrolled-keys", "1") {
        return Err(Error::failed(format!(
            "{slot} of {guest} takes `ms-cert` only with `pre-enrolled-keys`"
        )));
    }
    // PVE answers these with no more than "unable to parse drive options" (qemu-server, `parse_drive`).
    let limits = |option: &str| after.get(option).is_some() && !after.holds(option, "0");
    for (both, one) in [
        ("mbps", "mbps_rd"),
        ("mbps", "mbps_wr"),
        ("iops", "iops_rd"),
        ("iops", "iops_wr"),
    ] {
        if limits(both) && limits(one) {
            return Err(Error::failed(format!(
                "{slot} of {guest} cannot have `{one}` beside `{both}`"
            ))
            .help(format!(
                "remove one of them, as with `delete: {slot}.{both}`"
            )));
        }
    }
    Ok(())
}
