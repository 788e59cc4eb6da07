//! `node_info`

use pvbook_cluster::objects::field;
use pvbook_cluster::raw::RawGet;
use pvbook_converge::{AtArgument, Module, Observer, Plan, Report, Result, Spec};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::set;

pub static SPEC: Spec = Spec::pve::<NodeInfo>("node_info")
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
        let mut nodes = pve.node_rows().await?;
        if let Some(name) = &self.node {
            let only = pve.node(name).await.at("node")?.name;
            nodes.retain(|row| row["node"] == only.as_str());
        }
        nodes.sort_by_key(|row| field(row, "node"));
        for row in &mut nodes {
            let is_online = field(row, "status") != "offline";
            set(row, "online", is_online);
            if is_online && self.details {
                let node = segment(&field(row, "node"));
                let get = |tail| Request::get(format!("/nodes/{node}/{tail}"));
                set(row, "details", pve.read(RawGet(&get("status"))).await?);
                set(row, "network", pve.read(RawGet(&get("network"))).await?);
            }
        }
        let version = pve.version().await?.to_string();
        Ok(Report::new().with("nodes", nodes).with("version", version))
    }

    fn plan(&self, report: Report) -> Result<Plan> {
        Ok(report.into())
    }
}
