//! `ct`: the container and its settings, its volumes, and then its power and HA.

mod volumes;

use pvbook_converge::{
    Error, GuestKind, Halt, Module, Observer, Plan, Report, Result, Spec, Stages,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::volumes::Volumes;
use super::lifecycle::{Lifecycle, State, selector_for};
use super::target;
use crate::arguments::refuse_arguments;
use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::container::clone::CtClone;
use crate::pve::guest::container::create::{CtCreate, Keys};
use crate::pve::guest::container::{HOSTNAME, PENDING};
use crate::pve::guest::settings::CtSettings;
use crate::pve::guest::{NAME, NODE, REBOOT_NEEDED, VMID};

pub(super) static SPEC: Spec = Spec::pve::<Ct>("ct")
    .may_change(target::may_change)
    .refuses(&[
        HOSTNAME,
        ("generation", "a container is never rebuilt"),
        ("user_data", NO_CLOUD_INIT),
        ("vendor_data", NO_CLOUD_INIT),
        ("network_data", NO_CLOUD_INIT),
    ])
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("status", "`running`, `stopped` or `absent`."),
        ("address", "The address of its first NIC, once it is up."),
        PENDING,
        REBOOT_NEEDED,
    ])
    .example(
        r#"
- ct:
    ostemplate: local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst
    storage: local-lvm
    memory: 1G
    disks:
      rootfs: { size: 8G }
      mp0: { size: 50G, storage: ceph, mp: /srv/data, backup: true }
    net0: { bridge: vmbr0, ip: 192.0.2.31/24, gw: 192.0.2.1 }
    features: { nesting: true }
    allow: [reboot]
"#,
    );

const NO_CLOUD_INIT: &str = "PVE gives a container no cloud-init data; set it up with later tasks";

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Allow {
    Reboot,
}

/// Describes a container in one task: its source, settings, volumes, pool, HA and power state.
///
/// It is made from `ostemplate` as by `ct_create`, or from `template` as by `ct_clone`. With neither, it must exist. A
/// new container is started once, when all that the task names holds. The task returns when the container has an
/// address, which becomes the host's `ansible_host` as with `ct_wait`. A change that needs a restart is reported on every
/// run, unless `allow` has `reboot`. It is never rebuilt, and what the task does not name is left as it is.
#[derive(Deserialize, JsonSchema)]
struct Ct {
    #[serde(flatten)]
    guest: GuestSelector,
    /// A system archive to unpack, as `STORAGE:vztmpl/FILE`. It must be on the container's node.
    ostemplate: Option<String>,
    /// The name of a container that is a template, or the id of any container, to clone.
    template: Option<String>,
    /// The storage for the volumes that name none. It makes a clone a full one.
    storage: Option<String>,
    /// For `rootfs` and each `mpN`: its `size`, `storage` and options such as `mp` and `backup`; `delete` lists options
    /// to remove. A volume is added or grown to match, and never shrunk, moved or removed.
    #[serde(default)]
    disks: Volumes,
    /// What may be done to a running container to apply a difference: `reboot`.
    #[serde(default)]
    allow: Vec<Allow>,
    /// A pool for the container to join.
    pool: Option<String>,
    /// A name that the container may still have. It is then renamed to `name`.
    rename_from: Option<String>,
    /// With `state: absent`: let the container be a template.
    #[serde(default)]
    allow_template: bool,
    /// With `ostemplate`: map its root to an ordinary user of the host; true by default. It cannot be changed later.
    unprivileged: Option<bool>,
    /// With `ostemplate`: its root password, of at least 5 characters.
    #[schemars(extend("writeOnly" = true))]
    password: Option<String>,
    /// With `ostemplate`: its root's public keys. They replace those that an earlier run gave it.
    #[schemars(extend("x-aliases" = ["sshkeys", "ssh-public-keys"]))]
    ssh_public_keys: Option<Keys>,
    /// With `template`: copy the volumes instead of linking them. By default a clone is linked wherever PVE can.
    full: Option<bool>,
    /// With `template`: a snapshot of the source to clone. A running source needs one.
    snapshot: Option<String>,
    /// With `template`: the most KiB/s to copy at.
    bwlimit: Option<u64>,
    #[serde(flatten)]
    lifecycle: Lifecycle,
    #[serde(flatten)]
    settings: CtSettings,
}

/// The module that makes the container exist with its settings.
enum Source {
    Archive(CtCreate),
    /// Also for a container that must exist, with an empty template.
    Template(CtClone),
}

impl Ct {
    fn source(&self) -> Result<Source> {
        let (guest, rename_from) = (self.guest.clone(), self.rename_from.clone());
        if let Some(ostemplate) = &self.ostemplate {
            return Ok(Source::Archive(CtCreate {
                guest,
                ostemplate: ostemplate.clone(),
                storage: self.storage.clone(),
                unprivileged: self.unprivileged,
                password: self.password.clone(),
                ssh_public_keys: self.ssh_public_keys.clone(),
                pool: self.pool.clone(),
                rename_from,
                allow_template: false,
                settings: self.settings.clone(),
                first_volumes: Some(self.disks.for_creation()?),
            }));
        }
        let settings = self.settings.on_storage(self.storage.as_deref())?;
        // PVE puts all of a clone's volumes on one storage, and a linked clone's beside its template's.
        let root_storage = self.disks.root_storage();
        let root_storage = root_storage.filter(|_| self.full != Some(false));
        Ok(Source::Template(CtClone {
            guest,
            template: self.template.clone().unwrap_or_default(),
            storage: root_storage.or(self.storage.as_deref()).map(str::to_owned),
            full: self.full,
            pool: self.pool.clone(),
            snapshot: self.snapshot.clone(),
            bwlimit: self.bwlimit,
            rename_from,
            allow_template: false,
            settings: CtSettings(settings),
        }))
    }

    async fn plan_source(&self, stages: &Stages<'_>, source: &Source) -> Result<Plan> {
        if self.ostemplate.is_none() && self.template.is_none() {
            let (kind, former_name) = (GuestKind::Container, self.rename_from.as_ref());
            target::check_exists(stages.observer(), kind, &self.guest, former_name).await?;
        }
        let plan = match source {
            Source::Archive(create) => stages.plan(create).await,
            Source::Template(clone) => stages.plan(clone).await,
        };
        let plan = plan.map_err(|error| self.disks.blame_all(error))?;
        Ok(plan.observing_again())
    }

    async fn run(&self, stages: &Stages<'_>) -> Result<Report, Halt> {
        let (kind, lifecycle) = (GuestKind::Container, &self.lifecycle);
        if lifecycle.state() == State::Absent {
            let destroy = lifecycle.destroy(stages, kind, &self.guest, self.allow_template);
            return destroy.await;
        }
        let source = self.source()?;
        let made = stages
            .run_with("source", async || self.plan_source(stages, &source).await)
            .await?;
        let guest = selector_for(&made, &self.guest);
        let storage = self.storage.as_deref();
        self.disks.run(stages, &guest, storage).await?;
        let may_reboot = self.allow.contains(&Allow::Reboot);
        let report = lifecycle.finish(stages, kind, &guest, may_reboot).await?;
        // A changed login is set from inside, so it comes once the container runs.
        if let Source::Archive(create) = &source {
            let login = async || create.plan_login(stages.observer(), &guest).await;
            stages.run_with("root's login", login).await?;
        }
        Ok(report)
    }

    /// Refuses the arguments that the task's source has no use for.
    fn check_source(&self) -> Result<()> {
        const ARCHIVE_ONLY: &str = "`unprivileged`, `password` and `ssh_public_keys` go with `ostemplate`; \
                                    PVE takes them only when it unpacks an archive";
        const CLONE_ONLY: &str = "`full`, `snapshot` and `bwlimit` go with `template`";
        let (unpacks, clones) = (self.ostemplate.is_some(), self.template.is_some());
        let template = self.template.as_deref().unwrap_or_default();
        refuse_arguments([
            (
                unpacks && clones,
                "template",
                "ct takes `ostemplate` or `template`, not both",
            ),
            (
                clones && template.trim().is_empty(),
                "template",
                "`template` is empty",
            ),
            (
                template.contains(":vztmpl/"),
                "template",
                "`template` is a container to clone; give an archive as `ostemplate`",
            ),
            (
                !unpacks && self.unprivileged.is_some(),
                "unprivileged",
                ARCHIVE_ONLY,
            ),
            (
                !unpacks && self.password.is_some(),
                "password",
                ARCHIVE_ONLY,
            ),
            (
                !unpacks && self.ssh_public_keys.is_some(),
                "ssh_public_keys",
                ARCHIVE_ONLY,
            ),
            (!clones && self.full.is_some(), "full", CLONE_ONLY),
            (!clones && self.snapshot.is_some(), "snapshot", CLONE_ONLY),
            (!clones && self.bwlimit.is_some(), "bwlimit", CLONE_ONLY),
        ])
    }
}

impl Module for Ct {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        self.disks.check(&self.settings.0)?;
        let source = match self.source()? {
            Source::Archive(create) => create.check(),
            Source::Template(clone) => clone.check(),
        };
        let renames = self.rename_from.is_some();
        let results = [
            source,
            self.check_source(),
            self.lifecycle.check(),
            target::check_arguments(self.lifecycle.state(), self.allow_template, renames),
        ];
        Error::all(results.into_iter().filter_map(Result::err))
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        observer
            .in_stages(async |stages| self.run(stages).await)
            .await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
