//! Inventories, the API client, and the commands that look at a connection: `doctor` and `sim capture`.

mod capture;
mod client;
mod doctor;
mod files;
mod live;
mod same_as_ansible;

use pvbook_sim::Options;

use crate::support::{Project, Sim};

/// The default cluster, with a URL for each node.
fn cluster_of_listeners() -> Sim {
    Sim::with(Options {
        listener_per_node: true,
        ..Sim::options()
    })
}

fn connected(sim: &Sim) -> Project {
    Project::new().against(sim)
}
