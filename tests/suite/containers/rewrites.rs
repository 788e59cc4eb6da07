//! Where PVE does something other than what a container's setting or resize asks, and still answers OK.

use super::with_box;

#[test]
fn a_host_path_can_be_exchanged_for_another_but_a_volume_cannot() {
    let lab = with_box("mp0: '/srv/old,mp=/data,ro=1', mp1: 'ceph:2,mp=/more'", "");
    let password = lab.sim.password("root@pam").unwrap();
    lab.project.write(
        "inventory/group_vars/all.yml",
        &format!("{{pve_user: root@pam, pve_password: '{password}'}}"),
    );
    lab.apply("- ct_config: {mp0: '/srv/new,mp=/data'}")
        .success();
    assert_eq!(lab.value(201, "mp0"), "/srv/new,mp=/data,ro=1");
    lab.settled();
    lab.refuses("- ct_config: {mp1: /srv/new}")
        .says("never replaces");
}

#[test]
fn what_pve_would_not_store_is_refused() {
    let lab = with_box("", "");
    lab.refuses("- ct_config: {cpuunits: 20000}")
        .says("lower `cpuunits`");
    lab.refuses("- ct_config: {delete: arch}")
        .says("cannot be without `arch`");
    lab.refuses("- ct_config: {delete: net0.type}")
        .says("cannot be deleted");
    lab.refuses("- ct_config: {mp0: 'ceph:vm-201-disk-9,mp=/data'}")
        .says("must exist");
}

#[test]
fn a_deleted_key_does_not_come_back_from_its_pending_value() {
    let lab = with_box("nameserver: 192.0.2.1", "running: true");
    lab.apply("- ct_config: {nameserver: 192.0.2.2, searchdomain: example.com}")
        .success();
    lab.apply("- ct_config: {delete: [nameserver, searchdomain]}\n- ct_power: {state: rebooted}")
        .success();
    assert_eq!(
        [lab.value(201, "nameserver"), lab.value(201, "searchdomain")],
        ["", ""]
    );
}

#[test]
fn protection_is_lifted_before_a_volume_is_added() {
    let lab = with_box("protection: 1", "");
    lab.refuses("- ct_config: {mp0: 'ceph:2,mp=/data'}")
        .says("is protected");
    lab.apply("- ct_config: {mp0: 'ceph:2,mp=/data', protection: false}")
        .success();
    assert!(lab.value(201, "mp0").contains("size=2G"));
    lab.settled();
}

#[test]
fn a_volume_with_a_pending_option_grows() {
    let lab = with_box("", "running: true");
    lab.apply("- ct_config: {rootfs: {acl: true}}\n- ct_resize: {size: 10G}")
        .success();
    assert!(lab.value(201, "rootfs").ends_with("disk-0,size=10G"));
    lab.settled().says("pending reboot");
}

#[test]
fn a_file_system_that_did_not_grow_fails_every_run_until_it_has() {
    for loses_the_reply in [false, true] {
        let lab = with_box("", "behaviour: {resize2fs_fails_up_to_gib: 10}");
        if loses_the_reply {
            lab.inject("597,method=PUT,path=/resize");
        }
        lab.apply("- ct_resize: {size: 10G}")
            .exits(2)
            .says("'resize2fs' failed");
        lab.refuses("- ct_resize: {size: 10G}")
            .says("its file system has not");
        lab.apply("- ct_resize: {size: 11G}").success();
        lab.settled();
    }
}

#[test]
fn a_container_that_exists_is_compared_with_how_it_was_to_be_made() {
    let lab = with_box("", "");
    let create = |archive: &str, node: &str| {
        format!(
            "- ct_create: {{vmid: 202, name: new, storage: ceph, node: {node}, ostemplate: 'local:vztmpl/{archive}.tar.zst'}}"
        )
    };
    lab.apply(&create("debian", "pve1")).success();
    lab.settled().never_says("other than").never_says("not on");
    lab.play(&create("alpine", "pve2"))
        .settled()
        .says("`ostemplate` other than")
        .says("not on the `node` pve2");
    lab.play("- proxmox: {vmid: 202, hostname: new, node: pve1, ostemplate: 'local:vztmpl/alpine.tar.zst', unprivileged: false, update: false, cores: 3}");
    lab.settled()
        .says("`ostemplate` other than")
        .says("another `unprivileged`")
        .says("different there: `cores`");
}

#[test]
fn proxmox_says_that_it_does_not_change_a_password() {
    let lab = with_box("", "");
    let task = |password: &str| {
        format!(
            "- proxmox: {{vmid: 202, hostname: new, node: pve1, disk: 'ceph:2', ostemplate: 'local:vztmpl/debian.tar.zst', password: {password}}}\n- ct_resize: {{vmid: 202, name: new, size: 4G}}"
        )
    };
    lab.apply(&task("first-one")).success();
    lab.settled()
        .never_says("old login")
        .never_says("resizes nothing");
    lab.play(&task("second-one"))
        .settled()
        .says("its old login still works")
        .never_says("second-one");
}
