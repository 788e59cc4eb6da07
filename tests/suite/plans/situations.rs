//! Playbooks in which a task depends on what an earlier one makes, moves or removes.

use serde_json::Value;

use super::compare::{mismatches, tasks};
use super::trial::{Bench, Reach, Setting, Trial};
use crate::fleet::lab::Lab;
use crate::fleet::rollout::copy_example;

pub(super) const WITH_DB: &str =
    "guests: [{vmid: 120, name: db, node: pve1, config: {scsi0: 'ceph:8'}}]";

/// The inventory has one host, `db`, which is VM 120.
pub(super) fn bench(cluster: &str) -> Bench {
    Bench::new(&Setting {
        reach: Reach::Embedded,
        cluster: cluster.to_owned(),
        inventory: "guests: {hosts: {db: {pve_vmid: 120}}}".to_owned(),
    })
}

/// Errors are ignored, so that the check before the play leaves each task to fail in its own turn.
pub(super) fn play(tasks: &[&str]) -> String {
    let tasks: Vec<_> = tasks.iter().map(|task| format!("    - {task}\n")).collect();
    format!(
        "- hosts: db\n  gather_facts: false\n  ignore_errors: true\n  tasks:\n{}",
        tasks.concat()
    )
}

/// Plans and runs the playbook, which must agree, and checks the status that the plan gives each task.
#[track_caller]
pub(super) fn check(bench: &Bench, playbook: &str, statuses: &str) -> Trial {
    let trial = bench.plan_and_run(playbook);
    let found = mismatches(&trial);
    assert!(found.is_empty(), "{found:#?}");
    let planned = tasks(&trial.plan);
    let planned: Vec<_> = planned
        .values()
        .map(|task| task["status"].as_str().unwrap())
        .collect();
    assert_eq!(planned.join(" "), statuses, "{}", trial.plan.stdout);
    trial
}

pub(super) fn last_result(trial: &Trial) -> Value {
    trial.plan.tasks().pop().unwrap().result
}

fn totals(trial: &Trial) -> Value {
    trial.plan.events("plan").pop().unwrap()
}

#[test]
fn a_guest_s_whole_life_is_planned_with_nothing_undetermined() {
    let playbook = play(&[
        "pve_pool: {name: data}",
        "sdn_zone: {name: inside, type: simple}",
        "sdn_vnet: {name: sql, zone: inside}",
        "sdn_apply:",
        "snippet_upload: {storage: local, filename: db.yml, content: \"#cloud-config\\ntimezone: UTC\\n\"}",
        "vm_clone: {template: debian-12, pool: data, memory: 2048, cicustom: {vendor: 'local:snippets/db.yml'}}",
        "vm_nic: {nic: net1, bridge: sql}",
        "vm_disk: {disk: scsi1, storage: ceph, size: 16G}",
        "disk_resize: {disk: scsi1, size: 32G}",
        "cloudinit_regen:",
        "vm_power: {state: started}",
        "vm_snapshot: {snapshot: fresh}",
        "vm_backup: {storage: local}",
        "vm_destroy: {stop: true}",
    ]);
    check(&bench(""), &playbook, &["changed"; 14].join(" "));
}

#[test]
fn automatic_placement_no_longer_counts_a_destroyed_guest() {
    let playbook = play(&["vm_destroy:"]) + &play(&["vm_clone: {template: debian-12, node: auto}"]);
    let trial = check(&bench(WITH_DB), &playbook, "changed changed");
    assert_eq!(last_result(&trial)["node"], "pve1");
}

#[test]
fn a_backup_on_a_local_storage_is_restored_only_on_its_node() {
    let playbook = play(&[
        "{vm_backup: {storage: local}, register: saved}",
        "vm_restore: {archive: '{{ saved.archive }}', name: far, vmid: 130, node: pve3}",
        "vm_restore: {archive: '{{ saved.archive }}', name: near, vmid: 131, node: pve1}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed failed changed");
}

#[test]
fn a_backup_that_was_pruned_is_not_restored() {
    let playbook = play(&[
        "{vm_backup: {storage: local}, register: older}",
        "vm_backup: {storage: local, keep: 1}",
        "vm_restore: {archive: '{{ older.archive }}', name: near, vmid: 131, node: pve1}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed failed");
}

#[test]
fn a_linked_clone_of_a_new_container_template_stays_on_its_node() {
    let cluster = "
storages: [{name: zfs, type: zfspool}]
guests: [{vmid: 300, type: lxc, name: model, config: {rootfs: 'zfs:2'}}]";
    let playbook = play(&[
        "ct_to_template: {name: model, vmid: 300}",
        "ct_clone: {template: model}",
        "ct_migrate: {target: pve3}",
    ]);
    check(&bench(cluster), &playbook, "changed changed failed");
}

#[test]
fn a_backup_goes_to_a_storage_that_was_just_defined() {
    let playbook = play(&[
        "pve_storage: {name: vault, type: nfs, server: 192.0.2.60, export: /dumps, content: [backup]}",
        "vm_backup: {storage: vault}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed");
}

#[test]
fn a_pool_that_a_guest_has_just_joined_is_not_removed() {
    let (make, remove) = (
        "pve_pool: {name: data}",
        "pve_pool: {name: data, state: absent}",
    );
    let joining = play(&[make, "pve_pool_member: {pool: data}", remove]);
    check(&bench(WITH_DB), &joining, "changed changed failed");
    let cloning = play(&[make, "vm_clone: {template: debian-12, pool: data}", remove]);
    check(&bench(""), &cloning, "changed changed failed");
}

#[test]
fn a_pool_that_was_made_and_removed_takes_no_guest() {
    let playbook = play(&[
        "pve_pool: {name: data}",
        "pve_pool: {name: data, state: absent}",
        "vm_clone: {template: debian-12, pool: data}",
    ]);
    check(&bench(""), &playbook, "changed changed failed");
}

#[test]
fn a_snippet_that_every_node_has_just_got_is_not_missed_by_a_migration() {
    let cluster = WITH_DB.replace("scsi0", "cicustom: 'user=local:snippets/db.yml', scsi0");
    let playbook = play(&[
        "snippet_upload: {storage: local, filename: db.yml, content: \"#cloud-config\\n\", all_nodes: true}",
        "vm_migrate: {target: pve3}",
    ]);
    let trial = check(&bench(&cluster), &playbook, "changed changed");
    assert_eq!(last_result(&trial)["warnings"], Value::Null);
}

#[test]
fn a_new_vnet_is_a_bridge_only_on_the_nodes_of_its_zone() {
    let playbook = play(&[
        "sdn_zone: {name: inside, type: simple, nodes: [pve2]}",
        "sdn_vnet: {name: sql, zone: inside}",
        "sdn_apply:",
        "vm_clone: {template: debian-12, node: pve3, net0: {bridge: sql}}",
        "vm_clone: {template: debian-12, node: pve2, net0: {bridge: sql}}",
    ]);
    check(
        &bench(""),
        &playbook,
        "changed changed changed failed changed",
    );
}

#[test]
fn the_size_of_a_file_that_is_yet_to_be_downloaded_is_undetermined() {
    let playbook = play(&[
        "{storage_file: {storage: cephfs, url: 'https://images.example.com/rescue.iso'}, register: rescue}",
        "assert: {that: rescue.size != 0}",
    ]);
    let trial = check(&bench(""), &playbook, "changed undetermined");
    assert_eq!(trial.run.tasks().pop().unwrap().status, "ok");
}

#[test]
fn an_image_that_was_just_removed_is_not_imported() {
    let bench = bench(WITH_DB);
    let download =
        "storage_file: {storage: local, node: pve1, url: 'https://images.example.com/data.qcow2'}";
    assert_eq!(bench.prepare(&play(&[download])).changed(), 1);
    let playbook = play(&[
        "storage_file: {storage: local, node: pve1, filename: data.qcow2, state: absent}",
        "vm_disk: {disk: scsi2, storage: local-lvm, import_from: 'local:import/data.qcow2'}",
    ]);
    check(&bench, &playbook, "changed failed");
}

#[test]
fn a_disk_that_was_just_destroyed_is_not_attached() {
    let playbook = play(&[
        "vm_disk: {disk: scsi0, state: absent}",
        "vm_disk: {disk: scsi2, volume: 'ceph:vm-120-disk-0'}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed failed");
}

#[test]
fn an_iso_in_place_of_the_cloud_init_drive_destroys_nothing() {
    let playbook = play(&[
        "vm_clone: {template: debian-12}",
        "cloudinit_iso: {user_data: {timezone: UTC}}",
    ]);
    let trial = check(&bench(""), &playbook, "changed changed");
    assert_eq!(totals(&trial)["impacts"]["destroys"], 0);
}

#[test]
fn a_guest_that_is_destroyed_and_made_again_counts_as_both() {
    let playbook = play(&["vm_destroy:", "vm_clone: {template: debian-12}"]);
    let totals = totals(&check(&bench(WITH_DB), &playbook, "changed changed"));
    assert_eq!(
        [&totals["create"], &totals["change"], &totals["destroy"]],
        [1, 0, 1]
    );
}

#[test]
fn a_restored_vm_has_ids_that_only_the_run_knows() {
    let playbook = play(&[
        "{vm_backup: {storage: local}, register: saved}",
        "vm_restore: {archive: '{{ saved.archive }}', name: near, vmid: 131, node: pve1}",
        "vm_info: {name: near, vmid: 131}",
    ]);
    let trial = check(&bench(WITH_DB), &playbook, "changed changed ok");
    assert_eq!(last_result(&trial)["config"]["vmgenid"], "(undetermined)");
}

#[test]
fn a_restored_guest_s_destroy_is_planned_with_only_its_firewall_left_open() {
    let playbook = play(&[
        "firewall_rule: {scope: guest, comment: sql, action: ACCEPT, proto: tcp, dport: 5432}",
        "{vm_backup: {storage: local}, register: saved}",
        "vm_restore: {archive: '{{ saved.archive }}', name: near, vmid: 131, node: pve1}",
        "vm_destroy: {name: near, vmid: 131}",
    ]);
    let trial = check(
        &bench(WITH_DB),
        &playbook,
        "changed changed changed changed",
    );
    trial
        .plan
        .says(r#""key":"firewall","before":"(undetermined)""#);
}

#[test]
fn a_cloud_init_image_is_not_taken_as_current_if_a_nic_came_after_the_start() {
    let cluster = WITH_DB.replace("scsi0", "ide2: 'ceph:cloudinit', ostype: l26, scsi0");
    let playbook = play(&[
        "vm_power: {state: started}",
        "vm_nic: {nic: net1, bridge: vmbr0}",
        "cloudinit_regen:",
    ]);
    check(&bench(&cluster), &playbook, "changed changed undetermined");
}

#[test]
fn a_guest_that_ha_is_left_to_start_may_be_in_either_state() {
    let playbook = play(&["ha_resource: {state: started, wait: false}", "vm_info:"]);
    check(&bench(WITH_DB), &playbook, "changed undetermined");
}

#[test]
fn automatic_placement_does_not_depend_on_how_far_the_other_hosts_of_its_task_are() {
    let bench = Bench::new(&Setting {
        reach: Reach::Embedded,
        cluster: "files: [{volid: 'local:vztmpl/os.tar.zst', content: x}]".to_owned(),
        inventory: "db: {hosts: {db1: {pve_vmid: 121, pve_node: pve1}, db2: {pve_vmid: 122, pve_node: auto}}}".to_owned(),
    });
    let playbook = play(&["ct_create: {ostemplate: 'local:vztmpl/os.tar.zst', storage: ceph}"]);
    check(&bench, &playbook, "changed changed");
}

#[test]
fn undetermined_tasks_of_one_name_are_each_counted() {
    let playbook = play(&[
        "pve_api: {method: POST, path: /pools, params: {poolid: data}}",
        "pve_api: {method: POST, path: /pools, params: {poolid: logs}}",
    ]);
    let trial = check(&bench(""), &playbook, "undetermined undetermined");
    assert_eq!(totals(&trial)["undetermined"], 2);
}

#[test]
fn an_error_points_at_its_own_argument_when_another_has_the_same_value() {
    let lab = Lab::new("");
    lab.play("- vm_clone:\n    description: data\n    template: debian-12\n    pool: data\n    tags: data\n");
    let playbook = lab.project.read("site.yml");
    let line = playbook
        .lines()
        .position(|line| line.contains("pool:"))
        .unwrap()
        + 1;
    lab.plan("").exits(2).says(&format!("site.yml:{line}:"));
    lab.command("run", "")
        .run()
        .exits(2)
        .says(&format!("site.yml:{line}:"));
}

#[test]
fn the_plan_of_a_fleet_that_does_not_exist_shows_each_guest_and_writes_nothing() {
    let lab = Lab::new("");
    copy_example(&lab.project);
    let plan = lab
        .plan("--exit-code")
        .exits(3)
        .says("linked clone of template 9000")
        .says("undetermined");
    assert_eq!(
        plan.stdout
            .lines()
            .filter(|line| line.contains("3G") && line.contains("40G"))
            .count(),
        3,
        "{plan}"
    );
    assert!(
        !lab.sim
            .file_path("pve1", "cephfs:snippets/pvbook-ci-101-vendor.yml")
            .unwrap()
            .exists()
    );
    lab.run().success();
    lab.plan("--exit-code").success();
}
