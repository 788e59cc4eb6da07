//! `proxmox_snap`

use pvbook_cluster::guest::snapshots::Snapshots;
use pvbook_converge::{Guest, GuestKind, Module, Observer, Plan, Report, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::guest::{Who, one_of, without_effect};
use super::{Adapter, Api, COLLECTIONS, unbind};

pub(super) static SPEC: Spec = Spec::pve::<Snap>("proxmox_snap")
    .collections(COLLECTIONS)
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

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Absent,
    Rollback,
}

impl Snap {
    async fn next(
        &self,
        adapter: &Adapter<'_>,
        guest: &Guest,
        name: &str,
    ) -> Result<(Plan, &'static str, &'static str)> {
        let is_vm = guest.kind == GuestKind::Vm;
        let plan_of = async |args| {
            adapter
                .ask_about(
                    guest,
                    if is_vm { "vm_snapshot" } else { "ct_snapshot" },
                    args,
                )
                .await
        };
        let snapshots = adapter.pve.read(Snapshots(guest)).await?;
        let own = snapshots.iter().find(|snapshot| snapshot.name == *name);
        let found = own.map(|snapshot| snapshot.with_memory);
        let unbinds = self.unbind && self.state == State::Present && found.is_none();
        let mounts = match is_vm {
            true => None,
            false if unbinds => unbind::take_off(adapter, guest, self.timeout).await?,
            false => unbind::put_back(adapter, guest).await?,
        };
        if let Some(plan) = mounts {
            return Ok((plan, "created", ""));
        }
        Ok(match (self.state, found) {
            (State::Present, found) => {
                let keep = Some(self.retention).filter(|count| *count > 0);
                let args = json!({
                    "snapshot": name,
                    "description": self.description.as_ref().filter(|_| found.is_none()),
                    "vmstate": is_vm.then_some(self.vmstate),
                    "keep": keep,
                    "prefix": keep.map(|_| ""),
                });
                let idle = (self.vmstate && !is_vm).then_some("vmstate");
                (
                    without_effect(plan_of(args).await?, idle, "to a container"),
                    "created",
                    "is already present",
                )
            }
            (State::Absent, _) => {
                let args = json!({ "snapshot": name, "state": "absent", "force": self.force });
                (plan_of(args).await?, "removed", "does not exist")
            }
            (State::Rollback, None) => {
                let why = format!("{guest} has no snapshot `{name}`, so it was not rolled back");
                (Report::about(guest.subject()).warn(why).into(), "", "does not exist")
            }
            (State::Rollback, Some(resumes)) => (
                plan_of(
                    json!({ "snapshot": name, "state": "rollback", "start": resumes, "force": self.force }),
                )
                .await?,
                "rolled back",
                "",
            ),
        })
    }
}

impl Module for Snap {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        one_of(self.vmid, self.hostname.as_deref(), "hostname")
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let (vmid, name) = (self.vmid, self.hostname.as_deref());
        let guest = adapter
            .existing(Who {
                kind: adapter.kind_of(vmid, name).await?,
                vmid,
                name,
            })
            .await?;
        let name = self.snapname.as_deref().unwrap_or("ansible_snap");
        let (plan, changed, same) = self.next(&adapter, &guest, name).await?;
        let takes = self.state == State::Present;
        let idle = super::guest::idle([
            ("description", self.description.is_some(), takes),
            ("vmstate", self.vmstate, takes),
            ("retention", self.retention > 0, takes),
            ("unbind", self.unbind, takes),
            ("force", self.force, !takes),
        ]);
        let plan = without_effect(plan, idle, "with this `state`");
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
