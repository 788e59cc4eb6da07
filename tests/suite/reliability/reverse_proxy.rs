//! Behind a proxy that replaces the reason phrase, which before PVE 8.4 is the only text of an error.

use crate::fleet::lab::{Lab, with_web1};

fn proxied(more: &str) -> Lab {
    let lab = Lab::new(&format!("pve_version: 8.3\n{}", with_web1("", more)));
    lab.inject("standard-phrase,times=always");
    lab
}

#[test]
fn a_wait_outlasts_the_boot() {
    let lab = proxied("behaviour: {boot_seconds: 150, address: 192.0.2.20}");
    let ran = lab
        .apply("- vm_power: {state: started}\n- {name: wait, vm_wait: }")
        .success();
    assert_eq!(ran.task("web1", "wait").result["address"], "192.0.2.20");
}

#[test]
fn a_write_that_meets_a_lock_is_tried_again() {
    let lab = proxied("");
    lab.sim.hold_vm_lock(101, 300.0).unwrap();
    lab.apply("- vm_config: {cores: 3}").success();
    assert_eq!(lab.value(101, "cores"), "3");
}

#[test]
fn a_refusal_keeps_its_text() {
    let ran = proxied("").apply("- pve_api: {path: /nodes/pve1/qemu/777/config}");
    ran.exits(2).says("777.conf' does not exist");
}
