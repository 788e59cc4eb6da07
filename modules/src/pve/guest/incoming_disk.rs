//! A note, in the marker of the VM that is about to be given a disk, of the name that the disk will get.
//!
//! PVE renames the volume, takes it out of one config, and only then puts it into the other (qemu-server,
//! `move_vm_disk` in API2/Qemu.pm). If its task fails in between, no config names the volume, and only this note tells
//! it from a stranger's.

use pvbook_cluster::volume::is_stand_in;
use pvbook_converge::{Effect, Guest, Pve, Result, Step};
use pvbook_pve::props::Props;

use crate::pve::guest::common::generation::{escape, unescape};
use crate::pve::guest::common::{Description, Marker, description_write, volumes};
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::origin;

const NOTE_PRIVILEGE: &str = "VM.Config.Options";

fn field(slot: &str) -> String {
    format!("incoming.{slot}")
}

pub(super) fn forget(marker: &mut Marker, slot: &str) {
    marker.set(&field(slot), None);
}

/// `drive` is as `target` is to get it. `None` if the note is there already, or cannot be written.
pub(super) async fn announce(pve: &Pve<'_>, target: &Guest, drive: &Drive) -> Result<Option<Step>> {
    let mut description = Description::of(target)?;
    let (field, note) = (field(&drive.slot), escape(&drive.props.to_string()));
    if description.field(&field) == Some(&note)
        || is_stand_in(drive.volume())
        || !pve.may(&target.acl(), NOTE_PRIVILEGE).await?
    {
        return Ok(None);
    }
    let marker = description
        .marker
        .get_or_insert_with(|| Marker::new(target.vmid));
    marker.set(&field, Some(note));
    origin::record_system_volume(target, &mut description)?;
    let label = format!("note that {target} is to get {}", drive.volume());
    write(label, target, &description, None).map(Some)
}

/// The step that removes the note for a disk that has arrived, if there is one.
pub(super) fn conclude(target: &Guest, slot: &str) -> Result<Option<Step>> {
    let mut description = Description::of(target)?;
    if description.field(&field(slot)).is_none() {
        return Ok(None);
    }
    description.set(&field(slot), None);
    description
        .marker
        .take_if(|marker| *marker == Marker::new(target.vmid));
    let label = format!("note that {target} has got its {slot}");
    write(label, target, &description, None).map(Some)
}

/// For an empty `slot`: the step that attaches its disk, if that was left between the two VMs.
pub(super) async fn recover(pve: &Pve<'_>, target: &Guest, slot: &str) -> Result<Option<Step>> {
    let description = Description::of(target)?;
    let Some(note) = description.field(&field(slot)) else {
        return Ok(None);
    };
    let drive = Drive::new(slot, Props::parse(slot, &unescape(note))?);
    let volume = drive.volume();
    let named = volumes::in_config(target)?;
    if named.iter().any(|other| other.volume() == volume)
        || pve.snapshot_holding(target, volume).await?.is_some()
        || pve.volume(&target.node, volume).await?.found().is_none()
    {
        return Ok(None);
    }
    let label = format!("attach {volume}, which a failed move has left, to {target}");
    write(label, target, &description, Some(&drive)).map(Some)
}

fn write(
    label: String,
    target: &Guest,
    description: &Description,
    drive: Option<&Drive>,
) -> Result<Step> {
    let (mut request, mut after) = description_write(target, description)?;
    if let Some(drive) = drive {
        request = request.param(&drive.slot, &drive.props);
        after.set(&drive.slot, Some(drive.props.to_string()));
    }
    let step = Step::api(label, request, Effect::update_guest(after))
        .on_guest(target)
        .requires(target.acl(), NOTE_PRIVILEGE);
    Ok(match drive {
        Some(_) => step.recovery(),
        None => step.bookkeeping(),
    })
}
