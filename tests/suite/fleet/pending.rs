//! Changes that someone else has left pending.

use super::lab::{Lab, with_web1};

fn running_with(config: &str, staged: &[(&str, &str)]) -> Lab {
    let lab = Lab::new(&with_web1(config, "running: true"));
    lab.sim
        .api("PUT", "/nodes/pve1/qemu/101/config", staged)
        .unwrap();
    lab
}

#[test]
fn a_write_to_a_stopped_vm_does_not_apply_what_the_task_does_not_name() {
    let lab = running_with(
        "sata0: 'ceph:8'",
        &[("cores", "4"), ("delete", "sata0"), ("force", "1")],
    );
    lab.sim.power_off_from_inside(101).unwrap();
    lab.refuses("- vm_config: {onboot: true}")
        .says("pending changes to cores, sata0");
    let refused = lab
        .refuses("- vm_config: {onboot: true, cores: 4}")
        .says("pending changes to sata0");
    assert_eq!(lab.follow_advice(&refused), 1);
    lab.run().success();
    assert!(lab.sim.state().disk(101, "sata0").is_some());
}

#[test]
fn a_device_whose_removal_is_pending_keeps_its_volume_and_address() {
    let lab = running_with(
        "sata0: 'ceph:8', net1: 'virtio,bridge=vmbr0', hotplug: 0",
        &[("delete", "sata0,net1")],
    );
    let (disk, nic) = (lab.value(101, "sata0"), lab.value(101, "net1"));
    lab.apply("- vm_config: {sata0: 'ceph:8', net1: {tag: 5}}\n- vm_power: {state: rebooted}")
        .success();
    assert_eq!(
        [lab.value(101, "sata0"), lab.value(101, "net1")],
        [disk, format!("{nic},tag=5")]
    );
    assert_eq!(lab.value(101, "unused0"), "");
}

#[test]
fn a_pending_boot_order_outlives_a_change_of_devices() {
    for (settings, order) in [
        ("delete: net1", "order=net0;scsi0"),
        ("sata0: none", "order=net0;net1;scsi0;sata0"),
    ] {
        let lab = running_with(
            "net1: 'virtio,bridge=vmbr0', boot: 'order=scsi0;net0;net1'",
            &[("boot", "order=net0;net1;scsi0")],
        );
        lab.apply(&format!("- vm_config: {{{settings}}}")).success();
        assert_eq!(lab.guest(101).pending.get("boot"), Some(order));
        lab.settled();
    }
}

#[test]
fn a_disk_with_a_pending_option_grows_and_the_option_stays_pending() {
    let lab = running_with("", &[("scsi0", "ceph:vm-101-disk-0,cache=writeback")]);
    lab.apply("- disk_resize: {disk: scsi0, size: 40G}")
        .success();
    assert_eq!(lab.value(101, "scsi0"), "ceph:vm-101-disk-0,size=40G");
    assert_eq!(
        lab.guest(101).pending.get("scsi0"),
        Some("ceph:vm-101-disk-0,cache=writeback,size=40G")
    );
    lab.settled();
}

#[test]
fn what_earlier_tasks_left_pending_does_not_stop_a_later_one() {
    let lab = Lab::new(&with_web1("sata0: 'ceph:8', hotplug: 0", "running: true"));
    let earlier = "
        - vm_config: {cores: 4, sata1: 'ceph:2', ciuser: admin}
        - vm_config: {memory: 4096, delete: sata0}
        - vm_nic: {nic: net1, bridge: vmbr0}
        ";
    lab.apply(earlier).success();
    lab.sim.power_off_from_inside(101).unwrap();
    lab.play(&format!("{earlier}- vm_config: {{onboot: true}}\n"));
    lab.plan("").success();
    lab.run().success();
    assert_eq!(
        ["cores", "memory", "onboot", "sata0"].map(|key| lab.value(101, key)),
        ["4", "4096", "1", ""]
    );
    assert!(!lab.value(101, "description").contains("pending="));
    lab.settled();
}

#[test]
fn a_pending_value_that_someone_has_altered_is_no_longer_ours() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_config: {cores: 4, memory: 4096}").success();
    lab.sim
        .api("PUT", "/nodes/pve1/qemu/101/config", &[("cores", "8")])
        .unwrap();
    lab.apply("- vm_config: {sockets: 2}").success();
    lab.sim.power_off_from_inside(101).unwrap();
    lab.refuses("- vm_config: {onboot: true}")
        .says("pending changes to cores, which");
}

#[test]
fn no_module_for_disks_applies_what_someone_else_left_pending() {
    let lab = running_with("scsi1: 'ceph:8'", &[("cores", "4")]);
    lab.apply("- vm_create: {vmid: 102, name: giver, scsi0: 'ceph:1'}")
        .success();
    lab.sim.power_off_from_inside(101).unwrap();
    for task in [
        "proxmox_disk: {vmid: 101, disk: scsi1, storage: ceph, size: 1, create: forced}",
        "proxmox_disk: {vmid: 102, disk: scsi0, state: moved, target_vmid: 101, target_disk: scsi2}",
        "vm_disk: {vmid: 101, disk: scsi1, state: absent}",
    ] {
        lab.refuses(&format!("- {task}"))
            .says("pending changes to cores");
    }
}
