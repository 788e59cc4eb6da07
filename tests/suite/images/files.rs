use sha2::{Digest, Sha256};

use super::{per_node, stored};
use crate::fleet::lab::Lab;

const URL: &str = "https://images.example.com/a%20b.tar.zst";
const SERVED: &str = "downloads: {'https://images.example.com/a%20b.tar.zst': {content: rootfs}}";

fn content(lab: &Lab, node: &str, volid: &str) -> Vec<u8> {
    std::fs::read(lab.sim.file_path(node, volid).unwrap()).unwrap()
}

fn checksum(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// No script reaches the files of a node that has its own, so a rerun has PVE hash each of the three.
#[track_caller]
fn only_hashes(lab: &Lab) {
    let (ran, requests) = lab.recording(|| lab.run().success());
    let writes: Vec<_> = requests
        .iter()
        .filter(|request| request.is_write())
        .collect();
    assert!(
        writes.iter().all(|write| write.path.ends_with("/download-url") && write.param("checksum").is_some())
    );
    assert_eq!(ran.changed(), 0);
    assert!(writes.len() >= 3, "{writes:#?}");
}

#[test]
fn hosts_share_one_upload_for_each_node_and_a_changed_file_replaces_it() {
    let lab = per_node("").numbered(5);
    let bytes: Vec<u8> = (0..700_000_u32).map(|n| (n % 251) as u8).collect();
    lab.project.write_bytes("files/my disc.iso", &bytes);
    lab.play(&format!(
        "- storage_file: {{storage: local, src: my disc.iso, checksum: '{}'}}",
        checksum(&bytes)
    ));
    lab.plan("").success().says("local:iso/my_disc.iso on pve3");
    assert_eq!(lab.run().success().changed(), 3);
    assert_eq!(
        (
            lab.sent("POST", "/upload"),
            content(&lab, "pve2", "local:iso/my_disc.iso")
        ),
        (3, bytes)
    );
    only_hashes(&lab);

    lab.project.write_bytes("files/my disc.iso", b"second");
    lab.run().exits(2).says("checksum mismatch");
    lab.play("- storage_file: {storage: local, src: my disc.iso, force: false}")
        .settled();
    lab.apply("- storage_file: {storage: local, src: my disc.iso}")
        .success();
    assert_eq!(content(&lab, "pve3", "local:iso/my_disc.iso"), b"second");
    lab.project.write_bytes("files/my disc.iso", b"SECOND");
    lab.apply("- storage_file: {storage: local, src: my disc.iso, force: true}")
        .success();
    assert_eq!(content(&lab, "pve3", "local:iso/my_disc.iso"), b"SECOND");
}

#[test]
fn a_url_is_fetched_once_verified_on_request_and_removed() {
    let lab = per_node(SERVED);
    let task = |more: &str| {
        format!(
            "- storage_file: {{storage: local, url: '{URL}', checksum: '{}', {more}}}",
            checksum(b"rootfs")
        )
    };
    let ran = lab.apply(&task("all_nodes: true")).success();
    assert_eq!(ran.tasks()[0].result["volid"], "local:vztmpl/a_b.tar.zst");
    assert_eq!(content(&lab, "pve3", "local:vztmpl/a_b.tar.zst"), b"rootfs");
    only_hashes(&lab);
    assert_eq!(lab.apply(&task("verify: true")).success().changed(), 0);

    std::fs::write(
        lab.sim
            .file_path("pve1", "local:vztmpl/a_b.tar.zst")
            .unwrap(),
        "spoilt",
    )
    .unwrap();
    lab.run()
        .exits(2)
        .says("checksum mismatch")
        .says("force: true");
    lab.apply(&task("force: true")).success();
    assert_eq!(content(&lab, "pve1", "local:vztmpl/a_b.tar.zst"), b"rootfs");

    lab.apply("- storage_file: {storage: local, filename: a_b.tar.zst, state: absent}")
        .success();
    assert_eq!(
        [
            stored(&lab, "pve1", "vztmpl").len(),
            stored(&lab, "pve2", "vztmpl").len()
        ],
        [0, 1]
    );
    lab.settled();
}

#[test]
fn a_wrong_download_leaves_no_file_and_shows_no_password() {
    let lab =
        Lab::new("downloads: {'https://me:hunter2-pw@images.example.com/x.iso': {content: other}}");
    let task = format!(
        "- storage_file: {{storage: local, url: 'https://me:hunter2-pw@images.example.com/x.iso', checksum: '{}'}}",
        checksum(b"disc")
    );
    lab.play(&task)
        .run_with("-vvv -D")
        .exits(2)
        .says("checksum mismatch")
        .never_says("hunter2-pw");
    assert_eq!(stored(&lab, "pve1", "iso"), [""; 0]);
}

#[test]
fn what_pve_would_refuse_is_refused_before_any_write() {
    let lab = Lab::new("pve_version: 8.3").hosts("a: {}");
    for (arguments, says) in [
        (
            "storage: local, url: 'https://example.com/x.iso'",
            "all_nodes",
        ),
        (
            "storage: local, node: pve1, url: 'https://example.com/x.qcow2'",
            "from 8.4",
        ),
        (
            "storage: cephfs, url: 'https://example.com/x.tar.gz'",
            "pvesm set cephfs --content iso,snippets,vztmpl",
        ),
        (
            "storage: cephfs, url: 'https://example.com/x.exe'",
            ".iso, .img",
        ),
        ("storage: cephfs, url: 'ftp://example.com/x.iso'", "http://"),
        (
            "storage: cephfs, url: 'https://example.com/x.iso', checksum: 'sha256:abc'",
            "64 digits",
        ),
        (
            "storage: cephfs, filename: ../x.iso, state: absent",
            "file name",
        ),
    ] {
        lab.refuses(&format!("- storage_file: {{{arguments}}}"))
            .says(says);
    }
}

#[test]
fn a_signed_url_is_not_shown_by_a_failed_download() {
    let url = "https://images.example.com/x.iso?expires=1&signature=CANARY42";
    let lab = Lab::new(&format!("downloads: {{'{url}': {{content: other}}}}"));
    lab.play(&format!(
        "- storage_file: {{storage: local, url: '{url}', checksum: '{}'}}",
        checksum(b"disc")
    ));
    lab.run_with("-vvv -D")
        .exits(2)
        .says("checksum mismatch")
        .never_says("CANARY42");
}

#[test]
fn a_late_removal_does_not_take_the_file_that_replaces_it() {
    let lab = Lab::new(SERVED).hosts("a: {pve_node: pve1, pve_retry_timeout: 9}");
    lab.apply(&format!(
        "- storage_file: {{storage: local, url: '{URL}', force: true}}"
    ))
    .success();
    lab.inject("596-late=300,method=DELETE").run().success();
    lab.sim.wait_idle();
    assert_eq!(stored(&lab, "pve1", "vztmpl"), ["a_b.tar.zst"]);
}

#[test]
fn a_compressed_iso_is_unpacked_by_the_node() {
    let task = |url: &str, more: &str| {
        format!(
            "- storage_file: {{storage: local, url: 'https://images.example.com/{url}', {more}}}"
        )
    };
    let lab = Lab::new("");
    for (url, more, name) in [
        ("a.iso.bz2", "", "a.iso"),
        ("b.qcow2.xz", "filename: b.img", "b.img"),
    ] {
        lab.apply(&task(url, more)).success();
        assert!(
            content(&lab, "pve1", &format!("local:iso/{name}")).starts_with(b"QFI"),
            "{name}"
        );
        lab.settled();
    }
    lab.refuses(&task("c.raw.gz", "filename: c.raw"))
        .says("only as `iso` content");
    lab.refuses(&task(
        "a.iso.bz2",
        &format!("verify: true, checksum: '{}'", checksum(b"")),
    ))
    .says("compressed");
    Lab::new("pve_version: 8.2")
        .refuses(&task("a.iso.bz2", ""))
        .says("from 8.3");
}

#[test]
#[ignore = "needs script"]
fn a_terminal_shows_how_far_an_upload_is() {
    let lab = Lab::new("durations: {allocate: 300}");
    lab.project.write_bytes("files/disc.iso", &[7; 700_000]);
    lab.play("- storage_file: {storage: local, src: disc.iso}");
    let run = format!(
        "stty cols 120 rows 40; {} run site.yml -i inventory",
        env!("CARGO_BIN_EXE_pvbook")
    );
    let on_terminal = lab
        .project
        .program("script", "-qe /dev/null -c")
        .arg(run)
        .env("TERM", "xterm");
    on_terminal
        .run()
        .success()
        .says("upload local:iso/disc.iso on pve1")
        .says("100%");
}

#[test]
fn a_task_for_every_node_names_each_node_that_it_leaves_out() {
    let lab = per_node(
        "{nodes: [{name: pve1}, {name: pve2}, {name: pve3, online: false}, {name: pve4}, {name: pve5}], templates: [], \
          storages: [{name: local, content: [iso, snippets, images, import], inactive_on: [pve2], nodes: [pve1, pve2, pve3, pve4]}]}",
    )
    .hosts("a: {}");
    for task in [
        "storage_file: {storage: local, all_nodes: true, url: 'https://example.com/x.iso'}",
        &format!(
            "vm_template: {{name: base, storage: local, url: 'https://example.com/x.qcow2', checksum: '{}'}}",
            checksum(b"")
        ),
        "snippet_upload: {storage: local, all_nodes: true, filename: a.yml, content: '#cloud-config'}",
    ] {
        let ran = lab.play(&format!("- {task}")).plan("").success();
        ran.says("storage `local` is not active on node pve2")
            .says("node pve3 is offline")
            .never_says("pve5");
    }
}
