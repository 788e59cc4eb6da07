//! What the effects on a guest do to its disks. A write that adds a volume to the config allocates it, and one that
//! leaves it nowhere in the config, not even as `unusedN`, frees it.

use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, NodeName};

use super::{Volume, owner_of, storage_of};
use crate::{Effect, Found, Guest, Pve, Result};

/// The config keys that hold a volume, without their numbers.
const SLOTS: [&str; 9] = [
    "ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "rootfs", "mp", "unused",
];

/// Whether a plan has made this name up for a new disk. PVE takes the lowest number that is free on the storage
/// (pve-storage, `get_next_vm_diskname` in Plugin.pm), which only the run will tell.
pub fn is_stand_in(volid: &str) -> bool {
    volid.trim_end_matches(".raw").ends_with("-new")
}

/// One effect's change to a guest's own disks on one physical storage.
pub(super) struct Change {
    /// The disks that the guest has afterwards. A detached one has no size in the config.
    pub kept: Vec<Volume>,
    pub freed: Vec<String>,
}

impl Change {
    pub fn apply(self, volumes: &mut Vec<Volume>) {
        volumes.retain(|volume| !self.freed.contains(&volume.volid));
        for disk in self.kept {
            match volumes.iter_mut().find(|known| known.volid == disk.volid) {
                Some(known) => known.size = disk.size.or(known.size),
                None => volumes.push(disk),
            }
        }
    }
}

/// `None` if the effect is not one on a guest.
pub(super) async fn change(
    effect: &Effect,
    earlier: &Pve<'_>,
    node: &NodeName,
    storage: &str,
) -> Result<Option<Change>> {
    let disks_of = async |guest: &Guest| own_disks(earlier, guest, node, storage).await;
    let (before, kept) = match effect {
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
    let mut freed: Vec<String> = before.into_iter().map(|disk| disk.volid).collect();
    freed.retain(|volid| !kept.iter().any(|disk| disk.volid == *volid));
    Ok(Some(Change { kept, freed }))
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
