//! How a configuration is rewritten, what stays pending, and resizing.

use serde_json::json;

use crate::support::{Pve, row};

const ONE_VM: &str = "
guests:
  - {vmid: 100, name: a, config: {cores: 1, memory: 1024, scsi0: 'local-lvm:8', net0: 'virtio,bridge=vmbr0', future: kept}}
";

#[test]
fn what_is_sent_is_not_what_reads_back() {
    for (version, pve) in Pve::each_version(ONE_VM) {
        let send = || {
            pve.ok("PUT 100/config net0=bridge=vmbr0,virtio scsi1=ceph:1 tags=b,A,b cipassword=pw description=x\n memory=2048");
            pve.guest(100).config
        };
        let (first, second) = (send(), send());
        for key in ["net0", "scsi1", "cipassword"] {
            assert_ne!(first.get(key), second.get(key), "{key}");
        }
        let config = pve.ok("GET 100/config");
        let expected = json!({
            "tags": "a;b", "cipassword": "**********", "description": "x", "unused0": "ceph:vm-100-disk-0",
            "scsi1": "ceph:vm-100-disk-1,size=1G", "future": "kept", "cores": 1,
            "memory": if version > "8.0" { json!("2048") } else { json!(2048) },
        });
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| assert_eq!(config[key], *value, "{version} {key}"));
    }
}

#[test]
fn an_empty_value_reads_back_as_a_space() {
    let pve = Pve::instant(ONE_VM);
    pve.ok("PUT 100/config tags= ciuser= description=");
    let config = pve.ok("GET 100/config");
    assert_eq!(
        json!([config["tags"], config["ciuser"], config["description"]]),
        json!([" ", " ", null])
    );
}

#[test]
fn the_stored_password_is_a_real_hash() {
    use sha_crypt::{PasswordVerifier, ShaCrypt};
    let pve = Pve::instant(ONE_VM);
    pve.ok("PUT 100/config cipassword=secret");
    let hash = pve.guest(100).config.get("cipassword").unwrap().to_owned();
    ShaCrypt::SHA256
        .verify_password(b"secret", hash.as_str())
        .unwrap();
    pve.ok(&format!("PUT 100/config cipassword={hash}"));
    assert_eq!(pve.guest(100).config.get("cipassword"), Some(hash.as_str()));
}

#[test]
fn a_running_vm_keeps_changes_pending_until_qemu_restarts() {
    let pve = Pve::instant(ONE_VM);
    pve.done("POST 100/status/start");
    pve.ok("PUT 100/config cores=4 name=b scsi1=ceph:1 sata0=ceph:1 delete=memory");
    let (pending, current) = (
        pve.ok("GET 100/pending"),
        pve.ok("GET 100/config current=1"),
    );
    assert_eq!(
        row(&pending, "key", "cores"),
        json!({"key": "cores", "value": 1, "pending": 4})
    );
    assert_eq!(row(&pending, "key", "memory")["delete"], 1);
    assert!(current["name"] == "b" && current["scsi1"].is_string() && current["sata0"].is_null());
    assert_eq!(pve.ok("GET 100/config")["cores"], 4);

    pve.ok("PUT 100/config revert=memory");
    pve.done("POST 100/status/reset");
    assert_eq!(pve.guest(100).config.get("cores"), Some("1"));
    pve.done("POST 100/status/reboot");
    pve.wait_idle();
    let vm = pve.guest(100);
    assert_eq!(
        (
            vm.config.get("cores"),
            vm.config.get("memory"),
            vm.boots.len()
        ),
        (Some("4"), Some("1024"), 3)
    );

    pve.send("PUT 100/config net1=virtio,bridge=none")
        .fails(400, "hotplug problem - bridge 'none' does not exist");
    assert!(pve.guest(100).pending.has("net1"));
}

#[test]
fn an_update_is_not_atomic_and_a_stale_digest_is_refused() {
    for (version, pve) in Pve::each_version(ONE_VM) {
        let digest = pve.ok("GET 100/config")["digest"]
            .as_str()
            .unwrap()
            .to_owned();
        pve.send("PUT 100/config cores=2 scsi1=ceph:vm-100-disk-9")
            .fails(500, "does not exist");
        assert_eq!(pve.guest(100).pending.get("cores"), Some("2"));
        let spelling = if version >= "8.4" {
            "checksum mismatch"
        } else {
            "checksum missmatch"
        };
        pve.send(&format!("PUT 100/config cores=3 digest={digest}"))
            .fails(500, spelling);
    }
}

#[test]
fn deleting_a_disk_only_detaches_it() {
    let pve = Pve::instant(ONE_VM);
    pve.ok("PUT 100/config scsi1=ceph:1 boot=order=scsi0;scsi1;net0");
    pve.ok("PUT 100/config delete=scsi0");
    let config = pve.guest(100).config;
    assert_eq!(
        (config.get("unused0"), config.get("boot")),
        (Some("local-lvm:vm-100-disk-0"), Some("order=scsi1;net0"))
    );
    pve.ok("PUT 100/config delete=unused0");
    pve.ok("PUT 100/unlink idlist=scsi1 force=1");
    assert!(
        pve.state()
            .volumes
            .iter()
            .all(|volume| volume.owner == 9000)
    );
}

#[test]
fn resize_differs_by_version_adds_up_and_rounds() {
    for (version, pve) in Pve::each_version(ONE_VM) {
        let resize = |size: &str| {
            let line = format!("PUT 100/resize disk=scsi0 size={size}");
            let status = if version == "7.4" {
                pve.send(&line).reason
            } else {
                pve.task(&line)
            };
            (status, pve.state().disk(100, "scsi0").unwrap().size >> 20)
        };
        let shrink = "shrinking disks is not supported".to_owned();
        assert_eq!(
            [resize("8G"), resize("+1G"), resize("+1G")].map(|(s, size)| (s == "OK", size)),
            [(true, 8192), (true, 9216), (true, 10240)]
        );
        assert_eq!(resize("40"), (shrink.clone(), 10240));
        assert_eq!(
            [resize("10241M"), resize("10241M")],
            [("OK".to_owned(), 10244), (shrink, 10244)]
        );
        assert_eq!(
            pve.guest(100).config.get("scsi0"),
            Some("local-lvm:vm-100-disk-0,size=10241M")
        );
    }
}

#[test]
fn a_resize_task_can_fail_having_grown_the_disk_or_not() {
    let pve = Pve::instant(ONE_VM);
    for (rule, gib) in [("task-fails=got timeout", 8), ("task-fails-after", 20)] {
        pve.inject(rule).unwrap();
        assert_eq!(
            pve.task("PUT 100/resize disk=scsi0 size=20G"),
            "got timeout"
        );
        assert_eq!(pve.state().disk(100, "scsi0").unwrap().size, gib << 30);
    }
}
