//! `ct_power`, `ct_wait`, `ct_info` and `ct_destroy`

use pvbook_sim::Options;
use serde_json::json;

use super::{BOX, box_cluster, with_box};
use crate::fleet::lab::Lab;

#[test]
fn power_follows_ha_to_the_end() {
    let lab = with_box("", "ha: stopped");
    for (state, running) in [("started", true), ("stopped", false)] {
        lab.apply(&format!("- ct_power: {{state: {state}}}"))
            .success();
        assert_eq!(lab.guest(201).running, running);
        lab.settled();
    }
    lab.refuses("- ct_destroy: {purge: false}")
        .says("only with `purge`");
}

#[test]
fn a_container_that_ignores_a_shutdown_is_stopped_only_by_force() {
    let lab = with_box("", "running: true, behaviour: {ignores_shutdown: true}");
    lab.apply("- ct_power: {state: stopped, timeout: 5}")
        .exits(2)
        .says("force: true");
    assert!(lab.guest(201).running);
    lab.apply("- ct_power: {state: stopped, timeout: 5, force: true}")
        .success();
    assert!(!lab.guest(201).running);
}

#[test]
fn the_address_is_the_nics_own_and_before_8_1_only_a_static_one() {
    let cluster = box_cluster(
        "net1: 'name=lan,bridge=vmbr0,ip=192.0.2.77/24'",
        "running: true, behaviour: {extra_interfaces: [docker0], address: 198.51.100.9}",
    );
    for version in ["7.4", "8.2", "9.2"] {
        let lab = Lab::start(Options {
            version: version.parse().ok(),
            ..Lab::options(&cluster)
        })
        .hosts(BOX);
        let ran = lab
            .apply("- {name: fixed, ct_wait: {interface: net1}}")
            .success();
        assert_eq!(
            ran.task("box", "fixed").result["addresses"],
            json!(["192.0.2.77"])
        );
        let ran = lab.apply("- {name: leased, ct_wait: }");
        if version == "7.4" {
            ran.says("before 8.1").says("static `ip`");
        } else {
            assert_eq!(
                ran.task("box", "leased").result["addresses"],
                json!(["198.51.100.9"])
            );
        }
    }
}

#[test]
fn info_reads_one_container_or_lists_only_containers() {
    let lab = with_box(
        "tags: 'b;a'",
        "running: true, behaviour: {address: 198.51.100.9}",
    );
    let ran = lab
        .play("- {name: one, ct_info: {addresses: true}}\n- {name: none, ct_info: {vmid: 300}}")
        .settled();
    let info = ran.task("box", "one").result;
    assert_eq!(
        [&info["status"], &info["disks"]["rootfs"]["size"]],
        ["running", "8G"]
    );
    assert_eq!(
        (&info["tags"], &info["config"]["memory"]),
        (&json!(["a", "b"]), &json!(512))
    );
    assert_eq!(info["addresses"], json!({ "net0": ["198.51.100.9"] }));
    assert_eq!(ran.task("box", "none").result["exists"], false);

    lab.project.write(
        "site.yml",
        "- {hosts: localhost, gather_facts: false, tasks: [{name: all, ct_info: }]}",
    );
    let all = lab.settled().task("localhost", "all").result["containers"].clone();
    assert_eq!(
        (all.as_array().unwrap().len(), &all[0]["vmid"]),
        (1, &json!(201))
    );
}

#[test]
fn a_destroy_is_guarded_planned_and_leaves_nothing() {
    let lab = with_box("protection: 1, mp0: 'ceph:1,mp=/data'", "running: true");
    lab.refuses("- ct_destroy: {stop: true}")
        .says("ct_config: { protection: false }");
    lab.apply("- ct_config: {protection: false}").success();
    lab.refuses("- ct_destroy:").says("is running");
    lab.play("- ct_destroy: {stop: true}")
        .plan("")
        .says("1 to destroy")
        .says("mp0, rootfs");
    lab.run().success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn a_port_is_waited_for() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = box_cluster(
        "net1: 'name=lan,bridge=vmbr0,ip=127.0.0.1/8'",
        "running: true",
    );
    // Before 8.1 the address comes from the settings; a reported one is never a loopback address.
    let lab = Lab::start(Options {
        version: "8.0".parse().ok(),
        ..Lab::options(&cluster)
    })
    .hosts(BOX);
    let port = listener.local_addr().unwrap().port();
    lab.apply(&format!(
        "- ct_wait: {{interface: net1, port: {port}, timeout: 1}}"
    ))
    .success();
    drop(listener);
    lab.run()
        .exits(2)
        .says(&format!("port {port} of container 201"));
}
