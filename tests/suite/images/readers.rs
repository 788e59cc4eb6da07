//! Other people's programs read what pvbook makes and ships.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::stored;
use crate::fleet::lab::{Lab, with_web1};

fn run(program: &str, arguments: &[&str], file: &Path) -> Output {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let output = Command::new(program)
        .env("PATH", path)
        .args(arguments)
        .arg(file)
        .output();
    output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
}

fn printed(program: &str, arguments: &[&str], file: &Path) -> String {
    let output = run(program, arguments, file);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn seeded(arguments: &str) -> (Lab, PathBuf) {
    let lab = Lab::new(&with_web1("ipconfig0: 'ip=dhcp'", ""));
    lab.apply(&format!("- cloudinit_iso: {{storage: local, {arguments}}}"))
        .success();
    let iso = lab
        .sim
        .file_path(
            "pve1",
            &format!("local:iso/{}", stored(&lab, "pve1", "iso")[0]),
        )
        .unwrap();
    (lab, iso)
}

#[test]
#[ignore = "needs isoinfo and blkid"]
fn blkid_and_isoinfo_read_the_image() {
    let (_lab, iso) =
        seeded(r##"user_data: "#cloud-config\n# {{ 'é' * 150000 }}\n", vendor_data: ''"##);
    let found = printed("blkid", &["-p", "-o", "export"], &iso);
    assert!(
        found.contains("LABEL=CIDATA\n") && found.contains("TYPE=iso9660\n"),
        "{found}"
    );
    for extension in ["-R", "-J"] {
        let listing = printed("isoinfo", &[extension, "-f", "-i"], &iso);
        let mut names: Vec<_> = listing.lines().collect();
        names.sort_unstable();
        assert_eq!(
            names,
            [
                "/meta-data",
                "/network-config",
                "/user-data",
                "/vendor-data"
            ]
        );
        let file = |name| printed("isoinfo", &[extension, "-x", name, "-i"], &iso);
        assert!(file("/user-data") == format!("#cloud-config\n# {}\n", "é".repeat(150_000)));
        assert!(file("/meta-data").contains(r#""instance-id": "pvbook-101-"#));
        assert!(file("/network-config").contains("dhcp4") && file("/vendor-data").is_empty());
    }
}

/// `cloud-init schema --config-file` only reads that file: it looks for no data source.
#[test]
#[ignore = "needs cloud-init and isoinfo"]
fn cloud_init_accepts_the_example_snippets_and_a_map() {
    let check = |file: &Path| run("cloud-init", &["schema", "--config-file"], file);
    let (lab, iso) =
        seeded("user_data: {packages: [git], ssh_pwauth: false, runcmd: [[echo, 'yes']]}");
    lab.project.write(
        "user-data",
        &printed("isoinfo", &["-R", "-x", "/user-data", "-i"], &iso),
    );
    let examples =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("playbooks/files")).unwrap();
    let mut files: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yml"));
    assert!(files.len() >= 2);
    for file in files.into_iter().chain([lab.project.path("user-data")]) {
        let output = check(&file);
        assert!(output.status.success(), "{}: {output:?}", file.display());
    }
    lab.project.write("wrong", "#cloud-config\nruncmd: 3\n");
    assert!(!check(&lab.project.path("wrong")).status.success());
}
