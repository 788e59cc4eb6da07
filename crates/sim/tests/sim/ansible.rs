//! A client that we did not write: Ansible's `community.proxmox`, with proxmoxer.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::Pve;

const PLAYBOOK: &str = "
- hosts: localhost
  gather_facts: false
  module_defaults:
    group/community.proxmox.proxmox: '{{ api }}'
  tasks:
    - community.proxmox.proxmox_kvm: {node: pve1, clone: debian-12, newid: 100, name: web, full: true, storage: local-lvm, format: unspecified}
    - community.proxmox.proxmox_kvm: {node: pve1, vmid: 100, name: web, update: true, cores: 2, ciuser: me, tags: [b, a], ipconfig: {ipconfig0: ip=dhcp}}
    - community.proxmox.proxmox_disk: {vmid: 100, disk: scsi0, size: 10G, state: resized}
    - community.proxmox.proxmox_kvm: {node: pve1, vmid: 100, state: started}
    - community.proxmox.proxmox_vm_info: {vmid: 100, config: current, network: true}
      register: info
    - assert: {that: 'info.proxmox_vms[0].network[1].name == \"eth0\"'}
    - community.proxmox.proxmox_kvm: {node: pve1, vmid: 101, state: absent}
";

#[test]
#[ignore = "needs Ansible"]
fn community_proxmox_rolls_out_a_vm() {
    let pve = Pve::instant("guests: [{vmid: 101, name: old}]");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("site.yml"), PLAYBOOK).unwrap();
    let api = json!({
        "api_host": "127.0.0.1", "api_port": pve.url().rsplit(':').next(), "validate_certs": false,
        "api_user": "root@pam", "api_password": pve.password("root@pam"),
    });
    let variables = json!({ "api": api, "ansible_pipelining": true }).to_string();
    let output = Command::new("ansible-playbook")
        .args(["site.yml", "-e", &variables])
        .current_dir(directory.path())
        .env("ANSIBLE_HOME", directory.path())
        .env("LC_ALL", "C.UTF-8")
        .env("no_proxy", "127.0.0.1")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );

    let state = pve.state();
    assert_eq!(state.guests.keys().collect::<Vec<_>>(), [&100, &9000]);
    assert_eq!(state.disk(100, "scsi0").unwrap().size, 10 << 30);
    assert_eq!(state.guests[&100].config.get("tags"), Some("a;b"));
    assert!(
        state.guests[&100]
            .received()
            .unwrap()
            .user_data
            .contains("user: me\n")
    );
}
