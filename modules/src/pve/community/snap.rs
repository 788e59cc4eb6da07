//! `proxmox_snap`

use pvbook_cluster::guest::snapshots::Snapshots;
use pvbook_converge::{Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::guest::{GuestRef, blame_given_name, check_names_a_guest, guest_scopes, selector_of};
use super::unused::{unused_arguments, warn_not_applied};
use super::{Adapter, Api, COLLECTIONS, unbind};
use crate::pve::guest::snapshot::{CtSnapshot, Snapshot, State, VmSnapshot};

pub(super) static SPEC: Spec = Spec::pve::<Snap>("proxmox_snap")
    .collections(COLLECTIONS)
    .may_change(|args| guest_scopes(args, "vmid", "hostname"))
    .returns(&[crate::pve::guest::VMID, super::MSG])
    .example("\n- community.proxmox.proxmox_snap: { vmid: 101, snapname: before-upgrade, retention: 3 }\n");

/// community.proxmox's module that takes, removes or rolls back to a snapshot of a VM or container.
#[derive(Deserialize, JsonSchema)]
struct Snap {
    #[serde(flatten)]
    api: Api,
    /// The guest's id.
    vmid: Option<Vmid>,
    /// The guest's name.
    hostname: Option<String>,
    /// The snapshot's name; `ansible_snap` by default.
    snapname: Option<String>,
    /// After a `rollback` the guest is stopped, unless the snapshot holds its memory.
    #[serde(default)]
    state: State,
    /// A new snapshot's notes.
    description: Option<String>,
    /// Also save the memory of a running VM.
    #[serde(default)]
    vmstate: bool,
    /// Keep only this many snapshots, of any name; 0 keeps all.
    #[serde(default)]
    retention: usize,
    /// With `absent`: drop it from the config even if its data cannot be removed. With `rollback`: cut the power of a
    /// running guest instead of shutting it down.
    #[serde(default)]
    force: bool,
    /// Take a container's mount points off for the snapshot and put them back, which stops it meanwhile.
    #[serde(default)]
    unbind: bool,
    /// The least that the task waits for PVE, in seconds, if `pve_task_timeout` is shorter.
    timeout: Option<u32>,
}

impl Snap {
    fn name(&self) -> &str {
        self.snapname.as_deref().unwrap_or("ansible_snap")
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let wanted = GuestRef {
            kind: adapter.kind_of(self.vmid, self.hostname.as_deref()).await?,
            vmid: self.vmid,
            name: self.hostname.as_deref(),
        };
        let guest = adapter.existing(wanted).await?;
        let name = self.name();
        let snapshots = adapter.pve.read(Snapshots(&guest)).await?;
        let found = snapshots.iter().find(|snapshot| snapshot.name == *name);
        if guest.kind == GuestKind::Container {
            let mounts = if self.unbind && self.state == State::Present && found.is_none() {
                unbind::take_off(adapter, &guest, self.timeout).await?
            } else {
                unbind::put_back(adapter, &guest).await?
            };
            if let Some(plan) = mounts {
                return Ok(plan);
            }
        }
        let mut task = Snapshot {
            guest: selector_of(&guest),
            snapshot: name.to_owned(),
            state: self.state,
            ..Snapshot::default()
        };
        match (self.state, found) {
            (State::Present, _) => {
                if found.is_none() {
                    task.description.clone_from(&self.description);
                }
                if self.retention > 0 {
                    task.keep = Some(self.retention);
                    // The collection counts snapshots of any name.
                    task.prefix = Some(String::new());
                }
            }
            (State::Absent, _) => task.force = self.force,
            (State::Rollback, Some(snapshot)) => {
                task.start = Some(snapshot.with_memory);
                task.force = self.force;
            }
            (State::Rollback, None) => {
                let why = format!("{guest} has no snapshot `{name}`, so it was not rolled back");
                return Ok(Report::about(guest.subject()).warn(why).into());
            }
        }
        let plan = self.plan_native(adapter, &guest, task).await?;
        // A request that had no answer may have made the snapshot since the list above was read.
        if matches!(plan, Plan::Converged(_))
            && let Some(mounts) = unbind::put_back(adapter, &guest).await?
        {
            return Ok(mounts);
        }
        Ok(plan)
    }

    async fn plan_native(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        common: Snapshot,
    ) -> Result<Plan> {
        let vmstate = self.vmstate && self.state == State::Present;
        if guest.kind == GuestKind::Vm {
            return adapter
                .observer
                .plan_for(&VmSnapshot { common, vmstate })
                .await;
        }
        let plan = adapter.observer.plan_for(&CtSnapshot { common }).await?;
        let unused = unused_arguments([("vmstate", vmstate, false)]);
        Ok(warn_not_applied(plan, unused, "to a container"))
    }
}

impl Module for Snap {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        check_names_a_guest(self.vmid, self.hostname.as_deref(), "hostname")
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let plan = self.next(&adapter).await.map_err(|error| {
            blame_given_name(error, self.vmid, "hostname")
                .renaming_argument("snapshot", "snapname")
                .renaming_argument("keep", "retention")
        })?;
        let takes = self.state == State::Present;
        let unused = unused_arguments([
            ("description", self.description.is_some(), takes),
            ("vmstate", self.vmstate, takes),
            ("retention", self.retention > 0, takes),
            ("unbind", self.unbind, takes),
            ("force", self.force, !takes),
        ]);
        let plan = warn_not_applied(plan, unused, "with this `state`");
        let (changed, same) = match self.state {
            State::Present => ("created", "is already present"),
            State::Absent => ("removed", "does not exist"),
            State::Rollback => ("rolled back", "does not exist"),
        };
        let name = self.name();
        Ok(adapter.with_msg(
            plan,
            format!("Snapshot {name} {changed}"),
            format!("Snapshot {name} {same}"),
        ))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
