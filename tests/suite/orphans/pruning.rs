//! What `--prune` does after the last play.

use serde_json::json;

use super::{in_fleet, lab_of, member, members, orphans, plan};
use crate::fleet::lab::Lab;

fn files(lab: &Lab, content: &str) -> Vec<String> {
    let any = lab
        .sim
        .file_path("pve1", &format!("local:{content}/any"))
        .unwrap();
    crate::support::names_in(any.parent().unwrap())
}

#[test]
fn an_orphan_is_shut_down_last_and_takes_only_its_own_things() {
    let lab = Lab::new("").hosts(
        "vm1: {pve_vmid: 101}, vm2: {pve_vmid: 102}, vm3: {pve_vmid: 103}, vm4: {pve_vmid: 104}",
    );
    in_fleet(&lab, "prod");
    lab.apply(
        r##"
        - vm_clone: {template: debian-12}
        - when: pve_vmid is odd
          block:
            - snippet_upload: {storage: local, filename: shared.yml, content: "#cloud-config\n"}
            - snippet_upload: {storage: local, filename: "pvbook-ci-{{ pve_vmid }}-user.yml", content: "#cloud-config\n"}
            - vm_config: {cicustom: "vendor=local:snippets/shared.yml,user=local:snippets/pvbook-ci-{{ pve_vmid }}-user.yml"}
        - cloudinit_iso: {storage: local, vendor_data: "#cloud-config\n"}
          when: pve_vmid is even
        - vm_power: {state: started}
        - ha_resource: {state: started}
          when: pve_vmid is odd
        "##,
    )
    .success();
    let lab = lab.numbered(2);
    lab.play("- vm_config: {onboot: true}");
    let (ran, requests) = lab.recording(|| lab.run_with("--prune").success());

    assert_eq!(lab.vmids(), [101, 102]);
    assert_eq!(ran.task("vm4", "destroy the orphan").status, "changed");
    let writes = requests.iter().filter(|request| request.is_write());
    let paths: Vec<_> = writes
        .map(|request| request.path.as_str())
        .filter(|path| !path.contains("firewall"))
        .collect();
    assert!(
        paths[..2].iter().all(|path| path.ends_with("/config")),
        "{paths:#?}"
    );
    assert_eq!(
        (lab.sent("POST", "/shutdown"), lab.sent("POST", "/stop")),
        (2, 0),
        "{paths:#?}"
    );
    assert_eq!(
        files(&lab, "snippets"),
        ["pvbook-ci-101-user.yml", "shared.yml"]
    );
    assert!(matches!(&files(&lab, "iso")[..], [kept] if kept.contains("-102-")));
    let resources = lab.sim.api("GET", "/cluster/ha/resources", &[]).unwrap();
    assert!(matches!(&resources.as_array().unwrap()[..], [kept] if kept["sid"] == "vm:101"));
    assert!(lab.sim.state().strays().is_empty());
    lab.without_writes(|| lab.run_with("--prune").success());
}

#[test]
fn containers_and_a_vm_that_ignores_its_shutdown_are_pruned() {
    let mut guests = members(6);
    for guest in &mut guests[3..] {
        guest["running"] = true.into();
    }
    guests[3]["behaviour"] = json!({"ignores_shutdown": true});
    for container in &mut guests[4..] {
        container["type"] = "lxc".into();
        container["config"] =
            json!({"rootfs": "ceph:1", "description": container["config"]["description"]});
    }
    guests[5]["ha"] = "started".into();
    let lab = lab_of(&json!({ "guests": guests }), 3);
    lab.run_with("--prune").success();
    assert_eq!(lab.vmids(), [101, 102, 103]);
}

#[test]
fn nothing_is_pruned_in_check_mode_or_after_a_failure() {
    let lab = lab_of(&json!({"guests": members(3)}), 2);
    let checked = lab.without_writes(|| lab.run_with("--prune --check").success());
    assert_eq!(checked.task("vm3", "destroy the orphan").status, "changed");
    lab.play("- fail:\n  when: inventory_hostname == 'vm2'");
    let ran = lab.command("run", "--prune").run().exits(2);
    ran.says("nothing is pruned")
        .says("To retry")
        .never_says(" -l ");
    assert_eq!(
        plan(&lab, "--prune").exits(2).events("plan")[0]["destroy"],
        0
    );
    assert_eq!(lab.vmids(), [101, 102, 103]);
}

/// A play that has someone else act on the cluster while it runs.
fn prune_while(lab: &Lab, meddle: impl FnOnce()) -> crate::support::Ran {
    let gate = lab.project.path("gate");
    lab.play(&format!(
        "- debug: {{msg: at the gate}}\n- wait_for: {{path: '{}', sleep: 1}}\n  delegate_to: localhost\n  run_once: true",
        gate.display()
    ));
    let mut run = lab.command("run", "--prune").spawn();
    run.wait_for("at the gate");
    meddle();
    std::fs::write(gate, "").unwrap();
    run.wait()
}

#[test]
fn the_prune_looks_afresh_after_the_last_play() {
    let lab = lab_of(&json!({"guests": members(8)}), 4);
    let edit = |vmid, key, value: &str| lab.sim.edit_config(vmid, key, Some(value)).unwrap();
    let ran = prune_while(&lab, || {
        edit(
            105,
            "description",
            member(105, "vm5", "staging")["config"]["description"]
                .as_str()
                .unwrap(),
        );
        edit(106, "protection", "1");
        lab.sim.remove_guest(107).unwrap();
        for newcomer in [member(107, "new", "prod"), member(109, "newer", "prod")] {
            lab.sim
                .add_guest(serde_json::from_value(newcomer).unwrap())
                .unwrap();
        }
    });
    ran.exits(2)
        .says("VM 106 (vm6) is protected")
        .says("VM 107 (new) has become an orphan during the run");
    assert_eq!(lab.vmids(), [101, 102, 103, 104, 105, 106, 107, 109]);
}

#[test]
fn a_node_that_fails_during_the_plays_stops_the_prune() {
    let mut guests = members(3);
    guests[0]["node"] = "pve3".into();
    let lab = lab_of(&json!({ "guests": guests }), 2);
    let ran = prune_while(&lab, || lab.sim.node_down("pve3").unwrap());
    ran.exits(1).says("node pve3 is down");
    assert_eq!(lab.vmids(), [101, 102, 103]);
}

#[test]
fn a_fleet_is_pruned_only_on_the_cluster_that_its_plays_use() {
    let (own, other) = (
        lab_of(&json!({"guests": members(3)}), 2),
        lab_of(&json!({"guests": members(3)}), 2),
    );
    // The environment leads to the other cluster, and so do the variables of the first play.
    let login = json!({
        "pve_url": own.sim.url(), "pve_token": own.sim.token(), "pve_fingerprint": own.sim.fingerprint(),
    });
    other.project.write("login.yml", &login.to_string());
    other.project.write(
        "site.yml",
        "
        - {hosts: fleet, gather_facts: false, tasks: [debug: {}]}
        - {hosts: fleet, gather_facts: false, vars_files: [login.yml], tasks: [vm_info: {}]}
        ",
    );
    assert_eq!(orphans(&plan(&other, "")), [103]);
    other.without_writes(|| other.run_with("--prune").success());
    assert_eq!(own.vmids(), [101, 102]);

    let tasks = json!([{"vm_info": {}, "vars": login}]);
    other.play(&tasks.to_string());
    other.without_writes(|| {
        other
            .run_with("--prune")
            .exits(1)
            .says("use another cluster")
    });
}

#[test]
fn a_copy_of_a_pruned_guest_that_gets_its_id_is_in_no_fleet() {
    for task in [
        "- vm_clone: {template: debian-12, node: pve1}",
        "- vm_clone: {template: debian-12, node: pve1, cores: 3}",
        "- vm_create: {node: pve1}",
        "- vm: {template: debian-12, node: pve1, cores: 3, state: stopped}",
    ] {
        assert_copy_is_spared(task);
    }
}

fn assert_copy_is_spared(task: &str) {
    let lab = lab_of(&json!({}), 3);
    lab.apply(task).success();
    let clone_by_hand = |lab: &Lab, source: u32, id: &str, name: &str| {
        let path = format!("/nodes/pve1/qemu/{source}/clone");
        lab.sim
            .api("POST", &path, &[("newid", id), ("name", name)])
            .unwrap();
        lab.sim.wait_idle();
    };
    clone_by_hand(&lab, 103, "500", "golden");
    let lab = lab.numbered(2);
    lab.run_with("--prune").success();
    assert_eq!(lab.vmids(), [101, 102, 500]);

    clone_by_hand(&lab, 500, "103", "accounting");
    lab.without_writes(|| lab.run_with("--prune").success());
}

#[test]
fn a_guest_that_a_skipped_task_describes_is_not_pruned() {
    let lab = lab_of(&json!({"guests": members(3)}), 2);
    let task = "vm_clone: {template: debian-12, name: vm3, vmid: 103}, run_once: true";
    for (keyword, flags) in [("tags: db", "--skip-tags db"), ("when: false", "")] {
        lab.play(&format!("- {{{task}, {keyword}}}"));
        lab.without_writes(|| lab.run_with(&format!("--prune {flags}")).success());
    }
}
