//! New VMs, templates, files on storages and cloud-init ISOs.

mod create;
mod files;
mod readers;
mod replacing;
mod seeds;
mod sweeps;
mod templates;

use crate::fleet::lab::Lab;

/// The names of the files of one content type on `local`.
fn stored(lab: &Lab, node: &str, content: &str) -> Vec<String> {
    let file = lab
        .sim
        .file_path(node, &format!("local:{content}/any"))
        .unwrap();
    let entries = std::fs::read_dir(file.parent().unwrap())
        .into_iter()
        .flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// As on a real cluster, each node has its own `local`.
fn per_node(cluster: &str) -> Lab {
    Lab::start(pvbook_sim::Options {
        layout: pvbook_sim::Layout::PerNode,
        ..Lab::options(cluster)
    })
}
