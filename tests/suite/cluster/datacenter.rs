//! The datacenter's options.

use super::{as_planned, converge, has, lab};

#[test]
fn options_are_set_and_a_map_keeps_the_keys_that_it_does_not_name() {
    let lab = lab("");
    converge(
        &lab,
        r#"
        - pve_datacenter:
            keyboard: de
            description: "Rack 4\nKöln"
            mac_prefix: "02:AB"
            migration: {network: 198.51.100.0/24}
            bwlimit: {clone: 1000, move: 2000}
            tag_style: {shape: full, case-sensitive: true}
            registered_tags: [prod, backup]
        "#,
    );
    converge(
        &lab,
        "- pve_datacenter: {keyboard: '', description: '', mac_prefix: 'bc:24:11', migration: {type: insecure}, \
           bwlimit: {move: ''}, tag_style: {}}",
    );
    let options = "bwlimit=clone=1000 migration=network=198.51.100.0/24,type=insecure registered-tags=backup;prod";
    has(&lab, &[("datacenter/options", options)]);
    assert_eq!(
        as_planned(&lab, "- pve_datacenter: {mac_prefix: ''}"),
        [false]
    );
}

#[test]
fn a_new_range_of_ids_holds_for_the_next_clone() {
    let lab = lab("").hosts("new: {pve_node: pve1}");
    lab.play("- pve_datacenter: {next_id: {lower: 5000}}\n- vm_clone: {template: debian-12}");
    lab.plan("").says("undetermined");
    lab.run().success();
    assert_eq!(lab.guest(5000).name(), Some("new"));
}

#[test]
fn neither_the_old_proxy_nor_the_new_one_is_printed() {
    let lab = lab("");
    for password in ["canary-1", "canary-2"] {
        let proxy = format!("http://pve:{password}@192.0.2.8:3128");
        lab.play(&format!("- pve_datacenter: {{http_proxy: '{proxy}'}}"));
        lab.plan("-vvv").says("http_proxy").never_says("canary-");
        lab.run_with("-vvv --diff").success().never_says("canary-");
        has(
            &lab,
            &[("datacenter/options", &format!("http_proxy={proxy}"))],
        );
    }
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let lab = lab("pve_version: 8.4\ndatacenter: {next_id_lower: 500}");
    for (arguments, message) in [
        ("keyboard: xx", "`keyboard` takes one of"),
        ("ha: {policy: migrate}", "`ha` has no key `policy`"),
        ("migration: {network: 10.0.0.1}", "takes a network"),
        ("next_id: {upper: 400}", "leaves no id"),
        ("replication: {type: secure}", "`replication` needs PVE 9.0"),
    ] {
        lab.refuses(&format!(
            "- pve_pool: {{name: first}}\n- pve_datacenter: {{{arguments}}}"
        ))
        .says(message);
    }
}

#[test]
fn pve_resource_does_not_print_a_proxy_either() {
    let lab = lab("");
    let proxy = "- pve_datacenter: {http_proxy: 'http://pve:canary-1@192.0.2.8:3128'}";
    lab.apply(proxy).success();
    for fields in ["keyboard: de", "http_proxy: 'http://192.0.2.9:3128'"] {
        let task = format!("- pve_resource: {{path: /cluster/options, fields: {{{fields}}}}}");
        lab.play(&format!("{task}\n  register: r\n- debug: {{var: r}}"));
        lab.run_with("-vvv --diff").success().never_says("canary-");
    }
    has(
        &lab,
        &[(
            "datacenter/options",
            "http_proxy=http://192.0.2.9:3128 keyboard=de",
        )],
    );
}
