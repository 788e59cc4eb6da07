//! Telling whether a running VM has been restarted since its cloud-init data changed.
//!
//! PVE shows cloud-init settings as applied at once, and a live migration gives a VM a new QEMU process and a new
//! uptime just as a restart does. Only a pending change tells the two apart: it travels with the VM, and the next
//! start applies it, whoever asks for that start (qemu-server, `vm_start_nolock`). So pvbook leaves a reminder, which
//! is a pending change that does nothing: a key goes from unset to its default, or back.

use pvbook_converge::{Guest, Power};

use crate::pve::guest::common::{Description, Marker};

/// The keys that can hold a reminder, and their defaults. PVE ignores `autostart`, and tests `reboot` only for 0.
pub(crate) const REMINDERS: [(&str, &str); 2] = [("autostart", "0"), ("reboot", "1")];

/// The marker's value for the QEMU process that is running now.
pub(crate) fn process(power: &Power) -> String {
    power
        .pid
        .map_or_else(|| "new".to_owned(), |pid| pid.to_string())
}

/// Whether `key` can hold a reminder, and `value` is one of its two that mean the same.
pub(crate) fn is_default(key: &str, value: Option<&str>) -> bool {
    REMINDERS
        .iter()
        .any(|(name, default)| *name == key && value.is_none_or(|value| value == *default))
}

/// Whether the VM has a pending change of `key` that does nothing.
pub(crate) fn is_reminder(guest: &Guest, key: &str) -> bool {
    is_default(key, guest.get(key))
        && guest
            .pending
            .get(key)
            .is_some_and(|in_effect| is_default(key, in_effect.as_deref()))
}

pub(crate) fn has_reminder(guest: &Guest) -> bool {
    REMINDERS.iter().any(|(key, _)| is_reminder(guest, key))
}

/// Whether the VM has run on since before its cloud-init data last changed.
pub(crate) fn awaits_restart(guest: &Guest, description: &Description, power: &Power) -> bool {
    let Some(noted) = description.field(Marker::STALE_PROCESS) else {
        return false;
    };
    // The process counts too, as somebody may have reverted the reminder.
    power.running && (noted == process(power) || has_reminder(guest))
}
