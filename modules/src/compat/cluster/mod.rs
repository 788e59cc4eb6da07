//! The collection's modules for pools, HA and nodes.

mod ha;
mod pool;

use pvbook_converge::{Look, Module, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Api, COLLECTIONS, Front};

pub(crate) static SPECS: &[&Spec] =
    &[&pool::POOL_SPEC, &pool::MEMBER_SPEC, &ha::RESOURCE_SPEC, &ha::GROUP_SPEC, &ha::RULE_SPEC, &NODE_SPEC];

#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Present,
    Absent,
}

static NODE_SPEC: Spec = Spec::pve::<NodeInfo>("proxmox_node_info")
    .collections(COLLECTIONS)
    .read_only()
    .returns(&[("proxmox_nodes", "The nodes, as PVE lists them.")])
    .example("\n- community.proxmox.proxmox_node_info:\n  register: found\n");

/// Lists the cluster's nodes, as `community.proxmox` does. pvbook's own is `node_info`.
#[derive(Deserialize, JsonSchema)]
struct NodeInfo {
    #[serde(flatten)]
    api: Api,
}

impl Module for NodeInfo {
    type Seen = Report;

    async fn observe(&self, look: &Look) -> Result<Report> {
        let nodes = Front::open(&self.api, look)?.pve.query("/nodes", &[]).await?;
        Ok(Report::new().with("proxmox_nodes", nodes))
    }

    fn plan(&self, report: Report) -> Result<Plan> {
        Ok(report.into())
    }
}
