use super::{per_node, stored};
use crate::fleet::lab::{KEY_A, Lab, with_web1};

const ROLLOUT: &str = r##"
    - vm_clone: {template: debian-12, ipconfig0: "ip={{ address | default('192.0.2.10') }}/24"}
    - name: seed
      cloudinit_iso:
        storage: local
        user_data: "#cloud-config\npassword: {{ password | default('sesame-42') }}\n"
        vendor_data: {packages: [nginx], bootcmd: ["which {{ package | default('nginx') }}"]}
    - vm_power: {state: started}
"##;

#[test]
fn f3_custom_user_data_reaches_the_guest_with_only_a_token() {
    let lab = per_node("").hosts("web1: {pve_vmid: 101, pve_node: pve2}");
    lab.play(ROLLOUT)
        .plan("")
        .success()
        .says("an ISO on local on pve2")
        .never_says("sesame-42");
    lab.run_with("-vvv -D").success().never_says("sesame-42");
    let guest = lab.guest(101);
    let got = guest.received().unwrap();
    assert_eq!(got.user_data, "#cloud-config\npassword: sesame-42\n");
    assert!(got.vendor_data.starts_with("#cloud-config\n") && got.vendor_data.contains("nginx"));
    assert!(
        got.network_data.contains("192.0.2.10")
            && got.meta_data.contains(r#""local-hostname": "web1""#)
    );
    assert!(
        !format!("{:?}", guest.config).contains("cloudinit"),
        "PVE's own drive is gone"
    );
    assert_eq!(
        (
            stored(&lab, "pve2", "iso").len(),
            lab.sim.state().strays().len()
        ),
        (1, 0)
    );
    lab.settled();
    lab.refuses("- cloudinit_regen:").says("from the ISO");

    lab.play("- vm_destroy: {stop: true}")
        .plan("")
        .success()
        .says("pvbook-ci-101-");
    lab.run().success();
    assert_eq!(
        (stored(&lab, "pve2", "iso").len(), lab.vmids().len()),
        (0, 0)
    );
}

#[test]
fn a_changed_input_replaces_the_iso_and_says_what_the_guest_will_do() {
    let lab = Lab::new("");
    lab.apply(ROLLOUT).success();
    let change = |flags: &str, reruns: bool| {
        let before = stored(&lab, "pve1", "iso");
        lab.play(ROLLOUT).plan(flags).success().says(if reruns {
            "re-runs cloud-init"
        } else {
            "needs reboot"
        });
        let result = lab.run_with(flags).success().task("web1", "seed").result;
        assert_eq!(
            (&result["reruns_first_boot"], &result["reboot_needed"]),
            (&reruns.into(), &true.into())
        );
        let after = stored(&lab, "pve1", "iso");
        assert!(after.len() == 1 && after != before, "{after:?}");
        lab.apply("- vm_power: {state: rebooted, only_if_needed: true}")
            .success();
        assert_eq!(lab.guest(101).boots.last().unwrap().first_boot, reruns);
    };
    change("-e package=git", false);
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .vendor_data
            .contains("git")
    );
    change("-e package=git -e address=192.0.2.20", true);
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .network_data
            .contains("192.0.2.20")
    );
}

#[test]
fn vendor_data_alone_keeps_pves_own_user_data_and_ovmf_gets_scsi() {
    let lab = Lab::new(&with_web1("bios: ovmf", ""));
    lab.apply(&format!(
        "- vm_config: {{ciuser: admin, sshkeys: '{KEY_A}', cipassword: sesame-42}}\n\
         - cloudinit_iso: {{vendor_data: '#!/bin/sh', meta_data: {{instance-id: fixed}}}}\n\
         - vm_power: {{state: started}}"
    ))
    .success();
    let guest = lab.guest(101);
    let got = guest.received().unwrap();
    assert!(
        got.user_data.contains("user: admin") && got.user_data.contains(KEY_A),
        "{got:?}"
    );
    assert_eq!(got.instance_id, "fixed");
    assert!(
        lab.value(101, "scsi30")
            .starts_with("cephfs:iso/pvbook-ci-101-")
    );
    lab.settled();
}

#[test]
fn isos_are_kept_for_snapshots_and_followed_to_a_former_node() {
    let lab = per_node(&with_web1("", ""));
    let task = |n: u32| format!("- cloudinit_iso: {{storage: local, user_data: {{n: {n}}}}}");
    lab.apply(&task(1)).success();
    lab.sim.move_guest(101, "pve2").unwrap();
    lab.run().success();
    assert_eq!(
        [
            stored(&lab, "pve1", "iso").len(),
            stored(&lab, "pve2", "iso").len()
        ],
        [0, 1]
    );
    assert!(lab.value(101, "description").contains("iso=local@pve2)"));
    lab.settled();

    lab.sim
        .api(
            "POST",
            "/nodes/pve2/qemu/101/snapshot",
            &[("snapname", "before")],
        )
        .unwrap();
    lab.apply(&task(2)).success();
    assert_eq!(stored(&lab, "pve2", "iso").len(), 2);
    lab.settled();
    std::fs::write(
        lab.sim
            .file_path("pve2", "local:iso/pvbook-ci-1010-a-b.iso")
            .unwrap(),
        "another's",
    )
    .unwrap();
    lab.apply("- vm_destroy:").success();
    assert_eq!(stored(&lab, "pve2", "iso"), ["pvbook-ci-1010-a-b.iso"]);
}

#[test]
fn data_that_cloud_init_would_ignore_is_refused() {
    let lab = Lab::new(&with_web1("", ""));
    for (arguments, says) in [
        ("user_data: 'files/user.yml'", "lookup("),
        (r##"user_data: "#cloud-config\na: [b""##, "not valid YAML"),
        ("network_data: {ethernets: {}}", "version"),
        ("meta_data: text", "YAML map"),
        ("storage: ceph", "holds no files"),
    ] {
        lab.refuses(&format!("- cloudinit_iso: {{{arguments}}}"))
            .says(says);
    }
}

#[test]
fn an_iso_is_kept_for_exactly_the_snapshots_that_need_it() {
    let lab = Lab::new(&with_web1("", ""));
    let seed = |n: u32| format!("- cloudinit_iso: {{storage: local, user_data: {{n: {n}}}}}\n");
    // The VM is left with a snapshot that is not its parent.
    let snapshots = "- {vm_snapshot: {snapshot: '{{ item }}'}, loop: [aa, bb]}\n\
                     - {vm_snapshot: {snapshot: aa, state: '{{ item }}'}, loop: [rollback, absent]}\n";
    lab.apply(&(seed(1) + snapshots)).success();
    let needed = stored(&lab, "pve1", "iso").remove(0);
    lab.apply(&(seed(2) + &seed(3))).success();
    let kept = stored(&lab, "pve1", "iso");
    assert!(kept.len() == 2 && kept.contains(&needed), "{kept:?}");
}

#[test]
fn an_unanswered_removal_of_an_old_iso_does_not_keep_the_vm_from_starting() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- cloudinit_iso: {storage: local, user_data: {n: 1}}")
        .success();
    lab.inject("drop,method=DELETE");
    lab.apply("- cloudinit_iso: {user_data: {n: 2}}\n- vm_power: {state: started}")
        .success();
    assert_eq!(
        (stored(&lab, "pve1", "iso").len(), lab.guest(101).running),
        (1, true)
    );
}

#[test]
fn an_iso_that_a_clone_still_has_in_its_drive_is_kept() {
    let lab = Lab::new(&with_web1("", ""));
    let seed = |n: u32| format!("- cloudinit_iso: {{storage: local, user_data: {{n: {n}}}}}\n");
    let clone = "- vm_clone: {template: 101, vmid: 102, name: copy}\n";
    lab.apply(&seed(1)).success();
    lab.play(&(clone.to_owned() + &seed(2)))
        .plan("")
        .success()
        .says("is kept")
        .never_says("cloud-init data");
    lab.run().success();
    assert_eq!(stored(&lab, "pve1", "iso").len(), 2);
    lab.play(&seed(2)).settled();

    lab.apply("- vm_destroy: {vmid: 101}")
        .success()
        .says("VM 102 (copy)");
    let [kept] = &stored(&lab, "pve1", "iso")[..] else {
        panic!("one ISO is left")
    };
    assert!(lab.value(102, "ide0").contains(kept));
    lab.sim
        .api("POST", "/nodes/pve1/qemu/102/status/start", &[])
        .unwrap();
    assert!(lab.guest(102).running);
}

#[test]
fn an_iso_goes_once_the_clone_has_its_own() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply(
        "
        - cloudinit_iso: {storage: local, user_data: {n: 1}}
        - vm_clone: {template: 101, vmid: 102, name: copy}
        - cloudinit_iso: {user_data: {n: 2}}
        - cloudinit_iso: {vmid: 102, name: copy, user_data: {n: 3}}
        - vm_destroy: {vmid: 101}
        ",
    )
    .success();
    let left = stored(&lab, "pve1", "iso");
    assert!(
        left.len() == 1 && left[0].starts_with("pvbook-ci-102-"),
        "{left:?}"
    );
}

#[test]
fn the_iso_stays_out_of_the_boot_order() {
    let lab = Lab::new("");
    let tasks = "
        - vm_clone: {template: debian-12, boot: {order: [scsi0]}}
        - cloudinit_iso: {user_data: {n: '{{ n }}'}}
        - vm_power: {state: started}
    ";
    for flags in ["-e n=1", "-e n=2"] {
        lab.play(tasks)
            .plan(flags)
            .success()
            .never_says("ide0;")
            .never_says(";ide0");
        lab.run_with(flags).success().never_says("new boot");
        assert_eq!(
            (lab.value(101, "boot"), lab.guest(101).pending.get("boot")),
            ("order=scsi0".into(), None)
        );
        assert_eq!(
            lab.without_writes(|| lab.run_with(flags))
                .success()
                .changed(),
            0
        );
    }
}

#[test]
fn a_boot_order_that_names_the_iso_is_left_alone() {
    let lab = Lab::new(&with_web1("", ""));
    let seed = "- cloudinit_iso: {user_data: {n: '{{ n | default(1) }}'}}";
    lab.apply(&format!(
        "{seed}\n- vm_config: {{boot: {{order: [scsi0, ide0]}}}}"
    ))
    .success();
    lab.play(seed).settled();
    assert_eq!(lab.run_with("-e n=2").success().changed(), 1);
    assert_eq!(lab.value(101, "boot"), "order=scsi0;ide0");
}

#[test]
fn a_migration_that_a_local_iso_hinders_says_how_to_keep_the_data() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- cloudinit_iso: {storage: local}").success();
    lab.refuses("- vm_migrate: {target: pve2}")
        .says("`cloudinit_iso` a shared `storage`")
        .never_says("eject");
}

#[test]
fn the_secrets_of_a_cloud_config_are_masked_and_its_plain_words_are_not() {
    let lab = Lab::new(&with_web1("", ""));
    lab.play(
        "
        - set_fact:
            config:
              hostname: '{{ inventory_hostname }}'
              packages: [nginx]
              users: [{name: debian, plain_text_passwd: canary-one}]
              chpasswd: {list: ['root:canary-two']}
              runcmd: [tailscale up --authkey canary-three, [k3s, agent, --token, canary-five, --psk=canary-six]]
              write_files: [{path: /etc/a, content: canary-four}, {path: /etc/b, content: '3'}]
              tailscale: {authkey: canary-seven, allowlist: [web1], cert_content: canary-eight, content: 48213377}
          no_log: true
        - cloudinit_iso: {user_data: '{{ config }}'}
        - debug: {var: config}
        ",
    );
    let ran = lab.command("run", "").run().success().never_says("canary");
    ran.says("web1 : ok=3")
        .says("nginx")
        .says("debian")
        .never_says("48213377");
}

#[test]
fn the_header_of_text_data_is_no_secret_and_utf16_without_a_mark_is_refused() {
    let lab = Lab::new(&with_web1("", ""));
    lab.refuses("- cloudinit_iso: {vendor_data: \"#cloud-config\\na: b\", user_data: oops}")
        .says("begin it with `#cloud-config`");
    let wide: Vec<u8> = "#cloud-config\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    lab.project.write_bytes("wide.yml", &wide);
    lab.refuses("- snippet_upload: {storage: local, filename: a.yml, src: wide.yml}")
        .says("UTF-16");
}

#[test]
fn a_pending_boot_order_outlives_the_first_iso() {
    let files = "files: [{volid: 'local:iso/a.iso', content: x}]\n";
    let lab = Lab::new(&format!("{files}{}", with_web1("", "running: true")));
    lab.apply(
        "- vm_config: {ide0: 'local:iso/a.iso'}\n\
         - cloudinit_iso: {storage: local}\n\
         - vm_power: {state: rebooted}",
    )
    .success();
    assert_eq!(lab.value(101, "boot"), "order=scsi0;net0;ide0");
}
