//! `clone`. With it, `vmid` is the source's id and `newid` the clone's.

use pvbook_converge::{AtArgument, Error, Guest, GuestKind, Json, Map, Plan, Report, Result};
use pvbook_pve::Vmid;

use super::Kvm;
use super::create::already_made;
use crate::pve::community::Adapter;
use crate::pve::community::guest::config::replacing_whole_values;
use crate::pve::community::guest::{GuestRef, blame_given_name, image_format};
use crate::pve::guest::clone::{Recipe, VmClone};
use crate::pve::guest::common::{Description, Marker, claim};
use crate::pve::guest::settings::Settings;

impl Kvm {
    pub(super) async fn make_clone(&self, adapter: &Adapter<'_>, from: &str) -> Result<Plan> {
        let plan = self.next_of_clone(adapter, from).await;
        plan.map_err(|error| self.blame_clone_argument(error))
    }

    /// The code below blames the arguments of `vm_clone`.
    fn blame_clone_argument(&self, error: Error) -> Error {
        let source = if self.vmid.is_some() { "vmid" } else { "clone" };
        let node = if self.target.is_some() {
            "target"
        } else {
            "node"
        };
        blame_given_name(error, self.newid, "name")
            .renaming_argument("vmid", "newid")
            .renaming_argument("template", source)
            .renaming_argument("node", node)
            .renaming_argument("snapshot", "snapname")
    }

    async fn next_of_clone(&self, adapter: &Adapter<'_>, from: &str) -> Result<Plan> {
        let name = match &self.name {
            Some(name) => name.clone(),
            // This is the name that PVE would give it (qemu-server, `clone_vm` in API2/Qemu.pm).
            None => match self.source(adapter, from).await? {
                Some(source) => format!("Copy-of-VM-{}", source.name()),
                None => format!("Copy-of-VM-{from}"),
            },
        };
        let wanted = GuestRef::vm(self.newid, Some(&name));
        let plan = if let Some(guest) = already_made(adapter, wanted).await? {
            if let Some(plan) = claim::settle(&adapter.search(wanted).await?, &guest).await? {
                return Ok(plan);
            }
            if Description::of(&guest)?.field(Marker::PLACE).is_some() {
                let settings = replacing_whole_values(&guest, self.updatable_settings()?)?;
                let unfinished = GuestRef::vm(Some(guest.vmid), Some(&name));
                let clone = self.native_clone(from.to_owned(), unfinished, settings)?;
                adapter.clone_once(clone).await?
            } else {
                let differences = self.clone_differences(adapter, &guest, from).await?;
                let plan = self.finish(adapter, &guest, Some(&name)).await?;
                plan.map_report(|report| report.warn_all(differences))
            }
        } else {
            let source = self.source(adapter, from).await?;
            let source_id = source.map(|source| source.vmid).or(self.vmid);
            let template = id_or_name(source_id, from);
            let clone = self.native_clone(template, wanted, self.updatable_settings()?)?;
            adapter.clone_once(clone).await?
        };
        let vmid = Json::from(plan.report().and_then(Report::vmid).map(Vmid::get));
        Ok(adapter.with_msg(
            self.warn_of_skipped_devices(plan),
            format!("VM {name} with newid {vmid} cloned from {from}"),
            format!("vmid {vmid} with VM name {name} already exists"),
        ))
    }

    /// The VM to clone: by its id, else the only one of that name, templates and those on `node` first.
    async fn source(&self, adapter: &Adapter<'_>, name: &str) -> Result<Option<Guest>> {
        if let Some(vmid) = self.vmid {
            return adapter.pve.source(vmid).await.at("template");
        }
        let mut named = adapter.pve.all_named(GuestKind::Vm, name).await?;
        let rank = |guest: &Guest| {
            let is_on_node = self.node.as_deref() == Some(guest.node.as_str());
            (guest.is_template(), is_on_node)
        };
        let best = named.iter().map(rank).max();
        named.retain(|guest| Some(rank(guest)) == best);
        if named.len() > 1 {
            let error = Error::setup(format!("{} VMs are named `{name}`", named.len()));
            return Err(error.help("give the source's id as `vmid`").at("template"));
        }
        Ok(named.pop())
    }

    /// How a finished clone differs from the arguments that count only when it is made.
    async fn clone_differences(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        from: &str,
    ) -> Result<Vec<String>> {
        let recipe = Recipe {
            template: &id_or_name(self.vmid, from),
            snapshot: self.snapname.as_deref(),
            full: self.full,
            storage: self.storage.as_deref(),
            format: self.format(),
            node: self.target.as_deref(),
            pool: self.pool.as_deref(),
        };
        recipe.differences(&adapter.pve, guest).await
    }

    fn native_clone(
        &self,
        template: String,
        clone: GuestRef<'_>,
        settings: Map,
    ) -> Result<VmClone> {
        Ok(VmClone {
            guest: clone.selector(self.target.as_deref().or(self.node.as_deref())),
            template,
            storage: self.storage.clone(),
            full: Some(self.full.unwrap_or(true)),
            pool: self.pool.clone(),
            snapshot: self.snapname.clone(),
            format: image_format(self.format())?,
            is_marked_until_finished: false,
            bwlimit: None,
            rename_from: None,
            allow_template: false,
            settings: Settings::parse(settings)?,
        })
    }
}

fn id_or_name(vmid: Option<Vmid>, name: &str) -> String {
    match vmid {
        Some(vmid) => vmid.to_string(),
        None => name.to_owned(),
    }
}
