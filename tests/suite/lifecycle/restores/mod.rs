mod copies;

use super::backups::archives;
use super::succeeded;
use crate::fleet::lab::{GIB, Lab, with_web1};

#[test]
fn a_backup_is_restored_as_a_copy_once() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.play(
        "
        - {vm_backup: {storage: local, max_age: 3600}, register: saved}
        - vm_restore: {archive: '{{ saved.archive }}', vmid: 150, name: copy, storage: local-lvm, unique: true}
        - disk_resize: {vmid: 150, name: copy, disk: scsi0, size: 40G}",
    );
    lab.plan("").says("32G").says("40G");
    lab.run().success();
    let disk = lab.sim.state().disk(150, "scsi0").unwrap().clone();
    assert!(
        disk.volid.starts_with("local-lvm:") && disk.size == 40 * GIB && !lab.guest(150).running
    );
    assert_ne!(lab.value(150, "net0"), lab.value(101, "net0"));
    lab.settled();
    lab.refuses("- vm_restore: {archive: 'local:backup/vzdump-qemu-7-x.vma', vmid: 151, name: c2}")
        .says("does not exist");
}

#[test]
fn only_a_stopped_vm_of_the_same_name_is_overwritten_and_only_on_request() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_backup: {storage: local}\n- vm_config: {onboot: true}")
        .success();
    let restore =
        |more: &str| format!("- vm_restore: {{archive: '{}', {more}}}", archives(&lab)[0]);
    lab.play(&restore("")).settled();
    lab.refuses(&restore("replace: true")).says("is running");
    lab.refuses(&restore("replace: true, name: other"))
        .says("belongs to");
    lab.apply(&format!(
        "- vm_power: {{state: stopped}}\n{}",
        restore("replace: true")
    ))
    .success();
    assert_eq!(
        (lab.value(101, "onboot"), succeeded(&lab, "qmrestore")),
        (String::new(), 1)
    );
    assert!(lab.sim.state().strays().is_empty());
}

#[test]
fn a_failed_restore_says_how_to_clear_what_it_left() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_backup: {storage: local}").success();
    lab.play(&format!(
        "- vm_restore: {{archive: '{}', vmid: 150, name: copy}}",
        archives(&lab)[0]
    ));
    let failed = lab
        .inject("task-fails=no space left,path=/qemu$")
        .run()
        .exits(2)
        .says("no space left");
    // By its id alone, the empty VM must not pass for the restored one.
    let by_id = format!(
        "vm_restore: {{archive: '{}', vmid: 150}}",
        archives(&lab)[0]
    );
    lab.project.write(
        "by-id.yml",
        &format!("- {{hosts: localhost, gather_facts: false, tasks: [{{{by_id}}}]}}"),
    );
    lab.project
        .json("run by-id.yml -i inventory")
        .exits(2)
        .says("as a failed restore leaves it");
    assert_eq!(lab.follow_advice(&failed), 1);
    lab.run().success();
    assert_eq!(lab.guest(150).name(), Some("copy"));
}

#[test]
fn an_id_alone_overwrites_only_the_vm_that_was_backed_up() {
    let lab = Lab::new(
        "guests: [{vmid: 101, name: web1}, {vmid: 110, name: db, config: {scsi0: 'ceph:5'}}]",
    );
    lab.apply("- vm_backup: {storage: local}").success();
    let restore = |vmid: u32| {
        let task = format!(
            "vm_restore: {{archive: '{}', vmid: {vmid}, replace: true}}",
            archives(&lab)[0]
        );
        lab.project.write(
            "site.yml",
            &format!("- {{hosts: localhost, gather_facts: false, tasks: [{{{task}}}]}}"),
        );
        lab.run()
    };
    lab.without_writes(|| restore(110))
        .exits(2)
        .says("is a backup of `web1`");
    assert_eq!(restore(101).success().changed(), 1);
}

#[test]
fn a_vm_whose_restore_never_began_is_unlocked_and_not_destroyed() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_backup: {storage: local}").success();
    lab.play(&format!(
        "- vm_restore: {{archive: '{}', replace: true}}",
        archives(&lab)[0]
    ));
    let failed = lab
        .inject("no-worker,method=POST,path=/qemu$")
        .run()
        .exits(2);
    assert_eq!(lab.follow_advice(&failed), 1);
    assert!(lab.guest(101).lock().is_none() && lab.sim.state().disk(101, "scsi0").is_some());
}

#[test]
fn a_restore_is_planned_without_unsaved_disks_and_without_snapshots() {
    let storages = "templates: []\nstorages: [{name: local, content: [backup]}, {name: ceph, type: rbd}, \
                    {name: scratch, type: lvmthin}]\n";
    let lab = Lab::new(&format!(
        "{storages}{}",
        with_web1("scsi1: 'scratch:5,backup=0'", "")
    ));
    lab.apply("- vm_backup: {storage: local}\n- vm_snapshot: {snapshot: s1}")
        .success();
    let restore = |more: &str| {
        format!(
            "- vm_restore: {{archive: '{}', {more}}}\n",
            archives(&lab)[0]
        )
    };
    lab.play(&(restore("replace: true") + "- vm_snapshot: {snapshot: s1}"))
        .plan("")
        .says("snapshot s1");
    lab.sim
        .api("PUT", "/storage/scratch", &[("disable", "1")])
        .unwrap();
    lab.apply(&restore("vmid: 150, name: copy")).success();
    assert_eq!(lab.value(150, "scsi1"), "");
}
