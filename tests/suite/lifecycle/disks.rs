use crate::fleet::lab::{GIB, Lab, with_web1};

fn size(lab: &Lab, slot: &str) -> u64 {
    lab.sim.state().disk(101, slot).unwrap().size
}

#[test]
fn a_disk_is_added_then_moved_and_grown_while_the_vm_runs() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_disk: {disk: scsi1, storage: ceph, size: 5G, options: {backup: false}}").success();
    assert!(lab.value(101, "scsi1").starts_with("ceph:") && size(&lab, "scsi1") == 5 * GIB);
    lab.settled();

    lab.play("- vm_disk: {disk: scsi1, storage: local-lvm, size: 8G}");
    lab.plan("").says("scsi1.storage").says("8G");
    lab.run().success();
    let moved = lab.value(101, "scsi1");
    assert!(moved.starts_with("local-lvm:") && moved.contains("backup=0"), "{moved}");
    assert_eq!((size(&lab, "scsi1"), lab.value(101, "unused0")), (8 * GIB, String::new()));
    assert!(lab.sim.state().strays().is_empty());
    lab.settled();

    lab.refuses("- vm_disk: {disk: scsi1, storage: ceph, size: 2G}").says("cannot shrink");
    lab.refuses("- vm_disk: {disk: scsi1, storage: ceph, format: qcow2}").says("only raw");
}

#[test]
fn an_image_is_imported_once_and_grown() {
    let files = "files: [{volid: 'local:import/data.raw', content: data}]";
    let lab = Lab::new(&format!("{}{files}", with_web1("", "")));
    lab.apply("- vm_disk: {disk: scsi1, storage: ceph, import_from: 'local:import/data.raw', size: 6G}")
        .success();
    assert_eq!(size(&lab, "scsi1"), 6 * GIB);
    assert!(
        lab.sim.state().tasks.iter().flat_map(|task| &task.log).any(|line| line.starts_with("transferred"))
    );
    lab.settled();
}

#[test]
fn a_detached_disk_can_be_attached_again_or_destroyed() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:5', scsi2: 'ceph:7'", ""));
    let volumes = lab.sim.state().volumes.len();
    lab.apply(
        "
        - {vm_disk: {disk: scsi1, state: detached}, register: old}
        - vm_disk: {disk: virtio0, volume: '{{ old.volume }}'}
        - vm_disk: {disk: scsi2, state: detached}",
    )
    .success();
    assert_eq!((size(&lab, "virtio0"), lab.sim.state().volumes.len()), (5 * GIB, volumes));
    let unused = lab.guest(101).config.iter().find(|(key, _)| key.starts_with("unused")).unwrap().0.clone();

    lab.play(&format!(
        "- vm_disk: {{disk: virtio0, state: absent}}\n- vm_disk: {{disk: {unused}, state: absent}}"
    ));
    lab.run().success();
    assert_eq!((lab.sim.state().volumes.len(), lab.value(101, &unused)), (volumes - 2, String::new()));
    lab.settled();
}

#[test]
fn a_disk_is_not_lost_by_mistake() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:5'", ""));
    lab.refuses("- vm_disk: {disk: scsi1, state: absent, volume: 'ceph:vm-101-disk-9'}")
        .says("nothing was changed");
    lab.refuses("- vm_disk: {disk: ide2, state: absent}").says("not a disk");
    lab.refuses("- vm_disk: {disk: scsi1, state: absent, size: 5G}").says("take only");
    lab.refuses("- vm_disk: {disk: scsi2, size: 5G}").says("give `storage`");
    lab.apply("- vm_snapshot: {snapshot: keep}").success();
    lab.refuses("- vm_disk: {disk: scsi1, state: absent}").says("snapshot `keep`");
    lab.refuses("- vm_disk: {disk: scsi1, storage: local-lvm}").says("keep_source");
    lab.apply("- vm_disk: {disk: scsi1, storage: local-lvm, keep_source: true}").success();
    assert!(lab.value(101, "unused0").starts_with("ceph:"));
    lab.hosts("web1: {}")
        .refuses("- vm_disk: {disk: scsi1, state: absent}")
        .says("a name alone is not enough");
}

#[test]
fn a_nic_is_added_changed_and_removed_and_keeps_its_address() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.refuses("- vm_nic: {nic: net1, tag: 5}").says("give its `bridge`");
    lab.refuses("- vm_nic: {nic: net1, bridge: vmbr9}").says("no bridge `vmbr9`");
    let ran = lab
        .apply("- {name: add, vm_nic: {nic: net1, bridge: vmbr0, tag: 20, firewall: yes, rate: 10}}")
        .success();
    let mac = ran.task("web1", "add").result["macaddr"].as_str().unwrap().to_owned();
    assert_eq!(lab.value(101, "net1"), format!("virtio={mac},bridge=vmbr0,firewall=1,rate=10,tag=20"));
    lab.settled();
    lab.apply("- vm_nic: {nic: net1, trunks: [3, 4], delete: [tag, rate]}").success();
    assert_eq!(lab.value(101, "net1"), format!("virtio={mac},bridge=vmbr0,firewall=1,trunks=3;4"));
    lab.settled();
    lab.apply("- vm_nic: {nic: net1, state: absent}").success();
    assert_eq!(lab.value(101, "net1"), "");
    lab.settled();
}
