//! The things that a task can name: nodes, storages and bridges. A wrong name is an error that lists the right ones.

use std::time::Duration;

use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Version, flag, number, text};

use crate::Pve;
use crate::{Error, Json, Result, closest};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: NodeName,
    pub online: bool,
    /// `None` without `Sys.Audit` on the node.
    pub free_memory_bytes: Option<u64>,
}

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
        let field = |key| entry.get(key).and_then(text).unwrap_or_default();
        let mut content = field("content")
            .split_terminator(',')
            .map(str::to_owned)
            .collect::<Vec<_>>();
        content.sort();
        Self {
            id: field("storage"),
            node: node.clone(),
            kind: field("type"),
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
        let error = Error::setup(format!(
            "storage `{id}` does not have the content type `{content}`"
        ));
        Err(
            if matches!(content, "images" | "rootdir") || FILE_TYPES.contains(&kind.as_str()) {
                let all = self
                    .content
                    .iter()
                    .map(String::as_str)
                    .chain([content])
                    .collect::<Vec<_>>()
                    .join(",");
                error.help(format!("on a node, run: pvesm set {id} --content {all}"))
            } else {
                error.help(format!(
                    "a storage of type {kind} holds no files; use one of type {}",
                    FILE_TYPES.join(", ")
                ))
            },
        )
    }
}

pub(crate) fn entries<'a>(what: &str, reply: &'a Json) -> Result<&'a [Json]> {
    let list = reply.as_array().map(Vec::as_slice);
    list.ok_or_else(|| Error::odd_reply(format!("PVE's list of {what} is not a list"), reply))
}

fn named<'a>(list: &'a [Json], key: &str, name: &str) -> Option<&'a Json> {
    list.iter()
        .find(|entry| entry.get(key).and_then(Json::as_str) == Some(name))
}

/// Whether a storage's row has this flag, or does not say.
fn is(entry: &Json, key: &str) -> bool {
    entry.get(key).is_none_or(flag)
}

/// The help for a wrong name: the likeliest right one, and all of them.
fn choices(typed: &str, plural: &str, list: &[Json], key: &str) -> String {
    let mut names = list
        .iter()
        .filter_map(|entry| entry.get(key)?.as_str())
        .collect::<Vec<_>>();
    names.sort_unstable();
    let guess =
        closest(typed, names.iter().copied()).map(|name| format!("did you mean `{name}`? "));
    let all = if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    };
    format!("{}{plural}: {all}", guess.unwrap_or_default())
}

pub(crate) fn read_nodes(reply: &Json) -> Result<Vec<Node>> {
    let nodes = entries("nodes", reply)?.iter().filter_map(|entry| {
        // A healthy node is "unknown" until its statistics arrive.
        let online = entry.get("status").and_then(Json::as_str) != Some("offline");
        let bytes = |key| entry.get(key).and_then(number);
        let free_memory_bytes = bytes("maxmem")
            .zip(bytes("mem"))
            .map(|(all, used)| all.saturating_sub(used));
        Some(Node {
            name: entry.get("node").and_then(text)?.parse().ok()?,
            online,
            free_memory_bytes,
        })
    });
    let mut nodes = nodes.collect::<Vec<_>>();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(nodes)
}

impl Pve<'_> {
    /// The version of the node that answers; others may differ during an upgrade.
    pub async fn version(&self) -> Result<Version> {
        let reply = self.shared("/version", &[]).await?;
        let version = reply
            .get("version")
            .and_then(text)
            .and_then(|version| version.parse().ok());
        version.ok_or_else(|| Error::odd_reply("PVE gives no version", &reply))
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.nodes_within(Duration::from_secs(60)).await
    }

    pub(crate) async fn nodes_within(&self, age: Duration) -> Result<Vec<Node>> {
        read_nodes(&*self.shared_within(age, "/nodes", &[]).await?)
    }

    /// Checks that the cluster has this node.
    pub async fn node(&self, typed: &str) -> Result<Node> {
        self.pick("/nodes", &[], |reply| {
            let list = entries("nodes", reply)?;
            read_nodes(reply)?
                .into_iter()
                .find(|node| node.name.as_str() == typed.trim())
                .ok_or_else(|| {
                    let address = typed.parse::<std::net::IpAddr>().is_ok();
                    let note = if address {
                        ": `node` takes a node's name, not its address"
                    } else {
                        ""
                    };
                    Error::setup(format!("the cluster has no node `{typed}`{note}")).help(choices(
                        typed,
                        "its nodes",
                        list,
                        "node",
                    ))
                })
        })
        .await
    }

    /// A storage that is usable on `node` and, if `content` is given, takes that content type.
    pub async fn storage(
        &self,
        node: &NodeName,
        id: &str,
        content: Option<&str>,
    ) -> Result<Storage> {
        self.pick(&format!("/nodes/{node}/storage"), &[], |reply| {
            let list = entries("storages", reply)?;
            let entry = named(list, "storage", id).ok_or_else(|| {
                Error::setup(format!(
                    "node {node} has no storage `{id}`, or this login may not see it"
                ))
                .help(format!(
                    "{}; seeing one takes Datastore.Audit on /storage/{id}",
                    choices(id, "its storages", list, "storage")
                ))
            })?;
            if !is(entry, "enabled") {
                return Err(
                    Error::setup(format!("storage `{id}` is disabled on node {node}"))
                        .help("enable it, or add the node to it, under Datacenter > Storage"),
                );
            }
            if !is(entry, "active") {
                return Err(
                    Error::setup(format!("storage `{id}` is not active on node {node}"))
                        .help(format!("`pvesm status --storage {id}` on {node} shows why")),
                );
            }
            let storage = Storage::read(node, entry);
            content
                .map_or(Ok(()), |content| storage.holds(content))
                .map(|()| storage)
        })
        .await
    }

    /// Each physical copy of the storage `id`: one if it is shared, else that of each node that can use it now.
    pub async fn storage_copies(&self, id: &str, content: &str) -> Result<Copies> {
        let (mut copies, mut problem) = (Copies::default(), None);
        for Node {
            name: node, online, ..
        } in self.nodes().await?
        {
            if !online {
                copies.gaps.push(format!("node {node} is offline"));
                continue;
            }
            match self.storage(&node, id, Some(content)).await {
                Ok(storage) if storage.shared => return Ok(storage.into()),
                Ok(storage) => copies.found.push(storage),
                Err(error) if error.pve().is_some() => return Err(error),
                Err(error) => {
                    let listed = self.shared(&format!("/nodes/{node}/storage"), &[]).await?;
                    if named(entries("storages", &listed)?, "storage", id)
                        .is_some_and(|entry| is(entry, "enabled"))
                    {
                        copies.gaps.push(error.message().to_owned());
                    }
                    problem = problem.or(Some(error));
                }
            }
        }
        match copies.found.is_empty() {
            true => {
                Err(problem
                    .unwrap_or_else(|| Error::unreachable("no node of the cluster is online")))
            }
            false => Ok(copies),
        }
    }

    /// The directory on the node in which a file storage keeps `content`; `default` is PVE's name for it.
    pub async fn storage_directory(
        &self,
        storage: &Storage,
        content: &str,
        default: &str,
    ) -> Result<String> {
        self.pick("/storage", &[], |reply| {
            let id = &storage.id;
            let entry = named(entries("storages", reply)?, "storage", id);
            let field = |key| entry.and_then(|entry| entry.get(key)).and_then(text);
            let path = field("path").filter(|path| path.starts_with('/'));
            let path = path.ok_or_else(|| {
                Error::setup(format!("PVE gives no directory for storage `{id}`"))
            })?;
            // PVE takes this setting as text, and gives it back as a map (pve-storage, `decode_value`).
            let overrides = entry.and_then(|entry| entry.get("content-dirs"));
            let overrides = overrides
                .map(|value| Props::from_json("content-dirs", value))
                .transpose()?;
            let own = overrides
                .as_ref()
                .and_then(|overrides| overrides.get(content));
            Ok(format!(
                "{}/{}",
                path.trim_end_matches('/'),
                own.unwrap_or(default).trim_matches('/')
            ))
        })
        .await
    }

    /// The storages that are usable on `node`.
    pub async fn storages(&self, node: &NodeName) -> Result<Vec<Storage>> {
        let reply = self.shared(&format!("/nodes/{node}/storage"), &[]).await?;
        let usable = |entry: &&Json| is(entry, "enabled") && is(entry, "active");
        Ok(entries("storages", &reply)?
            .iter()
            .filter(usable)
            .map(|entry| Storage::read(node, entry))
            .collect())
    }

    /// Checks that this pool exists, if the login may list pools. In a forecast, the fact `pool NAME` says so too.
    pub async fn pool(&self, name: &str) -> Result<()> {
        if self.fact(&format!("pool {name}")).is_some()
            || !self.may(&format!("/pool/{name}"), "Pool.Audit").await?
        {
            return Ok(());
        }
        self.pick("/pools", &[], |reply| {
            let list = entries("pools", reply)?;
            let missing = || {
                Error::setup(format!("there is no pool `{name}`"))
                    .help(choices(name, "pools", list, "poolid"))
            };
            named(list, "poolid", name).map(drop).ok_or_else(missing)
        })
        .await
    }

    /// Checks that `node` has this bridge or SDN vnet: PVE itself accepts any name and fails only at the next
    /// start. Returns whether it is known to be a plain bridge. In a forecast, the fact `bridge NAME` counts too.
    pub async fn bridge(&self, node: &NodeName, name: &str) -> Result<bool> {
        let path = format!("/nodes/{node}/network");
        let checked = self.pick(&path, &[("type", "any_bridge")], |reply| {
            let list = entries("bridges", reply)?;
            let entry = named(list, "iface", name).ok_or_else(|| {
                Error::setup(format!(
                    "node {node} has no bridge `{name}`, or this login may not use it"
                ))
                .help(format!(
                    "{}; using one takes SDN.Use on /sdn/zones/localnetwork/{name}",
                    choices(name, "its bridges", list, "iface")
                ))
            })?;
            Ok(matches!(
                entry.get("type").and_then(Json::as_str),
                Some("bridge" | "OVSBridge")
            ))
        });
        match checked.await {
            Err(error) if error.is_forbidden() || self.fact(&format!("bridge {name}")).is_some() => Ok(false),
            Err(error) if error.pve().is_none() && self.is_vnet(name).await => Err(Error::setup(format!(
                "node {node} does not have the vnet `{name}`, or this login may not use it"
            ))
            .help("a vnet is only pending until `sdn_apply`, and is then on its zone's nodes; using it takes SDN.Use")),
            checked => checked,
        }
    }

    async fn is_vnet(&self, name: &str) -> bool {
        let vnets = self.shared("/cluster/sdn/vnets", &[]).await;
        vnets.is_ok_and(|vnets| {
            vnets
                .as_array()
                .is_some_and(|vnets| named(vnets, "vnet", name).is_some())
        })
    }
}
