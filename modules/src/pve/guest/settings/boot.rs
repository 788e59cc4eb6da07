//! What PVE does to a VM's boot order unasked: it drops a device that is removed, and appends a CD-ROM that is set.

use pvbook_converge::{Diff, Error, Guest, GuestKind, Result};
use pvbook_pve::props::Props;
use pvbook_pve::tags;

use super::compare::Edit;
use crate::pve::guest::drive::Drive;

pub(crate) const KEY: &str = "boot";

/// Empty for a VM that has the old kind of setting, or none.
fn order(guest: &Guest) -> Vec<String> {
    devices(guest.get(KEY).filter(|_| guest.kind == GuestKind::Vm))
}

fn devices(setting: Option<&str>) -> Vec<String> {
    let props = setting.and_then(|boot| Props::parse(KEY, boot).ok());
    let order = props
        .as_ref()
        .and_then(|props| props.get("order"))
        .unwrap_or_default();
    tags::split(order).map(str::to_owned).collect()
}

fn value(order: &[String]) -> Option<String> {
    if order.is_empty() {
        return None;
    }
    Some(format!("order={}", order.join(";")))
}

/// What PVE makes of the order `before` when it gets these edits.
fn edited(before: &[String], edits: &[Edit]) -> Vec<String> {
    let mut after = before.to_vec();
    after.retain(|device| {
        !edits
            .iter()
            .any(|edit| edit.name == *device && edit.new.is_none())
    });
    for drive in edits.iter().filter_map(Edit::new_drive) {
        let is_medium = drive.is_cdrom() && !drive.is_cloud_init();
        if is_medium && !after.is_empty() && !after.contains(&drive.slot) {
            after.push(drive.slot);
        }
    }
    after
}

/// The change to `boot` that comes with these edits, unless one of them is to `boot` itself.
pub(super) fn side_effect(guest: &Guest, edits: &[Edit]) -> Option<Diff> {
    let before = order(guest);
    let after = edited(&before, edits);
    if edits.iter().any(|edit| edit.name == KEY) {
        return None;
    }
    change(&before, &after)
}

fn change(before: &[String], after: &[String]) -> Option<Diff> {
    if after == before {
        return None;
    }
    Some(Diff::value(KEY, value(before), value(after)))
}

/// The setting that PVE gives a new VM that has none: its first disk, CD-ROM and NIC, or else a space (qemu-server,
/// `get_default_bootdevices` and `print_bootorder`).
pub(super) fn default_for(guest: &Guest) -> Result<String> {
    let mut drives = Vec::new();
    for bus in ["ide", "scsi", "virtio", "sata"] {
        for index in 0..31 {
            if let Some(drive) = Drive::at(guest, &format!("{bus}{index}"))? {
                drives.push(drive);
            }
        }
    }
    let mut order = Vec::new();
    for is_cdrom in [false, true] {
        if let Some(drive) = drives.iter().find(|drive| drive.is_cdrom() == is_cdrom) {
            order.push(drive.slot.clone());
        }
    }
    let mut nics = (0..32).map(|index| format!("net{index}"));
    if let Some(nic) = nics.find(|nic| guest.get(nic).is_some()) {
        order.push(nic);
    }
    Ok(value(&order).unwrap_or_else(|| " ".to_owned()))
}

/// The removal of `bootdisk` that comes with writing an order.
pub(super) fn drops_bootdisk(guest: &Guest, edits: &[Edit]) -> Option<Diff> {
    let writes_order = edits
        .iter()
        .any(|edit| edit.name == KEY && !devices(edit.new.as_deref()).is_empty());
    if !writes_order || edits.iter().any(|edit| edit.name == "bootdisk") {
        return None;
    }
    Some(Diff::value(
        "bootdisk",
        Some(guest.get("bootdisk")?.to_owned()),
        None,
    ))
}

/// The setting that PVE would write over a pending one because of these edits.
pub(super) fn overwritten(guest: &Guest, edits: &[Edit]) -> Option<String> {
    let in_effect = devices(guest.pending.get(KEY)?.as_deref());
    let after = edited(&in_effect, edits);
    if after == in_effect {
        return None;
    }
    Some(value(&after).unwrap_or_default())
}

/// Whether the pending order is the one in effect, apart from the devices that are `named`.
pub(super) fn differs_only_by(guest: &Guest, named: impl Fn(&str) -> bool) -> bool {
    let (mut pending, mut in_effect) = (order(guest), devices(guest.in_effect(KEY)));
    let has_other_devices = pending.len() != in_effect.len();
    pending.retain(|device| !named(device));
    in_effect.retain(|device| !named(device));
    has_other_devices && pending == in_effect
}

/// PVE finds a missing device only after it has written other keys.
pub(super) fn check_devices(guest: &Guest, boot: &Props, edits: &[Edit]) -> Result<()> {
    for device in tags::split(boot.get("order").unwrap_or_default()) {
        let exists = match edits.iter().find(|edit| edit.name == device) {
            Some(edit) => edit.new.is_some(),
            None => guest.get(device).or(guest.in_effect(device)).is_some(),
        };
        // A VM that is being made may get the device from a later task.
        if !exists && guest.origin.is_some() {
            return Err(Error::failed(format!(
                "the boot order names `{device}`, which {guest} does not have"
            )));
        }
    }
    Ok(())
}

/// The change to `boot` that comes with removing the device at `slot`.
pub(crate) fn without(guest: &Guest, slot: &str) -> Option<Diff> {
    let before = order(guest);
    let after = before
        .iter()
        .filter(|device| *device != slot)
        .cloned()
        .collect::<Vec<_>>();
    change(&before, &after)
}

/// Gives a forecast's `guest` the order that `change` ends with.
pub(crate) fn foresee(guest: &mut Guest, change: &Diff) {
    guest.set(KEY, change.after.clone());
}

/// Whether PVE appends `slot` to the order when it gets a CD-ROM.
pub(crate) fn would_append(guest: &Guest, slot: &str) -> bool {
    let order = order(guest);
    !order.is_empty() && !order.iter().any(|device| device == slot)
}

/// The setting that takes `slot` out of the order again, if it is where PVE appends it.
pub(crate) fn without_appended(guest: &Guest, slot: &str) -> Option<String> {
    order(guest)
        .split_last()
        .filter(|(last, _)| *last == slot)
        .and_then(|(_, rest)| value(rest))
}
