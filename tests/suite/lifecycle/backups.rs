use super::succeeded;
use crate::fleet::lab::{GIB, Lab, with_web1};

pub fn archives(lab: &Lab) -> Vec<String> {
    let folder = lab.sim.file_path("pve1", "local:backup/any").unwrap().with_file_name("");
    let names =
        std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut volids = names.map(|name| format!("local:backup/{name}")).collect::<Vec<_>>();
    volids.sort();
    volids
}

#[test]
fn retention_spares_protected_backups_and_those_with_other_notes() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply(
        "
        - vm_backup: {storage: local, notes: by hand}
        - vm_backup: {storage: local, protected: true}
        - {vm_backup: {storage: local}, loop: [1, 2]}",
    )
    .success();
    let before = archives(&lab);
    lab.play("- {name: last, vm_backup: {storage: local, keep: 2}}")
        .plan("")
        .says(&before[2])
        .never_says(&before[3]);
    let newest = lab.run().success().task("web1", "last").result["archive"].as_str().unwrap().to_owned();
    assert_eq!(archives(&lab), [before[0].clone(), before[1].clone(), before[3].clone(), newest]);
    lab.play("- vm_backup: {storage: local, keep: 2, max_age: 3600}").settled();
    lab.refuses("- vm_backup: {storage: ceph}").says("content type `backup`");
}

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
    assert!(disk.volid.starts_with("local-lvm:") && disk.size == 40 * GIB && !lab.guest(150).running);
    assert_ne!(lab.value(150, "net0"), lab.value(101, "net0"));
    lab.settled();
    lab.refuses("- vm_restore: {archive: 'local:backup/vzdump-qemu-7-x.vma', vmid: 151, name: c2}")
        .says("does not exist");
}

#[test]
fn only_a_stopped_vm_of_the_same_name_is_overwritten_and_only_on_request() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_backup: {storage: local}\n- vm_config: {onboot: true}").success();
    let restore = |more: &str| format!("- vm_restore: {{archive: '{}', {more}}}", archives(&lab)[0]);
    lab.play(&restore("")).settled();
    lab.refuses(&restore("replace: true")).says("is running");
    lab.refuses(&restore("replace: true, name: other")).says("belongs to");
    lab.apply(&format!("- vm_power: {{state: stopped}}\n{}", restore("replace: true"))).success();
    assert_eq!((lab.value(101, "onboot"), succeeded(&lab, "qmrestore")), (String::new(), 1));
    assert!(lab.sim.state().strays().is_empty());
}

#[test]
fn a_failed_restore_says_how_to_clear_what_it_left() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_backup: {storage: local}").success();
    lab.play(&format!("- vm_restore: {{archive: '{}', vmid: 150, name: copy}}", archives(&lab)[0]));
    let failed = lab.inject("task-fails=no space left,path=/qemu$").run().exits(2).says("no space left");
    // By its id alone, the empty VM must not pass for the restored one.
    let by_id = format!("vm_restore: {{archive: '{}', vmid: 150}}", archives(&lab)[0]);
    lab.project
        .write("by-id.yml", &format!("- {{hosts: localhost, gather_facts: false, tasks: [{{{by_id}}}]}}"));
    lab.project.json("run by-id.yml -i inventory").exits(2).says("as a failed restore leaves it");
    assert_eq!(lab.follow_advice(&failed), 1);
    lab.run().success();
    assert_eq!(lab.guest(150).name(), Some("copy"));
}
