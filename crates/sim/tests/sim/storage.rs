//! Files on storages.

use pvbook_sim::{Layout, Options};
use serde_json::json;

use crate::support::{Pve, Reply};

fn upload(pve: &Pve, fields: &[(&str, &str)], name: &str) -> Reply {
    let part = |header: String, text: &str| {
        format!("--B\r\nContent-Disposition: form-data; {header}\r\n\r\n{text}\r\n")
    };
    let mut body: String = fields
        .iter()
        .map(|(key, value)| part(format!("name=\"{key}\""), value))
        .collect();
    body += &(part(format!("name=\"filename\"; filename=\"{name}\""), "hello") + "--B--\r\n");
    let head = format!(
        "POST /api2/json/nodes/pve2/storage/local/upload HTTP/1.1\r\n{}",
        pve.login
    );
    pve.raw(&format!(
        "{head}Content-Type: multipart/form-data; boundary=B\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ))
    .unwrap()
}

#[test]
fn an_iso_can_be_uploaded_and_a_snippet_cannot() {
    for (_, pve) in Pve::each_version("") {
        upload(&pve, &[("content", "snippets")], "a.yml")
            .fails(400, "does not have a value in the enumeration");
        let (algorithm, sum) = (
            ("checksum-algorithm", "md5"),
            ("checksum", "5d41402abc4b2a76b9719d911017c592"),
        );
        upload(&pve, &[algorithm, sum, ("content", "iso")], "a.iso")
            .fails(400, "property is missing");
        let upid = upload(&pve, &[("content", "iso"), algorithm, sum], "my disk.iso").data();
        assert!(upid.as_str().unwrap().starts_with("UPID:pve1:"));
        pve.wait_idle();
        assert_eq!(
            std::fs::read(pve.file_path("pve2", "local:iso/my_disk.iso").unwrap()).unwrap(),
            b"hello"
        );
    }
}

#[test]
fn snippets_are_per_node_unless_the_storage_or_the_layout_shares_them() {
    for (layout, storage, seen_elsewhere) in [
        (Layout::PerNode, "local", false),
        (Layout::PerNode, "cephfs", true),
        (Layout::Shared, "local", true),
    ] {
        let pve = Pve::with(Options {
            layout,
            ..Pve::options("")
        });
        let path = pve.ok(&format!("GET /storage/{storage}"))["path"]
            .as_str()
            .unwrap()
            .to_owned();
        std::fs::write(
            format!(
                "{}{path}/snippets/a.yml",
                pve.node_root("pve1").unwrap().display()
            ),
            "abc",
        )
        .unwrap();
        let list = |node: &str| {
            pve.ok(&format!(
                "GET /nodes/{node}/storage/{storage}/content content=snippets"
            ))
        };
        assert_eq!(
            (&list("pve1")[0]["size"], &list("pve1")[0]["format"]),
            (&json!(3), &json!("snippet"))
        );
        assert_eq!(list("pve2") != json!([]), seen_elsewhere);
        pve.done(&format!(
            "DELETE /nodes/pve1/storage/{storage}/content/{storage}:snippets/a.yml"
        ));
        assert_eq!(list("pve1"), json!([]));
    }
}

#[test]
fn a_cloud_image_is_downloaded_and_imported_from_8_4() {
    for (version, pve) in
        Pve::each_version("downloads: {'https://example.com/gone': {error: 404 Not Found}}")
    {
        let download = |rest: &str| {
            format!(
                "POST /nodes/pve1/storage/local/download-url content=import filename=a.qcow2 url=https://example.com/{rest}"
            )
        };
        if version < "8.4" {
            assert_eq!(pve.send(&download("a.img")).status, 400);
            continue;
        }
        assert!(pve.task(&download("gone")).contains("404"));
        pve.done(&download("a.img checksum=ab checksum-algorithm=sha256"));
        pve.done(&download("a.img checksum=ab checksum-algorithm=sha256"));
        assert!(
            pve.task(&download("a.img checksum=cd checksum-algorithm=sha256"))
                .starts_with("checksum mismatch")
        );
        assert!(
            pve.task(&download("a.img"))
                .starts_with("refusing to override existing file")
        );
        pve.done("POST /nodes/pve1/qemu vmid=100 scsi0=ceph:0,import-from=local:import/a.qcow2");
        assert_eq!(
            pve.guest(100).config.get("scsi0"),
            Some("ceph:vm-100-disk-0,size=3G")
        );
    }
}
