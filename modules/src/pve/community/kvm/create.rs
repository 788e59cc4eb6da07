//! Making a VM from nothing or from a backup, and finishing one that has been made.

use pvbook_converge::{
    Change, Diff, Effect, Found, Guest, Map, Plan, Report, Result, Step, UNKNOWN,
};
use pvbook_pve::Request;
use pvbook_pve::props::Props;

use super::Kvm;
use super::settings::old_defaults;
use crate::pve::community::guest::config::with_digest;
use crate::pve::community::guest::{GuestRef, is_made_by_pvbook, unchanged};
use crate::pve::community::unused::warn_not_applied;
use crate::pve::community::{Adapter, Defaults};
use crate::pve::guest::backup::restore::{Restore, VmRestore};
use crate::pve::guest::common::claim;
use crate::pve::guest::create::VmCreate;
use crate::pve::guest::creation::{self, Creation};
use crate::pve::guest::settings::Settings;

/// The VM that a task finds in the place of the one that it would make.
pub(super) async fn already_made(
    adapter: &Adapter<'_>,
    wanted: GuestRef<'_>,
) -> Result<Option<Guest>> {
    // A later task of the playbook may have renamed what this one made.
    if let Some(vmid) = wanted.vmid
        && let Found::Guest(guest) = adapter.pve.guest(vmid).await?
        && is_made_by_pvbook(&guest)?
    {
        return adapter.optional(wanted.without_name()).await;
    }
    adapter.optional(wanted).await
}

/// One part of each of the devices in `slots`, by slot.
fn part_by_slot(guest: &Guest, slots: Vec<&str>, part: &str) -> Map {
    let mut values = Map::new();
    for slot in slots {
        let Some(Ok(device)) = guest.get(slot).map(|text| Props::parse(slot, text)) else {
            continue;
        };
        if let Some(value) = device.get(part) {
            values.insert(slot.to_owned(), value.into());
        } else if guest.is_foreseen() {
            // PVE chooses a MAC address only when it makes the NIC.
            values.insert(slot.to_owned(), UNKNOWN.into());
        }
    }
    values
}

impl Kvm {
    pub(super) async fn create(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let Some(guest) = already_made(adapter, self.guest()).await? else {
            let plan = match &self.archive {
                Some(archive) => self.restore(adapter, archive).await?,
                None => self.create_from_settings(adapter).await?,
            };
            return Ok(adapter.with_msg(plan, "VM deployed", "VM already exists"));
        };
        let search = adapter.search(self.guest()).await?;
        if let Some(plan) = claim::settle(&search, &guest).await? {
            return Ok(plan);
        }
        let plan = self.finish(adapter, &guest, self.name.as_deref()).await?;
        let differences =
            creation::differences(&search, &guest, self.node.as_deref(), self.pool.as_deref())
                .await?;
        let macs = part_by_slot(&guest, self.settings.nic_slots(), "macaddr");
        let volumes = part_by_slot(&guest, self.settings.drive_slots(), "file");
        let plan = plan.map_report(|report| {
            report
                .with("mac", macs)
                .with("devices", volumes)
                .warn_all(differences)
        });
        let vmid = guest.vmid;
        Ok(adapter.with_msg(
            plan,
            format!("VM {} with vmid {vmid} deployed", guest.name()),
            format!("VM with vmid <{vmid}> already exists"),
        ))
    }

    async fn restore(&self, adapter: &Adapter<'_>, archive: &str) -> Result<Plan> {
        let restore = VmRestore {
            common: Restore {
                guest: self.guest().selector(self.node.as_deref()),
                archive: archive.to_owned(),
                pool: self.pool.clone(),
                ..Restore::default()
            },
            storage: self.storage.clone(),
        };
        let plan = adapter.observer.plan_for(&restore).await?;
        Ok(warn_not_applied(
            plan,
            self.settings.names(),
            "with `archive`",
        ))
    }

    async fn create_from_settings(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let mut settings = match self.proxmox_default_behavior {
            Defaults::Compatibility => old_defaults(),
            Defaults::NoDefaults => Map::new(),
        };
        settings.extend(self.all_settings()?);
        let settings = Settings::parse(settings)?;
        // The collection can make a VM that has no name, which `vm_create` cannot.
        if let (Some(vmid), None) = (self.vmid, &self.name) {
            let mut search = adapter.search(self.guest()).await?;
            search.selector.node.clone_from(&self.node);
            let creation =
                Creation::observe(&search, (vmid, ""), &settings, self.pool.as_deref()).await?;
            return creation.plan();
        }
        let create = VmCreate {
            guest: self.guest().selector(self.node.as_deref()),
            pool: self.pool.clone(),
            rename_from: None,
            allow_template: false,
            settings,
        };
        adapter.observer.plan_for(&create).await
    }

    /// Finishes a VM that exists, if pvbook made it and `template` or `lock` is still to be done.
    pub(super) async fn finish(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        name: Option<&str>,
    ) -> Result<Plan> {
        if name.is_some_and(|name| name != guest.name()) {
            let warning =
                format!("the id is taken by {guest}, which pvbook made, so nothing new was made");
            return Ok(Report::about(guest.subject()).warn(warning).into());
        }
        let plan = if is_made_by_pvbook(guest)? {
            self.convert_and_lock(adapter, guest).await?
        } else {
            unchanged(guest)
        };
        if self.archive.is_some() {
            return Ok(plan);
        }
        // The disks and NICs that a clone does not get have a warning of their own.
        let settings = match self.clone {
            Some(_) => self.updatable_settings()?,
            None => self.all_settings()?,
        };
        Ok(warn_not_applied(
            plan,
            Settings::parse(settings)?.unmet(guest),
            "to an existing VM without `update: true`, and different there",
        ))
    }

    /// Applies `template` and then `lock`. They come last, as less can be changed after each.
    pub(super) async fn convert_and_lock(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
    ) -> Result<Plan> {
        let plan = if self.template {
            adapter.convert_to_template(guest, None, false).await?
        } else {
            unchanged(guest)
        };
        match (&plan, self.lock) {
            (Plan::Converged(_), Some(lock)) if guest.lock() != Some(lock.word()) => {
                Ok(self.set_lock(guest, lock.word()).into())
            }
            _ => Ok(plan),
        }
    }

    fn set_lock(&self, guest: &Guest, lock: &str) -> Change {
        let mut request = Request::put(guest.path("/config")).param("lock", lock);
        if self.skiplock {
            request = request.param("skiplock", 1);
        }
        let mut after = guest.clone();
        after.set("lock", Some(lock.to_owned()));
        let step = Step::api(
            format!("lock {guest}"),
            with_digest(request, guest),
            Effect::update_guest(after),
        );
        let step = if self.skiplock {
            step.on_guest_despite_lock(guest.vmid)
        } else {
            step.on_guest(guest)
        };
        let before = guest.lock().map(str::to_owned);
        Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(Diff::value("lock", before, Some(lock.to_owned())))
    }
}
