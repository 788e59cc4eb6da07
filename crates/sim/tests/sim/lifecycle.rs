//! Work that ends after its task does, the guest agent, and moving guests about.

use serde_json::{Value, json};

use crate::support::{Pve, row};

fn addresses(pve: &Pve, vmid: u32, name: &str) -> Vec<Value> {
    let interfaces = &pve.ok(&format!("GET {vmid}/agent/network-get-interfaces"))["result"];
    row(interfaces, "name", name)["ip-addresses"]
        .as_array()
        .unwrap()
        .iter()
        .map(|a| a["ip-address"].clone())
        .collect()
}

#[test]
fn an_ha_task_only_files_a_request() {
    let cluster = "guests: [{vmid: 100, running: true, ha: started}]";
    let pve = Pve::timed(cluster, "ha: 3600");
    let task = pve.begin("POST 100/status/stop");
    assert!(task.contains("hastop") && pve.end(&task) == "OK");
    assert_eq!(pve.ok("GET 100/status/current")["status"], "running");

    let pve = Pve::instant(cluster);
    pve.done("POST 100/status/stop");
    pve.wait_idle();
    pve.send("DELETE 100")
        .fails(500, "used in HA resources and purge parameter not set");
    pve.done("DELETE 100 purge=1");
}

#[test]
fn a_reboot_task_ends_with_the_vm_down() {
    let pve = Pve::timed("guests: [{vmid: 100, running: true}]", "start: 3600");
    assert_eq!(pve.task("POST 100/status/start"), "VM 100 already running");
    pve.done("POST 100/status/reboot");
    assert_eq!(pve.ok("GET 100/status/current")["status"], "stopped");
}

#[test]
fn the_agent_answers_only_once_the_guest_has_booted() {
    let pve = Pve::timed("guests: [{vmid: 100}]", "boot: 3600");
    pve.send("POST 100/agent/ping")
        .fails(500, "No QEMU guest agent configured");
    pve.ok("PUT 100/config agent=1");
    pve.send("POST 100/agent/ping")
        .fails(500, "VM 100 is not running");
    pve.done("POST 100/status/start");
    pve.send("POST 100/agent/ping")
        .fails(500, "QEMU guest agent is not running");
}

#[test]
fn addresses_follow_the_network_data_and_the_guests_behaviour() {
    let pve = Pve::instant(
        "
guests:
  - {vmid: 100, running: true, config: &vm {agent: 1, net0: virtio, ide2: 'ceph:cloudinit'}, behaviour: {extra_interfaces: [docker0]}}
  - {vmid: 101, running: true, config: *vm, behaviour: {ipv6_only: true}}
  - {vmid: 102, config: *vm}
",
    );
    assert_eq!(addresses(&pve, 100, "docker0"), ["172.17.0.1"]);
    assert_eq!(addresses(&pve, 100, "eth0")[0], "198.51.100.102");
    assert_eq!(addresses(&pve, 101, "eth0"), ["fe80::67", "2001:db8::67"]);
    pve.ok("PUT 102/config ipconfig0=ip=192.0.2.77/24");
    pve.done("POST 102/status/start");
    assert_eq!(addresses(&pve, 102, "eth0")[0], "192.0.2.77");
}

#[test]
fn cloud_init_status_can_be_asked_for_and_read_once() {
    let pve = Pve::timed("", "cloud_init: 3600");
    pve.done("POST 9000/clone newid=100");
    pve.done("POST 100/status/start");
    let status = |extra: &str| {
        format!(
            "GET 100/agent/exec-status pid={}",
            pve.ok(&format!(
                "POST 100/agent/exec command=cloud-init command=status{extra}"
            ))["pid"]
        )
    };
    assert_eq!(pve.ok(&status(" command=--wait")), json!({"exited": 0}));
    let read = status("");
    assert_eq!(
        pve.ok(&read),
        json!({"exited": 1, "exitcode": 0, "out-data": "status: running\n"})
    );
    pve.send(&read).fails(500, "does not exist");
    pve.send("POST 100/agent/exec command=apt")
        .fails(501, "not implemented by the simulator");
}

#[test]
fn migration_carries_local_disks() {
    let pve = Pve::instant("");
    pve.done("POST 9000/clone newid=100 full=1 storage=local-lvm");
    pve.done("POST 100/status/start");
    pve.send("POST 100/migrate target=pve1")
        .fails(400, "target is local node.");
    pve.send("POST 100/migrate target=pve2")
        .fails(500, "can't migrate running VM without --online");
    assert_eq!(
        pve.task("POST 100/migrate target=pve2 online=1"),
        "migration aborted"
    );
    pve.inject("task-fails").unwrap();
    for (status, node) in [("migration aborted", "pve1"), ("OK", "pve2")] {
        assert_eq!(
            pve.task("POST 100/migrate target=pve2 online=1 with-local-disks=1"),
            status
        );
        let state = pve.state();
        assert_eq!(
            state.disk(100, "scsi0").unwrap().node.as_deref(),
            Some(node)
        );
        assert!(state.strays().is_empty() && state.locks().is_empty());
    }
    pve.send("GET 100/config").fails(500, "does not exist");
}

#[test]
fn a_disk_moves_and_a_snapshot_rolls_back() {
    let pve = Pve::instant("");
    pve.done("POST 9000/clone newid=100");
    pve.done("POST 100/move_disk disk=scsi0 storage=local-lvm delete=1");
    assert_eq!(
        pve.guest(100).config.get("scsi0"),
        Some("local-lvm:vm-100-disk-0,size=3G")
    );
    pve.done("POST 100/snapshot snapname=before");
    pve.ok("PUT 100/config cores=8");
    pve.done("POST 100/snapshot/before/rollback");
    assert_eq!(pve.guest(100).config.get("cores"), Some("1"));
    pve.send("POST 100/template")
        .fails(500, "because VM contains snapshots");
    pve.done("DELETE 100/snapshot/before");
    pve.done("POST 100/template");
    assert_eq!(
        pve.guest(100).config.get("scsi0"),
        Some("local-lvm:base-100-disk-0,size=3G")
    );
    assert!(pve.state().strays().is_empty());
}

#[test]
fn a_restore_renews_only_the_ids_that_the_archive_has() {
    let pve = Pve::instant("");
    pve.done("POST 9000/clone newid=100");
    let original = "serial=abc,uuid=00000000-0000-0000-0000-000000000001";
    pve.edit_config(100, "smbios1", Some(original)).unwrap();
    pve.edit_config(100, "vmgenid", Some("0")).unwrap();
    pve.done("POST /nodes/pve1/vzdump vmid=100 storage=local");
    let backups = pve.ok("GET /nodes/pve1/storage/local/content content=backup");
    let archive = backups[0]["volid"].as_str().unwrap();
    pve.done(&format!(
        "POST /nodes/pve1/qemu vmid=101 archive={archive} unique=1"
    ));
    let copy = pve.guest(101).config;
    assert_eq!(copy.get("vmgenid"), Some("0"));
    let smbios = copy.get("smbios1").unwrap();
    assert!(smbios.starts_with("serial=abc,uuid="), "{smbios}");
    assert!(!smbios.ends_with("-000000000001"), "{smbios}");
}
