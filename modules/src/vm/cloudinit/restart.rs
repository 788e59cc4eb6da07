//! Telling whether a running VM has been restarted since its cloud-init data changed.
//!
//! PVE shows cloud-init settings as applied at once, and a live migration gives a VM a new QEMU process and a new
//! uptime just as a restart does. Only a pending change tells the two apart: it travels with the VM, and the next
//! start applies it, whoever asks for that start (qemu-server, `vm_start_nolock`). So pvbook leaves one that does
//! nothing: `autostart`, a key that PVE ignores, goes from unset to its default of 0, or back.

use pvbook_converge::{Guest, Power};

use crate::guest::{Description, Marker};

/// The key whose pending change stands for new cloud-init data.
pub(crate) const REMINDER: &str = "autostart";

/// The marker's value for the QEMU process that is running now.
pub(crate) fn process(power: &Power) -> String {
    power.pid.map_or_else(|| "new".to_owned(), |pid| pid.to_string())
}

/// Whether `value` of the reminder's key is one of the two that mean the same.
pub(crate) fn is_default(value: Option<&str>) -> bool {
    matches!(value, None | Some("0"))
}

/// Whether pvbook has left its pending change, and no start has applied it yet.
pub(crate) fn has_reminder(guest: &Guest, description: &Description) -> bool {
    description.field(Marker::STALE_PROCESS).is_some()
        && is_default(guest.get(REMINDER))
        && guest.pending.get(REMINDER).is_some_and(|in_effect| is_default(in_effect.as_deref()))
}

/// Whether the VM has run on since before its cloud-init data last changed.
pub(crate) fn awaits_restart(guest: &Guest, description: &Description, power: &Power) -> bool {
    // The process counts too, as a VM with `autostart: 1` gets no reminder.
    let same_process = description.field(Marker::STALE_PROCESS) == Some(&process(power));
    power.running && (same_process || has_reminder(guest, description))
}
