//! `proxmox_pool` and `proxmox_pool_member`

use pvbook_converge::{Look, Module, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::State;
use crate::compat::{Api, COLLECTIONS, Front};

pub(super) static POOL_SPEC: Spec = Spec::pve::<Pool>("proxmox_pool")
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
    state: State,
}

impl Module for Pool {
    type Seen = Plan;

    async fn observe(&self, look: &Look) -> Result<Plan> {
        let (front, id) = (Front::open(&self.api, look)?, self.poolid.as_str());
        let mut plan = front.ask("pve_pool", json!({ "name": id, "state": self.state })).await?;
        if self.state == State::Present {
            let commented = front.ask("pve_pool", json!({ "name": id, "comment": self.comment })).await?;
            plan = match (&plan, &commented) {
                (Plan::Converged(_), Plan::Change(_)) => plan.map_report(|report| {
                    report.warn(format!("pool {id} keeps its other comment; `pve_pool` would change it"))
                }),
                _ => commented,
            };
        }
        let (done, unneeded) = match self.state {
            State::Present => ("successfully created", "already exists"),
            State::Absent => ("successfully deleted", "doesn't exist"),
        };
        let plan = front.saying(plan, format!("Pool {id} {done}"), format!("Pool {id} {unneeded}"));
        Ok(plan.map_report(|report| report.with("poolid", id)))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}

pub(super) static MEMBER_SPEC: Spec = Spec::pve::<Member>("proxmox_pool_member")
    .collections(COLLECTIONS)
    .returns(&[("poolid", "The pool."), ("member", "The member, as given."), ("msg", "What happened.")])
    .example("\n- community.proxmox.proxmox_pool_member: { poolid: web, member: 101 }\n");

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MemberType {
    #[default]
    Vm,
    Storage,
}

/// Adds a member to a pool or removes it, as `community.proxmox` does. pvbook's own is `pve_pool_member`.
#[derive(Deserialize, JsonSchema)]
struct Member {
    #[serde(flatten)]
    api: Api,
    /// The pool.
    #[schemars(extend("x-aliases" = ["name"]))]
    poolid: String,
    /// A guest's id or name, or a storage.
    member: String,
    /// What the member is. `vm` also covers containers.
    #[serde(default, rename = "type")]
    kind: MemberType,
    /// Whether it should be a member.
    #[serde(default)]
    state: State,
}

impl Module for Member {
    type Seen = Plan;

    async fn observe(&self, look: &Look) -> Result<Plan> {
        let (front, pool, member) =
            (Front::open(&self.api, look)?, self.poolid.as_str(), self.member.as_str());
        let (key, noun) = match self.kind {
            MemberType::Storage => ("storage", "Member"),
            MemberType::Vm if member.parse::<u32>().is_ok() => ("vmid", "VM"),
            MemberType::Vm => ("name", "VM"),
        };
        let plan =
            front.ask("pve_pool_member", json!({ "pool": pool, key: member, "state": self.state })).await?;
        let (done, standing) = match self.state {
            State::Present => (format!("New member {member} added to the pool {pool}"), "already"),
            State::Absent => (format!("Member {member} deleted from the pool {pool}"), "not"),
        };
        let plan = front.saying(plan, done, format!("{noun} {member} is {standing} part of the pool {pool}"));
        Ok(plan.map_report(|report| report.with("poolid", pool).with("member", member)))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
