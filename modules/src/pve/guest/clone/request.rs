//! The request that makes a clone.

use pvbook_converge::{Change, Diff, Effect, GuestKind, Plan, Report, Result, Step};
use pvbook_pve::Request;

use super::VmClone;
use super::route::Route;
use crate::pve::guest::cloud_init::stale_volume::explain_stale_volume;
use crate::pve::guest::common::claim_id;
use crate::pve::guest::drive::Drive;

pub(super) fn label(kind: GuestKind) -> &'static str {
    match kind {
        GuestKind::Vm => "clone the VM",
        GuestKind::Container => "clone the container",
    }
}

impl Route {
    pub(super) fn plan(self, task: &VmClone) -> Result<Plan> {
        let Self { source, clone, .. } = &self;
        let manner = if self.full { "full" } else { "linked" };
        let mut made = format!("{manner} clone of {source} on {}", self.destination);
        if let Some(storage) = &task.storage {
            made += &format!(", storage {storage}");
        }
        let mut change = Change::new(Report::about(clone.subject()))
            .step(self.step(task)?)
            .diff(Diff::value(
                clone.kind.noun().to_lowercase(),
                None,
                Some(made),
            ));
        if let Some(text) = task.settings.description().filter(|text| !text.is_empty()) {
            change = change.diff(Diff::value("description", None, Some(text.to_owned())));
        }
        Ok(change.into())
    }

    fn request(&self, task: &VmClone) -> Request {
        let Self { source, clone, .. } = self;
        let mut request = Request::post(source.path("/clone"))
            .param("newid", clone.vmid)
            .param(clone.kind.name_key(), clone.name())
            .param("full", u8::from(self.full));
        let target = Some(&clone.node).filter(|node| **node != source.node);
        let optional = [
            ("description", clone.get("description").map(str::to_owned)),
            ("target", target.map(ToString::to_string)),
            (
                "storage",
                self.storage.as_ref().map(|storage| storage.id.clone()),
            ),
            ("pool", task.pool.clone()),
            ("snapname", task.snapshot.clone()),
            ("format", task.format.map(|format| format.word().to_owned())),
            ("bwlimit", task.bwlimit.map(|limit| limit.to_string())),
        ];
        for (key, value) in optional {
            if let Some(value) = value {
                request = request.param(key, value);
            }
        }
        request
    }

    pub(super) fn step(&self, task: &VmClone) -> Result<Step> {
        let Self { source, clone, .. } = self;
        let step = Step::api(
            label(clone.kind),
            self.request(task),
            Effect::create_guest(clone.clone()),
        )
        .effect(Effect::copy_firewall(source, clone.vmid));
        let mut step = claim_id(step, clone, self.has_automatic_id)
            .heavy(&source.node)
            .workload(format!("{source} {} {:?}", self.full, task.storage))
            .requires(source.acl(), "VM.Clone")
            .requires(clone.acl(), "VM.Allocate")
            .raced_if("config file already exists")
            .raced_if("failed: File exists");
        if clone.kind == GuestKind::Container {
            // PVE locks a container while it is cloned, so its clones queue here instead of failing there.
            step = step
                .exclusive(format!("guest {}", source.vmid))
                .raced_if("already exists on node");
        }
        if let Some(pool) = &task.pool {
            step = step.effect(Effect::join_pool(clone.vmid, pool));
        }
        for storage in &self.receivers {
            step = step
                .loads(storage)
                .requires(storage.acl(), "Datastore.AllocateSpace");
        }
        for acl in &self.bridges {
            step = step.requires(acl, "SDN.Use");
        }
        let cloud_init = Drive::cloud_init(clone)?;
        let cloud_init_storage = cloud_init.as_ref().and_then(Drive::storage);
        let holder = self
            .receivers
            .iter()
            .find(|storage| cloud_init_storage == Some(&storage.id))
            .cloned();
        let vmid = clone.vmid;
        let unlock = format!(
            "if no task holds the lock, run `pct unlock {}` on {}",
            source.vmid, source.node
        );
        Ok(step.explain(move |text| {
            if text.contains("CT is locked") {
                return Some(unlock.clone());
            }
            explain_stale_volume(text, vmid, holder.as_ref()?)
        }))
    }
}
