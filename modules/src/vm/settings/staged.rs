//! Changes that someone has left pending, which a write to other keys must neither apply nor undo.

use pvbook_converge::{Error, Guest, GuestKind, Json, Look, Power, Result};

use super::compare::Edit;
use super::{Settings, boot};
use crate::vm::cloudinit::restart;

/// PVE applies everything that is pending with any write to a stopped VM's config (qemu-server,
/// `vmconfig_apply_pending`), even a disk's destruction. A container takes only the keys that the write names.
///
/// Refuses such a write unless the task `names` each pending key.
pub(crate) fn check(guest: &Guest, power: &Power, names: impl Fn(&str) -> bool) -> Result<()> {
    if power.running || guest.kind == GuestKind::Container {
        return Ok(());
    }
    let is_own = |key: &str| match key {
        // Nobody can stage these two. They are what a write left that failed half-way.
        "name" | "description" => true,
        boot::KEY => names(key) || boot::differs_only_by(guest, &names),
        "machine" => names(key) || names("ostype"),
        "bootdisk" => names(key) || names(boot::KEY),
        // A guest that powers itself off, or whose node fails, leaves the reminder of a restart pending.
        _ => names(key) || restart::is_reminder(guest, key),
    };
    let others: Vec<&str> = guest.pending.keys().map(String::as_str).filter(|key| !is_own(key)).collect();
    if others.is_empty() {
        return Ok(());
    }
    let Guest { vmid, node, .. } = guest;
    Err(Error::setup(format!(
        "{guest} is stopped with pending changes to {}, which PVE would apply along with any other setting",
        others.join(", ")
    ))
    .help(format!(
        "start the VM to apply them, or name them in this task; to drop them, on {node}, run `qm set {vmid} --revert {}`",
        others.join(",")
    )))
}

/// The `boot` setting that keeps a pending boot order, if the edits would undo it.
///
/// When PVE drops a device from the order or appends a CD-ROM, it starts from the order in effect and overwrites a
/// pending one. It takes the keys of a request in no fixed order, so the next round may have to send this again.
pub(super) fn boot_order(look: &Look, guest: &Guest, edits: &[Edit]) -> Result<Option<Settings>> {
    let note = format!("pending boot order of {}", guest.vmid);
    if let Some(overwritten) = boot::overwritten(guest, edits) {
        let kept = boot::side_effect(guest, edits)
            .map_or(guest.get(boot::KEY).map(str::to_owned), |diff| diff.after);
        look.pin(&note, || Ok(serde_json::json!({ "overwritten": overwritten, "kept": kept })))?;
        return setting(kept.as_deref()).map(Some);
    }
    match look.pinned(&note) {
        Some(noted)
            if noted.get("overwritten").and_then(Json::as_str) == guest.get(boot::KEY).map(str::trim) =>
        {
            setting(noted.get("kept").and_then(Json::as_str)).map(Some)
        }
        _ => Ok(None),
    }
}

fn setting(order: Option<&str>) -> Result<Settings> {
    match order {
        Some(order) => Settings::one(boot::KEY, order),
        None => Settings::one("delete", boot::KEY),
    }
}
