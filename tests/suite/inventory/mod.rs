//! Inventories, the API client, and the commands that look at a connection: `doctor` and `sim capture`.

mod capture;
mod client;
mod doctor;
mod files;
mod live;
mod same_as_ansible;

use pvbook_sim::{Cluster, Handle, Layout, Options, Simulator};

use crate::support::Project;

/// A quick simulator of the cluster that this YAML describes.
fn simulator(cluster: &str) -> Handle {
    simulator_with(cluster, Options::default())
}

fn simulator_with(cluster: &str, options: Options) -> Handle {
    let cluster = Cluster::parse(cluster).unwrap();
    Simulator::start(Options { cluster, time_scale: 0.01, layout: Layout::PerNode, ..options }).unwrap()
}

fn connected(sim: &Handle) -> Project {
    Project::new()
        .with_env("PVE_URL", sim.url())
        .with_env("PVE_TOKEN", sim.token())
        .with_env("PVE_FINGERPRINT", sim.fingerprint())
}
