//! What stops a rebuild is found before any write.

use super::{
    ALLOW, TEMPLATES, assert_tidy, disk, interrupt, other_template, running, system, task,
};
use crate::fleet::lab::{Lab, with_web1};

#[test]
fn a_snapshot_and_protection_are_refused() {
    let lab = running("", "");
    lab.apply("- vm_snapshot: {snapshot: before}").success();
    lab.refuses(&task("new", ALLOW))
        .says("part of the snapshot `before`");
    lab.apply("- vm_snapshot: {snapshot: before, state: absent}\n- vm_config: {protection: true}")
        .success();
    lab.refuses(&task("new", ALLOW)).says("is protected");
}

#[test]
fn a_template_that_may_not_boot_in_the_vm_is_refused() {
    let like_the_vm = "boot: order=scsi0, scsihw: virtio-scsi-pci";
    for (config, cause) in [
        (
            format!("scsi0: 'ceph:3', bios: ovmf, {like_the_vm}"),
            "`bios: ovmf`",
        ),
        (
            format!("scsi0: 'ceph:30', {like_the_vm}"),
            "does not fit in 10G",
        ),
        (
            "virtio0: 'ceph:3', boot: order=virtio0".to_owned(),
            "boots from virtio0",
        ),
    ] {
        let lab = running(&other_template(&config), "");
        lab.refuses(&task("other", ALLOW)).says(cause);
    }
}

#[test]
fn another_controller_is_refused_unless_the_task_names_one() {
    let lab = running(&other_template("scsi0: 'ceph:3', scsihw: pvscsi"), "");
    lab.refuses(&task("other", ALLOW)).says("`scsihw: pvscsi`");
    lab.apply(&task("other", &format!("scsihw: pvscsi, {ALLOW}")))
        .success();
    let vm = lab.guest(101);
    assert_eq!((system(&vm).as_str(), vm.boots.len()), ("other-system", 2));
    assert_eq!(vm.boots[1].config.get("scsihw"), Some("pvscsi"));
}

#[test]
fn a_disk_that_was_put_into_the_system_slot_later_is_not_replaced() {
    let lab = running("", "state: stopped");
    lab.apply(
        "- vm_disk: {disk: scsi0, state: absent}\n\
         - vm_disk: {disk: scsi0, storage: ceph, size: 10G, options: {discard: 'on'}}\n\
         - vm_config: {boot: order=scsi0}",
    )
    .success();
    lab.refuses(&task("new", ALLOW))
        .says("did not come from its template");
}

#[test]
fn a_stranger_at_the_id_of_the_spare_is_left_alone() {
    let lab = running(
        "guests: [{vmid: 900000101, name: stranger, config: {scsi0: 'ceph:1'}}]",
        "",
    );
    let stranger = lab.guest(900_000_101).config;
    lab.refuses(&task("new", ALLOW)).says("pve_spare_vmid");
    lab.run_with("-e pve_spare_vmid=777").success();
    assert_eq!(lab.vmids(), [101, 900_000_101]);
    assert_eq!(lab.guest(900_000_101).config, stranger);
}

#[test]
fn a_vm_whose_boot_could_not_be_seen_is_refused() {
    let config = "description: '[//]: # (pvbook v1 vmid=101 generation=1)', scsihw: virtio-scsi-pci, agent: null";
    let lab = Lab::new(&format!(
        "{TEMPLATES}{}",
        with_web1(config, "running: true")
    ));
    lab.refuses("- vm: {template: new, generation: 2, allow: [rebuild]}")
        .says("could not tell whether it comes up");
}

#[test]
fn bad_input_is_refused() {
    let lab = running("", "");
    lab.refuses(&task("absent", ALLOW))
        .says("there is no template named `absent`");
    for generation in ["''", &"x".repeat(65)] {
        lab.refuses(&task("old", &format!("generation: {generation}")))
            .says("1 to 64 characters");
    }
    let damaged = "[//]: # (pvbook v1 vmid=101 made rebuild=finishing rebuild.from=9001)";
    lab.sim
        .edit_config(101, "description", Some(damaged))
        .unwrap();
    lab.refuses("- vm: {template: new, allow: [rebuild]}")
        .says("is damaged");
}

#[test]
fn a_disk_that_the_vm_does_not_boot_from_is_not_taken_for_its_system_disk() {
    let lab = running("", "");
    let task = "- vm: {template: new, allow: [rebuild]}";
    for order in ["order=net0", "order=scsi5;scsi0"] {
        let by_hand = [("scsi5", "/dev/disk/by-id/passed-through"), ("boot", order)];
        lab.sim
            .api("POST", "/nodes/pve1/qemu/101/config", &by_hand)
            .unwrap();
        lab.sim.wait_idle();
        lab.refuses(task).says("cannot tell which disks");
    }
}

/// Stops `web1`, and puts its data disk into the system disk's slot. The system disk goes to `elsewhere`, or is detached.
fn swap_disks_by_hand(lab: &Lab, elsewhere: Option<&str>) {
    lab.apply("- vm_power: {state: stopped}").success();
    let volume = |slot| lab.value(101, slot).split(',').next().unwrap().to_owned();
    let (system, data) = (volume("scsi0"), volume("scsi1"));
    let mut swapped = vec![("scsi0", data.as_str()), ("boot", "order=scsi0")];
    swapped.extend(elsewhere.map(|slot| (slot, system.as_str())));
    for by_hand in [&[("delete", "scsi0,scsi1")][..], &swapped] {
        lab.sim
            .api("PUT", "/nodes/pve1/qemu/101/config", by_hand)
            .unwrap();
    }
}

#[test]
fn a_data_disk_that_was_put_into_the_system_disks_slot_by_hand_is_refused() {
    for (kind, elsewhere, is_rebuilt) in [
        ("", Some("scsi1"), false),
        ("", None, false),
        ("full: true", Some("scsi1"), false),
        ("full: true", None, true),
    ] {
        let lab = running("", kind);
        if is_rebuilt {
            lab.apply(&task("old", &format!("generation: 2, {ALLOW}")))
                .success();
        }
        swap_disks_by_hand(&lab, elsewhere);
        lab.refuses("- vm: {template: new, allow: [rebuild]}")
            .says("did not come from its template");
    }
}

#[test]
fn a_system_disk_that_has_moved_to_another_storage_is_rebuilt_though_a_data_disk_has_its_old_name()
{
    let lab = running("", "full: true");
    lab.apply(
        "- vm_disk: {disk: scsi0, storage: local-lvm}\n\
         - vm_disk: {disk: scsi2, storage: ceph, size: 1G}",
    )
    .success();
    assert!(lab.value(101, "scsi2").starts_with("ceph:vm-101-disk-0,"));
    lab.apply("- vm: {template: new, allow: [rebuild]}")
        .success();
    assert!(system(&lab.guest(101)).contains("new-system"));
}

#[test]
fn a_disk_that_was_handed_over_is_not_taken_for_the_system_disk() {
    let lab = Lab::new(&format!(
        "{TEMPLATES}guests: [{{vmid: 102, name: db, config: {{scsi0: 'ceph:3', scsi1: 'ceph:7'}}}}]"
    ));
    lab.apply("- vm_clone: {template: old, full: true}\n- vm_disk: {disk: scsi1, take_from: {name: db, vmid: 102}}").success();
    swap_disks_by_hand(&lab, Some("scsi1"));
    lab.refuses("- vm: {template: new, allow: [rebuild]}")
        .says("did not come from its template");
}

#[test]
fn a_system_disk_that_a_restore_or_a_move_has_renamed_is_rebuilt() {
    let restore = "- vm: {template: old, generation: 2, allow: [rebuild]}\n\
                   - vm_disk: {disk: scsi2, storage: ceph, size: 1G}\n\
                   - vm_power: {state: stopped}\n\
                   - {vm_backup: {storage: local}, register: saved}\n\
                   - vm_restore: {archive: '{{ saved.archive }}', replace: true}";
    for tasks in [
        restore,
        "- vm_disk: {disk: scsi0, storage: local-lvm, keep_source: true}",
    ] {
        let lab = running("", "full: true");
        lab.apply(tasks).success();
        lab.apply("- vm: {template: new, allow: [rebuild]}")
            .success();
        assert_eq!(system(&lab.guest(101)), "new-system");
    }
}

#[test]
fn a_disk_that_is_added_during_a_rebuild_is_not_exchanged() {
    let two_disks =
        "scsi0: 'ceph:3', scsi2: 'ceph:1', boot: order=scsi0, scsihw: virtio-scsi-single";
    let lab = running(&other_template(two_disks), "");
    interrupt(&lab, "method=POST,path=/move_disk", &task("other", ALLOW));
    lab.sim
        .api(
            "PUT",
            "/nodes/pve1/qemu/101/config",
            &[("scsi2", "ceph:200")],
        )
        .unwrap();
    let data = disk(&lab, "scsi2");

    lab.apply(&task("other", ALLOW))
        .success()
        .says("keeps its own scsi2");
    assert_eq!(disk(&lab, "scsi2"), data);
    assert!(system(&lab.guest(101)).contains("other-system"));
    assert_tidy(&lab);
}
