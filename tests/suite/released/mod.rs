//! What a release stored opens whole in every later one.
//!
//! Each folder is named for a release's commit. That release encrypted its vaults, and ran its `site.yml` on its
//! `cluster.yml` to write `state.json`, with the guests' markers in it. Never write those files anew.

use serde_json::Value;

use crate::support::{Project, repository};

const FILES: [&str; 7] = [
    "cluster.yml",
    "group_vars/all.yml",
    "hosts.yml",
    "password",
    "site.yml",
    "state.json",
    "vault.yml",
];
const PLAYBOOK: &str =
    "site.yml -i hosts.yml --vault-password-file password --sim-time-scale 0.002";

fn stored_by(release: &str) -> Project {
    let project = Project::new();
    for file in FILES {
        project.write_bytes(
            file,
            &std::fs::read(repository(&format!(
                "tests/suite/released/{release}/{file}"
            )))
            .unwrap(),
        );
    }
    project
}

/// The paths at which `old` has something that `new` lacks or has otherwise.
fn losses(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match old {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| losses(&format!("{path}/{key}"), field, &new[key]))
            .collect(),
        Value::Array(items) => {
            let items = items.iter().enumerate();
            items
                .flat_map(|(index, item)| losses(&format!("{path}/{index}"), item, &new[index]))
                .collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![path.to_owned()],
    }
}

#[test]
fn guests_that_a_release_made_rerun_with_no_change_and_their_state_stays_whole() {
    let project = stored_by("38ce86b");
    let state = || serde_json::from_str::<Value>(&project.read("state.json")).unwrap();
    let before = state();
    project
        .json(&format!(
            "plan {PLAYBOOK} --sim-state state.json --exit-code"
        ))
        .success();
    let ran = project
        .json(&format!("run {PLAYBOOK} --sim-state state.json"))
        .success();
    assert_eq!(
        (ran.changed(), ran.events("warning").len()),
        (0, 0),
        "{ran}"
    );
    // The simulator counts how often it has been started.
    assert_eq!(losses("", &before, &state()), ["/world/runs"]);
}

#[test]
fn guests_that_a_release_made_are_unchanged_by_an_equivalent_vm_task() {
    let site = r##"
        - hosts: all
          gather_facts: false
          vars_files: [vault.yml]
          tasks:
            - vm:
                template: debian-12
                pool: web
                description: Web tier
                ciuser: admin
                cipassword: "{{ admin_password }}"
                ipconfig0: { ip: dhcp }
                disks: { scsi0: { size: 10G } }
                vendor_data: "#cloud-config\npackages: [nginx]\n"
                allow: [reboot]
    "##;
    let project = stored_by("38ce86b").with("site.yml", site);
    let ran = project
        .json(&format!("run {PLAYBOOK} --sim-state state.json"))
        .success();
    assert_eq!(
        (ran.changed(), ran.events("warning").len()),
        (0, 0),
        "{ran}"
    );
    for (host, way) in [("web1", "snippet"), ("web2", "iso")] {
        assert_eq!(ran.task(host, "vm").result["cloud_init"], way);
    }
}

#[test]
fn a_marker_of_a_release_still_says_that_pvbook_made_the_guest() {
    let project = stored_by("38ce86b");
    let destroy =
        "exec vm_destroy name=web2 force=true --sim-state state.json --sim-time-scale 0.002";
    assert_eq!(project.json(destroy).success().changed(), 1);
    assert!(
        !project.read("state.json").contains("pvbook-ci-100-"),
        "its cloud-init ISO is left"
    );
}

#[test]
fn the_vaults_and_the_cluster_file_of_a_release_open() {
    let project = stored_by("38ce86b");
    let viewed = project
        .run("vault view vault.yml --vault-password-file password")
        .success();
    assert_eq!(viewed.stdout, "admin_password: correct horse\n");
    project.write(
        "check.yml",
        "[{hosts: web1, gather_facts: no, tasks: [assert: {that: inline_secret == 'battery staple'}]}]",
    );
    project
        .run("run check.yml -i hosts.yml --vault-password-file password")
        .success();
    project
        .run("exec ct_info vmid=200 --sim-cluster cluster.yml")
        .success()
        .says("proxy");
}

#[test]
fn guests_that_a_release_made_join_a_fleet_with_no_other_change_and_can_then_be_pruned() {
    let project = stored_by("38ce86b");
    let guests = || {
        let state: Value = serde_json::from_str(&project.read("state.json")).unwrap();
        state["world"]["guests"].clone()
    };
    let before = guests();
    let site = format!("{PLAYBOOK} --sim-state state.json -e pve_fleet=prod");
    project
        .run(&format!("plan {site}"))
        .success()
        .says("+ fleet: prod  [live]")
        .says("Changes: 2 live.");
    project.run(&format!("run {site}")).success();
    assert_eq!(
        losses("", &before, &guests()),
        ["/100/config/description", "/101/config/description"]
    );

    project.write("hosts.yml", "all: {hosts: {web1: {pve_vmid: 101}}}");
    project.run(&format!("run {site} --prune")).success();
    let left: Vec<_> = guests().as_object().unwrap().keys().cloned().collect();
    assert_eq!(left, ["101", "200", "9000"]);
}
