//! What reaches the guest, and when.

use serde_json::json;
use sha1::{Digest, Sha1};

use crate::support::{Pve, row};

fn cloned(cluster: &str) -> Pve {
    let pve = Pve::instant(cluster);
    pve.done("POST 9000/clone newid=100 name=web");
    pve
}

#[test]
fn the_image_is_rebuilt_only_at_start_or_on_request() {
    let pve = cloned("");
    let image = || pve.state().disk(100, "ide2").unwrap().cloud_init.clone();
    pve.ok("PUT 100/config ciuser=first ipconfig0=ip=192.0.2.5/24,gw=192.0.2.1");
    assert_eq!(image(), None);
    pve.done("POST 100/status/start");
    let first = pve.guest(100).received().unwrap().clone();
    assert!(
        first.user_data.contains("user: first\n")
            && first.network_data.contains("netmask: '255.255.255.0'")
    );
    assert_eq!(
        first.instance_id,
        hex::encode(Sha1::digest(first.user_data.clone() + &first.network_data))
    );

    pve.ok("PUT 100/config ciuser=second");
    pve.done("POST 100/status/reset");
    assert_eq!(pve.guest(100).received(), Some(&first));
    pve.ok("PUT 100/cloudinit");
    assert!(image().unwrap().user_data.contains("user: second\n"));
    assert_eq!(pve.guest(100).received(), Some(&first));
    pve.done("POST 100/status/reset");
    assert_eq!(
        pve.guest(100)
            .boots
            .iter()
            .map(|boot| boot.first_boot)
            .collect::<Vec<_>>(),
        [true, false, true]
    );
}

#[test]
fn snippets_replace_whole_parts_and_vendor_data_leaves_the_instance_id() {
    let pve = cloned("files: [{volid: 'local:snippets/a.yml', content: one}]");
    let regenerate = |settings: &str| {
        pve.ok(&format!("PUT 100/config {settings}"));
        pve.ok("PUT 100/cloudinit");
        pve.state()
            .disk(100, "ide2")
            .unwrap()
            .cloud_init
            .clone()
            .unwrap()
    };
    let (plain, vendor) = (
        regenerate("ciuser=me"),
        regenerate("cicustom=vendor=local:snippets/a.yml"),
    );
    assert_eq!(
        (vendor.vendor_data.as_str(), &vendor.instance_id),
        ("one", &plain.instance_id)
    );
    let user = regenerate("cicustom=user=local:snippets/a.yml");
    assert!(user.user_data == "one" && user.instance_id != plain.instance_id);
    assert_eq!(pve.ok("GET 100/cloudinit/dump type=user"), plain.user_data);
}

#[test]
fn a_snippet_on_another_node_is_missed_only_at_start() {
    let pve = cloned(
        "files: [{volid: 'local:snippets/a.yml', node: pve2}, {volid: 'cephfs:snippets/b.yml', node: pve2}]",
    );
    pve.ok("PUT 100/config cicustom=vendor=local:snippets/a.yml");
    assert_eq!(
        pve.task("POST 100/status/start"),
        "volume 'local:snippets/a.yml' does not exist"
    );
    pve.ok("PUT 100/config cicustom=vendor=cephfs:snippets/b.yml");
    pve.done("POST 100/status/start");
}

#[test]
fn the_list_of_changes_has_blind_spots() {
    for (version, pve) in Pve::each_version("") {
        pve.done("POST 9000/clone newid=100");
        pve.ok("PUT 100/config ciuser=old ipconfig0=ip=dhcp");
        pve.done("POST 100/status/start");
        pve.ok("PUT 100/config ciuser=new ipconfig0=ip=192.0.2.5/24");
        let changes = pve.ok("GET 100/cloudinit");
        if version == "7.4" {
            assert_eq!(changes["ciuser"], json!({"old": "old", "new": "new"}));
        } else {
            assert_eq!(
                changes,
                json!([{"key": "ciuser", "value": "old", "pending": "new"}])
            );
            pve.ok("PUT 100/cloudinit");
            assert!(row(&pve.ok("GET 100/cloudinit"), "key", "ciuser")["pending"].is_null());
        }
    }
}

#[test]
fn the_drive_cannot_be_added_twice_and_regenerating_without_one_does_nothing() {
    let pve = cloned("");
    pve.send("PUT 100/config ide2=ceph:cloudinit")
        .fails(500, "File exists");
    pve.send("PUT 100/config scsi1=ceph:cloudinit")
        .fails(500, "cloud-init drive is already attached at 'ide2'");
    pve.ok("PUT 100/config delete=ide2");
    pve.ok("PUT 100/cloudinit");
    pve.ok("PUT 100/config scsi1=local-lvm:cloudinit");
    assert!(
        pve.state().disk(100, "scsi1").unwrap().cloud_init.is_some()
            && pve.state().strays().is_empty()
    );
}

#[test]
fn an_ovmf_guest_misses_a_drive_on_ide() {
    let pve = cloned("");
    pve.ok("PUT 100/config bios=ovmf");
    pve.done("POST 100/status/start");
    assert_eq!(pve.guest(100).received(), None);
}
