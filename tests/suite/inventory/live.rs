//! Inventories read from a cluster.

use serde_json::{Value, json};

use super::connected;
use crate::support::Sim;

const FLEET: &str = "
    pools: {empty: {}}
    guests:
      - {vmid: 101, name: web1, running: true, pool: prod, snapshots: [before],
         config: {tags: 'web;k3s', cores: 8, scsi0: 'ceph:4', ipconfig0: ip=192.0.2.51/24, description: '{{ 7 * 7 }}'}}
      - {vmid: 102, name: web2, node: pve2, config: {tags: web, cores: 2}}
      - {vmid: 103, name: db1, node: pve3, running: true, pool: prod}
";

fn members(listing: &Value, group: &str) -> Vec<String> {
    let mut hosts: Vec<String> =
        serde_json::from_value(listing[group]["hosts"].clone()).unwrap_or_default();
    hosts.sort();
    hosts
}

#[test]
fn guests_are_grouped_by_node_pool_tag_and_status_in_few_reads() {
    let sim = Sim::of(FLEET);
    let listing = connected(&sim)
        .with("pve.yml", "plugin: pve")
        .run("inventory -i pve.yml --list")
        .success()
        .document();
    for (group, hosts) in [
        ("pve_all_qemu", &["db1", "web1", "web2"][..]),
        ("pve_node_pve2", &["web2"]),
        ("pve_pool_prod", &["db1", "web1"]),
        ("pve_tag_web", &["web1", "web2"]),
        ("pve_all_stopped", &["web2"]),
        ("pve_nodes", &["pve1", "pve2", "pve3"]),
    ] {
        assert_eq!(members(&listing, group), hosts, "{group}");
    }
    let hostvars = &listing["_meta"]["hostvars"];
    assert_eq!(
        (
            &hostvars["web2"]["pve_vmid"],
            &hostvars["pve2"]["ansible_host"]
        ),
        (&json!(102), &json!("192.0.2.12"))
    );
    assert_eq!((sim.requests().len(), sim.writes().len()), (2 + 2 * 3, 0));
}

#[test]
fn facts_feed_filters_compose_and_keyed_groups_and_are_never_templated() {
    let sim = Sim::of(FLEET);
    let project = connected(&sim).with(
        "pve.yml",
        "
        plugin: pve
        want_facts: true
        exclude_nodes: true
        filters: ['pve_cores > 1']
        compose: {ansible_host: \"pve_ipconfig0.ip.split('/')[0]\", note: pve_description}
        groups: {big: pve_cores >= 8}
        keyed_groups: [{key: pve_tags, prefix: role}]
    ",
    );
    let listing = project
        .run("inventory -i pve.yml --list")
        .success()
        .says("a filter fails for `db1`")
        .document();
    assert_eq!(members(&listing, "pve_all_qemu"), ["web1", "web2"]);
    assert_eq!(
        (members(&listing, "big"), members(&listing, "role_k3s")),
        (vec!["web1".into()], vec!["web1".into()])
    );
    let web1 = &listing["_meta"]["hostvars"]["web1"];
    assert_eq!(
        (&web1["ansible_host"], &web1["note"]),
        (
            &json!("192.0.2.51"),
            &json!({"__ansible_unsafe": "{{ 7 * 7 }}"})
        )
    );
}

#[test]
fn the_guests_of_a_node_that_is_down_are_still_there() {
    let sim = Sim::of(FLEET);
    sim.node_down("pve3").unwrap();
    let project = connected(&sim).with("pve.yml", "{plugin: pve, want_facts: true}");
    let listing = project
        .run("inventory -i pve.yml --list")
        .success()
        .says("pve3 is down")
        .document();
    assert_eq!(members(&listing, "pve_all_unknown"), ["db1"]);
    assert_eq!(members(&listing, "pve_all_running"), ["web1"]);
}

#[test]
fn two_machines_never_become_one_host() {
    let sim = Sim::of(
        "guests: [{vmid: 101, name: twin}, {vmid: 102, name: twin}, {vmid: 103, name: localhost},
                  {vmid: 104, name: pve2}, {vmid: 105, name: mine}, {vmid: 106, name: same}]",
    );
    let project = connected(&sim)
        .with("hosts", "mine pve_vmid=200\nsame pve_vmid=106\n")
        .with("pve.yml", "plugin: pve");
    let listing = project
        .run("inventory -i hosts -i pve.yml --list")
        .success()
        .document();
    assert_eq!(
        members(&listing, "pve_all_qemu"),
        [
            "localhost_103",
            "mine_105",
            "pve2_104",
            "same",
            "twin_101",
            "twin_102"
        ]
    );
    assert_eq!(listing["_meta"]["hostvars"]["mine"]["pve_vmid"], 200);
}

#[test]
fn a_simulated_run_reads_the_simulator_and_runs_no_program() {
    let real = Sim::of(FLEET);
    let project = connected(&real)
        .with("twin.yml", "guests: [{vmid: 500, name: simulated}]")
        .with(
            "inv/pve.yml",
            &format!(
                "{{plugin: pve, exclude_nodes: true, pve_url: '{}'}}",
                real.url()
            ),
        )
        .with_script("inv/program", "#!/bin/sh\ntouch ran; echo {}\n");
    let ran = project
        .json("exec debug msg=hi -i inv -l all --sim --sim-cluster twin.yml")
        .success();
    assert_eq!(ran.recap().into_keys().collect::<Vec<_>>(), ["simulated"]);
    assert!(real.requests().is_empty() && !project.path("ran").exists());
}

#[test]
#[ignore = "needs Ansible"]
fn a_community_proxmox_file_gives_that_plugins_groups_and_variables() {
    let sim = Sim::of(FLEET);
    let (id, secret) = sim.token().split_once('=').unwrap();
    let (user, name) = id.split_once('!').unwrap();
    let project = crate::support::Project::new()
        .with_env("PROXMOX_TOKEN_SECRET", secret)
        .with(
            "a.proxmox.yml",
            &format!(
                "
        plugin: community.proxmox.proxmox
        url: {}/
        user: {user}
        token_id: {name}
        validate_certs: false
        want_facts: true
        qemu_extended_statuses: true
        compose: {{big: proxmox_cores > 4}}
        keyed_groups: [{{key: proxmox_tags_parsed, separator: '', prefix: t-}}]
    ",
                sim.url()
            ),
        );
    let ours = project
        .run("inventory -i a.proxmox.yml --list")
        .success()
        .never_says(secret)
        .document();
    let theirs = project
        .program("ansible-inventory", "-i a.proxmox.yml --list")
        .run()
        .success()
        .document();
    assert_eq!(members(&theirs, "t_web"), ["web1", "web2"]);
    for group in ours
        .as_object()
        .unwrap()
        .keys()
        .chain(theirs.as_object().unwrap().keys())
    {
        assert_eq!(members(&ours, group), members(&theirs, group), "{group}");
    }
    for host in ["web1", "web2", "db1"] {
        let [mut ours, theirs] =
            [&ours, &theirs].map(|listing| unmarked(&listing["_meta"]["hostvars"][host]));
        ours.as_object_mut()
            .unwrap()
            .retain(|name, _| !name.starts_with("pve_"));
        assert_eq!(ours, theirs, "{host}");
    }
}

/// Ansible marks all of a plugin's text as unsafe, and pvbook only what looks like a template.
fn unmarked(value: &Value) -> Value {
    match value {
        Value::Object(map) if map.contains_key("__ansible_unsafe") => {
            map["__ansible_unsafe"].clone()
        }
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, item)| (key.clone(), unmarked(item)))
                .collect(),
        ),
        Value::Array(items) => items.iter().map(unmarked).collect(),
        other => other.clone(),
    }
}
