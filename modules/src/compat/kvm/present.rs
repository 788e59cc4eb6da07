//! Making a VM and changing its config.

use pvbook_converge::{Change, Diff, Error, Found, Guest, GuestKind, Json, Map, Plan, Report, Result};
use pvbook_pve::props::Props;
use pvbook_pve::{Request, Vmid};
use serde_json::json;

use super::Kvm;
use crate::compat::guest::{Who, fenced, made_by_us, now, replacing, unchanged, without_effect};
use crate::compat::{Front, disk};
use crate::guest::{Description, Marker, Ready, check_name, hindrance};

impl Kvm {
    fn translated(&self, devices: bool) -> Result<Map> {
        self.settings.translated(devices, self.storage.as_deref())
    }

    /// Warns of the disks and NICs that were left out.
    fn guarded(&self, plan: Plan) -> Plan {
        let left = self.settings.unsafe_names().filter(|_| !self.update_unsafe);
        without_effect(plan, left, "to an existing or cloned VM without `update_unsafe`")
    }

    /// The VM that a task which would make `who` finds in its place.
    async fn occupant(&self, front: &Front<'_>, who: Who<'_>) -> Result<Ready<Option<Guest>>> {
        // A later task of the playbook may have renamed what this one made.
        if let Some(vmid) = who.vmid
            && let Found::Guest(guest) = front.pve.guest(vmid).await?
            && made_by_us(&guest)?
        {
            return front.optional(Who { name: None, ..who }).await;
        }
        front.optional(who).await
    }

    /// Finishes a VM that exists, if it is ours and `template` is still to be done.
    async fn finished(&self, front: &Front<'_>, guest: &Guest, name: Option<&str>) -> Result<Plan> {
        if name.is_some_and(|name| name != guest.name()) {
            let warning = format!("the id is taken by {guest}, which pvbook made, so nothing new was made");
            return Ok(Report::about(guest.subject()).warn(warning).into());
        }
        match self.template && made_by_us(guest)? {
            true => front.templated(guest, None).await,
            false => Ok(unchanged(guest)),
        }
    }

    pub(super) async fn created(&self, front: &Front<'_>) -> Result<Plan> {
        let Some(guest) = now!(self.occupant(front, self.who()).await?) else {
            let name = self.name.as_ref().ok_or_else(|| Error::invalid("a new VM needs a `name`"))?;
            if let Some(archive) = &self.archive {
                // `vm_restore` takes an id, which must be the same on every attempt.
                let selector = front.pve.selector(GuestKind::Vm, self.vmid, Some(name), None)?;
                let (_, free) = front.pve.find_or_allocate(&selector).await?;
                let vmid = front.look.pin("restored id", || Ok(json!(free)))?;
                let args = json!({
                    "vmid": vmid, "name": name, "node": self.node, "pool": self.pool,
                    "archive": archive, "storage": self.storage,
                });
                let plan = without_effect(
                    front.ask("vm_restore", args).await?,
                    self.settings.names(),
                    "with `archive`",
                );
                return Ok(front.saying(plan, format!("VM {name} deployed"), "VM already exists"));
            }
            let mut args = self.translated(true)?;
            let own = json!({ "vmid": self.vmid, "name": name, "node": self.node, "pool": self.pool });
            args.extend(own.as_object().cloned().unwrap_or_default());
            let plan = front.ask("vm_create", args.into()).await?;
            return Ok(front.saying(plan, format!("VM {name} deployed"), "VM already exists"));
        };
        let part = |slots: Vec<&str>, part: &str| {
            let value = |slot| Some(Json::from(Props::parse(slot, guest.get(slot)?).ok()?.get(part)?));
            slots.into_iter().filter_map(|slot| Some((slot.to_owned(), value(slot)?))).collect::<Map>()
        };
        let (mac, devices) =
            (part(self.settings.nic_slots(), "macaddr"), part(self.settings.drive_slots(), "file"));
        let plan = self.finished(front, &guest, self.name.as_deref()).await?;
        let plan = plan.map_report(|report| report.with("mac", mac).with("devices", devices));
        let (name, vmid) = (guest.name(), guest.vmid);
        let deployed = format!("VM {name} with vmid {vmid} deployed");
        Ok(front.saying(plan, deployed, format!("VM with vmid <{vmid}> already exists")))
    }

    /// The VM to clone: by its id, else the only one of that name, templates and those on `node` first.
    async fn source(&self, front: &Front<'_>, name: &str) -> Result<Option<Guest>> {
        if let Some(vmid) = self.vmid {
            return front.pve.source(vmid).await;
        }
        let mut named = front.pve.all_named(GuestKind::Vm, name).await?;
        let rank = |guest: &Guest| (guest.is_template(), self.node.as_deref() == Some(guest.node.as_str()));
        let best = named.iter().map(rank).max();
        named.retain(|guest| Some(rank(guest)) == best);
        if named.len() > 1 {
            return Err(Error::setup(format!("{} VMs are named `{name}`", named.len()))
                .help("give the source's id as `vmid`"));
        }
        Ok(named.pop())
    }

    pub(super) async fn cloned(&self, front: &Front<'_>, from: &str) -> Result<Plan> {
        let name = match &self.name {
            Some(name) => name.clone(),
            // The name that PVE would give it.
            None => {
                format!("Copy-of-VM-{}", self.source(front, from).await?.as_ref().map_or(from, Guest::name))
            }
        };
        let who = Who { kind: GuestKind::Vm, vmid: self.newid, name: Some(&name) };
        let found = now!(self.occupant(front, who).await?);
        let plan = match &found {
            Some(guest) if Description::of(guest)?.field(Marker::PLACE).is_none() => {
                self.finished(front, guest, Some(&name)).await?
            }
            Some(guest) => {
                let settings = replacing(guest, self.translated(self.update_unsafe)?)?;
                self.clone_step(front, from, (Some(guest.vmid), &name), settings).await?
            }
            None => {
                let source = self.source(front, from).await?.map(|source| source.vmid).or(self.vmid);
                let source = source.map_or_else(|| from.to_owned(), |vmid| vmid.to_string());
                self.clone_step(front, &source, (self.newid, &name), self.translated(self.update_unsafe)?)
                    .await?
            }
        };
        let vmid = plan.report().and_then(|report| report.get("vmid")).cloned().unwrap_or_default();
        let (cloned, exists) = (
            format!("VM {name} with newid {vmid} cloned from {from}"),
            format!("vmid {vmid} with VM name {name} already exists"),
        );
        Ok(front.saying(self.guarded(plan), cloned, exists))
    }

    async fn clone_step(
        &self,
        front: &Front<'_>,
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
        front.clone_once("vm_clone", settings, own).await
    }

    pub(super) async fn updated(&self, front: &Front<'_>) -> Result<Plan> {
        let who = Who { name: self.name.as_deref().filter(|_| self.vmid.is_none()), ..self.who() };
        let guest = now!(front.existing(who).await?);
        self.name.as_deref().filter(|name| *name != guest.name()).map_or(Ok(()), check_name)?;
        let first = front.look.pin("digest", || Ok(guest.digest.clone().into()))?;
        let settings = replacing(&guest, self.translated(self.update_unsafe)?)?;
        let plan = match front.configure(guest.clone(), settings, self.name.as_deref()).await? {
            Plan::Change(_) if self.digest.as_deref().is_some_and(|digest| first != digest) => {
                return Err(Error::failed(format!("the config of {guest} has changed since that `digest`")));
            }
            Plan::Converged(_) if self.template => front.templated(&guest, None).await?,
            plan => plan,
        };
        let plan = self.guarded(plan);
        let vm = format!("VM {} with vmid {}", guest.name(), guest.vmid);
        Ok(front.saying(plan, format!("{vm} updated"), format!("{vm} is up to date")))
    }

    pub(super) async fn migrated(&self, front: &Front<'_>) -> Result<Plan> {
        let guest = now!(front.existing(self.who()).await?);
        let (vmid, node) = (guest.vmid, self.node.as_deref().unwrap_or_default());
        let plan = match guest.node.as_str() == node && !front.look.anything_uncertain() {
            true => unchanged(&guest),
            false => front.ask_about(&guest, "vm_migrate", json!({ "target": node, "online": true })).await?,
        };
        let moved = format!("VM {vmid} has been migrated to {node}");
        Ok(front.saying(plan, moved, format!("VM {vmid} is already on {node}")))
    }
}

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|key| !key.is_empty())
}

pub(super) async fn delete(front: &Front<'_>, guest: Guest, list: &str) -> Result<Plan> {
    let (unused, settings): (Vec<_>, Vec<_>) = keys(list).partition(|key| key.starts_with("unused"));
    // Detaching a disk fills an unused slot, which must not then be taken for the one that the task meant.
    let mut plan = unchanged(&guest);
    for slot in unused {
        if let Plan::Converged(_) = plan {
            plan = disk::destroyed(front, &guest, slot).await?;
        }
    }
    if let Plan::Converged(_) = plan {
        plan = front
            .configure(guest.clone(), Map::from_iter([("delete".into(), json!(settings))]), None)
            .await?;
    }
    Ok(front.saying(
        plan,
        format!("Settings deleted on {guest}"),
        format!("{guest} has none of these settings"),
    ))
}

pub(super) async fn revert(front: &Front<'_>, guest: Guest, list: &str) -> Result<Plan> {
    let pending: Vec<_> = keys(list).filter(|key| guest.pending.contains_key(*key)).collect();
    let plan = if pending.is_empty() {
        unchanged(&guest)
    } else if let Some(wait) = hindrance(front.look, &front.pve, &guest).await? {
        wait.into()
    } else {
        let (mut after, mut change) = (guest.clone(), Change::new(Report::about(guest.subject())));
        for key in &pending {
            let in_effect = after.pending.shift_remove(*key).flatten();
            change = change.diff(Diff::value(*key, after.config.shift_remove(*key), in_effect.clone()));
            after.config.extend(in_effect.map(|value| ((*key).to_owned(), value)));
        }
        let request = Request::put(guest.path("/config")).param("revert", pending.join(","));
        change.step(fenced(format!("revert {}", pending.join(", ")), &guest, request).predicts(after)).into()
    };
    Ok(front.saying(
        plan,
        format!("Settings reverted on {guest}"),
        format!("none of these is pending on {guest}"),
    ))
}
