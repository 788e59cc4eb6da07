use pvbook_sim::When;

use crate::fleet::lab::{GIB, Lab, with_web1};
use crate::support::eventually;

fn size(lab: &Lab, slot: &str) -> u64 {
    lab.sim.state().disk(101, slot).unwrap().size
}

#[test]
fn a_disk_is_added_then_moved_and_grown_while_the_vm_runs() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply(
        "- vm_disk: {disk: scsi1, storage: ceph, size: 5G, options: {backup: false, serial: a b}}",
    )
    .success();
    assert!(lab.value(101, "scsi1").starts_with("ceph:") && size(&lab, "scsi1") == 5 * GIB);
    lab.settled();

    lab.play("- vm_disk: {disk: scsi1, storage: local-lvm, size: 8G}");
    lab.plan("").says("scsi1.storage").says("8G");
    lab.run().success();
    let moved = lab.value(101, "scsi1");
    assert!(
        moved.starts_with("local-lvm:") && moved.contains("backup=0,serial=a%20b"),
        "{moved}"
    );
    assert_eq!(
        (size(&lab, "scsi1"), lab.value(101, "unused0")),
        (8 * GIB, String::new())
    );
    assert!(lab.sim.state().strays().is_empty());
    lab.settled();

    lab.refuses("- vm_disk: {disk: scsi1, storage: ceph, size: 2G}")
        .says("cannot shrink");
    lab.refuses("- vm_disk: {disk: scsi1, storage: ceph, format: qcow2}")
        .says("only raw");
}

#[test]
fn an_image_is_imported_once_and_grown() {
    let files = "files: [{volid: 'local:import/data.raw', content: data}]";
    let lab = Lab::new(&format!("{}{files}", with_web1("", "")));
    lab.apply(
        "- vm_disk: {disk: scsi1, storage: ceph, import_from: 'local:import/data.raw', size: 6G}",
    )
    .success();
    assert_eq!(size(&lab, "scsi1"), 6 * GIB);
    assert!(
        lab.sim
            .state()
            .tasks
            .iter()
            .flat_map(|task| &task.log)
            .any(|line| line.starts_with("transferred"))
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
    assert_eq!(
        (size(&lab, "virtio0"), lab.sim.state().volumes.len()),
        (5 * GIB, volumes)
    );
    let unused = lab
        .guest(101)
        .config
        .iter()
        .find(|(key, _)| key.starts_with("unused"))
        .unwrap()
        .0
        .clone();

    lab.play(&format!(
        "- vm_disk: {{disk: virtio0, state: absent}}\n- vm_disk: {{disk: {unused}, state: absent}}"
    ));
    lab.run().success();
    assert_eq!(
        (lab.sim.state().volumes.len(), lab.value(101, &unused)),
        (volumes - 2, String::new())
    );
    lab.settled();
}

#[test]
fn a_disk_is_not_lost_by_mistake() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:5'", ""));
    lab.refuses("- vm_disk: {disk: scsi1, state: absent, volume: 'ceph:vm-101-disk-9'}")
        .says("nothing was changed");
    lab.refuses("- vm_disk: {disk: ide2, state: absent}")
        .says("not a disk");
    lab.refuses("- vm_disk: {disk: scsi1, state: absent, size: 5G}")
        .says("take only");
    lab.refuses("- vm_disk: {disk: scsi2, size: 5G}")
        .says("give `storage`");
    lab.apply("- vm_snapshot: {snapshot: keep}").success();
    lab.refuses("- vm_disk: {disk: scsi1, state: absent}")
        .says("snapshot `keep`");
    lab.refuses("- vm_disk: {disk: scsi1, storage: local-lvm}")
        .says("keep_source");
    lab.apply("- vm_disk: {disk: scsi1, storage: local-lvm, keep_source: true}")
        .success();
    assert!(lab.value(101, "unused0").starts_with("ceph:"));
    lab.hosts("web1: {}")
        .refuses("- vm_disk: {disk: scsi1, state: absent}")
        .says("a name alone is not enough");
}

#[test]
fn a_nic_is_added_changed_and_removed_and_keeps_its_address() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.refuses("- vm_nic: {nic: net0, trunks: [3-5000]}")
        .says("1 to 4094");
    lab.refuses("- vm_nic: {nic: net1, tag: 5}")
        .says("give its `bridge`");
    lab.refuses("- vm_nic: {nic: net1, bridge: vmbr9}")
        .says("no bridge `vmbr9`");
    let ran = lab
        .apply(
            "- {name: add, vm_nic: {nic: net1, bridge: vmbr0, tag: 20, firewall: yes, rate: 10}}",
        )
        .success();
    let mac = ran.task("web1", "add").result["macaddr"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        lab.value(101, "net1"),
        format!("virtio={mac},bridge=vmbr0,firewall=1,rate=10,tag=20")
    );
    lab.settled();
    lab.apply("- vm_nic: {nic: net1, trunks: [3, 40-50], delete: [tag, rate]}")
        .success();
    assert_eq!(
        lab.value(101, "net1"),
        format!("virtio={mac},bridge=vmbr0,firewall=1,trunks=3;40-50")
    );
    lab.settled();
    lab.apply("- vm_nic: {nic: net1, state: absent}").success();
    assert_eq!(lab.value(101, "net1"), "");
    lab.settled();
}

#[test]
fn a_move_never_frees_another_vms_volume() {
    let lab = Lab::new(
        "guests: [{vmid: 101, name: web1, config: {scsi0: 'ceph:1'}}, {vmid: 102, name: db, config: {scsi0: 'ceph:5'}}]",
    );
    lab.apply("- vm_disk: {disk: scsi1, volume: 'ceph:vm-102-disk-0'}")
        .success();
    lab.refuses("- vm_disk: {disk: scsi1, storage: local-lvm}")
        .says("belongs to guest 102")
        .says("keep_source");
    lab.apply("- vm_disk: {disk: scsi1, storage: local-lvm, keep_source: true}")
        .success();
    assert!(
        lab.value(101, "scsi1").starts_with("local-lvm:")
            && lab.sim.state().disk(102, "scsi0").is_some()
    );
}

#[test]
fn a_disk_that_takes_the_slot_of_a_destroyed_one_is_not_destroyed_too() {
    let prepared = || {
        let lab = Lab::new(&with_web1("scsi1: 'ceph:5', scsi2: 'ceph:7'", ""));
        lab.sim
            .api("PUT", "/nodes/pve1/qemu/101/config", &[("delete", "scsi1")])
            .unwrap();
        lab.play("- vm_disk: {disk: unused0, state: absent}");
        lab
    };
    let clean = prepared();
    let (_, requests) = clean.recording(|| clean.run().success());
    let write = requests
        .iter()
        .find(|request| request.is_write())
        .unwrap()
        .number;

    let lab = prepared();
    let control = (**lab.sim).clone();
    lab.sim.hook(write + 1, When::After, move || {
        eventually("the removal", || {
            control.state().guests[&101].config.get("unused0").is_none()
        });
        control
            .api("PUT", "/nodes/pve1/qemu/101/config", &[("delete", "scsi2")])
            .unwrap();
    });
    lab.run().success();
    assert_eq!(size(&lab, "unused0"), 7 * GIB);
}

#[test]
fn a_plan_knows_the_unused_disk_that_an_earlier_task_leaves() {
    for leave in [
        "vm_disk: {disk: scsi1, state: detached}",
        "vm_config: {delete: scsi1}",
        "vm_disk: {disk: scsi1, storage: ceph, keep_source: true}",
        "proxmox_disk: {vmid: 101, disk: scsi1, storage: ceph, size: 1, create: forced}",
    ] {
        let lab = Lab::new(&with_web1("scsi1: 'local-lvm:2'", ""));
        let volume = lab.sim.state().disk(101, "scsi1").unwrap().volid.clone();
        lab.play(&format!(
            "- {leave}\n- vm_disk: {{disk: unused0, state: absent}}"
        ));
        lab.plan("")
            .success()
            .says(&format!("- unused0: {volume}  [destroys]"));
        lab.run().success();
        assert!(
            lab.sim
                .state()
                .volumes
                .iter()
                .all(|left| left.volid != volume),
            "{leave}"
        );
    }
}

#[test]
fn a_plan_knows_that_an_attached_volume_is_no_longer_unused() {
    let lab = Lab::new(&with_web1("scsi1: 'local-lvm:2'", ""));
    lab.play(
        "
        - {vm_disk: {disk: scsi1, state: detached}, register: old}
        - vm_disk: {disk: scsi2, volume: '{{ old.volume }}'}
        - vm_disk: {disk: unused0, state: absent}
        ",
    );
    lab.plan("").success().never_says("destroys");
    assert_eq!(lab.run().success().changed(), 2);
}

#[test]
fn plain_lvm_takes_qcow2_only_as_a_volume_chain() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply(
        "
        - pve_storage: {name: thick, type: lvm, vgname: one, content: [images]}
        - pve_storage: {name: chain, type: lvm, vgname: two, content: [images], options: {snapshot-as-volume-chain: true}}
        ",
    )
    .success();
    lab.refuses("- vm_disk: {disk: scsi0, storage: thick, format: qcow2}")
        .says("only raw");
    lab.refuses("- vm_disk: {disk: scsi1, storage: thick, size: 1G, format: qcow2}")
        .says("only raw");
    lab.refuses("- vm_disk: {disk: scsi0, storage: chain, format: vmdk}")
        .says("not vmdk");
    lab.play("- vm_disk: {disk: scsi0, storage: chain, format: qcow2}")
        .plan("")
        .success()
        .says("scsi0.format");
}

#[test]
fn a_disk_whose_size_pve_cannot_read_is_attached_all_the_same() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:5'", ""));
    let disk = lab.value(101, "scsi1");
    let volume = disk.split(',').next().unwrap();
    lab.apply("- vm_config: {delete: scsi1}").success();
    lab.inject("500=no format,method=GET,path=/content/,times=always");
    lab.apply(&format!("- vm_config: {{scsi2: '{volume}'}}"))
        .success();
    assert!(lab.value(101, "scsi2").starts_with(volume));
    lab.refuses("- vm_config: {scsi3: 'ceph:vm-101-disk-9'}")
        .says("must exist");
}

#[test]
fn a_templates_new_disk_is_a_base_volume_unless_it_is_imported_from_a_volume() {
    let lab = Lab::new("templates: [{vmid: 101, name: web1, config: {scsi0: 'ceph:3'}}]");
    for (slot, setting, volume) in [
        ("scsi1", "ceph:1", "ceph:base-101-disk-1"),
        (
            "scsi2",
            "ceph:0,import-from=ceph:base-101-disk-0",
            "ceph:vm-101-disk-2",
        ),
    ] {
        lab.play(&format!(
            "- vm_config: {{allow_template: true, {slot}: '{setting}'}}\n\
             - vm_info:\n  register: template\n\
             - assert: {{that: \"template.disks.{slot}.volume == '{volume}'\"}}"
        ));
        lab.plan("").success();
        lab.run().success();
        assert!(lab.value(101, slot).starts_with(volume));
    }
}
