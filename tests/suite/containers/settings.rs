//! `ct_config` and `ct_resize`

use serde_json::json;

use super::with_box;
use crate::fleet::lab::GIB;

#[test]
fn a_nic_merges_and_keeps_its_mac_address() {
    let lab = with_box("", "running: true");
    let before = lab.value(201, "net0");
    lab.apply("- ct_config: {net0: {ip: 192.0.2.9/24, gw: 192.0.2.1, tag: 7, firewall: true}, net1: {bridge: vmbr0}}")
        .success();
    assert!(
        lab.value(201, "net0").contains("gw=192.0.2.1")
            && lab.value(201, "net1").starts_with("name=eth1,")
    );
    lab.settled();
    lab.apply("- ct_config: {net0: ip=dhcp, delete: [net0.tag, net0.firewall, net1]}")
        .success();
    assert_eq!(
        (lab.value(201, "net0"), lab.value(201, "net1")),
        (before, String::new())
    );
    lab.settled();
}

#[test]
fn a_mount_point_is_allocated_once_and_never_replaced() {
    let lab = with_box("", "");
    lab.apply("- ct_config: {mp0: {storage: ceph, size: 10G, mp: /data}, memory: 2G}")
        .success();
    assert_eq!(
        (
            lab.value(201, "mp0").as_str(),
            lab.value(201, "memory").as_str()
        ),
        ("ceph:vm-201-disk-0,mp=/data,size=10G", "2048")
    );
    lab.settled();
    lab.refuses("- ct_config: {mp0: 'ceph:20,mp=/data'}")
        .says("ct_resize");
    lab.refuses("- ct_config: {rootfs: 'ceph:8'}")
        .says("which is not on ceph");
    lab.refuses("- ct_config: {delete: rootfs}")
        .says("cannot be without");
    lab.apply("- ct_config: {mp0: {backup: true}}\n- ct_resize: {disk: mp0, size: 20G}")
        .success();
    assert_eq!(
        lab.value(201, "mp0"),
        "ceph:vm-201-disk-0,mp=/data,backup=1,size=20G"
    );
    lab.apply("- ct_config: {delete: mp0}").success();
    assert_eq!(lab.value(201, "unused0"), "ceph:vm-201-disk-0");
}

#[test]
fn what_waits_for_a_restart_is_foreseen_reported_and_applied_by_one_reboot() {
    let lab = with_box("", "running: true");
    lab.play(
        "- {name: set, ct_config: {cores: 2, nameserver: [192.0.2.53], features: {nesting: true}}}",
    );
    for ran in [
        lab.without_writes(|| lab.run_with("--check")),
        lab.run(),
        lab.settled(),
    ] {
        assert_eq!(
            ran.success().task("box", "set").result["pending"],
            json!(["features", "nameserver"])
        );
    }
    assert_eq!(
        (
            lab.value(201, "cores").as_str(),
            lab.value(201, "nameserver").as_str()
        ),
        ("2", "")
    );
    lab.apply("- ct_power: {state: rebooted, only_if_needed: true}")
        .success();
    assert_eq!(
        (
            lab.value(201, "nameserver").as_str(),
            lab.guest(201).boots.len()
        ),
        ("192.0.2.53", 2)
    );
    lab.settled();
}

#[test]
fn a_container_is_renamed_only_from_its_old_name() {
    let lab = with_box("", "").hosts("crate: {pve_vmid: 201}");
    lab.refuses("- ct_config: {cores: 1}").says("rename_from");
    lab.apply("- ct_config: {rename_from: box}").success();
    assert_eq!(lab.value(201, "hostname"), "crate");
    lab.settled();
}

#[test]
fn an_equal_size_is_no_change_though_pve_calls_it_an_error() {
    let lab = with_box("mp0: '/srv,mp=/srv'", "running: true");
    lab.play("- ct_resize: {size: 8G}").settled();
    lab.refuses("- ct_resize: {size: 4G}")
        .says("cannot shrink rootfs");
    lab.refuses("- ct_resize: {disk: mp0, size: 4G}")
        .says("host path");
    lab.refuses("- ct_resize: {disk: mp1, size: 4G}")
        .says("has no disk at mp1");
    lab.refuses("- ct_resize: {disk: scsi0, size: 4G}")
        .says("not a container's volume");
    lab.apply("- ct_resize: {size: 12G}").success();
    assert_eq!(lab.sim.state().disk(201, "rootfs").unwrap().size, 12 * GIB);
}
