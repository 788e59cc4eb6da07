//! Which clusters a run has used, for its report.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use pvbook_pve::{Client, Endpoint, Request, flag, text};
use serde::Serialize;

use super::{Executor, RunState};
use crate::{Error, Observer, Result};

/// The name is a courtesy, so a cluster that does not answer must not hold up the report.
const NAME_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize)]
pub struct ClusterUsed {
    /// A single node goes by its own name. `None` if the login lacks `Sys.Audit` on `/`.
    pub name: Option<String>,
    /// `None` for the simulator.
    pub url: Option<String>,
    /// The inventory hosts whose tasks used it.
    pub hosts: BTreeSet<String>,
}

impl RunState {
    /// Notes the cluster that a finished task has used, if any.
    pub(super) fn note_cluster(&self, observer: &Observer) {
        let Some(session) = observer.session.borrow().clone() else {
            return;
        };
        let mut clusters = self.clusters_used.borrow_mut();
        let (used, _) = clusters.entry(session.cluster.id).or_insert_with(|| {
            let real_url = session
                .connection
                .urls
                .first()
                .filter(|_| self.settings.simulation.is_none());
            let used = ClusterUsed {
                name: None,
                url: real_url.map(Endpoint::to_string),
                hosts: BTreeSet::new(),
            };
            (used, session.client.clone())
        });
        used.hosts
            .insert(observer.host().unwrap_or("localhost").to_owned());
    }

    /// Refuses to let the one simulated cluster stand in for a second real one.
    pub(crate) fn check_simulated(&self, urls: Vec<Endpoint>) -> Result<()> {
        let mut simulated = self.simulated_urls.borrow_mut();
        if let (Some(first), Some(other)) = (simulated.first(), urls.first())
            && !urls.iter().any(|url| simulated.contains(url))
        {
            return Err(Error::invalid(format!(
                "--sim simulates one cluster, but `pve_url` names {first} and {other}"
            ))
            .help(
                "rehearse each cluster with `-l`; if they are one cluster, list all its URLs in `pve_url`",
            ));
        }
        for url in urls {
            if !simulated.contains(&url) {
                simulated.push(url);
            }
        }
        Ok(())
    }
}

impl Executor {
    /// The clusters that tasks have used so far. Each is asked for its name.
    pub async fn clusters_used(&self) -> Vec<ClusterUsed> {
        let known: Vec<(ClusterUsed, Rc<Client>)> = self
            .run_state
            .clusters_used
            .borrow()
            .values()
            .cloned()
            .collect();
        let mut clusters = Vec::new();
        for (cluster, client) in known {
            clusters.push(ClusterUsed {
                name: cluster_name(&client).await,
                ..cluster
            });
        }
        clusters
    }
}

pub(super) async fn cluster_name(client: &Client) -> Option<String> {
    let request = Request::get("/cluster/status");
    let status = tokio::time::timeout(NAME_TIMEOUT, client.send(&request))
        .await
        .ok()?
        .ok()?;
    let entries = status.as_array()?;
    let cluster = entries
        .iter()
        .find(|entry| entry.get("type").is_some_and(|kind| kind == "cluster"));
    let this_node = entries
        .iter()
        .find(|entry| entry.get("local").is_some_and(flag));
    cluster.or(this_node)?.get("name").and_then(text)
}
