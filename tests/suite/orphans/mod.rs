//! Fleets: who is in one, which guests are orphans, and what `--prune` destroys or refuses to.

mod guards;
mod listing;
mod membership;
mod pruning;
mod sweeps;

use serde_json::{Value, json};

use crate::fleet::lab::Lab;
use crate::support::Ran;

const CLONE: &str = "- vm_clone: {template: debian-12}";

/// A guest's entry in a cluster file, with the marker of one that was made for the host of its name.
fn member(vmid: u32, name: &str, fleet: &str) -> Value {
    let marker = format!("[//]: # (pvbook v1 vmid={vmid} made fleet={fleet} fleet.host={name})");
    json!({"vmid": vmid, "name": name, "node": "pve1", "config": {"scsi0": "ceph:1", "description": marker}})
}

/// `vm1`, `vm2` and so on, with ids from 101, all in the fleet `prod`.
fn members(count: u32) -> Vec<Value> {
    (1..=count)
        .map(|n| member(100 + n, &format!("vm{n}"), "prod"))
        .collect()
}

/// The inventory has the first `hosts` of `vm1`, `vm2` and so on, in the fleet `prod`. The play has work to do.
fn lab_of(cluster: &Value, hosts: u32) -> Lab {
    let lab = Lab::new(&cluster.to_string()).numbered(hosts);
    in_fleet(&lab, "prod");
    lab.play("- vm_config: {cores: 3}");
    lab
}

fn in_fleet(lab: &Lab, fleet: &str) {
    lab.project.write(
        "inventory/group_vars/fleet.yml",
        &format!("pve_fleet: {fleet}"),
    );
}

/// The fields of the guest's marker that are about its fleet.
fn membership(lab: &Lab, vmid: u32) -> String {
    let description = lab.value(vmid, "description");
    let words = description
        .split([' ', ')'])
        .filter(|word| word.starts_with("fleet"));
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn plan(lab: &Lab, flags: &str) -> Ran {
    lab.plan(&format!("--output json {flags}"))
}

#[track_caller]
fn orphans(planned: &Ran) -> Vec<u64> {
    let event = planned.events("plan").pop().unwrap();
    let orphans = event["orphans"].as_array().unwrap().iter();
    orphans
        .map(|orphan| orphan["vmid"].as_u64().unwrap())
        .collect()
}
