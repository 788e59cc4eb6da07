//! `proxmox_pool`

use pvbook_cluster::objects::POOLS;
use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::Presence;
use crate::pve::cluster::{may_change_object, pool as native};
use crate::pve::community::{Adapter, Api, COLLECTIONS};

pub(super) static SPEC: Spec = Spec::pve::<Pool>("proxmox_pool")
    .collections(COLLECTIONS)
    .may_change(|args| may_change_object(POOLS, args.text("poolid"), args))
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

impl Pool {
    async fn next(&self, observer: &Observer) -> Result<Plan> {
        let id = &self.poolid;
        let mut pool = native::Pool {
            name: id.clone(),
            comment: None,
            force: false,
            state: self.state,
        };
        let without_comment = observer.plan_for(&pool).await?;
        if self.state == Presence::Absent || self.comment.is_none() {
            return Ok(without_comment);
        }
        pool.comment.clone_from(&self.comment);
        match (without_comment, observer.plan_for(&pool).await?) {
            (Plan::Converged(report), Plan::Change(_)) => {
                let why = format!("pool {id} keeps its other comment; `pve_pool` would change it");
                Ok(report.warn(why).into())
            }
            (_, with_comment) => Ok(with_comment),
        }
    }
}

impl Module for Pool {
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        let plan = self.next(observer).await;
        let plan = plan.map_err(|error| error.renaming_argument("name", "poolid"))?;
        let id = self.poolid.as_str();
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
