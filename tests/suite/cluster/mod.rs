//! Objects of the cluster: pools, HA, storages, access, firewall, SDN, jobs, and raw calls.

mod access;
mod any_endpoint;
mod datacenter;
mod firewall;
mod firewall_options;
mod fronts;
mod lockout;
mod mappings;
mod metric_servers;
mod node_settings;
mod notifications;
mod objects;
mod realms;
mod removals;
mod replication;
mod secrets;
mod staged;
mod sweep;

use std::collections::BTreeMap;

use crate::fleet::lab::Lab;

/// `web1` (101) is the fleet; `db1` (102) runs, and `proxy` (200) is a container.
const GUESTS: &str = "guests: [{vmid: 101, name: web1, config: {scsi0: 'local-lvm:4'}}, \
                      {vmid: 102, name: db1, running: true}, {vmid: 200, type: lxc, name: proxy}]\n";

fn lab(more: &str) -> Lab {
    Lab::new(&format!("{GUESTS}{more}")).hosts("web1: {}")
}

/// Plans the tasks and runs them. Returns which of them changed, which the plan must have foreseen.
#[track_caller]
fn as_planned(lab: &Lab, tasks: &str) -> Vec<bool> {
    let changes = |ran: crate::support::Ran| {
        ran.success()
            .tasks()
            .iter()
            .map(|task| task.result["changed"] == true)
            .collect::<Vec<_>>()
    };
    let foreseen = changes(lab.without_writes(|| lab.play(tasks).run_with("--check")));
    assert_eq!(foreseen, changes(lab.run()));
    foreseen
}

/// The tasks must make a change as planned, and none when they run again.
#[track_caller]
fn converge(lab: &Lab, tasks: &str) {
    assert!(as_planned(lab, tasks).contains(&true));
    lab.settled();
}

/// The simulator's objects whose names start so, by the rest of their names.
fn objects(lab: &Lab, prefix: &str) -> BTreeMap<String, String> {
    let all = lab.sim.state().objects.into_iter();
    all.filter_map(|(name, fields)| Some((name.strip_prefix(prefix)?.to_owned(), fields)))
        .collect()
}

#[track_caller]
fn has(lab: &Lab, expected: &[(&str, &str)]) {
    let all = objects(lab, "");
    for (name, fields) in expected {
        assert_eq!(
            all.get(*name).map(String::as_str),
            Some(*fields),
            "{name} in {all:#?}"
        );
    }
}

#[track_caller]
fn lacks(lab: &Lab, prefixes: &[&str]) {
    prefixes
        .iter()
        .for_each(|prefix| assert_eq!(objects(lab, prefix), BTreeMap::new(), "{prefix}"));
}
