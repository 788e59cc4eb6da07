//! `vm_destroy`, which also does the work of `ct_destroy`.

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Json, Look, Module, Plan, Pve, Report, Result, Spec, Step,
    Storage,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::drive::Drive;
use crate::cluster::{acl, ha};
use crate::guest::{Naming, Ready, follow_up, ha_at_work, hindrance, ready};
use crate::image::seed::Leftovers;

pub(super) static SPEC: Spec = Spec::pve::<VmDestroy>("vm_destroy")
    .returns(&[super::VMID, super::NAME, super::NODE])
    .example("\n- vm_destroy: { vmid: 101, name: web1, stop: true }\n");

/// Destroys a VM and its disks.
///
/// It takes both the name and the id; for a VM that pvbook made, the name is enough. A VM with `protection` is
/// refused, and so is a running one without `stop`. Its HA, backup and replication entries go with it, as do the
/// ISOs of `cloudinit_iso`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmDestroy {
    #[serde(flatten)]
    pub guest: Naming,
    /// Cut the power of a running guest first, and let a hibernated one lose its memory.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["force"]))]
    pub stop: bool,
    /// Let the guest be a template.
    #[serde(default)]
    pub allow_template: bool,
    /// Also remove its HA, backup and replication entries; true by default.
    pub purge: Option<bool>,
    /// Also destroy the volumes that bear its id and that its config does not name, on every storage of its node.
    #[serde(default)]
    pub unreferenced_disks: bool,
}

fn stop_label(guest: &Guest) -> String {
    format!("stop the {}", guest.kind.noun())
}

pub(crate) enum Seen {
    Absent(Report),
    Running(Guest),
    /// Its cloud-init ISOs go first: once the VM is gone, nothing says where they are.
    Seeded(Guest, Leftovers),
    Stopped(Guest, Vec<Storage>, Vec<String>),
}

/// PVE refuses this too, but names no clone.
async fn check_no_linked_clones(pve: &Pve<'_>, guest: &Guest) -> Result<()> {
    for drive in Drive::all(guest)?.iter().filter(|drive| guest.is_template() && !drive.is_cdrom()) {
        let mut clones = pve.holders(guest.kind, &format!("{}/", drive.volume()), guest.vmid).await?;
        let storages = pve.storages(&guest.node).await?;
        let shared = storages.iter().any(|storage| storage.shared && drive.storage() == Some(&storage.id));
        clones.retain(|clone| shared || clone.node == guest.node);
        if !clones.is_empty() {
            let names = clones.iter().take(10).map(Guest::to_string).collect::<Vec<_>>().join(", ");
            let more =
                if clones.len() > 10 { format!(" and {} more", clones.len() - 10) } else { String::new() };
            return Err(Error::failed(format!("{guest} has linked clones: {names}{more}"))
                .help("destroy them first, or move their disks to another storage, which copies them"));
        }
    }
    Ok(())
}

impl VmDestroy {
    pub async fn observe_as(&self, look: &Look, kind: GuestKind) -> Result<Ready<Seen>> {
        let mut search = self.guest.search(look, kind).await?;
        search.allow_template = self.allow_template;
        if search.selector.name.is_none() {
            return Err(Error::invalid(format!("{}_destroy never goes by an id alone", kind.prefix()))
                .help(format!("give the {}'s `name` as well", kind.noun())));
        }
        let Some(guest) = ready!(search.optional().await?) else {
            let known = look.pinned("vm").and_then(|vm| vm.as_object().cloned());
            return Ok(Ready::Now(Seen::Absent(search.report_absent().with_all(known.unwrap_or_default()))));
        };
        search.owned(&guest, "destroy it")?;
        if guest.get("protection") == Some("1") {
            return Err(Error::failed(format!("{guest} is protected"))
                .help(format!("lift that first: `{}_config: {{ protection: false }}`", kind.prefix())));
        }
        look.pin("vm", || Ok(serde_json::json!(guest.subject())))?;
        let pve = &search.pve;
        check_no_linked_clones(pve, &guest).await?;
        let power = pve.power(&guest).await?;
        if power.running && !self.stop {
            return Err(
                Error::failed(format!("{guest} is running")).help("shut it down first, or set `stop: true`")
            );
        }
        if self.purge == Some(false) && (power.ha_managed || ha::is_resource(pve, &guest).await?) {
            return Err(Error::failed(format!(
                "{guest} is an HA resource, which PVE destroys only with `purge`"
            )));
        }
        // PVE destroys a hibernated VM despite its lock.
        let drops_memory = self.stop && guest.lock() == Some("suspended");
        if !drops_memory && let Some(wait) = hindrance(look, pve, &guest).await? {
            return Ok(Ready::After(wait));
        }
        if power.running {
            let asked = look.done(&stop_label(&guest)).is_some();
            let wait = ha_at_work(&guest, &power)?.or_else(|| asked.then(|| follow_up(&guest, "stop")));
            return Ok(wait.map_or(Ready::Now(Seen::Running(guest)), Ready::After));
        }
        let isos = Leftovers::all(pve, &guest).await?;
        if !isos.is_empty() {
            return Ok(Ready::Now(Seen::Seeded(guest, isos)));
        }
        let mut storages = Vec::new();
        for drive in Drive::all(&guest)?.iter().filter(|drive| drive.is_owned()) {
            storages.extend(pve.storage(&guest.node, drive.storage().unwrap_or_default(), None).await.ok());
        }
        Ok(Ready::Now(Seen::Stopped(guest, storages, isos.warnings)))
    }
}

impl Module for VmDestroy {
    type Seen = Ready<Seen>;

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        self.observe_as(look, GuestKind::Vm).await
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| {
            let mut warnings = Vec::new();
            let (guest, step, diff) = match seen {
                Seen::Absent(report) => return Ok(report.into()),
                Seen::Running(guest) => {
                    let step = Step::api(stop_label(&guest), Request::post(guest.path("/status/stop")))
                        .requires(guest.acl(), "VM.PowerMgmt")
                        .raced_if(format!("CT {} not running", guest.vmid))
                        .predicts_running(guest.vmid, false);
                    (guest, step, Diff::value("status", Some("running".into()), Some("stopped".into())))
                }
                Seen::Seeded(guest, isos) => return Ok(isos.removal(Report::about(guest.subject())).into()),
                Seen::Stopped(guest, storages, left) => {
                    warnings = left;
                    let request =
                        Request::delete(guest.path("")).param("purge", u8::from(self.purge != Some(false)));
                    let request = match self.unreferenced_disks {
                        true => request.param("destroy-unreferenced-disks", 1),
                        false => request,
                    };
                    let step = Step::api(format!("destroy the {}", guest.kind.noun()), request)
                        .heavy(&guest.node)
                        .requires(guest.acl(), "VM.Allocate")
                        .raced_if("is running - destroy failed")
                        .raced_if("container is running")
                        .predicts_gone(guest.vmid)
                        .predicts_fact(guest.ha_fact(), Json::Null)
                        .predicts_fact(acl::cleared_fact(&guest.acl()), true);
                    let disks = Drive::all(&guest)?
                        .into_iter()
                        .filter(|drive| !drive.is_cdrom() && drive.storage().is_some())
                        .map(|drive| drive.slot);
                    let disks = disks.map(|slot| format!(", {slot}")).collect::<String>();
                    let diff = Diff::value(
                        guest.kind.noun().to_lowercase(),
                        Some(format!("{guest} on {}{disks}", guest.node)),
                        None,
                    );
                    (guest, storages.iter().fold(step, alone_on), diff.impact(Impact::Destroys))
                }
            };
            Ok(Change::new(Report::about(guest.subject()).warn_all(warnings))
                .step(step.on_guest(guest.vmid).unfenced())
                .diff(diff)
                .into())
        })
    }
}

/// PVE frees a disk under its storage's lock, and if that times out it only warns and leaves the disk behind. So
/// two destroys never compete for it.
fn alone_on(step: Step, storage: &Storage) -> Step {
    step.loads(storage).exclusive(format!("another removal from storage {}", storage.place()))
}
