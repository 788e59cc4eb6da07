//! Which guests to list. A guest must fit every flag, and any one of a flag's values.

use std::collections::BTreeSet;

use pvbook_cluster::guest::fleet::FleetName;

use crate::cli::Failure;
use crate::cli::load::rendered;
use crate::inventory::listing::{Cluster, Guest};
use crate::source::Diagnostic;

#[derive(clap::Args)]
pub struct Filters {
    /// Only the guests of one of these fleets
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    fleet: Vec<String>,
    /// Only the guests with one of these tags
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tag: Vec<String>,
    /// Only the guests in one of these pools
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pool: Vec<String>,
    /// Only the guests on one of these nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
}

fn allows(wanted: &[String], value: Option<&str>) -> bool {
    wanted.is_empty() || wanted.iter().any(|name| Some(name.as_str()) == value)
}

impl Filters {
    /// A misspelt node or pool would look like an empty one.
    pub fn check_names(&self, clusters: &[&Cluster]) -> Result<(), Failure> {
        let nodes = clusters.iter().flat_map(|cluster| &cluster.nodes);
        check_known("node", &self.node, nodes.map(|node| &node.name).collect())?;
        let pools = clusters.iter().flat_map(|cluster| &cluster.pools);
        check_known("pool", &self.pool, pools.collect())
    }

    pub fn allow_node(&self, node: &str) -> bool {
        allows(&self.node, Some(node))
    }

    /// The filters that need no look at the guest's config.
    pub fn allow_listed(&self, guest: &Guest) -> bool {
        // PVE stores tags in lower case, unless the datacenter's `tag-style` says otherwise.
        let has_tag = |wanted: &String| {
            guest
                .tags
                .iter()
                .any(|tag| tag.eq_ignore_ascii_case(wanted))
        };
        self.allow_node(&guest.node)
            && allows(&self.pool, guest.pool.as_deref())
            && (self.tag.is_empty() || self.tag.iter().any(has_tag))
    }

    pub fn allow_fleet(&self, fleet: Option<&FleetName>) -> bool {
        allows(&self.fleet, fleet.map(FleetName::as_str))
    }

    /// The flags that may miss a guest on a node that is down.
    pub fn needing_the_node(&self) -> Option<&'static str> {
        match (self.fleet.is_empty(), self.tag.is_empty()) {
            (true, true) => None,
            (false, true) => Some("--fleet"),
            (true, false) => Some("--tag"),
            (false, false) => Some("--fleet and --tag"),
        }
    }
}

fn check_known(noun: &str, wanted: &[String], known: BTreeSet<&String>) -> Result<(), Failure> {
    let Some(name) = wanted.iter().find(|name| !known.contains(name)) else {
        return Ok(());
    };
    let known: Vec<&str> = known.into_iter().map(String::as_str).collect();
    // Every login sees the nodes, so only a list of pools can be empty.
    let help = if known.is_empty() {
        "it sees none, and needs Pool.Audit for that".to_owned()
    } else {
        format!("it sees {}", known.join(", "))
    };
    let problem = Diagnostic::new(format!("the login sees no {noun} `{name}`"));
    Err(rendered(problem.help(help)))
}
