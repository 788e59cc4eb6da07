//! `node_info`, `storage_info` and `task_info`

use pvbook_converge::{Error, Json, Module, Observer, Plan, Pve, Report, Result, Spec};
use pvbook_pve::{NodeName, Upid, Vmid, flag, number, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{field, rows};
use super::storage::STORAGE;

/// The named node, or all that are online.
async fn nodes(pve: &Pve<'_>, named: Option<&String>) -> Result<Vec<NodeName>> {
    Ok(match named {
        Some(name) => vec![pve.node(name).await?.name],
        None => pve
            .nodes()
            .await?
            .into_iter()
            .filter(|node| node.online)
            .map(|node| node.name)
            .collect(),
    })
}

fn with(mut row: Json, key: &str, value: impl Into<Json>) -> Json {
    if let Some(fields) = row.as_object_mut() {
        fields.insert(key.to_owned(), value.into());
    }
    row
}

pub(super) static NODE_SPEC: Spec = Spec::pve::<NodeInfo>("node_info")
    .read_only()
    .returns(&[
        (
            "nodes",
            "By name, each with `node`, `online`, `status`, `uptime`, `cpu`, `maxcpu`, `mem` and `maxmem`.",
        ),
        ("version", "The PVE release of the node that answered, such as `8.4`."),
    ])
    .example("\n- node_info:\n  register: cluster\n");

/// Lists the cluster's nodes.
#[derive(Deserialize, JsonSchema)]
struct NodeInfo {
    /// Only this node.
    node: Option<String>,
    /// Add each online node's full status as `details`, and its interfaces as `network`.
    #[serde(default)]
    details: bool,
}

impl Module for NodeInfo {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Report> {
        let pve = observer.pve()?;
        let only = match &self.node {
            Some(name) => Some(pve.node(name).await?.name.to_string()),
            None => None,
        };
        let mut listed = rows("nodes", &*pve.shared_now("/nodes", &[]).await?)?.to_vec();
        listed.retain(|row| only.as_ref().is_none_or(|name| *name == field(row, "node")));
        listed.sort_by_key(|row| field(row, "node"));
        let mut nodes = Vec::new();
        for row in listed {
            let (online, path) = (
                field(&row, "status") != "offline",
                format!("/nodes/{}", segment(&field(&row, "node"))),
            );
            let mut row = with(row, "online", online);
            if online && self.details {
                row = with(
                    row,
                    "details",
                    pve.query(&format!("{path}/status"), &[]).await?,
                );
                row = with(
                    row,
                    "network",
                    pve.query(&format!("{path}/network"), &[]).await?,
                );
            }
            nodes.push(row);
        }
        Ok(Report::new()
            .with("nodes", nodes)
            .with("version", pve.version().await?.to_string()))
    }

    fn plan(&self, report: Report) -> Result<Plan> {
        Ok(report.into())
    }
}

pub(super) static STORAGE_SPEC: Spec = Spec::pve::<StorageInfo>("storage_info")
    .read_only()
    .returns(&[(
        "storages",
        "One for each storage on each node, with `storage`, `node`, `type`, `content` (a list), `shared`, `active`, \
         `total`, `used` and `avail` in bytes, `definition`, and `volumes` if asked for.",
    )])
    .example("\n- storage_info: { name: local, node: pve1, content: iso, volumes: true }\n  register: found\n");

/// Lists storages with their free space, and what they hold.
#[derive(Deserialize, JsonSchema)]
struct StorageInfo {
    /// Only this storage.
    #[schemars(extend("x-aliases" = ["storage"]))]
    name: Option<String>,
    /// Only on this node. By default on all that are online.
    node: Option<String>,
    /// Only storages, and volumes, of this content type.
    content: Option<String>,
    /// List the volumes of each active storage.
    #[serde(default)]
    volumes: bool,
}

impl Module for StorageInfo {
    type Observed = Vec<Json>;

    async fn observe(&self, observer: &Observer) -> Result<Vec<Json>> {
        let pve = observer.pve()?;
        if let Some(name) = &self.name {
            STORAGE.must_exist(&pve, name).await?;
        }
        let mut storages = Vec::new();
        for node in nodes(&pve, self.node.as_ref()).await? {
            let path = format!("/nodes/{node}/storage");
            for row in rows("storages", &*pve.shared_now(&path, &[]).await?)? {
                let (id, held) = (field(row, "storage"), field(row, "content"));
                let mut content: Vec<_> = held.split_terminator(',').collect();
                content.sort_unstable();
                let holds = self
                    .content
                    .as_deref()
                    .is_none_or(|wanted| content.contains(&wanted));
                if !holds || self.name.as_ref().is_some_and(|name| *name != id) {
                    continue;
                }
                let is = |key| row.get(key).is_some_and(flag);
                if self.volumes {
                    pve.volumes_are_current(
                        &id,
                        &self
                            .content
                            .as_deref()
                            .map_or(content.clone(), |only| vec![only]),
                    )?;
                }
                let mut entry = with(
                    with(row.clone(), "node", node.to_string()),
                    "content",
                    content,
                );
                entry = ["shared", "active", "enabled"]
                    .into_iter()
                    .fold(entry, |entry, key| with(entry, key, is(key)));
                entry = with(entry, "definition", STORAGE.find(&pve, &id).await?);
                if self.volumes && is("active") {
                    let listed = pve
                        .shared_now(&format!("{path}/{}/content", segment(&id)), &[])
                        .await?;
                    let mut volumes = rows("volumes", &listed)?.to_vec();
                    volumes.retain(|volume| {
                        self.content
                            .as_ref()
                            .is_none_or(|wanted| *wanted == field(volume, "content"))
                    });
                    volumes.sort_by_key(|volume| field(volume, "volid"));
                    entry = with(entry, "volumes", volumes);
                }
                storages.push(entry);
            }
        }
        storages.sort_by_key(|entry| (field(entry, "storage"), field(entry, "node")));
        Ok(storages)
    }

    fn plan(&self, storages: Vec<Json>) -> Result<Plan> {
        Ok(Report::new().with("storages", storages).into())
    }
}

pub(super) static TASK_SPEC: Spec = Spec::pve::<TaskInfo>("task_info")
    .read_only()
    .returns(&[(
        "tasks",
        "Newest first, each with `upid`, `node`, `type`, `id`, `user`, `starttime`, `running`, `failed`, `exitstatus`, \
         and `log` (a list of lines) if asked for.",
    )])
    .example("\n- task_info: { type: vzdump, failed: true, limit: 5, log: true }\n  register: backups\n");

/// Lists PVE's tasks, running and finished, or reads one.
///
/// Other users' tasks are listed only with `Sys.Audit` on the node.
#[derive(Deserialize, JsonSchema)]
struct TaskInfo {
    /// Read just this task.
    upid: Option<String>,
    /// Only those on this node. By default on all that are online.
    node: Option<String>,
    /// Only those about this guest.
    vmid: Option<Vmid>,
    /// Only those of this type, such as `vzdump` or `qmclone`.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Only those that still run.
    #[serde(default)]
    running: bool,
    /// Only those that failed.
    #[serde(default)]
    failed: bool,
    /// At most this many. By default 50.
    limit: Option<std::num::NonZeroUsize>,
    /// Add each task's log.
    #[serde(default)]
    log: bool,
}

fn task_path(upid: &str) -> Result<String> {
    upid.parse::<Upid>()?;
    Ok(format!(
        "/nodes/{}/tasks/{}",
        segment(upid.split(':').nth(1).unwrap_or_default()),
        segment(upid)
    ))
}

impl TaskInfo {
    /// Each task with its exit status, which is empty while it runs.
    async fn tasks(&self, pve: &Pve<'_>) -> Result<Vec<(Json, String)>> {
        if let Some(upid) = &self.upid {
            let task = pve
                .query(&format!("{}/status", task_path(upid)?), &[])
                .await?;
            return Ok(vec![(task.clone(), field(&task, "exitstatus"))]);
        }
        let limit = self.limit.map_or(50, usize::from);
        let (most, vmid) = (limit.to_string(), self.vmid.map(|vmid| vmid.to_string()));
        let mut params = vec![
            ("source", if self.running { "active" } else { "all" }),
            ("limit", most.as_str()),
        ];
        params.extend(vmid.as_deref().map(|vmid| ("vmid", vmid)));
        params.extend(self.kind.as_deref().map(|kind| ("typefilter", kind)));
        params.extend(self.failed.then_some(("statusfilter", "error,unknown")));
        let mut tasks = Vec::new();
        for node in nodes(pve, self.node.as_ref()).await? {
            for task in rows(
                "tasks",
                &pve.query(&format!("/nodes/{node}/tasks"), &params).await?,
            )? {
                let ended = task.get("endtime").is_some();
                if !(self.running && ended) && (ended || !self.failed) {
                    tasks.push((
                        task.clone(),
                        if ended {
                            field(task, "status")
                        } else {
                            String::new()
                        },
                    ));
                }
            }
        }
        tasks.sort_by_key(|(task, _)| std::cmp::Reverse(task.get("starttime").and_then(number)));
        tasks.truncate(limit);
        Ok(tasks)
    }
}

impl Module for TaskInfo {
    type Observed = Vec<Json>;

    fn check(&self) -> Result<()> {
        let filtered = self.node.is_some()
            || self.vmid.is_some()
            || self.kind.is_some()
            || self.limit.is_some();
        match &self.upid {
            Some(_) if filtered || self.running || self.failed => {
                Err(Error::invalid("`upid` goes with no filter"))
            }
            Some(upid) => task_path(upid).map(drop),
            None if self.running && self.failed => {
                Err(Error::invalid("no task is both `running` and `failed`"))
            }
            None => Ok(()),
        }
    }

    async fn observe(&self, observer: &Observer) -> Result<Vec<Json>> {
        let pve = observer.pve()?;
        let mut tasks = Vec::new();
        for (task, exit) in self.tasks(&pve).await? {
            let failed = !(exit.is_empty() || exit == "OK" || exit.starts_with("WARNINGS"));
            let mut task = with(with(task, "running", exit.is_empty()), "failed", failed);
            task = with(
                task,
                "exitstatus",
                json!(Some(exit).filter(|exit| !exit.is_empty())),
            );
            if self.log {
                let log = pve
                    .query(
                        &format!("{}/log", task_path(&field(&task, "upid"))?),
                        &[("limit", "1000000")],
                    )
                    .await?;
                task = with(
                    task,
                    "log",
                    rows("a task's log", &log)?
                        .iter()
                        .map(|line| field(line, "t"))
                        .collect::<Vec<_>>(),
                );
            }
            tasks.push(task);
        }
        Ok(tasks)
    }

    fn plan(&self, tasks: Vec<Json>) -> Result<Plan> {
        Ok(Report::new().with("tasks", tasks).into())
    }
}
