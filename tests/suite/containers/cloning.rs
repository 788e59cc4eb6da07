//! `ct_clone`

use super::with_box;
use crate::fleet::lab::{GIB, Lab};

const TEMPLATE: &str = "templates: [{vmid: 900, type: lxc, name: base, config: {rootfs: 'ceph:2', memory: 512, \
                            swap: 512, unprivileged: 1, net0: 'name=eth0,bridge=vmbr0,ip=dhcp'}}]";

#[test]
fn clones_of_one_source_queue_instead_of_meeting_its_lock() {
    let lab = Lab::new(TEMPLATE).numbered(6);
    lab.play("- ct_clone: {template: base, storage: ceph, cores: 2}\n- ct_resize: {size: 5G}");
    lab.plan("").says("6 to create").says("2G -> 5G");
    lab.run().success();
    assert_eq!(lab.sent("POST", "/clone"), 6, "none was refused");
    let state = lab.sim.state();
    assert_eq!(
        (state.guests[&105].name(), state.guests[&105].node.as_str()),
        (Some("vm5"), "pve2")
    );
    assert_eq!(
        (
            state.disk(105, "rootfs").unwrap().size,
            lab.value(105, "cores").as_str()
        ),
        (5 * GIB, "2")
    );
    assert!(state.locks().is_empty() && state.strays().is_empty());
    lab.settled();
}

#[test]
fn a_clone_is_linked_where_pve_can_and_moved_where_it_must() {
    let cluster = "storages: [{name: local-lvm, type: lvmthin, content: [rootdir]}, {name: files, type: dir, content: [rootdir]}]\n\
        templates: [{vmid: 900, type: lxc, name: thin, config: {rootfs: 'local-lvm:2'}}, \
        {vmid: 901, type: lxc, name: raw, config: {rootfs: 'files:2'}}]";
    let lab = Lab::new(cluster).hosts(
        "a: {pve_vmid: 101, source: thin}, b: {pve_vmid: 102, source: raw}, c: {pve_vmid: 103, source: thin, pve_node: pve2}",
    );
    let plan = lab
        .play("- ct_clone: {template: \"{{ source }}\"}")
        .plan("");
    plan.says("linked clone of template 900 (thin) on pve1")
        .says("full clone of template 901 (raw) on pve1");
    lab.run().success();
    assert_eq!(lab.vmids(), [101, 102, 103]);
    assert_eq!(
        lab.sim.state().disk(103, "rootfs").unwrap().node.as_deref(),
        Some("pve2")
    );
    assert!(lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn a_source_that_pve_cannot_copy_is_refused() {
    let lab = with_box("", "running: true, snapshots: [golden]").hosts("copy: {pve_vmid: 202}");
    lab.refuses("- ct_clone: {template: 201}")
        .says("only from a snapshot");
    lab.refuses("- ct_clone: {template: 9000}")
        .says("which is not a container");
    lab.apply("- ct_clone: {template: 201, snapshot: golden}")
        .success();
    assert_ne!(lab.value(202, "net0"), lab.value(201, "net0"));
    lab.settled();
    let lab = with_box("mp0: '/srv,mp=/srv'", "").hosts("copy: {pve_vmid: 202}");
    lab.refuses("- ct_clone: {template: 201}")
        .says("mp0 is the host path /srv");
}

#[test]
fn the_advice_after_a_killed_clone_frees_both_containers() {
    let lab = Lab::new(TEMPLATE).hosts("a: {pve_vmid: 101, pve_lock_timeout: 30}");
    lab.inject("task-killed,path=/clone")
        .play("- ct_clone: {template: base}");
    let failed = lab.run().exits(2);
    assert_eq!(
        [101, 900].map(|vmid| lab.value(vmid, "lock")),
        ["create", "disk"]
    );
    assert_eq!(lab.follow_advice(&failed), 1);
    lab.run().success();
    assert!(lab.sim.state().locks().is_empty() && lab.sim.state().strays().is_empty());
    assert_eq!(lab.vmids(), [101]);
}

#[test]
fn a_new_container_becomes_a_template_once_and_is_cloned() {
    let lab = Lab::new(super::ARCHIVE).hosts("base: {pve_node: pve1}");
    let tasks = "
        - ct_create: {ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph, allow_template: true}
        - ct_to_template:
        - ct_clone: {template: base, vmid: 250, name: copy}";
    lab.play(tasks).plan("").success().says("linked clone");
    lab.run().success();
    assert!(lab.guest(100).is_template() && lab.value(250, "rootfs").contains("base-100-"));
    lab.settled();
    lab.refuses(&tasks.replace(", allow_template: true", ""))
        .says("is a template");
}

#[test]
fn a_conversion_that_fails_after_its_reply_is_reported() {
    let lab = with_box("", "");
    lab.inject("task-fails=cannot rename,path=/template$")
        .apply("- ct_to_template:")
        .exits(2)
        .says("cannot rename");
    assert_eq!(
        (lab.sent("POST", "/template"), lab.guest(201).is_template()),
        (1, false)
    );
}

#[test]
fn a_running_container_is_cloned_from_a_snapshot_of_the_same_play() {
    let lab = with_box("", "running: true");
    lab.play(
        "- ct_snapshot: {snapshot: s1}\n- ct_clone: {template: 201, snapshot: s1, vmid: 250, name: copy}",
    );
    lab.plan("").success().says("1 to create");
    lab.run().success();
    assert_eq!(lab.guest(250).name(), Some("copy"));
}
