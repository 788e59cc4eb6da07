//! The orphans in a plan.

use serde_json::json;

use super::{CLONE, lab_of, member, members, membership, orphans, plan};

#[test]
fn a_plan_lists_orphans_and_only_prune_touches_them() {
    let mut guests = members(3);
    guests.extend([
        member(150, "theirs", "staging"),
        json!({"vmid": 151, "name": "by-hand"}),
    ]);
    let lab = lab_of(&json!({ "guests": guests }), 2);
    lab.run().success().never_says("orphan");
    assert_eq!(lab.vmids(), [101, 102, 103, 150, 151]);
    lab.plan("--exit-code")
        .success()
        .says("The fleet prod has 1 orphan, which only --prune destroys:\n    vm3 (103 on pve1)\n");
    assert_eq!(
        plan(&lab, "").events("plan")[0]["orphans"],
        json!([{"vmid": 103, "name": "vm3", "node": "pve1", "fleet": "prod", "host": "vm3"}])
    );
    assert_eq!(orphans(&plan(&lab, "-l vm1")), [103]);
    lab.plan("--prune --exit-code")
        .exits(3)
        .says("- vm3 (103 on pve1)")
        .says("0 to change, 1 to destroy");
    lab.play("- fail:");
    assert_eq!(orphans(&plan(&lab, "").exits(2)), [103]);
}

#[test]
fn a_rename_in_progress_is_no_orphan() {
    let lab = lab_of(&json!({"guests": members(3)}), 0)
        .hosts("one: {was: vm1}, two: {was: vm2, pve_vmid: 102}, vm3: {}");
    lab.play("- vm_clone: {template: debian-12, rename_from: '{{ was | default(omit) }}'}\n  tags: rename");
    for flags in ["", "-l vm3", "--skip-tags rename", "--prune"] {
        assert_eq!(orphans(&plan(&lab, flags).success()), [0; 0], "{flags}");
    }
    lab.run_with("--prune --skip-tags rename").success();
    lab.run_with("--prune").success();
    assert_eq!(lab.vmids(), [101, 102, 103]);
    assert_eq!(membership(&lab, 101), "fleet=prod fleet.host=one");
    assert_eq!(lab.value(101, "name"), "one");
}

#[test]
fn a_rename_in_an_included_file_saves_its_guest() {
    let lab = lab_of(&json!({"guests": members(2)}), 0).hosts("vm1: {}, two: {}");
    lab.project
        .write("rename.yml", "- vm_config: {rename_from: vm2}");
    lab.play("- include_tasks: rename.yml\n  tags: never");
    assert_eq!(orphans(&plan(&lab, "").success()), [0; 0]);
    lab.play("- include_tasks: '{{ \"rename.yml\" }}'\n  when: inventory_hostname == 'two'");
    assert_eq!(orphans(&plan(&lab, "--prune").success()), [0; 0]);
    lab.run_with("--prune").success();
    assert_eq!(lab.value(102, "name"), "two");
}

#[test]
fn a_guest_that_the_playbook_destroys_or_that_any_source_lists_is_no_orphan() {
    let lab = lab_of(&json!({"guests": members(2)}), 1);
    lab.play("- vm_destroy: {name: vm2, vmid: 102}");
    assert_eq!(orphans(&plan(&lab, "").success()), [0; 0]);
    lab.play("- debug:");
    assert_eq!(orphans(&plan(&lab, "")), [102]);
    assert_eq!(orphans(&plan(&lab, "-i vm2,")), [0; 0]);
    lab.project.write("inventory/live.pve.yml", "plugin: pve");
    assert_eq!(orphans(&plan(&lab, "")), [0; 0]);
}

#[test]
fn a_group_names_its_fleet_when_its_last_host_is_gone() {
    let lab = lab_of(&json!({"guests": members(2)}), 0);
    assert_eq!(orphans(&plan(&lab, "")), [101, 102]);
    lab.without_writes(|| lab.run_with("--prune").exits(1).says("2 of 2"));
    lab.run_with("--prune --max-destroy 2").success();
    assert_eq!(lab.vmids(), [0; 0]);
}

#[test]
fn a_plan_says_that_a_node_which_is_down_may_hold_orphans() {
    let mut guests = members(3);
    guests[2]["node"] = "pve3".into();
    let lab = lab_of(&json!({ "guests": guests }), 1);
    lab.sim.node_down("pve3").unwrap();
    assert_eq!(
        orphans(&plan(&lab, "").success().says("node pve3 is down")),
        [102]
    );
}

#[test]
fn the_search_reads_only_the_guests_that_have_no_host() {
    let mut guests = members(22);
    // Their names are not their hosts', so only the play's own reads tell whose they are.
    for (n, guest) in (1..=20).zip(&mut guests) {
        guest["name"] = format!("prod-vm{n}").into();
    }
    let hosts: Vec<_> = (1..=20).map(|n| format!("vm{n}: {{}}")).collect();
    let lab = lab_of(&json!({ "guests": guests }), 0).hosts(&hosts.join(", "));
    lab.play(&CLONE.replace('}', ", name: 'prod-{{ inventory_hostname }}'}"));
    let (_, without) = lab.recording(|| plan(&lab, r#"-e '{"pve_fleet": null}'"#).success());
    let (planned, with) = lab.recording(|| plan(&lab, "").success());
    assert_eq!(orphans(&planned), [121, 122]);
    // Besides the two orphans, there are the template and the list of nodes.
    assert!(with.len() <= without.len() + 4, "{with:#?}");
}
