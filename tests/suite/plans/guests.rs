//! Plans of tasks that make guests: their ids, their nodes, and the configs that PVE gives them.

use super::situations::{WITH_DB, bench, check, last_result, play};

#[test]
fn a_new_disk_gets_the_lowest_number_that_earlier_tasks_leave_free() {
    let cluster =
        "guests: [{vmid: 120, name: db, node: pve1, config: {scsi0: 'ceph:8', scsi1: 'ceph:1'}}]";
    let playbook = play(&[
        "vm_config: {delete: scsi1}",
        "vm_config: {scsi2: 'ceph:2'}",
        "vm_disk: {disk: unused0, state: absent}",
        "vm_config: {scsi3: 'ceph:3'}",
        "vm_info:",
    ]);
    let trial = check(
        &bench(cluster),
        &playbook,
        "changed changed changed changed ok",
    );
    let disks = &last_result(&trial)["disks"];
    assert_eq!(disks["scsi2"]["volume"], "ceph:vm-120-disk-2");
    assert_eq!(disks["scsi3"]["volume"], "ceph:vm-120-disk-1");
}

#[test]
fn two_disks_of_one_update_have_no_known_numbers() {
    let playbook = play(&["vm_config: {scsi1: 'ceph:1', scsi2: 'ceph:2'}", "vm_info:"]);
    let trial = check(&bench(WITH_DB), &playbook, "changed ok");
    let disks = &last_result(&trial)["disks"];
    let [one, other] = ["scsi1", "scsi2"].map(|slot| disks[slot]["volume"].as_str().unwrap());
    assert!(one.contains("(undetermined") && other.contains("(undetermined"));
    assert_ne!(one, other);
}

#[test]
fn a_created_vm_has_what_pve_fills_in() {
    let playbook = play(&[
        "vm_create: {node: pve1, scsi1: 'ceph:1', scsi0: 'ceph:2', ide2: 'ceph:cloudinit', net0: {bridge: vmbr0}}",
        "vm_config: {tags: [Web, db]}",
        "vm_info:",
    ]);
    let trial = check(&bench("guests: []"), &playbook, "changed changed ok");
    let config = &last_result(&trial)["config"];
    assert_eq!(config["scsi0"], "ceph:vm-120-disk-0,size=2G");
    assert_eq!(config["boot"], "order=scsi0;ide2;net0");
    assert_eq!(config["net0"], "virtio=(undetermined),bridge=vmbr0");
    assert_eq!(config["smbios1"], "uuid=(undetermined)");
    assert_eq!(config["tags"], "db;web");
}

#[test]
fn a_container_on_zfs_is_planned_through_conversion_and_clone() {
    let cluster = "storages: [{name: tank, type: zfspool}]\n\
                   guests: [{vmid: 120, type: lxc, name: db, node: pve1, config: {rootfs: 'tank:4'}}]";
    let playbook = play(&[
        "ct_to_template:",
        "ct_clone: {template: '120', vmid: 121, name: copy}",
        "ct_info: {vmid: 121, name: copy}",
    ]);
    let trial = check(&bench(cluster), &playbook, "changed changed ok");
    assert_eq!(
        last_result(&trial)["disks"]["rootfs"]["volume"],
        "tank:basevol-120-disk-0/subvol-121-disk-0"
    );
}

#[test]
fn a_container_on_thick_lvm_is_refused_as_a_template() {
    let cluster = "storages: [{name: thick, type: lvm}]\n\
                   guests: [{vmid: 120, type: lxc, name: db, node: pve1, config: {rootfs: 'thick:4'}}]";
    check(&bench(cluster), &play(&["ct_to_template:"]), "failed");
}

#[test]
fn a_destroyed_guest_s_id_is_given_out_again() {
    let cluster = "guests: [{vmid: 100, name: old, node: pve1, config: {description: '[//]: # (pvbook v1 vmid=100 made)'}}]";
    let playbook = "- hosts: localhost\n  gather_facts: false\n  tasks:\n    - vm_destroy: {name: old}\n    - vm_create: {name: new, node: pve1}\n";
    let trial = check(&bench(cluster), playbook, "changed changed");
    assert_eq!(last_result(&trial)["vmid"], 100);
}

#[test]
fn a_clone_has_the_password_that_its_source_was_just_given() {
    let playbook = play(&[
        "vm_clone: {template: debian-12, cipassword: correct-horse}",
        "vm_clone: {template: '120', vmid: 121, name: copy}",
        "vm_config: {vmid: 121, name: copy, cipassword: correct-horse}",
    ]);
    check(&bench("guests: []"), &playbook, "changed changed ok");
}

#[test]
fn node_auto_passes_over_a_node_without_the_template_s_storage() {
    let cluster = "storages: [{name: tank, type: zfspool, nodes: [pve1]}]\n\
                   guests:\n\
                   - {vmid: 200, name: base, node: pve1, config: {template: 1, scsi0: 'tank:2'}}\n\
                   - {vmid: 201, name: busy, node: pve1, running: true, config: {memory: 8192}}";
    let playbook = play(&["vm_clone: {template: base, node: auto}"]);
    let trial = check(&bench(cluster), &playbook, "changed");
    assert_eq!(last_result(&trial)["node"], "pve1");
}

#[test]
fn node_auto_chooses_as_planned_after_an_earlier_play_has_started_a_guest() {
    let cluster = "guests: [{vmid: 120, name: db, node: pve1, config: {memory: 16384}}]";
    let playbook = play(&["vm_power: {state: started}"])
        + "- hosts: localhost\n  gather_facts: false\n  tasks:\n    - vm_create: {vmid: 121, name: new, node: auto}\n";
    check(&bench(cluster), &playbook, "changed changed");
}
