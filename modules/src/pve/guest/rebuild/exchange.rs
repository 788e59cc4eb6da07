//! The config writes that put one set of disks into the slots, and that remove the other set.

use pvbook_converge::{Change, Diff, Guest, Impact, Plan, Power, Result, Step, UNKNOWN};
use pvbook_pve::Method;

use super::checks::{EFI_DISK, shutdown_help};
use super::progress::{Phase, Progress, is_unused};
use super::{Round, undoing};
use crate::pve::guest::common::cloned_from::boot_disk;
use crate::pve::guest::common::{
    ClonedFrom, Marker, check_no_other_user, generation, wait_for_ha_manager, wait_until_idle,
};
use crate::pve::guest::drive::{Drive, apply_pending, keep_unused};
use crate::pve::guest::power::{Outage, Verb};
use crate::pve::guest::revoked_keys;
use crate::pve::guest::settings::origin;

/// The key under which a task notes whether a failure is to be followed by a start.
pub(super) const RESTARTS: &str = "starts its VM after a failure";

impl Round<'_> {
    pub(super) fn outage<'a>(&'a self, power: &'a Power) -> Outage<'a> {
        Outage {
            observer: self.search.observer,
            pve: &self.search.pve,
            guest: &self.guest,
            power,
        }
    }

    /// The next step while the rebuild is [`Phase::Exchanging`].
    pub(super) async fn exchange(&self, progress: Progress) -> Result<Plan> {
        let guest = &self.guest;
        let power = self.search.pve.power(guest).await?;
        let is_made = progress.is_made(guest)?;
        let mut is_in_effect = true;
        for exchange in &progress.exchanges {
            is_in_effect &= exchange.is_in_effect(guest)?;
        }
        if is_made && (is_in_effect || !power.running) {
            return self.try_new_system(progress, &power).await;
        }
        if !self.still_wants(&progress).await? {
            return self.enter(Phase::Undoing, progress).await;
        }
        let template = self.template().await?;
        // The copy may have taken long, or have been made by an earlier run.
        if !is_made && (power.running || !self.outage(&power).has_begun()) {
            self.check(&template).await?;
        }
        let shutdown = self.outage(&power).begin(None, None).await;
        if let Some(plan) = shutdown.map_err(shutdown_help)? {
            return Ok(self.with_way_back(plan, &power)?.before_new_host_keys());
        }
        self.wait_until_at_rest(&power).await?;
        self.put_in_new_disks(&progress, &template).await
    }

    /// Has a task that fails between this shutdown and the start ask for a start all the same. Under HA, the
    /// shutdown has an interim state of its own.
    fn with_way_back(&self, shutdown: Plan, power: &Power) -> Result<Plan> {
        let guest = &self.guest;
        let is_under_ha = power.ha_managed || self.search.pve.is_listed_under_ha(guest.vmid);
        if self
            .search
            .observer
            .pin(RESTARTS, || Ok((self.task.starts && !is_under_ha).into()))?
            != true
        {
            return Ok(shutdown);
        }
        Ok(shutdown.map_steps(|step| {
            let warning = format!(
                "{guest} may have been left stopped: run the task again to finish its rebuild"
            );
            step.leaves_interim(Some(Verb::Start.request(guest)), warning)
        }))
    }

    /// A stopped VM may be about to start, and PVE would then try to change its disks while it runs.
    pub(super) async fn wait_until_at_rest(&self, power: &Power) -> Result<()> {
        if power.ha_busy.as_deref() != Some("error")
            && let Some(wait) = wait_for_ha_manager(&self.guest, power)?
        {
            return Err(wait.into());
        }
        wait_until_idle(&self.search.pve, &self.guest).await
    }

    async fn put_in_new_disks(&self, progress: &Progress, template: &Guest) -> Result<Plan> {
        let mut drives = Vec::new();
        for exchange in &progress.exchanges {
            let slot = &exchange.slot;
            // The options of an EFI disk describe what it holds. Any other drive keeps the VM's own.
            let own = Drive::at(&self.guest, slot)?.filter(|_| slot != EFI_DISK);
            let options = own.or(Drive::at(template, slot)?);
            let (Some(mut drive), Some(disk)) = (options, exchange.new_disk(&self.guest)?) else {
                return self.give_up(progress).await;
            };
            let size = self.new_size(template, slot)?;
            drive.props.remove("format");
            drive.props.set("file", disk.volume())?;
            drive.props.set(
                "size",
                &size.map_or(UNKNOWN.to_owned(), |size| size.to_string()),
            )?;
            drive.props.sort();
            drives.push(drive);
        }
        let mut marker = self.marker();
        revoked_keys::note_inherited(template, &mut marker)?;
        let label = format!("put the new system disk into {}", self.guest);
        let step = self.fill_slots(label, &drives, &[], marker).await?;
        Ok(self.change(step.replaces_host_keys()).into())
    }

    pub(super) async fn put_back_old_disks(&self, progress: &Progress) -> Result<Plan> {
        let (mut drives, mut emptied) = (Vec::new(), Vec::new());
        for exchange in &progress.exchanges {
            match exchange.old_drive(&self.guest)? {
                Some(drive) => drives.push(drive),
                None => emptied.push(exchange.slot.as_str()),
            }
        }
        let label = format!("put the old system disk back into {}", self.guest);
        let step = self
            .fill_slots(label, &drives, &emptied, self.marker())
            .await?;
        Ok(self.change(step).into())
    }

    /// For a stopped VM, PVE applies all keys of a request in one write of the config, and keeps each disk that leaves
    /// a slot as an unused one (qemu-server, `vmconfig_apply_pending`).
    async fn fill_slots(
        &self,
        label: String,
        drives: &[Drive],
        emptied: &[&str],
        marker: Marker,
    ) -> Result<Step> {
        let mut before = self.guest.clone();
        apply_pending(&mut before)?;
        let mut after = before.clone();
        let mut request = self.config_request(Method::Post);
        for drive in drives {
            after.set(&drive.slot, Some(drive.props.to_string()));
            // PVE reads the size from the volume.
            let mut sent = drive.props.clone();
            sent.remove("size");
            request = request.param(&drive.slot, sent);
        }
        if !emptied.is_empty() {
            request = request.param("delete", emptied.join(","));
            after
                .config
                .retain(|key, _| !emptied.contains(&key.as_str()));
        }
        keep_unused(&before, &mut after, |_| true)?;
        let step = self.write(label, request, after, marker).await?;
        Ok(step.requires(self.guest.acl(), "VM.Config.Disk"))
    }

    /// The next step while the rebuild is [`Phase::Finishing`].
    pub(super) async fn finish(&self, progress: &Progress) -> Result<Plan> {
        let guest = &self.guest;
        let power = self.search.pve.power(guest).await?;
        if let Some(plan) = self.outage(&power).end().await? {
            return Ok(plan);
        }
        let template = &progress.template;
        let mut marker = self.marker();
        template.write(&mut marker, ClonedFrom::FIELD);
        let had = ClonedFrom::of(&self.description).map(|had| had.to_string());
        let mut diffs = Vec::new();
        if had != Some(template.to_string()) {
            diffs.push(Diff::value("template", had, Some(template.to_string())));
        }
        let had = generation::of(&self.description);
        if progress.generation.is_some() && had != progress.generation {
            generation::record(&mut marker, progress.generation.as_deref());
            diffs.push(Diff::value("generation", had, progress.generation.clone()));
        }
        let system_volume = boot_disk(guest)?.map(|disk| origin::system_volume_record(&disk));
        marker.set(origin::SYSTEM_VOLUME, system_volume);
        let mut old_disks = Vec::new();
        for exchange in &progress.exchanges {
            origin::forget_disk(&mut marker, &exchange.slot);
            let old = exchange.old_disk(guest)?.filter(is_unused);
            let diff = Diff::value(
                &exchange.slot,
                old.as_ref().map(|old| old.volume().to_owned()),
                Some(format!("a new disk from template {template}")),
            );
            diffs.push(match old {
                Some(_) => diff.impact(Impact::Destroys),
                None => diff,
            });
            old_disks.extend(old);
        }
        let label = format!("remove the old system disk of {guest}");
        let step = self
            .end_by_removing(progress, label, &old_disks, marker)
            .await?;
        Ok(self.change(step).diffs(diffs).into())
    }

    /// The write that destroys unused disks also ends the rebuild. PVE gives the name of a destroyed volume to the next
    /// one, so a record that outlived its disk could come to mean a data disk.
    pub(super) async fn end_by_removing(
        &self,
        progress: &Progress,
        label: String,
        disks: &[Drive],
        mut marker: Marker,
    ) -> Result<Step> {
        let (guest, pve) = (&self.guest, &self.search.pve);
        check_no_other_user(pve, guest, disks).await?;
        progress.erase(&mut marker);
        let keys: Vec<&str> = disks.iter().map(|disk| disk.slot.as_str()).collect();
        let mut request = self.config_request(Method::Post);
        if !keys.is_empty() {
            request = request.param("delete", keys.join(","));
        }
        let mut after = guest.clone();
        after.config.retain(|key, _| !keys.contains(&key.as_str()));
        let mut step = self.write(label, request, after, marker).await?;
        for id in disks.iter().filter_map(Drive::storage) {
            let storage = pve.storage(&guest.node, id, None).await?;
            step = step
                .loads(&storage)
                .requires(guest.acl(), "VM.Config.Disk")
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        Ok(step)
    }

    /// Somebody has moved, detached or removed one of the disks, so none is known well enough to be destroyed.
    pub(super) async fn give_up(&self, progress: &Progress) -> Result<Plan> {
        let guest = &self.guest;
        let label = format!("forget the interrupted rebuild of {guest}");
        let step = self
            .end_by_removing(progress, label, &[], self.marker())
            .await?;
        let warning = format!(
            "the disks of {guest} were changed during an interrupted rebuild, so that one is given up and removes \
             nothing; check the VM's unused disks"
        );
        let change = Change::new(self.report().warn(warning)).step(step);
        Ok(undoing(change.into()))
    }
}
