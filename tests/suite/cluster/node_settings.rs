//! A node's DNS, time zone and `/etc/hosts`.

use super::{as_planned, converge, has, lab, objects};

#[test]
fn dns_is_replaced_only_by_a_task_that_names_all_of_it() {
    let lab = lab("");
    lab.refuses("- node_dns: {node: pve2, servers: [192.0.2.54]}")
        .says("search");
    lab.refuses("- node_dns: {node: pve2, search: example.org}")
        .says("servers");
    let tasks = "
        - node_dns: {node: pve2, search: example.com, servers: [192.0.2.53, 192.0.2.54, '2001:db8::53']}
        - node_dns: {node: pve2, search: example.com, servers: [192.0.2.54, 192.0.2.53]}
        - node_dns: {node: pve2, search: example.org, servers: [192.0.2.54, 192.0.2.53]}
        - node_dns: {node: pve2, search: example.org, servers: [192.0.2.54, 192.0.2.53]}
        - node_timezone: {node: pve2, timezone: Europe/Vienna}
        - node_timezone: {node: pve1, timezone: UTC}
    ";
    assert_eq!(
        as_planned(&lab, tasks),
        [true, true, true, false, true, false]
    );
    has(
        &lab,
        &[
            (
                "resolv.conf/pve2",
                "dns1=192.0.2.54 dns2=192.0.2.53 search=example.org",
            ),
            ("timezone/pve2", "timezone=Europe/Vienna"),
        ],
    );
}

#[test]
fn many_hosts_each_get_their_line_and_the_others_stay() {
    let lab = lab("").numbered(3);
    let own = "node: pve1, address: '192.0.2.{{ pve_vmid }}'";
    converge(
        &lab,
        &format!("- node_hosts: {{{own}, names: ['{{{{ inventory_hostname }}}}']}}"),
    );
    // Any of the hosts may be the one that writes, so the plan need not name the same one.
    lab.apply(
        "
        - node_hosts: {node: pve1, address: 192.0.2.102, state: absent}
        - node_hosts: {node: pve1, address: 192.0.2.103, names: [db.example.com, db]}
        ",
    )
    .success();
    lab.settled();
    let file = &objects(&lab, "hosts/")["pve1"];
    let mut lines: Vec<_> = file.lines().skip(1).collect();
    lines.sort_unstable();
    let expected = [
        "",
        "# For IPv6",
        "192.0.2.101 vm1",
        "192.0.2.103 db.example.com db",
        "192.0.2.11 pve1.example.com pve1",
        "::1 ip6-localhost ip6-loopback",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn what_would_harm_a_node_stops_the_play_before_its_first_write() {
    let lab = lab("");
    for (task, message) in [
        (
            "hosts: {node: pve1, address: 192.0.2.11, state: absent}",
            "where the name pve1 leads",
        ),
        (
            "hosts: {node: pve1, address: 192.0.2.11, names: pve1.example.com}",
            "where the name pve1 leads",
        ),
        (
            "hosts: {node: pve1, address: 127.0.0.1, names: [localhost, pve1]}",
            "where the name pve1 leads",
        ),
        (
            "hosts: {node: pve1, address: 127.0.0.1, names: app}",
            "where the name localhost leads",
        ),
        (
            "hosts: {node: pve1, address: 192.0.2.50, names: localhost}",
            "where the name localhost leads",
        ),
        (
            "dns: {node: pve1, search: example.com, servers: []}",
            "one to three",
        ),
        (
            "dns: {node: pve9, search: example.com, servers: [192.0.2.53]}",
            "no node `pve9`",
        ),
        (
            "timezone: {node: pve1, timezone: europe/vienna}",
            "takes a name such as",
        ),
    ] {
        lab.refuses(&format!("- pve_pool: {{name: first}}\n- node_{task}"))
            .says(message);
    }
}
