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

impl SnapshotEffect {
    /// The snapshot holds the settings that are in effect, so none that is pending. It leaves out the description, the
    /// lock and the unused disks (pve-guest-common, `__snapshot_copy_config` in AbstractConfig.pm).
    pub fn take(guest: &Guest, snapshot: Snapshot) -> Self {
        let mut config = guest.config.clone();
        for (key, in_effect) in &guest.pending {
            match in_effect {
                Some(value) => config.insert(key.clone(), value.clone()),
                None => config.shift_remove(key),
            };
        }
        config.retain(|key, _| {
            !matches!(key.as_str(), "description" | "lock" | "parent") && !key.starts_with("unused")
        });
        config.sort_keys();
        let snapshot = Snapshot {
            parent: guest.get("parent").map(str::to_owned),
            ..snapshot
        };
        Self::Take { snapshot, config }
    }
}

impl Guest {
    /// The guest with its config's `parent` changed. Taking a snapshot, or rolling back to one, makes that the parent,
    /// and removing the parent puts the parent's own in its place (pve-guest-common, AbstractConfig.pm).
    pub fn descending_from(&self, snapshot: Option<&str>) -> Self {
        let mut after = self.clone();
        match snapshot {
            Some(name) => after.config.insert("parent".into(), name.into()),
            None => after.config.shift_remove("parent"),
        };
        after.config.sort_keys();
        after
    }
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
                if let Some(position) = snapshots.iter().position(|other| other.name == *name) {
                    let removed = snapshots.remove(position);
                    for other in snapshots {
                        if other.parent.as_ref() == Some(name) {
                            other.parent = removed.parent.clone();
                        }
                    }
                }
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

/// The guest's config as one of its snapshots holds it. The snapshot must exist.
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
        let Some(path) = guest.origin_path(&format!("/snapshot/{}/config", segment(name))) else {
            return Ok(IndexMap::new());
        };
        let about_snapshot = ["snaptime", "description", "digest", "vmstate", "parent"];
        Ok(config_without(&pve.get(&path).await?, &about_snapshot))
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

/// The config that a clone of a snapshot starts from, with the snapshot's notes as its description. `None` if there
/// is no such snapshot. Many clones share one source, so it is read once in a run.
pub struct SnapshotToClone<'a>(pub &'a Guest, pub &'a str);

impl fmt::Display for SnapshotToClone<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SnapshotConfig(self.0, self.1).fmt(f)
    }
}

impl Resource for SnapshotToClone<'_> {
    type Value = Option<IndexMap<String, String>>;

    fn scopes(&self) -> Vec<Scope> {
        vec![Scope::snapshots(self.0.vmid)]
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Self::Value> {
        let Self(guest, name) = self;
        let Some(path) = guest
            .origin_path("/config")
            .filter(|_| !guest.is_foreseen())
        else {
            return Ok(None);
        };
        match pve.shared(&path, &[("snapshot", name)]).await {
            Ok(reply) => Ok(Some(config_without(&reply, &["digest"]))),
            Err(error) if error.pve_said("does not exist") => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn replaced_by(&self, effect: &Effect, _: &Pve<'_>) -> Result<Option<Self::Value>> {
        Ok(match effect {
            Effect::Snapshot(_, SnapshotEffect::Take { snapshot, config })
                if snapshot.name == self.1 =>
            {
                let mut config = config.clone();
                describe(&mut config, &snapshot.description);
                Some(Some(config))
            }
            Effect::Snapshot(_, SnapshotEffect::Remove { name }) if name == self.1 => Some(None),
            Effect::CreateGuest(_)
            | Effect::DestroyGuest(_)
            | Effect::Snapshot(_, SnapshotEffect::RemoveAll) => Some(None),
            _ => None,
        })
    }

    fn apply(&self, config: &mut Self::Value, effect: &Effect) -> Result<(), NotModelled> {
        match (effect, config) {
            (Effect::Snapshot(_, SnapshotEffect::Describe { name, description }), Some(config))
                if name == self.1 =>
            {
                describe(config, description);
            }
            // The others that come this far are about other snapshots.
            (Effect::Snapshot(..), _) => {}
            _ => return Err(NotModelled),
        }
        Ok(())
    }
}

fn describe(config: &mut IndexMap<String, String>, description: &str) {
    if description.is_empty() {
        config.shift_remove("description");
    } else {
        config.insert("description".into(), description.into());
    }
}

fn config_without(reply: &Json, left_out: &[&str]) -> IndexMap<String, String> {
    let mut config = IndexMap::new();
    for (key, value) in reply.as_object().into_iter().flatten() {
        if !left_out.contains(&key.as_str())
            && let Some(value) = text(value)
        {
            config.insert(key.clone(), value);
        }
    }
    config.sort_keys();
    config
}

impl Pve<'_> {
    /// Oldest first.
    pub async fn snapshot_names(&self, guest: &Guest) -> Result<Vec<String>> {
        let snapshots = self.read(Snapshots(guest)).await?;
        Ok(snapshots
            .into_iter()
            .map(|snapshot| snapshot.name)
            .collect())
    }

    /// Whether `volume` is one of the disks in the snapshot.
    pub async fn snapshot_holds(
        &self,
        guest: &Guest,
        snapshot: &str,
        volume: &str,
    ) -> Result<bool> {
        let config = self.read(SnapshotConfig(guest, snapshot)).await?;
        Ok(config
            .values()
            .any(|value| value.split(',').next() == Some(volume)))
    }

    /// The name of a snapshot that needs `volume`, if there is one.
    pub async fn snapshot_holding(&self, guest: &Guest, volume: &str) -> Result<Option<String>> {
        for name in self.snapshot_names(guest).await? {
            if self.snapshot_holds(guest, &name, volume).await? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}
