//! Dense playbooks that must leave the same cluster under the real collection and under pvbook.

use super::differential::{Both, same_end_state, same_end_state_in};
use crate::fleet::lab::KEY_A;
use crate::support::Project;

/// Every task has the same status under both, but for those that only the collection calls changed.
#[track_caller]
fn same_statuses(both: &Both, idle: &[&str]) {
    let (theirs, ours) = (both.ansible.tasks(), both.pvbook.tasks());
    assert_eq!(theirs.len(), ours.len());
    for (index, (theirs, ours)) in theirs.iter().zip(&ours).enumerate() {
        let expected = if idle.contains(&ours.name.as_str()) {
            ("changed", "ok")
        } else {
            (&*ours.status, &*ours.status)
        };
        assert_eq!(
            (&*theirs.status, &*ours.status),
            expected,
            "task {index}: {}\n{}",
            theirs.result,
            ours.result
        );
    }
}

#[test]
#[ignore = "needs Ansible"]
fn vms_are_made_updated_powered_and_removed_alike() {
    let cluster = "
        pools: {lab: {}}
        guests:
          - {vmid: 300, name: old, running: true, config: {scsi0: 'ceph:1'}}
          - {vmid: 301, name: live, running: true, config: {cores: 1, tablet: 0, scsi0: 'ceph:1'}, pending: {cores: 2}}
    ";
    let tasks = r#"
        - name: create
          community.proxmox.proxmox_kvm:
            node: pve2
            name: scratch
            pool: lab
            description: made from nothing
            agent: "yes"
            bios: ovmf
            boot: order=scsi0
            cores: 2
            cpu: host
            memory: 1024
            numa_enabled: true
            onboot: true
            ostype: l26
            scsihw: virtio-scsi-single
            efidisk0: {storage: local-lvm, format: raw, efitype: 4m, pre_enrolled_keys: false}
            tpmstate0: {storage: local-lvm}
            scsi: {scsi0: "local-lvm:4,discard=on"}
            ide: {ide2: "local-lvm:cloudinit"}
            net: {net0: "virtio=02:00:00:00:00:01,bridge=vmbr0,tag=9"}
            serial: {serial0: socket}
            ipconfig: {ipconfig0: "ip=192.0.2.5/24,gw=192.0.2.1,ip6=auto"}
            nameservers: [192.0.2.53, 192.0.2.54]
            searchdomains: example.com
            tags: [b, a]
        - name: clone
          community.general.proxmox_kvm: {node: pve1, clone: debian-12, newid: 150, name: web, storage: local-lvm}
        - proxmox_kvm: {node: pve1, clone: any, vmid: 9000, newid: 151, name: linked, full: false, target: pve3}
        - name: update
          proxmox_kvm: &update
            node: pve1
            vmid: 150
            name: web1
            update: true
            memory: 4096
            ciuser: me
            cipassword: first-login
            sshkeys: KEY
            ipconfig: {ipconfig0: ip=dhcp}
        - {name: update again, proxmox_kvm: *update}
        - proxmox_kvm: {node: pve2, name: scratch, update: true, agent: "enabled=1,fstrim_cloned_disks=1", ipconfig: {ipconfig0: ip=dhcp}}
        - {name: start, proxmox_kvm: {name: web1, state: started}}
        - {name: current, proxmox_kvm: {vmid: 150, state: current}}
        - {name: info, proxmox_vm_info: {name: scratch, config: current}}
        - proxmox_kvm: {node: pve1, vmid: 301, revert: cores}
        - proxmox_kvm: {node: pve1, vmid: 301, delete: tablet}
        - proxmox_kvm: {node: pve2, vmid: 301, migrate: true}
        - proxmox_kvm: {vmid: 301, state: stopped, force: true}
        - proxmox_kvm: {vmid: 301, state: template}
        - {name: nameless, proxmox_kvm: {node: pve3, vmid: 160, memory: 256}}
        - proxmox_kvm: {vmid: 300, state: absent}
        - {name: remove, proxmox_kvm: {vmid: 300, state: absent, force: true}}
    "#;
    let both = same_end_state(cluster, &tasks.replace("KEY", KEY_A));
    same_statuses(&both, &["update again"]);
    let fields = [
        "vmid",
        "name",
        "node",
        "status",
        "template",
        "type",
        "pool",
        "maxmem",
        "config/cores",
        "config/net0",
    ];
    let fields = fields.map(|field| format!("/proxmox_vms/0/{field}"));
    both.agree("create", &["/vmid", "/mac", "/devices", "/msg"])
        .agree("clone", &["/vmid"])
        .agree("nameless", &["/vmid"])
        .agree("update", &["/vmid", "/msg"])
        .agree("start", &["/vmid", "/status", "/msg"])
        .agree("current", &["/status"])
        .agree("info", &fields.each_ref().map(String::as_str))
        .agree("remove", &["/vmid", "/msg"]);
}

#[test]
#[ignore = "needs Ansible"]
fn disks_nics_and_snapshots_end_alike() {
    let cluster = "
        files: [{volid: 'local:iso/tools.iso', content: tools}]
        guests:
          - vmid: 101
            name: web
            config: {scsi0: 'ceph:8', scsi2: 'ceph:1', scsi3: 'ceph:1', scsi4: 'ceph:1', scsi5: 'ceph:3', net0: 'virtio,bridge=vmbr0', net2: e1000}
          - {vmid: 102, name: db, running: true, config: {scsi0: 'ceph:8'}, snapshots: [first]}
    ";
    let tasks = r#"
        - {name: add, proxmox_disk: {name: web, disk: scsi1, storage: local-lvm, size: 5, cache: writeback, backup: false}}
        - proxmox_disk: {vmid: 101, disk: scsi0, ssd: true, discard: "on", mbps: 12.5}
        - {name: grow, proxmox_disk: {vmid: 101, disk: scsi0, size: +2G, state: resized}}
        - proxmox_disk: {vmid: 101, disk: scsi1, state: moved, target_storage: ceph}
        - proxmox_disk: {vmid: 101, disk: scsi2, state: detached}
        - proxmox_disk: {vmid: 101, disk: scsi3, state: absent}
        - proxmox_disk: {vmid: 101, disk: scsi4, storage: local-lvm, size: 2, create: forced}
        - proxmox_disk: {vmid: 101, disk: scsi5, state: moved, target_vmid: 102, target_disk: scsi1}
        - proxmox_disk: {vmid: 101, disk: ide0, iso_image: "local:iso/tools.iso", media: cdrom}
        - {name: nic, proxmox_nic: {name: web, interface: net1, bridge: vmbr0, trunks: [5, 6], firewall: true}}
        - proxmox_nic: {vmid: 101, interface: net0, bridge: vmbr0, model: e1000, tag: 3}
        - proxmox_nic: {vmid: 101, interface: net2, state: absent}
        - {name: snap, proxmox_snap: {hostname: db, snapname: second, description: before the upgrade, retention: 1}}
        - proxmox_snap: {vmid: 102, snapname: second, state: rollback}
        - proxmox_snap: {vmid: 102, snapname: first, state: absent}
    "#;
    let both = same_end_state(cluster, tasks);
    same_statuses(&both, &[]);
    for task in ["add", "grow", "nic"] {
        both.agree(task, &["/vmid", "/msg"]);
    }
    both.agree("snap", &["/msg"]);
}

#[test]
#[ignore = "needs Ansible"]
fn containers_and_their_images_end_alike() {
    let cluster = "
        files: [{volid: 'local:iso/old.iso', content: old}]
        users: {root@pam: {password: roots-own}}
        downloads: {'https://images.example.com/new.iso': {content: new}}
        guests: [{vmid: 300, type: lxc, name: old}, {vmid: 301, type: lxc, name: gold, config: {rootfs: 'ceph:2'}}]
    ";
    let tasks = r#"
        - {name: appliance, proxmox_template: {node: pve1, template: debian-12-standard_12.7-1_amd64.tar.zst}}
        - {name: upload, proxmox_template: {node: pve1, src: own.tar.gz}}
        - proxmox_template: {node: pve1, content_type: iso, url: "https://images.example.com/new.iso"}
        - proxmox_template: {node: pve1, content_type: iso, template: old.iso, state: absent}
        - name: create
          community.general.proxmox:
            vmid: 200
            node: pve1
            hostname: proxy
            ostemplate: local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst
            disk_volume: {storage: local-lvm, size: 4}
            mount_volumes: [{id: mp0, storage: ceph, size: 1, mountpoint: /srv}]
            netif: {net0: "name=eth0,bridge=vmbr0,ip=dhcp,tag=4,hwaddr=02:00:00:00:00:02"}
            password: first-login
            pubkey: "KEY\n"
            cores: 2
            memory: 256
            onboot: true
            features: [nesting=1]
            tags: [edge]
            description: the proxy
        - proxmox:
            node: pve1
            hostname: proxy
            memory: 1024
            netif: {net0: "name=eth0,bridge=vmbr0,ip=192.0.2.8/24,hwaddr=02:00:00:00:00:02"}
            delete: [onboot]
        - proxmox: {node: pve1, hostname: proxy, netif: {net0: "name=eth0,bridge=vmbr0"}, update: true}
        - {name: start, proxmox: {vmid: 200, state: started}}
        - proxmox_snap: {hostname: proxy, unbind: true, api_password: roots-own}
        - proxmox: {vmid: 301, state: template}
        - proxmox: {vmid: 201, node: pve1, hostname: copy, clone: 301, clone_type: full, storage: local-lvm}
        - proxmox: {vmid: 300, state: absent}
    "#;
    let project = || Project::new().with("own.tar.gz", "an image");
    let both = same_end_state_in(&project, cluster, &tasks.replace("KEY", KEY_A));
    same_statuses(&both, &[]);
    both.agree("appliance", &["/msg"])
        .agree("upload", &["/msg"])
        .agree("create", &["/vmid"])
        .agree("start", &["/vmid", "/msg"]);
}
