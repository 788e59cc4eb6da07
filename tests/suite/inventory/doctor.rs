//! `pvbook doctor`.

use super::{cluster_of_listeners, connected};
use crate::support::{Project, Ran, Sim};

/// The status of each check of one kind.
fn statuses(ran: &Ran, check: &str) -> Vec<String> {
    let events = ran
        .events("check")
        .into_iter()
        .filter(|event| event["check"] == check);
    events
        .map(|event| event["status"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_ready_cluster_passes_and_is_only_read() {
    for version in ["7.4", "8.4", "9.2"] {
        let sim = Sim::of(&format!("pve_version: '{version}'"));
        let secret = sim.token().split_once('=').unwrap().1;
        connected(&sim)
            .run("doctor --no-ssh")
            .success()
            .says(version)
            .says("0 problems, 0 warnings")
            .never_says(secret);
        assert!(sim.writes().is_empty());
    }
}

#[test]
fn a_connection_that_fails_says_why() {
    let sim = Sim::start();
    let project = connected(&sim);
    project
        .pvbook("doctor")
        .env("PVE_FINGERPRINT", "")
        .run()
        .exits(2)
        .says(sim.fingerprint());
    project
        .pvbook("doctor")
        .env("PVE_TOKEN", "root@pam!sim=canary")
        .run()
        .exits(2)
        .says("401")
        .never_says("canary");
    Project::new().run("doctor").exits(1).says("PVE_URL");
}

#[test]
fn every_url_is_tried_and_lost_quorum_is_a_problem() {
    let sim = cluster_of_listeners();
    let project = connected(&sim)
        .with_env("PVE_URL", sim.urls().join(","))
        .with_env("PVE_FINGERPRINT", sim.fingerprints().join(","));
    sim.node_down("pve1").unwrap();
    sim.node_down("pve3").unwrap();
    let ran = project
        .json("doctor --no-ssh")
        .exits(2)
        .says("pve3 is down");
    assert_eq!(statuses(&ran, "connection"), ["problem", "problem"]);
    assert_eq!(statuses(&ran, "quorum"), ["problem"]);
}

#[test]
fn the_pveum_lines_grant_what_is_missing() {
    for version in ["7.4", "9.2"] {
        let bare = format!(
            "pve_version: '{version}'\nusers: {{me@pve: {{tokens: {{ci: {{}}}}}}}}\nlogin: me@pve!ci\n"
        );
        let ran = connected(&Sim::of(&bare))
            .run("doctor --no-ssh")
            .exits(2)
            .says("VM.Clone");
        let ran = ran
            .says("pveum acl modify / --roles pvbook --tokens 'me@pve!ci'")
            .says("--users me@pve");
        let privileges = ran
            .stdout
            .lines()
            .find_map(|line| line.split_once("--privs "))
            .unwrap()
            .1;
        let granted = format!(
            "{bare}roles: {{pvbook: [{privileges}]}}\n\
             acl: [{{path: /, to: me@pve, role: pvbook}}, {{path: /, to: me@pve!ci, role: pvbook}}]"
        );
        connected(&Sim::of(&granted))
            .run("doctor --no-ssh")
            .success()
            .says("0 problems, 0 warnings");
    }
}

#[test]
fn the_pvesm_line_keeps_the_present_content_types() {
    let sim =
        Sim::of("storages: [{name: local, content: [iso, backup]}, {name: fast, type: lvmthin}]");
    connected(&sim)
        .run("doctor")
        .exits(2)
        .says("pvesm set local --content backup,iso,snippets");
}

#[test]
fn a_node_is_reached_through_the_inventory_host_of_its_name() {
    let sim = Sim::start();
    let project = connected(&sim).with(
        "hosts",
        "pve2 ansible_ssh_executable=./refuse ansible_host=127.0.0.1\n",
    );
    let project = project.with_script(
        "refuse",
        "#!/bin/sh\necho 'Permission denied (publickey).' >&2; exit 255\n",
    );
    let ran = project
        .json("doctor -i hosts")
        .exits(2)
        .says("Permission denied");
    // The simulator's own addresses are examples, and are never dialled.
    assert_eq!(statuses(&ran, "ssh"), ["warning", "problem", "warning"]);
}

#[test]
fn each_cluster_of_the_inventory_is_checked_once() {
    let (one, other) = (Sim::start(), Sim::start());
    let group = |name: &str, sim: &Sim| {
        let (url, token, fingerprint) = (sim.url(), sim.token(), sim.fingerprint());
        format!(
            "[{name}]\n{name}[1:3]\n[{name}:vars]\npve_url={url}\npve_token={token}\npve_fingerprint={fingerprint}\n"
        )
    };
    let project = Project::new().with(
        "hosts",
        &format!("bystander\n{}{}", group("a", &one), group("b", &other)),
    );
    assert_eq!(
        statuses(
            &project.json("doctor -i hosts --no-ssh").success(),
            "version"
        )
        .len(),
        2
    );
    assert_eq!(
        statuses(
            &project.json("doctor -i hosts --no-ssh -l b").success(),
            "version"
        )
        .len(),
        1
    );
    project
        .run("sim capture -i hosts")
        .exits(1)
        .says("several clusters");
}
