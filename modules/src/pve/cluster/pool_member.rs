//! `pve_pool_member`

use std::collections::BTreeSet;

use pvbook_cluster::pools::{NESTING, PoolEffect, request, storages_scope};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, Json, KnownArgs, Module, Observer, Plan,
    Report, Result, Scope, Spec, Step,
};
use pvbook_pve::{Method, Request, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use super::any_guest;
use super::pool::{POOL, check_name};
use super::storage::STORAGE;
use crate::arguments::Presence;
use crate::pve::guest::common::GuestSelector;

pub(super) static SPEC: Spec = Spec::pve::<Member>("pve_pool_member")
    .returns(&[
        ("pool", "The pool."),
        ("vmid", "The guest's id, if the member is a guest."),
    ])
    .may_change(may_change)
    .example(
        "\n- pve_pool_member: { pool: web }\n- pve_pool_member: { pool: web, storage: ceph }\n",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    if args.given("storage").is_none() {
        return args.guest();
    }
    match args.text("pool") {
        Some(pool) => vec![storages_scope(&pool)],
        None => vec![POOL.list.scope()],
    }
}

/// Puts a VM, a container or a storage into a pool, or takes it out.
///
/// Without `storage`, the member is the host's guest.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Member {
    /// The pool, which must exist.
    pub pool: String,
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// The member is this storage.
    pub storage: Option<String>,
    /// Take the guest from another pool. That changes who has rights on it, so by default it is refused.
    #[serde(default, rename = "move")]
    pub may_move: bool,
    /// Whether it should be a member.
    #[serde(default)]
    pub state: Presence,
}

pub(crate) enum Membership {
    /// The pool or the guest does not exist.
    Void,
    /// With the pool that it is in.
    Guest(Box<Guest>, Option<String>),
    /// With all storages of the pool.
    Storage(String, BTreeSet<String>),
}

impl Module for Member {
    type Observed = (Version, Membership);

    fn check(&self) -> Result<()> {
        let GuestSelector { vmid, name, node } = &self.guest;
        if self.storage.is_some()
            && (vmid.is_some() || name.is_some() || node.is_some() || self.may_move)
        {
            return Err(Error::invalid(
                "`storage` goes with none of `vmid`, `name`, `node` and `move`",
            )
            .at("storage"));
        }
        check_name(&self.pool).at("pool")
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        let is_wanted = self.state.wanted();
        let mut pool = POOL.object(&self.pool, Presence::Present, Json::Null);
        pool.id_argument = "pool";
        if pool.observe(observer).await?.creates() {
            if is_wanted {
                POOL.must_exist(&pve, &self.pool).await.at("pool")?;
            }
            return Ok((version, Membership::Void));
        }
        if let Some(storage) = &self.storage {
            if is_wanted {
                STORAGE.must_exist(&pve, storage).await.at("storage")?;
            }
            let storages = pve.pool_storages(&self.pool).await?;
            return Ok((version, Membership::Storage(storage.clone(), storages)));
        }
        let guest = match any_guest(&self.guest, observer).await? {
            (_, Some(guest)) => guest,
            (search, None) if is_wanted => return Err(search.absent()),
            _ => return Ok((version, Membership::Void)),
        };
        let current = pve.pool_of(guest.vmid).await?;
        Ok((version, Membership::Guest(Box::new(guest), current)))
    }

    fn plan(&self, (version, membership): Self::Observed) -> Result<Plan> {
        match membership {
            Membership::Void => Ok(Report::new().with("pool", self.pool.as_str()).into()),
            Membership::Storage(id, all) => Ok(self.plan_for_storage(version, &id, all)),
            Membership::Guest(guest, current) => self.plan_for_guest(version, &guest, current),
        }
    }
}

impl Member {
    fn plan_for_storage(&self, version: Version, id: &str, mut all: BTreeSet<String>) -> Plan {
        let report = Report::new().with("pool", self.pool.as_str());
        let joins = self.state.wanted();
        if all.contains(id) == joins {
            return report.into();
        }
        let listed = |all: &BTreeSet<String>| Vec::from_iter(all.iter().cloned()).join(",");
        let before = listed(&all);
        if joins {
            all.insert(id.to_owned());
        } else {
            all.remove(id);
        }
        let effect = PoolEffect::Storage {
            pool: self.pool.clone(),
            storage: id.to_owned(),
            is_member: joins,
        };
        let request = request(version, Method::Put, &self.pool).param("storage", id);
        let what = format!("storages of pool {}", self.pool);
        let step = step(&self.pool, &format!("storage {id}"), joins, request, effect)
            .exclusive(&what)
            .requires_any(
                format!("/storage/{id}"),
                &["Datastore.Allocate", "Permissions.Modify"],
            );
        let diff = Diff::value(what, Some(before), Some(listed(&all)));
        Change::new(report).step(step).diff(diff).into()
    }

    fn plan_for_guest(
        &self,
        version: Version,
        guest: &Guest,
        current: Option<String>,
    ) -> Result<Plan> {
        let report = Report::about(guest.subject()).with("pool", self.pool.as_str());
        let is_wanted = self.state.wanted();
        if (current.as_ref() == Some(&self.pool)) == is_wanted {
            return Ok(report.into());
        }
        let other_pool = current.as_ref().filter(|_| is_wanted);
        let (pool, joins) = match other_pool {
            Some(other) if !self.may_move => {
                let error = Error::failed(format!("{guest} is in pool {other}"));
                return Err(error.help("`move: true` takes it from there").at("pool"));
            }
            // These releases have no `allow-move`, so the guest leaves in one round and joins in the next.
            Some(other) if version < NESTING => (other, false),
            _ => (&self.pool, is_wanted),
        };
        let mut request = request(version, Method::Put, pool).param("vms", guest.vmid);
        if joins && other_pool.is_some() {
            request = request.param("allow-move", 1);
        }
        let after = joins.then(|| pool.clone());
        let effect = PoolEffect::Guest {
            vmid: guest.vmid,
            pool: after.clone(),
        };
        // A pool's members are kept in `user.cfg`, which a guest's lock does not cover.
        let step = step(pool, &guest.to_string(), joins, request, effect)
            .on_guest_despite_lock(guest.vmid)
            .requires_any(guest.acl(), &["VM.Allocate", "Permissions.Modify"]);
        let diff = Diff::value("pool", current.clone(), after);
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}

fn step(pool: &str, member: &str, joins: bool, request: Request, effect: PoolEffect) -> Step {
    let (label, request) = if joins {
        (format!("add {member} to pool {pool}"), request)
    } else {
        (
            format!("take {member} out of pool {pool}"),
            request.param("delete", 1),
        )
    };
    Step::api(label, request, Effect::Pool(effect))
        .requires(format!("/pool/{pool}"), "Pool.Allocate")
        .raced_if("a pool member")
        .wait_before_resending()
}
