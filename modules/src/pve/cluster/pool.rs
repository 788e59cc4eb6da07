//! `pve_pool`

use std::collections::BTreeSet;

use pvbook_converge::{Error, Found, Json, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::{Method, Request, Version, Vmid, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{field, rows, wire};
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

/// From here on pools nest, and are addressed by a parameter.
pub(super) const NESTING: Version = Version::new(8, 1);

pub(super) static POOL: Kind = Kind {
    noun: "pool",
    list: "/pools",
    key: "poolid",
    sees: Some(("/pool/{id}", &["Pool.Audit"])),
    writes: Some(("/pool/{id}", &["Pool.Allocate"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Pool>("pve_pool")
    .returns(RETURNS)
    .example("\n- pve_pool: { name: web, comment: Web servers }\n");

/// Creates, changes or removes a resource pool.
///
/// A pool that still has members, or that a backup job selects, is not removed.
#[derive(Deserialize, JsonSchema)]
struct Pool {
    /// From PVE 8.1, `parent/child` nests it in an existing pool.
    #[schemars(extend("x-aliases" = ["poolid"]))]
    name: String,
    /// A note.
    comment: Option<String>,
    /// Remove it even though a backup job selects it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let level = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    (name.split('/').all(level) && name.split('/').count() <= 3)
        .then_some(())
        .ok_or_else(|| {
            Error::invalid(format!("{name:?} is not a valid name for a pool"))
                .help("PVE takes letters, digits and `._-`, in at most three levels joined by `/`")
        })
}

pub(super) fn request(version: Version, method: Method, pool: &str) -> Request {
    match version >= NESTING {
        true => Request::new(method, "/pools").param("poolid", pool),
        false => Request::new(method, format!("/pools/{}", segment(pool))),
    }
}

pub(super) fn storages_fact(pool: &str) -> String {
    format!("storages of pool {pool}")
}

pub(super) fn pool_fact(acl: &str) -> String {
    format!("pool of {acl}")
}

/// What a pool holds.
pub(crate) struct Members {
    pub guests: BTreeSet<Vmid>,
    pub storages: BTreeSet<String>,
}

impl Members {
    /// A forecast knows of the guests that leave, and not of those that join.
    pub async fn of(pve: &Pve<'_>, pool: &str) -> Result<Self> {
        let reply = if pve.fact(&format!("pool {pool}")).is_some() {
            json!({ "members": [] })
        } else if pve.version().await? >= NESTING {
            pve.query("/pools", &[("poolid", pool)]).await?
        } else {
            pve.query(&format!("/pools/{}", segment(pool)), &[]).await?
        };
        let listed = rows(
            "a pool's members",
            reply
                .get(0)
                .unwrap_or(&reply)
                .get("members")
                .unwrap_or(&Json::Null),
        )?;
        let stays = |vmid: &Vmid| {
            pve.fact(&pool_fact(&format!("/vms/{vmid}")))
                .is_none_or(|now| now == pool)
        };
        let mut storages: BTreeSet<_> = match pve.fact(&storages_fact(pool)) {
            Some(foreseen) => rows("storages", &foreseen)?.iter().map(wire).collect(),
            None => listed
                .iter()
                .filter_map(|member| member.get("storage"))
                .map(wire)
                .collect(),
        };
        if let Some(Json::Array(defined)) = pve.fact("/storage") {
            storages.retain(|id| {
                defined
                    .iter()
                    .any(|storage| field(storage, "storage") == *id)
            });
        }
        let guests = listed
            .iter()
            .filter_map(|member| field(member, "vmid").parse().ok());
        Ok(Self {
            guests: guests.filter(stays).collect(),
            storages,
        })
    }
}

impl Pool {
    async fn check_empty(&self, pve: &Pve<'_>) -> Result<()> {
        let (pools, members) = (
            pve.shared(POOL.list, &[]).await?,
            Members::of(pve, &self.name).await?,
        );
        let pools = rows("pools", &pools)?
            .iter()
            .map(|pool| field(pool, POOL.key));
        let nested = pools
            .filter(|id| id.starts_with(&format!("{}/", self.name)))
            .map(|id| format!("pool {id}"));
        let mut held: Vec<_> = nested
            .chain(members.storages.iter().map(|id| format!("storage {id}")))
            .collect();
        for vmid in members.guests {
            // Naming a few is enough.
            if held.len() < 5 && !matches!(pve.guest(vmid).await, Ok(Found::Absent)) {
                held.push(format!("guest {vmid}"));
            }
        }
        held.is_empty().then_some(()).ok_or_else(|| {
            Error::setup(format!(
                "pool {} is not empty: it has {}",
                self.name,
                held.join(", ")
            ))
            .help("take them out first, with `pve_pool_member` and `state: absent`")
        })
    }
}

impl Module for Pool {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name(&self.name)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        let mut object = POOL
            .object(&self.name, self.state, json!({ "comment": self.comment }))
            .forced(self.force);
        object.update = request(version, Method::Put, &self.name);
        object.delete = request(version, Method::Delete, &self.name);
        let mut observed = object.observe(observer).await?;
        if observed.creates() {
            match self.name.rsplit_once('/') {
                Some(_) if version < NESTING => {
                    return Err(Error::setup(format!(
                        "pools nest from PVE {NESTING}, and this is {version}"
                    )));
                }
                Some((parent, _)) => POOL.must_exist(&pve, parent).await?,
                None => {}
            }
            observed.predicts(format!("pool {}", self.name), true);
        } else if observed.removes() {
            match self.check_empty(&pve).await {
                // It has gone since it was listed, as when an unanswered removal lands.
                Err(error) if error.pve_said("does not exist") => {}
                checked => checked?,
            }
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
