//! `vm_destroy` and `ct_destroy`.

mod losses;
pub(crate) mod spare;

use pvbook_cluster::objects::scopes_naming;
use pvbook_converge::{
    Change, Diff, Effect, Error, Guest, GuestKind, Impact, Json, KnownArgs, Module, Observer, Plan,
    Power, Pve, Report, Result, Scope, Spec, Step, Storage,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::drive::Drive;
use super::power::Verb;
use super::{NAME, NODE, VMID};
use crate::pve::guest::cloud_init::isos::Leftovers;
use crate::pve::guest::cloud_init::snippet_removal::OwnSnippets;
use crate::pve::guest::common::{
    GuestSelector, Search, check_no_other_user, check_unprotected, follow_up, volumes,
    wait_for_ha_manager,
};

pub(super) static SPEC: Spec = Spec::pve::<VmDestroy>("vm_destroy")
    .may_change(may_change)
    .returns(&[VMID, NAME, NODE])
    .example("\n- vm_destroy: { vmid: 101, name: web1, stop: true }\n");

pub(super) static CT_SPEC: Spec = Spec::pve::<CtDestroy>("ct_destroy")
    .may_change(may_change)
    .returns(&[VMID, NAME, NODE])
    .example("\n- ct_destroy: { vmid: 301, name: cache1, stop: true }\n");

/// Destroys a VM and its disks.
///
/// It takes both the name and the id; for a VM that pvbook made, the name is enough. An id from the live inventory
/// does not count. These are refused: a VM with `protection`, a running one without `stop`, one with detached disks
/// without `detached_disks`, and one whose disk another VM uses. Its snapshots, firewall, grants, pool membership and
/// its HA, backup and replication entries go with it, as do the ISOs of `cloudinit_iso` and the snippets that `vm`
/// wrote for it. The plan lists them.
#[derive(Default, Deserialize, JsonSchema)]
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

/// Destroys a container and its volumes. What it mounts from the host stays.
///
/// It takes both the name and the id; for a container that pvbook made, the name is enough. An id from the live
/// inventory does not count. These are refused: a container with `protection`, a running one without `stop`, one with
/// detached volumes without `detached_disks`, and one whose volume another container uses. The plan lists what else
/// goes with it.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtDestroy {
    #[serde(flatten)]
    pub task: VmDestroy,
}

pub(crate) enum Observed {
    Absent(Report),
    Running(Guest),
    WithSpare(Box<Plan>),
    /// Its cloud-init ISOs and snippets go first: once the VM is gone, nothing says where they are.
    WithFiles(Guest, Leftovers, OwnSnippets),
    Stopped {
        guest: Guest,
        storages: Vec<Storage>,
        unreferenced: Vec<(Storage, Drive)>,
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
        let problem = format!(
            "{guest} has detached disks, which PVE would destroy with it: {}",
            names.join(", ")
        );
        let help = "if they may go, set `detached_disks: true` (in community.proxmox's modules, \
                    `destroy_unreferenced_disks: true`); to keep one, first reassign it to another guest";
        Err(Error::setup(problem).help(help))
    }

    /// Without `purge`, PVE refuses a guest that HA or a replication job refers to.
    async fn check_purge(&self, pve: &Pve<'_>, guest: &Guest, power: &Power) -> Result<()> {
        if self.purges() {
            return Ok(());
        }
        let tie = if losses::is_ha_resource(pve, guest, power).await? {
            "is an HA resource"
        } else if !losses::replication_jobs(pve, guest).await?.is_empty() {
            "has a replication job"
        } else {
            return Ok(());
        };
        Err(Error::setup(format!(
            "{guest} {tie}, which PVE destroys only with `purge`"
        ))
        .at("purge"))
    }

    async fn observe_as(&self, observer: &Observer, kind: GuestKind) -> Result<Observed> {
        let mut search = self.guest.search(observer, kind).await?;
        search.allow_template = self.allow_template;
        if search.selector.name.is_none() {
            return Err(Error::invalid(format!(
                "{}_destroy never goes by an id alone",
                kind.prefix()
            ))
            .help(format!("give the {}'s `name` as well", kind.noun()))
            .at("vmid"));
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
        let mut unreferenced = Vec::new();
        if self.unreferenced_disks {
            unreferenced = losses::unreferenced_volumes(pve, &guest).await?;
        }
        disks.extend(unreferenced.iter().map(|(_, drive)| drive.clone()));
        if known.is_none() {
            check_no_other_user(pve, &guest, &disks).await?;
        }
        observer.pin(FOUND, || Ok(serde_json::json!(guest.subject())))?;
        let power = pve.power(&guest).await?;
        if power.running && !self.stop {
            return Err(Error::failed(format!("{guest} is running"))
                .help("shut it down first, or set `stop: true`"));
        }
        self.check_purge(pve, &guest, &power).await?;
        if power.running {
            if let Some(wait) = wait_for_ha_manager(&guest, &power)? {
                return Err(wait.into());
            }
            if observer.done(&Verb::Stop.label(&guest)).is_some() {
                return Err(follow_up(&guest, "stop").into());
            }
            return Ok(Observed::Running(guest));
        }
        // Its files are removed without regard to the lock, and what goes with the guest is listed only once, so
        // neither may begin while a task is changing the guest.
        if !self.drops_memory(&guest)
            && let Some(wait) = pve.blocking_lock(&guest).await?
        {
            return Err(wait.into());
        }
        if let Some(plan) = Box::pin(spare::removal(&search, &guest)).await? {
            return Ok(Observed::WithSpare(Box::new(plan)));
        }
        let isos = Leftovers::all(pve, &guest).await?;
        let snippets = OwnSnippets::find(pve, &guest).await?;
        if !isos.is_empty() || !snippets.is_empty() {
            return Ok(Observed::WithFiles(guest, isos, snippets));
        }
        let storages = storages_of(pve, &guest).await?;
        let mut losses = losses::disks(&guest, &unreferenced)?;
        losses.extend(losses::besides_disks(observer, pve, &guest, self.purges()).await?);
        Ok(Observed::Stopped {
            guest,
            storages,
            unreferenced,
            losses,
            warnings: [isos.warnings, snippets.warnings].concat(),
        })
    }

    fn purges(&self) -> bool {
        self.purge != Some(false)
    }

    /// PVE destroys a hibernated VM despite its lock (qemu-server, `destroy_vm` in QemuServer.pm).
    fn drops_memory(&self, guest: &Guest) -> bool {
        self.stop && guest.lock() == Some("suspended")
    }

    fn destroy(&self, guest: &Guest, storages: &[Storage]) -> Step {
        let mut request = Request::delete(guest.path("")).param("purge", u8::from(self.purges()));
        if self.unreferenced_disks {
            request = request.param("destroy-unreferenced-disks", 1);
        }
        let label = format!("destroy the {}", guest.kind.noun());
        // `observe` has waited for the lock.
        let mut step = Step::api(label, request, Effect::destroy_guest(guest))
            .on_guest_despite_lock(guest.vmid)
            .unfenced()
            .heavy(&guest.node)
            .requires(guest.acl(), "VM.Allocate")
            .raced_if("is running - destroy failed")
            .raced_if("container is running");
        if self.purges() {
            step = step.effect(Effect::LeaveBackupJobs(guest.vmid));
        }
        // PVE frees a disk under its storage's lock, and if that times out it only warns and leaves the disk behind.
        // So two destroys never compete for one storage.
        for storage in storages {
            let turn = format!("another removal from storage {}", storage.place());
            step = step.loads(storage).exclusive(turn);
        }
        step
    }
}

impl Module for VmDestroy {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.observe_as(observer, GuestKind::Vm).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        let change = match observed {
            Observed::Absent(report) => return Ok(report.into()),
            Observed::WithSpare(plan) => return Ok(*plan),
            Observed::Running(guest) => stop(&guest)?,
            Observed::WithFiles(guest, isos, snippets) => {
                snippets.add_removal(isos.removal(Report::about(guest.subject())))
            }
            Observed::Stopped {
                guest,
                storages,
                unreferenced,
                losses,
                warnings,
            } => {
                let mut step = self.destroy(&guest, &storages);
                for (storage, drive) in &unreferenced {
                    step = step.effect(Effect::remove_volume(storage, drive.volume()));
                }
                let report = Report::about(guest.subject()).warn_all(warnings);
                Change::new(report).step(step).diffs(losses)
            }
        };
        Ok(change.into())
    }
}

impl Module for CtDestroy {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task.plan(observed)
    }
}

/// A destroy also changes the objects that name its guest. Without the id, the guest's own HA entry and grants are
/// reached only through its name, which is in doubt already.
fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = args.guest();
    match args.text("vmid").map(|vmid| vmid.parse()) {
        Some(Ok(vmid)) => scopes.extend(scopes_naming(Some(vmid))),
        _ => scopes.push(Scope::references(None)),
    }
    scopes
}

fn stop(guest: &Guest) -> Result<Change> {
    let step = Verb::Stop.step(Verb::Stop.label(guest), guest, Verb::Stop.request(guest))?;
    let diff = Diff::value("status", Some("running".into()), Some("stopped".into()));
    Ok(Change::new(Report::about(guest.subject()))
        .step(step.unfenced())
        .diff(diff.impact(Impact::Downtime)))
}

/// The storages that hold the guest's own volumes. One that the login cannot see is left out.
async fn storages_of(pve: &Pve<'_>, guest: &Guest) -> Result<Vec<Storage>> {
    let mut storages = Vec::new();
    for drive in volumes::in_config(guest)? {
        if drive.is_owned()
            && let Some(id) = drive.storage()
            && let Ok(storage) = pve.storage(&guest.node, id, None).await
        {
            storages.push(storage);
        }
    }
    Ok(storages)
}
