//! `snippet_upload` with `state: absent`, and the snippets that go with a destroyed VM.

use crate::fleet::lab::{Lab, with_web1};
use crate::lifecycle::sweeps::sweeps;
use crate::reliability::sweep::Scenario;

const FILE: &str = "files: [{volid: 'local:snippets/s.yml', content: '#cloud-config'}]\n";
const REMOVE: &str = "- snippet_upload: {storage: local, filename: s.yml, state: absent}";
const USES_IT: &str = "cicustom: 'vendor=local:snippets/s.yml'";

fn lab(config: &str) -> Lab {
    Lab::new(&format!("{FILE}{}", with_web1(config, "")))
}

/// `REMOVE` with more arguments.
fn remove(more: &str) -> String {
    REMOVE.replace('}', &format!(", {more}}}"))
}

fn is_there(lab: &Lab) -> bool {
    let path = lab.sim.file_path("pve1", "local:snippets/s.yml");
    path.unwrap().exists()
}

#[test]
fn an_unused_snippet_is_removed_without_ssh() {
    let lab = lab("cicustom: 'vendor=local:snippets/s.yml.new'");
    lab.reach_nodes(super::NO_SSH);
    lab.play(REMOVE)
        .plan("")
        .success()
        .says("local:snippets/s.yml on pve3")
        .says("destroys");
    assert!(is_there(&lab));
    assert_eq!(lab.run().success().changed(), 1);
    assert!(!is_there(&lab));
    lab.settled();
}

#[test]
fn it_goes_from_the_nodes_that_an_upload_would_write_to() {
    for (tasks, copies_left) in [(REMOVE.to_owned(), 0), (remove("node: pve1"), 2)] {
        let lab = Lab::new("");
        lab.project
            .write("cluster.yml", &format!("{FILE}{}", with_web1("", "")));
        lab.play(&tasks)
            .run_with("--sim-state state.json --sim-cluster cluster.yml --sim-time-scale 0.005")
            .success();
        let state: serde_json::Value =
            serde_json::from_str(&lab.project.read("state.json")).unwrap();
        let files = state["files"].to_string();
        assert_eq!(files.matches("snippets/s.yml").count(), copies_left);
    }
}

#[test]
fn a_snippet_that_a_guest_names_stays_unless_the_task_forces_it() {
    for (config, user) in [
        (USES_IT, "cicustom of VM 101"),
        ("hookscript: 'local:snippets/s.yml'", "hookscript of VM 101"),
    ] {
        let lab = lab(config);
        lab.refuses(REMOVE).says("is in use").says(user);
        assert!(is_there(&lab));
        lab.apply(&remove("force: true")).success();
        assert!(!is_there(&lab));
    }
}

#[test]
fn a_guest_that_an_earlier_task_frees_or_destroys_is_no_obstacle() {
    for earlier in ["vm_config: {delete: cicustom}", "vm_destroy:"] {
        let lab = lab(USES_IT);
        lab.play(&format!("- {earlier}\n{REMOVE}"))
            .plan("")
            .success()
            .says("local:snippets/s.yml on pve1");
        assert_eq!(lab.run().success().changed(), 2);
        assert!(!is_there(&lab));
    }
}

#[test]
fn a_guest_that_an_earlier_task_points_at_it_is_an_obstacle() {
    let lab = lab("");
    lab.refuses(&format!("- vm_config: {{{USES_IT}}}\n{REMOVE}"))
        .says("is in use");
}

#[test]
fn it_stays_while_a_node_with_guests_is_down() {
    let lab = Lab::new(&format!("{FILE}{}", with_web1(USES_IT, "node: pve3")))
        .hosts("other: {pve_node: pve1}");
    lab.sim.node_down("pve3").unwrap();
    lab.refuses(REMOVE).says("node pve3 is offline");
}

#[test]
fn a_login_that_cannot_see_snippets_is_not_told_that_it_is_gone() {
    let login = "login: ci@pve!t\nusers: {ci@pve: {tokens: {t: {privsep: false}}}}\n\
                 acl: [{path: /, to: ci@pve, role: PVEAuditor}]\n";
    let lab = Lab::new(&format!("{FILE}{login}{}", with_web1("", "")));
    lab.refuses(REMOVE).says("Datastore.Allocate");
}

#[test]
fn arguments_that_the_state_has_no_use_for_are_refused() {
    let lab = lab("");
    lab.refuses(&remove("content: x"))
        .says("goes by `filename` alone");
    lab.refuses("- snippet_upload: {storage: local, filename: s.yml, content: x, force: true}")
        .says("`force` goes with `state: absent`");
}

/// VM 101 with a snippet of its own on every node, beside a file of the user's and one of VM 1011.
const OWN_FILES: &str = "
files:
  - {volid: 'local:snippets/pvbook-ci-101-vendor.yml', content: '#cloud-config'}
  - {volid: 'local:snippets/pvbook-ci-1011-vendor.yml', content: '#cloud-config'}
  - {volid: 'local:snippets/s.yml', content: '#cloud-config'}
guests:
  - {vmid: 101, name: web1, config: {cicustom: 'user=local:snippets/s.yml,vendor=local:snippets/pvbook-ci-101-vendor.yml'}}
";
const OWN: &str = "local:snippets/pvbook-ci-101-vendor.yml";

fn has(lab: &Lab, volid: &str) -> bool {
    lab.sim.file_path("pve1", volid).unwrap().exists()
}

#[test]
fn a_destroyed_vm_takes_its_own_snippets_and_no_other() {
    let lab = Lab::new(OWN_FILES);
    lab.play("- vm_destroy:").plan("").says(OWN);
    lab.run().success();
    assert!(lab.vmids().is_empty() && !has(&lab, OWN));
    assert!(is_there(&lab) && has(&lab, "local:snippets/pvbook-ci-1011-vendor.yml"));
}

#[test]
fn a_destroyed_vm_leaves_the_snippet_that_its_clone_uses() {
    let clone =
        format!("  - {{vmid: 102, name: copy, node: pve2, config: {{cicustom: 'vendor={OWN}'}}}}");
    let lab = Lab::new(&format!("{OWN_FILES}{clone}"));
    lab.apply("- vm_destroy:")
        .success()
        .says("is kept, as VM 102");
    assert_eq!(lab.vmids(), [102]);
    assert!(has(&lab, OWN));
}

#[test]
fn a_node_that_is_down_keeps_its_copy_but_not_the_vm() {
    let lab = Lab::new(OWN_FILES);
    lab.sim.node_down("pve3").unwrap();
    lab.apply("- vm_destroy:")
        .success()
        .says("pve3 is offline, so that node is left out for the removal of local:snippets/pvbook-ci-101-");
    assert!(lab.vmids().is_empty() && !has(&lab, OWN));
}

sweeps! {
    a_destroy_with_own_snippets: Scenario {
        cluster: OWN_FILES,
        hosts: "web1: {pve_vmid: 101}",
        setup: None,
        tasks: "- vm_destroy:",
        variables: "",
    };
    a_removal: Scenario {
        cluster: "
files: [{volid: 'local:snippets/s.yml', content: '#cloud-config'}]
guests: [{vmid: 150, name: a, config: {cicustom: 'vendor=local:snippets/s.yml'}}]",
        hosts: "a: {pve_vmid: 150}",
        setup: None,
        tasks: "- vm_config: {delete: cicustom}\n- snippet_upload: {storage: local, filename: s.yml, state: absent}",
        variables: "",
    };
}
