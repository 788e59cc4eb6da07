//! `task_info`

use std::cmp::Reverse;

use pvbook_cluster::guest::PveTask;
use pvbook_cluster::objects::field;
use pvbook_cluster::raw::RawGet;
use pvbook_cluster::status::{TaskOutcome, TaskRows};
use pvbook_converge::{AtArgument, Error, Json, Module, Observer, Plan, Pve, Report, Result, Spec};
use pvbook_pve::{Request, Upid, Vmid, number, segment, text};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{chosen_nodes, set};
use crate::arguments::refuse_arguments;

const DEFAULT_LIMIT: usize = 50;

pub static SPEC: Spec = Spec::pve::<TaskInfo>("task_info")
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

impl TaskInfo {
    fn upid(&self) -> Result<Option<Upid>> {
        let Some(upid) = &self.upid else {
            return Ok(None);
        };
        upid.parse().map(Some).map_err(Error::from).at("upid")
    }

    async fn listed(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let limit = self.limit.map_or(DEFAULT_LIMIT, usize::from);
        let outcome = if self.running {
            TaskOutcome::Running
        } else if self.failed {
            TaskOutcome::Failed
        } else {
            TaskOutcome::Any
        };
        let mut rows = Vec::new();
        for node in chosen_nodes(pve, self.node.as_ref()).await? {
            let listing = TaskRows {
                node: &node,
                outcome,
                vmid: self.vmid,
                task_type: self.kind.as_deref(),
                limit,
            };
            rows.extend(pve.read(listing).await?);
        }
        rows.sort_by_key(|row| Reverse(number(&row["starttime"])));
        rows.truncate(limit);
        Ok(rows)
    }

    async fn entry(&self, pve: &Pve<'_>, task: PveTask, mut row: Json) -> Result<Json> {
        set(&mut row, "running", task.end.is_none());
        set(&mut row, "failed", task.end.is_some() && !task.succeeded());
        set(&mut row, "exitstatus", task.end.clone());
        if self.log {
            set(&mut row, "log", task.log(pve).await?);
        }
        Ok(row)
    }
}

impl Module for TaskInfo {
    type Observed = Vec<Json>;

    fn check(&self) -> Result<()> {
        let is_filtered = self.node.is_some()
            || self.vmid.is_some()
            || self.kind.is_some()
            || self.limit.is_some()
            || self.running
            || self.failed;
        refuse_arguments([
            (
                self.upid.is_some() && is_filtered,
                "upid",
                "`upid` goes with no filter",
            ),
            (
                self.running && self.failed,
                "failed",
                "no task is both `running` and `failed`",
            ),
        ])?;
        self.upid()?;
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Vec<Json>> {
        let pve = observer.pve()?;
        if let Some(upid) = self.upid()? {
            let path = format!(
                "/nodes/{}/tasks/{}/status",
                upid.node(),
                segment(upid.as_str())
            );
            let row = pve.read(RawGet(&Request::get(path))).await.at("upid")?;
            let end = text(&row["exitstatus"]);
            return Ok(vec![self.entry(&pve, PveTask { upid, end }, row).await?]);
        }
        let mut tasks = Vec::new();
        for row in self.listed(&pve).await? {
            let upid = field(&row, "upid").parse()?;
            // A task that has not ended has a `status` too, which is `RUNNING`.
            let end = row.get("endtime").and(text(&row["status"]));
            tasks.push(self.entry(&pve, PveTask { upid, end }, row).await?);
        }
        Ok(tasks)
    }

    fn plan(&self, tasks: Vec<Json>) -> Result<Plan> {
        Ok(Report::new().with("tasks", tasks).into())
    }
}
