//! `state: absent`, for a guest of either kind.

use pvbook_converge::{Guest, GuestKind, Json, Plan, Report, Result};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{GuestRef, selector_of};
use crate::pve::community::Adapter;
use crate::pve::guest::destroy::{CtDestroy, VmDestroy};

/// The key under which a task remembers the id of the guest that it has begun to remove.
const REMOVING: &str = "removing";

const ALREADY_ABSENT: &str = "VM is already absent";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Removal {
    /// With `absent`: also take it out of HA, backup and replication jobs.
    #[serde(default)]
    pub purge: bool,
    /// With `absent`: also destroy the volumes that bear its id and that its config does not name, and its
    /// detached disks. Without it, a guest that has detached disks is refused.
    #[serde(default)]
    pub destroy_unreferenced_disks: bool,
}

impl Removal {
    /// The native arguments that destroy `guest` if it is stopped and no template.
    pub fn native(&self, guest: &Guest) -> VmDestroy {
        VmDestroy {
            guest: selector_of(guest),
            stop: false,
            allow_template: false,
            purge: Some(self.purge),
            detached_disks: false,
            unreferenced_disks: self.destroy_unreferenced_disks,
        }
    }
}

impl Adapter<'_> {
    pub(crate) async fn destroy(&self, kind: GuestKind, task: VmDestroy) -> Result<Plan> {
        let plan = match kind {
            GuestKind::Vm => self.observer.plan_for(&task).await,
            GuestKind::Container => self.observer.plan_for(&CtDestroy { task }).await,
        };
        plan.map_err(|error| {
            error
                .renaming_argument("stop", "force")
                .renaming_argument("unreferenced_disks", "destroy_unreferenced_disks")
        })
    }

    /// A running guest stays unless `force` is set.
    pub(crate) async fn remove(
        &self,
        wanted: GuestRef<'_>,
        force: bool,
        removal: &Removal,
    ) -> Result<Plan> {
        let mut found = self.optional(wanted).await?;
        let removing = self.observer.pinned(REMOVING);
        if let Some(vmid) = &removing {
            // Once the guest is gone, its name may lead to a template, which is not meant.
            found = found.filter(|guest| *vmid == guest.vmid.get());
        }
        let Some(guest) = found else {
            let vmid = removing.unwrap_or(Json::from(wanted.vmid.map(Vmid::get)));
            let removed = format!("VM {vmid} removed");
            let report = Report::new().with("vmid", vmid);
            return Ok(self.with_msg(report.into(), removed, ALREADY_ABSENT));
        };
        self.check_owned(wanted, &guest, "destroy it").await?;
        if !force && self.pve.power(&guest).await?.running {
            let why = format!(
                "{guest} is running, so it was not removed: stop it first, or set `force: true`"
            );
            let report = Report::about(guest.subject()).with("msg", why.as_str());
            return Ok(report.warn(why).into());
        }
        self.observer
            .pin(REMOVING, || Ok(guest.vmid.get().into()))?;
        let task = VmDestroy {
            // To the collection, a hibernated VM is a stopped one.
            stop: force || guest.lock() == Some("suspended"),
            allow_template: true,
            ..removal.native(&guest)
        };
        let plan = self.destroy(guest.kind, task).await?;
        Ok(self.with_msg(plan, format!("VM {} removed", guest.vmid), ALREADY_ABSENT))
    }
}
