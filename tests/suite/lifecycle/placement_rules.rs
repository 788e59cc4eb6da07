//! A guest moves only to a node that HA's rules and its mapped devices allow.

use pvbook_sim::Options;

use crate::fleet::lab::{Lab, with_web1};

const DRAIN: &str = "- node_drain: {node: pve1}";
const GUESTS: &str = "
templates: []
guests:
  - {vmid: 101, name: web1, running: true, ha: started, config: {scsi0: 'ceph:4'}}
  - {vmid: 102, name: web2, node: NODE, running: true, ha: started, config: {scsi0: 'ceph:4'}}";

fn post(lab: &Lab, path: &str, params: &str) {
    lab.apply(&format!(
        "- pve_api: {{method: POST, path: {path}, params: {{{params}}}}}"
    ))
    .success();
}

/// web1 is on pve1, and web2 on `node`.
fn with_rule(node: &str, rule: &str) -> Lab {
    let lab = Lab::new(&GUESTS.replace("NODE", node));
    post(&lab, "/cluster/ha/rules", &format!("rule: ours, {rule}"));
    lab
}

#[test]
fn a_strict_rule_decides_the_node() {
    for (allowed, other) in [("pve2", "pve3"), ("pve3", "pve2")] {
        let rule =
            format!("type: node-affinity, resources: 'vm:101', nodes: 'pve1,{allowed}', strict: 1");
        let lab = with_rule("pve2", &rule);
        lab.refuses(&format!("- vm_migrate: {{target: {other}}}"))
            .says("the HA rule `ours` allows only");
        lab.apply(DRAIN).success();
        assert_eq!(lab.guest(101).node, allowed);
    }
}

#[test]
fn a_move_that_ha_would_undo_is_refused() {
    let lab = with_rule(
        "pve2",
        "type: node-affinity, resources: 'vm:101', nodes: 'pve1:2,pve3:1'",
    );
    lab.refuses(DRAIN).says("prefers pve1").says("failback");
    lab.apply("- ha_resource: {failback: false}\n- vm_migrate: {away_from: pve1}")
        .success();
    assert_ne!(lab.guest(101).node, "pve1");
}

#[test]
fn a_restricted_group_decides_the_node_before_pve_9() {
    let cluster = GUESTS.replace("NODE", "pve3");
    let lab = Lab::start(Options {
        version: Some("8.4".parse().unwrap()),
        ..Lab::options(&cluster)
    });
    post(
        &lab,
        "/cluster/ha/groups",
        "group: ours, nodes: 'pve1,pve3', restricted: 1",
    );
    lab.apply("- ha_resource: {group: ours}\n- vm_migrate: {away_from: pve1}")
        .success();
    assert_eq!(lab.guest(101).node, "pve3");
}

#[test]
fn guests_are_kept_apart() {
    for (taken, free) in [("pve2", "pve3"), ("pve3", "pve2")] {
        let lab = with_rule(
            taken,
            "type: resource-affinity, resources: 'vm:101,vm:102', affinity: negative",
        );
        lab.apply(DRAIN).success();
        assert_eq!(lab.guest(101).node, free);
    }
}

#[test]
fn guests_are_kept_together() {
    let lab = with_rule(
        "pve1",
        "type: resource-affinity, resources: 'vm:101,vm:102', affinity: positive",
    );
    lab.refuses("- node_drain: {node: pve1, exclude: [web2]}")
        .says("move along");
    lab.apply(DRAIN).success();
    assert_ne!(lab.guest(101).node, "pve1");
    assert_eq!(lab.guest(101).node, lab.guest(102).node);
}

#[test]
fn a_mapped_device_decides_the_node_and_keeps_a_running_vm_in_place() {
    let lab = Lab::new(&with_web1("hostpci0: 'mapping=gpu'", "running: true"));
    let entry = |node| format!("'node={node},path=0000:01:00.0,id=10de:2204'");
    post(
        &lab,
        "/cluster/mapping/pci",
        &format!("id: gpu, map: [{}, {}]", entry("pve1"), entry("pve3")),
    );
    lab.refuses(DRAIN)
        .says("hostpci0 of VM 101 (web1) cannot move while the VM runs");
    lab.refuses("- vm_power: {state: stopped}\n- vm_migrate: {target: pve2}")
        .says("no entry for pve2");
    lab.apply("- vm_power: {state: stopped}\n- vm_migrate: {away_from: pve1}")
        .success();
    assert_eq!(lab.guest(101).node, "pve3");
}
