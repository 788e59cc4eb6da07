//! `vm` under the fault sweep.

use crate::reliability::sweep::Scenario;

const TASK: &str = r#"
    - vm:
        template: debian-12
        storage: "{{ store | default(omit) }}"
        cores: "{{ cores | default(2) }}"
        disks:
          scsi0: {size: "{{ size | default('10G') }}"}
          scsi1: {size: 5G, storage: ceph}
        ipconfig0: ip=dhcp
        vendor_data: {packages: ["{{ package | default('git') }}"]}
        cloud_init: "{{ way | default(omit) }}"
        cloud_init_storage: local
        ha: "{{ ha | default(omit) }}"
        allow: [reboot]
        state: "{{ state | default(omit) }}"
"#;

/// One VM has snippets and is under HA. The other has an ISO and an automatic id, and is migrated to a local storage.
const MAKE: Scenario = Scenario {
    cluster: "",
    hosts: "a: {pve_vmid: 150, pve_node: pve2, ha: true}, b: {pve_node: pve3, store: local-lvm, way: iso}",
    setup: None,
    tasks: TASK,
    variables: "",
};
const CHANGE: Scenario = Scenario {
    setup: Some(TASK),
    variables: "cores: 4, size: 20G, package: vim",
    ..MAKE
};
const REMOVE: Scenario = Scenario {
    setup: Some(TASK),
    variables: "state: absent",
    ..MAKE
};

#[test]
fn making_a_vm_survives_a_sample_of_faults() {
    MAKE.sweep("vm", 151);
}

#[test]
fn changing_a_vm_survives_a_sample_of_faults() {
    CHANGE.sweep("vm change", 151);
}

#[test]
fn removing_a_vm_survives_a_sample_of_faults() {
    REMOVE.sweep("vm absent", 151);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_making_a_vm() {
    MAKE.sweep("vm", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_changing_a_vm() {
    CHANGE.sweep("vm change", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_removing_a_vm() {
    REMOVE.sweep("vm absent", 1);
}
