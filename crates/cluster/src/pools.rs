//! Pools, and the guests and storages in them.

use std::collections::BTreeSet;
use std::fmt;

use pvbook_pve::{Method, Request, Version, Vmid, segment, text};

use crate::catalog::{choices, entries};
use crate::objects::{Freshness, ObjectChange, ObjectList, STORAGES, field};
use crate::{Effect, Error, Json, NotModelled, Pve, Resource, Result, Scope};

pub const POOLS: ObjectList = ObjectList::new("/pools", "poolid");

/// From this version on pools nest, and are addressed by a parameter and not by their path.
pub const NESTING: Version = Version::new(8, 1);

/// A request about one pool, in the form that this version of PVE takes.
pub fn request(version: Version, method: Method, pool: &str) -> Request {
    if version >= NESTING {
        Request::new(method, "/pools").param("poolid", pool)
    } else {
        Request::new(method, format!("/pools/{}", segment(pool)))
    }
}

#[derive(Debug, Clone)]
pub enum PoolEffect {
    /// The guest is in this pool from now on, and in no other.
    Guest { vmid: Vmid, pool: Option<String> },
    Storage {
        pool: String,
        storage: String,
        is_member: bool,
    },
}

impl PoolEffect {
    pub(crate) fn scopes(&self) -> Vec<Scope> {
        match self {
            Self::Guest { vmid, .. } => vec![Scope::membership(*vmid)],
            Self::Storage { pool, .. } => vec![storages_scope(pool)],
        }
    }
}

impl Effect {
    /// For a new guest, this goes after the effect that creates it.
    pub fn join_pool(vmid: Vmid, pool: &str) -> Self {
        Self::Pool(PoolEffect::Guest {
            vmid,
            pool: Some(pool.to_owned()),
        })
    }
}

/// Which storages a pool has.
pub fn storages_scope(pool: &str) -> Scope {
    POOLS.object(pool).scope().child("storages")
}

/// The pool that a guest is in, if the login may see that pool.
struct PoolOf {
    vmid: Vmid,
    /// The run's index of guests answers, which costs no request.
    from_index: bool,
}

impl fmt::Display for PoolOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pool of guest {}", self.vmid)
    }
}

impl Resource for PoolOf {
    type Value = Option<String>;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::membership(self.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<String>> {
        if self.from_index {
            return Ok(pve.listed_pool(self.vmid));
        }
        // A plan asks this of every guest that it would destroy, and the answer lists the whole cluster.
        let freshness = if pve.task.is_forecast {
            Freshness::Cached
        } else {
            Freshness::Current
        };
        let guests = pve
            .shared_if(freshness, "/cluster/resources", &[("type", "vm")])
            .await?;
        let own = entries("guests", &guests)?
            .iter()
            .find(|row| row["vmid"] == self.vmid.get());
        Ok(own.and_then(|row| text(&row["pool"])))
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        Ok(pool_after(effect).map(|(_, pool)| pool.map(str::to_owned)))
    }
}

/// The guest whose pool the effect decides, and that pool.
pub(crate) fn pool_after(effect: &Effect) -> Option<(Vmid, Option<&str>)> {
    match effect {
        Effect::Pool(PoolEffect::Guest { vmid, pool }) => Some((*vmid, pool.as_deref())),
        Effect::CreateGuest(guest) | Effect::DestroyGuest(guest) => Some((guest.vmid, None)),
        _ => None,
    }
}

/// The rows of a pool's members, each with a `vmid` or a `storage`.
async fn fetch_members(pve: &Pve<'_>, pool: &str) -> Result<Vec<Json>> {
    let reply = if pve.version().await? >= NESTING {
        pve.shared_now(POOLS.path, &[("poolid", pool)]).await?
    } else {
        let path = format!("{}/{}", POOLS.path, segment(pool));
        pve.shared_now(&path, &[]).await?
    };
    let pool = reply.get(0).unwrap_or(&reply);
    Ok(entries("a pool's members", &pool["members"])?.to_vec())
}

/// Whether the effect creates or removes the pool, which then has no members.
fn empties(effect: &Effect, pool: &str) -> bool {
    matches!(effect, Effect::Object(effect)
        if effect.is_in(POOLS)
            && effect.object.id == pool
            && !matches!(effect.change, ObjectChange::Update(_)))
}

struct PoolGuests<'a>(&'a str);

impl fmt::Display for PoolGuests<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the guests of pool {}", self.0)
    }
}

impl Resource for PoolGuests<'_> {
    type Value = BTreeSet<Vmid>;

    fn scopes(&self) -> Vec<Scope> {
        vec![POOLS.object(self.0).scope(), Scope::membership(None)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let members = fetch_members(pve, self.0).await?;
        let vmid = |member: &Json| field(member, "vmid").parse().ok();
        Ok(members.iter().filter_map(vmid).collect())
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        Ok(empties(effect, self.0).then(BTreeSet::new))
    }

    fn apply(&self, guests: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match pool_after(effect) {
            Some((vmid, pool)) if pool == Some(self.0) => guests.insert(vmid),
            Some((vmid, _)) => guests.remove(&vmid),
            None if matches!(effect, Effect::Object(_) | Effect::Pool(_)) => return Ok(()),
            None => return Err(NotModelled),
        };
        Ok(())
    }
}

struct PoolStorages<'a>(&'a str);

impl fmt::Display for PoolStorages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the storages of pool {}", self.0)
    }
}

impl Resource for PoolStorages<'_> {
    type Value = BTreeSet<String>;

    fn scopes(&self) -> Vec<Scope> {
        vec![storages_scope(self.0)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let members = fetch_members(pve, self.0).await?;
        let storage = |member: &Json| text(member.get("storage")?);
        Ok(members.iter().filter_map(storage).collect())
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        Ok(empties(effect, self.0).then(BTreeSet::new))
    }

    fn apply(&self, storages: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Pool(PoolEffect::Storage {
                storage, is_member, ..
            }) => {
                if *is_member {
                    storages.insert(storage.clone());
                } else {
                    storages.remove(storage);
                }
            }
            // A storage that is removed leaves every pool (pve-access-control, `remove_storage_access`).
            Effect::Object(effect) => {
                if let Some(storage) = effect.removed_from(STORAGES) {
                    storages.remove(storage);
                }
            }
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

impl Pve<'_> {
    /// Checks that this pool exists, if the login may list pools.
    pub async fn pool(&self, name: &str) -> Result<()> {
        if !self.may(&format!("/pool/{name}"), "Pool.Audit").await?
            || self.cached_object(POOLS, name).await?.is_some()
            || self.object(POOLS, name).await?.is_some()
        {
            return Ok(());
        }
        let pools = self.cached_objects(POOLS).await?;
        Err(Error::setup(format!("there is no pool `{name}`"))
            .about(name)
            .help(choices(name, "pools", &pools, POOLS.key)))
    }

    /// The guest's pool, if it has one that the login may see.
    pub async fn pool_of(&self, vmid: Vmid) -> Result<Option<String>> {
        let from_index = false;
        self.read(PoolOf { vmid, from_index }).await
    }

    /// As [`Pve::pool_of`], but with no request: the answer may be as old as the run.
    pub async fn indexed_pool_of(&self, vmid: Vmid) -> Result<Option<String>> {
        let from_index = true;
        self.read(PoolOf { vmid, from_index }).await
    }

    /// Whether the guest is in this pool. Only a "no" is worth a fresh look.
    pub async fn is_in_pool(&self, vmid: Vmid, pool: &str) -> Result<bool> {
        Ok(self.indexed_pool_of(vmid).await?.as_deref() == Some(pool)
            || self.pool_of(vmid).await?.as_deref() == Some(pool))
    }

    pub async fn pool_guests(&self, pool: &str) -> Result<BTreeSet<Vmid>> {
        self.read(PoolGuests(pool)).await
    }

    pub async fn pool_storages(&self, pool: &str) -> Result<BTreeSet<String>> {
        self.read(PoolStorages(pool)).await
    }
}
