//! What `vm_wait` finds.

use crate::fleet::lab::{Lab, with_web1};

const SHOW: &str = "- {name: show, debug: {var: ansible_host}}";

#[test]
fn the_address_on_a_bridge_in_the_guest_is_found_and_no_container_engines() {
    let wait = |bridge: &str, config: &str| {
        let behaviour = format!(
            "bridge: {bridge}, address: 192.0.2.20, extra_interfaces: [docker0, br-1a2b3c]"
        );
        Lab::new(&with_web1(
            config,
            &format!("running: true, behaviour: {{{behaviour}}}"),
        ))
        .apply("- vm_wait: {timeout: 1}")
    };
    assert_eq!(
        wait("br0", "").success().task("web1", "vm_wait").result["address"],
        "192.0.2.20"
    );
    let fixed = wait("uplink", "ipconfig0: ip=192.0.2.8/24").success();
    assert_eq!(fixed.task("web1", "vm_wait").result["address"], "192.0.2.8");
    wait("uplink", "").exits(2).says("timed out");
}

#[test]
fn ansible_host_follows_a_changed_address_unless_it_is_the_users_own() {
    let tasks = format!(
        "- vm_wait:\n- vm_config: {{ipconfig0: ip=192.0.2.9/24}}\n- vm_power: {{state: rebooted}}\n- vm_wait:\n{SHOW}"
    );
    for (given, expected) in [
        ("", "192.0.2.9"),
        ("ansible_host: 192.0.2.8", "192.0.2.9"),
        ("ansible_host: 203.0.113.5", "203.0.113.5"),
    ] {
        let lab = Lab::new(&with_web1("ipconfig0: ip=192.0.2.8/24", "running: true"));
        let ran = lab
            .hosts(&format!("web1: {{pve_vmid: 101, {given}}}"))
            .apply(&tasks)
            .success();
        assert_eq!(ran.task("web1", "show").result["ansible_host"], expected);
    }
}

#[test]
fn an_address_from_the_live_inventory_follows_too() {
    let lab = Lab::new(&with_web1("ipconfig0: ip=192.0.2.9/24", "running: true"))
        .hosts("web1: {pve_vmid: 101, ansible_host: 192.0.2.8, pve_ipconfig0: {ip: 192.0.2.8/24}}");
    let ran = lab.apply(&format!("- vm_wait:\n{SHOW}")).success();
    assert_eq!(ran.task("web1", "show").result["ansible_host"], "192.0.2.9");
}

#[test]
fn a_wait_for_another_nic_leaves_ansible_host() {
    let config =
        "ipconfig0: ip=192.0.2.8/24, net1: 'virtio,bridge=vmbr0', ipconfig1: ip=198.51.100.8/24";
    let lab = Lab::new(&with_web1(config, "running: true"));
    let ran = lab
        .apply(&format!(
            "- vm_wait:\n- vm_wait: {{interface: net1}}\n{SHOW}"
        ))
        .success();
    assert_eq!(ran.task("web1", "show").result["ansible_host"], "192.0.2.8");
}

#[test]
fn a_degraded_cloud_init_is_a_warning_unless_only_pves_user_key_causes_it() {
    let wait = |outcome: &str| {
        let vm = with_web1(
            "ciuser: admin",
            &format!("running: true, behaviour: {{cloud_init: {outcome}}}"),
        );
        Lab::new(&vm)
            .apply("- vm_wait: {for: cloud_init}")
            .success()
            .never_says("deprecated")
    };
    wait("done").never_says("degraded");
    wait("degraded").says("ended degraded: cloud-config failed schema validation");
}
