//! The fault sweep over disks, NICs, snapshots, migrations and backups.

use crate::reliability::sweep::Scenario;

/// For each scenario, a module with its sampled sweep and its long form.
macro_rules! sweeps {
    ($($name:ident: $scenario:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn survives_a_sample_of_faults() {
                $scenario.sweep(module_path!(), 101);
            }

            #[test]
            #[ignore = "the long form"]
            fn full_sweep() {
                $scenario.sweep(module_path!(), 1);
            }
        }
    )*};
}
pub(crate) use sweeps;

/// Gives an action an end state: it is run only if PVE has no task of its type yet, and a second such task fails
/// the rerun with which each case ends.
macro_rules! once {
    ($kind:literal, $before:literal, $action:literal) => {
        concat!(
            "- {task_info: {node: pve1, type: ",
            $kind,
            "}, register: history}\n",
            "- set_fact: {runs: \"{{ history.tasks | rejectattr('failed') | list | length }}\"}\n",
            "- assert: {that: runs | int < 2}\n",
            $before,
            "- {",
            $action,
            ", when: runs | int == 0}",
        )
    };
}
pub(crate) use once;

const STOPPED: Scenario = Scenario {
    cluster: "
        templates: []
        files: [{volid: 'local:import/data.raw', content: data}]
        guests:
          - {vmid: 101, name: web1, config: {scsi0: 'ceph:1', net0: 'virtio,bridge=vmbr0', net2: 'virtio,bridge=vmbr0'}}",
    hosts: "web1: {pve_vmid: 101, pve_node: pve1}",
    setup: None,
    tasks: "",
    variables: "",
};
const RUNNING: Scenario = Scenario {
    cluster: "
        templates: []
        guests:
          - {vmid: 101, name: web1, running: true, config: {scsi0: 'ceph:4', scsi2: 'ceph:2', scsi3: 'ceph:3'}}
          - {vmid: 102, name: guarded, running: true, ha: started, config: {scsi0: 'ceph:4'}}
          - {vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'local-lvm:2'}}",
    ..STOPPED
};
const SAVED: Scenario = Scenario {
    setup: Some("- vm_backup: {storage: local}\n- vm_config: {onboot: true}"),
    ..STOPPED
};

sweeps! {
    disk_changes: Scenario {
        tasks: "
            - vm_disk: {disk: scsi1, storage: ceph, size: 2G}
            - vm_disk: {disk: scsi0, storage: local-lvm, size: 6G}
            - vm_disk: {disk: scsi2, state: detached}
            - vm_disk: {disk: scsi3, state: absent}",
        ..RUNNING
    };
    a_disk_import: Scenario {
        tasks: "- vm_disk: {disk: scsi1, storage: ceph, import_from: 'local:import/data.raw'}",
        ..STOPPED
    };
    nic_changes: Scenario {
        tasks: "- vm_nic: {nic: net1, bridge: vmbr0}\n- vm_nic: {nic: net0, tag: 5}\n- vm_nic: {nic: net2, state: absent}",
        ..STOPPED
    };
    snapshot_retention: Scenario {
        setup: Some("- vm_snapshot: {snapshot: auto-1}"),
        tasks: "- vm_snapshot: {snapshot: auto-2, vmstate: true, keep: 1, prefix: auto-}",
        ..RUNNING
    };
    a_rollback: Scenario {
        setup: Some("- vm_snapshot: {snapshot: good}\n- vm_config: {onboot: true}"),
        // A rerun may skip the rollback. The last task then removes the note that the killed one left in the marker.
        tasks: concat!(
            once!("qmrollback", "", "vm_snapshot: {snapshot: good, state: rollback}"),
            "\n- vm_snapshot: {snapshot: good}"
        ),
        ..RUNNING
    };
    a_backup: Scenario { tasks: once!("vzdump", "", "vm_backup: {storage: local}"), ..STOPPED };
    backup_retention: Scenario {
        setup: Some("- {vm_backup: {storage: local, notes: old}, loop: [1, 2]}"),
        tasks: "
            - vm_backup: {storage: local, max_age: 3600}
            - vm_backup: {storage: local, max_age: 3600, notes: old, keep: 1}",
        ..STOPPED
    };
    a_restore: Scenario {
        tasks: "
            - {vm_backup: {storage: local, max_age: 3600}, register: saved}
            - vm_restore: {archive: '{{ saved.archive }}', vmid: 150, name: copy}",
        ..SAVED
    };
    a_restore_over_a_vm: Scenario {
        tasks: once!(
            "qmrestore",
            "- {pve_api: {path: /nodes/pve1/storage/local/content, params: {content: backup}}, register: saved}\n",
            "vm_restore: {archive: '{{ saved.data[0].volid }}', replace: true}"
        ),
        ..SAVED
    };
    a_migration: Scenario { tasks: "- vm_migrate: {target: pve3}", ..RUNNING };
    a_drain: Scenario {
        tasks: "- node_drain: {node: pve1, targets: [pve2], exclude: [101], restart_containers: true}",
        ..RUNNING
    };
}
