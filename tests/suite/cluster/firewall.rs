//! Firewall rules, which PVE knows only by position; security groups; IP sets.

use super::{converge, has, lab, lacks, objects};
use crate::fleet::lab::Lab;

const RULES: &str = "/cluster/firewall/rules";

fn comments(lab: &Lab) -> Vec<String> {
    let rules = lab.sim.api("GET", RULES, &[]).unwrap();
    rules
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| rule["comment"].as_str().unwrap().to_owned())
        .collect()
}

fn add_by_hand(lab: &Lab, comment: &str) {
    lab.sim
        .api(
            "POST",
            RULES,
            &[
                ("type", "in"),
                ("action", "DROP"),
                ("enable", "1"),
                ("comment", comment),
            ],
        )
        .unwrap();
}

#[test]
fn rules_keep_the_order_of_the_play_around_other_peoples_rules() {
    let lab = lab("");
    add_by_hand(&lab, "theirs");
    converge(
        &lab,
        "
        - firewall_rule: {scope: cluster, comment: a, action: ACCEPT, proto: tcp, dport: [80, 443], source: 192.0.2.0/24}
        - firewall_rule: {scope: cluster, comment: b, action: ACCEPT, macro: SSH}
        - firewall_rule: {scope: cluster, comment: c, action: DROP, before: b}
        - firewall_rule: {scope: cluster, comment: d, action: DROP, after: theirs}
        - firewall_rule: {scope: cluster, comment: e, action: DROP, first: true}
        ",
    );
    assert_eq!(comments(&lab), ["e", "theirs", "d", "a", "c", "b"]);
    let creations = lab
        .sim
        .writes()
        .into_iter()
        .filter(|request| request.method == "POST");
    assert!(
        creations
            .into_iter()
            .all(|request| request.param("enable") == Some("0"))
    );
    converge(
        &lab,
        "
        - firewall_rule: {scope: cluster, comment: a, action: REJECT, proto: udp, after: b}
        - firewall_rule: {scope: cluster, comment: d, state: absent}
        ",
    );
    assert_eq!(comments(&lab), ["e", "theirs", "c", "b", "a"]);
    has(
        &lab,
        &[(
            "rules/cluster/4",
            "action=REJECT comment=a enable=1 proto=udp type=in",
        )],
    );
    add_by_hand(&lab, "a");
    lab.refuses("- firewall_rule: {scope: cluster, comment: a, state: absent}")
        .says("give each its own");
}

#[test]
fn a_removal_that_lands_late_takes_no_other_rule() {
    let lab = lab("");
    ["theirs", "ours"]
        .iter()
        .for_each(|comment| add_by_hand(&lab, comment));
    lab.inject("596-late=200,method=DELETE")
        .apply("- firewall_rule: {scope: cluster, comment: ours, state: absent}")
        .success();
    lab.sim.wait_idle();
    assert_eq!(
        (comments(&lab), lab.sent("DELETE", "/0") > 0),
        (vec!["theirs".to_owned()], true)
    );
}

#[test]
fn spare_drafts_are_cleared_away() {
    let lab = lab("");
    [
        "ours [pvbook draft]",
        "theirs",
        "ours [pvbook draft]",
        "ours [pvbook draft]",
    ]
    .iter()
    .for_each(|comment| add_by_hand(&lab, comment));
    converge(
        &lab,
        "- firewall_rule: {scope: cluster, comment: ours, action: ACCEPT}",
    );
    assert_eq!(comments(&lab), ["theirs", "ours"]);
}

#[test]
fn groups_and_sets_are_used_by_rules_of_every_scope() {
    let lab = lab("");
    converge(
        &lab,
        "
        - firewall_ipset: {name: office, entries: [192.0.2.9/24, 198.51.100.1/32, {cidr: 192.0.2.7, nomatch: true}]}
        - firewall_group: {name: web, comment: first}
        - firewall_rule: {scope: group, group: web, comment: office, action: ACCEPT, source: +office}
        - firewall_rule: {scope: guest, comment: web, type: group, action: web, iface: net0}
        - firewall_rule: {scope: guest, name: proxy, comment: out, type: out, action: DROP}
        - firewall_rule: {scope: node, node: pve2, comment: quiet, action: DROP, enabled: false}
        ",
    );
    assert_eq!(
        Vec::from_iter(objects(&lab, "rules/").into_keys()),
        ["group/web/0", "guest/101/0", "guest/200/0", "node/pve2/0"]
    );
    let entries = || Vec::from_iter(objects(&lab, "ipset/office/").into_values());
    assert_eq!(
        entries(),
        [
            "cidr=192.0.2.0/24",
            "cidr=192.0.2.7 nomatch=1",
            "cidr=198.51.100.1"
        ]
    );
    converge(
        &lab,
        "
        - firewall_ipset: {name: office, comment: new, entries: [{cidr: 192.0.2.7, comment: kiosk}, '2001:db8::/32']}
        - firewall_group: {name: web, comment: ''}
        ",
    );
    assert_eq!(
        entries(),
        ["cidr=192.0.2.7 comment=kiosk", "cidr=2001:db8::/32"]
    );
    has(
        &lab,
        &[
            ("firewall/groups/web", ""),
            ("firewall/ipset/office", "comment=new"),
        ],
    );
    lab.refuses("- firewall_group: {name: web, state: absent, force: true}")
        .says("still has rules");
    converge(
        &lab,
        "
        - firewall_rule: {scope: group, group: web, comment: office, state: absent}
        - firewall_rule: {scope: guest, comment: web, state: absent}
        - firewall_group: {name: web, state: absent}
        - firewall_ipset: {name: office, state: absent}
        ",
    );
    lacks(&lab, &["firewall/", "ipset/", "rules/group"]);
}

#[test]
fn a_set_never_lets_in_an_address_that_it_excludes_before_or_after() {
    let lab = lab("");
    let set = |net: &str| {
        format!(
            "- firewall_ipset: {{name: office, entries: [{net}.0/24, {{cidr: {net}.7, nomatch: true}}]}}"
        )
    };
    lab.apply(&set("192.0.2")).success();
    let (_, requests) = lab.recording(|| lab.apply(&set("198.51.100")).success());
    let writes = requests.iter().filter(|request| request.is_write());
    let exclusions = writes.map(|write| write.param("cidr").unwrap_or(&write.path).ends_with(".7"));
    assert_eq!(Vec::from_iter(exclusions), [true, false, false, true]);
}

#[test]
fn a_guest_has_sets_of_its_own_and_a_clone_inherits_its_firewall() {
    let lab = lab("");
    let filter = |guest: &str, rest: &str| {
        format!("- firewall_ipset: {{scope: guest, guest: {guest}, name: ipfilter-net0, {rest}}}\n")
    };
    let rule = |guest: &str| {
        format!(
            "- firewall_rule: {{scope: guest, name: {guest}, comment: own, action: DROP, dest: +ipfilter-net0}}\n"
        )
    };
    converge(
        &lab,
        &(filter("web1", "entries: [192.0.2.5]")
            + &rule("web1")
            + &filter("proxy", "comment: box")),
    );
    has(
        &lab,
        &[
            ("guest/101/ipset/ipfilter-net0/0", "cidr=192.0.2.5"),
            ("firewall/guest/200/ipset/ipfilter-net0", "comment=box"),
        ],
    );
    lacks(&lab, &["firewall/ipset", "ipset/"]);
    let clone = "- vm_clone: {template: 101, vmid: 103, name: copy, full: true}\n".to_owned();
    converge(
        &lab,
        &(clone
            + &rule("copy")
            + &filter("copy", "entries: [192.0.2.6]")
            + &filter("proxy", "state: absent")),
    );
    has(
        &lab,
        &[
            ("guest/101/ipset/ipfilter-net0/0", "cidr=192.0.2.5"),
            ("guest/103/ipset/ipfilter-net0/0", "cidr=192.0.2.6"),
        ],
    );
    lacks(&lab, &["firewall/guest/200"]);
    assert_eq!(lab.sent("POST", "/103/firewall/rules"), 0);
    lab.refuses("- firewall_ipset: {name: office, vmid: 101}")
        .says("`scope: guest`");
}

#[test]
fn a_rule_stays_off_and_logged_and_an_entry_keeps_its_comment_unless_the_task_says_otherwise() {
    let lab = lab("");
    let tasks = |rule: &str, entry: &str| {
        format!(
            "- firewall_rule: {{scope: cluster, comment: a, {rule}}}\n- firewall_ipset: {{name: office, entries: [{entry}]}}"
        )
    };
    lab.apply(&tasks(
        "action: DROP, enabled: false, log: info",
        "{cidr: 192.0.2.7, comment: kiosk}",
    ))
    .success();
    converge(
        &lab,
        &tasks("action: REJECT", "{cidr: 192.0.2.7, nomatch: true}"),
    );
    has(
        &lab,
        &[
            (
                "rules/cluster/0",
                "action=REJECT comment=a enable=0 log=info type=in",
            ),
            ("ipset/office/0", "cidr=192.0.2.7 comment=kiosk nomatch=1"),
        ],
    );
}
