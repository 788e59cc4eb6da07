//! Plans of `community.proxmox`'s modules, in which a task depends on an earlier one.

use super::situations::{WITH_DB, bench, check, play};

#[test]
fn exclusive_members_include_a_guest_that_an_earlier_task_adds() {
    let playbook = play(&[
        "proxmox_pool: {poolid: web}",
        "proxmox_pool_member: {poolid: web, member: db}",
        "proxmox_pool_member: {poolid: web, members: [{storage: ceph}], exclusive: true}",
        "proxmox_pool_member: {poolid: web, member: 120, state: absent}",
    ]);
    check(&bench(WITH_DB), &playbook, "changed changed changed ok");
}

#[test]
fn info_by_name_is_undetermined_only_if_that_guest_would_change() {
    let playbook = play(&[
        "proxmox_kvm: {node: pve1, name: other}",
        "proxmox_vm_info: {name: db}",
        "proxmox_kvm: {name: db, state: started}",
        "proxmox_vm_info: {name: db}",
    ]);
    check(
        &bench(WITH_DB),
        &playbook,
        "changed ok changed undetermined",
    );
}

#[test]
fn a_task_that_cannot_be_planned_leaves_unrelated_tasks_determined() {
    let playbook = play(&[
        "{command: echo note, register: note, delegate_to: localhost}",
        "proxmox_pool: {poolid: web, comment: '{{ note.stdout }}'}",
        "proxmox_kvm: {node: pve1, vmid: 130, description: '{{ note.stdout }}'}",
        "proxmox_kvm: {name: db, state: started}",
        "proxmox_kvm: {vmid: 130, state: started}",
    ]);
    let statuses = "undetermined undetermined undetermined changed undetermined";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_container_that_is_made_and_then_replaced_stays_in_its_pool() {
    let bench = bench("{pools: {web: {}}, files: [{volid: 'local:vztmpl/a.tar.zst', content: a}]}");
    let container = "vmid: 200, node: pve1, hostname: box, ostemplate: 'local:vztmpl/a.tar.zst', disk: 'ceph:2'";
    let playbook = play(&[
        &format!("proxmox: {{{container}, pool: web}}"),
        &format!("proxmox: {{{container}, force: true}}"),
        "proxmox_pool_member: {poolid: web, member: 200}",
    ]);
    check(&bench, &playbook, "changed changed ok");
}
