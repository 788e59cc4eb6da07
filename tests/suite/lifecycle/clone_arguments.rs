//! The arguments that say how a clone is made: what they choose, and how later runs compare them.

use crate::fleet::lab::{Lab, with_web1};

const CLUSTER: &str = "
pools: {gold: {}, silver: {}}
templates:
  - {vmid: 9000, name: debian-12, config: {scsi0: 'ceph:3'}}
  - {vmid: 9001, name: ubuntu-24, config: {scsi0: 'local-lvm:3'}}
  - {vmid: 9002, name: seeded, config: {scsi0: 'ceph:3', ide2: 'local-lvm:cloudinit'}}
  - {vmid: 9200, type: lxc, name: base, config: {rootfs: 'ceph:2'}}
  - {vmid: 9201, type: lxc, name: other, config: {rootfs: 'ceph:2'}}";

/// The task changes nothing, and both the plan and the run warn so.
#[track_caller]
fn warns(lab: &Lab, task: &str, warning: &str) {
    lab.play(task).settled().says(warning);
    lab.plan("").says(warning);
}

#[test]
fn each_argument_that_a_clone_does_not_match_is_reported_on_every_run() {
    let lab = Lab::new(CLUSTER);
    let same = "- vm_clone: {template: debian-12, pool: silver, node: pve1, full: false}";
    lab.apply(same).success();
    lab.apply("- vm_disk: {disk: scsi1, storage: local-lvm, size: 1G}")
        .success();
    for same in [
        same,
        "- vm_clone: {template: 9000, storage: ceph, format: raw}",
    ] {
        assert!(
            lab.play(same)
                .settled()
                .tasks()
                .iter()
                .all(|task| task.result.get("warnings").is_none())
        );
    }
    for (arguments, warning) in [
        ("template: ubuntu-24", "not of the `template` ubuntu-24"),
        ("template: 9001", "a clone of 9000 (debian-12)"),
        (
            "template: debian-12, pool: gold",
            "is in the pool silver, not in the `pool` gold",
        ),
        (
            "template: debian-12, storage: local-lvm",
            "scsi0 of VM 101 (web1) is on ceph",
        ),
        ("template: debian-12, full: true", "is a linked clone"),
        ("template: debian-12, format: qcow2", "`format` qcow2"),
        ("template: debian-12, node: pve2", "`node` pve2"),
        ("template: debian-12, snapshot: old", "`snapshot` old"),
    ] {
        warns(&lab, &format!("- vm_clone: {{{arguments}}}"), warning);
    }
    let compat = "- community.proxmox.proxmox_kvm: {clone: ubuntu-24, newid: 101, name: web1, node: pve1, pool: gold}";
    warns(&lab, compat, "`template` ubuntu-24");
}

#[test]
fn a_clone_that_is_in_no_pool_joins_the_tasks() {
    let lab = Lab::new(CLUSTER);
    lab.apply("- vm_clone: {template: debian-12}").success();
    lab.play("- vm_clone: {template: debian-12, pool: gold, cores: 3}")
        .plan("")
        .says("gold")
        .never_says("`pool`");
    lab.run().success();
    assert_eq!(
        (
            lab.guest(101).pool.as_deref(),
            lab.value(101, "cores").as_str()
        ),
        (Some("gold"), "3")
    );
    lab.settled().never_says("`pool`");
}

#[test]
fn a_renamed_template_and_a_migration_are_no_difference() {
    let lab = Lab::new(CLUSTER);
    lab.apply("- vm_clone: {template: debian-12}\n- vm_migrate: {target: pve2}")
        .success();
    lab.sim.edit_config(9000, "name", Some("bookworm")).unwrap();
    lab.play("- vm_clone: {template: bookworm}")
        .settled()
        .never_says("not of the")
        .never_says("`node`");
}

#[test]
fn the_record_tells_what_volume_names_do_not() {
    let lab = Lab::new(CLUSTER);
    lab.apply("- vm_clone: {template: ubuntu-24}").success();
    warns(
        &lab,
        "- vm_clone: {template: ubuntu-24, full: true}",
        "is a linked clone",
    );
    let lab = Lab::new(CLUSTER);
    lab.apply("- vm_clone: {template: debian-12, full: true}")
        .success();
    warns(
        &lab,
        "- vm_clone: {template: debian-12, full: false}",
        "is a full clone",
    );
    warns(
        &lab,
        "- vm_clone: {template: ubuntu-24}",
        "`template` ubuntu-24",
    );
}

#[test]
fn a_clone_without_a_record_is_compared_by_its_boot_disk() {
    let lab = Lab::new(CLUSTER);
    lab.apply("- vm_clone: {template: debian-12}").success();
    lab.sim
        .edit_config(
            101,
            "description",
            Some("[//]: # (pvbook v1 vmid=101 made)"),
        )
        .unwrap();
    lab.play("- vm_clone: {template: debian-12, storage: ceph}")
        .settled()
        .never_says("not o");
    warns(&lab, "- vm_clone: {template: ubuntu-24}", "a clone of 9000");
    warns(
        &Lab::new(&with_web1("", "")),
        "- vm_clone: {template: debian-12, storage: local-lvm}",
        "is on ceph",
    );
}

#[test]
fn a_containers_clone_is_compared_too() {
    let lab = Lab::new(CLUSTER);
    lab.apply("- ct_clone: {template: base}").success();
    warns(&lab, "- ct_clone: {template: other}", "`template` other");
    lab.apply("- ct_clone: {template: base, pool: silver}")
        .success();
    warns(
        &lab,
        "- ct_clone: {template: base, pool: gold}",
        "is in the pool silver, not in the `pool` gold",
    );
    warns(
        &lab,
        "- community.proxmox.proxmox: {clone: 9201, vmid: 101, hostname: web1, node: pve1}",
        "`template` 9201",
    );
}

#[test]
fn a_local_cloud_init_drive_does_not_keep_a_linked_clone_from_another_node() {
    for full in ["", ", full: false"] {
        let lab = Lab::new(CLUSTER);
        lab.apply(&format!(
            "- vm_clone: {{template: seeded, node: pve2{full}}}"
        ))
        .success();
        assert_eq!(lab.guest(101).node, "pve2");
        assert!(
            lab.value(101, "scsi0")
                .starts_with("ceph:base-9002-disk-0/")
        );
        lab.settled();
    }
}

#[test]
fn a_template_whose_disk_is_no_base_volume_is_copied() {
    let lab = Lab::new("guests: [{vmid: 9100, name: golden, config: {scsi0: 'ceph:3'}}]");
    lab.sim.edit_config(9100, "template", Some("1")).unwrap();
    lab.refuses("- vm_clone: {template: 9100, full: false}")
        .says("no base volume")
        .says("vm_to_template");
    lab.apply("- vm_clone: {template: 9100}").success();
    assert!(lab.value(101, "scsi0").starts_with("ceph:vm-101-disk-0"));
}

#[test]
fn a_format_that_the_storage_lacks_is_refused() {
    Lab::new(CLUSTER)
        .refuses("- vm_clone: {template: debian-12, format: qcow2}")
        .says("holds only raw");
}

#[test]
fn a_snapshot_that_lacks_the_memory_that_is_asked_for_is_reported() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_snapshot: {snapshot: old}").success();
    warns(
        &lab,
        "- vm_snapshot: {snapshot: old, vmstate: true}",
        "holds no memory",
    );
}

#[test]
fn a_clone_may_import_a_second_disk_from_its_own_first() {
    let lab = Lab::new(CLUSTER);
    lab.play(
        "- vm_clone: {template: ubuntu-24, full: true, scsi1: 'ceph:0,import-from=local-lvm:vm-101-disk-0'}",
    );
    lab.plan("").never_says("vm-101-disk-0 must exist");
    lab.run().success();
    assert!(lab.value(101, "scsi1").starts_with("ceph:vm-101-disk-0"));
}

#[test]
fn a_clone_that_imports_from_its_own_disk_can_leave_its_node_to_pvbook() {
    let lab = Lab::new(CLUSTER);
    let task = |source: &str| {
        format!(
            "- vm_clone: {{template: debian-12, node: auto, full: true, scsi1: 'ceph:0,import-from={source}'}}"
        )
    };
    for missing in ["ceph:vm-101-disk-7", "ceph:vm-555-disk-0"] {
        lab.play(&task(missing))
            .plan("")
            .says(&format!("{missing} must exist"));
    }
    lab.play(&task("ceph:vm-101-disk-0"));
    lab.plan("").never_says("must exist");
    lab.run().success();
    assert!(lab.value(101, "scsi1").starts_with("ceph:vm-101-disk-1"));
}
