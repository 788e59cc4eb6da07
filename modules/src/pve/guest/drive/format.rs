//! The formats of disk images, and which storages hold them.

use pvbook_cluster::objects::STORAGES;
use pvbook_converge::{Error, Pve, Result, Storage};
use pvbook_pve::flag;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Drive;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Raw,
    Qcow2,
    Vmdk,
}

impl Format {
    const ALL: [Self; 3] = [Self::Raw, Self::Qcow2, Self::Vmdk];

    pub fn word(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "vmdk",
        }
    }
}

/// The types of storage on which a template's disks become base volumes, which clones can link to.
const LINKABLE: [&str; 9] = [
    "dir",
    "nfs",
    "cifs",
    "glusterfs",
    "btrfs",
    "lvmthin",
    "zfspool",
    "zfs",
    "rbd",
];

pub(crate) fn has_base_volumes(storage: &Storage) -> bool {
    LINKABLE.contains(&storage.kind.as_str())
}

/// Whether the storage keeps disks as image files, in any [`Format`].
pub(crate) fn holds_images(storage: &Storage) -> bool {
    matches!(storage.kind.as_str(), "dir" | "nfs" | "cifs" | "glusterfs")
}

pub(crate) fn format_of(drive: &Drive) -> &str {
    drive.props.get("format").unwrap_or(drive.format())
}

/// The formats in which a storage makes disks (pve-storage, `get_formats` in Plugin.pm and LVMPlugin.pm).
#[derive(Debug, Clone)]
pub(super) struct Formats {
    valid: &'static [Format],
    pub default: Format,
}

impl Formats {
    /// Those of a storage of this type whose definition changes nothing about them.
    pub fn usual(storage: &Storage) -> Self {
        let valid: &[Format] = if holds_images(storage) {
            &Format::ALL
        } else {
            &[Format::Raw]
        };
        Self {
            valid,
            default: Format::Raw,
        }
    }

    pub async fn read(pve: &Pve<'_>, storage: &Storage) -> Result<Self> {
        let mut formats = Self::usual(storage);
        if !holds_images(storage) && storage.kind != "lvm" {
            return Ok(formats);
        }
        let Some(definition) = pve.cached_object(STORAGES, &storage.id).await? else {
            return Ok(formats);
        };
        if holds_images(storage) {
            let chosen = definition["format"].as_str();
            formats.default = formats.resolve(chosen);
        } else if flag(&definition["snapshot-as-volume-chain"]) {
            formats.valid = &[Format::Raw, Format::Qcow2];
            formats.default = Format::Qcow2;
        }
        Ok(formats)
    }

    /// PVE falls back to the default for a format that the storage lacks (pve-storage, `resolve_format_hint`).
    pub fn resolve(&self, hint: Option<&str>) -> Format {
        let wanted = self.valid.iter().find(|format| Some(format.word()) == hint);
        wanted.copied().unwrap_or(self.default)
    }
}

/// Refuses a format that the storage lacks, as PVE would use another without a word.
pub(crate) async fn check_format(pve: &Pve<'_>, storage: &Storage, format: Format) -> Result<()> {
    let Storage { id, kind, .. } = storage;
    let is_restricted = matches!(
        kind.as_str(),
        "lvm" | "lvmthin" | "rbd" | "zfspool" | "zfs" | "btrfs" | "iscsi" | "iscsidirect"
    );
    if format == Format::Raw || !is_restricted {
        return Ok(());
    }
    let valid = Formats::read(pve, storage).await?.valid;
    if valid.contains(&format) {
        return Ok(());
    }
    let words: Vec<&str> = valid.iter().map(|format| format.word()).collect();
    Err(Error::setup(format!(
        "storage `{id}`, of type {kind}, holds only {} disks, not {}",
        words.join(" and "),
        format.word()
    ))
    .help("leave `format` out"))
}
