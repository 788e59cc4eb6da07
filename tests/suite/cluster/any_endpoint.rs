//! `pve_resource`, `pve_api` and the `*_info` modules.

use serde_json::json;

use super::{converge, has, lab, lacks};

#[test]
fn pve_resource_manages_an_item_of_any_list() {
    let lab = lab("");
    let user = |rest: &str| {
        format!("- pve_resource: {{path: /access/users, key: userid, id: ada@pve, {rest}}}")
    };
    lab.play(&user(
        "fields: {comment: one}, secrets: {password: canary-password}",
    ));
    lab.command("run", "-vvvv -D")
        .run()
        .success()
        .never_says("canary-");
    lab.settled();
    assert_eq!(
        lab.sim.password("ada@pve").as_deref(),
        Some("canary-password")
    );
    let zone = "- pve_resource: {path: /storage, key: storage, id: nas, create_only: {type: nfs, server: 192.0.2.5, export: /a}";
    converge(
        &lab,
        &format!("{zone}, fields: {{content: [iso, backup], nodes: pve1}}}}"),
    );
    converge(
        &lab,
        &format!("{zone}, fields: {{content: [backup, iso], nodes: '', disable: true}}}}"),
    );
    has(
        &lab,
        &[(
            "storage/nas",
            "content=backup,iso disable=1 export=/a server=192.0.2.5 type=nfs",
        )],
    );
    converge(
        &lab,
        "- pve_resource: {path: /access/users/ada@pve, fields: {comment: two}}",
    );
    has(
        &lab,
        &[("users/ada@pve", "comment=two enable=1 expire=0 groups=")],
    );
    lab.refuses("- pve_resource: {path: /access/users, key: name, id: ada@pve}")
        .says("have no field `name`");
    converge(&lab, &user("state: absent"));
    lacks(&lab, &["users/"]);
}

#[test]
fn pve_api_waits_for_its_task_and_the_info_modules_see_it() {
    let lab = lab("");
    lab.play(
        "
        - {name: read, pve_api: {path: /api2/json/cluster/resources, params: {type: vm}}}
        - {name: start, pve_api: {method: post, path: /nodes/pve1/qemu/101/status/start}, register: started}
        - {name: one, task_info: {upid: '{{ started.upid }}', log: true}, when: started is changed}
        - {name: listed, task_info: {vmid: 101, type: qmstart}}
        - {name: failed, task_info: {failed: true}}
        - {name: nodes, node_info: {details: true}}
        - {name: storages, storage_info: {node: pve1, name: local-lvm, volumes: true}}
        ",
    );
    lab.without_writes(|| lab.run_with("--check")).success();
    let ran = lab
        .inject("599,method=GET,path=/cluster/resources")
        .run()
        .success();
    assert!(lab.guest(101).running);
    let at = |task: &str, pointer: &str| {
        ran.task("web1", task)
            .result
            .pointer(pointer)
            .cloned()
            .unwrap_or_default()
    };
    assert_eq!(
        (ran.changed(), at("read", "/data").as_array().unwrap().len()),
        (1, 4)
    );
    assert_eq!(
        [
            at("one", "/tasks/0/exitstatus"),
            at("listed", "/tasks/0/upid")
        ],
        [json!("OK"), at("start", "/upid")]
    );
    assert_eq!(
        at("one", "/tasks/0/log")
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        "TASK OK"
    );
    assert_eq!(at("failed", "/tasks"), json!([]));
    assert_eq!(
        [
            at("nodes", "/nodes/2/node"),
            at("nodes", "/nodes/0/details/cpuinfo/sockets")
        ],
        [json!("pve3"), json!(1)]
    );
    assert_eq!(
        at("storages", "/storages/0/volumes/0/volid"),
        "local-lvm:vm-101-disk-0"
    );
    assert_eq!(
        at("storages", "/storages/0/content"),
        json!(["images", "rootdir"])
    );
}

#[test]
fn a_raw_write_is_not_repeated_once_it_may_have_run() {
    let lab = lab("");
    lab.play("- pve_api: {method: POST, path: /pools, params: {poolid: web}}");
    lab.inject("595,method=POST")
        .inject("596,method=POST,nth=2")
        .run()
        .exits(2)
        .says("outcome unknown");
    assert_eq!(lab.sent("POST", "/pools"), 2);
    has(&lab, &[("pools/web", "comment= storages=")]);
}

#[test]
fn a_raw_call_prints_neither_a_password_nor_a_new_token() {
    let lab = lab("");
    lab.play(
        "
        - pve_api: {method: POST, path: /access/users, params: {userid: ada@pve, password: canary-password}}
        - pve_api: {method: POST, path: /access/users/ada@pve/token/ci}
        ",
    );
    let ran = lab
        .command("run", "-vvvv")
        .run()
        .success()
        .never_says("canary-");
    ran.never_says(
        lab.sim
            .token_of("ada@pve!ci")
            .unwrap()
            .rsplit('=')
            .next()
            .unwrap(),
    );
}

#[test]
fn a_field_that_pve_would_drop_in_an_update_is_kept() {
    let lab = lab("");
    lab.apply("- firewall_ipset: {name: office, entries: [{cidr: 192.0.2.7, comment: kiosk}]}")
        .success();
    let entry = "path: /cluster/firewall/ipset/office, key: cidr";
    lab.apply(&format!(
        "- pve_resource: {{{entry}, id: 192.0.2.7, fields: {{nomatch: true}}}}"
    ))
    .success();
    has(
        &lab,
        &[("ipset/office/0", "cidr=192.0.2.7 comment=kiosk nomatch=1")],
    );
    let alias = |fields: &str| {
        format!(
            "- pve_resource: {{path: /cluster/firewall/aliases, key: name, id: gw, fields: {{{fields}}}}}"
        )
    };
    converge(&lab, &alias("cidr: 192.0.2.1, comment: router"));
    converge(&lab, &alias("cidr: 192.0.2.2"));
    has(
        &lab,
        &[(
            "firewall/aliases/gw",
            "cidr=192.0.2.2 comment=router name=gw",
        )],
    );
    converge(&lab, &alias("comment: ''"));
    has(&lab, &[("firewall/aliases/gw", "cidr=192.0.2.2 name=gw")]);
    lab.refuses(&format!(
        "- pve_resource: {{{entry}, id: '', state: absent}}"
    ))
    .says("`id`");
}

#[test]
fn aliases_and_entries_are_found_in_any_spelling() {
    let lab = lab("");
    let alias = "- pve_resource: {path: /cluster/firewall/aliases, key: name";
    converge(
        &lab,
        &format!("{alias}, id: Gateway, fields: {{cidr: 192.0.2.1/32}}}}"),
    );
    converge(
        &lab,
        &format!("{alias}, id: gateway, fields: {{cidr: '2001:db8::1/128'}}}}"),
    );
    has(
        &lab,
        &[("firewall/aliases/gateway", "cidr=2001:db8::1 name=Gateway")],
    );
    converge(&lab, &format!("{alias}, id: GATEWAY, state: absent}}"));
    lab.apply("- firewall_ipset: {name: office}").success();
    let entry =
        "- pve_resource: {path: /cluster/firewall/ipset/office, key: cidr, id: 192.0.2.7/32";
    converge(&lab, &format!("{entry}}}"));
    converge(&lab, &format!("{entry}, state: absent}}"));
    lacks(&lab, &["firewall/aliases", "ipset/office/"]);
}

#[test]
fn pve_resource_turns_the_firewall_on_and_keeps_aliases() {
    let lab = lab("");
    let tasks = |cidr: &str, policy: &str| {
        format!(
            "
            - pve_resource: {{path: /cluster/options, fields: {{keyboard: de, max_workers: 8}}}}
            - pve_resource: {{path: /cluster/firewall/options, fields: {{enable: true}}}}
              vars: {{pve_admin_addresses: [192.0.2.200]}}
            - pve_resource: {{path: /nodes/pve2/firewall/options, fields: {{nosmurfs: false}}}}
            - pve_resource: {{path: /nodes/pve1/qemu/101/firewall/options, fields: {{enable: true, policy_in: '{policy}'}}}}
            - pve_resource: {{path: /cluster/firewall/aliases, key: name, id: Gateway, fields: {{cidr: {cidr}}}}}
            "
        )
    };
    converge(&lab, &tasks("192.0.2.1", "DROP"));
    has(
        &lab,
        &[("firewall/guest/101/options", "enable=1 policy_in=DROP")],
    );
    converge(&lab, &tasks("192.0.2.0/24", ""));
    has(
        &lab,
        &[
            ("datacenter/options", "keyboard=de max_workers=8"),
            ("firewall/options", "enable=1"),
            ("firewall/node/pve2/options", "nosmurfs=0"),
            ("firewall/guest/101/options", "enable=1"),
            ("firewall/aliases/gateway", "cidr=192.0.2.0/24 name=Gateway"),
        ],
    );
    converge(
        &lab,
        "- pve_resource: {path: /cluster/firewall/aliases, key: name, id: Gateway, state: absent}",
    );
    lab.apply("- vm_destroy: {vmid: 101}").success();
    lacks(&lab, &["firewall/aliases", "firewall/guest"]);
}
