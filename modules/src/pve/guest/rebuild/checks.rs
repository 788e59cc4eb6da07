//! Which disks a rebuild exchanges, and all that would stop it. Each refusal comes before the VM is shut down.

use pvbook_converge::{AtArgument, Error, Guest, Result};
use pvbook_pve::DiskSize;

use super::Round;
use super::progress::Progress;
use crate::pve::guest::common::cloned_from::{
    ClonedFrom, boot_disk, boot_order, disks, inherited_disks,
};
use crate::pve::guest::common::{check_no_other_user, check_unprotected};
use crate::pve::guest::drive::{Drive, ROUNDING, check_can_reassign};
use crate::pve::guest::settings::origin::{SYSTEM_VOLUME, displaced_system_volume};

/// The firmware's boot entries name the partitions of the system disk, so the two go together.
pub(super) const EFI_DISK: &str = "efidisk0";
/// It may hold the keys of the data disks, so it stays even if it came from the template.
const TPM_STATE: &str = "tpmstate0";

/// The settings that a system may not boot without, each with PVE's default.
const HARDWARE: [(&str, &str); 3] = [("bios", "seabios"), ("scsihw", "lsi"), ("arch", "x86_64")];

fn hardware<'a>(guest: &'a Guest, key: &str, default: &'a str) -> &'a str {
    guest.get(key).unwrap_or(default)
}

/// To the guest, VirtIO SCSI is the same device whether or not each disk has a controller of its own.
fn device(value: &str) -> &str {
    match value {
        "virtio-scsi-single" => "virtio-scsi-pci",
        other => other,
    }
}

/// The disk that the VM boots from, unless that is none of its own. QEMU tries only the devices in the boot order
/// (qemu-server, `get_bootorder` and `strict=on` in QemuServer.pm), so a VM that has no disk there boots from
/// the network or an ISO.
fn system_disk(guest: &Guest) -> Result<Option<Drive>> {
    let Some(order) = boot_order(guest)? else {
        return boot_disk(guest);
    };
    let drives = Drive::all(guest)?;
    let is_disk = |slot: &&String| {
        drives
            .iter()
            .any(|drive| drive.slot == **slot && !drive.is_cdrom())
    };
    let first = order.iter().find(is_disk);
    Ok(boot_disk(guest)?.filter(|disk| Some(&disk.slot) == first))
}

impl Round<'_> {
    /// The slots to exchange, if nothing stands in the way.
    pub(super) async fn check(&self, template: &Guest) -> Result<Vec<String>> {
        let (guest, pve) = (&self.guest, &self.search.pve);
        self.search.owned(guest, "replace its system disk")?;
        check_unprotected(guest)?;
        // A snapshot that is being taken or removed shows only once its lock has gone.
        if let Some(wait) = pve.blocking_lock(guest).await? {
            return Err(wait.into());
        }
        let slots = self.slots(template)?;
        self.check_hardware(template, &slots)?;
        let mut old_disks = Vec::new();
        for slot in &slots {
            self.new_size(template, slot)?;
            if let Some(old) = Drive::at(guest, slot)? {
                self.check_may_go(&old).await?;
                old_disks.push(old);
            }
        }
        check_no_other_user(pve, guest, &old_disks).await?;
        if self.task.starts {
            self.check_boot_can_be_seen().await?;
        }
        let power = pve.power(guest).await?;
        self.outage(&power).check().await.map_err(shutdown_help)?;
        Ok(slots)
    }

    /// The slots of the system disk and of its EFI disk, and those in which only the template has a disk. Any other
    /// disk may hold data by now, even if it came from a template.
    fn slots(&self, template: &Guest) -> Result<Vec<String>> {
        let guest = &self.guest;
        let (Some(wanted), Some(own)) = (boot_disk(template)?, system_disk(guest)?) else {
            let problem = format!("cannot tell which disks {template} and {guest} boot from");
            return Err(
                Error::setup(problem).help("give each a `boot` order that has its system disk")
            );
        };
        if wanted.slot != own.slot {
            let problem = format!(
                "{template} boots from {}, and {guest} from {}",
                wanted.slot, own.slot
            );
            return Err(Error::setup(problem)
                .help(format!(
                    "use a template that has its system disk at {}",
                    own.slot
                ))
                .at("template"));
        }
        if let Some(other) = displaced_system_volume(guest, &self.description)? {
            let (slot, volume) = (&own.slot, other.volume());
            return Err(Error::setup(format!(
                "{slot} of {guest} may be a disk that did not come from its template: the system disk was {volume}, \
                 which is now {}",
                other.slot
            ))
            .help(format!(
                "a restore, a migration or a move can change these names, so look inside the VM; if {slot} has the \
                 system, take `{SYSTEM_VOLUME}` out of the last line of the VM's notes"
            )));
        }
        let inherited = inherited_disks(guest, &self.description)?;
        if !inherited.iter().any(|disk| disk.slot == own.slot)
            || self.has_left_its_slot(&own, &inherited)?
        {
            return Err(Error::setup(format!(
                "{} of {guest} is {}, which did not come from its template",
                own.slot,
                own.volume()
            ))
            .help(
                "a rebuild never replaces a disk that was added later; make the VM anew instead",
            ));
        }
        let mut slots: Vec<String> = disks(template)?.into_iter().map(|disk| disk.slot).collect();
        slots.retain(|slot| {
            *slot == own.slot
                || slot == EFI_DISK
                || (slot != TPM_STATE && guest.get(slot).is_none())
        });
        Ok(slots)
    }

    /// Whether the linked disk of a clone is attached elsewhere, and `own` has taken its slot outside pvbook.
    fn has_left_its_slot(&self, own: &Drive, inherited: &[Drive]) -> Result<bool> {
        let was_linked = ClonedFrom::of(&self.description).is_some_and(|origin| !origin.is_full);
        let mut added = disks(&self.guest)?;
        added.retain(|disk| inherited.iter().all(|other| other.slot != disk.slot));
        Ok(was_linked && own.base().is_none() && added.iter().any(|disk| disk.base().is_some()))
    }

    /// Whether a slot that was empty when the rebuild began has got a disk, which may hold data.
    pub(super) fn has_disk_in_the_way(&self, progress: &Progress) -> Result<bool> {
        let guest = &self.guest;
        let system_slot = system_disk(guest)?.map(|disk| disk.slot);
        for exchange in &progress.exchanges {
            let slot = &exchange.slot;
            let may_be_replaced = slot == EFI_DISK || Some(slot) == system_slot.as_ref();
            if !may_be_replaced && guest.get(slot).is_some() && !exchange.is_made(guest)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A warning for each disk of the template in whose slot the VM keeps its own.
    pub(super) fn kept_disks(&self, template: &Guest, progress: &Progress) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for Drive { slot, .. } in disks(template)? {
            if slot != TPM_STATE && !progress.template.slots.contains(&slot) {
                warnings.push(format!(
                    "{} keeps its own {slot}, which may hold data, and does not get that of {template}",
                    self.guest
                ));
            }
        }
        Ok(warnings)
    }

    /// A setting that the task gives is one that a new clone would get too, so it may differ from the template's.
    fn check_hardware(&self, template: &Guest, slots: &[String]) -> Result<()> {
        let guest = &self.guest;
        let uses_scsi = slots.iter().any(|slot| slot.starts_with("scsi"));
        for (key, default) in HARDWARE {
            let (own, wanted) = (
                hardware(guest, key, default),
                hardware(template, key, default),
            );
            let matters = key != "scsihw" || uses_scsi;
            if matters && device(own) != device(wanted) && self.task.settings.text(key).is_none() {
                return Err(Error::setup(format!(
                    "{template} has `{key}: {wanted}` and {guest} has `{key}: {own}`, so the new system may not boot"
                ))
                .help(format!("give the task the `{key}` that the new system is to boot with"))
                .at("template"));
            }
        }
        Ok(())
    }

    async fn check_may_go(&self, old: &Drive) -> Result<()> {
        let (guest, pve) = (&self.guest, &self.search.pve);
        let (slot, volume) = (&old.slot, old.volume());
        // PVE keeps only a VM's own volume as an unused disk (qemu-server, `vmconfig_register_unused_drive`).
        if old.owner() != Some(guest.vmid) {
            let problem = format!("{slot} of {guest} is {volume}, which does not belong to it");
            return Err(Error::setup(problem).help("detach it, or copy it with `vm_disk`"));
        }
        let in_effect = Drive::all_in_effect(guest)?;
        if in_effect
            .iter()
            .any(|drive| drive.slot == *slot && drive.volume() != volume)
        {
            let problem = format!("{slot} of {guest} gets another disk at its next start");
            return Err(Error::setup(problem).help("restart it first"));
        }
        if let Some(snapshot) = pve.snapshot_holding(guest, volume).await? {
            return Err(Error::setup(format!(
                "{slot} of {guest} is part of the snapshot `{snapshot}`, so a rebuild could not remove it"
            ))
            .help("remove the snapshot first"));
        }
        let id = old.storage().unwrap_or_default();
        check_can_reassign(&pve.storage(&guest.node, id, Some("images")).await?)
    }

    /// The size of the new disk: the task's, or else the larger of the old disk's and the template's. `None` if only
    /// the run will tell.
    pub(super) fn new_size(&self, template: &Guest, slot: &str) -> Result<Option<DiskSize>> {
        let size_in = |guest| Ok::<_, Error>(Drive::at(guest, slot)?.and_then(|disk| disk.size()));
        let least = size_in(template)?;
        let Some(wanted) = self.task.sizes.get(slot).copied() else {
            let old = size_in(&self.guest)?.filter(|_| slot != EFI_DISK);
            return Ok(least.map(|least| old.map_or(least, |old| old.max(least))));
        };
        match least {
            Some(least) if least.bytes() >= wanted.bytes().saturating_add(ROUNDING) => {
                let problem =
                    format!("{slot} of {template} has {least}, so it does not fit in {wanted}");
                Err(Error::setup(problem).help(format!("ask for {least} or more")))
                    .at(slot)
                    .at("disks")
            }
            _ => Ok(Some(wanted)),
        }
    }
}

/// The refusals of a shutdown offer `force` and `timeout`, which a rebuild does not have.
pub(super) fn shutdown_help(error: Error) -> Error {
    if error.wait().is_some() || !error.fix().is_some_and(|fix| fix.contains("`force")) {
        return error;
    }
    error.help(
        "stop the VM first with `vm_power`, and the rebuild starts it again; a rebuild never cuts the power of the \
         old system, and to keep HA from doing so it needs Sys.Console and Sys.Audit on /",
    )
}
