//! Plans in which a task depends on what an earlier one does to SDN or to a firewall.

use super::situations::{WITH_DB, bench, check, last_result, play};

const INSIDE: &str = "sdn_zone: {name: inside, type: simple}";
const SQL: &str = "sdn_vnet: {name: sql, zone: inside}";
const APPLY: &str = "sdn_apply:";

#[test]
fn a_removed_vnet_is_a_bridge_until_the_next_apply() {
    let playbook = play(&[
        INSIDE,
        SQL,
        "vm_nic: {nic: net0, bridge: sql}",
        APPLY,
        "sdn_vnet: {name: sql, state: absent}",
        "vm_nic: {nic: net1, bridge: sql}",
        APPLY,
        "vm_nic: {nic: net2, bridge: sql}",
    ]);
    let statuses = "changed changed failed changed changed changed changed failed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_zone_that_leaves_a_node_takes_its_vnets_along() {
    let playbook = play(&[
        INSIDE,
        SQL,
        APPLY,
        "sdn_zone: {name: inside, nodes: [pve2]}",
        APPLY,
        "vm_nic: {nic: net0, bridge: sql}",
    ]);
    let statuses = "changed changed changed changed changed failed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn staged_changes_that_cancel_out_leave_nothing_to_apply() {
    let playbook = play(&[
        INSIDE,
        SQL,
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24, dhcp_ranges: [192.0.2.10-192.0.2.20]}",
        APPLY,
        "pve_resource: {path: /cluster/sdn/zones, key: zone, id: spare, create_only: {type: simple}}",
        "sdn_zone: {name: spare, state: absent}",
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24, gateway: 192.0.2.1}",
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24, gateway: ''}",
        APPLY,
    ]);
    let statuses = format!("{}ok", "changed ".repeat(8));
    let trial = check(&bench(WITH_DB), &playbook, &statuses);
    assert_eq!(last_result(&trial)["zones"]["pve2"]["inside"], "available");
}

#[test]
fn a_vnet_that_its_zone_or_its_subnets_rule_out_fails_in_the_plan() {
    let playbook = play(&[
        INSIDE,
        "sdn_zone: {name: lab, type: vlan, bridge: vmbr0}",
        "sdn_vnet: {name: sql, zone: inside, tag: 20}",
        "sdn_vnet: {name: sql, zone: lab}",
        "sdn_vnet: {name: sql, zone: lab, tag: 20}",
        "sdn_vnet: {name: web, zone: lab, tag: 20}",
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24}",
        "sdn_vnet: {name: sql, vlanaware: true}",
        "sdn_vnet: {name: sql, zone: inside}",
        "sdn_vnet: {name: web, zone: lab, tag: 30, vlanaware: true}",
        "sdn_subnet: {vnet: web, cidr: 198.51.100.0/24}",
    ]);
    let statuses =
        "changed changed failed failed changed failed changed failed failed changed failed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn two_vnets_of_one_zone_cannot_have_the_same_subnet() {
    let playbook = play(&[
        INSIDE,
        SQL,
        "sdn_vnet: {name: web, zone: inside}",
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24}",
        "sdn_subnet: {vnet: web, cidr: 192.0.2.0/24}",
        "sdn_subnet: {vnet: sql, cidr: 192.0.2.0/24, state: absent}",
        "sdn_subnet: {vnet: web, cidr: 192.0.2.0/24}",
    ]);
    let statuses = "changed changed changed changed failed changed changed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn an_alias_or_an_ip_set_can_be_named_only_once_it_exists() {
    let rule = "firewall_rule: {scope: guest, comment: staff, action: ACCEPT, source: +staff, dest: gateway}";
    let set = "firewall_ipset: {name: staff, entries: [gateway]}";
    let alias = "pve_resource: {path: /cluster/firewall/aliases, key: name, id: gateway, fields: {cidr: 192.0.2.1}}";
    let playbook = play(&[rule, set, alias, rule, set, rule]);
    let statuses = "failed failed changed failed changed changed";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn a_clone_has_its_source_s_firewall_as_it_was_when_it_was_cloned() {
    let rule = |guest: &str, comment: &str| {
        format!("firewall_rule: {{scope: guest, {guest}, comment: {comment}, action: DROP}}")
    };
    let (db, copy, second) = (
        "name: db, vmid: 120",
        "name: copy, vmid: 121",
        "name: second, vmid: 122",
    );
    let playbook = play(&[
        &rule(db, "early"),
        "firewall_ipset: {scope: guest, name: staff, entries: [192.0.2.7]}",
        "vm_clone: {template: 120, name: copy, vmid: 121, node: pve1}",
        &rule(db, "late"),
        &rule(copy, "early"),
        &rule(copy, "late"),
        "vm_clone: {template: 121, name: second, vmid: 122, node: pve1}",
        &rule(second, "late"),
        "firewall_ipset: {scope: guest, guest: second, vmid: 122, name: staff, entries: [192.0.2.7]}",
    ]);
    let statuses = "changed changed changed changed ok changed changed ok ok";
    check(&bench(WITH_DB), &playbook, statuses);
}

#[test]
fn reports_give_up_only_what_earlier_tasks_would_change() {
    let playbook = play(&[
        "disk_resize: {disk: scsi0, size: 16G}",
        "vm_power: {state: started}",
        "node_info: {details: true}",
        "task_info:",
        "task_info: {failed: true}",
        "storage_info: {name: ceph, node: pve1}",
    ]);
    let statuses = "changed changed ok undetermined ok ok";
    let storage = &last_result(&check(&bench(WITH_DB), &playbook, statuses))["storages"][0];
    assert_eq!(storage["used"], "(undetermined)");
    assert!(storage["total"].is_number());
}
