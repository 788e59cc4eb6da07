//! Sizes, key files and snippets as people write and save them, on their way to the cluster.

use crate::fleet::lab::{KEY_A, Lab, with_web1};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn a_size_means_the_same_however_its_unit_is_written() {
    let lab = Lab::new("guests: [{vmid: 101, name: web1}, {vmid: 102, type: lxc, name: box}]");
    let tasks = |slot: usize, size: &str| {
        format!(
            "- vm_config: {{memory: '{size}', balloon: '{size}', scsi{slot}: 'ceph:{size}'}}\n\
             - ct_config: {{vmid: 102, name: box, swap: '{size}', mp{slot}: 'ceph:{size},mp=/m{slot}'}}\n"
        )
    };
    let all: String = ["4g", "4GB", "4GiB", " 4 G "]
        .iter()
        .zip(1..)
        .map(|(size, slot)| tasks(slot, size))
        .collect();
    lab.apply(&all).success();
    for (vmid, key) in [(101, "memory"), (101, "balloon"), (102, "swap")] {
        assert_eq!(lab.value(vmid, key), "4096", "{key}");
    }
    for (vmid, key) in
        (1..=4).flat_map(|slot| [(101, format!("scsi{slot}")), (102, format!("mp{slot}"))])
    {
        assert!(lab.value(vmid, &key).contains("size=4G"), "{key}");
    }
    lab.settled();
    lab.refuses("- vm_config: {memory: '{{ \"1,5G\" }}'}")
        .says("or a size such as 4G");
    lab.refuses("- vm_config: {balloon: '{{ \"512K\" }}'}")
        .says("or a size such as 1G");
}

#[test]
fn a_key_file_that_cannot_be_used_says_why() {
    let lab = Lab::new(&with_web1("", ""));
    let putty = "---- BEGIN SSH2 PUBLIC KEY ----\nAAAAC3Nz\n---- END SSH2 PUBLIC KEY ----\n";
    let latin1 = [KEY_A.as_bytes(), b" jos\xe9"].concat();
    for (bytes, cause) in [(latin1, "not UTF-8"), (putty.into(), "ssh-keygen -i")] {
        lab.project.write_bytes("key.pub", &bytes);
        lab.refuses("- vm_config: {sshkeys: \"{{ lookup('file', 'key.pub') }}\"}")
            .says(cause);
    }
}

#[test]
fn a_key_file_in_utf16_gives_its_key() {
    let lab = Lab::new(&with_web1("", ""));
    lab.project.write_bytes("key.pub", &utf16(KEY_A));
    lab.apply("- vm_config: {sshkeys: \"{{ lookup('file', 'key.pub') }}\"}")
        .success();
    lab.play(&format!("- vm_config: {{sshkeys: '{KEY_A}'}}"));
    assert_eq!(lab.run().success().changed(), 0);
}

#[test]
fn a_snippet_arrives_as_cloud_init_reads_it_or_with_a_warning() {
    let lab = Lab::new(&with_web1("", ""));
    lab.play("- snippet_upload: {storage: local, filename: v.yml, src: v.yml}");
    let clean = "#cloud-config\n# José\npackages: [nginx]\n";
    lab.project.write("v.yml", &clean.replace('\n', "\r"));
    lab.run().success();
    let arrived = lab.sim.file_path("pve1", "local:snippets/v.yml").unwrap();
    assert_eq!(std::fs::read_to_string(arrived).unwrap(), clean);
    lab.project
        .write("v.yml", &format!("```yaml\n{clean}```\n"));
    lab.run()
        .success()
        .says("lacks the first line `#cloud-config`");
}
