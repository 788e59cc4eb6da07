//! What the marker holds while a rebuild is under way. `docs/reference/marker.md` gives the fields.

use pvbook_converge::{Error, Guest, Result};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;

use crate::pve::guest::common::generation::{escape, unescape};
use crate::pve::guest::common::{ClonedFrom, Description, Marker, volumes};
use crate::pve::guest::destroy::spare;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::incoming_disk;
use crate::pve::guest::settings::origin::fingerprint;

/// The field of the phase. The names of the other fields begin with it.
const PHASE: &str = "rebuild";
const TEMPLATE: &str = "rebuild.from";
const NEW_GENERATION: &str = "rebuild.generation";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The new disks are being made.
    Copying,
    /// The VM has both sets of disks. Its config shows which one is in the slots.
    Exchanging,
    /// The new disks stay, and the old ones are to be removed.
    Finishing,
    /// The old disks stay, and the new ones are to be removed.
    Undoing,
}

impl Phase {
    const ALL: [Self; 4] = [
        Self::Copying,
        Self::Exchanging,
        Self::Finishing,
        Self::Undoing,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Exchanging => "exchanging",
            Self::Finishing => "finishing",
            Self::Undoing => "undoing",
        }
    }
}

/// A hash of a volume's id. PVE chooses the `unusedN` of a disk that leaves its slot, so only this finds it again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct VolumeHash(String);

impl VolumeHash {
    fn of(drive: &Drive) -> Self {
        Self(fingerprint(drive.volume()))
    }

    fn parse(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self(text.to_owned()))
    }
}

/// The exchange of one slot's disk.
#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub slot: String,
    /// The `unusedN` that receives the new disk.
    pub parking: String,
    /// `None` while copying, and for a slot that was empty.
    old: Option<VolumeHash>,
    /// `None` until the VM has the disk.
    new: Option<VolumeHash>,
    /// The old drive's options, which PVE drops when the disk leaves its slot.
    old_options: String,
}

impl Exchange {
    fn parse(slot: &str, text: &str) -> Option<Self> {
        let [parking, old, new, options] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            slot: slot.to_owned(),
            parking: parking.to_owned(),
            old: VolumeHash::parse(old),
            new: VolumeHash::parse(new),
            old_options: unescape(options),
        })
    }

    fn value(&self) -> String {
        let text = |hash: &Option<VolumeHash>| hash.clone().map(|hash| hash.0).unwrap_or_default();
        let (old, new) = (text(&self.old), text(&self.new));
        format!("{}:{old}:{new}:{}", self.parking, escape(&self.old_options))
    }

    /// Notes which volumes the slot and the parking place hold now.
    fn note_volumes(&mut self, guest: &Guest) -> Result<()> {
        let drives = volumes::in_config(guest)?;
        let parked = drives.iter().find(|drive| drive.slot == self.parking);
        self.new = parked.map(VolumeHash::of);
        if let Some(mut old) = Drive::at(guest, &self.slot)? {
            self.old = Some(VolumeHash::of(&old));
            old.props.remove("file");
            self.old_options = old.props.to_string();
        }
        Ok(())
    }

    /// The old disk, under whichever key has it now.
    pub fn old_disk(&self, guest: &Guest) -> Result<Option<Drive>> {
        self.find(guest, self.old.as_ref())
    }

    pub fn new_disk(&self, guest: &Guest) -> Result<Option<Drive>> {
        self.find(guest, self.new.as_ref())
    }

    /// A disk that somebody has attached to another slot is theirs, and is not found.
    fn find(&self, guest: &Guest, hash: Option<&VolumeHash>) -> Result<Option<Drive>> {
        for drive in volumes::in_config(guest)? {
            let is_in_reach = drive.slot == self.slot || is_unused(&drive);
            if is_in_reach && hash == Some(&VolumeHash::of(&drive)) {
                return Ok(Some(drive));
            }
        }
        Ok(None)
    }

    /// The old drive as it was in its slot, if there was one.
    pub fn old_drive(&self, guest: &Guest) -> Result<Option<Drive>> {
        let Some(disk) = self.old_disk(guest)? else {
            return Ok(None);
        };
        let mut props = Props::parse(&self.slot, &self.old_options)?;
        props.set("file", disk.volume())?;
        props.sort();
        Ok(Some(Drive::new(&self.slot, props)))
    }

    /// Whether the VM's next start would have the new disk in the slot.
    pub fn is_made(&self, guest: &Guest) -> Result<bool> {
        let held = Drive::at(guest, &self.slot)?.as_ref().map(VolumeHash::of);
        Ok(held.is_some() && held == self.new)
    }

    /// Whether the slot has the new disk now. A change of it is pending if the VM was started just as it was made.
    pub fn is_in_effect(&self, guest: &Guest) -> Result<bool> {
        let drives = Drive::all_in_effect(guest)?;
        let held = drives.iter().find(|drive| drive.slot == self.slot);
        Ok(held.is_some() && held.map(VolumeHash::of) == self.new)
    }

    /// Whether the VM still has both disks, and no third one in the slot.
    fn is_intact(&self, guest: &Guest) -> Result<bool> {
        let held = Drive::at(guest, &self.slot)?.as_ref().map(VolumeHash::of);
        Ok((held == self.old || self.is_made(guest)?)
            && self.old.is_some() == self.old_disk(guest)?.is_some()
            && self.new.is_some() == self.new_disk(guest)?.is_some())
    }
}

pub(super) fn is_unused(drive: &Drive) -> bool {
    drive.slot.starts_with("unused")
}

#[derive(Debug, Clone)]
pub(super) struct Progress {
    pub phase: Phase,
    pub spare: Vmid,
    /// What the new disks come from.
    pub template: ClonedFrom,
    pub generation: Option<String>,
    pub exchanges: Vec<Exchange>,
}

impl Progress {
    pub fn new(
        guest: &Guest,
        template: ClonedFrom,
        generation: Option<String>,
        spare: Vmid,
    ) -> Result<Self> {
        // PVE gives a detached disk the lowest free `unusedN` (pve-guest-common, `add_unused_volume`). A data disk
        // that is detached during the rebuild therefore never lands on one of the highest, to be taken for a new disk.
        let keys = (128..256).rev().map(|index| format!("unused{index}"));
        let mut free_keys = keys.filter(|key| guest.get(key).is_none());
        let mut exchanges = Vec::new();
        for slot in &template.slots {
            let Some(parking) = free_keys.next() else {
                return Err(Error::setup(format!("{guest} has too many unused disks")));
            };
            exchanges.push(Exchange {
                slot: slot.clone(),
                parking,
                old: None,
                new: None,
                old_options: String::new(),
            });
        }
        Ok(Self {
            phase: Phase::Copying,
            spare,
            template,
            generation,
            exchanges,
        })
    }

    /// `None` if no rebuild is under way.
    pub fn of(guest: &Guest, description: &Description) -> Result<Option<Self>> {
        if description.field(PHASE).is_none() {
            return Ok(None);
        }
        match Self::read(description) {
            Some(progress) => Ok(Some(progress)),
            None => Err(Error::setup(format!(
                "the record of a rebuild in the description of {guest} is damaged"
            ))
            .help(
                "check its disks, and take the `rebuild` fields out of the description's last line",
            )),
        }
    }

    fn read(description: &Description) -> Option<Self> {
        let word = description.field(PHASE)?;
        let template = ClonedFrom::read(description, TEMPLATE)?;
        let mut exchanges = Vec::new();
        for slot in &template.slots {
            exchanges.push(Exchange::parse(
                slot,
                description.field(&slot_field(slot))?,
            )?);
        }
        if exchanges.is_empty() {
            return None;
        }
        Some(Self {
            phase: Phase::ALL.into_iter().find(|phase| phase.word() == word)?,
            spare: spare::id_in(description)?,
            generation: description.field(NEW_GENERATION).map(unescape),
            template,
            exchanges,
        })
    }

    pub fn write(&self, marker: &mut Marker) {
        marker.set(PHASE, Some(self.phase.word().to_owned()));
        marker.set(spare::FIELD, Some(self.spare.to_string()));
        marker.set(NEW_GENERATION, self.generation.as_deref().map(escape));
        self.template.write(marker, TEMPLATE);
        for exchange in &self.exchanges {
            marker.set(&slot_field(&exchange.slot), Some(exchange.value()));
        }
    }

    pub fn erase(&self, marker: &mut Marker) {
        for field in [PHASE, spare::FIELD, NEW_GENERATION] {
            marker.set(field, None);
        }
        ClonedFrom::erase(marker, TEMPLATE);
        for exchange in &self.exchanges {
            incoming_disk::forget(marker, &exchange.parking);
        }
        for exchange in &self.exchanges {
            marker.set(&slot_field(&exchange.slot), None);
        }
    }

    pub fn note_volumes(&mut self, guest: &Guest) -> Result<()> {
        for exchange in &mut self.exchanges {
            exchange.note_volumes(guest)?;
        }
        Ok(())
    }

    /// Whether the VM's next start would have all the new disks.
    pub fn is_made(&self, guest: &Guest) -> Result<bool> {
        for exchange in &self.exchanges {
            if !exchange.is_made(guest)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn is_intact(&self, guest: &Guest) -> Result<bool> {
        for exchange in &self.exchanges {
            if !exchange.is_intact(guest)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn slot_field(slot: &str) -> String {
    format!("{PHASE}.{slot}")
}
