//! `proxmox_pool`

use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::arguments::Presence;
use crate::pve::community::{Adapter, Api, COLLECTIONS};

pub(super) static SPEC: Spec = Spec::pve::<Pool>("proxmox_pool")
    .collections(COLLECTIONS)
    .returns(&[("poolid", "The pool."), ("msg", "What happened.")])
    .example("\n- community.proxmox.proxmox_pool: { poolid: web, comment: Web servers }\n");

/// Creates or removes a pool, as `community.proxmox` does. pvbook's own is `pve_pool`.
#[derive(Deserialize, JsonSchema)]
struct Pool {
    #[serde(flatten)]
    api: Api,
    /// The pool.
    #[schemars(extend("x-aliases" = ["name"]))]
    poolid: String,
    /// The note that a new pool gets. An existing pool keeps its own, with a warning if it differs.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Module for Pool {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let (adapter, id) = (Adapter::open(&self.api, observer)?, self.poolid.as_str());
        let mut plan = adapter
            .plan_of("pve_pool", json!({ "name": id, "state": self.state }))
            .await?;
        if self.state == Presence::Present {
            let commented = adapter
                .plan_of("pve_pool", json!({ "name": id, "comment": self.comment }))
                .await?;
            plan = match (&plan, &commented) {
                (Plan::Converged(_), Plan::Change(_)) => plan.map_report(|report| {
                    report.warn(format!(
                        "pool {id} keeps its other comment; `pve_pool` would change it"
                    ))
                }),
                _ => commented,
            };
        }
        let (done, unneeded) = match self.state {
            Presence::Present => ("successfully created", "already exists"),
            Presence::Absent => ("successfully deleted", "doesn't exist"),
        };
        let plan = adapter.with_msg(
            plan,
            format!("Pool {id} {done}"),
            format!("Pool {id} {unneeded}"),
        );
        Ok(plan.map_report(|report| report.with("poolid", id)))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
