//! The fronts under the fault sweep.

use crate::reliability::sweep::Scenario;

const VM: Scenario = Scenario {
    cluster: "",
    hosts: "control: {ansible_connection: local}",
    setup: None,
    tasks: super::vms::ROLLOUT,
    variables: "",
};
const CONTAINER: Scenario = Scenario {
    tasks: super::containers::ROLLOUT,
    ..VM
};

const GUESTS: &str = "
    files: [{volid: 'local:vztmpl/a.tar.zst', content: a}]
    downloads: {'https://images.example.com/new.iso': {content: new}}
    pools: {old: {}}
    guests:
      - {vmid: 101, name: web, config: {scsi0: 'ceph:8', scsi1: 'ceph:1', scsi2: 'ceph:1', net0: e1000}, snapshots: [first]}
      - {vmid: 102, name: db, running: true, config: {cores: 1, tablet: 0, scsi0: 'ceph:1', scsi1: 'ceph:1'}, pending: {cores: 2}}
      - {vmid: 103, name: spare, config: {scsi2: 'ceph:1'}}
      - {vmid: 200, type: lxc, name: proxy, running: true, config: {rootfs: 'ceph:2'}}
      - {vmid: 201, type: lxc, name: gold, config: {rootfs: 'ceph:2'}}
";

/// Sweeps each of these plays by itself.
fn each(plays: &[(&str, &'static str)]) {
    for (name, tasks) in plays {
        Scenario {
            cluster: GUESTS,
            tasks,
            ..VM
        }
        .sweep(name, 1);
    }
}

#[test]
fn a_vm_rollout_survives_a_sample_of_faults() {
    VM.sweep("proxmox_kvm", 301);
}

#[test]
fn a_container_rollout_survives_a_sample_of_faults() {
    CONTAINER.sweep("proxmox", 301);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_vm_rollout() {
    VM.sweep("proxmox_kvm", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_container_rollout() {
    CONTAINER.sweep("proxmox", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_proxmox_kvm() {
    each(&[
        (
            "a new template",
            "- proxmox_kvm: {node: pve1, name: new, scsi: {scsi0: 'ceph:1'}, template: true}",
        ),
        ("delete", "- proxmox_kvm: {vmid: 101, delete: net0}"),
        ("revert", "- proxmox_kvm: {vmid: 102, revert: cores}"),
        (
            "migrate",
            "- proxmox_kvm: {vmid: 102, node: pve2, migrate: true}",
        ),
        ("paused", "- proxmox_kvm: {vmid: 102, state: paused}"),
        (
            "hibernated",
            "- proxmox_kvm: {vmid: 102, state: hibernated}",
        ),
        (
            "a VM with no name",
            "- proxmox_kvm: {vmid: 150, node: pve1}",
        ),
        ("stopped", "- proxmox_kvm: {vmid: 102, state: stopped}"),
        (
            "absent",
            "- proxmox_kvm: {vmid: 102, state: absent, force: true}",
        ),
    ]);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_proxmox() {
    each(&[
        (
            "clone",
            "- proxmox: {vmid: 202, node: pve1, hostname: copy, clone: 201, storage: ceph, cores: 2}",
        ),
        (
            "update",
            "- proxmox: {vmid: 201, node: pve1, hostname: gold, memory: 256}",
        ),
        ("template", "- proxmox: {vmid: 201, state: template}"),
        (
            "absent",
            "- proxmox: {vmid: 200, state: absent, force: true}",
        ),
    ]);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_devices_snapshots_and_files() {
    each(&[
        ("a disk moved", "- proxmox_disk: {vmid: 102, disk: scsi1, state: moved, target_storage: local-lvm}"),
        ("a disk given away", "- proxmox_disk: {vmid: 103, disk: scsi2, state: moved, target_vmid: 102}"),
        ("a disk detached", "- proxmox_disk: {vmid: 102, disk: scsi1, state: detached}"),
        ("a disk destroyed", "- proxmox_disk: {vmid: 102, disk: scsi1, state: absent}"),
        ("a NIC changed", "- proxmox_nic: {vmid: 101, interface: net0, bridge: vmbr0, tag: 5}"),
        ("a NIC removed", "- proxmox_nic: {vmid: 101, interface: net0, state: absent}"),
        ("retention", "- proxmox_snap: {vmid: 101, snapname: second, retention: 1}"),
        (
            "files",
            "
            - proxmox_template: {node: pve1, content_type: iso, url: 'https://images.example.com/new.iso'}
            - proxmox_template: {node: pve1, template: a.tar.zst, state: absent}
            ",
        ),
    ]);
}

/// These act on every run, so each play first looks whether its work is still to be done.
#[test]
#[ignore = "the long form"]
fn full_sweep_of_what_acts_once_a_run() {
    each(&[
        (
            "size: +5G",
            "
            - {proxmox_vm_info: {vmid: 102, config: current}, register: found}
            - proxmox_disk: {vmid: 102, disk: scsi0, size: +5G, state: resized}
              when: \"'size=1G' in found.proxmox_vms[0].config.scsi0\"
            ",
        ),
        (
            "create: forced",
            "
            - {proxmox_vm_info: {vmid: 101, config: current}, register: found}
            - proxmox_disk: {vmid: 101, disk: scsi1, storage: ceph, size: 2, create: forced}
              when: \"'size=1G' in found.proxmox_vms[0].config.scsi1\"
            ",
        ),
    ]);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_the_fronts_for_pools_and_ha() {
    let setup = Some(
        "
        - ha_resource: {vmid: 101, name: web}
        - ha_rule: {name: home, resources: [101], nodes: pve1}
        ",
    );
    let tasks = "
        - proxmox_pool: {poolid: web, comment: first}
        - proxmox_pool_member: {poolid: web, members: [{vm: 101}, {storage: ceph}]}
        - proxmox_cluster_ha_resources: {name: 'vm:102', state: present}
        - proxmox_cluster_ha_rules:
            {name: home, state: present, type: resource-affinity, resources: ['vm:101', 'vm:102'], affinity: negative, force: true}
    ";
    Scenario {
        cluster: GUESTS,
        setup,
        tasks,
        ..VM
    }
    .sweep("fronts for pools and HA", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_snapshot_without_mount_points() {
    let tasks = "- proxmox_snap: {vmid: 200, unbind: true}";
    Scenario {
        cluster: super::containers::MOUNTED,
        tasks,
        ..VM
    }
    .sweep("unbind", 1);
}
