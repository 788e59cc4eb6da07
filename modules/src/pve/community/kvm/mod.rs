//! `proxmox_kvm`

mod clone;
mod create;
mod keys;
mod migrate;
mod settings;
mod states;
mod update;

use pvbook_converge::{Error, KnownArgs, Map, Module, Observer, Plan, Result, Scope, Spec};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::guest::config::blame_storage;
use super::guest::removal::Removal;
use super::guest::{GuestRef, blame_given_name, check_names_a_guest, guest_scopes};
use super::unused::{unused_arguments, warn_not_applied};
use super::{Adapter, Api, COLLECTIONS, Defaults};
use crate::arguments::refuse_arguments;
use crate::pve::guest::settings::Settings;
use settings::VmArguments;

pub(super) static SPEC: Spec = Spec::pve::<Kvm>("proxmox_kvm")
    .collections(COLLECTIONS)
    .may_change(may_change)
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

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    match args.given("clone") {
        Some(_) => guest_scopes(args, "newid", "name"),
        None => guest_scopes(args, "vmid", "name"),
    }
}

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
    settings: VmArguments,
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

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Lock {
    Migrate,
    Backup,
    Snapshot,
    Rollback,
}

impl Lock {
    fn word(self) -> &'static str {
        match self {
            Self::Migrate => "migrate",
            Self::Backup => "backup",
            Self::Snapshot => "snapshot",
            Self::Rollback => "rollback",
        }
    }
}

impl Kvm {
    fn guest(&self) -> GuestRef<'_> {
        GuestRef::vm(self.vmid, self.name.as_deref())
    }

    fn format(&self) -> Option<&str> {
        self.format
            .as_deref()
            .filter(|format| *format != "unspecified")
    }

    /// The settings under PVE's keys, for a VM that is made from nothing.
    fn all_settings(&self) -> Result<Map> {
        self.settings.translate(true, self.storage.as_deref())
    }

    /// The settings under PVE's keys, for a clone or an update. Those get disks and NICs only with `update_unsafe`.
    fn updatable_settings(&self) -> Result<Map> {
        self.settings
            .translate(self.update_unsafe, self.storage.as_deref())
    }

    /// Warns of the disks and NICs that [`Kvm::updatable_settings`] leaves out.
    fn warn_of_skipped_devices(&self, plan: Plan) -> Plan {
        if self.update_unsafe {
            return plan;
        }
        warn_not_applied(
            plan,
            self.settings.device_names(),
            "to an existing or cloned VM without `update_unsafe`",
        )
    }

    /// The collection ignores `state` in a task that has `delete`, `revert` or `migrate`.
    fn follows_state(&self) -> bool {
        self.delete.is_none() && self.revert.is_none() && !self.migrate
    }

    /// What the task gives and the job that it does has no use for.
    fn unused_arguments(&self) -> Vec<&str> {
        let follows_state = self.follows_state();
        let configures = follows_state && self.state == State::Present;
        let removes = follows_state && self.state == State::Absent;
        let makes = configures && !self.update;
        let updates = configures && self.update;
        let clones = configures && self.clone.is_some();
        let moves_disks = self.with_local_disks == Some(true);
        let destroys_disks = self.removal.destroy_unreferenced_disks;
        let mut unused = unused_arguments([
            ("state", self.state != State::Present, follows_state),
            ("newid", self.newid.is_some(), clones),
            ("full", self.full.is_some(), clones),
            ("format", self.format().is_some(), clones),
            ("snapname", self.snapname.is_some(), clones),
            ("target", self.target.is_some(), clones),
            ("pool", self.pool.is_some(), makes),
            ("archive", self.archive.is_some(), makes && !clones),
            ("storage", self.storage.is_some(), configures),
            ("template", self.template, configures),
            ("digest", self.digest.is_some(), updates),
            ("skiplock", self.skiplock, updates),
            ("update", self.update, configures),
            ("lock", self.lock.is_some(), configures),
            ("with_local_disks", moves_disks, self.migrate),
            ("purge", self.removal.purge, removes),
            ("destroy_unreferenced_disks", destroys_disks, removes),
        ]);
        if !configures {
            unused.extend(self.settings.names());
        }
        unused
    }

    fn check_may_lock(&self, adapter: &Adapter<'_>) -> Result<()> {
        let argument = match self.lock {
            Some(_) => "lock",
            None if self.skiplock => "skiplock",
            None => return Ok(()),
        };
        if self.state != State::Present || adapter.pve.is_root() {
            return Ok(());
        }
        let problem = "only root@pam may use `lock` and `skiplock`; a token is never root";
        Err(Error::invalid(problem)
            .help("log in as root@pam with `api_password`; `protection` guards a VM without that")
            .at(argument))
    }

    async fn next(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        if let Some(list) = &self.delete {
            return keys::delete(adapter, &adapter.existing(self.guest()).await?, list).await;
        }
        if let Some(list) = &self.revert {
            return keys::revert(adapter, &adapter.existing(self.guest()).await?, list).await;
        }
        self.check_may_lock(adapter)?;
        if self.migrate {
            return self.migrate_to_node(adapter).await;
        }
        match (self.state, &self.clone) {
            (State::Present, Some(source)) => self.make_clone(adapter, source).await,
            (State::Present, None) if self.update => self.update_config(adapter).await,
            (State::Present, None) => self.create(adapter).await,
            (State::Absent, _) => {
                adapter
                    .remove(self.guest(), self.force, &self.removal)
                    .await
            }
            _ => self.reach_state(adapter).await,
        }
    }

    fn check_combinations(&self) -> Result<()> {
        let mut jobs = Vec::new();
        for (name, is_given) in [
            ("clone", self.clone.is_some()),
            ("update", self.update),
            ("delete", self.delete.is_some()),
            ("revert", self.revert.is_some()),
        ] {
            if is_given {
                jobs.push(name);
            }
        }
        let creates = self.state == State::Present && !self.update && self.follows_state();
        refuse_arguments([
            (
                jobs.len() > 1,
                jobs.last().copied().unwrap_or_default(),
                "give only one of `clone`, `update`, `delete` and `revert`",
            ),
            (
                self.migrate && !jobs.is_empty(),
                "migrate",
                "`migrate` needs a task of its own",
            ),
            (
                self.migrate && self.node.is_none(),
                "migrate",
                "`migrate` needs the `node` to move to",
            ),
            (
                creates && self.node.is_none(),
                "state",
                "a new VM needs a `node`",
            ),
            (
                self.clone.is_some() && self.state != State::Present,
                "clone",
                "`clone` goes with `state: present`: with another state the collection acts on the source",
            ),
        ])
    }

    fn check_settings(&self) -> Result<()> {
        match Settings::parse(self.all_settings()?) {
            Ok(_) => Ok(()),
            Err(error) => Err(self.settings.blame(error)),
        }
    }
}

impl Module for Kvm {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let checks = [
            self.check_combinations(),
            check_names_a_guest(self.vmid, self.name.as_deref(), "name"),
            self.check_settings(),
        ];
        Error::all(checks.into_iter().filter_map(Result::err))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let plan = self.next(&adapter).await.map_err(|error| {
            let error = blame_storage(error, self.storage.as_deref());
            blame_given_name(self.settings.blame(error), self.vmid, "name")
        })?;
        let unused = self.unused_arguments();
        Ok(warn_not_applied(plan, unused, "by this kind of task"))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
