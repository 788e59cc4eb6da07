//! `ct_power`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::power::VmPower;
use crate::pve::guest::{NAME, NODE, VMID};

pub(super) static SPEC: Spec = Spec::pve::<CtPower>("ct_power")
    .returns(&[VMID, NAME, NODE, ("status", "`running` or `stopped`.")])
    .example(
        "\n- ct_power: { state: started }\n- ct_power: { state: rebooted, only_if_needed: true }\n",
    );

/// Starts, shuts down or reboots a container, and waits until it is in that state, also under HA.
///
/// A reboot applies pending settings. A container that has not shut down within `timeout` is killed only with `force`.
#[derive(Deserialize, JsonSchema)]
struct CtPower {
    #[serde(flatten)]
    task: VmPower,
}

impl Module for CtPower {
    type Observed = <VmPower as Module>::Observed;

    fn check(&self) -> Result<()> {
        self.task.check_as(GuestKind::Container)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        self.task.observe_as(observer, GuestKind::Container).await
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        self.task.plan(observed)
    }
}
