//! What PVE does beside a write is in the plan, so the tasks after it are planned as they run.

use serde_json::Value;

use crate::fleet::lab::Lab;
use crate::support::Ran;

const CLONE: &str = "- vm_clone: {template: debian-12, sata1: 'ceph:8'}\n";
const START: &str = "- vm_power: {state: started}\n";
const DESTROY_UNUSED: &str = "- vm_disk: {disk: unused0, state: absent}\n";
const NAS: &str = "- pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv/pve, content: [images]}\n";

fn after(setup: &[&str]) -> Lab {
    let lab = Lab::new("files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]");
    lab.apply(&setup.concat()).success();
    lab
}

/// Each task's status, and the keys and impacts of its changes.
fn outline(ran: &Ran) -> Vec<String> {
    let changes = |task: &Value| {
        let listed = task["changes"].as_array().into_iter().flatten();
        // A plan cannot read the firewall in a backup. These guests have none, so the run has nothing to list.
        listed
            .filter(|change| !(change["key"] == "firewall" && change["before"] == "(undetermined)"))
            .map(|change| format!(" {} {}", change["key"], change["impact"]))
            .collect::<String>()
    };
    let line = |task: &Value| format!("{} {}{}", task["module"], task["status"], changes(task));
    ran.events("task")
        .iter()
        .map(|task| line(task).replace('"', ""))
        .collect()
}

/// Plans and runs the tasks, which must go alike. Returns the last one's outline.
#[track_caller]
fn as_planned(lab: &Lab, tasks: &[&str]) -> String {
    let plan = lab.without_writes(|| lab.play(&tasks.concat()).command("plan", "").json().run());
    let run = lab.run();
    assert_eq!(outline(&plan), outline(&run), "{plan}\n{run}");
    outline(&run).pop().unwrap()
}

#[test]
fn a_disk_that_a_restart_detaches_is_unused() {
    let restart = "- vm_config: {delete: sata1}\n- vm_power: {state: rebooted}\n";
    let last = as_planned(&after(&[CLONE, START]), &[restart, DESTROY_UNUSED]);
    assert_eq!(last, "vm_disk changed unused0 destroys");

    let lab = after(&[
        "- ct_create: {ostemplate: 'local:vztmpl/debian.tar.zst', storage: local-lvm}\n\
         - ct_backup: {storage: local}\n\
         - ct_config: {mp0: {storage: local-lvm, size: 8G, mp: /srv}}\n\
         - ct_power: {state: started}\n",
    ]);
    let restore = "- {ct_backup: {storage: local, max_age: 1000}, register: backup}\n\
                   - ct_config: {delete: mp0}\n\
                   - ct_power: {state: stopped}\n\
                   - ct_power: {state: started}\n\
                   - ct_power: {state: stopped}\n\
                   - ct_restore: {archive: '{{ backup.archive }}', replace: true}\n";
    assert_eq!(as_planned(&lab, &[restore]), "ct_restore failed");
}

#[test]
fn a_rollback_keeps_later_disks_as_unused_ones() {
    let later =
        "- vm_snapshot: {snapshot: s1}\n- vm_disk: {disk: scsi1, storage: ceph, size: 8G}\n";
    let rollback = "- vm_snapshot: {snapshot: s1, state: rollback}\n";
    for detach in ["", "- vm_disk: {disk: scsi1, state: detached}\n"] {
        let last = as_planned(&after(&[CLONE, later, detach]), &[rollback, DESTROY_UNUSED]);
        assert_eq!(last, "vm_disk changed unused0 destroys");
    }
}

#[test]
fn a_restore_keeps_the_disks_that_the_backup_lacks() {
    let lab = after(&[CLONE, "- vm_config: {sata1: {backup: 0}}\n"]);
    let restore = "- {vm_backup: {storage: local}, register: backup}\n\
                   - vm_restore: {archive: '{{ backup.archive }}', replace: true}\n";
    assert_eq!(
        as_planned(&lab, &[restore, DESTROY_UNUSED]),
        "vm_disk changed unused0 destroys"
    );
}

#[test]
fn a_rollback_brings_back_the_old_password() {
    let set = "- vm_config: {cipassword: second-word}\n";
    let first = "- vm_config: {cipassword: first-word}\n- vm_snapshot: {snapshot: s1}\n";
    let rollback = "- vm_snapshot: {snapshot: s1, state: rollback}\n";
    assert!(
        as_planned(&after(&[CLONE, first, set]), &[rollback, set]).starts_with("vm_config changed")
    );

    let plan = after(&[CLONE])
        .play(&[first, set, rollback, set].concat())
        .command("plan", "")
        .json()
        .run();
    assert_eq!(plan.success().tasks()[4].status, "undetermined");
}

#[test]
fn new_disks_are_told_apart() {
    let tasks = "- vm_create: {scsi0: 'ceph:8'}\n\
                 - vm_snapshot: {snapshot: s1}\n\
                 - vm_disk: {disk: scsi1, storage: ceph, size: 8G}\n\
                 - vm_disk: {disk: scsi1, storage: local-lvm}\n";
    assert!(as_planned(&after(&[NAS]), &[tasks]).starts_with("vm_disk changed"));
}

#[test]
fn an_attached_disk_has_its_size() {
    let detach = "- {vm_disk: {disk: sata1, state: detached}, register: old}\n";
    let attach = "- vm_disk: {disk: scsi2, volume: '{{ old.volume }}'}\n";
    let grow = "- disk_resize: {disk: sata1, size: 9G}\n";
    for (setup, tasks, size, last) in [
        ([CLONE, ""], ["", detach, attach], "8G", "disk_resize ok"),
        (
            [CLONE, ""],
            ["", detach, attach],
            "4G",
            "disk_resize failed",
        ),
        ([CLONE, ""], [grow, detach, attach], "9G", "disk_resize ok"),
        (["", ""], [CLONE, detach, attach], "8G", "disk_resize ok"),
    ] {
        let resize = format!("- disk_resize: {{disk: scsi2, size: {size}}}\n");
        assert_eq!(
            as_planned(&after(&setup), &[&tasks.concat(), &resize]),
            last,
            "{tasks:?}"
        );
    }

    let lab = after(&[CLONE, detach]);
    let attach = format!("- vm_config: {{scsi2: '{}'}}\n", lab.value(101, "unused0"));
    assert_eq!(
        as_planned(&lab, &[&attach, "- disk_resize: {disk: scsi2, size: 8G}\n"]),
        "disk_resize ok"
    );
}

#[test]
fn a_forced_disk_has_its_size() {
    let tasks = "- proxmox_disk: {vmid: 101, disk: sata1, storage: ceph, size: 2, create: forced}\n\
                 - disk_resize: {disk: sata1, size: 2G}\n";
    assert_eq!(as_planned(&after(&[CLONE]), &[tasks]), "disk_resize ok");
}

#[test]
fn a_disk_that_is_given_away_has_its_size_and_its_new_owner() {
    let taker = "- vm_create: {vmid: 102, name: db, node: pve1}\n";
    let giver =
        "- vm_create: {node: pve1, sata1: 'ceph:8'}\n- vm_disk: {disk: sata1, state: detached}\n";
    let give = "- proxmox_disk: {vmid: 101, disk: unused0, state: moved, target_vmid: 102, target_disk: scsi1}\n";
    let resize = "- disk_resize: {vmid: 102, name: db, disk: scsi1, size: 8G}\n";
    let destroy = "- vm_disk: {vmid: 102, name: db, disk: scsi1, state: detached}\n\
                   - vm_disk: {vmid: 102, name: db, disk: unused0, state: absent}\n";
    assert_eq!(
        as_planned(&after(&[giver, taker]), &[give, resize]),
        "disk_resize ok"
    );
    assert_eq!(
        as_planned(&after(&[giver, taker]), &[give, destroy]),
        "vm_disk changed unused0 destroys"
    );

    let lab = after(&[
        giver,
        taker,
        "- vm_power: {vmid: 102, name: db, state: started}\n",
    ]);
    let pending = [give, resize].concat().replace("scsi1", "sata1");
    assert_eq!(as_planned(&lab, &[&pending]), "disk_resize failed");
}

#[test]
fn a_disk_of_an_odd_size_can_be_given_away() {
    let lab = Lab::new("files: [{volid: 'local:import/odd.raw', content: odd}]");
    lab.apply(
        "- vm_create: {node: pve1, scsi1: {storage: ceph, import-from: 'local:import/odd.raw'}}\n\
         - vm_create: {vmid: 102, name: db, node: pve1}\n",
    )
    .success();
    assert!(
        lab.value(101, "scsi1").ends_with("size=3"),
        "{}",
        lab.value(101, "scsi1")
    );
    let give = "- proxmox_disk: {vmid: 101, disk: scsi1, state: moved, target_vmid: 102}\n";
    assert_eq!(
        as_planned(&lab, &[give]),
        "proxmox_disk changed scsi1 live boot live"
    );
}

#[test]
fn a_disk_that_is_given_away_leaves_the_boot_order() {
    let giver = "- vm_create: {node: pve1, scsi0: 'ceph:1', sata1: 'ceph:8'}\n";
    let order = "- vm_config: {boot: {order: [sata1, scsi0]}}\n";
    let lab = after(&[
        giver,
        order,
        "- vm_create: {vmid: 102, name: db, node: pve1}\n",
    ]);
    let replace = "- proxmox_disk: {vmid: 101, disk: sata1, state: moved, target_vmid: 102}\n\
                   - vm_disk: {disk: sata1, storage: ceph, size: 9G}\n";
    assert!(as_planned(&lab, &[replace, order]).starts_with("vm_config changed"));
}

#[test]
fn a_new_raw_file_takes_no_snapshot() {
    for (make, status) in [
        ("- vm_create: {scsi0: 'nas:8'}\n", "failed"),
        ("- vm_create: {scsi0: 'nas:8,format=qcow2'}\n", "changed"),
        (
            "- vm_clone: {template: debian-12, storage: nas}\n",
            "failed",
        ),
        (
            "- vm_clone: {template: debian-12, storage: nas, format: qcow2}\n",
            "changed",
        ),
        (
            "- vm_clone: {template: debian-12}\n- vm_disk: {disk: scsi0, storage: nas, format: qcow2}\n",
            "changed",
        ),
    ] {
        let last = as_planned(
            &after(&[NAS]),
            &[
                make,
                "- {vm_snapshot: {snapshot: s1}, ignore_errors: true}\n",
            ],
        );
        assert!(
            last.starts_with(&format!("vm_snapshot {status}")),
            "{make}{last}"
        );
    }
}

#[test]
fn a_destroyed_disk_leaves_the_boot_order() {
    let order = "- vm_config: {boot: {order: [sata1, scsi0]}}\n";
    let replace = "- vm_disk: {disk: sata1, state: absent}\n- vm_disk: {disk: sata1, storage: ceph, size: 9G}\n";
    assert!(
        as_planned(&after(&[CLONE, order]), &[replace, order]).starts_with("vm_config changed")
    );
}

#[test]
fn ha_follows_a_guests_power_and_its_end() {
    let managed = "- ha_resource: {state: started}\n";
    let lab = after(&[CLONE, managed]);
    assert!(
        as_planned(&lab, &["- vm_power: {state: stopped}\n", managed])
            .starts_with("ha_resource changed")
    );

    let grant =
        "- pve_user: {name: a@pve}\n- pve_acl: {path: /vms/101, roles: PVEVMAdmin, users: a@pve}\n";
    lab.apply(grant).success();
    let last = as_planned(
        &lab,
        &["- vm_destroy: {stop: true}\n", CLONE, START, managed, grant],
    );
    assert!(last.starts_with("pve_acl changed"), "{last}");
}

#[test]
fn a_migration_knows_whether_ha_will_manage_the_guest() {
    let (lab, migrate) = (
        after(&[CLONE, START]),
        "- vm_migrate: {target: pve3, bwlimit: 100000}\n",
    );
    assert_eq!(
        as_planned(&lab, &["- ha_resource: {state: started}\n", migrate]),
        "vm_migrate failed"
    );
    assert!(
        as_planned(&lab, &["- ha_resource: {state: absent}\n", migrate])
            .starts_with("vm_migrate changed")
    );
}

#[test]
fn a_destroy_without_purge_knows_of_an_ignored_or_a_removed_ha_resource() {
    let destroy = "- vm_destroy: {stop: true, purge: false}\n";
    let lab = after(&[CLONE, START, "- ha_resource: {state: ignored}\n"]);
    lab.refuses(destroy).says("is an HA resource");
    assert!(
        as_planned(&lab, &["- ha_resource: {state: absent}\n", destroy])
            .starts_with("vm_destroy changed")
    );
}

#[test]
fn a_removed_storage_leaves_its_pool() {
    let lab = after(&[
        NAS,
        "- pve_pool: {name: web}\n- pve_pool_member: {pool: web, storage: nas}\n",
    ]);
    let remove =
        "- pve_storage: {name: nas, state: absent}\n- pve_pool: {name: web, state: absent}\n";
    assert!(as_planned(&lab, &[remove]).starts_with("pve_pool changed"));
}

#[test]
fn a_plan_names_the_sdn_edits_of_others_that_it_would_apply_once() {
    let lab = after(&["- sdn_zone: {name: theirs, type: simple}\n"]);
    let edit = |name| {
        format!("- sdn_zone: {{name: {name}, type: simple}}\n- sdn_apply: {{all_pending: true}}\n")
    };
    let plan = outline(
        &lab.play(&[edit("one"), edit("two")].concat())
            .command("plan", "")
            .json()
            .run()
            .success(),
    );
    assert_eq!(
        plan.iter()
            .map(|task| task.contains("theirs"))
            .collect::<Vec<_>>(),
        [false, true, false, false]
    );
}

#[test]
fn a_restore_brings_back_the_description_and_its_marker() {
    let describe = "- vm_config: {description: \"100%: café\\n\\nsecond\"}\n";
    let backup = "- {vm_backup: {storage: local, max_age: 1000}, register: backup}\n";
    let restore = "- vm_restore: {archive: '{{ backup.archive }}', replace: true}\n";
    for earlier in ["", backup] {
        let lab = after(&[CLONE, describe, earlier]).hosts("web1: {}");
        let last = as_planned(&lab, &[backup, restore, describe, "- vm_destroy:\n"]);
        assert!(last.starts_with("vm_destroy changed"), "{last}");
    }
}
