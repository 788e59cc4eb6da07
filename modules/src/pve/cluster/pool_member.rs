//! `pve_pool_member`

use std::collections::BTreeSet;

use pvbook_converge::{
    Change, Diff, Error, Guest, Json, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_pve::{Method, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::any_guest;
use super::fields::{field, rows, wire};
use super::pool::{Members, NESTING, POOL, check_name, pool_fact, request, storages_fact};
use super::storage::STORAGE;
use crate::arguments::Presence;
use crate::pve::guest::common::GuestSelector;

pub(super) static SPEC: Spec = Spec::pve::<Member>("pve_pool_member")
    .returns(&[
        ("pool", "The pool."),
        ("vmid", "The guest's id, if the member is a guest."),
    ])
    .example(
        "\n- pve_pool_member: { pool: web }\n- pve_pool_member: { pool: web, storage: ceph }\n",
    );

/// Puts a VM, a container or a storage into a pool, or takes it out.
///
/// Without `storage`, the member is the host's guest.
#[derive(Deserialize, JsonSchema)]
struct Member {
    /// The pool, which must exist.
    pool: String,
    #[serde(flatten)]
    guest: GuestSelector,
    /// The member is this storage.
    storage: Option<String>,
    /// Take the guest from another pool. That changes who has rights on it, so by default it is refused.
    #[serde(default, rename = "move")]
    may_move: bool,
    /// Whether it should be a member.
    #[serde(default)]
    state: Presence,
}

enum Membership {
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
            ));
        }
        check_name(&self.pool)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        if POOL
            .object(&self.pool, Presence::Present, Json::Null)
            .observe(observer)
            .await?
            .creates()
        {
            if self.state == Presence::Present {
                POOL.must_exist(&pve, &self.pool).await?;
            }
            return Ok((version, Membership::Void));
        }
        if let Some(storage) = &self.storage {
            if self.state == Presence::Present {
                STORAGE.must_exist(&pve, storage).await?;
            }
            return Ok((
                version,
                Membership::Storage(
                    storage.clone(),
                    Members::of(&pve, &self.pool).await?.storages,
                ),
            ));
        }
        let guest = match any_guest(&self.guest, observer).await? {
            (_, Some(guest)) => guest,
            (search, None) if self.state == Presence::Present => return Err(search.absent()),
            _ => return Ok((version, Membership::Void)),
        };
        let pool = match pve.fact(&pool_fact(&guest.acl())) {
            None if !guest.is_foreseen() => {
                let guests = pve
                    .shared_now("/cluster/resources", &[("type", "vm")])
                    .await?;
                let id = guest.vmid.to_string();
                rows("guests", &guests)?
                    .iter()
                    .find(|row| field(row, "vmid") == id)
                    .map(|row| field(row, "pool"))
            }
            foreseen => foreseen.as_ref().map(wire),
        };
        Ok((
            version,
            Membership::Guest(Box::new(guest), pool.filter(|pool| !pool.is_empty())),
        ))
    }

    fn plan(&self, (version, membership): Self::Observed) -> Result<Plan> {
        let wanted = self.state == Presence::Present;
        let write = |pool: &str, what: &str, joins: bool, params: &[(&str, String)]| {
            let put = params
                .iter()
                .fold(request(version, Method::Put, pool), |put, (key, value)| {
                    put.param(*key, value)
                });
            let step = match joins {
                true => Step::api_without_effect(format!("add {what} to pool {pool}"), put),
                false => Step::api_without_effect(
                    format!("take {what} out of pool {pool}"),
                    put.param("delete", 1),
                ),
            };
            step.requires(format!("/pool/{pool}"), "Pool.Allocate")
                .raced_if("a pool member")
                .wait_before_resending()
        };
        let (report, step, diff) = match membership {
            Membership::Void => {
                return Ok(Report::new().with("pool", self.pool.as_str()).into());
            }
            Membership::Storage(id, mut all) => {
                let (report, before) = (
                    Report::new().with("pool", self.pool.as_str()),
                    wire(&json!(all)),
                );
                if !(if wanted {
                    all.insert(id.clone())
                } else {
                    all.remove(&id)
                }) {
                    return Ok(report.into());
                }
                let step = write(
                    &self.pool,
                    &format!("storage {id}"),
                    wanted,
                    &[("storage", id.clone())],
                )
                .exclusive(storages_fact(&self.pool))
                .requires_any(
                    format!("/storage/{id}"),
                    &["Datastore.Allocate", "Permissions.Modify"],
                )
                .predicts_fact(storages_fact(&self.pool), json!(all));
                (
                    report,
                    step,
                    Diff::value(
                        storages_fact(&self.pool),
                        Some(before),
                        Some(wire(&json!(all))),
                    ),
                )
            }
            Membership::Guest(guest, current) => {
                let report = Report::about(guest.subject()).with("pool", self.pool.as_str());
                if (current.as_ref() == Some(&self.pool)) == wanted {
                    return Ok(report.into());
                }
                let mut params = vec![("vms", guest.vmid.to_string())];
                let (pool, joins) = match current.as_ref().filter(|_| wanted) {
                    Some(other) if !self.may_move => {
                        return Err(Error::failed(format!("{guest} is in pool {other}"))
                            .help("`move: true` takes it from there"));
                    }
                    Some(other) if version < NESTING => (other, false),
                    other => {
                        params.extend(other.map(|_| ("allow-move", "1".to_owned())));
                        (&self.pool, wanted)
                    }
                };
                let after = joins.then(|| pool.clone());
                let step = write(pool, &guest.to_string(), joins, &params)
                    .on_guest_despite_lock(guest.vmid)
                    .requires_any(guest.acl(), &["VM.Allocate", "Permissions.Modify"])
                    .predicts_fact(pool_fact(&guest.acl()), after.clone());
                (report, step, Diff::value("pool", current.clone(), after))
            }
        };
        Ok(Change::new(report).step(step).diff(diff).into())
    }
}
