//! What PVE does to a VM's boot order unasked: it drops a device that is removed, and appends a CD-ROM that is set.

use pvbook_converge::{Diff, Guest, GuestKind};
use pvbook_pve::props::Props;

use super::compare::Edit;
use super::keys::Form;
use crate::vm::drive::Drive;

pub(crate) const KEY: &str = "boot";

/// Empty for a VM that has the old kind of setting, or none.
fn order(guest: &Guest) -> Vec<String> {
    let props =
        guest.get(KEY).filter(|_| guest.kind == GuestKind::Vm).and_then(|boot| Props::parse(KEY, boot).ok());
    let order = props.as_ref().and_then(|props| props.get("order")).unwrap_or_default();
    order.split_terminator(';').map(str::to_owned).collect()
}

fn value(order: &[String]) -> Option<String> {
    (!order.is_empty()).then(|| format!("order={}", order.join(";")))
}

/// The change to `boot` that comes with these edits, unless one of them is to `boot` itself.
pub(super) fn side_effect(guest: &Guest, edits: &[Edit]) -> Option<Diff> {
    let before = order(guest);
    let mut after = before.clone();
    after.retain(|device| !edits.iter().any(|edit| edit.name == *device && edit.new.is_none()));
    for edit in edits.iter().filter(|edit| edit.key.form == Form::Drive) {
        let drive = edit.new_props().map(|props| Drive { slot: edit.name.clone(), props });
        let is_medium = drive.is_some_and(|drive| drive.is_cdrom() && !drive.is_cloud_init());
        if is_medium && !after.is_empty() && !after.contains(&edit.name) {
            after.push(edit.name.clone());
        }
    }
    let stands = after == before || edits.iter().any(|edit| edit.name == KEY);
    (!stands).then(|| Diff::value(KEY, value(&before), value(&after)))
}

/// The change to `boot` that comes with removing the device at `slot`.
pub(crate) fn without(guest: &Guest, slot: &str) -> Option<Diff> {
    let before = order(guest);
    let after = before.iter().filter(|device| *device != slot).cloned().collect::<Vec<_>>();
    (after != before).then(|| Diff::value(KEY, value(&before), value(&after)))
}

/// Gives a forecast's `guest` the order that `change` ends with.
pub(crate) fn foresee(guest: &mut Guest, change: &Diff) {
    guest.config.shift_remove(KEY);
    guest.config.extend(change.after.clone().map(|order| (KEY.to_owned(), order)));
}

/// Whether PVE appends `slot` to the order when it gets a CD-ROM.
pub(crate) fn would_append(guest: &Guest, slot: &str) -> bool {
    let order = order(guest);
    !order.is_empty() && !order.iter().any(|device| device == slot)
}

/// The setting that takes `slot` out of the order again, if it is where PVE appends it.
pub(crate) fn without_appended(guest: &Guest, slot: &str) -> Option<String> {
    order(guest).split_last().filter(|(last, _)| *last == slot).and_then(|(_, rest)| value(rest))
}
