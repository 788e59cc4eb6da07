//! Pools, HA, storages, SDN and backup jobs: made, changed and removed.

use pvbook_sim::{HaState, Options, When};

use super::{converge, has, lab, lacks, objects};
use crate::fleet::lab::Lab;

#[test]
fn pools_and_their_members_on_old_and_new_releases() {
    for version in ["7.4", "9.2"] {
        let lab = lab(&format!("pve_version: {version}\npools: {{old: {{}}}}"));
        converge(
            &lab,
            "
            - pve_pool: {name: web, comment: first}
            - pve_pool_member: {pool: old}
            - pve_pool_member: {pool: web, name: proxy}
            - pve_pool_member: {pool: web, storage: ceph}
            ",
        );
        has(&lab, &[("pools/web", "comment=first storages=ceph")]);
        lab.refuses("- pve_pool_member: {pool: web}")
            .says("is in pool old");
        lab.refuses("- pve_pool: {name: web, state: absent}")
            .says("storage ceph, guest 200");
        converge(
            &lab,
            "- pve_pool_member: {pool: web, move: true}\n- pve_pool: {name: old, state: absent}",
        );
        assert_eq!(
            [101, 200].map(|vmid| lab.guest(vmid).pool.unwrap()),
            ["web", "web"]
        );
        converge(
            &lab,
            "
            - pve_pool_member: {pool: web, state: absent}
            - pve_pool_member: {pool: web, name: proxy, state: absent}
            - pve_pool_member: {pool: web, storage: ceph, state: absent}
            - pve_pool: {name: web, state: absent}
            ",
        );
        lacks(&lab, &["pools/"]);
    }
}

#[test]
fn a_play_clones_into_the_pool_storage_and_vnet_that_it_makes() {
    let lab = Lab::new("").numbered(2);
    let tasks = "
        - pve_pool: {name: web}
        - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv, content: [images, backup]}
        - sdn_zone: {name: office, type: vlan, bridge: vmbr0}
          run_once: true
        - sdn_vnet: {name: front, zone: office, tag: 20}
          run_once: true
        - sdn_apply:
          run_once: true
        - vm_clone: {template: 9000, pool: web, storage: nas, full: true, net0: {bridge: front}}
        - pve_pool_member: {pool: web}
        - firewall_rule: {scope: guest, comment: https, action: ACCEPT, proto: tcp, dport: 443}
        - ha_resource: {state: started}
        ";
    lab.refuses(&tasks.replace("sdn_apply:", "node_info:"))
        .says("does not have the vnet `front`")
        .says("sdn_apply");
    lab.play(tasks)
        .plan("")
        .success()
        .says("2 to create")
        .never_says("would fail")
        .never_says("FAILED");
    assert_eq!(
        lab.without_writes(|| lab.run_with("--check"))
            .success()
            .changed(),
        lab.run().success().changed()
    );
    lab.settled();
    for guest in [101, 102].map(|vmid| lab.guest(vmid)) {
        assert!(
            guest.running && guest.config.get("scsi0").unwrap().starts_with("nas:"),
            "{guest:?}"
        );
        assert_eq!(guest.pool.as_deref(), Some("web"));
    }
    assert_eq!(
        (lab.sent("POST", "/pools"), lab.sent("POST", "/storage")),
        (1, 1)
    );
}

#[test]
fn ha_on_9_uses_rules_and_leaves_power_alone_unless_asked() {
    let lab = lab("");
    converge(
        &lab,
        "
        - ha_resource:
        - ha_resource: {name: db1, max_restart: 3, failback: false}
        - ha_rule: {name: home, resources: [web1], nodes: ['pve2:2', 'pve1:0'], enabled: false}
        - ha_rule: {name: apart, resources: [web1, 102], affinity: negative}
        ",
    );
    lab.sim.wait_idle();
    assert_eq!(
        [101, 102].map(|vmid| lab.guest(vmid).running),
        [false, true]
    );
    has(
        &lab,
        &[
            (
                "ha/resources/vm:102",
                "failback=0 max_restart=3 state=started",
            ),
            (
                "ha/rules/home",
                "disable=1 nodes=pve1,pve2:2 resources=vm:101 type=node-affinity",
            ),
            (
                "ha/rules/apart",
                "affinity=negative resources=vm:101,vm:102 type=resource-affinity",
            ),
        ],
    );
    lab.refuses("- ha_group: {name: front, nodes: pve1}")
        .says("use `ha_rule`");
    lab.refuses("- ha_rule: {name: home, affinity: positive}")
        .says("cannot become");
    lab.refuses("- ha_rule: {name: home, nodes: pve9}")
        .says("no node `pve9`");
    lab.refuses("- ha_resource: {vmid: 102}")
        .says("not to `web1`");
    converge(
        &lab,
        "- ha_rule: {name: home, enabled: true, strict: true}\n- ha_resource: {state: started}",
    );
    has(
        &lab,
        &[(
            "ha/rules/home",
            "nodes=pve1,pve2:2 resources=vm:101 strict=1 type=node-affinity",
        )],
    );
    assert!(lab.guest(101).running);
    converge(
        &lab,
        "
        - ha_rule: {name: apart, state: absent}
        - ha_resource: {state: absent}
        - ha_rule: {name: home, state: absent}
        ",
    );
    lacks(&lab, &["ha/rules", "ha/resources/vm:101"]);
}

#[test]
fn ha_on_8_uses_groups() {
    let lab = lab("pve_version: 8.4");
    converge(
        &lab,
        "
        - ha_group: {name: front, nodes: ['pve2:2', pve1], restricted: true, comment: note}
        - ha_resource: {name: proxy, group: front, state: ignored}
        ",
    );
    assert_eq!(lab.guest(200).ha, Some(HaState::Ignored));
    lab.refuses("- ha_rule: {name: home, resources: proxy, nodes: pve1}")
        .says("use `ha_group`");
    lab.refuses("- ha_resource: {group: frnt}")
        .says("did you mean `front`");
    converge(
        &lab,
        "- ha_group: {name: front, restricted: false, comment: ''}",
    );
    has(
        &lab,
        &[(
            "ha/groups/front",
            "nodes=pve1,pve2:2 restricted=0 type=group",
        )],
    );
    converge(
        &lab,
        "- ha_resource: {name: proxy, group: ''}\n- ha_group: {name: front, state: absent}",
    );
    lacks(&lab, &["ha/groups"]);
}

#[test]
fn storages_are_defined_and_one_in_use_is_kept() {
    let lab = lab("");
    let share = "- pve_storage: {name: smb, type: cifs, server: 192.0.2.9, share: pve, password: canary-smb, \
                 nodes: [pve2, pve1], content: [iso, backup], prune_backups: {keep-last: 3}}";
    lab.play(share)
        .command("run", "-vvvv -D")
        .run()
        .success()
        .never_says("canary-");
    assert_eq!(lab.sim.writes()[0].param("password"), Some("canary-smb"));
    lab.settled();
    converge(
        &lab,
        "- pve_storage: {name: smb, nodes: [], enabled: false, options: {smbversion: '3'}}",
    );
    let fields = "content=backup,iso disable=1 prune-backups=keep-last=3 server=192.0.2.9 share=pve smbversion=3 type=cifs";
    has(&lab, &[("storage/smb", fields)]);
    assert_eq!(
        lab.apply("- pve_storage: {name: smb, password: canary-2, update_secrets: true}")
            .changed(),
        1
    );
    assert_eq!(
        lab.sim.writes().last().unwrap().param("password"),
        Some("canary-2")
    );
    lab.refuses("- pve_storage: {name: smb, share: other}")
        .says("cannot become `other`");
    lab.refuses("- pve_storage: {name: new, type: nfs, server: 192.0.2.9}")
        .says("takes `export`");
    lab.refuses("- pve_storage: {name: local-lvm, state: absent}")
        .says("of VM 101 (web1)");
    converge(&lab, "- pve_storage: {name: smb, state: absent}");
    lacks(&lab, &["storage/smb"]);
}

#[test]
fn an_edit_between_the_look_and_the_write_is_not_overwritten() {
    let lab = lab("");
    lab.apply("- sdn_zone: {name: office, type: simple, mtu: 1400}")
        .success();
    let (_, requests) =
        lab.recording(|| lab.apply("- sdn_zone: {name: office, ipam: pve}").success());
    lab.sim
        .api("PUT", "/cluster/sdn/zones/office", &[("delete", "ipam")])
        .unwrap();
    let write = requests
        .iter()
        .position(|request| request.is_write())
        .unwrap() as u64;
    let ((arrived, arrival), (edited, edit)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    lab.sim.hook(write + 1, When::Before, move || {
        let _ = (arrived.send(()), edit.recv());
    });
    let run = lab.command("run", "").spawn();
    arrival.recv().unwrap();
    lab.sim
        .api("PUT", "/cluster/sdn/zones/office", &[("mtu", "9000")])
        .unwrap();
    drop(edited);
    run.wait().success();
    has(
        &lab,
        &[("sdn/zones/office", "ipam=pve mtu=9000 type=simple")],
    );
    assert_eq!(lab.sent("PUT", "/office"), 3);
}

#[test]
fn sdn_edits_wait_for_an_apply_that_reaches_every_node() {
    let lab = lab("");
    converge(
        &lab,
        "
        - sdn_zone: {name: lab, type: simple, nodes: [pve1, pve2], ipam: pve, dhcp: dnsmasq}
        - sdn_vnet: {name: net1, zone: lab}
        - sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, gateway: 192.0.2.1, dhcp_ranges: [192.0.2.10-192.0.2.20]}
        ",
    );
    lacks(&lab, &["running/", "sdn/bridges"]);
    // The commit is made and no reload follows.
    lab.inject("no-worker");
    lab.project
        .write("inventory/group_vars/all.yml", "pve_retry_timeout: 3");
    converge(&lab, "- sdn_apply: {all_pending: true}");
    assert_eq!(
        Vec::from_iter(objects(&lab, "sdn/bridges/").into_values()),
        ["net1=lab", "net1=lab", ""]
    );
    converge(
        &lab,
        "- sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, snat: true, dhcp_ranges: []}\n- sdn_apply:",
    );
    has(
        &lab,
        &[(
            "running/sdn/subnets/lab-192.0.2.0-24",
            "gateway=192.0.2.1 snat=1 type=subnet vnet=net1",
        )],
    );
    converge(
        &lab,
        "
        - sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, state: absent}
        - sdn_vnet: {name: net1, state: absent}
        - sdn_zone: {name: lab, state: absent}
        - sdn_apply:
        ",
    );
    lacks(&lab, &["running/", "sdn/zones"]);
}

#[test]
fn limits_that_a_task_leaves_out_of_prune_backups_stay() {
    let lab = lab("");
    for task in [
        "backup_job: {name: nightly, schedule: daily, all: true",
        "pve_storage: {name: local",
    ] {
        for (given, stored) in [
            (
                "keep-daily: 7, keep-monthly: 12",
                "keep-daily=7,keep-monthly=12",
            ),
            ("keep-daily: 14", "keep-daily=14,keep-monthly=12"),
            ("keep-daily: '', keep-all: false", "keep-monthly=12"),
            ("keep-all: true", "keep-all=1"),
            ("keep-last: 3", "keep-last=3"),
            ("keep-last: 0", "keep-all=1"),
        ] {
            converge(&lab, &format!("- {task}, prune_backups: {{{given}}}}}"));
            let name = if task.starts_with("backup_job") {
                "jobs/nightly"
            } else {
                "storage/local"
            };
            let fields = objects(&lab, name).remove("").unwrap();
            assert!(
                fields
                    .split(' ')
                    .any(|field| field == format!("prune-backups={stored}")),
                "{fields}"
            );
        }
    }
}

#[test]
fn backup_jobs_change_what_they_select() {
    let lab = lab("pools: {web: {}}");
    converge(
        &lab,
        "- backup_job: {name: nightly, schedule: '02:30', guests: [proxy, 101], storage: local, \
         prune_backups: {keep-last: 3, keep-daily: 7}}",
    );
    let job = |rest: &str| {
        format!(
            "prune-backups=keep-daily=7,keep-last=3 schedule=02:30 storage=local type=vzdump{rest}"
        )
    };
    has(
        &lab,
        &[(
            "jobs/nightly",
            &format!("enabled=1 {}", job(" vmid=200,101")),
        )],
    );
    converge(
        &lab,
        "- backup_job: {name: nightly, all: true, exclude: [db1], enabled: false}",
    );
    has(
        &lab,
        &[(
            "jobs/nightly",
            &format!("all=1 enabled=0 exclude=102 {}", job("")),
        )],
    );
    converge(&lab, "- backup_job: {name: nightly, pool: web}");
    has(
        &lab,
        &[("jobs/nightly", &format!("enabled=0 pool=web {}", job("")))],
    );
    converge(
        &lab,
        "- backup_job: {name: nightly, notes_template: nightly, comment: ✓, prune_backups: {keep-last: 0, keep-daily: 0}}",
    );
    let noted = "comment=✓ enabled=0 notes-template=nightly pool=web prune-backups=keep-all=1 schedule=02:30 storage=local";
    has(&lab, &[("jobs/nightly", &format!("{noted} type=vzdump"))]);
    lab.refuses("- backup_job: {name: other, schedule: daily, all: true, notes_template: x}")
        .says("has a `storage`");
    lab.refuses("- backup_job: {name: nightly, storage: ceph}")
        .says("content type `backup`");
    converge(&lab, "- backup_job: {name: nightly, state: absent}");
    lacks(&lab, &["jobs/"]);
}

#[test]
fn bad_arguments_are_all_named_before_any_request() {
    let cases = [
        ("pve_pool: {name: ../nodes}", "not a valid name for a pool"),
        (
            "pve_storage: {name: nas, options: {type: nfs}}",
            "does not belong in `options`",
        ),
        ("pve_user: {name: ada}", "write NAME@REALM"),
        ("pve_acl: {path: /, roles: PVEAdmin}", "one of `users`"),
        ("sdn_vnet: {name: much-too-long}", "1 to 7 letters"),
        (
            "sdn_subnet: {vnet: net1, cidr: 192.0.2.0/24, gateway: 198.51.100.1}",
            "not an address in",
        ),
        (
            "firewall_rule: {scope: cluster, vmid: 101, comment: x, action: DROP}",
            "need `scope: guest`",
        ),
        (
            "firewall_rule: {scope: cluster, comment: '0', action: DROP}",
            "is reserved",
        ),
        (
            "firewall_ipset: {name: office, entries: [192.0.2.300]}",
            "is no address",
        ),
        (
            "backup_job: {name: job, all: true, pool: web}",
            "only one of",
        ),
        ("pve_api: {path: '/pools?poolid=a'}", "not a plain API path"),
    ];
    let lab = lab("");
    let ran = lab
        .play(&cases.map(|(task, _)| format!("- {task}\n")).concat())
        .command("run", "")
        .run()
        .exits(1);
    cases
        .iter()
        .for_each(|(task, problem)| assert!(ran.contains(problem), "{task}\n{ran}"));
    assert_eq!(lab.sim.request_count(), 0);
}

#[test]
fn hosts_that_disagree_about_one_object_write_nothing() {
    let lab = Lab::new("").numbered(2);
    lab.refuses("- pve_pool: {name: web, comment: '{{ inventory_hostname }}'}")
        .says("want pool web to be different");
}

#[test]
fn a_write_that_lands_late_does_not_undo_a_later_task() {
    let lab = lab("");
    lab.apply("- backup_job: {name: nightly, schedule: daily, all: true}")
        .success();
    lab.inject("596-late=200,method=PUT,nth=1");
    lab.apply("- backup_job: {name: nightly, enabled: '{{ item }}'}\n  loop: [false, true]")
        .success();
    lab.sim.wait_idle();
    has(
        &lab,
        &[("jobs/nightly", "all=1 enabled=1 schedule=daily type=vzdump")],
    );
}

#[test]
fn hosts_share_one_reload_of_the_network() {
    let lab = Lab::start(Options {
        time_scale: 0.1,
        ..Lab::options("")
    })
    .numbered(4);
    lab.apply("- sdn_zone: {name: lab, type: simple}\n  run_once: true\n- sdn_apply:")
        .success();
    assert_eq!(lab.sent("PUT", "/cluster/sdn"), 1);
}

#[test]
fn the_last_zone_leaves_the_nodes_although_the_first_reload_never_began() {
    let lab = lab("");
    let tasks = |state: &str| {
        let (zone, vnet) = (
            "- sdn_zone: {name: lab, type: simple",
            "- sdn_vnet: {name: net1, zone: lab",
        );
        let [first, second] = if state == "present" {
            [zone, vnet]
        } else {
            [vnet, zone]
        };
        format!("{first}, state: {state}}}\n{second}, state: {state}}}\n- sdn_apply:")
    };
    lab.apply(&tasks("present")).success();
    lab.inject("no-worker").apply(&tasks("absent")).success();
    lab.sim.wait_idle();
    assert_eq!(
        Vec::from_iter(objects(&lab, "sdn/bridges/").into_values()),
        ["", "", ""]
    );
}

#[test]
fn what_pve_would_refuse_or_regret_is_refused_in_the_plan() {
    let lab = lab("");
    let objects = "
        - pve_pool: {name: web}
        - pve_pool: {name: web/front}
        - pve_storage: {name: nas, type: nfs, server: 192.0.2.50, export: /srv}
        ";
    lab.apply(objects).success();
    lab.refuses("- pve_pool: {name: web, state: absent}")
        .says("pool web/front");
    lab.refuses("- pve_storage: {name: nas, server: 192.0.2.51}")
        .says("cannot become");
    lab.refuses(
        "- pve_storage: {name: nas, options: {encryption-key: autogen}, update_secrets: true}",
    )
    .says("a new key on every run");
}

#[test]
fn values_that_pve_stores_in_a_form_of_its_own_settle() {
    let lab = lab("");
    let zone = |mtu: &str| format!("- sdn_zone: {{name: lab, type: simple, mtu: '{mtu}'}}");
    lab.apply(&zone("1400")).success();
    has(&lab, &[("sdn/zones/lab", "mtu=1400 type=simple")]);
    converge(&lab, &zone(""));
    has(&lab, &[("sdn/zones/lab", "type=simple")]);
    lab.refuses(&zone("large")).says("whole number");
    converge(
        &lab,
        "
        - pve_storage: {name: d1, type: dir, path: /srv//./d1/, content: []}
        - ha_resource:
        - ha_rule: {name: home, resources: [web1], nodes: pve1, comment: 'Zoë ✓ %41'}
        ",
    );
    has(
        &lab,
        &[
            ("storage/d1", "content=none path=/srv/d1 type=dir"),
            (
                "ha/rules/home",
                "comment=Zoë ✓ %41 nodes=pve1 resources=vm:101 type=node-affinity",
            ),
        ],
    );
    lab.refuses("- ha_resource: {comment: done ✓}")
        .says("cannot store '✓'");
    lab.refuses("- sdn_vnet: {name: net1, zone: lab, alias: Büro}")
        .says("cannot store 'ü'");
    lab.refuses("- pve_pool: {name: web, comment: '0'}")
        .says("only 0");
}

#[test]
fn ha_is_not_left_to_cut_the_power_of_a_vm_that_it_is_asked_to_stop() {
    let lab = lab("");
    lab.apply("- ha_resource: {name: db1}").success();
    lab.sim.wait_idle();
    lab.play("- ha_resource: {name: db1, state: disabled, comment: off duty}")
        .plan("")
        .success()
        .says("downtime");
    converge(
        &lab,
        "- ha_resource: {name: db1, state: disabled, comment: off duty}",
    );
    assert_eq!(
        (
            lab.guest(102).running,
            lab.sent("POST", "/102/status/shutdown")
        ),
        (false, 1)
    );
    has(
        &lab,
        &[("ha/resources/vm:102", "comment=off duty state=disabled")],
    );
}
