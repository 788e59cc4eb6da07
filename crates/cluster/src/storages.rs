//! Storages: their definitions, and how each node sees them.

use std::collections::BTreeSet;

use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, flag, number};
use serde_json::json;

use crate::catalog::{choices, entries, named};
use crate::objects::{Freshness, ObjectChange, ObjectList, field, items};
use crate::{Effect, Error, Json, Pve, Result, Scope};

/// The storages' definitions.
pub const STORAGES: ObjectList = ObjectList::new("/storage", "storage");

/// Storage types that every node sees the same data of (pve-storage, `@SHARED_STORAGE` in `Plugin.pm`).
pub const SHARED_TYPES: &[&str] = &[
    "iscsi",
    "nfs",
    "cifs",
    "glusterfs",
    "rbd",
    "cephfs",
    "iscsidirect",
    "zfs",
    "drbd",
    "pbs",
];

/// A storage as one node sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Storage {
    pub id: String,
    pub node: NodeName,
    /// PVE's `type`: `dir`, `lvmthin`, `rbd` and so on.
    pub kind: String,
    pub content: Vec<String>,
    pub shared: bool,
    pub available_bytes: Option<u64>,
}

/// A storage on every node.
#[derive(Debug, Default)]
pub struct Copies {
    pub found: Vec<Storage>,
    /// Why each node that may have a copy is not among them.
    gaps: Vec<String>,
}

impl From<Storage> for Copies {
    fn from(only: Storage) -> Self {
        Self {
            found: vec![only],
            gaps: Vec::new(),
        }
    }
}

impl Copies {
    /// For a task that brings `what` to every node.
    pub fn warnings(&self, what: &str) -> Vec<String> {
        self.gaps
            .iter()
            .map(|why| format!("{why}, so that node is left out for {what}"))
            .collect()
    }
}

/// Storage types that hold plain files.
const FILE_TYPES: &[&str] = &["dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"];

impl Storage {
    fn read(node: &NodeName, entry: &Json) -> Self {
        let mut content = items(entry, "content");
        content.sort();
        Self {
            id: field(entry, "storage"),
            node: node.clone(),
            kind: field(entry, "type"),
            content,
            shared: entry.get("shared").is_some_and(flag),
            available_bytes: entry.get("avail").and_then(number),
        }
    }

    /// Names the physical storage: one id is a different one on each node, unless it is shared.
    pub fn place(&self) -> String {
        if self.shared {
            self.id.clone()
        } else {
            format!("{} on {}", self.id, self.node)
        }
    }

    /// The storage's path in access control lists.
    pub fn acl(&self) -> String {
        format!("/storage/{}", self.id)
    }

    fn holds(&self, content: &str) -> Result<()> {
        if self.content.iter().any(|held| held == content) {
            return Ok(());
        }
        let Self { id, kind, .. } = self;
        let is_possible =
            matches!(content, "images" | "rootdir") || FILE_TYPES.contains(&kind.as_str());
        let help = if is_possible {
            let mut all = self.content.clone();
            all.push(content.to_owned());
            format!("on a node, run: pvesm set {id} --content {}", all.join(","))
        } else {
            let others = FILE_TYPES.join(", ");
            format!("a storage of type {kind} holds no files; use one of type {others}")
        };
        let message = format!("storage `{id}` does not have the content type `{content}`");
        Err(Error::setup(message).about(id).help(help))
    }

    /// The storage `id` among a node's rows, if it is usable and takes `content`.
    fn pick(node: &NodeName, rows: &[Json], id: &str, content: Option<&str>) -> Result<Self> {
        let refusal =
            |message: String, help: String| Err(Error::setup(message).about(id).help(help));
        let Some(row) = named(rows, "storage", id) else {
            let others = choices(id, "its storages", rows, "storage");
            return refusal(
                format!("node {node} has no storage `{id}`, or this login may not see it"),
                format!("{others}; seeing one takes Datastore.Audit on /storage/{id}"),
            );
        };
        if !is(row, "enabled") {
            return refusal(
                format!("storage `{id}` is disabled on node {node}"),
                "enable it, or add the node to it, under Datacenter > Storage".to_owned(),
            );
        }
        if !is(row, "active") {
            return refusal(
                format!("storage `{id}` is not active on node {node}"),
                format!("`pvesm status --storage {id}` on {node} shows why"),
            );
        }
        let storage = Self::read(node, row);
        if let Some(content) = content {
            storage.holds(content)?;
        }
        Ok(storage)
    }
}

/// Whether a storage's row has this flag, or does not say.
fn is(entry: &Json, key: &str) -> bool {
    entry.get(key).is_none_or(flag)
}

/// The row that a node lists for a storage with this definition. `before` is its row before a plan changed that.
fn row_on(node: &NodeName, definition: &Json, before: Option<&Json>) -> Json {
    let kind = field(definition, "type");
    let nodes = items(definition, "nodes");
    let is_here = nodes.is_empty() || nodes.iter().any(|name| name == node.as_str());
    let enabled = is_here && !flag(&definition["disable"]);
    let was_failing = before.is_some_and(|row| is(row, "enabled") && !is(row, "active"));
    // PVE gives 0 for a storage that it has not looked at.
    let available = before
        .and_then(|row| number(&row["avail"]))
        .filter(|bytes| *bytes != 0);
    json!({
        "storage": field(definition, "storage"),
        "shared": SHARED_TYPES.contains(&kind.as_str()) || flag(&definition["shared"]),
        "type": kind,
        "content": field(definition, "content"),
        "enabled": enabled,
        "active": enabled && !was_failing,
        "avail": available,
    })
}

impl Pve<'_> {
    /// The storages that a node lists. The rows within `scope` follow their definitions, as a plan has them by now.
    pub(crate) async fn storage_rows(
        &self,
        node: &NodeName,
        scope: Scope,
        freshness: Freshness,
    ) -> Result<Vec<Json>> {
        let what = format!("the storages of node {node}");
        self.depends_on(&scope, &what);
        let reply = self
            .shared_if(freshness, &format!("/nodes/{node}/storage"), &[])
            .await?;
        let mut rows = entries("storages", &reply)?.to_vec();
        let mut changed = BTreeSet::new();
        for (_, effect) in self.effects_within(&[scope]) {
            let Effect::Object(effect) = effect else {
                return Err(self.not_modelled(&what));
            };
            if !matches!(effect.change, ObjectChange::Update(_)) {
                rows.retain(|row| row["storage"] != effect.object.id);
            }
            changed.insert(effect.object.id.clone());
        }
        for id in changed {
            let position = rows.iter().position(|row| row["storage"] == id);
            let before = position.map(|position| rows.remove(position));
            if let Some(definition) = self.cached_object(STORAGES, &id).await? {
                rows.push(row_on(node, &definition, before.as_ref()));
            }
        }
        Ok(rows)
    }

    /// A storage that is usable on `node` and, if `content` is given, takes that content type.
    pub async fn storage(
        &self,
        node: &NodeName,
        id: &str,
        content: Option<&str>,
    ) -> Result<Storage> {
        let scope = STORAGES.object(id).scope();
        let rows = self
            .storage_rows(node, scope.clone(), Freshness::Cached)
            .await?;
        if let Ok(storage) = Storage::pick(node, &rows, id, content) {
            return Ok(storage);
        }
        let rows = self.storage_rows(node, scope, Freshness::Current).await?;
        Storage::pick(node, &rows, id, content)
    }

    /// The storages that are usable on `node`.
    pub async fn storages(&self, node: &NodeName) -> Result<Vec<Storage>> {
        let rows = self
            .storage_rows(node, STORAGES.scope(), Freshness::Cached)
            .await?;
        let usable = rows
            .iter()
            .filter(|row| is(row, "enabled") && is(row, "active"));
        Ok(usable.map(|row| Storage::read(node, row)).collect())
    }

    /// Each physical copy of the storage `id`: one if it is shared, else that of each node that can use it now.
    pub async fn storage_copies(&self, id: &str, content: &str) -> Result<Copies> {
        let mut copies = Copies::default();
        let mut first_problem = None;
        for node in self.nodes().await? {
            if !node.online {
                copies.gaps.push(format!("node {} is offline", node.name));
                continue;
            }
            match self.storage(&node.name, id, Some(content)).await {
                Ok(storage) if storage.shared => return Ok(storage.into()),
                Ok(storage) => copies.found.push(storage),
                Err(error) if error.pve().is_some() => return Err(error),
                Err(error) => {
                    let scope = STORAGES.object(id).scope();
                    let rows = self
                        .storage_rows(&node.name, scope, Freshness::Cached)
                        .await?;
                    if named(&rows, "storage", id).is_some_and(|row| is(row, "enabled")) {
                        copies.gaps.push(error.message().to_owned());
                    }
                    first_problem.get_or_insert(error);
                }
            }
        }
        if copies.found.is_empty() {
            let all_offline = || Error::unreachable("no node of the cluster is online");
            return Err(first_problem.unwrap_or_else(all_offline));
        }
        Ok(copies)
    }

    /// The directory on the node in which a file storage keeps `content`; `default` is PVE's name for it.
    pub async fn storage_directory(
        &self,
        storage: &Storage,
        content: &str,
        default: &str,
    ) -> Result<String> {
        let id = &storage.id;
        let definition = match self.cached_object(STORAGES, id).await? {
            Some(definition) => definition,
            None => self.object(STORAGES, id).await?.unwrap_or_default(),
        };
        let path = field(&definition, "path");
        if !path.starts_with('/') {
            let message = format!("PVE gives no directory for storage `{id}`");
            return Err(Error::setup(message).about(id));
        }
        let mut directory = default.to_owned();
        // PVE takes this setting as text, and gives it back as a map (pve-storage, `decode_value`).
        if let Some(overrides) = definition.get("content-dirs")
            && let Some(own) = Props::from_json("content-dirs", overrides)?.get(content)
        {
            directory = own.to_owned();
        }
        Ok(format!(
            "{}/{}",
            path.trim_end_matches('/'),
            directory.trim_matches('/')
        ))
    }
}
