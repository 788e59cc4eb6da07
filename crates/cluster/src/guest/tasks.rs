//! The tasks that a node runs, or has run, on its guests. They are history, which no effect changes.

use pvbook_pve::{NodeName, Upid, Vmid, segment, text};
use tokio::time::Instant;

use crate::catalog::entries;
use crate::{Error, Json, Pve, Result};

/// One PVE task.
#[derive(Debug, Clone)]
pub struct PveTask {
    pub upid: Upid,
    /// Its exit status; `None` while it runs.
    pub end: Option<String>,
}

impl PveTask {
    fn read(row: &Json) -> Option<Self> {
        let upid = row.get("upid")?.as_str()?.parse().ok()?;
        // A task that has not ended has a `status` too, which is `RUNNING`.
        let end = row.get("endtime").and(row.get("status")).and_then(text);
        Some(Self { upid, end })
    }

    /// PVE counts a task that ends with warnings as a success (pve-common, `status_is_error` in UPID.pm).
    pub fn succeeded(&self) -> bool {
        self.end
            .as_ref()
            .is_some_and(|end| end == "OK" || end.starts_with("WARNINGS"))
    }

    /// A UPID ends with the user or token that began the task.
    pub fn is_by(&self, login: &str) -> bool {
        self.upid.as_str().ends_with(&format!(":{login}:"))
    }

    pub async fn log(&self, pve: &Pve<'_>) -> Result<Vec<String>> {
        let upid = segment(self.upid.as_str());
        let path = format!("/nodes/{}/tasks/{upid}/log", self.upid.node());
        let reply = pve.query(&path, &[("limit", "0")]).await?;
        let lines = entries("log lines", &reply)?;
        Ok(lines.iter().filter_map(|line| text(&line["t"])).collect())
    }
}

impl Pve<'_> {
    /// The tasks of one type that `node` has run or is running on a guest, newest first.
    pub async fn task_history(
        &self,
        node: &NodeName,
        vmid: Vmid,
        task_type: &str,
    ) -> Result<Vec<PveTask>> {
        let params = [
            ("source", "all"),
            ("typefilter", task_type),
            ("vmid", &vmid.to_string()),
        ];
        let reply = self.query(&format!("/nodes/{node}/tasks"), &params).await?;
        let rows = entries("tasks", &reply)?;
        Ok(rows.iter().filter_map(PveTask::read).collect())
    }

    /// The tasks of any type that `node` has run or is running on a guest, newest first.
    pub async fn tasks_on_guest(&self, node: &NodeName, vmid: Vmid) -> Result<Vec<PveTask>> {
        self.all_tasks(node, ("vmid", &vmid.to_string())).await
    }

    /// The tasks that `node` has begun since this Unix time, as far as it still knows them.
    pub async fn tasks_since(&self, node: &NodeName, time: u64) -> Result<Vec<PveTask>> {
        self.all_tasks(node, ("since", &time.to_string())).await
    }

    async fn all_tasks(&self, node: &NodeName, filter: (&str, &str)) -> Result<Vec<PveTask>> {
        let params = [("source", "all"), ("limit", "10000"), filter];
        let reply = self.query(&format!("/nodes/{node}/tasks"), &params).await?;
        let mut tasks = Vec::new();
        for row in entries("tasks", &reply)? {
            let odd = || Error::odd_reply("PVE lists a task with no valid id", row);
            tasks.push(PveTask::read(row).ok_or_else(odd)?);
        }
        Ok(tasks)
    }

    /// The types of the tasks that are running on `node` with `vmid` as their id; for a clone, that is the source.
    /// Other users' tasks are missing unless [`Pve::sees_all_tasks`].
    pub async fn running_tasks(&self, node: &NodeName, vmid: Option<Vmid>) -> Result<Vec<String>> {
        let path = format!("/nodes/{node}/tasks");
        let params = [("source", "active"), ("limit", "10000")];
        let reply = self
            .shared_since(Some(Instant::now()), &path, &params)
            .await?;
        // A task that is not listed may have ended just now, so what is read next must show its work.
        self.task.round_reads.forget();
        let wanted_id = vmid.map(|vmid| vmid.to_string());
        let mut types = Vec::new();
        for task in entries("tasks", &reply)? {
            let is_meant = wanted_id.is_none() || text(&task["id"]) == wanted_id;
            if is_meant
                && task.get("endtime").is_none()
                && let Some(task_type) = text(&task["type"])
            {
                types.push(task_type);
            }
        }
        Ok(types)
    }

    /// Whether `node` is downloading a file of this name. The hosts of a task share one request.
    pub async fn is_downloading(&self, node: &NodeName, filename: &str) -> Result<bool> {
        let params = [("source", "active"), ("limit", "10000")];
        let reply = self
            .shared_now(&format!("/nodes/{node}/tasks"), &params)
            .await?;
        Ok(entries("tasks", &reply)?.iter().any(|task| {
            task.get("endtime").is_none() && task["type"] == "download" && task["id"] == filename
        }))
    }

    /// How a task has ended: `OK`, or else its error. `None` while it runs.
    pub async fn exit_status(&self, upid: &Upid) -> Result<Option<String>> {
        let path = format!(
            "/nodes/{}/tasks/{}/status",
            upid.node(),
            segment(upid.as_str())
        );
        Ok(text(&self.query(&path, &[]).await?["exitstatus"]))
    }

    pub async fn sees_all_tasks(&self, node: &NodeName) -> Result<bool> {
        self.may(&format!("/nodes/{node}"), "Sys.Audit").await
    }
}
