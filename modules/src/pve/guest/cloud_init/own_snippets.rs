//! The snippets that `vm` writes for one VM, and that go when it is destroyed.
//!
//! Each has the VM's id in its name, and the marker notes a storage before the first of them is written there.

use pvbook_converge::{Guest, Result};
use pvbook_pve::{Vmid, VolumeId};

use super::inputs;
use crate::pve::guest::common::{Description, Marker};

const PREFIX: &str = "pvbook-ci-";
/// The marker's field: a comma-separated list of storages.
const FIELD: &str = "snippets";

pub(crate) fn filename(vmid: Vmid, part: &str) -> String {
    format!("{PREFIX}{vmid}-{part}.yml")
}

pub(crate) fn volid(storage: &str, vmid: Vmid, part: &str) -> String {
    format!("{storage}:snippets/{}", filename(vmid, part))
}

/// The VM that `vm` wrote this snippet for. A clone inherits its source's `cicustom`, so that may be another one.
pub(crate) fn owner(volid: &str) -> Option<Vmid> {
    let (_, name) = volid.split_once(":snippets/")?;
    let (vmid, _) = name.strip_prefix(PREFIX)?.split_once('-')?;
    vmid.parse().ok()
}

/// The storages of those of its own snippets that the VM's `cicustom` names.
pub(crate) fn in_use(vm: &Guest) -> Vec<String> {
    let mut storages = Vec::new();
    for part in inputs::PARTS {
        if let Some(volid) = inputs::snippet(vm, part)
            && owner(&volid) == Some(vm.vmid)
            && let Ok(volume) = volid.parse::<VolumeId>()
        {
            storages.push(volume.storage().to_owned());
        }
    }
    storages
}

/// The storages that may hold a snippet of the VM's.
pub(crate) fn storages(vm: &Guest) -> Result<Vec<String>> {
    let description = Description::of(vm)?;
    let noted = description.field(FIELD).unwrap_or_default();
    let mut storages = in_use(vm);
    storages.extend(noted.split_terminator(',').map(str::to_owned));
    storages.sort();
    storages.dedup();
    Ok(storages)
}

pub(crate) fn note(marker: &mut Marker, storage: &str) {
    let noted = marker.get(FIELD).unwrap_or_default();
    let mut storages: Vec<&str> = noted.split_terminator(',').collect();
    if !storages.contains(&storage) {
        storages.push(storage);
    }
    marker.set(FIELD, Some(storages.join(",")));
}
