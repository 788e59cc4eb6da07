//! The formats of disk images, and which storages hold them.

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
    pub fn word(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "vmdk",
        }
    }
}

pub(crate) fn format_of(drive: &Drive) -> &str {
    drive
        .props
        .get("format")
        .or(drive.image_format())
        .unwrap_or("raw")
}

/// A move to a storage that lacks the format would quietly end in another.
pub(crate) async fn check_format(pve: &Pve<'_>, storage: &Storage, format: Format) -> Result<()> {
    let Storage { id, kind, .. } = storage;
    let holds = match kind.as_str() {
        _ if format == Format::Raw => return Ok(()),
        "lvm" if is_volume_chain(pve, id).await? => match format {
            Format::Qcow2 => return Ok(()),
            _ => "raw and qcow2",
        },
        "lvm" | "lvmthin" | "rbd" | "zfspool" | "zfs" | "btrfs" | "iscsi" | "iscsidirect" => "raw",
        _ => return Ok(()),
    };
    Err(Error::setup(format!(
        "storage `{id}`, of type {kind}, holds only {holds} disks, not {}",
        format.word()
    ))
    .help("leave `format` out"))
}

async fn is_volume_chain(pve: &Pve<'_>, id: &str) -> Result<bool> {
    let definitions = pve.shared("/storage", &[]).await?;
    let own = definitions
        .as_array()
        .into_iter()
        .flatten()
        .find(|definition| definition["storage"] == id);
    Ok(own.is_some_and(|definition| flag(&definition["snapshot-as-volume-chain"])))
}
