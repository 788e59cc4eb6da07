//! The fault sweep over a container's life.

use crate::reliability::sweep::Scenario;

const CLUSTER: &str = "
files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]
templates: [{vmid: 900, type: lxc, name: base, config: {rootfs: 'ceph:2', unprivileged: 1, net0: 'name=eth0,bridge=vmbr0'}}]";

/// One is created; the other is cloned under an automatic id and migrated to a local storage.
const ROLLOUT: &str = r#"
    - ct_create: {ostemplate: "local:vztmpl/debian.tar.zst", storage: ceph, password: sweep-password, net0: bridge=vmbr0}
      when: inventory_hostname == 'a'
    - ct_clone: {template: base, storage: local-lvm}
      when: inventory_hostname == 'b'
    - ct_resize: {size: "{{ size | default('10G') }}"}
    - ct_config:
        net0: {ip: dhcp, tag: "{{ vlan | default(10) }}"}
        mp0: ceph:5,mp=/data
        nameserver: "192.0.2.{{ vlan | default(10) }}"
    - ct_power: {state: started}
    - ct_power: {state: rebooted, only_if_needed: true}
    - ct_wait:
"#;

const MAKE: Scenario = Scenario {
    cluster: CLUSTER,
    hosts: "a: {pve_vmid: 150, pve_node: pve2}, b: {pve_node: pve3}",
    setup: None,
    tasks: ROLLOUT,
    variables: "",
};
const CHANGE: Scenario = Scenario { setup: Some(ROLLOUT), variables: "size: 20G, vlan: 20", ..MAKE };
const DESTROY: Scenario = Scenario { setup: Some(ROLLOUT), tasks: "- ct_destroy: {stop: true}", ..MAKE };

/// The samples take one container each.
const CREATED: &str = "a: {pve_vmid: 150, pve_node: pve2}";

#[test]
fn a_rollout_survives_a_sample_of_faults() {
    Scenario { hosts: CREATED, ..MAKE }.sweep("container rollout", 101);
}

#[test]
fn a_clone_survives_a_sample_of_faults() {
    let tasks = "- ct_clone: {template: base, storage: local-lvm}";
    Scenario { hosts: "b: {pve_node: pve3}", tasks, ..MAKE }.sweep("container clone", 101);
}

#[test]
fn a_change_to_running_containers_survives_a_sample_of_faults() {
    Scenario { hosts: CREATED, ..CHANGE }.sweep("container change", 101);
}

#[test]
fn a_destroy_survives_a_sample_of_faults() {
    Scenario { hosts: CREATED, ..DESTROY }.sweep("container destroy", 41);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_rollout() {
    MAKE.sweep("container rollout", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_change() {
    CHANGE.sweep("container change", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_destroy() {
    DESTROY.sweep("container destroy", 1);
}
