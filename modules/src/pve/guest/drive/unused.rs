//! The disks that PVE keeps as `unusedN` once they have left their slots, as a forecast shows them.

use pvbook_converge::{Guest, Result};

use super::Drive;

/// How many `unusedN` a config can have.
const UNUSED_SLOTS: u32 = 256;

impl Drive {
    /// PVE keeps a guest's own disk that has left its slot as the first free `unusedN`.
    pub fn set_aside(&self, guest: &mut Guest) {
        if self.is_cdrom() || self.owner() != Some(guest.vmid) {
            return;
        }
        let mut slots = (0..UNUSED_SLOTS).map(|index| format!("unused{index}"));
        if let Some(slot) = slots.find(|slot| guest.get(slot).is_none()) {
            guest.config.insert(slot, self.volume().to_owned());
        }
    }

    /// The drives that the running guest has, and those that a pending change would take out of their slots.
    pub fn all_in_effect(guest: &Guest) -> Result<Vec<Self>> {
        let mut in_effect = guest.clone();
        for (key, value) in &guest.pending {
            if let Some(value) = value {
                in_effect.config.insert(key.clone(), value.clone());
            }
        }
        Self::all(&in_effect)
    }
}

fn has_volume(guest: &Guest, volume: &str) -> bool {
    let mut values = guest.config.values();
    values.any(|value| value.split(',').next() == Some(volume))
}

/// `after` gets as `unusedN` each volume of `before` that it has no place for and that `survives`.
pub(crate) fn keep_unused(
    before: &Guest,
    after: &mut Guest,
    survives: impl Fn(&Drive) -> bool,
) -> Result<()> {
    after.config.retain(|key, _| !key.starts_with("unused"));
    for (key, volume) in &before.config {
        if key.starts_with("unused") && !has_volume(after, volume) {
            after.config.insert(key.clone(), volume.clone());
        }
    }
    for drive in Drive::all_in_effect(before)?
        .into_iter()
        .chain(Drive::all(before)?)
    {
        if survives(&drive) && !has_volume(after, drive.volume()) {
            drive.set_aside(after);
        }
    }
    Ok(())
}

/// The guest once what was pending is in effect.
pub(crate) fn apply_pending(guest: &mut Guest) -> Result<()> {
    if guest.pending.is_empty() {
        return Ok(());
    }
    let before = guest.clone();
    guest.pending.clear();
    keep_unused(&before, guest, |_| true)
}
