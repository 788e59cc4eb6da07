//! What a task that holds a guest's lock has only half done is waited for, and is no reason to refuse.

use crate::fleet::lab::{Lab, with_web1};

#[track_caller]
fn waits_for(lab: &Lab, task: &str, lock: &str) {
    lab.without_writes(|| lab.play(task).run_with("-e pve_lock_timeout=1"))
        .exits(2)
        .says(&format!("waiting for the `{lock}` lock"));
}

#[test]
fn a_rollback_waits_for_a_backup_whose_snapshot_is_the_newest() {
    let lab = Lab::new(
        "
        storages: [{name: tank, type: zfspool}]
        templates: []
        guests:
          - {vmid: 101, type: lxc, name: web1, snapshots: [good, vzdump], config: {rootfs: 'tank:1', lock: backup}}",
    );
    let rollback = "- ct_snapshot: {snapshot: good, state: rollback}";
    waits_for(&lab, rollback, "backup");
}

#[test]
fn a_disk_move_waits_for_a_snapshot_that_is_being_removed() {
    let lab = Lab::new(&with_web1("lock: snapshot-delete", "snapshots: [old]"));
    let relocation = "- vm_disk: {disk: scsi0, storage: local-lvm}";
    waits_for(&lab, relocation, "snapshot-delete");
}
