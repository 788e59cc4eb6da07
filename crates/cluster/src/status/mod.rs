//! What PVE reports of nodes, storages and tasks, for the modules that pass it on to the user as it is.

mod usage;

use std::fmt;

use pvbook_pve::{NodeName, Request, Vmid, segment};

use crate::catalog::entries;
use crate::objects::{Freshness, STORAGES};
use crate::{Json, Pve, Resource, Result, Scope, raw};

/// The volumes on a storage, of one content type or of all. PVE chooses their times and some of their names and
/// sizes, so the list is undetermined once an effect has touched it.
pub struct VolumeRows<'a> {
    pub node: &'a NodeName,
    pub storage: &'a str,
    pub content: Option<&'a str>,
}

impl fmt::Display for VolumeRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "what storage {} holds", self.storage)
    }
}

impl Resource for VolumeRows<'_> {
    type Value = Vec<Json>;

    fn scopes(&self) -> Vec<Scope> {
        let mut scopes = raw::volumes_on(self.storage, self.content);
        scopes.push(STORAGES.object(self.storage).scope());
        scopes
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let path = format!(
            "/nodes/{}/storage/{}/content",
            self.node,
            segment(self.storage)
        );
        let reply = pve.shared_now(&path, &[]).await?;
        let mut rows = entries("volumes", &reply)?.to_vec();
        if let Some(content) = self.content {
            rows.retain(|row| row["content"] == content);
        }
        Ok(rows)
    }
}

/// Which of a node's tasks are listed, by how far they have got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskOutcome {
    Any,
    Running,
    Failed,
}

/// A node's tasks, newest first.
pub struct TaskRows<'a> {
    pub node: &'a NodeName,
    pub outcome: TaskOutcome,
    pub vmid: Option<Vmid>,
    pub task_type: Option<&'a str>,
    pub limit: usize,
}

impl fmt::Display for TaskRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the tasks of node {}", self.node)
    }
}

impl Resource for TaskRows<'_> {
    type Value = Vec<Json>;

    /// Effects do not say which tasks they take. But by the time that one has happened, its task has ended well.
    fn scopes(&self) -> Vec<Scope> {
        match self.outcome {
            TaskOutcome::Any => vec![Scope::everything()],
            TaskOutcome::Running | TaskOutcome::Failed => Vec::new(),
        }
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let mut request =
            Request::get(format!("/nodes/{}/tasks", self.node)).param("limit", self.limit);
        request = match self.outcome {
            TaskOutcome::Any => request.param("source", "all"),
            TaskOutcome::Running => request.param("source", "active"),
            TaskOutcome::Failed => request
                .param("source", "all")
                .param("statusfilter", "error,unknown"),
        };
        if let Some(vmid) = self.vmid {
            request = request.param("vmid", vmid);
        }
        if let Some(task_type) = self.task_type {
            request = request.param("typefilter", task_type);
        }
        let mut rows = entries("tasks", &pve.send_read(&request).await?)?.to_vec();
        // The active tasks include those that ended a moment ago, and the status filter lets running ones through.
        rows.retain(|row| match self.outcome {
            TaskOutcome::Any => true,
            TaskOutcome::Running => row.get("endtime").is_none(),
            TaskOutcome::Failed => row.get("endtime").is_some(),
        });
        Ok(rows)
    }
}

impl Pve<'_> {
    /// Every storage's definition carries the digest of the whole storage.cfg, so a write to any of them changes it.
    pub fn storage_digest_is_known(&self) -> bool {
        self.effects_within(&[STORAGES.scope()]).is_empty()
    }

    /// A node's rows for its storages, or for `only` one. A storage that a plan has defined or changed has no `total`.
    pub async fn storage_status(&self, node: &NodeName, only: Option<&str>) -> Result<Vec<Json>> {
        let scope = match only {
            Some(id) => STORAGES.object(id).scope(),
            None => STORAGES.scope(),
        };
        let mut rows = self.storage_rows(node, scope, Freshness::Current).await?;
        if let Some(id) = only {
            rows.retain(|row| row["storage"] == id);
        }
        self.mask_usage(&format!("/nodes/{node}/storage"), &mut rows)
            .await?;
        Ok(rows)
    }

    /// PVE's list of nodes.
    pub async fn node_rows(&self) -> Result<Vec<Json>> {
        let reply = self.shared_now("/nodes", &[]).await?;
        let mut rows = entries("nodes", &reply)?.to_vec();
        self.mask_usage("/nodes", &mut rows).await?;
        Ok(rows)
    }
}
