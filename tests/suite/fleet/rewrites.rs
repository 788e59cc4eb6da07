//! Values that PVE stores in another form, or reads only when it makes a volume: each holds after one run, or is
//! refused before a write.

use super::lab::{KEY_A, Lab, with_web1};

/// Runs the tasks, and once more to see that nothing is left to do.
#[track_caller]
fn converges(lab: &Lab, tasks: &str) {
    lab.apply(tasks).success();
    lab.settled();
}

fn as_root(lab: &Lab) {
    let password = lab.sim.password("root@pam").unwrap();
    lab.project.write(
        "inventory/group_vars/all.yml",
        &format!("{{pve_user: root@pam, pve_password: '{password}'}}"),
    );
}

#[test]
fn a_limit_in_bytes_reaches_the_disk() {
    let lab = Lab::new(&with_web1("", ""));
    converges(
        &lab,
        "- vm_config: {scsi0: {bps_rd: 10485760, bps_wr: 524288, mbps_rd_max: 20, bps_rd_length: 5}}",
    );
    assert!(
        lab.value(101, "scsi0")
            .contains("bps_rd_max_length=5,mbps_rd=10,mbps_rd_max=20,mbps_wr=0.5")
    );
    lab.refuses("- vm_config: {scsi0: {mbps: 50}}")
        .says("`mbps_rd` beside `mbps`");
    converges(
        &lab,
        "- vm_config: {delete: [scsi0.bps_wr, scsi0.bps_rd_length]}",
    );
    assert!(
        lab.value(101, "scsi0")
            .ends_with("disk-0,mbps_rd=10,mbps_rd_max=20,size=32G")
    );
}

#[test]
fn proxmox_kvm_keeps_a_limit_in_bytes() {
    let lab = Lab::new(&with_web1("", ""));
    converges(
        &lab,
        "- proxmox_kvm: {node: pve1, name: web1, update: true, update_unsafe: true, scsi: {scsi0: 'ceph:32,bps=2097152'}}",
    );
    assert!(lab.value(101, "scsi0").contains(",mbps=2,"));
}

#[test]
fn what_pve_would_store_as_something_else_is_refused() {
    let lab = Lab::new(&with_web1("", ""));
    as_root(&lab);
    for (settings, cause) in [
        ("cpuunits: 20000", "lower `cpuunits` to 10000"),
        ("smp: 2", "give `sockets` and `cores`"),
        (r#"ciuser: '"me"'"#, "strip both"),
        ("scsi0: {cyls: 100}", "no longer stores"),
        ("ide0: /var/lib/vz/template/iso/a.iso", "volume id"),
        ("sata0: 'ceph:4,media=cdrom'", "not a size"),
        (
            "scsi1: 'ceph:0,import-from=ceph:vm-101-disk-0,size=40G'",
            "size of what it imports",
        ),
        ("boot: 'cdn,order=scsi0'", "dropped by PVE"),
        ("cores: 2, boot: {order: [scsi7]}", "does not have"),
        ("delete: ide2.media", "cannot be deleted by itself"),
        ("cores: 2, scsi0: {format: qcow2}", "is raw, not qcow2"),
        ("scsi0: {bps: 1, mbps: 1}", "given twice"),
        ("description: '0'", "only 0"),
        ("delete: unused0", "destroys its volume"),
        ("delete: vmstate", "destroys its volume"),
    ] {
        lab.refuses(&format!("- vm_config: {{{settings}}}"))
            .says(cause);
    }
}

#[test]
fn values_that_pve_generates_or_respells_hold() {
    let lab = Lab::new(&with_web1("agent: '1,freeze-fs-on-backup=0'", ""));
    as_root(&lab);
    converges(
        &lab,
        "- vm_config: {vmgenid: 1, boot: 'order=net0 scsi0', hotplug: [], agent: {freeze-fs: true}}",
    );
    assert_eq!(lab.value(101, "vmgenid").len(), 36);
    assert_eq!(
        ["boot", "hotplug", "agent"].map(|key| lab.value(101, key)),
        ["order=net0;scsi0", "0", "1,freeze-fs-on-backup=1"]
    );
}

#[test]
fn the_case_of_a_tag_counts_where_the_cluster_says_so() {
    for (keeps_case, stored) in [(true, "Web"), (false, "web")] {
        let lab = Lab::new(&format!(
            "datacenter: {{tags_keep_case: {keeps_case}}}\n{}",
            with_web1("tags: web", "")
        ));
        converges(&lab, "- vm_config: {tags: Web}");
        assert_eq!(lab.value(101, "tags"), stored);
    }
}

#[test]
fn a_colon_in_a_keys_comment_does_not_break_the_user_data() {
    let lab = Lab::new(&with_web1("", ""));
    let key = KEY_A.rsplit_once(' ').unwrap().0;
    converges(
        &lab,
        &format!(
            "- vm_config: {{sshkeys: ['{key} ssh:', '{key} laptop: at 10:30']}}\n- vm_power: {{state: started}}"
        ),
    );
    let user_data = lab.guest(101).received().unwrap().user_data.clone();
    assert!(
        user_data.contains(&format!("  - {key} ssh\n  - {key} laptop at 10:30\n")),
        "{user_data}"
    );
    lab.refuses(&format!(
        r#"- vm_config: {{sshkeys: 'command="echo a: b" {key}'}}"#
    ))
    .says("would break the YAML");
}

#[test]
fn a_windows_vm_keeps_the_machine_version_that_pve_pinned() {
    let lab = Lab::new("");
    converges(&lab, "- vm_create: {ostype: win11, machine: q35}");
    assert!(lab.value(101, "machine").starts_with("pc-q35-"));
    converges(&lab, "- vm_config: {ostype: l26, machine: q35}");
    assert_eq!(lab.value(101, "machine"), "q35");
    lab.play("- vm_config: {ostype: win10, machine: q35}")
        .plan("")
        .success()
        .says("q35 -> pc-q35-");
    lab.run().success();
    assert!(lab.value(101, "machine").starts_with("pc-q35-"));
    lab.settled();
}

#[test]
fn a_password_is_plain_for_windows_and_hashed_for_any_other_system() {
    let lab = Lab::new("").numbered(1);
    converges(
        &lab,
        "- vm_clone: {template: debian-12, ostype: win11, cipassword: sesame-42}",
    );
    assert_eq!(lab.value(101, "cipassword"), "sesame-42");
    converges(&lab, "- vm_config: {ostype: l26, cipassword: sesame-43}");
    assert!(lab.value(101, "cipassword").starts_with("$5$"));
    converges(
        &lab,
        "- vm_create: {vmid: 102, name: new, cipassword: sesame-44}",
    );
    assert!(lab.value(102, "cipassword").starts_with("$5$"));

    lab.apply("- vm_power: {state: started}").success();
    lab.refuses("- vm_config: {ostype: win11, cipassword: sesame-43}")
        .says("until its next start");
    converges(
        &lab,
        "- vm_power: {state: stopped}\n- vm_config: {ostype: win11, cipassword: sesame-43}",
    );
    assert_eq!(lab.value(101, "cipassword"), "sesame-43");
    lab.refuses("- vm_config: {cipassword: '$6$salt$hash'}")
        .says("plain password");
    lab.refuses("- vm_config: {cipassword: 'sesame-45 '}")
        .says("strip the spaces");
}

#[test]
fn an_efi_or_tpm_disk_keeps_the_options_that_it_was_made_with() {
    let lab = Lab::new(&with_web1("", ""));
    converges(
        &lab,
        "- vm_config: {efidisk0: {storage: ceph}, tpmstate0: {storage: ceph, version: v2.0}}",
    );
    lab.play("- vm_config: {efidisk0: {efitype: 2m, pre-enrolled-keys: false}}")
        .settled();
    for settings in [
        "efidisk0: {efitype: 4m}",
        "efidisk0: {storage: ceph, pre-enrolled-keys: true}",
        "tpmstate0: {version: v1.2}",
        "delete: tpmstate0.version",
    ] {
        lab.refuses(&format!("- vm_config: {{{settings}}}"))
            .says("cannot change in an existing volume");
    }
}

#[test]
fn what_counts_only_for_a_new_disk_is_compared_with_the_one_in_the_slot() {
    let lab = Lab::new(&with_web1("", ""));
    let import = |source: &str| {
        format!(
            "- vm_create: {{vmid: 102, name: new, scsi0: {{storage: ceph, import-from: '{source}'}}}}"
        )
    };
    lab.apply(&import("ceph:vm-101-disk-0")).success();
    lab.settled().never_says("imported from");
    lab.play(&import("ceph:vm-101-disk-1"))
        .settled()
        .says("was imported from something other");
    lab.play("- vm_config: {scsi0: {storage: ceph, size: 8G, format: qcow2}, ide2: 'local-lvm:cloudinit'}");
    lab.settled()
        .says("has 32G, not the 8G")
        .says("is raw, not qcow2")
        .says("is not on local-lvm");
    lab.play(
        "- vm_config: {scsi0: {storage: ceph, size: 32G, format: raw}, ide2: 'ceph:cloudinit,format=raw'}",
    );
    lab.settled().never_says("a setting");
}

#[test]
fn attaching_a_volume_with_another_size_is_refused() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:8'", ""));
    let volume = lab.sim.state().disk(101, "scsi1").unwrap().volid.clone();
    lab.apply("- vm_config: {delete: scsi1}").success();
    lab.refuses(&format!("- vm_config: {{scsi2: '{volume},size=20G'}}"))
        .says("has 8G, not 20G");
    converges(&lab, &format!("- vm_config: {{scsi2: '{volume},size=8G'}}"));
}

#[test]
fn smbios_texts_keep_their_meaning() {
    let lab = Lab::new(&with_web1("smbios1: 'base64=1,product=Ym94'", ""));
    lab.refuses("- vm_config: {smbios1: {serial: abcd}}")
        .says("b64encode");
    lab.refuses("- vm_config: {smbios1: {serial: abcd, base64: false}}")
        .says("give `product` too");
    converges(
        &lab,
        "- vm_config: {smbios1: {serial: YWJjZA==, base64: true}}",
    );
    assert!(lab.value(101, "smbios1").contains("product=Ym94"));
}

#[test]
fn protection_is_lifted_before_a_drive_is_detached() {
    let lab = Lab::new(&with_web1("scsi1: 'ceph:8', protection: 1", ""));
    lab.refuses("- vm_config: {delete: [agent, scsi1]}")
        .says("is protected");
    converges(&lab, "- vm_config: {protection: false, delete: scsi1}");
    assert!(lab.value(101, "scsi1").is_empty() && !lab.value(101, "unused0").is_empty());
}

#[test]
fn the_plan_says_that_a_boot_order_takes_the_place_of_bootdisk() {
    let lab = Lab::new(&with_web1("boot: cdn, bootdisk: scsi0", ""));
    lab.play("- vm_config: {boot: {order: [scsi0]}}")
        .plan("")
        .success()
        .says("- bootdisk");
    lab.run().success();
    assert_eq!(lab.value(101, "bootdisk"), "");
}

#[test]
fn a_running_vms_file_system_waits_for_a_reboot() {
    for running in [true, false] {
        let lab = Lab::new(&with_web1("", &format!("running: {running}")));
        let plan = lab
            .play("- disk_resize: {disk: scsi0, size: 40G}")
            .plan("")
            .success();
        assert_eq!(plan.contains("at the next boot"), running, "{plan}");
        assert_eq!(plan.contains("needs reboot"), running, "{plan}");
    }
}

#[test]
fn proxmox_kvm_names_the_settings_that_an_existing_vm_does_not_get() {
    let lab = Lab::new(&with_web1("", ""));
    lab.play("- proxmox_kvm: {node: pve1, name: web1, cores: 4, memory: 2048}");
    lab.settled()
        .says("without `update: true`, and different there: `cores`\"");
}

#[test]
fn a_disk_that_has_grown_since_still_matches_the_size_that_it_was_made_with() {
    let lab = Lab::new("");
    let tasks = |size: &str| {
        format!(
            "- vm_create: {{scsi0: {{storage: ceph, size: {size}}}}}\n- vm_config: {{scsi1: 'ceph:2'}}\n\
             - disk_resize: {{disk: scsi0, size: 20G}}\n- disk_resize: {{disk: scsi1, size: 5G}}"
        )
    };
    lab.apply(&tasks("8G")).success();
    lab.settled().never_says("resizes nothing");
    lab.play(&tasks("4G")).settled().says("has 20G, not the 4G");
}

#[test]
fn a_forced_disk_is_checked_like_any_setting() {
    let lab = Lab::new(&with_web1("sata0: 'ceph:8'", "running: true"));
    let forced = |more: &str| {
        format!(
            "- proxmox_disk: {{vmid: 101, disk: sata0, storage: ceph, size: 2, create: forced, {more}}}"
        )
    };
    lab.refuses(&forced("mbps: 5, mbps_rd: 5"))
        .says("`mbps_rd` beside `mbps`");
    lab.refuses(&forced("cyls: 100")).says("no longer stores");
    lab.play(&forced("ssd: true"))
        .plan("")
        .success()
        .says("needs reboot");
    lab.run().success().says("gets its new sata0");
}

#[test]
fn a_vm_that_exists_is_compared_with_the_node_that_it_was_to_be_made_on() {
    let lab = Lab::new(&with_web1("", ""));
    for module in ["vm_create", "proxmox_kvm"] {
        lab.play(&format!(
            "- {module}: {{vmid: 101, name: web1, node: pve1}}"
        ))
        .settled()
        .never_says("not on");
        lab.play(&format!(
            "- {module}: {{vmid: 101, name: web1, node: pve2}}"
        ))
        .settled()
        .says("not on the `node` pve2");
    }
}
