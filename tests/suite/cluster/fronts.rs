//! The `community.proxmox` modules for pools, HA and nodes, against the real collection.

use super::{GUESTS, converge, has, lab};
use crate::compat::differential::same_end_state;

#[test]
fn the_fronts_settle_where_the_collection_reports_a_change_every_time() {
    let lab = lab("pools: {old: {comment: theirs}}");
    converge(
        &lab,
        "
        - community.general.proxmox_pool: {name: old, comment: ours}
        - proxmox_pool_member: {poolid: old, member: db1}
        - proxmox_cluster_ha_resources: {name: 'vm:102', state: present}
        ",
    );
    has(&lab, &[("pools/old", "comment=theirs storages=")]);
    assert_eq!(lab.guest(102).pool.as_deref(), Some("old"));
    lab.refuses("- proxmox_cluster_ha_resources: {name: 'ct:102', state: absent}").says("is not VM 102");
}

#[test]
#[ignore = "needs Ansible"]
fn pools_and_rules_end_as_under_the_collection() {
    let both = same_end_state(
        &format!("{GUESTS}pools: {{old: {{}}}}"),
        "
        - {name: pool, community.proxmox.proxmox_pool: {poolid: web, comment: first}}
        - {name: again, community.proxmox.proxmox_pool: {poolid: web, comment: second}}
        - {name: gone, community.proxmox.proxmox_pool: {poolid: old, state: absent}}
        - {name: member, community.proxmox.proxmox_pool_member: {poolid: web, member: web1}}
        - {name: storage, community.proxmox.proxmox_pool_member: {poolid: web, member: ceph, type: storage}}
        - {name: outsider, community.proxmox.proxmox_pool_member: {poolid: web, member: 200, state: absent}}
        - {name: nodes, community.proxmox.proxmox_node_info: , register: found, failed_when: found.proxmox_nodes | length != 3}
        - community.proxmox.proxmox_cluster_ha_resources: {name: 'vm:101', state: present, hastate: stopped, comment: web}
        - community.proxmox.proxmox_cluster_ha_resources: {name: '102', state: present, max_restart: 3}
        - name: rule
          community.proxmox.proxmox_cluster_ha_rules:
            {name: home, state: present, type: node-affinity, resources: ['vm:101'], nodes: [pve1, 'pve2:2']}
        - name: forced
          community.proxmox.proxmox_cluster_ha_rules:
            {name: home, state: present, type: resource-affinity, resources: ['vm:102', 'vm:101'], affinity: negative, force: true}
        ",
    );
    for task in ["pool", "again", "gone", "member", "storage", "outsider"] {
        both.agree(task, &["/changed", "/msg", "/poolid"]);
    }
    both.agree("rule", &["/changed", "/rule/nodes", "/rule/strict"])
        .agree("forced", &["/rule/type", "/rule/resources"]);
}

#[test]
#[ignore = "needs Ansible"]
fn ha_groups_end_as_under_the_collection() {
    let both = same_end_state(
        &format!("{GUESTS}pve_version: 8.4"),
        "
        - {name: group, community.proxmox.proxmox_cluster_ha_groups: {name: front, state: present, nodes: [pve2, 'pve1:2']}}
        - {name: change, community.proxmox.proxmox_cluster_ha_groups: {name: front, state: present, nodes: [pve2], restricted: true}}
        - {name: join, community.proxmox.proxmox_cluster_ha_resources: {name: 'ct:200', state: present, hastate: ignored, group: front}}
        - {name: leave, community.proxmox.proxmox_cluster_ha_resources: {name: 'vm:101', state: absent}}
        ",
    );
    for task in ["group", "change", "join", "leave"] {
        both.agree(task, &["/changed"]);
    }
}
