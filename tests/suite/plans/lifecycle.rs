//! Plans in which a task depends on an earlier one's snapshot, change of power, migration or destroy.

use serde_json::json;

use super::situations::{WITH_DB, bench, check, last_result, play};

#[test]
fn the_parent_follows_each_snapshot_rollback_and_removal() {
    let playbook = play(&[
        "vm_snapshot: {snapshot: one}",
        "vm_snapshot: {snapshot: two}",
        "vm_snapshot: {snapshot: three}",
        "vm_info:",
        "vm_snapshot: {snapshot: two, state: absent}",
        "vm_snapshot: {snapshot: three, state: absent}",
        "vm_info:",
        "vm_snapshot: {snapshot: four}",
        "vm_snapshot: {snapshot: one, state: rollback}",
        "vm_info:",
    ]);
    let statuses = "changed changed changed ok changed changed ok changed changed ok";
    let trial = check(&bench(WITH_DB), &playbook, statuses);
    assert_eq!(last_result(&trial)["config"]["parent"], "one");
}

#[test]
fn a_snapshot_holds_no_pending_setting() {
    let cluster =
        "guests: [{vmid: 120, name: db, running: true, config: {scsi0: 'ceph:8', cores: 1}}]";
    let playbook = play(&[
        "vm_config: {cores: 4}",
        "vm_snapshot: {snapshot: before}",
        "vm_snapshot: {snapshot: before, state: rollback}",
        "vm_config: {cores: 1}",
    ]);
    check(&bench(cluster), &playbook, "changed changed changed ok");
}

#[test]
fn a_snapshot_that_was_just_removed_is_not_cloned() {
    let cluster = "guests: [{vmid: 120, name: db, snapshots: [old], config: {scsi0: 'ceph:8'}}]";
    let playbook = play(&[
        "vm_snapshot: {snapshot: old, state: absent}",
        "vm_clone: {template: 120, snapshot: old, name: copy, vmid: 130}",
    ]);
    check(&bench(cluster), &playbook, "changed failed");
}

#[test]
fn a_guest_stays_under_ha_when_its_power_changes() {
    let cluster = "guests: [{vmid: 120, name: db, ha: stopped, config: {scsi0: 'ceph:8'}}]";
    let playbook = play(&[
        "vm_power: {state: started}",
        "ha_resource: {state: started}",
        "vm_migrate: {target: pve2, bwlimit: 1000}",
        "vm_power: {state: stopped}",
        "ha_resource: {state: stopped}",
    ]);
    check(&bench(cluster), &playbook, "changed ok failed changed ok");
}

#[test]
fn ha_takes_a_guest_s_companion_along() {
    let cluster = "
guests:
  - {vmid: 120, name: db, running: true, ha: started, config: {scsi0: 'ceph:8'}}
  - {vmid: 121, name: app, running: true, ha: started, config: {scsi0: 'ceph:8'}}";
    let playbook = play(&[
        "ha_rule: {name: close, affinity: positive, resources: [120, 121]}",
        "vm_migrate: {target: pve2}",
        "vm_migrate: {vmid: 121, name: app, target: pve2}",
    ]);
    check(&bench(cluster), &playbook, "changed changed ok");
}

#[test]
fn a_container_that_restarts_on_another_node_has_nothing_pending() {
    let cluster =
        "guests: [{vmid: 120, type: lxc, name: db, running: true, config: {rootfs: 'ceph:4'}}]";
    let playbook = play(&[
        "ct_config: {nameserver: 192.0.2.53}",
        "ct_migrate: {target: pve2, restart: true}",
        "ct_power: {state: rebooted, only_if_needed: true}",
    ]);
    check(&bench(cluster), &playbook, "changed changed ok");
}

#[test]
fn a_drain_does_not_count_a_guest_that_has_just_left() {
    let cluster = format!("templates: []\n{WITH_DB}");
    let playbook = play(&["vm_migrate: {target: pve2}", "node_drain: {node: pve1}"]);
    let trial = check(&bench(&cluster), &playbook, "changed ok");
    assert_eq!(last_result(&trial)["moved"], json!([]));
}

#[test]
fn a_destroy_lists_only_what_earlier_tasks_have_left() {
    let playbook = play(&[
        "pve_pool: {name: data}",
        "pve_pool_member: {pool: data}",
        "ha_resource: {state: stopped}",
        "vm_snapshot: {snapshot: last}",
        "vm_disk: {disk: scsi0, state: detached}",
        "vm_destroy: {unreferenced_disks: true}",
        "vm_clone: {template: debian-12}",
        "vm_destroy: {unreferenced_disks: true}",
        "pve_pool: {name: data, state: absent}",
    ]);
    check(&bench(WITH_DB), &playbook, &["changed"; 9].join(" "));
}

#[test]
fn a_migrated_disk_has_the_name_that_its_new_storage_gives_it() {
    let cluster = "guests: [{vmid: 120, name: db, running: true, config: {scsi0: 'ceph:8', scsi1: 'local-lvm:1'}}]";
    let playbook = play(&[
        "vm_migrate: {target: pve2, target_storage: local}",
        "vm_disk: {disk: scsi1, state: absent}",
    ]);
    let cluster = format!(
        "storages: [{{name: ceph, type: rbd}}, {{name: local-lvm, type: lvmthin}}, {{name: local, type: dir, content: [images]}}]\ntemplates: []\n{cluster}"
    );
    check(&bench(&cluster), &playbook, "changed changed");
}

#[test]
fn the_iso_of_a_vm_whose_password_is_yet_to_be_salted_has_no_invented_name() {
    let cluster = WITH_DB.replace("scsi0", "ide2: 'ceph:cloudinit', ostype: l26, scsi0");
    let hash = "$5$Zx8/q1Xa$uyzn.nPlFtSLjIDUz4mJ/n/zCu1GJUe/EgclomyzAy.";
    for (password, is_known) in [("first-password", false), (hash, true)] {
        let set = format!("vm_config: {{cipassword: '{password}'}}");
        let iso = "cloudinit_iso: {storage: local}";
        let playbook = play(&[&set, iso, iso]);
        let trial = check(&bench(&cluster), &playbook, "changed changed ok");
        let volid = last_result(&trial)["volid"].to_string();
        assert_eq!(!volid.contains("(undetermined"), is_known, "{volid}");
    }
}

#[test]
fn a_cloud_init_image_is_not_taken_as_current_if_a_nic_came_after_a_rollback() {
    let cluster = WITH_DB
        .replace("scsi0", "ide2: 'ceph:cloudinit', ostype: l26, scsi0")
        .replace("config", "running: true, config");
    let playbook = play(&[
        "vm_snapshot: {snapshot: one}",
        "vm_snapshot: {snapshot: one, state: rollback}",
        "vm_nic: {nic: net1, bridge: vmbr0}",
        "cloudinit_regen: {keep_instance: true}",
    ]);
    let statuses = "changed changed changed undetermined";
    check(&bench(&cluster), &playbook, statuses);
}

#[test]
fn only_the_run_can_tell_where_a_key_is_in_a_vm_that_is_yet_to_start() {
    let old =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl old";
    let new =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAfuCHKVTjquxvt6CM6tdG4SLp1Btn/nOeHHE5UOzRdf new";
    let playbook = play(&[
        &format!("vm_clone: {{template: debian-12, sshkeys: {old}}}"),
        "vm_power: {state: started}",
        &format!("vm_clone: {{template: debian-12, sshkeys: {new}}}"),
    ]);
    check(&bench(""), &playbook, "changed changed undetermined");
}

/// A task that builds the template `gold` under an automatic id.
fn build_gold(options: &str) -> String {
    format!(
        "vm_template: {{name: gold, url: 'https://images.example.com/gold.qcow2', import_via: api, {options}, \
         checksum: 'sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08'}}"
    )
}

#[test]
fn a_template_that_is_built_again_after_its_destroy_gets_the_planned_id() {
    let build = build_gold("storage: ceph, disk_size: 5G");
    let destroy = "vm_destroy: {name: gold, allow_template: true}";
    let playbook = play(&[&build, destroy, &build]).replace("hosts: db", "hosts: localhost");
    check(&bench(""), &playbook, "changed changed changed");
}

#[test]
fn each_copy_of_a_template_is_reported_on_its_own_node() {
    let playbook = play(&[&build_gold("storage: local-lvm")]);
    // With an import storage that all nodes share, no download comes between one copy and the next.
    let cluster = "storages: [{name: images, type: cephfs, content: [import]}, {name: local-lvm, type: lvmthin}]";
    let trial = check(&bench(cluster), &playbook, "changed");
    assert_eq!(last_result(&trial)["copies"][2]["node"], "pve3");
}

#[test]
fn a_container_is_foreseen_as_pve_writes_it_and_may_get_a_new_address_twice() {
    let cluster = "files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]";
    let container = "ct: {ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph, node: pve1, \
                     net0: {bridge: vmbr0, ip: dhcp}, disks: {mp0: {size: 1G, storage: ceph, mp: /srv, backup: true}}}";
    let playbook = play(&[
        container,
        container,
        "ct_info:",
        "ct_config: {net0: {ip: 192.0.2.7/24}}",
        "{ct_backup: {storage: local}, register: saved}",
        "ct_restore: {archive: '{{ saved.archive }}', name: copy, vmid: 130, node: pve1}",
        "ct_info: {name: copy, vmid: 130}",
    ]);
    let statuses = "changed ok ok changed changed changed ok";
    check(&bench(cluster), &playbook, statuses);
}
