//! What a restore keeps of its source, what it destroys, and what it makes of a guest that is there.

use super::archives;
use crate::fleet::lab::{Lab, with_web1};

fn backed_up(config: &str) -> Lab {
    let lab = Lab::new(&with_web1(config, ""));
    lab.apply("- vm_backup: {storage: local}").success();
    lab
}

fn restore(lab: &Lab, more: &str) -> String {
    format!("- vm_restore: {{archive: '{}', {more}}}", archives(lab)[0])
}

#[test]
fn a_copy_shares_no_address_with_its_source_and_does_not_start_with_the_node() {
    let lab = backed_up("onboot: 1, ipconfig0: 'ip=192.0.2.10/24,gw=192.0.2.1'");
    lab.play(&restore(&lab, "vmid: 150, name: copy"))
        .plan("")
        .says("MAC addresses")
        .says("192.0.2.10/24");
    lab.run().success();
    for key in ["net0", "smbios1"] {
        assert_ne!(lab.value(150, key), lab.value(101, key));
    }
    assert_eq!(
        (lab.value(150, "ipconfig0"), lab.value(150, "onboot")),
        ("ip=dhcp".into(), "0".into())
    );
    lab.settled().never_says("is not restored");
}

#[test]
fn a_guest_keeps_its_identity_under_its_own_id_or_on_request() {
    let lab = backed_up("onboot: 1, ipconfig0: 'ip=192.0.2.10/24'");
    let identity = |vmid| ["net0", "ipconfig0", "onboot"].map(|key| lab.value(vmid, key));
    let original = identity(101);
    lab.apply(&restore(&lab, "vmid: 150, name: copy, unique: false"))
        .success();
    lab.apply(&restore(&lab, "replace: true")).success();
    assert_eq!([identity(101), identity(150)], [original.clone(), original]);
}

#[test]
fn a_rerun_restores_over_what_a_failed_restore_left() {
    for naming in [
        "vmid: 150, name: copy",
        "name: copy",
        "vmid: 150, name: copy, replace: true",
    ] {
        let lab = backed_up("").hosts("copy: {pve_node: pve1}");
        lab.play(&restore(&lab, naming));
        lab.inject("task-fails=no space left,path=/qemu$")
            .run()
            .exits(2);
        let with_stub = lab.vmids();
        lab.run().success();
        let copy = lab.sim.state().named("copy")[0].vmid;
        assert!(lab.sim.state().disk(copy, "scsi0").is_some());
        assert_eq!(lab.vmids(), with_stub, "{naming}");
    }
}

#[test]
fn the_plan_of_an_overwrite_lists_each_disk_and_snapshot_that_goes() {
    let lab = backed_up("");
    lab.apply("- vm_config: {scsi1: 'ceph:5'}\n- vm_snapshot: {snapshot: before}")
        .success();
    lab.play(&restore(&lab, "replace: true"))
        .plan("")
        .says("scsi0")
        .says("detached")
        .says("snapshot before");
}

#[test]
fn a_disk_that_is_kept_out_of_backups_is_overwritten_only_with_consent() {
    let lab = backed_up("scsi1: 'ceph:5'");
    lab.apply("- vm_config: {scsi1: {backup: false}}").success();
    lab.refuses(&restore(&lab, "replace: true"))
        .says("scsi1")
        .says("destroy_unsaved");
    lab.apply(&restore(&lab, "replace: true, destroy_unsaved: true"))
        .success();
}

#[test]
fn a_guest_that_is_left_as_it_is_is_compared_with_the_task() {
    let lab = backed_up("");
    lab.sim.api("POST", "/pools", &[("poolid", "web")]).unwrap();
    lab.play(&restore(&lab, "storage: local-lvm, pool: web"));
    lab.settled()
        .says("is not restored")
        .says("not on the `storage` local-lvm")
        .says("not in the `pool` web");
}

#[test]
fn an_unprotected_backup_does_not_stand_for_a_protected_one() {
    let lab = backed_up("");
    lab.apply("- vm_backup: {storage: local, max_age: 3600, protected: true}")
        .success();
    lab.settled();
    assert_eq!(archives(&lab).len(), 2);
}

#[test]
fn a_backup_that_stops_a_running_guest_is_planned_as_downtime() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.play("- vm_backup: {storage: local, mode: stop}")
        .plan("")
        .says("downtime");
    lab.play("- vm_backup: {storage: local}")
        .plan("")
        .never_says("downtime");
}
