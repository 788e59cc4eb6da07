//! Making the new disks in a spare VM, while the VM itself runs on.

use pvbook_converge::{Error, Guest, GuestKind, Plan, Result, Step};
use pvbook_pve::Vmid;
use pvbook_pve::props::Props;

use super::Round;
use super::checks::EFI_DISK;
use super::progress::{Exchange, Phase, Progress};
use crate::pve::guest::clone::VmClone;
use crate::pve::guest::common::cloned_from::{boot_disk, disks};
use crate::pve::guest::common::{ClonedFrom, Description, Marker, Search};
use crate::pve::guest::destroy::spare::{SPARE_VMID, destroy, disarm, find, selector};
use crate::pve::guest::disk::VmDisk;
use crate::pve::guest::disk_resize::DiskResize;
use crate::pve::guest::drive::{Drive, Format, Reassignment};
use crate::pve::guest::incoming_disk;
use crate::pve::guest::settings::{boot, staged};

/// A spare's id is this plus its VM's. A fixed id is the same in a plan and in every run, makes a repeated request
/// harmless, and leaves the lowest free id to the guests that get an automatic one.
const SPARE_IDS: u32 = 900_000_000;

impl Round<'_> {
    pub(super) fn spare_id(&self) -> Result<Vmid> {
        let usual = SPARE_IDS + self.guest.vmid.get() % 100_000_000;
        let id = self
            .search
            .observer
            .var(SPARE_VMID)?
            .unwrap_or(usual.into());
        serde_json::from_value(id)
            .map_err(|error| Error::invalid(format!("bad value for `{SPARE_VMID}`: {error}")))
    }

    /// Fails unless the spare can be made. Returns what it will be a clone of.
    pub(super) async fn check_spare(&self, vmid: Vmid, template: &Guest) -> Result<ClonedFrom> {
        find(&self.search, &self.guest, vmid).await?;
        Ok(self.clone_step(vmid, template).await?.1)
    }

    /// The next step while the rebuild is [`Phase::Copying`].
    pub(super) async fn copy(&self, mut progress: Progress) -> Result<Plan> {
        let guest = &self.guest;
        let is_wanted = self.still_wants(&progress).await?;
        let mut exchanges = progress.exchanges.iter();
        let lacking = exchanges.find(|exchange| guest.get(&exchange.parking).is_none());
        let spare = find(&self.search, guest, progress.spare).await?;
        if let (Some(spare), Some(exchange)) = (&spare, lacking)
            && spare.get(&exchange.slot).is_none()
            && let Some(step) =
                incoming_disk::recover(&self.search.pve, guest, &exchange.parking).await?
        {
            staged::refuse_others(&self.search.pve, guest).await?;
            return Ok(self.change(step).into());
        }
        match (spare, lacking.filter(|_| is_wanted)) {
            (Some(spare), Some(exchange)) if self.can_supply(&spare, exchange, &progress)? => {
                self.take_disk(spare, exchange).await
            }
            (Some(spare), _) => {
                let which = if is_wanted && lacking.is_none() {
                    "emptied"
                } else {
                    "unwanted"
                };
                destroy(&self.search.pve, guest, &spare, which).await
            }
            (None, Some(_)) => {
                let template = self.template().await?;
                let (step, _) = self.clone_step(progress.spare, &template).await?;
                Ok(self.change(step).into())
            }
            (None, None) => {
                progress.note_volumes(guest)?;
                let phase = if is_wanted {
                    Phase::Exchanging
                } else {
                    Phase::Undoing
                };
                self.enter(phase, progress).await
            }
        }
    }

    /// A spare that an interrupted run has left may be of another template, or for another node.
    fn can_supply(&self, spare: &Guest, exchange: &Exchange, progress: &Progress) -> Result<bool> {
        let description = Description::of(spare)?;
        let wanted = &progress.template;
        let is_of_template = ClonedFrom::of(&description).is_some_and(|origin| {
            origin.snapshot == wanted.snapshot
                && (origin.vmid != wanted.vmid || origin.identity == wanted.identity)
                && origin.name == wanted.name
        });
        Ok(is_of_template
            && description.field(Marker::PLACE) == Some(self.guest.node.as_str())
            && spare.get(&exchange.slot).is_some())
    }

    /// The next step in getting one of the spare's disks to the VM's node, storage and size, and then to the VM.
    async fn take_disk(&self, spare: Guest, exchange: &Exchange) -> Result<Plan> {
        let Search { observer, pve, .. } = &self.search;
        let (guest, slot) = (&self.guest, &exchange.slot);
        if let Some(step) = disarm(&spare) {
            return Ok(self.change(step).into());
        }
        let template = self.template().await?;
        if spare.node != guest.node {
            let task = self.clone_task(spare.vmid, &template).await?;
            let migration = task.spare_move(&self.search, spare, &guest.node).await?;
            return Ok(migration.into_preparation(self.report()));
        }
        let Some(disk) = Drive::at(&spare, slot)? else {
            return Err(Error::failed(format!("{spare} has no disk at {slot}")));
        };
        let old = Drive::at(guest, slot)?;
        let storage = old.as_ref().and_then(Drive::storage);
        let mut preparation = None;
        if storage.is_some() && storage != disk.storage() {
            let relocation = VmDisk {
                guest: selector(guest, spare.vmid),
                disk: slot.clone(),
                storage: storage.map(str::to_owned),
                bwlimit: self.task.bwlimit,
                ..VmDisk::default()
            };
            preparation = Some(observer.plan_for(&relocation).await?);
        } else if let Some(size) = self.new_size(&template, slot)?
            && slot != EFI_DISK
            && disk.size().is_none_or(|made| made < size)
        {
            let growth = DiskResize {
                guest: selector(guest, spare.vmid),
                disk: slot.clone(),
                size,
            };
            preparation = Some(observer.plan_for(&growth).await?);
        }
        if let Some(plan @ (Plan::Change(_) | Plan::Wait(_))) = preparation {
            return Ok(plan.into_preparation(self.report()));
        }
        let reassignment = Reassignment::observe(pve, &disk, guest, &exchange.parking).await?;
        let mut parked = Drive::new(&exchange.parking, Props::new(&exchange.parking));
        parked.props.set("file", reassignment.renamed.volume())?;
        if let Some(step) = incoming_disk::announce(pve, guest, &parked).await? {
            staged::refuse_others(pve, guest).await?;
            return Ok(self.change(step).into());
        }
        let mut spare_after = spare.clone();
        spare_after.set(slot, None);
        if let Some(order) = boot::without(&spare, slot) {
            boot::foresee(&mut spare_after, &order);
        }
        let mut after = guest.clone();
        after.set(&parked.slot, Some(parked.volume().to_owned()));
        let step = reassignment.step((&spare, spare_after), (guest, after));
        Ok(self.change(step).into())
    }

    async fn clone_step(&self, vmid: Vmid, template: &Guest) -> Result<(Step, ClonedFrom)> {
        let task = self.clone_task(vmid, template).await?;
        let search = task
            .guest
            .search(self.search.observer, GuestKind::Vm)
            .await?;
        task.spare_step(&search, vmid, self.guest.vmid).await
    }

    /// The clone whose system disk is stored as the old one is: on the same storage, and linked only if that was.
    async fn clone_task(&self, vmid: Vmid, template: &Guest) -> Result<VmClone> {
        let (task, guest, pve) = (self.task, &self.guest, &self.search.pve);
        let old = boot_disk(guest)?;
        let storage = old.as_ref().and_then(Drive::storage);
        let is_beside_template = disks(template)?
            .iter()
            .all(|disk| disk.storage() == storage);
        let was_full = match ClonedFrom::of(&self.description) {
            Some(origin) => origin.is_full,
            None => old.as_ref().is_none_or(|old| old.base().is_none()),
        };
        let copies = !is_beside_template || task.full.unwrap_or(was_full);
        let mut clone = VmClone::plain(selector(guest, vmid), task.template.clone());
        clone.snapshot.clone_from(&task.snapshot);
        clone.bwlimit = task.bwlimit;
        clone.full = task.full;
        if copies {
            clone.full = Some(true);
            clone.storage = storage.map(str::to_owned);
            clone.format = old.as_ref().and_then(file_format);
        }
        // A login may have its rights only in the VM's pool.
        if !pve.may(&format!("/vms/{vmid}"), "VM.Allocate").await? {
            clone.pool = pve.indexed_pool_of(guest.vmid).await?.or(task.pool.clone());
        }
        Ok(clone)
    }
}

/// The format of a disk whose storage has a choice of them, which then shows in the volume's name.
fn file_format(disk: &Drive) -> Option<Format> {
    let (_, extension) = disk.volume().rsplit_once('.')?;
    serde_json::from_value(extension.into()).ok()
}
