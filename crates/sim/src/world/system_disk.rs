//! The operating system goes with the disk that it is on.
//!
//! A guest holds the files and the behaviour of the system that it last booted. A copy stays on the boot disk when that
//! leaves its slot, and takes the place of the system of whichever VM next boots from the disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Guest, World};
use crate::Behaviour;
use crate::error::Outcome;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct System {
    files: BTreeMap<String, Vec<u8>>,
    behaviour: Behaviour,
    /// cloud-init keeps the last instance-id on the disk, in /var/lib/cloud.
    instance_id: Option<String>,
}

fn last_instance_id(guest: &Guest) -> Option<String> {
    let mut boots = guest.boots.iter().rev();
    let image = boots.find_map(|boot| boot.cloud_init.as_ref())?;
    Some(image.instance_id.clone())
}

/// A VM with no boot order boots from its first disk.
fn boot_volume(guest: &Guest) -> Option<String> {
    let firmware = ["efidisk0", "tpmstate0"];
    let mut disks = guest.config.drives();
    let first = disks.find(|(key, drive)| !drive.is_cdrom() && !firmware.contains(key));
    let drive = guest
        .boot_disks()
        .next()
        .or(first.map(|(_, drive)| drive))?;
    Some(drive.file)
}

impl World {
    /// Call this before the disk at `key` leaves its slot.
    pub fn store_system(&mut self, vmid: u32, key: &str) -> Outcome {
        let guest = self.guest(vmid)?;
        let leaving = guest.config.disks().find(|(slot, _)| *slot == key);
        let boot_disk = boot_volume(guest);
        let Some((_, drive)) = leaving.filter(|(_, drive)| boot_disk.as_ref() == Some(&drive.file))
        else {
            return Ok(());
        };
        let system = System {
            files: guest.files.clone(),
            behaviour: guest.behaviour.clone(),
            instance_id: last_instance_id(guest),
        };
        let node = guest.node.clone();
        if let Some(volume) = self.volume_mut(&node, &drive.file) {
            // A disk that has not been booted since it came into the slot still has the system that it came with.
            volume.system.get_or_insert(Box::new(system));
        }
        Ok(())
    }

    /// Gives a guest that is about to boot the system on its boot disk. Returns the instance-id that this last saw.
    pub(super) fn load_system(&mut self, vmid: u32) -> Outcome<Option<String>> {
        let guest = self.guest(vmid)?;
        let (node, boot_disk) = (guest.node.clone(), boot_volume(guest));
        let stored = boot_disk.and_then(|volid| self.volume_mut(&node, &volid)?.system.take());
        let guest = self.guest_mut(vmid)?;
        let Some(system) = stored else {
            return Ok(last_instance_id(guest));
        };
        guest.files = system.files;
        guest.behaviour = system.behaviour;
        Ok(system.instance_id)
    }
}
