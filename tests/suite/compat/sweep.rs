//! The fronts under the fault sweep.

use crate::reliability::sweep::Scenario;

const VM: Scenario = Scenario {
    cluster: "",
    hosts: "control: {ansible_connection: local}",
    setup: None,
    tasks: super::vms::ROLLOUT,
    variables: "",
};
const CONTAINER: Scenario = Scenario { tasks: super::containers::ROLLOUT, ..VM };

#[test]
fn a_vm_rollout_survives_a_sample_of_faults() {
    VM.sweep("proxmox_kvm", 301);
}

#[test]
fn a_container_rollout_survives_a_sample_of_faults() {
    CONTAINER.sweep("proxmox", 301);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_vm_rollout() {
    VM.sweep("proxmox_kvm", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_container_rollout() {
    CONTAINER.sweep("proxmox", 1);
}
