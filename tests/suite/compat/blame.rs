//! An error points at the collection's argument, although a native module found it under another name.

use crate::fleet::lab::{Lab, with_web1};

const IMAGE: &str = "files: [{volid: 'local:vztmpl/a.tar.zst', content: a}]";

/// The host's own `pve_vmid` and `pve_node` play no part, so no error may point at them.
fn lab() -> Lab {
    Lab::new(&(with_web1("", "") + IMAGE))
        .hosts("control: {pve_vmid: 777, pve_node: pve3, ansible_connection: local}")
}

/// Runs a task that fails, and checks that the error points at the place where `value` is written.
#[track_caller]
fn points_at(lab: &Lab, task: &str, value: &str) {
    lab.play(&format!("- {task}"));
    let site = lab.project.read("site.yml");
    let (number, line) = site.lines().enumerate().last().unwrap();
    let column = line.rfind(value).unwrap() + 1;
    lab.without_writes(|| lab.command("run", "").run())
        .says(&format!("--> site.yml:{}:{column}", number + 1));
}

#[test]
fn a_vm_task_blames_its_own_arguments() {
    let lab = lab();
    for (arguments, value) in [
        ("name: new, clone: nothing", "nothing"),
        ("name: new, clone: any, vmid: 999", "999"),
        ("name: new, clone: debian-12, newid: 101", "101"),
        ("name: new, clone: debian-12, target: pve9", "pve9"),
        ("name: new, clone: debian-12, snapname: never", "never"),
        ("name: new, clone: debian-12, format: qed", "qed"),
        ("name: new, net: {net0: 'virtio,bridge=vmbr9'}", "vmbr9"),
        ("name: new, storage: tape, scsi: {scsi0: 4}", "tape"),
    ] {
        let task = format!("proxmox_kvm: {{node: pve1, {arguments}}}");
        points_at(&lab, &task, value);
    }
    let migration = "proxmox_kvm: {vmid: 101, migrate: true, node: pve9}";
    points_at(&lab, migration, "pve9");
}

#[test]
fn a_container_task_blames_its_own_arguments() {
    let lab = lab();
    let create = "node: pve1, hostname: box, ostemplate: 'local:vztmpl/a.tar.zst'";
    for (arguments, value) in [
        ("disk: 'tape:4'", "tape"),
        ("disk: 4, storage: tape", "tape"),
        ("disk: 'ceph:4', pubkey: nonsense", "nonsense"),
        ("disk: 'ceph:4', netif: {net0: 'bridge=vmbr9'}", "vmbr9"),
    ] {
        points_at(&lab, &format!("proxmox: {{{create}, {arguments}}}"), value);
    }
    points_at(
        &lab,
        "proxmox: {node: pve1, hostname: box, storage: ceph, clone: 999}",
        "999",
    );
    points_at(
        &lab,
        "proxmox: {hostname: nobody, state: started}",
        "nobody",
    );
}

#[test]
fn the_other_modules_blame_their_own_arguments() {
    let lab = lab();
    for (task, value) in [
        (
            "proxmox_nic: {vmid: 101, interface: net1, bridge: vmbr9}",
            "vmbr9",
        ),
        (
            "proxmox_nic: {vmid: 101, interface: net0, mac: nonsense}",
            "nonsense",
        ),
        (
            "proxmox_disk: {vmid: 101, disk: scsi1, size: 1, storage: tape}",
            "tape",
        ),
        (
            "proxmox_disk: {vmid: 101, disk: scsi0, state: moved, target_storage: tape}",
            "tape",
        ),
        (
            "proxmox_disk: {vmid: 101, disk: scsi0, state: moved, target_vmid: 999}",
            "999",
        ),
        ("proxmox_snap: {hostname: nobody}", "nobody"),
        ("proxmox_snap: {vmid: 101, snapname: 1st}", "1st"),
        ("proxmox_pool: {poolid: no+pool}", "no+pool"),
        (
            "proxmox_pool_member: {poolid: nowhere, member: 101}",
            "nowhere",
        ),
        (
            "proxmox_cluster_ha_resources: {name: 999, state: present}",
            "999",
        ),
    ] {
        points_at(&lab, task, value);
    }
}
