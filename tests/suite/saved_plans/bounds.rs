//! The run does to PVE what the plan showed, and nothing else.

use serde_json::json;

use super::{apply, refused, save, saved};
use crate::fleet::lab::{Lab, with_web1};

fn add_guest(lab: &Lab, guest: serde_json::Value) {
    let guest = serde_json::from_value(guest).unwrap();
    lab.sim.add_guest(guest).unwrap();
}

#[test]
fn a_plan_is_applied_once_and_can_be_repeated() {
    let lab = Lab::new("").numbered(3);
    lab.play(
        "- vm: {template: debian-12, cores: 3, ipconfig0: ip=dhcp, disks: {scsi0: {size: 9G}}}",
    );
    save(&lab, "-l vm1,vm2");
    apply(&lab, "").success();
    assert_eq!(lab.vmids(), [101, 102]);
    assert!(lab.guest(102).running && lab.value(102, "cores") == "3");
    lab.without_writes(|| apply(&lab, "").success());
}

#[test]
fn a_value_that_somebody_has_changed_since_makes_the_plan_stale() {
    let lab = saved("- vm_config: {cores: 4, memory: 2048}");
    let edit = |key, value| lab.sim.edit_config(101, key, Some(value)).unwrap();
    edit("cores", "2");
    refused(&lab)
        .says("cores of web1 (101) has changed since the plan: it was `1`, and is now `2`");
    edit("cores", "1");
    edit("memory", "512");
    refused(&lab)
        .says("memory of web1 (101) would go from `512` to `2048`, which is not in the plan");

    // A key that the playbook does not name is no concern of the plan.
    edit("memory", "2048");
    edit("balloon", "1024");
    apply(&lab, "").success();
    assert_eq!(lab.value(101, "cores"), "4");
}

#[test]
fn a_guest_that_has_gone_since_is_not_made_again() {
    let lab = saved("- vm_clone: {template: debian-12}");
    lab.sim.remove_guest(101).unwrap();
    refused(&lab).says("stale");
}

#[test]
fn a_later_guest_of_the_same_id_and_name_is_not_destroyed() {
    let lab = saved("- vm_destroy:");
    lab.sim.remove_guest(101).unwrap();
    let config =
        json!({"scsi0": "ceph:32", "smbios1": "uuid=11111111-2222-3333-4444-555555555555"});
    add_guest(&lab, json!({"vmid": 101, "name": "web1", "config": config}));
    refused(&lab).says("would destroy the guest web1 (101)");
}

#[test]
fn a_disk_or_snapshot_that_a_guest_has_got_since_is_not_destroyed_with_it() {
    for later in [
        "vm_disk: {disk: scsi1, storage: ceph, size: 5G}",
        "vm_snapshot: {snapshot: keep}",
    ] {
        let lab = saved("- vm_destroy:");
        let other = format!("[{{hosts: fleet, gather_facts: false, tasks: [{later}]}}]");
        lab.project.write("other.yml", &other);
        lab.project.run("run other.yml -i inventory").success();
        refused(&lab).says("stale");
    }
}

#[test]
fn a_change_during_the_run_is_refused_at_its_write() {
    let lab = Lab::new(&with_web1("", ""));
    let gate = lab.project.path("gate");
    std::fs::write(&gate, "").unwrap();
    lab.play(&format!(
        "- debug: {{msg: at the gate}}\n\
         - wait_for: {{path: '{}', sleep: 1}}\n  delegate_to: localhost\n\
         - vm_config: {{cores: 4}}",
        gate.display()
    ));
    save(&lab, "");
    std::fs::remove_file(&gate).unwrap();
    let mut run = lab.project.pvbook("apply plan.json").spawn();
    run.wait_for("at the gate");
    lab.sim.edit_config(101, "cores", Some("2")).unwrap();
    std::fs::write(&gate, "").unwrap();
    run.wait().exits(2).says("refused by the saved plan");
    assert_eq!(lab.value(101, "cores"), "2");
}

#[test]
fn an_undetermined_task_may_run_but_not_destroy() {
    let ask = "- command: echo 3\n  delegate_to: localhost\n  register: asked\n";
    let lab = saved(&format!(
        "{ask}- vm_config: {{cores: '{{{{ asked.stdout }}}}'}}"
    ));
    apply(&lab, "").success();
    assert_eq!(lab.value(101, "cores"), "3");

    for destroy in [
        "vm_destroy:",
        "vm_disk: {disk: scsi0, state: absent}",
        "pve_api: {method: DELETE, path: /nodes/pve1/qemu/101}",
    ] {
        let lab = saved(&format!("{ask}- {destroy}\n  when: asked.stdout == '3'"));
        apply(&lab, "")
            .exits(2)
            .says("the plan had as undetermined may not");
        assert!(lab.sim.state().disk(101, "scsi0").is_some());
    }
}

#[test]
fn an_automatic_id_that_was_taken_since_gives_way_to_the_next() {
    let lab = Lab::new("").hosts("web1: {}");
    save(
        lab.play("- vm: {template: debian-12, ipconfig0: ip=dhcp, disks: {scsi0: {size: 9G}}}"),
        "",
    );
    add_guest(&lab, json!({"vmid": 100, "name": "other"}));
    apply(&lab, "").success();
    assert_eq!(
        [100, 101].map(|vmid| lab.value(vmid, "name")),
        ["other", "web1"]
    );
}

#[test]
fn another_cluster_is_refused() {
    let (lab, twin) = (
        saved("- vm_config: {cores: 4}"),
        Lab::new(&with_web1("", "")),
    );
    let elsewhere = lab.project.pvbook("apply plan.json");
    let elsewhere = elsewhere
        .env("PVE_URL", twin.sim.url())
        .env("PVE_TOKEN", twin.sim.token())
        .env("PVE_FINGERPRINT", twin.sim.fingerprint());
    twin.without_writes(|| elsewhere.run())
        .exits(1)
        .says("made for another cluster");
    apply(&lab, "--sim").exits(1).says("made on a real cluster");
}

#[test]
fn only_the_orphans_of_the_plan_are_pruned() {
    let member = |vmid: u32, name: &str| {
        let marker = format!("[//]: # (pvbook v1 vmid={vmid} made fleet=prod fleet.host={name})");
        json!({"vmid": vmid, "name": name, "config": {"description": marker}})
    };
    let guests: Vec<_> = (1..=4)
        .map(|n| member(100 + n, &format!("vm{n}")))
        .collect();
    let lab = Lab::new(&json!({ "guests": guests }).to_string()).numbered(3);
    lab.project
        .write("inventory/group_vars/fleet.yml", "pve_fleet: prod");
    save(lab.play("- vm_info:"), "--prune");
    add_guest(&lab, member(105, "vm5"));
    refused(&lab).says("would destroy the guest vm5 (105)");
    lab.sim.remove_guest(105).unwrap();
    apply(&lab, "").success();
    assert_eq!(lab.vmids(), [101, 102, 103]);
}

#[test]
fn a_token_that_only_reads_can_make_the_plan_for_another() {
    let users = "users: {ci@pve: {tokens: {plan: {privsep: false}}}}\nacl: [{path: /, to: ci@pve, role: PVEAuditor}]";
    let lab = Lab::new(users);
    lab.play(
        "- vm: {template: debian-12, cores: 3, ipconfig0: ip=dhcp, disks: {scsi0: {size: 9G}}}",
    );
    let plan = lab.command("plan", "--save plan.json");
    let plan = plan.env("PVE_TOKEN", lab.sim.token_of("ci@pve!plan").unwrap());
    plan.run().success().says("a run would fail");
    apply(&lab, "").success();
    assert!(lab.guest(101).running && lab.value(101, "cores") == "3");
}

#[test]
fn a_disk_whose_name_only_the_run_can_tell_is_destroyed_as_planned() {
    let lab = saved(
        "- pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: [images]}\n\
         - vm_disk: {disk: scsi1, storage: nas, size: 4G}\n\
         - vm_disk: {disk: scsi1, state: absent}",
    );
    assert!(lab.project.read("plan.json").contains("(undetermined #"));
    apply(&lab, "").success().says("changed=3");
    assert_eq!(lab.value(101, "scsi1"), "");
}

#[test]
fn a_guest_that_is_placed_twice_gets_the_planned_node_each_time() {
    let local = "{vmid: 300, name: local, node: pve2, config: {template: 1, scsi0: 'local-lvm:1'}}";
    let lab =
        Lab::new(&format!("guests: [{local}]")).hosts("web1: {pve_vmid: 101, pve_node: auto}");
    lab.play("- vm_clone: {template: debian-12}\n- vm_destroy:\n- vm_clone: {template: local, full: false}");
    save(&lab, "").says("on pve1").says("on pve2");
    apply(&lab, "").success().says("changed=3");
    assert_eq!(lab.guest(101).node, "pve2");
}
