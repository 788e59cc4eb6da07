//! `ct_to_template`

use pvbook_converge::{GuestKind, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::common::GuestSelector;
use crate::pve::guest::{NAME, NODE, VMID, convert};

pub(super) static SPEC: Spec = Spec::pve::<CtToTemplate>("ct_to_template")
    .returns(&[VMID, NAME, NODE])
    .example("\n- ct_to_template: { vmid: 9200, name: debian-base }\n");

/// Converts a stopped container to a template, which cannot be undone.
///
/// It takes the id, or the name of a container that pvbook made. One that runs or has snapshots is refused.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CtToTemplate {
    #[serde(flatten)]
    pub guest: GuestSelector,
}

impl Module for CtToTemplate {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        convert::next_step(observer, &self.guest, GuestKind::Container).await
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
