//! Tasks, the phases of a clone, races for an id, locks and stale statistics.

use pvbook_sim::Options;
use serde_json::json;

use crate::support::{Pve, eventually, row};

#[test]
fn a_upid_says_nothing_and_only_its_node_knows_it() {
    let pve = Pve::instant("");
    let task = pve.begin("POST 9000/status/start");
    assert_eq!(pve.end(&task), "you can't start a vm if it's a template");
    pve.send(&format!(
        "GET {}/status",
        task.replace("/nodes/pve1", "/nodes/pve2")
    ))
    .fails(400, "no such task");
    pve.inject("task-warns=mind this").unwrap();
    let task = pve.begin("POST 9000/clone newid=100 full=1");
    assert_eq!(pve.end(&task), "WARNINGS: 1");
    let log = pve.ok(&format!("GET {task}/log")).to_string();
    for line in [
        "transferred 3.0 GiB of 3.0 GiB (100.00%)",
        "WARN: mind this",
        "TASK WARNINGS: 1",
    ] {
        assert!(log.contains(line), "{log}");
    }
}

#[test]
fn a_clone_shows_a_stub_then_part_of_a_config_and_rolls_back_when_stopped() {
    let pve = Pve::timed("pools: {web: {}}", "copy_per_gib: 1000");
    pve.hold_storage_lock("pve1", "ceph", f64::INFINITY)
        .unwrap();
    let task = pve.begin("POST 9000/clone newid=100 name=web full=1 target=pve2 pool=web");
    assert!(task.contains("qmclone%3A9000"), "{task}");
    eventually(|| pve.state().guests.contains_key(&100));
    assert_eq!(
        row(&pve.ok("GET /nodes/pve1/qemu"), "vmid", 100)["name"],
        "VM 100"
    );
    assert_eq!(
        pve.ok("GET 100/config")["description"],
        " qmclone temporary file"
    );

    pve.release_locks();
    eventually(|| pve.state().volumes.len() == 4);
    let partial = pve.ok("GET 100/config");
    assert_eq!(
        [&partial["name"], &partial["lock"], &partial["scsi0"]],
        [&json!("web"), &json!("clone"), &json!(null)]
    );
    assert_eq!(pve.guest(100).pool, None);
    assert_eq!(pve.ok("GET /nodes/pve1/tasks"), json!([]));
    assert_eq!(
        pve.ok("GET /nodes/pve1/tasks source=active")[0]["status"],
        "RUNNING"
    );
    pve.send("PUT 100/config cores=2")
        .fails(500, "VM is locked (clone)");

    pve.ok(&format!("DELETE {task}"));
    assert_eq!(pve.end(&task), "clone failed: interrupted by signal");
    assert_eq!(
        (pve.state().guests.len(), pve.state().volumes.len()),
        (1, 2)
    );
}

#[test]
fn a_finished_clone_has_moved_joined_its_pool_and_has_its_own_identity() {
    for (_, pve) in Pve::each_version("pools: {web: {}}") {
        pve.done("POST 9000/clone newid=100 target=pve2 pool=web");
        let (clone, template) = (pve.guest(100), pve.guest(9000));
        assert_eq!(
            (clone.node.as_str(), clone.pool.as_deref(), clone.lock()),
            ("pve2", Some("web"), None)
        );
        assert_eq!(clone.name(), Some("Copy-of-VM-debian-12"));
        assert_eq!(
            clone.config.get("scsi0"),
            Some("ceph:base-9000-disk-0/vm-100-disk-0,size=3G")
        );
        for key in ["net0", "smbios1", "vmgenid", "template"] {
            assert_ne!(clone.config.get(key), template.config.get(key));
        }
        pve.send("POST 9000/clone newid=101 target=pve2 full=1 storage=local-lvm")
            .fails(500, "non-shared storage");
        pve.send("POST 9000/clone newid=101 pool=none")
            .fails(403, "pool 'none' does not exist");
    }
}

#[test]
fn a_killed_clone_leaves_a_lock_that_only_root_can_clear() {
    let pve = Pve::instant("faults: [task-killed]");
    assert_eq!(
        pve.task("POST 9000/clone newid=100 full=1"),
        "unexpected status"
    );
    assert_eq!(pve.state().locks(), [(100, "clone")]);
    assert_eq!(pve.state().strays()[0].volid, "ceph:vm-100-disk-0");
    assert_eq!(pve.task("DELETE 100"), "VM is locked (clone)");
    assert!(pve.shell("pve2", "qm unlock 100").is_err());
    pve.shell(
        "pve1",
        "qm unlock 100 && qm destroy 100 --purge --destroy-unreferenced-disks 1",
    )
    .unwrap();
    assert_eq!(
        (pve.state().guests.len(), pve.state().volumes.len()),
        (1, 2)
    );
}

#[test]
fn a_worker_that_never_starts_leaves_a_creates_lock_but_nothing_of_a_clone() {
    let pve = Pve::instant("faults: ['no-worker,times=2']");
    pve.ok("GET /version");
    pve.send("POST 9000/clone newid=100")
        .fails(500, "got no worker upid");
    pve.send("POST /nodes/pve1/qemu vmid=101")
        .fails(500, "got no worker upid");
    assert_eq!(
        (pve.state().guests.len(), pve.state().locks()),
        (2, vec![(101, "create")])
    );
}

#[test]
fn a_stale_cloudinit_volume_blocks_the_clone_and_survives_it() {
    let pve = Pve::instant("volumes: [{volid: 'ceph:vm-100-cloudinit'}]");
    assert!(
        pve.task("POST 9000/clone newid=100")
            .starts_with("clone failed: rbd create 'vm-100-cloudinit' error")
    );
    pve.shell("pve1", "pvesm free ceph:vm-100-cloudinit")
        .unwrap();
    pve.done("POST 9000/clone newid=100");
}

#[test]
fn ids_are_not_reserved_and_names_are_not_unique() {
    let pve = Pve::instant("guests: [{vmid: 101, node: pve2, name: a}, {vmid: 102, type: lxc}]");
    assert_eq!(
        [pve.ok("GET /cluster/nextid"), pve.ok("GET /cluster/nextid")],
        ["100", "100"]
    );
    pve.done("POST 9000/clone newid=100 name=a");
    assert_eq!(pve.state().named("a").len(), 2);
    pve.send("POST 9000/clone newid=100")
        .fails(500, "unable to create VM 100: config file already exists");
    for taken in [101, 102] {
        assert!(
            pve.task(&format!("POST 9000/clone newid={taken}"))
                .ends_with("failed: File exists")
        );
    }
    assert_eq!(pve.state().guests.len(), 4);
}

#[test]
fn resources_lag_and_a_reused_id_shows_the_old_name() {
    let pve = Pve::timed("", "stats: 86400");
    let listed = || row(&pve.ok("GET /cluster/resources type=vm"), "vmid", 100);
    pve.done("POST 9000/clone newid=100 name=first");
    assert_eq!(
        (&listed()["status"], &listed()["name"], &listed()["node"]),
        (&json!("unknown"), &json!(null), &json!("pve1"))
    );
    pve.report_stats();
    pve.done("DELETE 100");
    pve.done("POST 9000/clone newid=100 name=second");
    assert_eq!(listed()["name"], "first");
    pve.report_stats();
    assert_eq!(listed()["name"], "second");
}

#[test]
fn statistics_catch_up_by_themselves() {
    let pve = Pve::timed("", "stats: 0.05");
    pve.done("POST 9000/clone newid=100 name=web");
    eventually(|| row(&pve.ok("GET /cluster/resources"), "vmid", 100)["name"] == "web");
}

#[test]
fn each_kind_of_lock_has_its_own_text() {
    let pve = Pve::instant("guests: [{vmid: 100}, {vmid: 101}]");
    pve.hold_vm_lock(100, f64::INFINITY).unwrap();
    pve.hold_config_lock(101, "backup", f64::INFINITY).unwrap();
    pve.hold_storage_lock("pve1", "ceph", f64::INFINITY)
        .unwrap();
    pve.hold_storage_lock("pve1", "local-lvm", f64::INFINITY)
        .unwrap();
    pve.send("PUT 100/config cores=2").fails(
        500,
        "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout",
    );
    pve.send("PUT 101/config cores=2")
        .fails(500, "VM is locked (backup)");
    assert_eq!(
        pve.task("POST 9000/clone newid=102"),
        "clone failed: cfs-lock 'storage-ceph' error: got lock request timeout"
    );
    assert_eq!(
        pve.task("POST 9000/clone newid=102 full=1 storage=local-lvm"),
        "clone failed: can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout"
    );
    pve.release_locks();
    pve.ok("PUT 101/config cores=2");
    pve.set_quorum(false);
    pve.send("POST 9000/clone newid=102")
        .fails(500, "cluster not ready - no quorum?");
    pve.send("PUT 100/config cores=2")
        .fails(500, "Permission denied");
}

#[test]
fn parallel_clones_share_the_template_and_contend_for_the_storage() {
    let pve = Pve::with(Options {
        time_scale: 0.01,
        ..Pve::options("durations: {allocate: 100000}\nstorages: [{name: slow, type: lvmthin}]")
    });
    pve.begin("POST 9000/clone newid=100");
    eventually(|| pve.state().guests.contains_key(&100));
    assert!(
        pve.task("POST 9000/clone newid=101")
            .ends_with("pve-storage-slow' - got timeout")
    );
    pve.send("PUT 9000/config cores=2")
        .fails(500, "lock-9000.conf' - got timeout");
}
