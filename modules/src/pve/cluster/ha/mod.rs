//! High availability: which guests HA manages, and the groups or rules that place them.

mod group;
mod resource;
mod rule;

pub(crate) use group::{GROUP, GROUP_SPEC, Group};
use pvbook_converge::{AtArgument, Json, Pve, Result};
pub(crate) use resource::{RESOURCE, RESOURCE_SPEC, Requested, Resource};
pub(crate) use rule::{Affinity, RULE, RULE_SPEC, Rule};

use super::object::{Kind, Observed, PLAIN};

const HA: Kind = Kind {
    writes: Some(("/", &["Sys.Console"])),
    widest: '\u{ff}',
    ..PLAIN
};

/// `NODE` or `NODE:PRIORITY`, as PVE stores them: without a priority of 0.
fn ranked(nodes: Option<&Vec<String>>) -> Option<Vec<&str>> {
    let trimmed = nodes?.iter().map(|node| node.trim());
    Some(
        trimmed
            .map(|node| node.strip_suffix(":0").unwrap_or(node))
            .collect(),
    )
}

async fn check_nodes(pve: &Pve<'_>, observed: &Observed) -> Result<()> {
    if let Some(Json::Array(nodes)) = observed.sets("nodes") {
        for node in nodes.iter().filter_map(Json::as_str) {
            let name = node.split_once(':').map_or(node, |(name, _)| name);
            pve.node(name).await.at("nodes")?;
        }
    }
    Ok(())
}
