//! Where containers differ from VMs.

use crate::support::{Pve, row};

const CLUSTER: &str = "
files: [{volid: 'local:vztmpl/alpine.tar.xz', content: x}]
templates: [{vmid: 900, type: lxc, name: base, config: {rootfs: 'ceph:2', net0: 'name=eth0,bridge=vmbr0,ip=dhcp'}}]
guests: [{vmid: 200, type: lxc, name: box, running: true, config: {rootfs: 'local-lvm:4', unprivileged: 1}}]";

/// A request line whose path is below pve1's containers.
fn ct(line: &str) -> String {
    line.replacen(' ', " /nodes/pve1/lxc/", 1)
}

#[test]
fn a_new_container_reads_back_as_pve_stores_it() {
    for (version, pve) in Pve::each_version(CLUSTER) {
        let create = "POST  vmid=100 ostemplate=local:vztmpl/alpine.tar.xz";
        pve.send(&ct(create)).fails(
            400,
            "storage 'local' does not support container directories",
        );
        pve.done(&ct(&format!(
            "{create} rootfs=ceph:3 tags=b,A description=hi net0=name=eth0,ip=dhcp"
        )));
        let config = pve.ok(&ct("GET 100/config"));
        assert_eq!(config["rootfs"], "ceph:vm-100-disk-0,size=3G");
        assert_eq!(
            [&config["tags"], &config["description"], &config["hostname"]],
            ["a;b", "hi\n", "CT100"]
        );
        assert_eq!(config["memory"], 512);
        assert_eq!(config["unprivileged"] == 1, version == "9.2");
        assert!(
            config["net0"]
                .as_str()
                .unwrap()
                .ends_with(",ip=dhcp,type=veth")
        );
        pve.send(&ct(create))
            .fails(500, "CT 100 already exists on node 'pve1'");
        pve.send("GET 100/config")
            .fails(500, "qemu-server/100.conf' does not exist");
    }
}

#[test]
fn a_create_without_its_archive_leaves_nothing() {
    let pve = Pve::instant(CLUSTER);
    let status = pve.task(&ct(
        "POST  vmid=100 ostemplate=local:vztmpl/no.tar.xz storage=ceph",
    ));
    assert_eq!(
        status,
        "unable to create CT 100 - volume 'local:vztmpl/no.tar.xz' does not exist"
    );
    assert!(!pve.state().guests.contains_key(&100) && pve.state().strays().is_empty());
}

#[test]
fn a_clone_locks_its_source_and_claims_its_id_at_once() {
    let pve = Pve::timed(CLUSTER, "allocate: 3600");
    pve.send(&ct("POST 200/clone newid=103"))
        .fails(500, "only possible from a snapshot");
    pve.begin(&ct("POST 900/clone newid=101 hostname=one"));
    assert_eq!(
        (pve.guest(101).lock(), pve.guest(101).name()),
        (Some("create"), Some("one"))
    );
    pve.send(&ct("POST 900/clone newid=102"))
        .fails(500, "CT is locked (disk)");
}

#[test]
fn a_running_container_takes_some_changes_only_at_its_next_start() {
    let pve = Pve::instant(CLUSTER);
    pve.send(&ct("PUT 200/config cores=2 digest=00"))
        .fails(500, "detected modified configuration");
    pve.send(&ct("PUT 200/config features=keyctl=1"))
        .fails(403, "(except nesting) is only allowed for root@pam");
    pve.send(&ct("PUT 200/config mp0=/srv,mp=/srv"))
        .fails(403, "mount point type bind");
    pve.ok(&ct("PUT 200/config cores=2 features=nesting=1 mp0=ceph:1,mp=/a net0=name=lan,bridge=vmbr0,ip=192.0.2.7/24"));
    assert_eq!(pve.guest(200).config.get("cores"), Some("2"));
    assert_eq!(
        row(&pve.ok(&ct("GET 200/pending")), "key", "features")["pending"],
        "nesting=1"
    );
    assert_eq!(
        row(&pve.ok(&ct("GET 200/interfaces")), "name", "lan")["inet"],
        "192.0.2.7/24"
    );
    pve.done(&ct("POST 200/status/reboot"));
    assert!(pve.guest(200).running && pve.guest(200).pending.is_empty());
}

#[test]
fn what_is_already_so_is_refused_at_once() {
    let pve = Pve::instant(CLUSTER);
    pve.send(&ct("PUT 200/resize disk=rootfs size=4G"))
        .fails(500, "disk is already at specified size");
    pve.send(&ct("PUT 200/resize disk=rootfs size=3G"))
        .fails(500, "unable to shrink disk size");
    pve.send(&ct("POST 200/status/start"))
        .fails(500, "CT 200 already running");
    pve.send(&ct("DELETE 200"))
        .fails(500, "container is running");
    pve.done(&ct("POST 200/status/shutdown"));
    pve.send(&ct("POST 200/status/stop"))
        .fails(500, "CT 200 not running");
    assert!(pve.ok(&ct("POST 200/template")).is_null());
    pve.wait_idle();
    assert_eq!(
        pve.guest(200).config.get("rootfs"),
        Some("local-lvm:base-200-disk-0,size=4G")
    );
}

#[test]
fn a_container_is_rolled_back_migrated_with_a_restart_and_destroyed_by_force() {
    let pve = Pve::instant(CLUSTER);
    pve.done(&ct("POST 200/snapshot snapname=before"));
    pve.done(&ct("PUT 200/resize disk=rootfs size=+1G"));
    pve.done(&ct("POST 200/snapshot/before/rollback start=1"));
    pve.wait_idle();
    assert_eq!(pve.state().disk(200, "rootfs").unwrap().size, 4 << 30);
    pve.send(&ct("POST 200/migrate target=pve2"))
        .fails(500, "without --online or --restart");
    assert!(
        pve.task(&ct("POST 200/migrate target=pve2 online=1"))
            .contains("not implemented")
    );
    assert!(
        pve.task(&ct("POST 200/migrate target=pve2 restart=1"))
            .contains("non-migratable snapshot")
    );
    pve.done(&ct("DELETE 200/snapshot/before"));
    pve.done(&ct("POST 200/migrate target=pve2 restart=1"));
    let moved = pve.guest(200);
    assert_eq!(
        (moved.node.as_str(), moved.running, moved.boots.len()),
        ("pve2", true, 3)
    );
    pve.done("DELETE /nodes/pve2/lxc/200 force=1");
    assert!(!pve.state().guests.contains_key(&200) && pve.state().strays().is_empty());
}
