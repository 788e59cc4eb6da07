//! The sweep for what has an end state; for what has none, that it runs exactly once.

use super::backups::archives;
use super::succeeded;
use crate::fleet::lab::{Lab, with_web1};
use crate::reliability::sweep::Scenario;

const CLUSTER: &str = "
templates: []
guests:
  - {vmid: 101, name: web1, running: true, config: {scsi0: 'ceph:4', scsi2: 'ceph:2', scsi3: 'ceph:3', net0: 'virtio,bridge=vmbr0'}}
  - {vmid: 102, name: guarded, running: true, ha: started, config: {scsi0: 'ceph:4'}}
  - {vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'local-lvm:2'}}
";

const DISKS: Scenario = Scenario {
    cluster: CLUSTER,
    hosts: "web1: {pve_vmid: 101, pve_node: pve1}",
    setup: None,
    tasks: "
        - vm_disk: {disk: scsi1, storage: ceph, size: 2G}
        - vm_disk: {disk: scsi0, storage: local-lvm, size: 6G}
        - vm_disk: {disk: scsi2, state: detached}
        - vm_disk: {disk: scsi3, state: absent}
        - vm_nic: {nic: net1, bridge: vmbr0}",
    variables: "",
};
const SAVES: Scenario = Scenario {
    setup: Some("- vm_snapshot: {snapshot: auto-1}"),
    tasks: "
        - vm_snapshot: {snapshot: auto-2, keep: 1, prefix: auto-}
        - ct_snapshot: {vmid: 200, name: box, snapshot: first}
        - vm_backup: {storage: local, max_age: 3600}",
    ..DISKS
};
const MOVES: Scenario = Scenario {
    tasks: "
        - vm_migrate: {target: pve3}
        - node_drain: {node: pve1, targets: [pve2], restart_containers: true}",
    ..DISKS
};

#[test]
fn disk_changes_survive_a_sample_of_faults() {
    DISKS.sweep("disks", 101);
}

#[test]
fn snapshots_and_backups_survive_a_sample_of_faults() {
    SAVES.sweep("saves", 101);
}

#[test]
fn migrations_survive_a_sample_of_faults() {
    MOVES.sweep("moves", 101);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_disk_changes() {
    DISKS.sweep("disks", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_snapshots_and_backups() {
    SAVES.sweep("saves", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_migrations() {
    MOVES.sweep("moves", 1);
}

fn prepared() -> Lab {
    let lab =
        Lab::new(&with_web1("", "")).hosts("web1: {pve_vmid: 101, pve_node: pve1, pve_retry_timeout: 6}");
    lab.apply("- vm_snapshot: {snapshot: good}\n- vm_backup: {storage: local}").success();
    lab
}

/// Each time, `task` must succeed as a change and add exactly one PVE task of type `kind`.
fn runs_once(lab: &Lab, path: &str, kind: &str, task: impl Fn(usize) -> String) {
    for (index, fault) in ["595", "596", "596-late=60", "599", "drop", "drop-unsent"].into_iter().enumerate()
    {
        let before = succeeded(lab, kind);
        let ran = lab.inject(&format!("{fault},method=POST,path={path}$")).apply(&task(index)).success();
        lab.sim.wait_idle();
        let struck = lab.sim.requests().iter().filter(|request| request.fault.is_some()).count();
        assert_eq!(
            (succeeded(lab, kind) - before, ran.changed(), struck),
            (1, 1, index + 1),
            "{fault}\n{ran}"
        );
    }
}

#[test]
fn a_rollback_runs_once_whatever_becomes_of_its_reply() {
    let lab = prepared();
    runs_once(&lab, "/rollback", "qmrollback", |_| {
        "- vm_snapshot: {snapshot: good, state: rollback, start: true}".into()
    });
    assert!(lab.guest(101).running);
}

#[test]
fn a_backup_runs_once_whatever_becomes_of_its_reply() {
    let lab = prepared();
    runs_once(&lab, "/vzdump", "vzdump", |_| "- vm_backup: {storage: local}".into());
    assert_eq!(archives(&lab).len(), 7);
}

#[test]
fn a_restore_runs_once_whatever_becomes_of_its_reply() {
    for replace in [false, true] {
        let lab = prepared();
        let archive = &archives(&lab)[0];
        runs_once(&lab, "/qemu", "qmrestore", |index| match replace {
            true => format!("- vm_restore: {{archive: '{archive}', replace: true}}"),
            false => format!("- vm_restore: {{archive: '{archive}', vmid: 15{index}, name: copy{index}}}"),
        });
        assert!(lab.sim.state().strays().is_empty());
    }
}

#[test]
fn a_backup_that_failed_unseen_is_reported_and_not_repeated() {
    let lab = prepared();
    lab.inject("drop,method=POST,path=/vzdump$").inject("task-fails=disk full,path=/vzdump$");
    lab.apply("- vm_backup: {storage: local}").exits(2).says("job errors");
    assert_eq!((lab.sent("POST", "/vzdump"), archives(&lab).len()), (2, 1));
}
