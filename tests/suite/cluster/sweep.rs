//! The fault sweep over the cluster's objects.

use crate::reliability::sweep::Scenario;

/// All cases would be over a thousand runs. This tries a fault on every write, and on one read in three.
const STRIDE: usize = 31;

const MAKING: &str = "
    - pve_pool: {name: web, comment: '{{ note | default(1) }}'}
    - pve_pool_member: {pool: web}
    - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: '{{ content | default(\"backup\") }}'}
    - ha_resource: {state: stopped, comment: '{{ note | default(1) }}'}
    - ha_rule: {name: home, resources: [web1], nodes: pve1, comment: '{{ note | default(1) }}'}
    - pve_user: {name: ada@pve, comment: '{{ note | default(1) }}'}
    - pve_token: {user: ada@pve, name: ci}
    - pve_acl: {path: /pool/web, roles: PVEVMUser, tokens: ada@pve!ci}
    - firewall_ipset: {name: office, entries: ['192.0.2.{{ note | default(1) }}']}
    - firewall_rule: {scope: cluster, comment: a, action: ACCEPT, source: +office}
    - firewall_rule: {scope: cluster, comment: b, action: DROP, proto: tcp, dport: '{{ note | default(1) }}'}
    - sdn_zone: {name: lab, type: simple}
    - sdn_vnet: {name: net1, zone: lab, alias: 'net {{ note | default(1) }}'}
    - sdn_apply:
    - backup_job: {name: nightly, schedule: daily, pool: web, storage: nas, comment: '{{ note | default(1) }}'}
";
const REMOVING: &str = "
    - backup_job: {name: nightly, state: absent}
    - sdn_vnet: {name: net1, state: absent}
    - sdn_apply:
    - firewall_rule: {scope: cluster, comment: a, state: absent}
    - firewall_ipset: {name: office, state: absent}
    - pve_token: {user: ada@pve, name: ci, state: absent}
    - ha_resource: {state: absent}
    - pve_storage: {name: nas, state: absent}
    - pve_pool_member: {pool: web, state: absent}
    - pve_pool: {name: web, state: absent}
";

const MAKE: Scenario = Scenario {
    cluster: super::GUESTS,
    hosts: "web1: {pve_vmid: 101}",
    setup: None,
    tasks: MAKING,
    variables: "",
};
const CHANGE: Scenario =
    Scenario { setup: Some(MAKING), variables: "note: 2, content: 'backup,iso'", ..MAKE };
const REMOVE: Scenario = Scenario { setup: Some(MAKING), tasks: REMOVING, ..MAKE };

/// One object on the shared planner, and those with planners of their own.
const SAMPLE: Scenario = Scenario {
    tasks: "
    - pve_pool: {name: web}
    - pve_pool_member: {pool: web}
    - pve_token: {user: root@pam, name: ci}
    - firewall_rule: {scope: cluster, comment: a, action: ACCEPT}
    - firewall_rule: {scope: cluster, comment: b, action: DROP}
    ",
    ..MAKE
};

#[test]
fn objects_survive_a_sample_of_faults() {
    SAMPLE.sweep("objects", 101);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_making_objects() {
    MAKE.sweep("objects made", STRIDE);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_changing_objects() {
    CHANGE.sweep("objects changed", STRIDE);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_removing_objects() {
    REMOVE.sweep("objects removed", STRIDE);
}
