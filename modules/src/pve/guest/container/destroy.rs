//! `ct_destroy`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::destroy::VmDestroy;
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtDestroy>("ct_destroy")
    .returns(&[VMID, NAME, NODE])
    .example("\n- ct_destroy: { vmid: 301, name: cache1, stop: true }\n");

/// Destroys a container and its volumes. What it mounts from the host stays.
///
/// It takes both the name and the id; for a container that pvbook made, the name is enough. An id from the live
/// inventory does not count. These are refused: a container with `protection`, a running one without `stop`, one with
/// detached volumes without `detached_disks`, and one whose volume another container uses. The plan lists what else
/// goes with it.
#[derive(Deserialize, JsonSchema)]
struct CtDestroy {
    #[serde(flatten)]
    task: VmDestroy,
}

impl Module for CtDestroy {
    type Observed = <VmDestroy as Module>::Observed;

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task.plan(observed)
    }
}
