//! `pve_pool` and `pve_pool_member`

use std::collections::BTreeSet;

use pvbook_converge::{
    Change, Diff, Error, Found, Guest, Json, Look, Module, Plan, Pve, Report, Result, Spec, Step,
};
use pvbook_pve::{Method, Request, Version, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::any_guest;
use super::fields::{field, rows, wire};
use super::object::{Kind, PLAIN, RETURNS, Seen, State};
use super::storage::STORAGE;
use crate::guest::{Naming, Ready, ready};

/// From here on pools nest, and are addressed by a parameter.
const NESTING: Version = Version::new(8, 1);

pub(super) static POOL: Kind = Kind {
    noun: "pool",
    list: "/pools",
    key: "poolid",
    sees: Some(("/pool/{id}", &["Pool.Audit"])),
    writes: Some(("/pool/{id}", &["Pool.Allocate"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static POOL_SPEC: Spec = Spec::pve::<Pool>("pve_pool")
    .returns(RETURNS)
    .example("\n- pve_pool: { name: web, comment: Web servers }\n");

/// Creates, changes or removes a resource pool.
///
/// A pool that still has members is not removed.
#[derive(Deserialize, JsonSchema)]
struct Pool {
    /// From PVE 8.1, `parent/child` nests it in an existing pool.
    #[schemars(extend("x-aliases" = ["poolid"]))]
    name: String,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: State,
}

fn check_name(name: &str) -> Result<()> {
    let level = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    (name.split('/').all(level) && name.split('/').count() <= 3).then_some(()).ok_or_else(|| {
        Error::invalid(format!("{name:?} is not a valid name for a pool"))
            .help("PVE takes letters, digits and `._-`, in at most three levels joined by `/`")
    })
}

fn request(version: Version, method: Method, pool: &str) -> Request {
    match version >= NESTING {
        true => Request::new(method, "/pools").param("poolid", pool),
        false => Request::new(method, format!("/pools/{}", segment(pool))),
    }
}

fn storages_fact(pool: &str) -> String {
    format!("storages of pool {pool}")
}

fn pool_fact(acl: &str) -> String {
    format!("pool of {acl}")
}

/// The pool's members as PVE has them now; none if the pool is only foreseen.
async fn members(pve: &Pve<'_>, pool: &str) -> Result<Vec<Json>> {
    if pve.fact(&format!("pool {pool}")).is_some() {
        return Ok(Vec::new());
    }
    let reply = match pve.version().await? >= NESTING {
        true => pve.query("/pools", &[("poolid", pool)]).await?,
        false => pve.query(&format!("/pools/{}", segment(pool)), &[]).await?,
    };
    Ok(rows("a pool's members", reply.get(0).unwrap_or(&reply).get("members").unwrap_or(&Json::Null))?
        .to_vec())
}

async fn storages(pve: &Pve<'_>, pool: &str) -> Result<BTreeSet<String>> {
    if let Some(foreseen) = pve.fact(&storages_fact(pool)) {
        return Ok(rows("storages", &foreseen)?.iter().map(wire).collect());
    }
    let members = members(pve, pool).await?;
    Ok(members.iter().filter_map(|member| member.get("storage")).map(wire).collect())
}

impl Pool {
    async fn check_empty(&self, pve: &Pve<'_>) -> Result<()> {
        let mut held: Vec<_> =
            storages(pve, &self.name).await?.iter().map(|id| format!("storage {id}")).collect();
        for vmid in
            members(pve, &self.name).await?.iter().filter_map(|member| field(member, "vmid").parse().ok())
        {
            let stays =
                pve.fact(&pool_fact(&format!("/vms/{vmid}"))).is_none_or(|pool| pool == self.name.as_str());
            // Naming a few is enough.
            if stays && held.len() < 5 && !matches!(pve.guest(vmid).await, Ok(Found::Absent)) {
                held.push(format!("guest {vmid}"));
            }
        }
        held.is_empty().then_some(()).ok_or_else(|| {
            Error::failed(format!("pool {} is not empty: it has {}", self.name, held.join(", ")))
                .help("take them out first, with `pve_pool_member` and `state: absent`")
        })
    }
}

impl Module for Pool {
    type Seen = Seen;

    fn check(&self) -> Result<()> {
        check_name(&self.name)
    }

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let pve = look.pve()?;
        let version = pve.version().await?;
        let mut object = POOL.object(&self.name, self.state, json!({ "comment": self.comment }));
        object.update = request(version, Method::Put, &self.name);
        object.delete = request(version, Method::Delete, &self.name);
        let mut seen = object.observe(look).await?;
        if seen.creates() {
            match self.name.rsplit_once('/') {
                Some(_) if version < NESTING => {
                    return Err(Error::setup(format!(
                        "pools nest from PVE {NESTING}, and this is {version}"
                    )));
                }
                Some((parent, _)) => POOL.must_exist(&pve, parent).await?,
                None => {}
            }
            seen.predicts(format!("pool {}", self.name), true);
        } else if seen.removes() {
            self.check_empty(&pve).await?;
        }
        Ok(seen)
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        seen.plan()
    }
}

pub(super) static MEMBER_SPEC: Spec = Spec::pve::<Member>("pve_pool_member")
    .returns(&[("pool", "The pool."), ("vmid", "The guest's id, if the member is a guest.")])
    .example("\n- pve_pool_member: { pool: web }\n- pve_pool_member: { pool: web, storage: ceph }\n");

/// Puts a VM, a container or a storage into a pool, or takes it out.
///
/// Without `storage`, the member is the host's guest.
#[derive(Deserialize, JsonSchema)]
struct Member {
    /// The pool, which must exist.
    pool: String,
    #[serde(flatten)]
    guest: Naming,
    /// The member is this storage.
    storage: Option<String>,
    /// Take the guest from another pool. That changes who has rights on it, so by default it is refused.
    #[serde(default, rename = "move")]
    may_move: bool,
    /// Whether it should be a member.
    #[serde(default)]
    state: State,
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
    type Seen = Ready<(Version, Membership)>;

    fn check(&self) -> Result<()> {
        let Naming { vmid, name, node } = &self.guest;
        if self.storage.is_some() && (vmid.is_some() || name.is_some() || node.is_some() || self.may_move) {
            return Err(Error::invalid("`storage` goes with none of `vmid`, `name`, `node` and `move`"));
        }
        check_name(&self.pool)
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let pve = look.pve()?;
        let version = pve.version().await?;
        if POOL.object(&self.pool, State::Present, Json::Null).observe(look).await?.creates() {
            if self.state == State::Present {
                POOL.must_exist(&pve, &self.pool).await?;
            }
            return Ok(Ready::Now((version, Membership::Void)));
        }
        if let Some(storage) = &self.storage {
            if self.state == State::Present {
                STORAGE.must_exist(&pve, storage).await?;
            }
            return Ok(Ready::Now((
                version,
                Membership::Storage(storage.clone(), storages(&pve, &self.pool).await?),
            )));
        }
        let guest = match ready!(any_guest(&self.guest, look).await?) {
            (_, Some(guest)) => guest,
            (search, None) if self.state == State::Present => return Err(search.absent()),
            _ => return Ok(Ready::Now((version, Membership::Void))),
        };
        let pool = match pve.fact(&pool_fact(&guest.acl())) {
            None if !guest.is_foreseen() => {
                let guests = pve.shared_now("/cluster/resources", &[("type", "vm")]).await?;
                let id = guest.vmid.to_string();
                rows("guests", &guests)?
                    .iter()
                    .find(|row| field(row, "vmid") == id)
                    .map(|row| field(row, "pool"))
            }
            foreseen => foreseen.as_ref().map(wire),
        };
        Ok(Ready::Now((version, Membership::Guest(Box::new(guest), pool.filter(|pool| !pool.is_empty())))))
    }

    fn plan(&self, seen: Self::Seen) -> Result<Plan> {
        seen.plan(|(version, membership)| {
            let wanted = self.state == State::Present;
            let write = |pool: &str, what: &str, joins: bool, params: &[(&str, String)]| {
                let put = params
                    .iter()
                    .fold(request(version, Method::Put, pool), |put, (key, value)| put.param(*key, value));
                let step = match joins {
                    true => Step::api(format!("add {what} to pool {pool}"), put),
                    false => Step::api(format!("take {what} out of pool {pool}"), put.param("delete", 1)),
                };
                step.requires(format!("/pool/{pool}"), "Pool.Allocate").raced_if("a pool member")
            };
            let (report, step, diff) = match membership {
                Membership::Void => return Ok(Report::new().with("pool", self.pool.as_str()).into()),
                Membership::Storage(id, mut all) => {
                    let (report, before) =
                        (Report::new().with("pool", self.pool.as_str()), wire(&json!(all)));
                    if !(if wanted { all.insert(id.clone()) } else { all.remove(&id) }) {
                        return Ok(report.into());
                    }
                    let step =
                        write(&self.pool, &format!("storage {id}"), wanted, &[("storage", id.clone())])
                            .exclusive(storages_fact(&self.pool))
                            .requires_any(
                                format!("/storage/{id}"),
                                &["Datastore.Allocate", "Permissions.Modify"],
                            )
                            .predicts_fact(storages_fact(&self.pool), json!(all));
                    (
                        report,
                        step,
                        Diff::value(storages_fact(&self.pool), Some(before), Some(wire(&json!(all)))),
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
                        .on_guest(guest.vmid)
                        .requires_any(guest.acl(), &["VM.Allocate", "Permissions.Modify"])
                        .predicts_fact(pool_fact(&guest.acl()), after.clone());
                    (report, step, Diff::value("pool", current.clone(), after))
                }
            };
            Ok(Change::new(report).step(step).diff(diff).into())
        })
    }
}
