//! The collection's modules for pools, HA and nodes.

mod ha;
mod pool;
mod pool_member;

use pvbook_cluster::raw::RawGet;
use pvbook_converge::{Json, Module, Observer, Plan, Report, Result, Spec};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, COLLECTIONS};

pub(crate) static SPECS: &[&Spec] = &[
    &pool::SPEC,
    &pool_member::SPEC,
    &ha::RESOURCE_SPEC,
    &ha::GROUP_SPEC,
    &ha::RULE_SPEC,
    &NODE_SPEC,
];

static NODE_SPEC: Spec = Spec::pve::<NodeInfo>("proxmox_node_info")
    .collections(COLLECTIONS)
    .read_only()
    .returns(&[(
        "proxmox_nodes",
        "The nodes as PVE lists them, each that is up with its `network` and `version`.",
    )])
    .example("\n- community.proxmox.proxmox_node_info:\n  register: found\n");

/// Lists the cluster's nodes, as `community.proxmox` does. pvbook's own is `node_info`.
#[derive(Deserialize, JsonSchema)]
struct NodeInfo {
    #[serde(flatten)]
    api: Api,
}

impl Module for NodeInfo {
    type Observed = Report;

    async fn observe(&self, observer: &Observer) -> Result<Report> {
        let pve = self.api.connect(observer)?;
        let mut nodes = pve.read(RawGet(&Request::get("/nodes"))).await?;
        for node in nodes.as_array_mut().into_iter().flatten() {
            if node["status"] == "offline" {
                continue;
            }
            let Json::Object(node) = node else {
                continue;
            };
            let name = segment(node.get("node").and_then(Json::as_str).unwrap_or_default());
            for detail in ["network", "version"] {
                let request = Request::get(format!("/nodes/{name}/{detail}"));
                node.insert(detail.into(), pve.read(RawGet(&request)).await?);
            }
        }
        Ok(Report::new().with("proxmox_nodes", nodes))
    }

    fn plan(&self, report: Report) -> Result<Plan> {
        Ok(report.into())
    }
}
