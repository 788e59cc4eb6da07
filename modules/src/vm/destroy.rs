//! `vm_destroy`

use pvbook_converge::{
    Change, Diff, Error, Guest, GuestKind, Impact, Look, Module, Plan, Report, Result, Spec, Step, Storage,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::drive::Drive;
use super::power::follow_up;
use crate::guest::{Naming, Ready, hindrance, ready};
use crate::image::seed::Leftovers;

const STOP: &str = "stop the VM";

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
    /// Cut the power of a running VM first.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["force"]))]
    pub stop: bool,
    /// Let the VM be a template.
    #[serde(default)]
    pub allow_template: bool,
}

pub(crate) enum Seen {
    Absent(Report),
    Running(Guest),
    /// Its cloud-init ISOs go first: once the VM is gone, nothing says where they are.
    Seeded(Guest, Leftovers),
    Stopped(Guest, Vec<Storage>, Vec<String>),
}

impl Module for VmDestroy {
    type Seen = Ready<Seen>;

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let mut search = self.guest.search(look, GuestKind::Vm).await?;
        search.allow_template = self.allow_template;
        if search.selector.name.is_none() {
            return Err(
                Error::invalid("vm_destroy never goes by an id alone").help("give the VM's `name` as well")
            );
        }
        let Some(guest) = ready!(search.optional().await?) else {
            let known = look.pinned("vm").and_then(|vm| vm.as_object().cloned());
            return Ok(Ready::Now(Seen::Absent(search.report_absent().with_all(known.unwrap_or_default()))));
        };
        search.owned(&guest, "destroy it")?;
        if guest.get("protection") == Some("1") {
            return Err(Error::failed(format!("{guest} is protected"))
                .help("lift that first: `vm_config: { protection: false }`"));
        }
        look.pin("vm", || Ok(serde_json::json!(guest.subject())))?;
        let pve = &search.pve;
        let power = pve.power(&guest).await?;
        if power.running && !self.stop {
            return Err(
                Error::failed(format!("{guest} is running")).help("shut it down first, or set `stop: true`")
            );
        }
        if let Some(wait) = hindrance(look, pve, &guest).await? {
            return Ok(Ready::After(wait));
        }
        if power.running {
            let asked = look.done(STOP).is_some();
            return Ok(if asked {
                Ready::After(follow_up(&guest, "stop"))
            } else {
                Ready::Now(Seen::Running(guest))
            });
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

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|seen| {
            let mut warnings = Vec::new();
            let (guest, step, diff) = match seen {
                Seen::Absent(report) => return Ok(report.into()),
                Seen::Running(guest) => {
                    let step = Step::api(STOP, Request::post(guest.path("/status/stop")))
                        .requires(guest.acl(), "VM.PowerMgmt")
                        .predicts_running(guest.vmid, false);
                    (guest, step, Diff::value("status", Some("running".into()), Some("stopped".into())))
                }
                Seen::Seeded(guest, isos) => return Ok(isos.removal(Report::about(guest.subject())).into()),
                Seen::Stopped(guest, storages, left) => {
                    warnings = left;
                    let step = Step::api("destroy the VM", Request::delete(guest.path("")).param("purge", 1))
                        .heavy(&guest.node)
                        .requires(guest.acl(), "VM.Allocate")
                        .raced_if("is running - destroy failed")
                        .predicts_gone(guest.vmid);
                    let disks = Drive::all(&guest)?
                        .into_iter()
                        .filter(|drive| !drive.is_cdrom())
                        .map(|drive| drive.slot);
                    let disks = disks.map(|slot| format!(", {slot}")).collect::<String>();
                    let diff = Diff::value("vm", Some(format!("{guest} on {}{disks}", guest.node)), None);
                    (guest, storages.iter().fold(step, Step::loads), diff.impact(Impact::Destroys))
                }
            };
            Ok(Change::new(Report::about(guest.subject()).warn_all(warnings))
                .step(step.on_guest(guest.vmid).unfenced())
                .diff(diff)
                .into())
        })
    }
}
