//! What a real run makes of the tasks that it only checks, and of its own earlier writes.

use crate::fleet::lab::Lab;

#[test]
fn a_task_that_is_only_checked_does_not_excuse_a_later_failure() {
    let lab = Lab::new("");
    let ran = lab.apply(
        "- {pve_api: {method: POST, path: /pools, params: {poolid: web}}, check_mode: true}
- vm_clone: {template: debian-12, pool: web}
- pve_group: {name: ops}
",
    );
    ran.exits(2)
        .says("there is no pool `web`")
        .never_says("sees to it");
    assert_eq!(lab.sent("POST", "/access/groups"), 0);
}

#[test]
fn a_disk_that_the_run_attaches_elsewhere_after_one_destroy_stops_the_next() {
    let lab = Lab::new(
        "guests:
  - {vmid: 101, name: web1, node: pve1}
  - {vmid: 120, name: db, node: pve1, config: {scsi0: 'ceph:1'}}
  - {vmid: 121, name: old, node: pve1, config: {scsi0: 'ceph:1'}}",
    );
    let ran = lab.apply(
        "- vm_destroy: {vmid: 121, name: old}
- vm_config: {scsi1: 'ceph:vm-120-disk-0'}
- {vm_destroy: {vmid: 120, name: db}, ignore_errors: true}
",
    );
    ran.success().says("is attached to VM 101 (web1)");
    assert!(lab.vmids().contains(&120));
    assert!(!lab.vmids().contains(&121));
}
