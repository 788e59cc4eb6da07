//! When a rebuild is due.

use super::{ALLOW, TEMPLATES, assert_tidy, disk, running, system, task};
use crate::fleet::lab::{Lab, with_web1};

#[test]
fn without_leave_a_rebuild_is_reported_on_every_run_and_left_alone() {
    let lab = running("", "generation: 1");
    for more in ["generation: 1", "generation: 1, allow: [reboot]"] {
        lab.play(&task("new", more));
        lab.plan("").says("rebuild needed");
        lab.settled()
            .says("rebuild needed")
            .never_says("is not rebuilt");
    }
    lab.play(&task("old", "generation: 2"));
    lab.settled().says("is of the `generation` 1, not 2");
}

#[test]
fn any_text_is_a_generation_and_each_change_of_it_rebuilds_once() {
    let lab = running("", "generation: 'March (1) 100%'");
    lab.settled().never_says("generation");
    lab.apply(&task("old", &format!("generation: 'März (2)', {ALLOW}")))
        .success();
    lab.settled();
    let boots = lab.guest(101).boots;
    assert!(boots.len() == 2 && boots[1].first_boot);
    assert_tidy(&lab);
    lab.play(&task("old", ALLOW));
    lab.settled();
}

#[test]
fn a_generation_that_is_added_to_the_task_is_a_change() {
    let lab = running("", "");
    lab.play(&task("old", "generation: 2"));
    lab.settled().says("was made without the `generation` 2");
    let old = disk(&lab, "scsi0");
    lab.apply(&task("old", &format!("generation: 2, {ALLOW}")))
        .success();
    assert_ne!(disk(&lab, "scsi0").volid, old.volid);
    lab.settled().never_says("rebuild");
}

#[test]
fn a_vm_with_no_record_of_its_template_is_rebuilt_only_by_a_change_of_generation() {
    let config = "description: '[//]: # (pvbook v1 vmid=101 made)', scsihw: virtio-scsi-pci, scsi1: 'ceph:7'";
    let lab = Lab::new(&format!(
        "{TEMPLATES}{}",
        with_web1(config, "running: true")
    ));
    let (old, data) = (disk(&lab, "scsi0"), disk(&lab, "scsi1"));
    lab.play("- vm: {template: new, allow: [rebuild]}");
    lab.settled();
    lab.apply("- vm: {template: new, allow: [rebuild], generation: 1}")
        .success()
        .says("only recorded");
    assert_eq!(
        (disk(&lab, "scsi0"), lab.guest(101).boots.len()),
        (old.clone(), 1)
    );

    lab.apply("- vm: {template: new, allow: [rebuild], generation: 2}")
        .success();
    assert_eq!(system(&lab.guest(101)), "new-system");
    assert_eq!(
        (disk(&lab, "scsi0").size, disk(&lab, "scsi1")),
        (old.size, data)
    );
    assert_tidy(&lab);
    lab.play("- vm: {template: old, generation: 2}");
    lab.settled().says("rebuild needed");
}

#[test]
fn another_name_for_the_same_template_is_no_change_and_another_template_of_that_name_is_one() {
    let lab = running("", "");
    lab.play(&task("9000", ALLOW));
    lab.settled();
    lab.sim.edit_config(9000, "name", Some("retired")).unwrap();
    for name in ["retired", "old"] {
        lab.play(&task(name, ALLOW));
        lab.settled().never_says("rebuild");
    }
    lab.sim.edit_config(9001, "name", Some("old")).unwrap();
    lab.run().success();
    assert_eq!(system(&lab.guest(101)), "new-system");
    lab.settled();
}

#[test]
fn a_template_that_is_remade_under_its_id_calls_for_a_rebuild() {
    let build = "- vm_clone: {template: SOURCE, name: golden, vmid: 800, full: true, allow_template: true}\n\
                 - vm_to_template: {name: golden, vmid: 800}\n";
    let lab = Lab::new(TEMPLATES);
    let vm = task("800", &format!("full: true, {ALLOW}"));
    lab.apply(&(build.replace("SOURCE", "old") + &vm)).success();
    let destroy = "- vm_destroy: {name: golden, vmid: 800, allow_template: true}\n";
    lab.apply(destroy).success();
    lab.play(&vm);
    lab.settled();
    lab.apply(&(build.replace("SOURCE", "new") + &vm)).success();
    assert_eq!(system(&lab.guest(101)), "new-system");
    lab.settled();
}

#[test]
fn a_template_on_a_node_that_is_down_is_no_change() {
    let lab = Lab::new(&TEMPLATES.replace("name: old", "name: old\n    node: pve2"));
    lab.apply(&task("old", ALLOW)).success();
    lab.sim.node_down("pve2").unwrap();
    lab.settled().never_says("rebuild");
}
