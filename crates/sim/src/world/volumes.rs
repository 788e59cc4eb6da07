//! Guests' disk volumes. They are entries in a table, also on file storages.

use serde::{Deserialize, Serialize};

use super::system_disk::System;
use super::{CloudInitImage, World, cloudinit, unix_time};
use crate::error::{Failure, Outcome, die};
use crate::{GuestKind, StorageKind, StorageSpec};

/// A disk or cloud-init volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// Such as `local-lvm:vm-101-disk-0`.
    pub volid: String,
    /// The node that holds it; `None` on a shared storage.
    pub node: Option<String>,
    /// The VMID in its name.
    pub owner: u32,
    /// The real size in bytes, which may be more than the configuration says.
    pub size: u64,
    pub format: String,
    /// The base volume of a linked clone that still depends on it.
    pub base: Option<String>,
    /// What a cloud-init drive holds; `None` while it is empty.
    pub cloud_init: Option<CloudInitImage>,
    pub(crate) created: u64,
    /// The operating system on a disk that has left a VM's boot slot, until a VM boots from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) system: Option<Box<System>>,
}

const DISK_PREFIXES: [&str; 4] = ["vm", "base", "subvol", "basevol"];

/// A volume to allocate.
#[derive(Clone, Default)]
pub(crate) struct NewVolume {
    pub owner: u32,
    pub size: u64,
    /// One that the storage lacks falls back to its default.
    pub format: Option<String>,
    /// The end of a fixed name such as `vm-101-cloudinit`, in place of the next free disk number.
    pub suffix: Option<String>,
    pub linked_to: Option<String>,
    /// The number that a migrated disk keeps if that is free.
    pub preferred_number: Option<u32>,
    /// It is for a container that the world does not have yet.
    pub for_container: bool,
}

impl NewVolume {
    pub fn disk(owner: u32, size: u64) -> Self {
        Self {
            owner,
            size,
            ..Self::default()
        }
    }

    pub fn cloudinit(owner: u32) -> Self {
        let (format, suffix) = (Some("qcow2".into()), Some("cloudinit".into()));
        Self {
            format,
            suffix,
            ..Self::disk(owner, cloudinit::DRIVE_SIZE)
        }
    }
}

/// The storage in a volume id; `None` for a path, `none` or `cdrom`.
pub(crate) fn storage_of(volid: &str) -> Option<&str> {
    volid
        .split_once(':')
        .map(|(storage, _)| storage)
        .filter(|storage| !storage.contains('/'))
}

fn file_name(volid: &str) -> &str {
    volid.rsplit([':', '/']).next().unwrap_or_default()
}

/// The 1 of `vm-101-disk-1`.
pub(crate) fn disk_number(volid: &str) -> Option<u32> {
    let (_, rest) = file_name(volid).split_once("-disk-")?;
    rest.split('.').next()?.parse().ok()
}

/// The VMID in a disk volume's name.
pub(crate) fn volume_owner(volid: &str) -> Option<u32> {
    let mut parts = file_name(volid).splitn(3, '-');
    let (kind, owner, _rest) = (parts.next()?, parts.next()?, parts.next()?);
    owner.parse().ok().filter(|_| DISK_PREFIXES.contains(&kind))
}

impl StorageSpec {
    /// The size that a volume really gets.
    pub(crate) fn round_up(&self, size: u64) -> u64 {
        let step = match self.kind {
            StorageKind::Lvm | StorageKind::Lvmthin => 4 << 20,
            StorageKind::Zfspool | StorageKind::Zfs | StorageKind::Rbd => 1 << 20,
            _ => 1 << 10,
        };
        size.div_ceil(step).saturating_mul(step)
    }

    /// The start of the table's keys for what `node` sees of this storage.
    fn shelf(&self, node: &str) -> String {
        format!(
            "{}@{}/",
            self.name,
            if self.is_shared() { "" } else { node }
        )
    }

    fn already_exists(&self, owner: u32, name: &str) -> String {
        match self.kind {
            StorageKind::Lvm | StorageKind::Lvmthin => format!(
                "lvcreate 'pve/{name}' error:   Logical Volume \"{name}\" already exists in volume group \"pve\""
            ),
            StorageKind::Rbd => {
                format!("rbd create '{name}' error: rbd: create error: (17) File exists")
            }
            StorageKind::Zfspool | StorageKind::Zfs => {
                format!("zfs error: cannot create 'rpool/data/{name}': dataset already exists")
            }
            _ => format!(
                "disk image '{}/images/{owner}/{name}' already exists",
                self.mount_point()
            ),
        }
    }
}

impl World {
    pub fn storage(&self, name: &str) -> Outcome<&StorageSpec> {
        self.storages
            .get(name)
            .ok_or_else(|| Failure::died(format!("storage '{name}' does not exist")))
    }

    /// The storage, if `node` can use it.
    pub fn storage_on(&self, node: &str, name: &str) -> Outcome<&StorageSpec> {
        match self.storage(name)? {
            storage if storage.disabled => die(format!("storage '{name}' is disabled")),
            storage if !storage.is_on(node) => die(format!(
                "storage '{name}' is not available on node '{node}'"
            )),
            storage if !storage.is_active_on(node) => die(match storage.kind {
                StorageKind::Dir => format!(
                    "unable to activate storage '{name}' - directory '{}' does not exist or is unreachable",
                    storage.mount_point()
                ),
                _ if storage.is_shared() => format!("storage '{name}' is not online"),
                _ => format!("could not activate storage '{name}'"),
            }),
            storage => Ok(storage),
        }
    }

    pub fn storage_holding(&self, volid: &str) -> Outcome<&StorageSpec> {
        match storage_of(volid) {
            Some(storage) => self.storage(storage),
            None => die(format!("unable to parse volume ID '{volid}'")),
        }
    }

    fn volume_key(&self, node: &str, volid: &str) -> Option<String> {
        Some(self.storages.get(storage_of(volid)?)?.shelf(node) + file_name(volid))
    }

    pub fn volume(&self, node: &str, volid: &str) -> Option<&Volume> {
        self.volumes.get(&self.volume_key(node, volid)?)
    }

    pub fn existing_volume(&self, node: &str, volid: &str) -> Outcome<&Volume> {
        self.volume(node, volid)
            .ok_or_else(|| Failure::died(format!("volume '{volid}' does not exist")))
    }

    pub fn volume_mut(&mut self, node: &str, volid: &str) -> Option<&mut Volume> {
        let key = self.volume_key(node, volid)?;
        self.volumes.get_mut(&key)
    }

    /// The volumes that `node` sees on a storage, and whose names start with `prefix`.
    pub fn volumes_on(&self, node: &str, storage: &StorageSpec, prefix: &str) -> Vec<&Volume> {
        let start = storage.shelf(node) + prefix;
        let end = format!("{start}\u{10ffff}");
        self.volumes
            .range(start..end)
            .map(|(_, volume)| volume)
            .collect()
    }

    /// The volumes that carry a VMID, on every storage of a node.
    pub fn volumes_of(&self, node: &str, vmid: u32) -> Vec<String> {
        let storages = self.storages.values().filter(|storage| storage.is_on(node));
        let found = storages.flat_map(|storage| {
            DISK_PREFIXES.map(|kind| self.volumes_on(node, storage, &format!("{kind}-{vmid}-")))
        });
        found.flatten().map(|volume| volume.volid.clone()).collect()
    }

    /// Allocates a volume and returns its id.
    pub fn create_volume(&mut self, node: &str, storage: &str, new: &NewVolume) -> Outcome<String> {
        let storage = self.storage_on(node, storage)?;
        let (owner, shelf) = (new.owner, storage.shelf(node));
        // A container gets a dataset on ZFS, and a directory if it asks a file storage for no size (pve-container,
        // `alloc_disk`).
        let for_container = new.for_container
            || self
                .guests
                .get(&owner)
                .is_some_and(|guest| guest.kind == GuestKind::Lxc);
        let is_subvolume = for_container
            && (storage.kind == StorageKind::Zfspool || (storage.has_files() && new.size == 0));
        let format = match new.format.as_deref() {
            _ if is_subvolume => "subvol",
            Some(format) if storage.has_files() && storage.kind != StorageKind::Btrfs => format,
            _ => "raw",
        };
        let prefix = if is_subvolume { "subvol" } else { "vm" };
        let extension = if storage.has_files() {
            format!(".{format}")
        } else {
            String::new()
        };
        // Volumes of other formats count only on a storage that can hold subvolumes (pve-storage,
        // `get_vm_disk_number`).
        let endings: &[&str] = match storage.kind {
            StorageKind::Dir | StorageKind::Btrfs => &[".raw", ".qcow2", ".vmdk", ".subvol"],
            _ => &[&extension],
        };
        let taken = |number: &u32| {
            let stems = DISK_PREFIXES.map(|kind| format!("{shelf}{kind}-{owner}-disk-{number}"));
            let exists =
                |stem: &String, end: &&str| self.volumes.contains_key(&format!("{stem}{end}"));
            stems
                .iter()
                .any(|stem| endings.iter().any(|end| exists(stem, end)))
        };
        let name = match &new.suffix {
            Some(suffix) => format!("vm-{owner}-{suffix}{extension}"),
            None => format!(
                "{prefix}-{owner}-disk-{}{extension}",
                new.preferred_number
                    .into_iter()
                    .chain(0..)
                    .find(|n| !taken(n))
                    .unwrap_or_default()
            ),
        };
        if self.volumes.contains_key(&format!("{shelf}{name}")) {
            return die(storage.already_exists(owner, &name));
        }
        // Only plain LVM takes its space up front.
        if storage.kind == StorageKind::Lvm
            && self.used_bytes(node, storage).saturating_add(new.size) > storage.size_gib << 30
        {
            return die(format!(
                "lvcreate 'pve/{name}' error:   Volume group \"pve\" has insufficient free space"
            ));
        }
        let base = new
            .linked_to
            .as_deref()
            .filter(|_| storage.kind != StorageKind::Lvmthin);
        let base = base
            .and_then(|base| base.split_once(':'))
            .map_or(String::new(), |(_, base)| format!("{base}/"));
        let directory = if storage.has_files() {
            format!("{owner}/")
        } else {
            String::new()
        };
        let volid = format!("{}:{base}{directory}{name}", storage.name);
        self.adopt_volume(node, &volid, storage.round_up(new.size))?;
        Ok(volid)
    }

    /// Enters a volume whose id is already settled.
    pub fn adopt_volume(&mut self, node: &str, volid: &str, size: u64) -> Outcome {
        let storage = self.storage_holding(volid)?;
        let (name, path) = (
            file_name(volid),
            volid.split_once(':').map_or("", |(_, path)| path),
        );
        // The LUNs of an iSCSI storage belong to nobody.
        let Some(owner) = volume_owner(volid).or((storage.kind == StorageKind::Iscsi).then_some(0))
        else {
            return die(format!("unable to parse volume name '{path}'"));
        };
        let own_parts = if storage.has_files() { 2 } else { 1 };
        let base = path
            .rsplitn(own_parts + 1, '/')
            .nth(own_parts)
            .map(|base| format!("{}:{base}", storage.name));
        let volume = Volume {
            volid: volid.to_owned(),
            node: (!storage.is_shared()).then(|| node.to_owned()),
            owner,
            size,
            format: match name.rsplit_once('.') {
                Some((_, extension)) => extension,
                None if name.starts_with("subvol-") || name.starts_with("basevol-") => "subvol",
                None => "raw",
            }
            .to_owned(),
            base,
            cloud_init: None,
            created: unix_time(),
            system: None,
        };
        self.volumes.insert(storage.shelf(node) + name, volume);
        Ok(())
    }

    pub fn remove_volume(&mut self, node: &str, volid: &str) -> Option<Volume> {
        let key = self.volume_key(node, volid)?;
        self.volumes.remove(&key)
    }

    /// Turns a template's disk into a base volume, where the storage has those. Returns its id.
    pub fn make_base(&mut self, node: &str, volid: &str) -> Outcome<String> {
        let size = self.existing_volume(node, volid)?.size;
        let storage = self.storage_holding(volid)?;
        let name = match file_name(volid).split_once('-') {
            _ if storage.kind == StorageKind::Lvm => return Ok(volid.to_owned()),
            Some(("vm", rest)) => format!("base-{rest}"),
            Some(("subvol", rest)) if !storage.has_files() => format!("basevol-{rest}"),
            _ => return Ok(volid.to_owned()),
        };
        let base = format!(
            "{}{name}",
            volid.strip_suffix(file_name(volid)).unwrap_or_default()
        );
        self.remove_volume(node, volid);
        self.adopt_volume(node, &base, size)?;
        Ok(base)
    }

    pub fn has_linked_clones(&self, node: &str, volid: &str) -> bool {
        let linked = |volume: &&Volume| volume.base.as_deref() == Some(volid);
        file_name(volid).starts_with("base")
            && self
                .storage_holding(volid)
                .is_ok_and(|storage| self.volumes_on(node, storage, "").iter().any(linked))
    }

    pub fn can_link(&self, volid: &str, from_snapshot: bool) -> bool {
        self.storage_holding(volid)
            .is_ok_and(|storage| match storage.kind {
                StorageKind::Lvm | StorageKind::Iscsi => false,
                StorageKind::Lvmthin | StorageKind::Rbd if from_snapshot => true,
                _ => !from_snapshot && file_name(volid).starts_with("base"),
            })
    }

    pub fn can_snapshot(&self, volid: &str) -> bool {
        self.storage_holding(volid)
            .is_ok_and(|storage| match storage.kind {
                StorageKind::Lvm | StorageKind::Iscsi => false,
                StorageKind::Btrfs => true,
                _ => !storage.has_files() || volid.ends_with(".qcow2"),
            })
    }

    /// The space taken: all of each volume on plain LVM, and a tenth of it on thin storages.
    pub fn used_bytes(&self, node: &str, storage: &StorageSpec) -> u64 {
        let total = self
            .volumes_on(node, storage, "")
            .iter()
            .fold(0u64, |sum, v| sum.saturating_add(v.size));
        (if storage.kind == StorageKind::Lvm {
            total
        } else {
            total / 10
        })
        .min(storage.size_gib << 30)
    }
}
