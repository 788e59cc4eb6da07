//! What `--prune` does to one orphan: a shutdown by `vm_power`, then `vm_destroy`, or their twins for a container.
//!
//! No playbook can call it. The engine finds the orphans, and runs this for each as it would any task.

use pvbook_cluster::guest::fleet::Membership;
use pvbook_converge::{Error, Guest, GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::destroy::{CtDestroy, VmDestroy};
use super::power::{CtPower, State, VmPower};
use crate::pve::guest::common::{GuestSelector, volumes};

pub static SPEC: Spec = Spec::pve::<Prune>("prune");

/// Shuts an orphan down and destroys it.
#[derive(Deserialize, JsonSchema)]
struct Prune {
    #[serde(flatten)]
    guest: GuestSelector,
    /// It is a container, not a VM.
    container: bool,
    /// The host that it stood for.
    former_host: String,
}

impl Prune {
    fn kind(&self) -> GuestKind {
        if self.container {
            GuestKind::Container
        } else {
            GuestKind::Vm
        }
    }

    /// Another run may have adopted the guest, or made a new one under its id, since it was found.
    fn check_is_still_orphan(&self, observer: &Observer, guest: &Guest) -> Result<()> {
        let expected = observer.fleet()?.map(|fleet| Membership {
            fleet,
            host: Some(self.former_host.clone()),
        });
        if expected.is_some() && Membership::of(guest)? == expected {
            return Ok(());
        }
        let problem = format!(
            "the fleet or the host of {guest} has changed since it was found to be an orphan"
        );
        Err(Error::failed(problem).help("plan again"))
    }

    async fn destroy(&self, observer: &Observer) -> Result<Plan> {
        let task = VmDestroy {
            guest: self.guest.clone(),
            stop: true,
            allow_template: false,
            purge: None,
            detached_disks: false,
            unreferenced_disks: false,
        };
        match self.kind() {
            GuestKind::Vm => observer.plan_for(&task).await,
            GuestKind::Container => observer.plan_for(&CtDestroy { task }).await,
        }
    }

    async fn shut_down(&self, observer: &Observer, is_under_ha: bool) -> Result<Plan> {
        let task = VmPower {
            guest: self.guest.clone(),
            state: State::Stopped,
            only_if_needed: false,
            timeout: None,
            // HA never kills a container, and to go against that would take more privileges than a destroy does.
            force: !(self.container && is_under_ha),
        };
        match self.kind() {
            GuestKind::Vm => observer.plan_for(&task).await,
            GuestKind::Container => observer.plan_for(&CtPower { task }).await,
        }
    }
}

/// Someone has kept a detached disk on purpose, so removing a host is no consent to its loss.
fn check_no_detached_disk(guest: &Guest) -> Result<()> {
    let mut detached = volumes::own_disks(guest)?;
    detached.retain(|disk| volumes::is_detached(guest, disk));
    let Some(disk) = detached.first() else {
        return Ok(());
    };
    let problem = format!(
        "{guest} has the detached disk {}, which PVE would destroy with it",
        disk.volume()
    );
    Err(Error::setup(problem).help(format!(
        "remove or reassign the disk, or destroy the guest with `{}_destroy` and `detached_disks: true`",
        guest.kind.prefix()
    )))
}

impl Module for Prune {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let search = self.guest.search(observer, self.kind()).await?;
        let Some(guest) = search.optional().await? else {
            return Ok(search.report_absent().into());
        };
        self.check_is_still_orphan(observer, &guest)?;
        check_no_detached_disk(&guest)?;
        let power = search.pve.power(&guest).await?;
        // This comes first so that a guest which may not be destroyed is not shut down either.
        let destruction = self.destroy(observer).await?;
        if !power.running || !matches!(destruction, Plan::Change(_)) {
            return Ok(destruction);
        }
        match self.shut_down(observer, power.ha_managed).await? {
            Plan::Converged(_) => self.destroy(observer).await,
            shutdown => Ok(shutdown.map_steps(|step| step.precedes_destroy(&guest))),
        }
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
