//! Explaining PVE's refusal to make a cloud-init volume where an earlier one was left behind.

use pvbook_converge::{Guest, Step, Storage};
use pvbook_pve::Vmid;

use crate::pve::guest::drive::Drive;

/// The fix for PVE's refusal to allocate a cloud-init volume whose fixed name is taken.
pub(crate) fn explain_stale_volume(text: &str, vmid: Vmid, storage: &Storage) -> Option<String> {
    let name = format!("vm-{vmid}-cloudinit");
    if !text.contains(&name) || !(text.contains("already exists") || text.contains("File exists")) {
        return None;
    }
    let extension = ["qcow2", "raw"]
        .into_iter()
        .find(|extension| text.contains(&format!("{name}.{extension}")));
    let name = extension.map_or_else(
        || name.clone(),
        |extension| format!("{vmid}/{name}.{extension}"),
    );
    let Storage { id, node, .. } = storage;
    Some(format!(
        "an earlier VM {vmid}, or a migration that died, left the volume {id}:{name} behind; if \
         nothing uses it, run `pvesm free {id}:{name}` on {node}"
    ))
}

/// Has a migration's step explain that refusal. `receivers` are the storages that get each of the guest's slots.
pub(crate) fn explain_arrival(step: Step, guest: &Guest, receivers: &[(String, Storage)]) -> Step {
    let slot = Drive::cloud_init(guest)
        .ok()
        .flatten()
        .map(|drive| drive.slot);
    let storage = receivers
        .iter()
        .find(|(key, _)| Some(key) == slot.as_ref())
        .map(|(_, to)| to.clone());
    let vmid = guest.vmid;
    step.explain(move |text| explain_stale_volume(text, vmid, storage.as_ref()?))
}
