//! A guest's snapshots, and the config that each holds.

use std::fmt;

use indexmap::IndexMap;
use pvbook_pve::{flag, number, segment, text};

use crate::{Effect, Error, Guest, Json, NotModelled, Pve, Resource, Result, Scope};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub name: String,
    pub description: String,
    pub time: u64,
    pub parent: Option<String>,
    pub with_memory: bool,
    /// PVE's `snapstate`: it is being taken or removed, or that was interrupted.
    pub unfinished: Option<String>,
}

#[derive(Debug, Clone)]
pub enum SnapshotEffect {
    Take {
        snapshot: Snapshot,
        config: IndexMap<String, String>,
    },
    Describe {
        name: String,
        description: String,
    },
    Remove {
        name: String,
    },
    /// A restore over the guest drops them all.
    RemoveAll,
}

/// A guest's snapshots, oldest first. The config's `parent` is no guide to them: a guest can have snapshots and
/// descend from none.
pub struct Snapshots<'a>(pub &'a Guest);

impl fmt::Display for Snapshots<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the snapshots of {}", self.0)
    }
}

impl Resource for Snapshots<'_> {
    type Value = Vec<Snapshot>;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::snapshots(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Snapshot>> {
        let guest = self.0;
        let path = guest.origin_path("/snapshot");
        let Some(path) = path.filter(|_| !guest.is_foreseen()) else {
            return Ok(Vec::new());
        };
        let reply = pve.get(&path).await?;
        let Some(rows) = reply.as_array() else {
            let problem = format!("PVE's snapshots of {guest} are not a list");
            return Err(Error::odd_reply(problem, &reply));
        };
        Ok(oldest_first(rows.iter().filter_map(parse).collect()))
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Vec<Snapshot>>> {
        Ok(match effect {
            Effect::CreateGuest(_)
            | Effect::DestroyGuest(_)
            | Effect::Snapshot(_, SnapshotEffect::RemoveAll) => Some(Vec::new()),
            _ => None,
        })
    }

    fn apply(&self, snapshots: &mut Vec<Snapshot>, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Snapshot(_, SnapshotEffect::Take { snapshot, .. }) => {
                snapshots.push(snapshot.clone());
            }
            Effect::Snapshot(_, SnapshotEffect::Describe { name, description }) => {
                for snapshot in snapshots.iter_mut().filter(|other| other.name == *name) {
                    snapshot.description = description.clone();
                }
            }
            Effect::Snapshot(_, SnapshotEffect::Remove { name }) => {
                snapshots.retain(|snapshot| snapshot.name != *name);
            }
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

/// PVE lists the guest's present state as a row named `current`, which is no snapshot.
fn parse(row: &Json) -> Option<Snapshot> {
    let field = |key| row.get(key).and_then(text);
    Some(Snapshot {
        name: field("name").filter(|name| name != "current")?,
        description: field("description").unwrap_or_default().trim().to_owned(),
        time: row.get("snaptime").and_then(number).unwrap_or_default(),
        parent: field("parent"),
        with_memory: row.get("vmstate").is_some_and(flag),
        unfinished: field("snapstate"),
    })
}

/// Times are whole seconds, so within one second a child is the newer.
fn oldest_first(all: Vec<Snapshot>) -> Vec<Snapshot> {
    let parent = |child: &&Snapshot| {
        all.iter()
            .find(|other| Some(&other.name) == child.parent.as_ref())
    };
    let depth = |snapshot: &Snapshot| {
        let ancestors = std::iter::successors(parent(&snapshot), parent);
        ancestors.take(all.len()).count()
    };
    let mut sorted = all.clone();
    sorted.sort_by_cached_key(|snapshot| (snapshot.time, depth(snapshot), snapshot.name.clone()));
    sorted
}

/// The guest's config as one of its snapshots holds it.
pub struct SnapshotConfig<'a>(pub &'a Guest, pub &'a str);

impl fmt::Display for SnapshotConfig<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "snapshot {} of {}", self.1, self.0)
    }
}

impl Resource for SnapshotConfig<'_> {
    type Value = IndexMap<String, String>;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::snapshots(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let Self(guest, name) = self;
        let mut config = IndexMap::new();
        let Some(path) = guest.origin_path(&format!("/snapshot/{}/config", segment(name))) else {
            return Ok(config);
        };
        let reply = pve.get(&path).await?;
        for (key, value) in reply.as_object().into_iter().flatten() {
            let is_about_snapshot = matches!(
                key.as_str(),
                "snaptime" | "description" | "digest" | "vmstate"
            );
            if !is_about_snapshot && let Some(value) = text(value) {
                config.insert(key.clone(), value);
            }
        }
        Ok(config)
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        Ok(match effect {
            Effect::Snapshot(_, SnapshotEffect::Take { snapshot, config })
                if snapshot.name == self.1 =>
            {
                Some(config.clone())
            }
            _ => None,
        })
    }

    fn apply(&self, _: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Snapshot(_, SnapshotEffect::Remove { name }) if name != self.1 => Ok(()),
            Effect::Snapshot(_, SnapshotEffect::Take { .. } | SnapshotEffect::Describe { .. }) => {
                Ok(())
            }
            _ => Err(NotModelled),
        }
    }
}
