//! `proxmox_pool_member`, which takes one `member` before the collection's 2.0 and a list of `members` from then on.

use pvbook_converge::{Json, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::arguments::{Presence, refuse_if};
use crate::pve::community::{Adapter, Api, COLLECTIONS};

pub(super) static SPEC: Spec = Spec::pve::<PoolMember>("proxmox_pool_member")
    .collections(COLLECTIONS)
    .returns(&[
        ("poolid", "The pool."),
        ("member", "The `member`, as given."),
        (
            "members",
            "With `members`: all that the pool then holds, each as `vm` or `storage`.",
        ),
        ("msg", "What happened."),
    ])
    .example(
        "
- community.proxmox.proxmox_pool_member: { poolid: web, member: 101 }
- community.proxmox.proxmox_pool_member: { poolid: web, members: [{ vm: web1 }, { storage: ceph }] }
",
    );

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MemberType {
    #[default]
    Vm,
    Storage,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listed {
    /// A guest's id or name.
    vm: Option<String>,
    /// A storage.
    storage: Option<String>,
}

/// Adds members to a pool or removes them, as `community.proxmox` does. pvbook's own is `pve_pool_member`.
#[derive(Deserialize, JsonSchema)]
struct PoolMember {
    #[serde(flatten)]
    api: Api,
    /// The pool.
    #[schemars(extend("x-aliases" = ["name"]))]
    poolid: String,
    /// A guest's id or name, or a storage.
    member: Option<String>,
    /// What `member` is. `vm` also covers containers.
    #[serde(default, rename = "type")]
    kind: MemberType,
    /// In place of `member`: several, each as `vm` or `storage`.
    members: Option<Vec<Listed>>,
    /// Take out all that `members` does not list.
    #[serde(default)]
    exclusive: bool,
    /// Take a guest from another pool.
    #[serde(default)]
    allow_move: bool,
    /// Whether they should be members.
    #[serde(default)]
    state: Presence,
}

impl PoolMember {
    async fn plan_of(
        &self,
        adapter: &Adapter<'_>,
        kind: MemberType,
        member: &str,
        state: Presence,
    ) -> Result<Plan> {
        let key = match kind {
            MemberType::Storage => "storage",
            MemberType::Vm if member.parse::<u32>().is_ok() => "vmid",
            MemberType::Vm => "name",
        };
        let moves = self.allow_move && kind == MemberType::Vm;
        adapter
            .plan_of(
                "pve_pool_member",
                json!({ "pool": self.poolid, key: member, "state": state, "move": moves }),
            )
            .await
    }

    async fn one(&self, adapter: &Adapter<'_>, member: &str) -> Result<Plan> {
        let (plan, pool) = (
            self.plan_of(adapter, self.kind, member, self.state).await?,
            &self.poolid,
        );
        let noun = if self.kind == MemberType::Vm {
            "VM"
        } else {
            "Member"
        };
        let (done, standing) = match self.state {
            Presence::Present => (
                format!("New member {member} added to the pool {pool}"),
                "already",
            ),
            Presence::Absent => (
                format!("Member {member} deleted from the pool {pool}"),
                "not",
            ),
        };
        let plan = adapter.with_msg(
            plan,
            done,
            format!("{noun} {member} is {standing} part of the pool {pool}"),
        );
        Ok(plan.map_report(|report| report.with("member", member)))
    }

    async fn many(&self, adapter: &Adapter<'_>, members: &[Listed]) -> Result<Plan> {
        let (mut guests, mut storages) = (Vec::new(), Vec::new());
        for Listed { vm, storage } in members {
            let kind = if vm.is_some() {
                MemberType::Vm
            } else {
                MemberType::Storage
            };
            let member = vm.as_deref().or(storage.as_deref()).unwrap_or_default();
            // One that is done is not looked at again in every later round.
            let key = format!("member {vm:?} {storage:?}");
            if adapter.observer.pinned(&key).is_none() {
                match self.plan_of(adapter, kind, member, self.state).await? {
                    Plan::Converged(report) => adapter
                        .observer
                        .pin(&key, || Ok(report.get("vmid").cloned().into()))?,
                    plan => return Ok(plan),
                };
            }
            guests.extend(
                adapter
                    .observer
                    .pinned(&key)
                    .and_then(|vmid| vmid.as_u64())
                    .map(|vmid| vmid.to_string()),
            );
            storages.extend(storage.clone());
        }
        let held_guests = adapter.pve.pool_guests(&self.poolid).await?;
        let held_storages = adapter.pve.pool_storages(&self.poolid).await?;
        let held = held_guests
            .iter()
            .map(|vmid| (MemberType::Vm, vmid.to_string()))
            .chain(
                held_storages
                    .iter()
                    .map(|id| (MemberType::Storage, id.clone())),
            );
        let mut all = Vec::new();
        for (kind, member) in held {
            let (key, listed) = if kind == MemberType::Vm {
                ("vm", &guests)
            } else {
                ("storage", &storages)
            };
            if !self.exclusive || listed.contains(&member) {
                all.push(json!({ key: member }));
                continue;
            }
            match self
                .plan_of(adapter, kind, &member, Presence::Absent)
                .await?
            {
                Plan::Converged(_) => {}
                plan => return Ok(plan),
            }
        }
        Ok(Report::new().with("members", Json::from(all)).into())
    }
}

impl Module for PoolMember {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let (single, mut listed) = (self.member.is_some(), self.members.iter().flatten());
        let rules = [
            (
                single == self.members.is_some(),
                "give one of `member` and `members`",
            ),
            (
                !single && self.kind == MemberType::Storage,
                "`type` goes with `member`",
            ),
            (
                listed.any(|one| one.vm.is_some() == one.storage.is_some()),
                "each of `members` is a `vm` or a `storage`",
            ),
            (
                self.exclusive && (single || self.state == Presence::Absent),
                "`exclusive` goes with `members` and `state: present`",
            ),
        ];
        refuse_if(rules)
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let (adapter, pool) = (Adapter::open(&self.api, observer)?, self.poolid.as_str());
        let plan = match &self.member {
            Some(member) => self.one(&adapter, member).await?,
            None => {
                let plan = self
                    .many(&adapter, self.members.as_deref().unwrap_or_default())
                    .await?;
                adapter.with_msg(
                    plan,
                    format!("Pool {pool} membership updated"),
                    format!("Pool {pool} is up to date"),
                )
            }
        };
        Ok(plan.map_report(|report| report.with("poolid", pool)))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
