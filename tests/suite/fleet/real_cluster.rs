//! The VM modules against a real cluster. The test fails at once unless `PVBOOK_TEST_VMIDS` gives ids to work in.
//!
//! `docs/testing.md` lists the variables.

use std::env::var;

use crate::support::{Project, Ran};

const SITE: &str = r#"
    - hosts: fleet
      strategy: graph
      gather_facts: false
      tasks:
        - name: snippet
          snippet_upload: { storage: "{{ snippets }}", filename: pvbook-test.yml, src: vendor.yml }
        - name: clone
          vm_clone:
            template: "{{ template }}"
            full: "{{ full }}"
            cores: "{{ cores | default(2) }}"
            memory: 512
            tags: [Test, pvbook]
            description: "Made by pvbook's tests.\n\nSafe to delete. "
            net0: { firewall: true }
        - { name: resize, disk_resize: { disk: scsi0, size: "{{ size | default('40G') }}" } }
        - name: config
          vm_config:
            ciuser: tester
            cipassword: "p@ss w0rd&=+;"
            sshkeys:
              - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl a+b@example.com
            ipconfig0: { ip: dhcp }
            cicustom: { vendor: "{{ snippets }}:snippets/pvbook-test.yml" }
        - { name: regen, cloudinit_regen: }
        - { name: start, vm_power: { state: started } }
        - { name: wait, vm_wait: }
        - { name: reboot, vm_power: { state: rebooted, only_if_needed: true }, when: reboot is defined }
        - { name: info, vm_info: }
"#;

const VENDOR: &str =
    "#cloud-config\npackages: [qemu-guest-agent]\nruncmd: [systemctl start qemu-guest-agent]\n";

struct Fleet {
    project: Project,
    flags: String,
}

impl Fleet {
    fn run(&self, command: &str, rest: &str) -> Ran {
        self.project
            .json(&format!("{command} {} {rest}", self.flags))
    }
}

/// Removes the VMs also when an assertion fails. `vm_destroy` takes only guests of the test's own names.
impl Drop for Fleet {
    fn drop(&mut self) {
        self.run("exec vm_destroy stop=true", "-l fleet");
    }
}

#[test]
#[ignore = "needs a real cluster and PVBOOK_TEST_VMIDS"]
fn a_fleet_is_made_changed_and_removed() {
    let range =
        var("PVBOOK_TEST_VMIDS").expect("PVBOOK_TEST_VMIDS gives the ids that the test may use");
    let (first, last) = range
        .split_once('-')
        .expect("PVBOOK_TEST_VMIDS is FIRST-LAST");
    let (first, last): (u32, u32) = (first.parse().unwrap(), last.parse().unwrap());
    assert!(first < last, "the test needs two ids");
    let setting = |name, default: &str| var(name).unwrap_or_else(|_| default.to_owned());
    let inventory = serde_json::json!({ "fleet": {
        "vars": {
            "template": setting("PVBOOK_TEST_TEMPLATE", "debian-12"),
            "snippets": setting("PVBOOK_TEST_SNIPPETS", "local"),
            "pve_node": setting("PVBOOK_TEST_NODE", "pve1"),
        },
        "hosts": {
            "pvbook-test-a": { "pve_vmid": first, "full": false },
            "pvbook-test-b": { "pve_vmid": first + 1, "full": true },
        },
    }});
    let mut project = Project::new()
        .with("site.yml", SITE)
        .with("vendor.yml", VENDOR)
        .with("hosts.json", &inventory.to_string());
    for (name, value) in
        std::env::vars().filter(|(name, _)| name.starts_with("PVE_") || name == "SSH_AUTH_SOCK")
    {
        project = project.with_env(&name, value);
    }
    let nodes = var("PVBOOK_TEST_INVENTORY")
        .map(|path| format!("-i '{path}'"))
        .unwrap_or_default();
    let fleet = Fleet {
        project,
        flags: format!("-i hosts.json {nodes}"),
    };
    let hosts = ["pvbook-test-a", "pvbook-test-b"];

    fleet.run("plan site.yml", "--exit-code").exits(3);
    let made = fleet.run("run site.yml", "").success();
    for host in hosts {
        let info = made.task(host, "info").result;
        assert_eq!(info["status"], "running");
        assert_eq!(
            (&info["config"]["cores"], &info["config"]["memory"]),
            (&2.into(), &512.into())
        );
        assert_eq!(info["disks"]["scsi0"]["size"], "40G");
        assert!(made.task(host, "wait").result["address"].is_string());
    }
    assert_eq!(fleet.run("run site.yml", "").success().changed(), 0);
    fleet.run("plan site.yml", "--exit-code").success();
    fleet
        .run("run site.yml", "-e size=20G")
        .exits(2)
        .says("cannot shrink");

    fleet
        .project
        .write("vendor.yml", &format!("{VENDOR}final_message: edited\n"));
    let edited = fleet.run("run site.yml", "-e cores=1").success();
    let again = fleet.run("run site.yml", "-e cores=1").success();
    assert_eq!(again.changed(), 0);
    let rebooted = fleet
        .run("run site.yml", "-e cores=1 -e reboot=yes")
        .success();
    for host in hosts {
        assert_eq!(edited.task(host, "regen").status, "changed");
        assert_eq!(
            again.task(host, "info").result["pending"],
            serde_json::json!(["cores", "cloud-init"])
        );
        assert_eq!(rebooted.task(host, "reboot").status, "changed");
        assert_eq!(rebooted.task(host, "info").result["reboot_needed"], false);
    }

    assert_eq!(
        fleet
            .run("exec vm_destroy stop=true", "-l fleet")
            .success()
            .changed(),
        2
    );
    let gone = fleet.run("exec vm_info", "-l fleet").success();
    assert!(
        gone.tasks()
            .iter()
            .all(|task| task.result["exists"] == false)
    );
}
