//! The drives in a VM's config, and the mounts in a container's.

mod forecast;
mod format;

use pvbook_converge::{Error, Guest, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{DiskSize, NodeName, Vmid};

pub(crate) use forecast::{apply_pending, keep_unused};
pub(crate) use format::{Format, check_format, format_of};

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
    let is = |(bus, slots): &&(&str, u8)| {
        (0..*slots).any(|index| slot.strip_prefix(bus) == Some(&index.to_string()))
    };
    BUSES
        .iter()
        .filter(|(bus, _)| slot.starts_with(bus))
        .find(is)
        .map(|(bus, _)| *bus)
}

/// Whether a config key is one of a container's volumes.
pub(crate) fn is_mount(slot: &str) -> bool {
    let index = slot.strip_prefix("mp");
    slot == "rootfs"
        || index.is_some_and(|text| {
            text.parse::<u8>()
                .is_ok_and(|index| index.to_string() == text)
        })
}

#[derive(Debug, Clone)]
pub(crate) struct Drive {
    pub slot: String,
    pub props: Props,
}

impl Drive {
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
        let (kind, rest) = self.volume().rsplit([':', '/']).next()?.split_once('-')?;
        rest.split_once('-')
            .filter(|_| matches!(kind, "vm" | "base" | "subvol"))?
            .0
            .parse()
            .ok()
    }
}

/// The warning for a volume that a move has replaced and PVE has failed to free.
pub(crate) fn left_behind(node: &NodeName, volume: &str) -> String {
    format!(
        "PVE could not free the old {volume}, which is no longer attached: on {node}, run `pvesm free {volume}`"
    )
}
