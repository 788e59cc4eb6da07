//! `vm_disk` with `take_from`.

use super::disk;
use crate::fleet::lab::{GIB, Lab};

const TAKE: &str = "- vm_disk: {disk: scsi2, take_from: {name: db, vmid: 102, disk: scsi1}}";

/// `web1` runs, and `db` has a data disk of 7 GiB. `more` is added to the entry of `db`.
fn two_vms(more: &str) -> Lab {
    Lab::new(&format!(
        "guests:\n\
         - {{vmid: 101, name: web1, running: true, config: {{scsi0: 'ceph:3'}}}}\n\
         - {{vmid: 102, name: db, config: {{scsi0: 'ceph:3', scsi1: 'ceph:7,backup=0,ssd=1', ide2: 'ceph:cloudinit'}}, {more}}}"
    ))
}

#[test]
fn a_disk_goes_to_another_vm_once_and_outlives_its_first() {
    let lab = two_vms("");
    lab.play(TAKE);
    lab.plan("").says("scsi1 of VM 102").never_says("destroys");
    lab.run().success();
    let taken = disk(&lab, "scsi2");
    assert_eq!((taken.owner, taken.size), (101, 7 * GIB));
    assert!(lab.value(101, "scsi2").contains("backup=0") && lab.value(102, "scsi1").is_empty());
    lab.settled();

    lab.apply("- vm_destroy: {name: db, vmid: 102}").success();
    assert_eq!(disk(&lab, "scsi2"), taken);
    lab.play(TAKE);
    lab.settled();
    assert!(lab.sim.state().strays().is_empty());
}

#[test]
fn a_running_vm_gives_only_a_detached_disk_which_then_gets_the_tasks_size_and_options() {
    let lab = two_vms("running: true");
    lab.refuses(TAKE).says("is running, and may be using scsi1");
    lab.apply(
        "- vm_disk: {name: db, vmid: 102, disk: scsi1, state: detached}\n\
         - vm_disk: {disk: scsi2, take_from: {name: db, vmid: 102, disk: unused0}, size: 9G, options: {backup: false}}",
    )
    .success();
    assert_eq!(disk(&lab, "scsi2").size, 9 * GIB);
    assert!(lab.value(101, "scsi2").contains("backup=0") && lab.value(102, "unused0").is_empty());
    lab.settled();
}

#[test]
fn two_hosts_cannot_take_one_disk() {
    let lab = two_vms("").hosts("web1: {pve_vmid: 101}, web2: {pve_vmid: 103}");
    lab.apply("- vm_clone: {template: debian-12, name: web2, vmid: 103}\n  run_once: true")
        .success();
    lab.refuses(TAKE).says("web1 takes scsi1 of db too");
}

#[test]
fn what_would_lose_a_disk_or_be_ignored_is_refused() {
    for (more, cause) in [
        ("node: pve2", "only within a node"),
        ("snapshots: [one]", "the snapshot `one`"),
    ] {
        two_vms(more).refuses(TAKE).says(cause);
    }
    let lab = two_vms("");
    for (from, to, cause) in [
        ("disk: scsi2", "disk: scsi0", "has a disk at scsi0 already"),
        (
            "disk: scsi2",
            "disk: virtio0",
            "has `ssd`, which a disk at virtio0 cannot have",
        ),
        (
            "disk: scsi2",
            "disk: sata0",
            "cannot have a disk plugged in",
        ),
        (
            "disk: scsi2",
            "disk: scsi2, state: absent",
            "take only `disk` and `volume`",
        ),
        (
            "disk: scsi2",
            "disk: scsi2, volume: 'ceph:x'",
            "does not go with `volume`",
        ),
        ("disk: scsi1", "disk: scsi0", "boots from scsi0"),
        ("disk: scsi1", "disk: ide2", "no disk of its own"),
        ("disk: scsi1", "disk: scsi5", "has no disk at scsi5"),
        ("disk: scsi1", "disk: net0", "is a slot such as"),
        ("disk: scsi1", "slot: scsi1", "slot"),
        ("vmid: 102, ", "", "a name alone is not enough"),
        ("name: db", "name: other", "belongs to VM 102"),
        ("name: db, vmid: 102", "name: web1, vmid: 101", "itself"),
        (
            "name: db, vmid: 102",
            "name: gone, vmid: 103",
            "does not exist",
        ),
    ] {
        lab.refuses(&TAKE.replace(from, to)).says(cause);
    }
    lab.sim.edit_config(102, "protection", Some("1")).unwrap();
    lab.refuses(TAKE).says("is protected");
}

#[test]
fn a_disk_that_a_failed_move_has_left_between_the_vms_is_attached_by_the_rerun() {
    let lab = Lab::new(
        "guests: [{vmid: 101, name: web1, config: {scsi0: 'ceph:3'}}, \
                  {vmid: 102, name: db, config: {scsi0: 'ceph:3', scsi1: 'ceph:7,discard=on'}}]",
    );
    lab.inject("task-fails,path=/move_disk");
    lab.apply("- vm_disk: {disk: scsi1, take_from: {name: db, vmid: 102}}")
        .exits(2);
    assert_eq!(lab.sim.state().strays().len(), 1);
    let change_giver = |change| {
        lab.sim
            .api("PUT", "/nodes/pve1/qemu/102/config", &[change])
            .unwrap()
    };
    change_giver(("scsi1", "ceph:1"));
    lab.without_writes(|| lab.run())
        .exits(2)
        .says("has another at scsi1");
    change_giver(("delete", "scsi1"));
    assert_eq!(lab.run().success().changed(), 1);
    assert_eq!(
        lab.value(101, "scsi1"),
        "ceph:vm-101-disk-1,discard=on,size=7G"
    );
    assert_eq!(lab.value(101, "description"), "");
    lab.settled();
}
