//! `proxmox_kvm`

mod keys;
mod present;
mod settings;
mod states;

use pvbook_converge::{Error, GuestKind, Module, Observer, Plan, Result, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::guest::{Removal, Who, one_of, without_effect};
use super::{Adapter, Api, COLLECTIONS, Defaults};
use crate::arguments::refuse_if;
use crate::pve::guest::settings::Settings;
use settings::Given;

pub(super) static SPEC: Spec = Spec::pve::<Kvm>("proxmox_kvm")
    .collections(COLLECTIONS)
    .returns(&[
        ("vmid", "The VM's id; for a clone, the new one's."),
        super::MSG,
        (
            "status",
            "With a power state or `current`: `running` or `stopped`, as the task found it.",
        ),
        (
            "mac",
            "After a creation, the MAC address of each NIC given.",
        ),
        (
            "devices",
            "After a creation, the volume of each drive given.",
        ),
    ])
    .example(
        r#"
- community.proxmox.proxmox_kvm:
    api_host: pve1.example.com
    api_user: automation@pve
    api_token_id: ci
    api_token_secret: "{{ token_secret }}"
    node: pve1
    clone: debian-12
    newid: 101
    name: web1
"#,
    );

/// community.proxmox's module for VMs: creates, clones, updates, powers, migrates and removes one.
///
/// The settings of a VM that exists change only with `update`.
#[derive(Deserialize, JsonSchema)]
struct Kvm {
    #[serde(flatten)]
    api: Api,
    /// The VM's id. With `clone`, the source's.
    vmid: Option<Vmid>,
    /// The VM's name. With `update` and `vmid`, it renames the VM.
    name: Option<String>,
    /// Where a new VM is made, or with `migrate` where it goes. An existing VM is found wherever it is.
    node: Option<String>,
    /// What to make of the VM. `current` only reads its status.
    #[serde(default)]
    state: State,
    /// The name of the VM to clone. Any text will do if `vmid` gives its id.
    clone: Option<String>,
    /// The clone's id; by default the lowest free one.
    newid: Option<Vmid>,
    /// Copy the disks instead of linking them; true by default.
    full: Option<bool>,
    /// The image format of a full clone, or `unspecified`.
    format: Option<String>,
    /// A snapshot of the source to clone.
    snapname: Option<String>,
    /// The storage of a full clone, and of a new disk that names none.
    storage: Option<String>,
    /// The clone's node, if that is not `node`.
    target: Option<String>,
    /// A pool for a new VM to join.
    pool: Option<String>,
    /// A backup to make the VM from, if it does not exist.
    archive: Option<String>,
    /// Make the new or updated VM a template.
    #[serde(default)]
    template: bool,
    /// Apply the settings to an existing VM, its disks and NICs aside.
    #[serde(default)]
    update: bool,
    /// Apply disks and NICs too. A disk is never replaced, and a NIC keeps its MAC address.
    #[serde(default)]
    update_unsafe: bool,
    /// Update only if the config still has this digest.
    digest: Option<String>,
    /// Settings to remove, with commas between them.
    delete: Option<String>,
    /// Settings whose pending change is to be dropped.
    revert: Option<String>,
    /// Move the VM to `node`, live if it runs.
    #[serde(default)]
    migrate: bool,
    /// Cut the power if need be, to stop, remove or convert the VM. With `restarted`, reset it.
    #[serde(default)]
    force: bool,
    /// With `migrate`: `false` refuses a running VM that has local disks. By default they move too.
    with_local_disks: Option<bool>,
    /// A lock to leave on the new or updated VM. Only root@pam may set one.
    lock: Option<Lock>,
    /// With `update`: write although the VM is locked. Only root@pam may.
    #[serde(default)]
    skiplock: bool,
    /// `compatibility` gives a VM that is made from nothing the defaults of community.general before 4.0.
    #[serde(default)]
    proxmox_default_behavior: Defaults,
    #[serde(flatten)]
    removal: Removal,
    /// Seconds for the guest to shut down; 30 by default; and the least that the task waits for PVE.
    timeout: Option<u32>,
    #[serde(flatten)]
    settings: Given,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Absent,
    Started,
    Stopped,
    Restarted,
    Paused,
    Hibernated,
    Current,
    Template,
}

#[derive(Clone, Copy, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Lock {
    Migrate,
    Backup,
    Snapshot,
    Rollback,
}

impl Kvm {
    fn who(&self) -> Who<'_> {
        Who {
            kind: GuestKind::Vm,
            vmid: self.vmid,
            name: self.name.as_deref(),
        }
    }

    /// The collection does only the first of these that a task asks for, whatever its `state`.
    fn side_job(&self) -> Option<&'static str> {
        let jobs = [
            ("delete", self.delete.is_some()),
            ("revert", self.revert.is_some()),
            ("migrate", self.migrate),
        ];
        jobs.into_iter()
            .find_map(|(name, given)| given.then_some(name))
    }

    /// What the task gives and the job that it does has no use for.
    fn idle_arguments(&self) -> Vec<&str> {
        let configures = self.state == State::Present && self.side_job().is_none();
        let (makes, clones) = (
            configures && !self.update,
            configures && self.clone.is_some(),
        );
        let format = self
            .format
            .as_ref()
            .filter(|format| *format != "unspecified");
        let arguments = [
            (
                "state",
                self.state != State::Present,
                self.side_job().is_none(),
            ),
            ("newid", self.newid.is_some(), clones),
            ("full", self.full.is_some(), clones),
            ("format", format.is_some(), clones),
            ("snapname", self.snapname.is_some(), clones),
            ("target", self.target.is_some(), clones),
            ("pool", self.pool.is_some(), makes),
            ("archive", self.archive.is_some(), makes && !clones),
            ("storage", self.storage.is_some(), configures),
            ("template", self.template, configures),
            ("digest", self.digest.is_some(), configures && self.update),
            ("skiplock", self.skiplock, configures && self.update),
            ("update", self.update, configures),
            ("lock", self.lock.is_some(), configures),
            (
                "with_local_disks",
                self.with_local_disks == Some(true),
                self.migrate,
            ),
        ];
        let removal = self
            .removal
            .idle(self.state == State::Absent && self.side_job().is_none());
        super::guest::idle(arguments)
            .chain(removal)
            .chain(self.settings.names().filter(|_| !configures))
            .collect()
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        if let Some(list) = &self.delete {
            return keys::delete(adapter, adapter.existing(self.who()).await?, list).await;
        }
        if let Some(list) = &self.revert {
            return keys::revert(adapter, adapter.existing(self.who()).await?, list).await;
        }
        if (self.lock.is_some() || self.skiplock)
            && self.state == State::Present
            && !adapter.pve.is_root()
        {
            return Err(Error::invalid(
                "only root@pam may use `lock` and `skiplock`; a token is never root",
            )
            .help(
                "log in as root@pam with `api_password`; `protection` guards a VM without that",
            ));
        }
        match (self.state, &self.clone) {
            _ if self.migrate => self.migrated(adapter).await,
            (State::Present, Some(source)) => self.cloned(adapter, source).await,
            (State::Present, None) if self.update => self.updated(adapter).await,
            (State::Present, None) => self.created(adapter).await,
            (State::Absent, _) => adapter.remove(self.who(), self.force, &self.removal).await,
            _ => self.in_state(adapter).await,
        }
    }
}

impl Module for Kvm {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let jobs = [
            self.clone.is_some(),
            self.update,
            self.delete.is_some(),
            self.revert.is_some(),
        ];
        let creates = self.state == State::Present && !self.update && self.side_job().is_none();
        let rules = [
            (
                jobs.into_iter().filter(|given| *given).count() > 1,
                "give only one of `clone`, `update`, `delete` and `revert`",
            ),
            (
                self.migrate && jobs.contains(&true),
                "`migrate` needs a task of its own",
            ),
            (
                self.migrate && self.node.is_none(),
                "`migrate` needs the `node` to move to",
            ),
            (creates && self.node.is_none(), "a new VM needs a `node`"),
            (
                self.clone.is_some() && self.state != State::Present,
                "`clone` goes with `state: present`: with another state the collection acts on the source",
            ),
        ];
        let problems = refuse_if(rules).err().into_iter();
        let settings = self
            .settings
            .translated(true, self.storage.as_deref())
            .and_then(Settings::parse);
        Error::all(
            problems
                .chain(one_of(self.vmid, self.name.as_deref(), "name").err())
                .chain(settings.err()),
        )
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let plan = self
            .next(&Adapter::with_timeout(&self.api, observer, self.timeout)?)
            .await?;
        Ok(without_effect(
            plan,
            self.idle_arguments(),
            "by this kind of task",
        ))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
