//! The firewall's options and aliases.

use super::{as_planned, converge, has, lab, lacks};

#[test]
fn each_level_has_its_own_options() {
    let lab = lab("");
    let limit = [("log_ratelimit", "0,burst=9")];
    lab.sim
        .api("PUT", "/cluster/firewall/options", &limit)
        .unwrap();
    converge(
        &lab,
        "
        - firewall_options: {scope: cluster, policy_in: REJECT, log_ratelimit: {rate: 2/second}}
        - firewall_options: {scope: node, node: pve2, enabled: false, nf_conntrack_helpers: [ftp, sip]}
        - firewall_options: {scope: guest, enabled: true, dhcp: false, policy_out: DROP}
        - firewall_options: {scope: guest, name: proxy, ipfilter: true}
        ",
    );
    converge(&lab, "- firewall_options: {scope: guest, policy_out: ''}");
    has(
        &lab,
        &[
            (
                "firewall/options",
                "log_ratelimit=burst=9,enable=0,rate=2/second policy_in=REJECT",
            ),
            (
                "firewall/node/pve2/options",
                "enable=0 nf_conntrack_helpers=ftp,sip",
            ),
            ("firewall/guest/101/options", "dhcp=0 enable=1"),
            ("firewall/guest/200/options", "ipfilter=1"),
        ],
    );
}

#[test]
fn a_vnet_has_options_once_it_is_applied() {
    let lab = lab("");
    let options =
        "- firewall_options: {scope: vnet, vnet: front, enabled: true, policy_forward: DROP}";
    lab.apply("- sdn_zone: {name: lab, type: simple}\n- sdn_vnet: {name: front, zone: lab}")
        .success();
    lab.refuses(options).says("until it is applied");
    lab.apply(&format!("- sdn_apply: {{all_pending: true}}\n{options}"))
        .success();
    has(
        &lab,
        &[(
            "firewall/vnet/front/options",
            "enable=1 policy_forward=DROP",
        )],
    );
}

#[test]
fn an_alias_is_known_in_any_case_and_keeps_what_a_task_does_not_name() {
    let lab = lab("");
    let tasks = "
        - firewall_alias: {name: Gateway, cidr: 192.0.2.1/32, comment: The router}
        - firewall_alias: {name: gateway, cidr: 192.0.2.1}
        - firewall_alias: {name: GATEWAY, cidr: '2001:db8::1'}
        - firewall_alias: {scope: guest, name: gateway, cidr: 192.0.2.0/24}
        - firewall_rule: {scope: guest, comment: in, action: ACCEPT, source: dc/gateway}
    ";
    assert_eq!(as_planned(&lab, tasks), [true, false, true, true, true]);
    has(
        &lab,
        &[
            (
                "firewall/aliases/gateway",
                "cidr=2001:db8::1 comment=The router name=Gateway",
            ),
            (
                "firewall/guest/101/aliases/gateway",
                "cidr=192.0.2.0/24 name=gateway",
            ),
        ],
    );
    lab.refuses("- firewall_alias: {name: gateway, state: absent}")
        .says("is in use");
    converge(
        &lab,
        "- firewall_alias: {scope: guest, name: gateway, state: absent}",
    );
    lacks(&lab, &["firewall/guest/101/aliases"]);
}

/// The lease of the fleet `web` is an alias of the id 884808879.
#[test]
fn no_alias_task_reaches_the_lease() {
    let lab = lab("").hosts("web1: {pve_vmid: 101, pve_fleet: web}");
    let lease = "scope: guest, vmid: 884808879, name: pvbook-lease";
    lab.refuses(&format!("- firewall_alias: {{{lease}, cidr: 192.0.2.9}}"));
    let tasks = format!("- pve_pool: {{name: web}}\n- firewall_alias: {{{lease}, state: absent}}");
    assert_eq!(as_planned(&lab, &tasks), [true, false]);
    assert_eq!(lab.sent("POST", "/884808879/firewall/aliases"), 1);
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let lab = lab("pve_version: 8.1");
    for (task, message) in [
        (
            "options: {scope: cluster, dhcp: true}",
            "does not go with `scope: cluster`",
        ),
        (
            "options: {scope: cluster, policy_in: drop}",
            "one of ACCEPT",
        ),
        (
            "options: {scope: node, node: pve1, nftables: true}",
            "`nftables` needs PVE 8.2",
        ),
        ("options: {scope: vnet, vnet: front}", "needs PVE 8.3"),
        ("alias: {name: office}", "takes `cidr`"),
        (
            "alias: {name: office, cidr: example.com}",
            "takes an IP address",
        ),
    ] {
        lab.refuses(&format!("- pve_pool: {{name: first}}\n- firewall_{task}"))
            .says(message);
    }
}
