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
    lab.refuses("- proxmox_cluster_ha_resources: {name: 'ct:102', state: absent}")
        .says("is not VM 102");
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
            {name: home, state: present, type: node-affinity, resources: ['vm:101'], nodes: [pve1, 'pve2:2'], strict: true}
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

#[test]
fn a_list_of_members_joins_a_pool_and_can_be_all_that_it_has() {
    let lab = lab("pools: {web: {}, old: {}}");
    let members = |rest: &str| format!("- proxmox_pool_member: {{poolid: web, {rest}}}\n");
    converge(
        &lab,
        &members("members: [{vm: 101}, {vm: proxy}, {storage: ceph}]"),
    );
    lab.apply("- proxmox_pool_member: {poolid: old, member: 102}")
        .success();
    let only = "members: [{vm: db1}, {vm: 200}, {storage: local}], exclusive: true";
    lab.refuses(&members(only)).says("is in pool old");
    converge(&lab, &members(&format!("{only}, allow_move: true")));
    assert_eq!(
        [101, 102, 200].map(|vmid| lab.guest(vmid).pool.is_some()),
        [false, true, true]
    );
    let listed = serde_json::json!([{"vm": "102"}, {"vm": "200"}, {"storage": "local"}]);
    assert_eq!(lab.settled().tasks()[0].result["members"], listed);
    converge(
        &lab,
        &members("members: [{vm: 102}, {storage: local}], state: absent"),
    );
    has(&lab, &[("pools/web", "comment= storages=")]);
}

#[test]
fn a_rule_is_replaced_only_by_one_that_can_be_made() {
    let lab = lab("");
    lab.apply("- ha_resource:\n- ha_rule: {name: home, resources: [web1], nodes: pve1}")
        .success();
    let rule = "- proxmox_cluster_ha_rules: {name: home, state: present, force: true, resources: ['vm:101'";
    lab.refuses(&format!(
        "{rule}, 'vm:102'], type: resource-affinity, affinity: negative}}"
    ))
    .says("not under HA");
    lab.play(&format!(
        "{rule}], type: node-affinity, nodes: [pve1], affinity: negative}}"
    ))
    .settled()
    .says("`affinity`");
}
