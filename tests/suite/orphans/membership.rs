//! Which guests a marker puts in a fleet, and that another fleet's are left alone.

use serde_json::json;

use super::{CLONE, in_fleet, lab_of, member, members, membership, orphans, plan};
use crate::fleet::lab::{Lab, with_web1};

#[test]
fn every_way_of_making_a_guest_records_its_fleet_in_the_first_request() {
    let lab = Lab::new(
        "{files: [{volid: 'local:vztmpl/d.tar.zst', content: x}],
          guests: [{vmid: 800, type: lxc, name: base, config: {template: 1, rootfs: 'ceph:1', unprivileged: 1}},
                   {vmid: 801, name: original, config: {scsi0: 'ceph:1'}}]}",
    );
    let tasks = [
        "vm_clone: {template: debian-12}",
        "vm_create: {}",
        "ct_create: {ostemplate: 'local:vztmpl/d.tar.zst', storage: ceph}",
        "ct_clone: {template: base}",
        "vm_restore: {archive: '{{ archive }}'}",
        "proxmox_kvm: {name: vm6, vmid: 106, node: pve1}",
        "proxmox_kvm: {name: vm7, newid: 107, node: pve1, clone: debian-12}",
        "proxmox: {hostname: vm8, vmid: 108, node: pve1, ostemplate: 'local:vztmpl/d.tar.zst', disk: 'ceph:1'}",
    ];
    let saved = lab
        .apply("- vm_backup: {vmid: 801, name: original, storage: local}")
        .success();
    let archive = saved.task("web1", "vm_backup").result["archive"].clone();
    let hosts = (1..=8).map(|n| {
        format!(
            "vm{n}: {{pve_vmid: {}, pve_node: pve1, archive: {archive}}}",
            100 + n
        )
    });
    let lab = lab.hosts(&hosts.collect::<Vec<_>>().join(", "));
    in_fleet(&lab, "prod");
    let tasks = (1..)
        .zip(tasks)
        .map(|(n, task)| format!("- {{{task}, when: inventory_hostname == 'vm{n}'}}\n"));
    let ran = lab.apply(&tasks.collect::<String>()).success();
    for n in 1..=8 {
        assert_eq!(
            membership(&lab, 100 + n),
            format!("fleet=prod fleet.host=vm{n}"),
            "{ran}"
        );
    }
    ran.never_says(r#""key":"fleet""#);
    lab.settled();
}

#[test]
fn a_guest_joins_by_its_name_and_id_and_nothing_else_of_it_changes() {
    for task in [
        CLONE,
        "- vm_config: {cores: 1}",
        "- proxmox_kvm: {name: web1, vmid: 101, node: pve1}",
    ] {
        let lab = Lab::new(&with_web1("description: Notes", "running: true"));
        in_fleet(&lab, "prod");
        let before = lab.guest(101);
        lab.play(task)
            .plan("--exit-code")
            .exits(3)
            .says("fleet")
            .says("prod");
        lab.run().success();
        assert_eq!(
            lab.sim
                .writes()
                .iter()
                .filter(|write| write.path.contains("/101/"))
                .count(),
            1
        );
        let after = lab.guest(101);
        let description = lab.value(101, "description");
        let marker = r"^Notes\n\n\[//\]: # \(pvbook v1 vmid=101 fleet=prod fleet\.host=web1 identity=\w{12}\)$";
        assert!(
            regex::Regex::new(marker).unwrap().is_match(&description),
            "{description}"
        );
        assert!(
            after.running
                && after.boots.len() == before.boots.len()
                && after.pending == before.pending
        );
        lab.settled();
    }
}

#[test]
fn a_name_alone_or_another_hosts_task_enrols_no_guest() {
    let lab = Lab::new(&with_web1("", "")).hosts("web1: {}, app: {}");
    in_fleet(&lab, "prod");
    lab.apply("- vm_config: {cores: 2}\n  when: inventory_hostname == 'web1'")
        .success();
    lab.apply(
        "- vm_config: {vmid: 101, name: web1, cores: 3}\n  when: inventory_hostname == 'app'",
    )
    .success();
    assert_eq!(
        (lab.value(101, "cores"), membership(&lab, 101)),
        ("3".into(), String::new())
    );
}

#[test]
fn an_id_from_the_live_inventory_enrols_no_guest() {
    let lab = Lab::new(&with_web1("", "")).hosts("web1: {}");
    lab.project.write("inventory/live.pve.yml", "plugin: pve");
    in_fleet(&lab, "prod");
    lab.apply("- assert: {that: pve_vmid == 101}\n- vm_config: {cores: 2}")
        .success();
    assert_eq!(membership(&lab, 101), "");
}

#[test]
fn joining_applies_no_pending_change_of_a_stopped_vm() {
    let lab = Lab::new(&with_web1("", "pending: {cores: 8}"));
    in_fleet(&lab, "prod");
    lab.without_writes(|| lab.apply("- vm_config: {memory: 2048}").success());
    lab.apply("- vm_power: {state: started}\n- vm_config: {memory: 2048}")
        .success();
    assert_eq!(membership(&lab, 101), "fleet=prod fleet.host=web1");
}

#[test]
fn a_guest_of_another_fleet_is_never_changed() {
    let lab = lab_of(
        &json!({"guests": [member(101, "vm1", "staging")], "pools": {"web": {}}}),
        1,
    );
    for task in [
        "vm: {template: debian-12}",
        "vm: {state: absent}",
        "vm_clone: {template: debian-12, cores: 4}",
        "vm_config: {cores: 4}",
        "vm_power: {state: started}",
        "vm_destroy: {}",
        "disk_resize: {disk: scsi0, size: 9G}",
        "vm_snapshot: {snapshot: one}",
        "vm_migrate: {target: pve2}",
        "ha_resource: {state: started}",
        "pve_pool_member: {pool: web}",
        "proxmox_kvm: {vmid: 101, node: pve1, state: absent}",
        "proxmox_kvm: {name: vm1, node: pve1, state: started}",
    ] {
        lab.refuses(&format!("- {task}"))
            .says("belongs to the fleet `staging`, not to `prod`");
    }
    lab.apply("- vm_info:").success();
}

#[test]
fn a_guest_leaves_its_fleet_only_when_its_host_names_that_fleet() {
    let lab = lab_of(&json!({"guests": [member(101, "vm1", "staging")]}), 1);
    lab.run_with("-e pve_fleet_from=other").exits(2);
    lab.run_with("-e pve_fleet_from=staging").success();
    assert_eq!(membership(&lab, 101), "fleet=prod fleet.host=vm1");
    in_fleet(&lab, "null");
    lab.settled();
    lab.run_with("-e pve_fleet_from=prod").success();
    assert_eq!(
        lab.value(101, "description"),
        "[//]: # (pvbook v1 vmid=101 made)"
    );
}

#[test]
fn a_bad_fleet_name_is_refused_before_any_write() {
    let lab = Lab::new("");
    for name in ["'a b'", "''", "[prod]", "'x) made'"] {
        in_fleet(&lab, name);
        lab.refuses(CLONE).says("`pve_fleet` takes a name");
    }
}

#[test]
fn a_guest_goes_with_its_host_only_if_it_is_that_hosts_own() {
    let lab = Lab::new("").hosts("a: {pve_node: pve1}");
    in_fleet(&lab, "prod");
    lab.apply(
        "
        - vm_create: {name: 'prod-{{ inventory_hostname }}', vmid: 101}
        - vm_create: {name: router, vmid: 102}
        - {vm_create: {name: '{{ item }}', vmid: 103}, loop: [one]}
        - {vm_create: {name: '{{ pve_fleet }}-lb', vmid: 104}, run_once: true}
        ",
    )
    .success();
    lab.settled();
    assert_eq!(membership(&lab, 102), "fleet=prod");
    lab.play("- debug:");
    assert_eq!(orphans(&plan(&lab, "")), [0; 0]);
    let lab = lab.hosts("b: {}");
    assert_eq!(orphans(&plan(&lab, "")), [101]);
}

#[test]
fn guests_made_on_a_node_or_for_an_added_host_and_templates_are_never_orphans() {
    let lab = lab_of(&json!({"guests": members(1)}), 1);
    lab.project.write(
        "site.yml",
        "
        - hosts: pve1
          gather_facts: false
          vars: {pve_fleet: prod, guest: tool}
          tasks:
            - vm_create: {name: '{{ guest }}', vmid: 102, node: pve1}
            - add_host: {name: extra, groups: fleet, pve_vmid: 103, pve_node: pve1}
        - hosts: extra
          gather_facts: false
          tasks: [vm_create: {}]
        - hosts: vm1
          gather_facts: false
          tasks: [vm_to_template: {}]
        ",
    );
    lab.run().success();
    lab.project.write("inventory/nodes.yml", "");
    let lab = lab.hosts("other: {}");
    lab.play("- debug:");
    lab.run_with("--prune --max-destroy 9").success();
    assert!(lab.guest(101).is_template());
    assert_eq!(lab.vmids(), [102, 103]);
}

#[test]
fn a_restore_over_a_guest_keeps_its_present_fleet() {
    let lab = lab_of(&json!({"guests": [member(101, "vm1", "staging")]}), 1);
    let saved = lab
        .play("- vm_backup: {storage: local}")
        .run_with("-e pve_fleet=staging")
        .success();
    let archive = &saved.task("vm1", "vm_backup").result["archive"];
    lab.play("- vm_config: {}")
        .run_with("-e pve_fleet_from=staging")
        .success();
    lab.apply(&format!(
        "- vm_restore: {{archive: {archive}, replace: true}}"
    ))
    .success();
    assert_eq!(membership(&lab, 101), "fleet=prod fleet.host=vm1");
}
