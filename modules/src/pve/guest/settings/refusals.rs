//! Edits that PVE would store as something else, or fail on after it has written other keys of the same request.

use pvbook_converge::{Error, Guest, GuestKind, Pve, Result};
use pvbook_pve::Version;
use pvbook_pve::props::Props;

use super::compare::Edit;
use super::keys::Form;
use super::{boot, drives};
use crate::pve::guest::drive::Drive;

/// With cgroup v2, PVE stores this in place of any larger weight (pve-common, `clamp_cpu_shares`).
const MOST_CPU_UNITS: u64 = 10_000;
/// PVE 9 skips these options of a drive without a word (qemu-server, `parse_drive`).
const GEOMETRY: [&str; 4] = ["cyls", "heads", "secs", "trans"];

pub(super) async fn check(pve: &Pve<'_>, guest: &Guest, edit: &Edit, all: &[Edit]) -> Result<()> {
    let name = &edit.name;
    let stays_protected = guest.get("protection") == Some("1") && !all.iter().any(lifts_protection);
    if stays_protected && is_guarded(guest, edit) {
        return Err(Error::failed(format!(
            "{guest} is protected, so PVE keeps {name} as it is"
        ))
        .help("give `protection: false`, in this task or an earlier one"));
    }
    let number = edit.new.as_deref().and_then(|new| new.parse::<u64>().ok());
    if name == "cpuunits" && number.is_some_and(|units| units > MOST_CPU_UNITS) {
        return Err(
            Error::invalid(format!("PVE would lower `cpuunits` to {MOST_CPU_UNITS}"))
                .help("the weight is relative to that of other guests, which have 100 by default"),
        );
    }
    let Some(props) = edit.new_props() else {
        return Ok(());
    };
    if name == boot::KEY {
        return boot::check_devices(guest, &props, all);
    }
    if edit.key.form == Form::Drive {
        return check_drive(pve, guest, edit, props).await;
    }
    Ok(())
}

pub(super) fn lifts_protection(edit: &Edit) -> bool {
    edit.name == "protection" && edit.new.as_deref() != Some("1")
}

/// Whether `protection` forbids the edit: a VM's drive cannot be removed, and a container's not even changed.
pub(super) fn is_guarded(guest: &Guest, edit: &Edit) -> bool {
    edit.key.form == Form::Drive && (edit.new.is_none() || guest.kind == GuestKind::Container)
}

async fn check_drive(pve: &Pve<'_>, guest: &Guest, edit: &Edit, props: Props) -> Result<()> {
    let slot = &edit.name;
    let old = edit.old_props().unwrap_or_else(|| Props::new(slot));
    if let Some(option) = GEOMETRY
        .iter()
        .find(|option| props.get(option).is_some_and(|new| !old.holds(option, new)))
        && pve.version().await? >= Version::new(9, 0)
    {
        return Err(
            Error::setup(format!("PVE 9 no longer stores a drive's `{option}`"))
                .help("leave it out"),
        );
    }
    let drive = Drive::new(slot, props);
    let attaches =
        old.is_empty() && drive.is_owned() && !drive.is_cdrom() && !drives::allocates(&drive);
    if attaches
        && let Some(asked) = drive.size()
        && let Some(size) = drive.stored_size(pve, guest).await?
        && size != asked
    {
        return Err(Error::failed(format!(
            "{} has {size}, not {asked}, and attaching it resizes nothing",
            drive.volume()
        ))
        .help("leave `size` out")
        .at("size"));
    }
    Ok(())
}

/// One `base64` flag says how all of the SMBIOS texts are written, so a merge must not mix the two ways.
pub(super) fn check_smbios(
    guest: &Guest,
    before: &Props,
    wanted: &Props,
    after: &Props,
) -> Result<()> {
    let is_encoded = |props: &Props| props.holds("base64", "1");
    for (field, value) in after
        .iter()
        .filter(|(field, _)| !matches!(*field, "uuid" | "base64"))
    {
        let is_given = wanted.get(field).is_some();
        if !is_given && is_encoded(before) != is_encoded(after) {
            return Err(Error::failed(format!(
                "changing `base64` would change what smbios1's {field} of {guest} means"
            ))
            .help(format!("give `{field}` too, or `delete: smbios1.{field}`")));
        }
        if is_given && before.get(field) != Some(value) && is_encoded(after) && !is_encoded(wanted)
        {
            return Err(Error::failed(format!(
                "{guest} has its smbios1 in Base64, so `{field}` would be decoded"
            ))
            .help("give `base64: true`, and the value through `| b64encode`"));
        }
    }
    Ok(())
}
