//! The drives in a VM's config, and the mounts in a container's.

mod format;
mod names;
mod reassign;
mod unused;

use pvbook_cluster::volume::owner_of;
use pvbook_converge::{Error, Guest, Pve, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, NodeName, Vmid};

pub(crate) use format::{Format, check_format, format_of, has_base_volumes, holds_images};
pub(crate) use names::VolumeNames;
pub(crate) use reassign::{Reassignment, check_can_reassign};
pub(crate) use unused::{apply_pending, keep_unused};

/// Storages round a size up, LVM by the most.
pub(crate) const ROUNDING: u64 = 4 << 20;

/// Each bus, with its number of slots.
const BUSES: [(&str, u8); 6] = [
    ("ide", 4),
    ("sata", 6),
    ("scsi", 31),
    ("virtio", 16),
    ("efidisk", 1),
    ("tpmstate", 1),
];

/// The bus of a config key such as `scsi0`, if it is a drive's slot.
pub(crate) fn bus(slot: &str) -> Option<&'static str> {
    for (bus, slots) in BUSES {
        if index_of(slot, bus).is_some_and(|index| index < slots) {
            return Some(bus);
        }
    }
    None
}

/// The 2 of `scsi2`. PVE takes no other spelling of it, such as `scsi02`.
fn index_of(slot: &str, family: &str) -> Option<u8> {
    let digits = slot.strip_prefix(family)?;
    let index: u8 = digits.parse().ok()?;
    (index.to_string() == digits).then_some(index)
}

/// Whether a config key is one of a container's volumes.
pub(crate) fn is_mount(slot: &str) -> bool {
    slot == "rootfs" || index_of(slot, "mp").is_some()
}

#[derive(Debug, Clone)]
pub(crate) struct Drive {
    pub slot: String,
    pub props: Props,
}

impl Drive {
    pub fn new(slot: &str, props: Props) -> Self {
        Self {
            slot: slot.to_owned(),
            props,
        }
    }

    pub fn at(guest: &Guest, slot: &str) -> Result<Option<Self>> {
        let Some(value) = guest
            .get(slot)
            .filter(|_| bus(slot).is_some() || is_mount(slot))
        else {
            return Ok(None);
        };
        let props = Props::parse(slot, value)
            .map_err(|error| Error::failed(format!("cannot read {guest}'s {error}")))?;
        Ok(Some(Self {
            slot: slot.to_owned(),
            props,
        }))
    }

    pub fn all(guest: &Guest) -> Result<Vec<Self>> {
        guest
            .config
            .keys()
            .filter_map(|slot| Self::at(guest, slot).transpose())
            .collect()
    }

    /// PVE's cloud-init drive is known by its volume's name, never by its slot.
    pub fn cloud_init(guest: &Guest) -> Result<Option<Self>> {
        Ok(Self::all(guest)?.into_iter().find(Self::is_cloud_init))
    }

    pub fn volume(&self) -> &str {
        self.props.get("file").unwrap_or_default()
    }

    /// `None` for an empty drive or a device path.
    pub fn storage(&self) -> Option<&str> {
        self.volume()
            .split_once(':')
            .filter(|(storage, _)| !storage.contains('/'))
            .map(|(storage, _)| storage)
    }

    /// `qcow2` or `vmdk`, if the volume's name ends so.
    pub fn image_format(&self) -> Option<&str> {
        self.volume()
            .rsplit_once('.')
            .map(|(_, end)| end)
            .filter(|end| matches!(*end, "qcow2" | "vmdk"))
    }

    /// The format of a storage's volume, which PVE tells by its name.
    pub fn format(&self) -> &str {
        self.image_format().unwrap_or("raw")
    }

    pub fn size(&self) -> Option<DiskSize> {
        DiskSize::from_pve(self.props.get("size")?).ok()
    }

    pub fn is_cloud_init(&self) -> bool {
        let name = self.volume().rsplit([':', '/']).next().unwrap_or_default();
        let stem = name.split('.').next().unwrap_or_default();
        let id = stem
            .strip_prefix("vm-")
            .and_then(|rest| rest.strip_suffix("-cloudinit"));
        self.storage().is_some()
            && (name == "cloudinit" || id.is_some_and(|id| id.parse::<u32>().is_ok()))
    }

    /// Cloud-init drives are CD-ROMs too.
    pub fn is_cdrom(&self) -> bool {
        self.props.get("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// Whether a clone gets a volume of its own for it.
    pub fn is_owned(&self) -> bool {
        self.storage().is_some() && (!self.is_cdrom() || self.is_cloud_init())
    }

    /// The guest whose id is in the volume's name.
    pub fn owner(&self) -> Option<Vmid> {
        self.storage()?;
        owner_of(self.volume())
    }

    /// The id of the template that a linked volume depends on, as in `ceph:base-9000-disk-0/vm-101-disk-0`.
    pub fn base(&self) -> Option<Vmid> {
        let mut parents = self.volume().rsplit([':', '/']).skip(1);
        parents.find_map(|part| {
            let rest = part
                .strip_prefix("base-")
                .or(part.strip_prefix("basevol-"))?;
            rest.split('-').next()?.parse().ok()
        })
    }

    /// The drive once its volume is a template's base volume (pve-storage, each plugin's `create_base`).
    pub fn into_base(mut self) -> Result<Self> {
        let volume = self.volume();
        let (place, name) = volume.split_at(volume.rfind([':', '/']).map_or(0, |end| end + 1));
        let base = match name.split_once('-') {
            Some(("vm", rest)) => format!("{place}base-{rest}"),
            // Only ZFS renames a subvolume. On a file storage it is a directory with an extension.
            Some(("subvol", rest)) if !rest.ends_with(".subvol") => {
                format!("{place}basevol-{rest}")
            }
            _ => return Ok(self),
        };
        self.props.set("file", &base)?;
        Ok(self)
    }

    /// Whether only the run will tell the size, as for an image that a plan imports. PVE notes a size for each volume
    /// that it makes, and a guest has no digest once a plan has changed it.
    pub fn has_unknown_size(&self, guest: &Guest) -> bool {
        self.size().is_none() && self.is_owned() && guest.digest.is_none()
    }

    pub fn is_base(&self) -> bool {
        let name = self.volume().rsplit([':', '/']).next().unwrap_or_default();
        name.starts_with("base")
    }

    /// The volume's size as its storage gives it, unless it is missing or the login may not read it.
    pub async fn stored_size(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Option<DiskSize>> {
        stored_size(pve, &guest.node, self.volume()).await
    }
}

/// The size of a guest's disk, unless it is missing or the login may not read it. Using a volume does not take the
/// right to read it.
pub(crate) async fn stored_size(
    pve: &Pve<'_>,
    node: &NodeName,
    volid: &str,
) -> Result<Option<DiskSize>> {
    if volid.starts_with('/') || !volid.contains(':') {
        return Ok(None);
    }
    match pve.volume(node, volid).await {
        Ok(lookup) => {
            let bytes = lookup.found().and_then(|volume| volume.size);
            Ok(bytes.map(DiskSize::from_bytes))
        }
        Err(error) if error.is_forbidden() => Ok(None),
        Err(error) => Err(error),
    }
}

/// The warning for a volume that a move has replaced and PVE has failed to free.
pub(crate) fn left_behind(node: &NodeName, volume: &str) -> String {
    format!(
        "PVE could not free the old {volume}, which is no longer attached: on {node}, run `pvesm free {volume}`"
    )
}
