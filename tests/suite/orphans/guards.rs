//! What `--prune` refuses. Each refusal comes before the first play, in a plan as in a run.

use serde_json::{Value, json};

use super::{in_fleet, lab_of, member, members};
use crate::fleet::lab::Lab;

#[track_caller]
fn assert_refused(lab: &Lab, flags: &str, reason: &str) {
    for verb in ["plan", "run"] {
        let ran =
            lab.without_writes(|| lab.command(verb, &format!("--prune {flags}")).json().run());
        let ran = ran.exits(1).says(reason);
        assert!(ran.tasks().is_empty(), "{ran}");
    }
}

#[test]
fn a_limit_or_an_inventory_that_is_not_whole_is_refused() {
    let lab = lab_of(&json!({"guests": members(3)}), 2);
    assert_refused(&lab, "-l fleet", "`--limit` is given");
    assert_refused(&lab, "-i missing.yml", "does not exist");
    let project = lab.project.with_script("more.sh", "#!/bin/sh\nexit 1\n");
    let lab = Lab { project, ..lab };
    assert_refused(&lab, "-i more.sh", "more.sh");
    assert_refused(&lab, "-i more.sh --sim", "an inventory source was left out");
    lab.project
        .write("inventory/host_vars/pve1.yml", "pve_vmid: [");
    assert_refused(&lab, "", "cannot read the variables of pve1");
}

#[test]
fn an_inventory_that_names_no_fleet_is_refused() {
    let lab = lab_of(&json!({"guests": members(3)}), 2);
    in_fleet(&lab, "null");
    assert_refused(&lab, "", "the inventory names no fleet");
}

#[test]
fn more_than_half_of_a_fleet_goes_only_with_max_destroy() {
    let mut guests = members(5);
    guests.extend((1..=3).map(|n| member(200 + n, &format!("theirs{n}"), "staging")));
    let lab = lab_of(&json!({ "guests": guests }), 2);
    assert_refused(&lab, "", "more than half of the fleet `prod`, 3 of 5");
    assert_refused(&lab, "--max-destroy 2", "--max-destroy 2");
    // Hosts whose guests are yet to be made are no sign that the inventory is the right one.
    let lab = lab.hosts("vm1: {}, vm2: {}, new1: {}, new2: {}");
    assert_refused(&lab, "", "3 of 5");
    let lab = lab.numbered(2);
    lab.run_with("--prune --max-destroy 3").success();
    assert_eq!(lab.vmids(), [101, 102, 201, 202, 203]);
    let lab = lab.numbered(1);
    assert_refused(&lab, "--max-destroy 0", "--max-destroy 0");
    lab.run_with("--prune").success();
    assert_eq!(lab.vmids(), [101, 201, 202, 203]);
}

#[test]
fn a_node_that_is_down_is_refused_if_it_holds_guests() {
    let mut guests = members(3);
    guests.push(json!({"vmid": 300, "name": "any", "node": "pve3"}));
    let lab = lab_of(&json!({ "guests": guests }), 2);
    lab.sim.node_down("pve3").unwrap();
    assert_refused(&lab, "", "node pve3 is down");
    lab.sim.node_up("pve3").unwrap();
    lab.sim.node_down("pve2").unwrap();
    lab.run_with("--prune").success();
    assert_eq!(lab.vmids(), [101, 102, 300]);
}

fn with_grants(grants: &[(&str, &str)]) -> Value {
    let mut guests = members(3);
    guests.push(json!({"vmid": 300, "name": "hidden"}));
    guests[2]["pool"] = "web".into();
    let grants = grants
        .iter()
        .map(|(path, role)| json!({"path": path, "to": "ops@pve", "role": role}));
    json!({
        "guests": guests,
        "pools": {"web": {}},
        "users": {"ops@pve": {"tokens": {"ci": {"privsep": false}}}},
        "acl": grants.collect::<Vec<_>>(),
        "login": "ops@pve!ci",
    })
}

#[test]
fn a_login_that_cannot_see_every_guest_is_refused() {
    for grants in [
        [("/pool/web", "PVEAdmin"), ("/vms/101", "PVEAdmin")],
        [("/", "PVEAdmin"), ("/vms/300", "NoAccess")],
        [("/", "PVEAdmin"), ("/vms/300", "PVEDatastoreUser")],
    ] {
        assert_refused(
            &lab_of(&with_grants(&grants), 2),
            "",
            "cannot see every guest",
        );
    }
}

#[test]
fn a_login_that_may_not_destroy_an_orphan_is_refused() {
    let lab = lab_of(
        &with_grants(&[("/", "PVEAuditor"), ("/vms/101", "PVEAdmin")]),
        2,
    );
    assert_refused(&lab, "", "VM.Allocate");
}

#[test]
fn an_orphan_whose_data_someone_has_kept_is_refused() {
    for (vmid, key, value, reason) in [
        (103, "protection", "1", "VM 103 (vm3) is protected"),
        (
            103,
            "unused0",
            "ceph:vm-103-disk-7",
            "has the detached disk ceph:vm-103-disk-7",
        ),
        (101, "scsi1", "ceph:vm-103-disk-0", "is attached to VM 101"),
    ] {
        let mut guests = members(4);
        guests[2]["running"] = true.into();
        let lab = lab_of(&json!({ "guests": guests }), 2);
        lab.sim.edit_config(vmid, key, Some(value)).unwrap();
        assert_refused(&lab, "", reason);
    }
}
