//! Drives as a forecast shows them: new volumes, and those that PVE sets aside.

use pvbook_converge::{Guest, Pve, Result, Step};
use pvbook_pve::{DiskSize, Vmid, segment};
use serde_json::json;

use super::Drive;

impl Drive {
    /// PVE keeps a guest's own disk that has left its slot as the first free `unusedN`.
    pub fn set_aside(&self, guest: &mut Guest) {
        let mut slots = (0..256).map(|index| format!("unused{index}"));
        let free = slots.find(|slot| guest.get(slot).is_none());
        let kept = !self.is_cdrom() && self.owner() == Some(guest.vmid);
        guest.config.extend(
            free.filter(|_| kept)
                .map(|slot| (slot, self.volume().to_owned())),
        );
    }

    fn volume_path(&self, guest: &Guest) -> Option<String> {
        let (storage, volume) = (segment(self.storage()?), segment(self.volume()));
        Some(format!(
            "/nodes/{}/storage/{storage}/content/{volume}",
            guest.node
        ))
    }

    /// For a step that takes the drive out of its slot. An `unusedN` has no size, and the storage does not know one
    /// that the forecast has given the volume.
    pub fn leaves(&self, guest: &Guest, step: Step) -> Step {
        match self.volume_path(guest).zip(self.size()) {
            Some((path, size)) => step.predicts_fact(path, json!({ "size": size.bytes() })),
            None => step,
        }
    }

    /// The size that PVE writes when it attaches the volume to a VM. Attaching does not need the right to read it.
    pub async fn stored_size(&self, pve: &Pve<'_>, guest: &Guest) -> Option<DiskSize> {
        self.read_size(pve, guest).await.ok()?
    }

    /// The volume's size, as its storage gives it.
    pub async fn read_size(&self, pve: &Pve<'_>, guest: &Guest) -> Result<Option<DiskSize>> {
        let Some(path) = self.volume_path(guest) else {
            return Ok(None);
        };
        Ok(pve
            .get(&path)
            .await?
            .get("size")
            .and_then(pvbook_pve::number)
            .map(DiskSize::from_bytes))
    }

    /// Whether a forecast has made up the volume, and does not know its format.
    pub fn may_have_any_format(&self) -> bool {
        self.volume().ends_with("-new")
    }

    /// The drive as a forecast shows it once `vmid` has a new volume for it on `storage`. PVE gives a copy the
    /// format that is asked for, or else its source's; `.raw` ends the name of one that is sure to be raw.
    pub fn foreseen(mut self, vmid: Vmid, storage: &str, format: Option<&str>) -> Result<Self> {
        let is_image = self.image_format().is_some();
        let raw = match format.or(self.props.get("format")) {
            Some(format) => format == "raw",
            None => {
                !is_image && !self.may_have_any_format() && self.props.get("import-from").is_none()
            }
        };
        let name = match self.is_cloud_init() {
            true => "cloudinit".to_owned(),
            false => format!("{}-new{}", self.slot, if raw { ".raw" } else { "" }),
        };
        self.props
            .set("file", &format!("{storage}:vm-{vmid}-{name}"))?;
        Ok(self)
    }
}

/// `after` gets as `unusedN` each volume of `before` that it has no place for and that `survives`.
pub(crate) fn keep_unused(
    before: &Guest,
    after: &mut Guest,
    survives: impl Fn(&Drive) -> bool,
) -> Result<()> {
    let mut in_effect = before.clone();
    in_effect.config.extend(
        before
            .pending
            .iter()
            .filter_map(|(key, old)| Some((key.clone(), old.clone()?))),
    );
    after.config.retain(|key, _| !key.starts_with("unused"));
    let is_placed = |after: &Guest, volume: &str| {
        after
            .config
            .values()
            .any(|value| value.split(',').next() == Some(volume))
    };
    for (key, volume) in before
        .config
        .iter()
        .filter(|(key, _)| key.starts_with("unused"))
    {
        if !is_placed(after, volume) {
            after.config.insert(key.clone(), volume.clone());
        }
    }
    for drive in Drive::all(&in_effect)?
        .into_iter()
        .chain(Drive::all(before)?)
    {
        if survives(&drive) && !is_placed(after, drive.volume()) {
            drive.set_aside(after);
        }
    }
    Ok(())
}

/// The guest once what was pending is in effect.
pub(crate) fn apply_pending(guest: &mut Guest) -> Result<()> {
    if guest.pending.is_empty() {
        return Ok(());
    }
    let before = guest.clone();
    guest.pending.clear();
    keep_unused(&before, guest, |_| true)
}
