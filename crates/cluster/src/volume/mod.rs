//! What storages hold: ISOs, container templates, imports, snippets, backups and guests' disks.
//!
//! A volume is on one physical storage. A shared storage is the same on every node, while the id of any other
//! stands for a different storage on each node.

mod backup;
mod cloud_init;
mod disks;
mod listing;
mod lookup;
mod snippet;

use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;

pub use backup::BackupConfig;
pub use cloud_init::{CloudInitChanges, CloudInitDump};

use indexmap::IndexMap;
pub use listing::{Listing, Volumes};
pub use lookup::Lookup;
use pvbook_pve::{NodeName, Vmid};
pub use snippet::Snippet;

use crate::raw::FILE_CONTENT_TYPES;
use crate::{Effect, NodeFile, Scope, Storage};

/// Begins the name of each ISO that `cloudinit_iso` makes. The id of its VM follows.
pub const SEED_ISO_PREFIX: &str = "pvbook-ci-";

/// Begins each [`stand_in`].
pub const STAND_IN: &str = "(undetermined #";

/// In a plan, takes the place of the part of a volume's name that only the run will tell. The `tag` tells such volumes
/// apart, so that a later task can be given one by its name.
pub fn stand_in(tag: impl Display) -> String {
    format!("{STAND_IN}{tag})")
}

/// Whether the text holds a [`stand_in`].
pub fn is_stand_in(text: &str) -> bool {
    text.contains(STAND_IN)
}

#[derive(Debug, Clone, Default)]
pub struct Volume {
    pub volid: String,
    /// In bytes. `None` if only the run will tell, as for a download.
    pub size: Option<u64>,
    /// When it was made or last changed; for a backup, when that began.
    pub ctime: u64,
    /// A backup's notes.
    pub notes: String,
    /// Whether it is a backup that is protected from removal.
    pub protected: bool,
    /// The kind of guest that a backup holds, if the storage says: `qemu` or `lxc`, and `unknown` for a file that is
    /// not named as vzdump names them (pve-storage, `get_subdir_files` in Plugin.pm).
    pub subtype: Option<String>,
    /// An earlier step of the plan would write it, so what PVE has under this name says nothing about it.
    pub is_foreseen: bool,
    /// The `ALGORITHM:HEX` that PVE would have checked a foreseen file against.
    pub checksum: Option<String>,
    /// The file on the control machine that a foreseen file would be a copy of.
    pub uploaded_from: Option<PathBuf>,
}

/// A change to one volume. The disks that a guest's config names need none: they follow from the guest's effects.
#[derive(Debug)]
pub struct VolumeEffect {
    storage: Storage,
    volid: String,
    /// `None` if the volume is removed.
    written: Option<(Volume, Contents)>,
}

/// What later tasks can read out of a volume that is written.
#[derive(Debug)]
enum Contents {
    Opaque,
    Snippet(NodeFile),
    GuestConfig(IndexMap<String, String>),
}

impl Effect {
    /// A file is uploaded or downloaded, in place of any other of that name.
    pub fn write_file(storage: &Storage, volume: Volume) -> Self {
        Self::write_volume(storage, volume, Contents::Opaque)
    }

    pub fn remove_volume(storage: &Storage, volid: &str) -> Self {
        Self::Volume(Rc::new(VolumeEffect {
            storage: storage.clone(),
            volid: volid.to_owned(),
            written: None,
        }))
    }

    fn write_volume(storage: &Storage, mut volume: Volume, contents: Contents) -> Self {
        volume.is_foreseen = true;
        Self::Volume(Rc::new(VolumeEffect {
            storage: storage.clone(),
            volid: volume.volid.clone(),
            written: Some((volume, contents)),
        }))
    }
}

impl VolumeEffect {
    pub fn volid(&self) -> &str {
        &self.volid
    }

    pub fn removes(&self) -> bool {
        self.written.is_none()
    }

    /// The node that has the volume, unless its storage is shared.
    pub fn sole_node(&self) -> Option<&NodeName> {
        if self.storage.shared {
            return None;
        }
        Some(&self.storage.node)
    }

    pub(crate) fn scope(&self) -> Scope {
        scope_of(&self.volid)
    }

    /// Whether the effect is on the physical storage that `node` knows as `storage`.
    fn is_on(&self, node: &NodeName, storage: &str) -> bool {
        self.storage.id == storage && (self.storage.shared || self.storage.node == *node)
    }

    fn is_about(&self, node: &NodeName, volid: &str) -> bool {
        self.volid == volid && self.is_on(node, storage_of(volid))
    }
}

fn storage_of(volid: &str) -> &str {
    volid.split_once(':').map_or("", |(storage, _)| storage)
}

/// The content type and the name of a file, from an id such as `local:iso/debian.iso`. `None` for a disk.
fn file_of(volid: &str) -> Option<(&str, &str)> {
    let (_, path) = volid.split_once(':')?;
    let (content, name) = path.split_once('/')?;
    FILE_CONTENT_TYPES
        .contains(&content)
        .then_some((content, name))
}

/// Whether the volume is a snippet or one of pvbook's cloud-init ISOs, which a playbook can make again.
pub fn is_cloud_init_data(volid: &str) -> bool {
    match file_of(volid) {
        Some(("snippets", _)) => true,
        Some(("iso", name)) => name.starts_with(SEED_ISO_PREFIX),
        _ => false,
    }
}

/// The guest whose id is in the name of a disk (`vm-101-disk-0`), of a cloud-init ISO, of a backup on a file storage
/// (`vzdump-qemu-101-...`) or of one on a backup server (`vm/101/...`).
pub fn owner_of(volid: &str) -> Option<Vmid> {
    let id = match file_of(volid) {
        Some(("backup", name)) => match name.strip_prefix("vzdump-") {
            Some(rest) => rest.split('-').nth(1)?,
            None => name.split('/').nth(1)?,
        },
        Some(("iso", name)) => name.strip_prefix(SEED_ISO_PREFIX)?.split_once('-')?.0,
        Some(_) => return None,
        None => {
            // A linked clone's volume is named after its base: `base-100-disk-0/vm-101-disk-0`.
            let (prefix, rest) = volid.rsplit([':', '/']).next()?.split_once('-')?;
            if !matches!(prefix, "vm" | "base" | "subvol" | "basevol") {
                return None;
            }
            rest.split_once('-')?.0
        }
    };
    id.parse().ok()
}

/// The files of one content type on a storage, or only those of one guest.
fn files_scope(storage: &str, content: &str, owner: Option<Vmid>) -> Scope {
    let scope = Scope::files(content).child(storage);
    match owner {
        Some(vmid) => scope.child(&vmid.to_string()),
        None => scope,
    }
}

/// The narrowest scope that holds the volume.
pub fn scope_of(volid: &str) -> Scope {
    let owner = owner_of(volid);
    match file_of(volid) {
        Some((content, name)) => files_scope(storage_of(volid), content, owner).child(name),
        None => Scope::disks(owner),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_owned_by_the_guest_in_its_name() {
        for (volid, owner) in [
            ("ceph:vm-101-disk-0", Some(101)),
            ("ceph:base-100-disk-0/vm-101-disk-0", Some(101)),
            ("local:101/subvol-101-disk-0.subvol", Some(101)),
            ("local:backup/vzdump-lxc-101-2025_01_31.tar", Some(101)),
            ("pbs:backup/vm/101/2025-01-31T02:00:00Z", Some(101)),
            ("local:iso/vm-101-cloudinit.iso", None),
            ("local:iso/pvbook-ci-101-0a-0b.iso", Some(101)),
            ("san:0.0.1.scsi-36001405", None),
        ] {
            assert_eq!(owner_of(volid).map(Vmid::get), owner, "{volid}");
        }
    }
}
