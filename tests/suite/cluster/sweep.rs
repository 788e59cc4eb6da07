//! The fault sweep over the cluster's objects.

use crate::reliability::sweep::Scenario;

/// One object on the shared planner, and those with planners of their own.
const SAMPLE: Scenario = Scenario {
    tasks: "
    - pve_pool: {name: web}
    - pve_pool_member: {pool: web}
    - pve_token: {user: root@pam, name: ci}
    - firewall_rule: {scope: cluster, comment: a, action: ACCEPT}
    - firewall_rule: {scope: cluster, comment: b, action: DROP}
    ",
    cluster: super::GUESTS,
    hosts: "web1: {pve_vmid: 101}",
    setup: None,
    variables: "",
};

#[test]
fn objects_survive_a_sample_of_faults() {
    SAMPLE.sweep("objects", 101);
}
