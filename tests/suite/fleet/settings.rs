//! Changing only what was named (field cases A3, A4 and C1 to C6).

use pvbook_sim::Options;
use serde_json::json;

use super::lab::{GIB, KEY_A, KEY_B, Lab, with_web1};

#[test]
fn a3_an_address_as_node_lists_the_node_names() {
    let lab = Lab::new("");
    lab.refuses("- vm_clone: {template: debian-12, node: 192.0.2.11}")
        .says("not its address")
        .says("pve1, pve2, pve3");
}

#[test]
fn a3_a_self_signed_certificate_shows_its_fingerprint_and_how_to_pin_it() {
    let lab = Lab::new("");
    let ran = lab
        .play("- vm_info:")
        .command("run", "")
        .env("PVE_FINGERPRINT", "")
        .run();
    ran.exits(2)
        .says(lab.sim.fingerprint())
        .says("pve_fingerprint");
    assert_eq!(lab.sim.request_count(), 0);
    lab.project.write("ca.pem", lab.sim.ca_pem());
    lab.command("run", "-e pve_ca_file=ca.pem")
        .env("PVE_FINGERPRINT", "")
        .run()
        .success();
}

#[test]
fn a3_a_400_shows_each_parameters_text() {
    for version in ["7.4", "9.1"] {
        let lab = Lab::new(&format!("pve_version: '{version}'\n{}", with_web1("", "")));
        let ran = lab
            .apply("- vm_config: {keyboard: plan9, net0: {mtu: 99999}}")
            .exits(2);
        ran.says("keyboard: value 'plan9' does not have a value in the enumeration")
            .says("net0.mtu:");
        assert_eq!(lab.sent("PUT", "/config"), 1);
    }
}

#[test]
fn a4_empty_sub_keys_are_left_out() {
    let lab = Lab::new(&with_web1("", ""));
    let password = lab.sim.password("root@pam").unwrap();
    lab.project.write(
        "inventory/group_vars/all.yml",
        &format!("{{pve_user: root@pam, pve_password: '{password}'}}"),
    );
    lab.apply("- vm_config: {hostpci0: {host: '0000:01:00', mdev: '', romfile: ~, pcie: true}}")
        .success();
    assert_eq!(lab.value(101, "hostpci0"), "0000:01:00,pcie=1");
    lab.settled();
}

#[test]
fn c1_settings_given_with_the_clone_hold_before_the_first_boot() {
    let lab = Lab::new("");
    lab.apply(
        "
        - vm_clone: {template: 9000, cores: 4, memory: 8192, net0: {tag: 20}, ipconfig0: 'ip=192.0.2.5/24,gw=192.0.2.1'}
        - vm_power: {state: started}
        ",
    )
    .success();
    let [boot] = &lab.guest(101).boots[..] else {
        panic!("not one boot")
    };
    assert_eq!(
        (boot.config.get("cores"), boot.config.get("memory")),
        (Some("4"), Some("8192"))
    );
    assert!(
        boot.config
            .get("net0")
            .unwrap()
            .ends_with("bridge=vmbr0,tag=20")
    );
    assert!(
        boot.cloud_init
            .as_ref()
            .unwrap()
            .network_data
            .contains("192.0.2.5")
    );
    lab.settled();
}

#[test]
fn c2_what_the_task_does_not_name_stays() {
    let lab = Lab::new(&with_web1(
        "scsi1: 'ceph:8', virtio0: 'local-lvm:4,backup=0', description: Mine, tags: a",
        "",
    ));
    let mut before = lab.guest(101).config;
    lab.apply("- vm_config: {cores: 2, net0: {firewall: yes}, scsi1: {discard: 'on'}}")
        .success();
    before.set("cores", "2");
    before.set(
        "net0",
        format!("{},firewall=1", before.get("net0").unwrap()),
    );
    before.set(
        "scsi1",
        before
            .get("scsi1")
            .unwrap()
            .replace(",size", ",discard=on,size"),
    );
    assert_eq!(lab.guest(101).config, before);
    lab.settled();
    lab.apply("- vm_config: {delete: [net0.firewall, tags]}")
        .success();
    assert_eq!(
        format!("{},firewall=1", lab.value(101, "net0")),
        before.get("net0").unwrap()
    );
    assert_eq!(lab.value(101, "tags"), "");
    lab.settled();
}

#[test]
fn a_gateway_never_stands_beside_dhcp() {
    let lab = Lab::new(&with_web1("ipconfig0: 'ip=192.0.2.5/24,gw=192.0.2.1'", ""));
    lab.refuses("- vm_config: {ipconfig0: 'ip=dhcp,gw=192.0.2.1'}")
        .says("cannot go with ip=dhcp");
    lab.apply("- vm_config: {ipconfig0: ip=dhcp}").success();
    assert_eq!(lab.value(101, "ipconfig0"), "ip=dhcp");
}

#[test]
fn a_disk_is_allocated_once_and_never_replaced() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply(
        "- vm_config: {scsi1: 'ceph:10', scsi2: {storage: local-lvm, size: 512M, ssd: true}}",
    )
    .success();
    lab.settled();
    let state = lab.sim.state();
    assert_eq!(
        ["scsi1", "scsi2"].map(|slot| state.disk(101, slot).unwrap().size),
        [10 * GIB, GIB / 2]
    );
    lab.refuses("- vm_config: {scsi1: 'ceph:20'}")
        .says("disk_resize");
    lab.refuses("- vm_config: {scsi1: 'local-lvm:10'}")
        .says("not on local-lvm");
    lab.refuses("- vm_config: {scsi0: 'ceph:vm-101-disk-1'}")
        .says("never replaces");
    lab.refuses("- vm_config: {ide2: 'local:iso/x.iso'}")
        .says("never replaces");
}

#[test]
fn c3_the_cloud_init_drive_keeps_its_slot() {
    for slot in ["ide0", "ide2", "scsi1"] {
        let lab = Lab::new(&format!(
            "templates: [{{vmid: 9000, name: t, config: {{scsi0: 'ceph:3', {slot}: 'ceph:cloudinit'}}}}]"
        ));
        lab.apply(
            "- vm_clone: {template: t, ide2: 'ceph:cloudinit', ciuser: me}\n- cloudinit_regen:",
        )
        .success();
        let config = lab.guest(101).config;
        let drives: Vec<_> = config
            .iter()
            .filter(|(_, value)| value.contains("-cloudinit"))
            .map(|(key, _)| key)
            .collect();
        assert_eq!(drives, [slot]);
        lab.settled();
    }
}

#[test]
fn c4_keys_and_a_password_are_no_change_the_second_time() {
    let lab = Lab::new("");
    lab.project
        .write("keys.pub", &format!("{KEY_A}\r\n{KEY_B}\r\n\r\n"));
    lab.play(
        "
        - vm_clone: {template: debian-12, cipassword: '{{ password }}', sshkeys: \"{{ lookup('file', 'keys.pub') }}\\n\", tags: 'Web, db'}
          notify: told
        - cloudinit_regen:
          notify: told
        - vm_power: {state: started}
        ",
    );
    lab.project.write(
        "site.yml",
        &(lab.project.read("site.yml") + "  handlers: [{name: told, debug: {msg: fired}}]\n"),
    );
    lab.project
        .write("inventory/group_vars/all.yml", "password: 'p&ss;w=rd+%'");
    lab.run().success().says("fired");
    let first = lab.guest(101).received().unwrap().clone();
    assert!(
        first
            .user_data
            .contains(&format!("  - {KEY_A}\n  - {KEY_B}\n"))
    );
    lab.settled().never_says("fired");
    lab.sim.shell("pve1", "qm stop 101; qm start 101").unwrap();
    assert_eq!(
        lab.guest(101).received().unwrap().instance_id,
        first.instance_id
    );
    assert_eq!(lab.run_with("-e password=another").success().changed(), 2);
    assert_ne!(
        lab.sim
            .state()
            .disk(101, "ide2")
            .unwrap()
            .cloud_init
            .as_ref()
            .unwrap()
            .instance_id,
        first.instance_id
    );
}

#[test]
fn c5_memory_is_equal_however_it_is_spelt_and_unknown_keys_are_kept() {
    for (version, stored) in [("8.0", "2048"), ("8.1", "2048"), ("9.1", "current=2048")] {
        let lab = Lab::start(Options {
            version: Some(version.parse().unwrap()),
            ..Lab::options(&with_web1("", ""))
        });
        lab.sim.edit_config(101, "memory", Some(stored)).unwrap();
        lab.sim
            .edit_config(101, "meta", Some("creation-qemu=99.0,ctime=1"))
            .unwrap();
        lab.play(
            "- vm_config: {memory: '{{ item }}'}\n  loop: [2048, '2048', current=2048, {current: 2048}, 2G]",
        )
        .settled();
        lab.apply("- vm_config: {memory: 4096}").success();
        assert_eq!(
            [lab.value(101, "memory"), lab.value(101, "meta")],
            ["4096", "creation-qemu=99.0,ctime=1"]
        );
    }
}

#[test]
fn c6_a_pending_change_is_reported_until_a_requested_reboot_applies_it() {
    let lab = Lab::new(&with_web1("", "running: true"));
    let first = lab
        .apply("- {name: set, vm_config: {cores: 4, onboot: true}}")
        .success()
        .says("pending reboot");
    assert_eq!(
        first.task("web1", "set").result["pending"],
        json!(["cores"])
    );
    assert_eq!(
        lab.settled()
            .says("pending reboot")
            .task("web1", "set")
            .result["reboot_needed"],
        true
    );
    assert_eq!(
        (lab.value(101, "cores").as_str(), lab.guest(101).boots.len()),
        ("1", 1)
    );
    lab.apply("- vm_power: {state: rebooted, only_if_needed: true}\n- vm_config: {cores: 4}")
        .success()
        .never_says("pending reboot");
    assert_eq!(
        (lab.value(101, "cores").as_str(), lab.guest(101).boots.len()),
        ("4", 2)
    );
    lab.settled();
}

#[test]
fn a_rolling_reboot_takes_only_the_guests_that_need_it_one_at_a_time() {
    let lab = Lab::new("").numbered(3);
    lab.apply("- vm_clone: {template: debian-12}\n- vm_power: {state: started}\n- vm_wait:")
        .success();
    lab.play("- vm_config: {cores: 2}")
        .run_with("-l vm1,vm3")
        .success();
    lab.play("- vm_power: {state: rebooted, only_if_needed: true}\n- vm_wait:");
    lab.project.write(
        "site.yml",
        &lab.project
            .read("site.yml")
            .replace("  tasks:", "  serial: 1\n  tasks:"),
    );
    lab.run().success();
    assert_eq!(
        [101, 102, 103].map(|vmid| lab.guest(vmid).boots.len()),
        [2, 1, 2]
    );
    let tasks = lab.sim.state().tasks;
    let order: Vec<_> = tasks
        .iter()
        .skip_while(|task| task.kind != "qmreboot")
        .map(|task| format!("{} {}", task.kind, task.id))
        .collect();
    assert_eq!(
        order,
        ["qmreboot 101", "qmstart 101", "qmreboot 103", "qmstart 103"]
    );
}

#[test]
fn the_users_description_is_kept_beside_the_marker() {
    let lab = Lab::new("");
    lab.apply("- vm_clone: {template: debian-12, description: \"Größe: 1\\n\\nb \\n\"}\n- cloudinit_regen:")
        .success();
    assert!(
        lab.value(101, "description")
            .starts_with("Größe: 1\n\nb\n\n[//]: # (pvbook v1 vmid=101 made ci.")
    );
    lab.settled();
    lab.apply("- vm_config: {delete: description}").success();
    assert!(
        lab.value(101, "description")
            .starts_with("[//]: # (pvbook v1 vmid=101 made ci.")
    );
    lab.play("- cloudinit_regen:").settled();
}

#[test]
fn destroying_honours_protection_and_needs_leave_to_stop() {
    let lab = Lab::new(&with_web1("protection: 1", "running: true"));
    lab.refuses("- vm_destroy: {stop: true}").says("protected");
    lab.apply("- vm_config: {protection: false}").success();
    lab.refuses("- vm_destroy:").says("stop: true");
    lab.play("- vm_destroy: {stop: true}")
        .plan("")
        .success()
        .says("destroys");
    lab.run().success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn a_guest_that_ignores_shutdown_is_cut_off_only_on_request() {
    let lab = Lab::new(&with_web1(
        "",
        "running: true, behaviour: {ignores_shutdown: true}",
    ));
    lab.apply("- vm_power: {state: stopped, timeout: 5}")
        .exits(2)
        .says("force: true");
    assert!(lab.guest(101).running);
    lab.apply("- vm_power: {state: stopped, timeout: 5, force: true}")
        .success();
    assert!(!lab.guest(101).running);
    lab.settled();
}

#[test]
fn text_cannot_escape_a_property_string_a_path_or_the_snippet_directory() {
    let lab = Lab::new(&with_web1("", ""));
    for (task, cause) in [
        ("vm_config: {net0: {bridge: 'vmbr0,link_down=1'}}", "comma"),
        ("vm_config: {ciuser: \"me\\nruncmd: [x]\"}", "one line"),
        (
            "vm_config: {cicustom: {user: 'local:snippets/../../x'}}",
            "takes a snippet",
        ),
        (
            "vm_config: {net0: {brige: vmbr0}}",
            "did you mean `bridge`?",
        ),
        ("vm_config: {tags: ['a/b']}", "not a valid tag"),
        (
            "vm_config: {node: 'pve1/../../access', cores: 2}",
            "has no node",
        ),
        (
            "vm_clone: {template: debian-12, vmid: 102, name: x, storage: '../ceph'}",
            "has no storage",
        ),
        (
            "disk_resize: {disk: 'scsi0&size=1T', size: 40G}",
            "not a disk's slot",
        ),
        (
            "snippet_upload: {storage: local, filename: ../../x, content: a}",
            "filename",
        ),
    ] {
        lab.refuses(&format!("- {task}")).says(cause);
    }
}

#[test]
fn yamls_booleans_become_what_pve_takes_and_an_empty_value_is_refused() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_config: {scsi0: {discard: on}, hotplug: false, startup: {order: 1, up: 30}}")
        .success();
    assert!(lab.value(101, "scsi0").contains("discard=on"));
    assert_eq!(
        [lab.value(101, "hotplug"), lab.value(101, "startup")],
        ["0", "order=1,up=30"]
    );
    lab.settled();
    lab.refuses("- vm_config: {net0: ''}").says("delete: net0");
}

#[test]
fn what_pve_does_to_the_boot_order_is_in_the_plan() {
    let lab = Lab::new(&with_web1(
        "net0: 'virtio,bridge=vmbr0', boot: 'order=scsi0;net0'",
        "",
    ));
    for (settings, order) in [
        ("sata0: none", "order=scsi0;net0;sata0"),
        ("delete: net0", "order=scsi0;sata0"),
    ] {
        lab.play(&format!("- vm_config: {{{settings}}}"))
            .plan("")
            .success()
            .says(&format!("-> {order}"));
        lab.run().success();
        assert_eq!(lab.value(101, "boot"), order);
        lab.settled();
    }
}

#[test]
fn an_iso_is_looked_for_before_the_first_write_and_takes_its_size_along_when_ejected() {
    let lab = Lab::new("files: [{volid: 'local:iso/debian.iso', content: a}]");
    let tasks =
        |iso: &str| format!("- vm_clone: {{template: debian-12}}\n- vm_config: {{ide0: '{iso}'}}");
    lab.refuses(&tasks("local:iso/debain.iso"))
        .says("did you mean `debian.iso`?");
    lab.apply(&tasks("local:iso/debian.iso")).success();
    lab.play(&tasks("none"))
        .plan("")
        .success()
        .says("- ide0.size");
    lab.run().success();
    assert_eq!(lab.value(101, "ide0"), "none,media=cdrom");
}

#[test]
fn restarted_is_another_word_for_rebooted() {
    let lab = Lab::new(&with_web1("", "running: true"));
    let before = lab.guest(101).boots.len();
    lab.apply("- vm_power: {state: restarted}").success();
    assert_eq!(lab.guest(101).boots.len(), before + 1);
}

#[test]
fn the_caret_is_under_the_argument_that_a_message_names() {
    let lab = Lab::new("");
    lab.refuses("- vm_config: {net0: {brige: vmbr0}}")
        .says("site.yml:5:25");
    lab.refuses("- firewall_rule: {comment: a, action: accept, scope: cluster}")
        .says("site.yml:5:43");
}

#[test]
fn a_size_is_read_cleanly_or_refused() {
    let lab = Lab::new(&with_web1("", ""));
    lab.refuses("- vm_config: {scsi1: 'ceph:40,size=50G'}")
        .says("two sizes");
    lab.apply("- vm_config: {scsi1: 'ceph: 2', memory: '{{ 4096 / 2 }} '}")
        .success();
    assert_eq!(
        (
            lab.value(101, "memory"),
            lab.value(101, "scsi1").ends_with("size=2G")
        ),
        ("2048".into(), true)
    );
}

#[test]
fn a_new_clones_description_is_in_the_plan() {
    Lab::new("")
        .play("- vm_clone: {template: debian-12, description: hello}")
        .plan("")
        .success()
        .says("+ description: hello");
}

#[test]
fn a_wrong_name_gets_the_help_that_fits() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- sdn_zone: {name: lab, type: simple}\n- sdn_vnet: {name: v1, zone: lab}")
        .success();
    lab.refuses("- vm_config: {net0: {bridge: v1}}")
        .says("`sdn_apply`");
    lab.refuses("- ct_config: {hostname: box}").says("`name`");
}
