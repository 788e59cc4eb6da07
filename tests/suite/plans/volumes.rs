//! Plans in which a task uses a file, a backup or a disk that an earlier one writes or removes.

use super::situations::{WITH_DB, bench, check, last_result, play};
use crate::support::Project;

#[test]
fn a_new_backup_s_name_can_be_passed_on_but_decides_nothing() {
    let playbook = play(&[
        "{vm_backup: {storage: local}, register: saved}",
        "set_fact: {newest: '{{ saved.archives | last }}'}",
        "vm_restore: {archive: '{{ newest }}', name: near, vmid: 131, node: pve1}",
        "assert: {that: \"saved.archive is search('zst')\"}",
    ]);
    let statuses = "changed ok changed undetermined";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn each_of_several_pruned_backups_keeps_its_own_config() {
    let playbook = play(&[
        "vm_backup: {storage: local, keep: 1}",
        "{vm_backup: {storage: local, keep: 1}, register: pruned}",
        "{vm_backup: {storage: local, keep: 1}, register: kept}",
        "vm_restore: {archive: '{{ pruned.archive }}', name: older, vmid: 130, node: pve1}",
        "vm_restore: {archive: '{{ kept.archive }}', name: newer, vmid: 131, node: pve1}",
    ]);
    let statuses = "changed changed changed failed changed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_new_network_storage_may_already_hold_backups() {
    let playbook = play(&[
        "pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: [backup]}",
        "vm_backup: {storage: nas}",
        "vm_backup: {storage: nas, keep: 2}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed undetermined");
}

#[test]
fn an_upload_to_one_node_s_local_storage_is_not_on_another_s() {
    let playbook = play(&[
        "storage_file: {storage: local, node: pve2, src: a.iso}",
        "storage_file: {storage: local, node: pve2, src: a.iso}",
        "vm_config: {ide0: 'local:iso/a.iso,media=cdrom'}",
        "storage_file: {storage: local, node: pve1, src: a.iso}",
        "vm_config: {ide0: 'local:iso/a.iso,media=cdrom'}",
    ]);
    let statuses = "changed ok failed changed changed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_file_that_was_just_uploaded_is_compared_by_its_content() {
    // It has the size of a.iso.
    let other = Project::new().with("b.iso", "an INSTALLER");
    let source = other.path("b.iso").display().to_string();
    let replace = format!("storage_file: {{storage: cephfs, src: '{source}', filename: a.iso}}");
    let playbook = play(&[
        "storage_file: {storage: cephfs, src: a.iso}",
        &replace,
        &replace,
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed ok");
}

#[test]
fn a_disk_that_was_grown_and_detached_comes_back_with_its_new_size() {
    let playbook = play(&[
        "disk_resize: {disk: scsi0, size: 12G}",
        "vm_disk: {disk: scsi0, state: detached}",
        "vm_config: {virtio0: 'ceph:vm-120-disk-0'}",
        "disk_resize: {disk: virtio0, size: 12G}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed changed ok");
}

#[test]
fn the_old_volume_of_a_disk_that_was_moved_is_not_attached() {
    let playbook = play(&[
        "vm_disk: {disk: scsi0, storage: local-lvm}",
        "vm_config: {scsi1: 'ceph:vm-120-disk-0'}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed failed");
}

#[test]
fn the_iso_of_a_vm_whose_mac_address_is_not_known_has_no_invented_name() {
    for make in [
        "vm_clone: {template: debian-12, ipconfig0: {ip: dhcp}}",
        "vm_create: {node: pve1, net0: {bridge: vmbr0}, ipconfig0: {ip: dhcp}, ide2: 'ceph:cloudinit'}",
    ] {
        let iso = "cloudinit_iso: {storage: local}";
        let trial = check(&bench(""), &play(&[make, iso, iso]), "changed changed ok");
        let volid = last_result(&trial)["volid"].to_string();
        assert!(volid.contains("pvbook-ci-120-(undetermined"), "{volid}");
    }
}
