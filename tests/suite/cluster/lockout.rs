//! The guard against a firewall change that closes a node's API or SSH. The nodes are in 192.0.2.0/24.

use super::{converge, has, lab};
use crate::fleet::lab::Lab;

const ENABLE: &str = "- firewall_options: {scope: cluster, enabled: true}";

fn administered_from(addresses: &str) -> Lab {
    lab("").hosts(&format!("web1: {{pve_admin_addresses: [{addresses}]}}"))
}

#[test]
fn the_firewall_goes_on_only_once_both_ports_are_open() {
    let lab = administered_from("198.51.100.7");
    let rule = |matches: &str| {
        format!(
            "- firewall_rule: {{scope: cluster, comment: in, action: ACCEPT, {matches}}}\n{ENABLE}"
        )
    };
    lab.refuses(ENABLE)
        .says("would lock 198.51.100.7 out of the API of node pve1 (port 8006), by the cluster's input policy");
    lab.refuses("- pve_resource: {path: /cluster/firewall/options, fields: {enable: 1}}")
        .says("would lock");
    for (matches, closed) in [
        ("proto: tcp, dport: '8000:8100'", "SSH"),
        ("macro: SSH", "the API"),
        ("proto: udp", "the API"),
        ("source: 198.51.100.8-198.51.100.20", "the API"),
        ("enabled: false", "the API"),
        ("iface: vmbr9", "the API"),
        ("dest: 192.0.2.11", "the API of node pve2"),
    ] {
        lab.refuses(&rule(matches))
            .says(&format!("out of {closed}"));
    }
    converge(
        &lab,
        &rule("proto: tcp, dport: [ssh, 8006], iface: vmbr0, source: 198.51.100.0/24"),
    );
    has(&lab, &[("firewall/options", "enable=1")]);
}

#[test]
fn no_module_takes_the_last_way_in() {
    let lab = administered_from("198.51.100.7");
    converge(
        &lab,
        &format!(
            "- firewall_alias: {{name: office, cidr: 198.51.100.0/24}}\n\
             - firewall_ipset: {{name: staff, entries: [office]}}\n\
             - firewall_group: {{name: admin}}\n\
             - firewall_rule: {{scope: group, group: admin, comment: staff, action: ACCEPT, source: +staff}}\n\
             - firewall_rule: {{scope: cluster, comment: admin, type: group, action: admin}}\n{ENABLE}"
        ),
    );
    for (task, cause) in [
        (
            "alias: {name: office, cidr: 203.0.113.0/24}",
            "input policy",
        ),
        (
            "ipset: {name: staff, entries: [office, {cidr: 198.51.100.7, nomatch: true}]}",
            "input policy",
        ),
        (
            "ipset: {name: blacklist, entries: [198.51.100.0/25]}",
            "`blacklist`",
        ),
        (
            "rule: {scope: group, group: admin, comment: staff, state: absent}",
            "input policy",
        ),
        (
            "rule: {scope: node, node: pve3, comment: quiet, action: DROP, macro: SSH}",
            "rule \"quiet\" of node pve3",
        ),
        (
            "alias: {name: local_network, cidr: 203.0.113.0/24}",
            "lock node pve1",
        ),
    ] {
        lab.play(&format!("- firewall_{task}"));
        lab.without_writes(|| lab.command("run", "").run())
            .says(cause);
    }
    converge(
        &lab,
        "
        - firewall_ipset: {name: management, entries: [198.51.100.7]}
        - firewall_rule: {scope: cluster, comment: admin, state: absent}
        - firewall_rule: {scope: cluster, comment: noise, action: DROP, source: 203.0.113.0/24}
        ",
    );
}

#[test]
fn through_a_tunnel_only_what_cannot_close_a_port_passes() {
    let lab = lab("");
    lab.refuses(ENABLE)
        .says("may lock this machine")
        .says("pve_admin_addresses");
    converge(
        &lab,
        &format!("{ENABLE}\n  vars: {{pve_admin_addresses: []}}"),
    );
    converge(
        &lab,
        "
        - firewall_ipset: {name: management, entries: [198.51.100.7]}
        - firewall_rule: {scope: cluster, comment: vpn, action: ACCEPT, source: 203.0.113.0/24}
        - firewall_rule: {scope: cluster, comment: mail, action: DROP, proto: tcp, dport: 25, first: true}
        - firewall_alias: {name: printer, cidr: 192.0.2.9}
        ",
    );
    lab.refuses("- firewall_ipset: {name: management, entries: []}")
        .says("may lock");
    converge(&lab, "- firewall_options: {scope: cluster, enabled: false}");
}

#[test]
fn the_nodes_own_network_is_let_in_unless_a_node_cannot_be_asked() {
    let lab = administered_from("192.0.2.200");
    lab.sim.node_down("pve3").unwrap();
    lab.refuses(ENABLE)
        .says("cannot be read while it is offline");
    lab.sim.node_up("pve3").unwrap();
    converge(&lab, ENABLE);
}

#[test]
fn an_alias_may_not_wake_a_rule_that_shuts_the_door() {
    let lab = administered_from("192.0.2.200");
    lab.apply(
        "- firewall_alias: {name: guests, cidr: 203.0.113.0/24}\n\
         - firewall_rule: {scope: cluster, comment: keep out, action: DROP, source: guests}\n\
         - firewall_alias: {name: guests, state: absent, force: true}",
    )
    .success();
    lab.apply(ENABLE).success();
    lab.refuses("- firewall_alias: {name: guests, cidr: 192.0.2.128/25}")
        .says("would lock 192.0.2.200")
        .says("keep out");
    converge(
        &lab,
        "- firewall_alias: {name: guests, cidr: 203.0.113.0/24}",
    );
}

#[test]
fn a_write_whose_outcome_is_unclear_is_refused() {
    let lab = administered_from("198.51.100.7");
    converge(
        &lab,
        &format!(
            "- firewall_alias: {{name: office, cidr: 203.0.113.0/24}}\n\
             - firewall_ipset: {{name: management, entries: [198.51.100.0/24]}}\n\
             - firewall_rule: {{scope: cluster, comment: in, action: ACCEPT, source: +management}}\n{ENABLE}"
        ),
    );
    lab.refuses("- firewall_rule: {scope: cluster, comment: all, action: DROP, proto: ip, source: 198.51.100.7, first: true}")
        .says("may lock 198.51.100.7");
    for arguments in [
        "path: /cluster/firewall/rules, key: comment, id: all, fields: {pos: 9, type: in, action: DROP, enable: 1}",
        "path: /cluster/firewall/aliases, key: name, id: office, fields: {rename: local_network}",
    ] {
        lab.refuses(&format!("- pve_resource: {{{arguments}}}"))
            .says("cannot tell whether this would lock anybody out");
    }
    lab.refuses("- pve_resource: {path: /cluster/firewall/ipset/management/198.51.100.0/24, fields: {nomatch: 1}}")
        .says("cannot tell whether this would lock anybody out");
}

#[test]
fn two_hosts_do_not_each_take_one_of_the_last_two_ways_in() {
    let admin = "pve_admin_addresses: [198.51.100.7]";
    let lab = lab("").hosts(&format!(
        "cluster: {{{admin}, place: {{scope: cluster}}}}, node: {{{admin}, place: {{scope: node, node: pve1}}}}"
    ));
    lab.apply(&format!(
        "- firewall_rule: {{scope: cluster, comment: in, action: ACCEPT}}\n\
         - firewall_rule: {{scope: node, node: pve1, comment: in, action: ACCEPT}}\n\
         - firewall_rule: {{scope: node, node: pve2, comment: in, action: ACCEPT}}\n\
         - firewall_rule: {{scope: node, node: pve3, comment: in, action: ACCEPT}}\n{ENABLE}"
    ))
    .success();
    // The condition keeps the preflight check from seeing both removals.
    let before = lab.sim.requests().len();
    lab.apply(
        "- {command: 'true', delegate_to: localhost, register: done}\n\
         - firewall_rule: {scope: '{{ place.scope }}', node: '{{ place.node | default(omit) }}', comment: in, state: absent}\n  \
           when: done.rc == 0",
    )
    .says("would lock");
    let requests = lab.sim.requests();
    let removals = requests[before..]
        .iter()
        .filter(|request| request.method == "DELETE");
    assert_eq!(removals.count(), 1);
}
