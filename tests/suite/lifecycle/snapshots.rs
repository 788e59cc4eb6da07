use super::succeeded;
use crate::fleet::lab::{Lab, with_web1};

#[test]
fn retention_removes_only_the_oldest_of_its_own_prefix() {
    let lab = Lab::new(&with_web1("", ""));
    // Their names sort against their ages, and they may all be of one second.
    lab.apply("- {vm_snapshot: {snapshot: '{{ item }}'}, loop: [manual, auto-z, auto-y, auto-x]}")
        .success();
    lab.play("- vm_snapshot: {snapshot: auto-w, description: fourth, keep: 2, prefix: auto-}");
    lab.plan("")
        .says("snapshot auto-z")
        .says("snapshot auto-y")
        .never_says("snapshot auto-x");
    lab.run().success();
    assert_eq!(
        lab.guest(101).snapshot_names(),
        ["auto-w", "auto-x", "manual"]
    );
    lab.settled();
    assert_eq!(
        lab.apply("- vm_snapshot: {snapshot: auto-w, description: other}")
            .success()
            .changed(),
        1
    );
    lab.settled();
    lab.refuses("- vm_snapshot: {snapshot: auto-v, keep: 1}")
        .says("go together");
    lab.refuses("- vm_snapshot: {snapshot: 1st}")
        .says("a letter");
    lab.refuses("- vm_snapshot: {snapshot: nope, state: rollback}")
        .says("manual, auto-x, auto-w");
}

#[test]
fn a_rollback_restores_the_config_and_leaves_the_power_as_it_was() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.play(
        "
        - vm_snapshot: {snapshot: good}
        - vm_config: {onboot: true}
        - vm_snapshot: {snapshot: good, state: rollback}",
    );
    lab.plan("").says("snapshot good");
    lab.run().success();
    let guest = lab.guest(101);
    assert_eq!(
        (guest.config.get("onboot"), guest.running, guest.boots.len()),
        (None, true, 2)
    );
    lab.apply("- vm_snapshot: {snapshot: good, state: rollback, start: false}")
        .success();
    lab.apply("- vm_snapshot: {snapshot: good, state: rollback}")
        .success();
    assert_eq!(
        (lab.guest(101).running, succeeded(&lab, "qmrollback")),
        (false, 3)
    );
    lab.hosts("web1: {}")
        .refuses("- vm_snapshot: {snapshot: good, state: rollback}")
        .says("a name alone");
}

#[test]
fn a_disk_that_cannot_be_snapshotted_is_explained() {
    let storages = "templates: []\nstorages: [{name: thick, type: lvm, content: [images]}]\n";
    let lab = Lab::new(&format!(
        "{storages}{}",
        with_web1("scsi0: 'thick:4', ide2: null", "")
    ));
    lab.refuses("- vm_snapshot: {snapshot: s1}")
        .says("every disk must be qcow2");
    let lab = Lab::new(
        "templates: []\nstorages: [{name: files, type: dir}]\n\
         guests: [{vmid: 200, type: lxc, name: box, config: {rootfs: 'files:2'}}]",
    );
    lab.play("- ct_snapshot: {vmid: 200, name: box, snapshot: s1}")
        .plan("")
        .exits(2)
        .says("`ct_backup`");
}

#[test]
fn a_container_is_snapshotted_and_rolled_back() {
    let lab = Lab::new(
        "guests: [{vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'ceph:2'}}]",
    )
    .hosts("box: {pve_vmid: 200}");
    lab.apply("- ct_snapshot: {snapshot: good}").success();
    lab.settled();
    lab.apply(
        "- ct_snapshot: {snapshot: good, state: rollback}\n- ct_snapshot: {snapshot: good, state: absent}",
    )
    .success();
    let guest = lab.guest(200);
    assert_eq!(
        (
            guest.running,
            guest.snapshot_names().len(),
            succeeded(&lab, "vzrollback")
        ),
        (true, 0, 1)
    );
    lab.refuses("- vm_snapshot: {snapshot: good}")
        .says("not to a VM");
}

#[test]
fn a_snapshot_with_memory_is_resumed_and_not_booted() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_snapshot: {snapshot: live, vmstate: true}\n- vm_power: {state: stopped}")
        .success();
    lab.play("- vm_snapshot: {snapshot: live, vmstate: true}")
        .settled();
    lab.refuses("- vm_snapshot: {snapshot: live, state: rollback, start: false}")
        .says("holds memory");
    lab.play("- vm_snapshot: {snapshot: live, state: rollback}\n- vm_power: {state: started}");
    lab.plan("").never_says("stopped ->");
    assert_eq!(lab.run().success().changed(), 1);
    assert_eq!(
        (lab.guest(101).running, lab.guest(101).boots.len()),
        (true, 1)
    );
}

#[test]
fn a_rollback_may_bring_back_a_former_name() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_snapshot: {snapshot: good}\n- vm_config: {name: front, rename_from: web1}")
        .success();
    lab.play("- vm_snapshot: {name: front, snapshot: good, state: rollback}")
        .plan("")
        .success();
    lab.run().success();
    assert_eq!(
        (lab.guest(101).name(), lab.guest(101).running),
        (Some("web1"), true)
    );
}

#[test]
fn a_conversion_is_planned_on_the_snapshots_that_will_be_there() {
    let lab = Lab::new(&with_web1("", ""));
    lab.play("- vm_snapshot: {snapshot: s1}\n- vm_to_template:")
        .plan("")
        .exits(2)
        .says("has snapshots");
    lab.run().exits(2).says("has snapshots");
    lab.play("- vm_snapshot: {snapshot: s1, state: absent}\n- vm_to_template:")
        .plan("")
        .success();
    lab.run().success();
    assert!(lab.guest(101).is_template());
}
