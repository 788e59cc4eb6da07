//! Where `snippet_upload` puts a file, and who may read it there.

use std::os::unix::fs::PermissionsExt;

use crate::fleet::lab::{Lab, with_web1};

const UPLOAD: &str = "- snippet_upload: {storage: local, filename: s.yml, content: \"#cloud-config\\ntimezone: UTC\\n\"}";

fn mode(path: &std::path::Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn only_its_owner_reads_a_snippet_and_an_open_one_is_closed() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply(UPLOAD).success();
    let path = lab.sim.file_path("pve1", "local:snippets/s.yml").unwrap();
    assert_eq!(mode(&path), 0o600);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    lab.plan("")
        .success()
        .says("0644")
        .says("0600")
        .never_says("timezone");
    assert_eq!((lab.run().success().changed(), mode(&path)), (1, 0o600));
    lab.settled();
}

#[test]
fn a_hookscript_is_executable() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- snippet_upload: {storage: local, filename: hook, content: \"#!/bin/sh\\r\\nexit 0\\r\\n\"}")
        .success();
    let path = lab.sim.file_path("pve1", "local:snippets/hook").unwrap();
    assert_eq!(mode(&path), 0o700);
    assert!(
        std::process::Command::new(&path)
            .status()
            .unwrap()
            .success()
    );
    lab.settled();
}

/// Runs the play on a simulator inside pvbook, where each node has its own files, and counts the snippet's copies.
fn copies_after(tasks: &str) -> usize {
    let lab = Lab::new("");
    lab.project.write("cluster.yml", &with_web1("", ""));
    lab.play(tasks)
        .run_with("--sim-state state.json --sim-cluster cluster.yml --sim-time-scale 0.005")
        .success();
    let state: serde_json::Value = serde_json::from_str(&lab.project.read("state.json")).unwrap();
    state["files"].to_string().matches("snippets/s.yml").count()
}

#[test]
fn every_node_gets_a_copy_unless_the_task_says_otherwise() {
    assert_eq!(copies_after(UPLOAD), 3);
    assert_eq!(
        copies_after(&UPLOAD.replace("filename", "all_nodes: false, filename")),
        1
    );
    assert_eq!(
        copies_after(&UPLOAD.replace("filename", "node: pve1, filename")),
        1
    );
}

#[test]
fn another_node_out_of_reach_is_a_warning_and_under_ha_a_failure() {
    let nodes = "nodes: {hosts: {'pve[1:2]': {ansible_connection: local}, pve3: {ansible_ssh_executable: 'false'}}}";
    let lab = Lab::new(&with_web1("", ""));
    lab.project.write("inventory/nodes.yml", nodes);
    lab.apply(UPLOAD).success().says("pve3 is left out");

    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.project.write("inventory/nodes.yml", nodes);
    let ran = lab.apply(UPLOAD).says("HA may start VM 101 (web1) on pve3");
    assert_ne!(ran.code, Some(0));
}

#[test]
fn a_snippet_goes_to_the_directory_that_the_storage_names() {
    let lab = Lab::new(
        "storages: [{name: local, content: [snippets], content_dirs: {snippets: cloud}}]\ntemplates: []",
    );
    lab.apply(UPLOAD).success();
    let path = lab.sim.file_path("pve1", "local:snippets/s.yml").unwrap();
    assert!(path.ends_with("cloud/s.yml") && path.exists(), "{path:?}");
}
