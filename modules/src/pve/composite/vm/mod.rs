//! `vm`: the clone and its settings, its disks, its cloud-init data, and then its power and HA.

mod cloud_init;
mod delivery;
mod instance;

use pvbook_converge::{
    Error, GuestKind, Halt, Json, Map, Module, Observer, Plan, Report, Result, Spec, Stages,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::cloud_init::CloudInit;
use super::disks::Disks;
pub(crate) use super::lifecycle::Allow;
use super::lifecycle::{Lifecycle, State, selector_for};
use super::target;
use crate::arguments::refuse_arguments;
use crate::pve::guest::clone::VmClone;
use crate::pve::guest::common::{GuestSelector, generation};
use crate::pve::guest::creation;
use crate::pve::guest::rebuild::Rebuild;
use crate::pve::guest::{NAME, NODE, PENDING, REBOOT_NEEDED, VMID};

pub(super) static SPEC: Spec = Spec::pve::<Vm>("vm")
    .may_change(target::may_change)
    .returns(&[
        VMID,
        NAME,
        NODE,
        ("status", "`running`, `stopped` or `absent`."),
        ("address", "The address of its first NIC, once it is up."),
        (
            "cloud_init",
            "How the task's cloud-init data reaches it: `snippet` or `iso`.",
        ),
        (
            "rolled_back",
            "True in the failure of a rebuild that has put the old system disk back.",
        ),
        PENDING,
        REBOOT_NEEDED,
    ])
    .example(
        r#"
- vm:
    template: debian-12
    cores: 2
    memory: 4G
    disks:
      scsi0: { size: 20G }
      scsi1: { size: 100G, storage: ceph }
    ipconfig0: { ip: 192.0.2.10/24, gw: 192.0.2.1 }
    vendor_data:
      packages: [qemu-guest-agent]
      runcmd: [systemctl start qemu-guest-agent]
    ha: started
    allow: [reboot]
"#,
    );

/// Describes a VM in one task: its template, settings, disks, cloud-init data, pool, HA and power state.
///
/// It takes all of `vm_clone`'s arguments, and needs `template` only to make or rebuild the VM. A new VM is started
/// once, when all of that holds. The task returns when the VM is up: its guest agent answers, cloud-init has finished
/// and it has an address, which becomes the host's `ansible_host` as with `vm_wait`. A change that needs a reboot or a
/// rebuild is reported on every run, unless `allow` has that word. What the task does not name is left as it is.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = without_required_template)]
struct Vm {
    /// Each slot's `size`, `storage`, `format`, `import_from` and drive options such as `discard`; `delete` lists
    /// options to remove. A disk is added, grown or moved to match, and never shrunk or removed.
    #[serde(default)]
    disks: Disks,
    /// What may be done to a running VM to apply a difference: `reboot`, or `rebuild`, which replaces its system
    /// disk when `template` or `generation` has changed. All that is on that disk is lost; the other disks stay.
    #[serde(default)]
    allow: Vec<Allow>,
    /// Any text. When it changes or is added, the system disk is due for a rebuild. If pvbook has no record of the
    /// VM's template, the first one is only recorded.
    generation: Option<String>,
    #[serde(flatten)]
    cloud_init: CloudInit,
    #[serde(flatten)]
    lifecycle: Lifecycle,
    #[serde(flatten, deserialize_with = "with_optional_template")]
    clone: VmClone,
}

/// Only a VM that is to be made needs a template, so an empty one stands for none.
fn with_optional_template<'de, D: serde::Deserializer<'de>>(from: D) -> Result<VmClone, D::Error> {
    let mut arguments = Map::deserialize(from)?;
    arguments.entry("template").or_insert_with(|| "".into());
    serde_json::from_value(Json::Object(arguments)).map_err(serde::de::Error::custom)
}

fn without_required_template(schema: &mut schemars::Schema) {
    schema.remove("required");
}

impl Vm {
    fn has_template(&self) -> bool {
        !self.clone.template.trim().is_empty()
    }

    /// The clone with its settings. Those of a VM that this task has made also name its snippets, which saves a write.
    async fn plan_clone(&self, stages: &Stages<'_>) -> Result<Plan> {
        let (observer, wants_ha) = (stages.observer(), self.lifecycle.wants_ha());
        if !self.has_template() {
            let (guest, former_name) = (&self.clone.guest, self.clone.rename_from.as_ref());
            target::check_exists(observer, GuestKind::Vm, guest, former_name).await?;
        }
        let mut clone = self.clone.clone();
        let snippets = self
            .cloud_init
            .first_settings(observer, &clone.guest, wants_ha);
        if let Some(snippets) = snippets.await? {
            clone.settings = clone.settings.over(snippets);
        }
        let plan = stages.plan(&clone).await;
        let plan = plan.map_err(|error| self.cloud_init.blame_for_cicustom(error))?;
        Ok(plan.observing_again())
    }

    fn rebuild(&self, guest: &GuestSelector) -> Rebuild {
        let clone = &self.clone;
        let disks = self.disks.0.iter();
        Rebuild {
            guest: guest.clone(),
            template: clone.template.clone(),
            snapshot: clone.snapshot.clone(),
            full: clone.full,
            bwlimit: clone.bwlimit,
            pool: clone.pool.clone(),
            settings: clone.settings.clone(),
            sizes: disks
                .filter_map(|(slot, disk)| Some((slot.clone(), disk.size?)))
                .collect(),
            generation: self.generation.clone(),
            is_allowed: self.allow.contains(&Allow::Rebuild),
            starts: self.lifecycle.state() == State::Started,
            timeout: self.lifecycle.timeout,
        }
    }

    async fn run(&self, stages: &Stages<'_>) -> Result<Report, Halt> {
        let Self {
            clone, lifecycle, ..
        } = self;
        if lifecycle.state() == State::Absent {
            let destroy =
                lifecycle.destroy(stages, GuestKind::Vm, &clone.guest, clone.allow_template);
            return destroy.await;
        }
        generation::announce(stages.observer(), self.generation.as_deref())?;
        let made = stages
            .run_with("clone", async || self.plan_clone(stages).await)
            .await?;
        let guest = selector_for(&made, &clone.guest);
        let storage = clone.storage.as_deref();
        self.disks.run(stages, &guest, storage).await?;
        let wants_ha = lifecycle.wants_ha();
        let way = self.cloud_init.run(stages, &guest, wants_ha).await?;
        // The settings and cloud-init data come first, so that the new system's one boot has them all.
        if self.has_template() && !creation::is_made_by_this_task(stages.observer()) {
            stages.run("rebuild", &self.rebuild(&guest)).await?;
        }
        let may_reboot = self.allow.contains(&Allow::Reboot);
        let finish = lifecycle.finish(stages, GuestKind::Vm, &guest, may_reboot);
        Ok(finish.await?.with("cloud_init", serde_json::json!(way)))
    }
}

impl Module for Vm {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let (state, renames) = (self.lifecycle.state(), self.clone.rename_from.is_some());
        let is_absent = state == State::Absent;
        let own = refuse_arguments([
            (
                !self.has_template() && self.clone.snapshot.is_some(),
                "snapshot",
                "`snapshot` goes with `template`",
            ),
            (
                !is_absent && !self.has_template() && self.generation.is_some(),
                "generation",
                "`generation` needs the `template` to rebuild from",
            ),
            (
                !is_absent && !self.has_template() && self.allow.contains(&Allow::Rebuild),
                "allow",
                "`rebuild` needs the `template` to rebuild from",
            ),
        ]);
        let results = [
            own,
            target::check_arguments(state, self.clone.allow_template, renames),
            self.clone.check(),
            generation::check(self.generation.as_deref()),
            self.lifecycle.check(),
            self.disks.check(&self.clone.settings),
            self.cloud_init.check(&self.clone.settings),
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
