//! What the effects on a guest do to its disks. A write that adds a volume to the config allocates it, and one that
//! leaves it nowhere in the config, not even as `unusedN`, frees it.

use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, NodeName};

use super::{Volume, is_stand_in, owner_of, storage_of};
use crate::{Effect, Found, Guest, Pve, Result};

/// The config keys that hold a volume, without their numbers.
const SLOTS: [&str; 9] = [
    "ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "rootfs", "mp", "unused",
];

/// One effect's change to a guest's own disks on one physical storage.
pub(super) struct Change {
    /// The disks that enter the config, or get another size in it.
    pub written: Vec<Volume>,
    pub freed: Vec<String>,
}

impl Change {
    pub fn apply(self, volumes: &mut Vec<Volume>) {
        volumes.retain(|volume| !self.freed.contains(&volume.volid));
        for disk in self.written {
            match volumes.iter_mut().find(|known| known.volid == disk.volid) {
                Some(known) => known.size = disk.size.or(known.size),
                None => volumes.push(disk),
            }
        }
    }
}

/// Whether [`change`] knows what the effect does.
pub(super) fn is_on_guest(effect: &Effect) -> bool {
    matches!(
        effect,
        Effect::CreateGuest(_) | Effect::UpdateGuest(_) | Effect::DestroyGuest(_)
    )
}

/// `None` if the effect is not one on a guest, or leaves its disks there as they are.
pub(super) async fn change(
    effect: &Effect,
    earlier: &Pve<'_>,
    node: &NodeName,
    storage: &str,
) -> Result<Option<Change>> {
    let disks_of = async |guest: &Guest| own_disks(earlier, guest, node, storage).await;
    let (before, after) = match effect {
        Effect::CreateGuest(guest) => (Vec::new(), disks_of(guest).await?),
        Effect::DestroyGuest(guest) => (disks_of(guest).await?, Vec::new()),
        Effect::UpdateGuest(guest) => {
            let before = match earlier.guest(guest.vmid).await? {
                Found::Guest(old) | Found::Unnamed(old) => disks_of(&old).await?,
                _ => Vec::new(),
            };
            (before, disks_of(guest).await?)
        }
        _ => return Ok(None),
    };
    let mut freed = Vec::new();
    for old in &before {
        if !after.iter().any(|disk| disk.volid == old.volid) {
            freed.push(old.volid.clone());
        }
    }
    let mut written = after;
    // A disk that is detached keeps its size, though the config no longer gives it.
    written.retain(|disk| {
        !before
            .iter()
            .any(|old| old.volid == disk.volid && (disk.size.is_none() || disk.size == old.size))
    });
    if written.is_empty() && freed.is_empty() {
        return Ok(None);
    }
    Ok(Some(Change { written, freed }))
}

/// The disks in the guest's config that bear its id, and that `node` has on `storage`.
async fn own_disks(
    pve: &Pve<'_>,
    guest: &Guest,
    node: &NodeName,
    storage: &str,
) -> Result<Vec<Volume>> {
    let mut settings: Vec<(&String, &String)> = guest.config.iter().collect();
    for (key, in_effect) in &guest.pending {
        if let Some(value) = in_effect {
            settings.push((key, value));
        }
    }
    let mut disks = Vec::new();
    for (key, value) in settings {
        if !SLOTS.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit())) {
            continue;
        }
        let props = Props::parse(key, value)?;
        let volid = props.get("file").unwrap_or_default();
        if storage_of(volid) != storage || owner_of(volid) != Some(guest.vmid) {
            continue;
        }
        let size = props
            .get("size")
            .and_then(|size| DiskSize::from_pve(size).ok());
        disks.push(Volume {
            volid: volid.to_owned(),
            size: size.map(DiskSize::bytes),
            is_foreseen: is_stand_in(volid),
            ..Volume::default()
        });
    }
    if !disks.is_empty() && guest.node != *node {
        let storages = pve.storages(node).await?;
        if !storages.iter().any(|it| it.id == storage && it.shared) {
            disks.clear();
        }
    }
    Ok(disks)
}
