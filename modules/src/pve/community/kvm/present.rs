//! Making a VM and changing its config.

use pvbook_converge::{
    Change, Diff, Effect, Error, Found, Guest, GuestKind, Json, Map, Plan, Report, Result,
};
use pvbook_pve::props::Props;
use pvbook_pve::{Request, Vmid};
use serde_json::json;

use super::Kvm;
use super::settings::old_defaults;
use crate::pve::community::adapter::joined;
use crate::pve::community::guest::{Who, fenced, made_by_us, replacing, unchanged, without_effect};
use crate::pve::community::{Adapter, Defaults};
use crate::pve::guest::clone::Recipe;
use crate::pve::guest::common::claim;
use crate::pve::guest::common::{Description, Marker, check_name};
use crate::pve::guest::create::Creation;
use crate::pve::guest::creation;
use crate::pve::guest::drive::Drive;
use crate::pve::guest::settings::Settings;

impl Kvm {
    fn translated(&self, devices: bool) -> Result<Map> {
        self.settings.translated(devices, self.storage.as_deref())
    }

    /// Warns of the disks and NICs that were left out.
    fn guarded(&self, plan: Plan) -> Plan {
        let left = self.settings.unsafe_names().filter(|_| !self.update_unsafe);
        without_effect(
            plan,
            left,
            "to an existing or cloned VM without `update_unsafe`",
        )
    }

    /// The VM that a task which would make `who` finds in its place.
    async fn occupant(&self, adapter: &Adapter<'_>, who: Who<'_>) -> Result<Option<Guest>> {
        // A later task of the playbook may have renamed what this one made.
        if let Some(vmid) = who.vmid
            && let Found::Guest(guest) = adapter.pve.guest(vmid).await?
            && made_by_us(&guest)?
        {
            return adapter.optional(Who { name: None, ..who }).await;
        }
        adapter.optional(who).await
    }

    /// Finishes a VM that exists, if it is ours and `template` or `lock` is still to be done.
    async fn finished(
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
        let plan = if made_by_us(guest)? {
            self.sealed(adapter, guest).await?
        } else {
            unchanged(guest)
        };
        if self.archive.is_some() {
            return Ok(plan);
        }
        // `guarded` reports the disks and NICs that a clone does not get.
        let settings =
            Settings::parse(self.translated(self.clone.is_none() || self.update_unsafe)?)?;
        Ok(without_effect(
            plan,
            settings.unmet(guest),
            "to an existing VM without `update: true`, and different there",
        ))
    }

    /// `template` and then `lock`, after each of which less can be changed.
    async fn sealed(&self, adapter: &Adapter<'_>, guest: &Guest) -> Result<Plan> {
        let plan = if self.template {
            adapter.templated(guest, None).await?
        } else {
            unchanged(guest)
        };
        let lock = pvbook_pve::text(&json!(self.lock)).filter(|lock| guest.lock() != Some(lock));
        let (Plan::Converged(_), Some(lock)) = (&plan, lock) else {
            return Ok(plan);
        };
        let mut request = Request::put(guest.path("/config")).param("lock", &lock);
        if self.skiplock {
            request = request.param("skiplock", 1);
        } else if let Some(wait) = adapter.pve.blocking_lock(guest).await? {
            return Ok(wait.into());
        }
        let mut after = guest.clone();
        let diff = Diff::value(
            "lock",
            after.config.insert("lock".into(), lock.clone()),
            Some(lock),
        );
        let step =
            fenced(format!("lock {guest}"), guest, request).effect(Effect::update_guest(after));
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into())
    }

    async fn restored(&self, adapter: &Adapter<'_>, archive: &str) -> Result<Plan> {
        let args = json!({
            "vmid": self.vmid, "name": self.name, "node": self.node,
            "pool": self.pool, "archive": archive, "storage": self.storage,
        });
        Ok(without_effect(
            adapter.plan_of("vm_restore", args).await?,
            self.settings.names(),
            "with `archive`",
        ))
    }

    async fn built(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let defaults =
            (self.proxmox_default_behavior == Defaults::Compatibility).then(old_defaults);
        let settings = joined(
            joined(Map::new(), defaults.into()),
            self.translated(true)?.into(),
        );
        if let (Some(vmid), None) = (self.vmid, &self.name) {
            let mut search = adapter.search(self.who()).await?;
            search.selector.node.clone_from(&self.node);
            let settings = Settings::parse(settings)?;
            return Creation::observe(&search, (vmid, ""), &settings, self.pool.as_deref())
                .await?
                .plan();
        }
        let own =
            json!({ "vmid": self.vmid, "name": self.name, "node": self.node, "pool": self.pool });
        adapter
            .plan_of("vm_create", joined(settings, own).into())
            .await
    }

    pub(super) async fn created(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let Some(guest) = self.occupant(adapter, self.who()).await? else {
            let plan = match &self.archive {
                Some(archive) => self.restored(adapter, archive).await?,
                None => self.built(adapter).await?,
            };
            return Ok(adapter.with_msg(plan, "VM deployed", "VM already exists"));
        };
        if let Some(plan) = claim::settle(&adapter.search(self.who()).await?, &guest).await? {
            return Ok(plan);
        }
        let part = |slots: Vec<&str>, part: &str| {
            let unknown = guest.is_foreseen().then_some(pvbook_converge::UNKNOWN);
            let value = |slot| {
                Some(Json::from(
                    Props::parse(slot, guest.get(slot)?)
                        .ok()?
                        .get(part)
                        .or(unknown)?,
                ))
            };
            slots
                .into_iter()
                .filter_map(|slot| Some((slot.to_owned(), value(slot)?)))
                .collect::<Map>()
        };
        let (mac, devices) = (
            part(self.settings.nic_slots(), "macaddr"),
            part(self.settings.drive_slots(), "file"),
        );
        let plan = self.finished(adapter, &guest, self.name.as_deref()).await?;
        let elsewhere = creation::differences(
            &adapter.search(self.who()).await?,
            &guest,
            self.node.as_deref(),
            self.pool.as_deref(),
        )
        .await?;
        let plan = plan.map_report(|report| {
            report
                .with("mac", mac)
                .with("devices", devices)
                .warn_all(elsewhere)
        });
        let (name, vmid) = (guest.name(), guest.vmid);
        let deployed = format!("VM {name} with vmid {vmid} deployed");
        Ok(adapter.with_msg(
            plan,
            deployed,
            format!("VM with vmid <{vmid}> already exists"),
        ))
    }

    /// The VM to clone: by its id, else the only one of that name, templates and those on `node` first.
    async fn source(&self, adapter: &Adapter<'_>, name: &str) -> Result<Option<Guest>> {
        if let Some(vmid) = self.vmid {
            return adapter.pve.source(vmid).await;
        }
        let mut named = adapter.pve.all_named(GuestKind::Vm, name).await?;
        let rank = |guest: &Guest| {
            (
                guest.is_template(),
                self.node.as_deref() == Some(guest.node.as_str()),
            )
        };
        let best = named.iter().map(rank).max();
        named.retain(|guest| Some(rank(guest)) == best);
        if named.len() > 1 {
            return Err(
                Error::setup(format!("{} VMs are named `{name}`", named.len()))
                    .help("give the source's id as `vmid`"),
            );
        }
        Ok(named.pop())
    }

    pub(super) async fn cloned(&self, adapter: &Adapter<'_>, from: &str) -> Result<Plan> {
        let name = match &self.name {
            Some(name) => name.clone(),
            // The name that PVE would give it.
            None => {
                format!(
                    "Copy-of-VM-{}",
                    self.source(adapter, from)
                        .await?
                        .as_ref()
                        .map_or(from, Guest::name)
                )
            }
        };
        let who = Who {
            kind: GuestKind::Vm,
            vmid: self.newid,
            name: Some(&name),
        };
        let found = self.occupant(adapter, who).await?;
        if let Some(guest) = &found
            && let Some(plan) = claim::settle(&adapter.search(who).await?, guest).await?
        {
            return Ok(plan);
        }
        let plan = match &found {
            Some(guest) if Description::of(guest)?.field(Marker::PLACE).is_none() => {
                let template = self
                    .vmid
                    .map_or_else(|| from.to_owned(), |vmid| vmid.to_string());
                let recipe = Recipe {
                    template: &template,
                    snapshot: self.snapname.as_deref(),
                    full: self.full,
                    storage: self.storage.as_deref(),
                    format: self
                        .format
                        .as_deref()
                        .filter(|format| *format != "unspecified"),
                    node: self.target.as_deref(),
                    pool: self.pool.as_deref(),
                };
                let differences = recipe.differences(&adapter.pve, guest).await?;
                let plan = self.finished(adapter, guest, Some(&name)).await?;
                plan.map_report(|report| report.warn_all(differences))
            }
            Some(guest) => {
                let settings = replacing(guest, self.translated(self.update_unsafe)?)?;
                self.clone_step(adapter, from, (Some(guest.vmid), &name), settings)
                    .await?
            }
            None => {
                let source = self
                    .source(adapter, from)
                    .await?
                    .map(|source| source.vmid)
                    .or(self.vmid);
                let source = source.map_or_else(|| from.to_owned(), |vmid| vmid.to_string());
                self.clone_step(
                    adapter,
                    &source,
                    (self.newid, &name),
                    self.translated(self.update_unsafe)?,
                )
                .await?
            }
        };
        let vmid = plan
            .report()
            .and_then(|report| report.get("vmid"))
            .cloned()
            .unwrap_or_default();
        let (cloned, exists) = (
            format!("VM {name} with newid {vmid} cloned from {from}"),
            format!("vmid {vmid} with VM name {name} already exists"),
        );
        Ok(adapter.with_msg(self.guarded(plan), cloned, exists))
    }

    async fn clone_step(
        &self,
        adapter: &Adapter<'_>,
        source: &str,
        (vmid, name): (Option<Vmid>, &str),
        settings: Map,
    ) -> Result<Plan> {
        let own = json!({
            "template": source,
            "vmid": vmid,
            "name": name,
            "node": self.target.as_ref().or(self.node.as_ref()),
            "full": self.full.unwrap_or(true),
            "storage": self.storage,
            "pool": self.pool,
            "snapshot": self.snapname,
            "format": self.format.as_ref().filter(|format| *format != "unspecified"),
        });
        adapter.clone_once("vm_clone", settings, own).await
    }

    pub(super) async fn updated(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let who = Who {
            name: self.name.as_deref().filter(|_| self.vmid.is_none()),
            ..self.who()
        };
        let guest = adapter.existing(who).await?;
        self.name
            .as_deref()
            .filter(|name| *name != guest.name())
            .map_or(Ok(()), check_name)?;
        let first = adapter
            .observer
            .pin("digest", || Ok(guest.digest.clone().into()))?;
        let settings = replacing(&guest, self.translated(self.update_unsafe)?)?;
        let mut update = adapter
            .update(guest.clone(), settings, self.name.as_deref())
            .await?;
        update.skiplock = self.skiplock;
        let plan = match update.plan(|report| report)? {
            Plan::Change(_) if self.digest.as_deref().is_some_and(|digest| first != digest) => {
                return Err(Error::failed(format!(
                    "the config of {guest} has changed since that `digest`"
                )));
            }
            Plan::Converged(_) if self.template || self.lock.is_some() => {
                self.sealed(adapter, &guest).await?
            }
            plan => plan,
        };
        let plan = self.guarded(plan);
        let vm = format!("VM {} with vmid {}", guest.name(), guest.vmid);
        Ok(adapter.with_msg(plan, format!("{vm} updated"), format!("{vm} is up to date")))
    }

    pub(super) async fn migrated(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let guest = adapter.existing(self.who()).await?;
        let (vmid, node) = (guest.vmid, self.node.as_deref().unwrap_or_default());
        if self.with_local_disks == Some(false) && guest.node.as_str() != node {
            refuse_local_disks(adapter, &guest).await?;
        }
        let plan = match guest.node.as_str() == node && !adapter.observer.anything_uncertain() {
            true => unchanged(&guest),
            false => {
                adapter
                    .ask_about(
                        &guest,
                        "vm_migrate",
                        json!({ "target": node, "online": true }),
                    )
                    .await?
            }
        };
        let moved = format!("VM {vmid} has been migrated to {node}");
        Ok(adapter.with_msg(plan, moved, format!("VM {vmid} is already on {node}")))
    }
}

/// PVE asks for `with-local-disks` only of a VM that runs.
async fn refuse_local_disks(adapter: &Adapter<'_>, guest: &Guest) -> Result<()> {
    let running = adapter.pve.power(guest).await?.running;
    for drive in Drive::all(guest)?
        .iter()
        .filter(|drive| running && !drive.is_cdrom())
    {
        if let Some(id) = drive.storage()
            && !adapter.pve.storage(&guest.node, id, None).await?.shared
        {
            return Err(Error::failed(format!(
                "{} of {guest} is on the local storage {id}",
                drive.slot
            ))
            .help("`with_local_disks: true` moves it too"));
        }
    }
    Ok(())
}
