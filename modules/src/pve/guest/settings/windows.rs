//! What PVE does differently for a Windows VM: it pins the version of the machine type, so that Windows keeps seeing
//! the same hardware (qemu-server, `check_and_pin_machine_string`).

use pvbook_converge::{Diff, Guest, UNKNOWN};
use pvbook_pve::props::Props;

use super::compare::Edit;

pub(super) const MACHINE: &str = "machine";

pub(super) fn is_windows(ostype: Option<&str>) -> bool {
    ostype.is_some_and(|ostype| ostype.starts_with('w'))
}

/// What the versions of a machine type begin with, if the type names none.
fn version_prefix(machine_type: &str) -> Option<&'static str> {
    match machine_type {
        "pc" => Some("pc-i440fx-"),
        "q35" => Some("pc-q35-"),
        "virt" => Some("virt-"),
        _ => None,
    }
}

/// Whether the `stored` machine is a version of the type that is `wanted`.
pub(super) fn is_pinned(stored: &Props, wanted: &Props) -> bool {
    let prefix = wanted.get("type").and_then(version_prefix);
    prefix
        .zip(stored.get("type"))
        .is_some_and(|(prefix, stored)| stored.starts_with(prefix))
}

/// The change to `machine` that comes with making an existing VM a Windows one.
pub(super) fn pinning(guest: &Guest, edits: &[Edit]) -> Option<Diff> {
    let becomes_windows = edits
        .iter()
        .any(|edit| edit.name == "ostype" && is_windows(edit.new.as_deref()));
    if !becomes_windows
        || guest.pending.contains_key(MACHINE)
        || edits.iter().any(|edit| edit.name == MACHINE)
    {
        return None;
    }
    let before = guest.get(MACHINE).map(str::to_owned);
    Some(Diff::value(MACHINE, before, Some(pinned_machine(guest)?)))
}

/// The guest's `machine` with the version that PVE would give it, unless it has one.
pub(super) fn pinned_machine(guest: &Guest) -> Option<String> {
    let mut machine = Props::parse(MACHINE, guest.get(MACHINE).unwrap_or_default()).ok()?;
    let usual = if guest.get("arch") == Some("aarch64") {
        "virt"
    } else {
        "pc"
    };
    let prefix = version_prefix(machine.get("type").unwrap_or(usual))?;
    machine.set("type", &format!("{prefix}{UNKNOWN}")).ok()?;
    Some(machine.to_string())
}
