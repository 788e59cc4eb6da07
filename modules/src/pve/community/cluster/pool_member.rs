//! `proxmox_pool_member`, which takes one `member` before the collection's 2.0 and a list of `members` from then on.

use pvbook_cluster::pools::storages_scope;
use pvbook_converge::{
    Error, Json, KnownArgs, Module, Observer, Plan, Report, Result, Scope, Spec,
};
use pvbook_pve::Vmid;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::arguments::{Presence, refuse_arguments};
use crate::pve::cluster::pool_member as native;
use crate::pve::community::{Adapter, Api, COLLECTIONS};
use crate::pve::guest::common::GuestSelector;

pub(super) static SPEC: Spec = Spec::pve::<PoolMember>("proxmox_pool_member")
    .collections(COLLECTIONS)
    .may_change(may_change)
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

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    // A list of members, or a name, may be about any guest.
    let vmid = args.text("member").and_then(|id| id.parse::<Vmid>().ok());
    let storages = match args.text("poolid") {
        Some(pool) => storages_scope(&pool),
        None => Scope::objects("/pools"),
    };
    vec![Scope::membership(vmid), storages]
}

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

impl Listed {
    fn member(&self) -> (MemberType, &str) {
        match &self.vm {
            Some(vm) => (MemberType::Vm, vm),
            None => (
                MemberType::Storage,
                self.storage.as_deref().unwrap_or_default(),
            ),
        }
    }
}

/// Has an error about the member blame the argument at `path`.
fn blame_member(mut error: Error, path: &[&str]) -> Error {
    for native in ["vmid", "name", "storage"] {
        error = error.moving_argument(native, path);
    }
    error
}

impl PoolMember {
    /// What `pve_pool_member` would do about one member.
    async fn plan_member(
        &self,
        adapter: &Adapter<'_>,
        kind: MemberType,
        member: &str,
        state: Presence,
    ) -> Result<Plan> {
        let mut task = native::Member {
            pool: self.poolid.clone(),
            guest: GuestSelector::default(),
            storage: None,
            may_move: self.allow_move && kind == MemberType::Vm,
            state,
        };
        match kind {
            MemberType::Storage => task.storage = Some(member.to_owned()),
            MemberType::Vm if member.parse::<u32>().is_ok() => {
                let vmid = member
                    .parse()
                    .map_err(|invalid| Error::from(invalid).at("vmid"))?;
                task.guest.vmid = Some(vmid);
            }
            MemberType::Vm => task.guest.name = Some(member.to_owned()),
        }
        let plan = adapter.observer.plan_for(&task).await;
        plan.map_err(|error| {
            error
                .renaming_argument("pool", "poolid")
                .renaming_argument("move", "allow_move")
        })
    }

    async fn one(&self, adapter: &Adapter<'_>, member: &str) -> Result<Plan> {
        let pool = &self.poolid;
        let plan = self
            .plan_member(adapter, self.kind, member, self.state)
            .await;
        let plan = plan.map_err(|error| blame_member(error, &["member"]))?;
        let noun = match self.kind {
            MemberType::Vm => "VM",
            MemberType::Storage => "Member",
        };
        let plan = match self.state {
            Presence::Present => adapter.with_msg(
                plan,
                format!("New member {member} added to the pool {pool}"),
                format!("{noun} {member} is already part of the pool {pool}"),
            ),
            Presence::Absent => adapter.with_msg(
                plan,
                format!("Member {member} deleted from the pool {pool}"),
                format!("{noun} {member} is not part of the pool {pool}"),
            ),
        };
        Ok(plan.map_report(|report| report.with("member", member)))
    }

    async fn many(&self, adapter: &Adapter<'_>, members: &[Listed]) -> Result<Plan> {
        // Each guest is in here by its id, also if the task gives its name.
        let mut listed = Vec::new();
        for (index, entry) in members.iter().enumerate() {
            let (kind, member) = entry.member();
            // One that is done is not looked at again in every later round.
            let key = format!("member {index}");
            if !adapter.has_noted(&key) {
                let plan = self.plan_member(adapter, kind, member, self.state).await;
                let path = ["members", &index.to_string()];
                let report = match plan.map_err(|error| blame_member(error, &path))? {
                    Plan::Converged(report) => report,
                    plan => return Ok(plan),
                };
                let id = report
                    .vmid()
                    .map_or(member.to_owned(), |vmid| vmid.to_string());
                adapter.observer.pin(&key, || Ok(id.into()))?;
            }
            if let Some(Json::String(id)) = adapter.observer.pinned(&key) {
                listed.push((kind, id));
            }
        }

        let mut held = Vec::new();
        for vmid in adapter.pve.pool_guests(&self.poolid).await? {
            held.push((MemberType::Vm, vmid.to_string()));
        }
        for storage in adapter.pve.pool_storages(&self.poolid).await? {
            held.push((MemberType::Storage, storage));
        }
        let mut staying = Vec::new();
        for entry in held {
            let (kind, id) = &entry;
            if self.exclusive && !listed.contains(&entry) {
                let removal = self.plan_member(adapter, *kind, id, Presence::Absent).await;
                match removal.map_err(|error| blame_member(error, &["exclusive"]))? {
                    Plan::Converged(_) => continue,
                    plan => return Ok(plan),
                }
            }
            staying.push(match kind {
                MemberType::Vm => json!({ "vm": id }),
                MemberType::Storage => json!({ "storage": id }),
            });
        }
        Ok(Report::new().with("members", staying).into())
    }
}

impl Module for PoolMember {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let is_single = self.member.is_some();
        let members = self.members.as_deref().unwrap_or_default();
        let is_ambiguous = |entry: &Listed| entry.vm.is_some() == entry.storage.is_some();
        refuse_arguments([
            (
                is_single == self.members.is_some(),
                "members",
                "give one of `member` and `members`",
            ),
            (
                !is_single && self.kind == MemberType::Storage,
                "type",
                "`type` goes with `member`",
            ),
            (
                members.iter().any(is_ambiguous),
                "members",
                "each of `members` is a `vm` or a `storage`",
            ),
            (
                self.exclusive && (is_single || self.state == Presence::Absent),
                "exclusive",
                "`exclusive` goes with `members` and `state: present`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::open(&self.api, observer)?;
        let pool = self.poolid.as_str();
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
