use pvbook_sim::{Layout, Options};

use super::succeeded;
use crate::fleet::lab::{Lab, with_web1};

const BUSY_NODE: &str = "
nodes: [{name: pve1}, {name: pve2, memory_gib: 8}, {name: pve3, memory_gib: 64}]
guests:
  - {vmid: 101, name: big, running: true, config: {memory: 16384, scsi0: 'local-lvm:4'}}
  - {vmid: 102, name: guarded, running: true, ha: started, config: {memory: 1024, scsi0: 'ceph:4'}}
  - {vmid: 103, name: idle, config: {memory: 999999, scsi0: 'ceph:4'}}
  - {vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'local-lvm:2'}}
";

fn on(lab: &Lab, node: &str) -> Vec<u32> {
    lab.sim
        .state()
        .guests
        .values()
        .filter(|guest| guest.node == node)
        .map(|guest| guest.vmid)
        .collect()
}

#[test]
fn a_running_vm_moves_live_with_its_local_disks() {
    let lab = Lab::new(&with_web1("scsi1: 'local-lvm:4'", "running: true"));
    lab.refuses("- vm_migrate: {target: pve2, online: false}")
        .says("is running");
    lab.apply("- vm_migrate: {target: pve2}").success();
    let guest = lab.guest(101);
    assert_eq!(
        (guest.node.as_str(), guest.running, guest.boots.len()),
        ("pve2", true, 1)
    );
    assert_eq!(
        lab.sim.state().disk(101, "scsi1").unwrap().node.as_deref(),
        Some("pve2")
    );
    lab.settled();

    lab.play("- vm_migrate: {target: pve3, target_storage: ceph}\n- vm_disk: {disk: scsi1, storage: ceph}");
    lab.plan("").says("pve3").never_says("scsi1.storage");
    assert_eq!(lab.run().success().changed(), 1);
    assert!(lab.value(101, "scsi1").starts_with("ceph:") && lab.sim.state().strays().is_empty());
}

#[test]
fn what_the_target_lacks_is_named_before_the_move() {
    let rest = "nodes: [{name: pve1, bridges: [vmbr0, vmbr1]}, {name: pve2}, {name: pve3}]\n\
                files: [{volid: 'local:iso/a.iso', content: a}, {volid: 'local:snippets/v.yml', node: pve1, content: a}]";
    let config = "net1: 'virtio,bridge=vmbr1', ide0: 'local:iso/a.iso,media=cdrom', cicustom: 'vendor=local:snippets/v.yml'";
    let lab = Lab::start(Options {
        layout: Layout::PerNode,
        ..Lab::options(&format!("{}{rest}", with_web1(config, "")))
    });
    lab.refuses("- vm_migrate: {target: pve2}")
        .says("no bridge `vmbr1`");
    lab.apply("- vm_nic: {nic: net1, state: absent}").success();
    lab.refuses("- vm_migrate: {target: pve2}")
        .says("eject it first");
    lab.refuses("- vm_migrate: {target: pve9}")
        .says("no node `pve9`");
    lab.reach_nodes("ansible_ssh_executable: 'false'");
    lab.refuses("- vm_config: {ide0: none}\n- vm_migrate: {target: pve2}")
        .says("pve2 lacks the snippet");
    lab.apply("- vm_config: {ide0: none, delete: cicustom}\n- vm_migrate: {target: pve2}")
        .success();
}

#[test]
fn under_ha_the_task_waits_for_the_move_and_reports_its_failure() {
    let lab = Lab::new(&format!(
        "{}durations: {{ha: 100}}",
        with_web1("", "running: true, ha: started")
    ));
    lab.refuses("- vm_migrate: {target: pve2, bwlimit: 100}")
        .says("would ignore");
    lab.apply("- vm_migrate: {target: pve2}").success();
    assert_eq!(
        (
            lab.guest(101).node.as_str(),
            lab.guest(101).lock(),
            lab.sent("POST", "/migrate")
        ),
        ("pve2", None, 1)
    );

    // The device is due to go at the next start, so only PVE's own migration meets it.
    let lab = Lab::new(&with_web1(
        "hostpci0: 'host=0000:01:00.0'",
        "running: true, ha: started",
    ));
    lab.sim
        .api(
            "PUT",
            "/nodes/pve1/qemu/101/config",
            &[("delete", "hostpci0")],
        )
        .unwrap();
    lab.apply("- vm_migrate: {target: pve2}")
        .exits(2)
        .says("migration aborted");
}

#[test]
fn a_running_container_moves_only_by_a_restart() {
    let lab = Lab::new(BUSY_NODE).hosts("box: {pve_vmid: 200}");
    lab.refuses("- ct_migrate: {target: pve2}")
        .says("restart: true");
    lab.apply("- ct_migrate: {target: pve2, restart: true, timeout: 30}")
        .success();
    assert_eq!(
        (on(&lab, "pve2"), lab.guest(200).running),
        (vec![200], true)
    );
    lab.settled();
}

#[test]
fn a_drain_moves_everything_to_where_it_fits_or_nothing() {
    let lab = Lab::new(BUSY_NODE).hosts("any: {}");
    lab.refuses("- node_drain: {node: pve1}")
        .says("restart_containers");
    lab.refuses("- node_drain: {node: pve1, exclude: [boxx]}")
        .says("no guest");
    lab.play("- node_drain: {node: pve1, exclude: [box, 102], running_only: true}")
        .run()
        .success();
    assert_eq!(
        (on(&lab, "pve1"), on(&lab, "pve3")),
        (vec![102, 103, 200, 9000], vec![101])
    );
    lab.settled();

    lab.play("- {name: drain, node_drain: {node: pve1, restart_containers: true}}");
    lab.plan("").says("node of container 200 (box)");
    let moved = lab.run().success().task("any", "drain").result["moved"]
        .as_array()
        .unwrap()
        .len();
    assert_eq!(
        (on(&lab, "pve1"), moved, succeeded(&lab, "hamigrate")),
        (vec![], 4, 1)
    );
    assert!(
        [101, 102, 200].iter().all(|vmid| lab.guest(*vmid).running)
            && lab.sim.state().locks().is_empty()
    );
    lab.settled();
    lab.refuses("- node_drain: {node: pve3, targets: [pve3]}")
        .says("the node that is drained");
}

#[test]
fn a_drain_with_no_room_moves_nothing() {
    let lab = Lab::new(&BUSY_NODE.replace("memory_gib: 64", "memory_gib: 8")).hosts("any: {}");
    lab.refuses("- node_drain: {node: pve1, restart_containers: true}")
        .says("no node has 16G");
}

#[test]
fn a_drain_moves_as_many_at_once_as_the_node_limit_allows_and_goes_on_past_a_failure() {
    let vm =
        |n| format!("{{vmid: 10{n}, name: vm{n}, running: true, config: {{scsi0: 'ceph:1'}}}}");
    let cluster = format!(
        "templates: []\ndurations: {{migrate: 60}}\nguests: [{}]",
        [1, 2, 3, 4, 5].map(vm).join(", ")
    );
    let lab = Lab::new(&cluster).hosts("any: {pve_node_limit: 3}");
    lab.inject("task-fails=no route,path=/101/migrate$");
    let ran = lab
        .apply("- node_drain: {node: pve1}")
        .exits(2)
        .says("cannot migrate VM 101");
    assert_eq!(
        (on(&lab, "pve1"), &ran.tasks()[0].result["changed"]),
        (vec![101], &true.into())
    );
    assert_eq!(
        lab.sim.state().peak_tasks(|task| task.kind == "qmigrate"),
        3
    );
}

#[test]
fn a_drain_leaves_a_nodes_own_copy_of_a_template() {
    let copy =
        |n| format!("{{vmid: 900{n}, name: base, node: pve{n}, config: {{scsi0: 'local-lvm:1'}}}}");
    let lab = Lab::new(&format!("templates: [{}]", [1, 2, 3].map(copy).join(", ")));
    let ran = lab.play("- node_drain: {node: pve1}").settled();
    assert_eq!(ran.tasks()[0].result["left"], serde_json::json!([9001]));
}

#[test]
fn a_local_disk_that_cannot_leave_stops_a_drain_before_it_begins() {
    let lab = Lab::new(BUSY_NODE).hosts("big: {pve_vmid: 101}");
    lab.apply("- vm_snapshot: {snapshot: s1}\n- ct_snapshot: {vmid: 200, name: box, snapshot: s2}")
        .success();
    lab.refuses("- node_drain: {node: pve1, restart_containers: true}")
        .says("`s1`")
        .says("`s2`");
    lab.apply(
        "- pve_api: {method: POST, path: /nodes/pve1/lxc/200/migrate, params: {target: pve2, restart: true}}",
    )
    .exits(2)
    .says("non-migratable snapshot exists");

    let lab = Lab::new(
        "storages: [{name: tank, type: zfspool}]\ntemplates: [{vmid: 900, name: base, config: {scsi0: 'tank:1'}}]\n\
         guests: [{vmid: 110, name: whole, config: {scsi0: 'tank:1'}}]",
    );
    lab.apply(
        "- vm_clone: {template: base}\n- vm_snapshot: {vmid: 110, name: whole, snapshot: s1}",
    )
    .success();
    lab.refuses("- vm_migrate: {target: pve2}")
        .says("linked clone");
    lab.apply("- vm_migrate: {vmid: 110, name: whole, target: pve2}")
        .success();
}

#[test]
fn a_cloud_init_volume_that_a_dead_migration_left_is_named_with_a_fix_that_works() {
    let left = "volumes: [{volid: 'local-lvm:vm-101-cloudinit', node: pve2}]";
    let existing = with_web1("ide2: 'local-lvm:cloudinit'", "");
    for (guests, task) in [
        (&*existing, "- vm_migrate: {target: pve2}"),
        (
            "",
            "- vm_clone: {template: debian-12, node: pve2, storage: local-lvm}",
        ),
    ] {
        let lab = Lab::new(&format!("{guests}{left}"));
        let ran = lab
            .apply(task)
            .exits(2)
            .says("`pvesm free local-lvm:vm-101-cloudinit` on pve2");
        assert_eq!(lab.follow_advice(&ran), 1);
        lab.run().success();
        assert_eq!(on(&lab, "pve2"), [101]);
    }
}

#[test]
fn a_dead_migrations_lock_says_where_its_copies_are() {
    let lab = Lab::new(&with_web1("lock: migrate", ""));
    let ran = lab
        .play("- vm_migrate: {target: pve2}")
        .run_with("-e pve_lock_timeout=1");
    ran.exits(2)
        .says("qm unlock 101")
        .says("pvesm list STORAGE --vmid 101");
}

#[test]
fn a_disk_that_pve_could_not_free_after_a_move_is_named_with_a_fix_that_works() {
    let container = "guests: [{vmid: 101, type: lxc, name: web1, running: true, config: {rootfs: 'local-lvm:2'}}]";
    let vm = with_web1("scsi1: 'local-lvm:4'", "running: true");
    for (cluster, task) in [
        (&*vm, "- vm_migrate: {target: pve2}"),
        (&vm, "- node_drain: {node: pve1}"),
        (&vm, "- vm_disk: {disk: scsi1, storage: ceph}"),
        (container, "- ct_migrate: {target: pve2, restart: true}"),
    ] {
        let lab = Lab::new(cluster);
        lab.sim
            .hold_storage_lock("pve1", "local-lvm", f64::INFINITY)
            .unwrap();
        let ran = lab.apply(task).success();
        lab.sim.release_locks();
        assert_eq!(
            (ran.changed(), lab.sim.state().strays().len()),
            (1, 1),
            "{ran}"
        );
        assert_eq!(lab.follow_advice(&ran), 1, "{ran}");
        assert!(lab.guest(101).running && lab.sim.state().strays().is_empty());
        lab.settled().never_says("pvesm");
    }
}

#[test]
fn a_container_that_does_not_shut_down_stays_where_it_is() {
    let lab = Lab::new(
        "guests: [{vmid: 101, type: lxc, name: web1, running: true, behaviour: {ignores_shutdown: true}}]",
    );
    lab.apply("- ct_migrate: {target: pve2, restart: true, timeout: 5}")
        .exits(2)
        .says("raise `timeout`");
    assert_eq!(
        (lab.guest(101).node.as_str(), lab.guest(101).running),
        ("pve1", true)
    );
}

#[test]
fn a_volume_that_cannot_be_streamed_to_the_target_storage_is_refused() {
    let lab = |config: &str, more: &str| {
        let storages = "storages: [{name: tank, type: zfspool}, {name: thin, type: lvmthin}, \
                        {name: files, type: dir, content: [images]}]\ntemplates: []";
        Lab::new(&format!(
            "{storages}\nguests: [{{vmid: 101, name: web1, config: {{{config}}}, {more}}}]"
        ))
    };
    let task = "- vm_migrate: {target: pve2, target_storage: thin}";
    let raw = "- pve_api: {method: POST, path: /nodes/pve1/qemu/101/migrate, \
               params: {target: pve2, targetstorage: thin, online: true, with-local-disks: true}}";
    for (config, more, slot) in [
        ("scsi0: 'tank:1'", "", "scsi0"),
        ("scsi0: 'files:vm-101-disk-0.qcow2,size=1G'", "", "scsi0"),
        (
            "scsi0: 'tank:1', ide2: 'tank:cloudinit'",
            "running: true",
            "ide2",
        ),
        (
            "scsi0: 'tank:1', tpmstate0: 'tank:1'",
            "running: true",
            "tpmstate0",
        ),
    ] {
        let lab = lab(&config.replace("files:vm", "files:101/vm"), more);
        lab.refuses(task)
            .says(&format!("{slot}, on the local"))
            .says("`thin`");
        lab.apply(raw)
            .exits(2)
            .says("cannot migrate from storage type");
    }
    let mirrored = lab("scsi0: 'tank:1'", "running: true");
    mirrored.apply(task).success();
    assert!(mirrored.value(101, "scsi0").starts_with("thin:"));
}

#[test]
fn a_replicated_guest_goes_to_a_node_that_has_its_copy() {
    let lab = Lab::new(
        "
nodes: [{name: pve1}, {name: pve2, memory_gib: 8}, {name: pve3, memory_gib: 512}]
storages: [{name: tank, type: zfspool}]
templates: []
guests:
  - {vmid: 101, name: web1, running: true, replicated_to: [pve2], config: {scsi0: 'tank:1'}}
  - {vmid: 102, name: cold, replicated_to: [pve2], config: {scsi0: 'tank:1'}}
  - {vmid: 200, type: lxc, name: big, running: true, replicated_to: [pve2], config: {memory: 16384, rootfs: 'tank:1'}}
",
    );
    lab.refuses("- vm_migrate: {target: pve3}")
        .says("replicated to pve2");
    lab.play(
        "- node_drain: {node: pve1, restart_containers: true}\n- vm_migrate: {away_from: pve2}",
    );
    lab.plan("").success();
    lab.run().success();
    assert_eq!(
        [1, 2, 3].map(|n| on(&lab, &format!("pve{n}"))),
        [[101], [102], [200]]
    );
}
