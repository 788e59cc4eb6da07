//! `vm_destroy`, which also does the work of `ct_destroy`.

mod losses;

use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Json, Module, Observer, Plan,
    PowerState, Pve, Report, Result, Spec, Step, Storage,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::losses::{firewall_contents, grants_on};
use super::drive::Drive;
use crate::pve::cluster::{acl, ha};
use crate::pve::guest::cloud_init::isos::Leftovers;
use crate::pve::guest::common::{
    GuestSelector, Search, check_no_other_user, check_unprotected, follow_up, volumes,
    wait_for_ha_manager,
};

pub(super) static SPEC: Spec = Spec::pve::<VmDestroy>("vm_destroy")
    .returns(&[super::VMID, super::NAME, super::NODE])
    .example("\n- vm_destroy: { vmid: 101, name: web1, stop: true }\n");

/// Destroys a VM and its disks.
///
/// It takes both the name and the id; for a VM that pvbook made, the name is enough. An id from the live inventory
/// does not count. These are refused: a VM with `protection`, a running one without `stop`, one with detached disks
/// without `detached_disks`, and one whose disk another VM uses. Its snapshots, firewall, grants, pool membership and
/// its HA, backup and replication entries go with it, as do the ISOs of `cloudinit_iso`. The plan lists them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmDestroy {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// Cut the power of a running guest first, and let a hibernated one lose its memory.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["force"]))]
    pub stop: bool,
    /// Let the guest be a template.
    #[serde(default)]
    pub allow_template: bool,
    /// Also remove its HA, backup and replication entries; true by default.
    pub purge: Option<bool>,
    /// Let its detached disks (`unusedN`) be destroyed with it. PVE cannot destroy a guest and keep them.
    #[serde(default)]
    pub detached_disks: bool,
    /// Also destroy the volumes that bear its id and that its config does not name, on every storage of its node. It
    /// implies `detached_disks`.
    #[serde(default)]
    pub unreferenced_disks: bool,
}

fn stop_label(guest: &Guest) -> String {
    format!("stop the {}", guest.kind.noun())
}

pub(crate) enum Observed {
    Absent(Report),
    Running(Guest),
    /// Its cloud-init ISOs go first: once the VM is gone, nothing says where they are.
    Seeded(Guest, Leftovers),
    Stopped {
        guest: Guest,
        storages: Vec<Storage>,
        losses: Vec<Diff>,
        warnings: Vec<String>,
    },
}

/// The key under which the task remembers the guest that it has found.
const FOUND: &str = "vm";

/// The result once there is no such guest.
async fn absent(search: &Search<'_>) -> Result<Report> {
    let mut report = search.report_absent();
    if let Some(Json::Object(destroyed)) = search.observer.pinned(FOUND) {
        return Ok(report.with_all(destroyed));
    }
    for template in search.templates().await? {
        report = report.warn(format!(
            "{template} has that name, and stays unless `allow_template` is set"
        ));
    }
    Ok(report)
}

impl VmDestroy {
    fn check_detached_disks(&self, guest: &Guest, disks: &[Drive]) -> Result<()> {
        let detached = disks
            .iter()
            .filter(|disk| volumes::is_detached(guest, disk));
        let names: Vec<_> = detached
            .map(|disk| format!("{} ({})", disk.slot, disk.volume()))
            .collect();
        if names.is_empty() || self.detached_disks || self.unreferenced_disks {
            return Ok(());
        }
        Err(Error::setup(format!(
            "{guest} has detached disks, which PVE would destroy with it: {}",
            names.join(", ")
        ))
        .help(
            "if they may go, set `detached_disks: true` (in community.proxmox's modules, \
                 `destroy_unreferenced_disks: true`); to keep one, first reassign it to another guest",
        ))
    }

    /// Without `purge`, PVE refuses a guest that HA or a replication job refers to.
    async fn check_purge(&self, pve: &Pve<'_>, guest: &Guest, ha_managed: bool) -> Result<()> {
        if self.purge != Some(false) {
            return Ok(());
        }
        let tie = if ha_managed || ha::is_resource(pve, guest).await? {
            "is an HA resource"
        } else if !losses::replication_jobs(pve, guest).await?.is_empty() {
            "has a replication job"
        } else {
            return Ok(());
        };
        Err(Error::setup(format!(
            "{guest} {tie}, which PVE destroys only with `purge`"
        )))
    }

    pub async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = self.allow_template;
        if search.selector.name.is_none() {
            return Err(Error::invalid(format!(
                "{}_destroy never goes by an id alone",
                kind.prefix()
            ))
            .help(format!("give the {}'s `name` as well", kind.noun())));
        }
        // Once the guest is gone, its name may lead to a template, which is not meant.
        let known = observer.pinned(FOUND);
        let is_meant = |guest: &Guest| {
            known
                .as_ref()
                .is_none_or(|known| known["vmid"] == guest.vmid.get())
        };
        let Some(guest) = search.optional().await?.filter(is_meant) else {
            return Ok(Observed::Absent(absent(&search).await?));
        };
        search.owned(&guest, "destroy it")?;
        check_unprotected(&guest)?;
        let pve = &search.pve;
        let mut disks = volumes::own_disks(&guest)?;
        self.check_detached_disks(&guest, &disks)?;
        let unreferenced = match self.unreferenced_disks {
            true => losses::unreferenced_volumes(pve, &guest).await?,
            false => Vec::new(),
        };
        disks.extend(unreferenced.iter().cloned());
        if known.is_none() {
            check_no_other_user(pve, &guest, &disks).await?;
        }
        observer.pin(FOUND, || Ok(serde_json::json!(guest.subject())))?;
        let power = pve.power(&guest).await?;
        if power.running && !self.stop {
            return Err(Error::failed(format!("{guest} is running"))
                .help("shut it down first, or set `stop: true`"));
        }
        self.check_purge(pve, &guest, power.ha_managed).await?;
        // PVE destroys a hibernated VM despite its lock.
        let drops_memory = self.stop && guest.lock() == Some("suspended");
        if !drops_memory && let Some(wait) = pve.blocking_lock(&guest).await? {
            return Err(wait.into());
        }
        if power.running {
            let asked = observer.done(&stop_label(&guest)).is_some();
            let wait = wait_for_ha_manager(&guest, &power)?
                .or_else(|| asked.then(|| follow_up(&guest, "stop")));
            if let Some(wait) = wait {
                return Err(wait.into());
            }
            return Ok(Observed::Running(guest));
        }
        let isos = Leftovers::all(pve, &guest).await?;
        if !isos.is_empty() {
            return Ok(Observed::Seeded(guest, isos));
        }
        let mut storages = Vec::new();
        for drive in volumes::in_config(&guest)?
            .iter()
            .filter(|drive| drive.is_owned())
        {
            storages.extend(
                pve.storage(&guest.node, drive.storage().unwrap_or_default(), None)
                    .await
                    .ok(),
            );
        }
        let mut losses = losses::disks(&guest, &unreferenced)?;
        losses
            .extend(losses::besides_disks(observer, pve, &guest, self.purge != Some(false)).await?);
        Ok(Observed::Stopped {
            guest,
            storages,
            losses,
            warnings: isos.warnings,
        })
    }
}

impl Module for VmDestroy {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let mut warnings = Vec::new();
        let (guest, step, diffs) = match observed {
            Observed::Absent(report) => return Ok(report.into()),
            Observed::Running(guest) => {
                let step = Step::api_without_effect(
                    stop_label(&guest),
                    Request::post(guest.path("/status/stop")),
                )
                .requires(guest.acl(), "VM.PowerMgmt")
                .raced_if(format!("CT {} not running", guest.vmid))
                .effect(Effect::power(&guest, PowerState::Stopped));
                let diff = Diff::value("status", Some("running".into()), Some("stopped".into()));
                (guest, step, vec![diff.impact(Impact::Downtime)])
            }
            Observed::Seeded(guest, isos) => {
                return Ok(isos.removal(Report::about(guest.subject())).into());
            }
            Observed::Stopped {
                guest,
                storages,
                losses,
                warnings: left,
            } => {
                warnings = left;
                let request = Request::delete(guest.path(""))
                    .param("purge", u8::from(self.purge != Some(false)));
                let request = match self.unreferenced_disks {
                    true => request.param("destroy-unreferenced-disks", 1),
                    false => request,
                };
                let step =
                    Step::api_without_effect(format!("destroy the {}", guest.kind.noun()), request)
                        .heavy(&guest.node)
                        .requires(guest.acl(), "VM.Allocate")
                        .raced_if("is running - destroy failed")
                        .raced_if("container is running")
                        .effect(Effect::destroy_guest(&guest))
                        .predicts_fact(guest.ha_fact(), Json::Null)
                        .predicts_fact(acl::cleared_fact(&guest.acl()), true);
                (guest, storages.iter().fold(step, alone_on), losses)
            }
        };
        Ok(
            Change::new(Report::about(guest.subject()).warn_all(warnings))
                .step(step.on_guest_despite_lock(guest.vmid).unfenced())
                .diffs(diffs)
                .into(),
        )
    }
}

/// PVE frees a disk under its storage's lock, and if that times out it only warns and leaves the disk behind. So
/// two destroys never compete for it.
fn alone_on(step: Step, storage: &Storage) -> Step {
    step.loads(storage)
        .exclusive(format!("another removal from storage {}", storage.place()))
}
