//! A stored file is compared by its content, and replaced only once its successor is there.

use sha2::{Digest, Sha256};

use super::stored;
use crate::fleet::lab::{Lab, with_web1};

const SERVED: &str = "downloads: {'https://example.com/one/disc.iso': {content: one}, \
                      'https://example.com/two/disc.iso': {content: two}, \
                      'https://example.com/down/disc.iso': {error: 503 Service Unavailable}}";

fn content(lab: &Lab) -> String {
    std::fs::read_to_string(lab.sim.file_path("pve1", "local:iso/disc.iso").unwrap()).unwrap()
}

fn download(edition: &str, more: &str) -> String {
    let checksum = hex::encode(Sha256::digest(edition));
    format!(
        "- storage_file: {{storage: local, url: 'https://example.com/{edition}/disc.iso', checksum: 'sha256:{checksum}', {more}}}"
    )
}

fn without_ssh(lab: Lab) -> Lab {
    lab.project.write("inventory/nodes.yml", "nodes: {}");
    lab
}

#[test]
fn a_new_checksum_replaces_a_download() {
    for lab in [Lab::new(SERVED), without_ssh(Lab::new(SERVED))] {
        lab.apply(&download("one", "")).success();
        lab.apply(&download("two", "force: false"))
            .exits(2)
            .says("checksum mismatch");
        assert_eq!(lab.apply(&download("two", "")).success().changed(), 1);
        assert_eq!(
            (content(&lab), stored(&lab, "pve1", "iso")),
            ("two".into(), vec!["disc.iso".into()])
        );
        assert_eq!(lab.run().success().changed(), 0);
    }
}

#[test]
fn a_plan_foresees_a_replacement_or_says_that_it_cannot() {
    let lab = Lab::new(SERVED);
    lab.apply(&download("one", "")).success();
    lab.settled();
    lab.play(&download("two", ""))
        .plan("")
        .success()
        .says("from https://example.com/two/disc.iso");
    without_ssh(lab).plan("").says("cannot be foreseen");
}

#[test]
fn a_rebuilt_file_of_the_same_size_is_uploaded() {
    for lab in [Lab::new(""), without_ssh(Lab::new(""))] {
        lab.play("- storage_file: {storage: local, src: disc.iso}");
        for (edition, changed) in [("one", 1), ("two", 1), ("two", 0)] {
            lab.project.write("files/disc.iso", edition);
            assert_eq!(
                (lab.run().success().changed(), content(&lab)),
                (changed, edition.into())
            );
        }
    }
}

#[test]
fn the_old_file_stays_when_its_successor_cannot_be_had() {
    let lab = Lab::new(SERVED);
    lab.apply(&download("one", "")).success();
    for more in ["", "force: true"] {
        lab.apply(&download("down", more)).exits(2).says("503");
        assert_eq!(
            (content(&lab), stored(&lab, "pve1", "iso").len()),
            ("one".into(), 1)
        );
    }
}

#[test]
fn a_rerun_finishes_a_replacement_that_broke_off() {
    let lab = Lab::new(SERVED);
    lab.apply(&download("one", "")).success();
    lab.inject("500=broken,method=POST,path=/download-url,nth=2")
        .apply(&download("two", ""))
        .exits(2)
        .says("a rerun finishes");
    assert!(stored(&lab, "pve1", "iso")[0].starts_with("pvbook-spare-"));
    lab.run().success();
    assert_eq!(
        (content(&lab), stored(&lab, "pve1", "iso").len()),
        ("two".into(), 1)
    );
}

#[test]
fn an_upload_overwrites_a_file_only_once_a_spare_copy_is_there() {
    let lab = Lab::new("");
    lab.project.write("files/disc.iso", "one");
    lab.apply("- storage_file: {storage: local, src: disc.iso}")
        .success();
    lab.project.write("files/disc.iso", "second");
    lab.inject("500=broken,method=POST,path=/upload,nth=2")
        .run()
        .exits(2)
        .says("a rerun finishes");
    let spare = stored(&lab, "pve1", "iso")
        .into_iter()
        .find(|name| name.starts_with("pvbook-spare-"))
        .unwrap();
    let spare = lab
        .sim
        .file_path("pve1", &format!("local:iso/{spare}"))
        .unwrap();
    assert_eq!(std::fs::read_to_string(spare).unwrap(), "second");
    assert_eq!(lab.run().success().changed(), 1);
    assert_eq!(
        (content(&lab), stored(&lab, "pve1", "iso").len()),
        ("second".into(), 1)
    );
}

#[test]
fn many_hosts_hash_and_replace_a_file_once() {
    let lab = without_ssh(Lab::new("").numbered(12));
    let hashes_and_uploads = || {
        (
            lab.sent("POST", "/download-url"),
            lab.sent("POST", "/upload"),
        )
    };
    lab.play("- storage_file: {storage: local, node: pve1, src: disc.iso}");
    for (edition, changed, sent) in [("one", 1, (0, 1)), ("one", 0, (1, 1)), ("two", 1, (2, 3))] {
        lab.project.write("files/disc.iso", edition);
        assert_eq!(
            (lab.run().success().changed(), hashes_and_uploads()),
            (changed, sent)
        );
    }
    lab.play("- storage_file: {storage: local, node: pve1, src: disc.iso, force: true}");
    assert_eq!(lab.run_with("--check").success().changed(), 1);
    assert_eq!(
        (lab.run().success().changed(), hashes_and_uploads()),
        (1, (2, 5))
    );
    assert_eq!(
        (content(&lab), stored(&lab, "pve1", "iso").len()),
        ("two".into(), 1)
    );
}

#[test]
fn a_plan_is_settled_for_a_file_that_is_never_replaced() {
    let lab = without_ssh(Lab::new(SERVED));
    lab.apply(&download("one", "force: false")).success();
    lab.plan("").success().never_says("undetermined");
}

#[test]
fn a_disc_is_not_overwritten_under_a_running_guest() {
    let files = "files: [{volid: 'local:iso/disc.iso', node: pve1, content: one}]";
    let lab =
        Lab::new(&(with_web1("ide0: 'local:iso/disc.iso,media=cdrom'", "running: true") + files));
    lab.project.write("files/disc.iso", "second");
    lab.refuses("- storage_file: {storage: local, src: disc.iso}")
        .says("while VM 101 (web1) runs");
}

#[test]
fn a_template_is_compared_with_how_the_task_would_build_it() {
    let lab = Lab::new("pools: {gold: {}}");
    let task = |more: &str| {
        let checksum = "ab".repeat(32);
        format!(
            "- vm_template: {{name: base, vmid: 500, url: 'https://example.com/x.qcow2', checksum: 'sha256:{checksum}', image_storage: local, {more}}}"
        )
    };
    lab.sim
        .api("PUT", "/storage/local", &[("content", "iso,import")])
        .unwrap();
    lab.apply(&task("storage: local-lvm, disk_size: 5G"))
        .success();
    for (more, says) in [
        ("storage: ceph", "its disk is on local-lvm"),
        ("storage: local-lvm, disk_size: 10G", "`disk_size` of 10G"),
        ("storage: local-lvm, efi: true", "`efi: false`"),
        ("storage: local-lvm, nodes: pve2", "not on node `pve2`"),
    ] {
        lab.refuses(&task(more)).says(says);
    }
    assert_eq!(
        lab.apply(&task("storage: local-lvm, pool: gold"))
            .success()
            .changed(),
        1
    );
    assert_eq!(lab.guest(500).pool.as_deref(), Some("gold"));
    lab.settled();
}
