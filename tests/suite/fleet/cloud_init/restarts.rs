//! A guest is rebooted for new cloud-init data exactly when it has not booted with it.

use crate::fleet::lab::{Lab, with_web1};

const CONVERGE: &str =
    "- {name: regen, cloudinit_regen: }\n- vm_power: {state: rebooted, only_if_needed: true}";

/// A running VM whose image pvbook has built.
fn running() -> Lab {
    let lab = Lab::new(&with_web1("ciuser: first, ipconfig0: ip=192.0.2.5/24", ""));
    lab.apply("- cloudinit_regen:\n- vm_power: {state: started}")
        .success();
    lab
}

fn boots(lab: &Lab) -> usize {
    lab.guest(101).boots.len()
}

#[track_caller]
fn converges_without_a_reboot(lab: &Lab) {
    let before = boots(lab);
    lab.play(CONVERGE)
        .plan("--exit-code")
        .success()
        .never_says("re-runs cloud-init");
    assert_eq!((lab.run().success().changed(), boots(lab)), (0, before));
    lab.settled();
}

#[test]
fn a_pending_reboot_survives_migrations_by_anyone() {
    let lab = running();
    // The second change finds the first one's reminder in effect.
    for (user, route) in [("second", &["pve2"][..]), ("third", &["pve3", "pve2"])] {
        lab.apply(&format!(
            "- vm_config: {{ciuser: {user}}}\n- cloudinit_regen:"
        ))
        .success();
        route
            .iter()
            .for_each(|node| lab.sim.move_guest(101, node).unwrap());
        let result = lab
            .play("- {name: regen, cloudinit_regen: }")
            .settled()
            .task("web1", "regen")
            .result;
        assert_eq!(result["pending"], serde_json::json!(["cloud-init"]));
        lab.apply(CONVERGE).success();
        assert!(lab.guest(101).received().unwrap().user_data.contains(user));
        lab.settled();
    }
    assert_eq!(boots(&lab), 3);
}

#[test]
fn a_restart_by_anyone_settles_it_and_a_later_migration_does_not_bring_it_back() {
    let lab = running();
    lab.apply("- vm_config: {ciuser: second}\n- cloudinit_regen:")
        .success();
    for verb in ["stop", "start"] {
        lab.sim
            .api("POST", &format!("/nodes/pve1/qemu/101/status/{verb}"), &[])
            .unwrap();
    }
    lab.apply("- vm_migrate: {target: pve2}").success();
    converges_without_a_reboot(&lab);
}

#[test]
fn a_task_that_names_the_reminders_key_does_not_cancel_it() {
    let lab = running();
    lab.apply(
        "- vm_config: {ciuser: second}\n- vm_config: {delete: autostart}\n- vm_migrate: {target: pve2}",
    )
    .success();
    assert!(!lab.guest(101).pending.is_empty());
}

#[test]
fn a_restart_without_a_regeneration_needs_no_second_one() {
    let lab = running();
    lab.apply(
        "- vm_config: {ipconfig0: ip=192.0.2.6/24, cipassword: sesame-42}\n- vm_power: {state: rebooted}",
    )
    .success();
    converges_without_a_reboot(&lab);
}

#[test]
fn a_vm_that_booted_with_its_settings_is_not_rebooted_when_first_seen() {
    converges_without_a_reboot(&Lab::new(&with_web1("ciuser: first", "running: true")));
}

#[test]
fn somebody_elses_change_is_delivered() {
    let unrecorded = Lab::new(&with_web1("ciuser: first", "running: true"));
    for (lab, change) in [
        (running(), ("ipconfig0", "ip=192.0.2.7/24")),
        (unrecorded, ("ciuser", "other")),
    ] {
        lab.sim
            .api("PUT", "/nodes/pve1/qemu/101/config", &[change])
            .unwrap();
        lab.apply(CONVERGE).success();
        assert_eq!(boots(&lab), 2);
    }
}

#[test]
fn a_drive_that_is_added_to_a_running_vm_needs_a_reboot() {
    let lab = Lab::new(&with_web1(
        "ide2: ~, bios: ovmf, ciuser: first",
        "running: true",
    ));
    lab.apply(CONVERGE).success();
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .user_data
            .contains("first")
    );
}

#[test]
fn new_dns_settings_on_the_node_are_reported_as_a_new_instance() {
    let change = |lab: &Lab| {
        lab.sim
            .api(
                "PUT",
                "/nodes/pve1/dns",
                &[("search", "example.org"), ("dns1", "192.0.2.54")],
            )
            .unwrap();
    };
    let lab = running();
    change(&lab);
    lab.play(CONVERGE)
        .plan("--exit-code")
        .exits(3)
        .says("re-runs cloud-init")
        .says("DNS settings from pve1");
    assert_eq!((lab.run().success().changed(), boots(&lab)), (1, 1));
    lab.settled();
    lab.apply("- vm_power: {state: rebooted}").success();
    assert!(lab.guest(101).boots[1].first_boot);

    let lab = Lab::new(&with_web1(
        "nameserver: 192.0.2.1, searchdomain: example.net",
        "",
    ));
    lab.apply("- cloudinit_regen:").success();
    change(&lab);
    lab.settled();
}

#[test]
fn a_rollback_needs_no_reboot() {
    let lab = running();
    lab.apply(&format!(
        "- vm_snapshot: {{snapshot: before}}\n- vm_config: {{ciuser: second}}\n{CONVERGE}"
    ))
    .success();
    let rollback = "- vm_snapshot: {snapshot: before, state: rollback}";
    lab.play(&format!("{rollback}\n{CONVERGE}"))
        .plan("")
        .success()
        .never_says("regenerated");
    lab.apply(rollback).success();
    converges_without_a_reboot(&lab);
}

#[test]
fn a_guest_that_powers_itself_off_before_its_reboot_can_still_be_changed() {
    for change in [
        "- vm_config: {cores: 2}",
        "- disk_resize: {disk: scsi0, size: 40G}",
        "- cloudinit_regen:",
    ] {
        let lab = running();
        lab.apply("- vm_config: {ciuser: second}").success();
        lab.sim.power_off_from_inside(101).unwrap();
        lab.apply(&format!(
            "{change}\n- vm_power: {{state: started}}\n{CONVERGE}"
        ))
        .success();
        assert!(
            lab.guest(101)
                .received()
                .unwrap()
                .user_data
                .contains("second")
        );
        assert_eq!(boots(&lab), 2);
    }
}

#[test]
fn a_vm_with_autostart_keeps_it_and_its_pending_reboot_through_a_migration() {
    let lab = Lab::new(&with_web1("autostart: 1", "running: true"));
    lab.apply("- vm_config: {ciuser: second, autostart: true}\n- cloudinit_regen:")
        .success();
    lab.sim.move_guest(101, "pve2").unwrap();
    lab.apply("- vm_migrate: {target: pve3}").success();
    let result = lab
        .play("- {name: regen, cloudinit_regen: }")
        .settled()
        .task("web1", "regen")
        .result;
    assert_eq!(result["pending"], serde_json::json!(["cloud-init"]));
    lab.apply(CONVERGE).success();
    assert_eq!(
        (boots(&lab), lab.value(101, "autostart").as_str()),
        (2, "1")
    );
    lab.settled();
}

#[test]
fn a_running_ovmf_guest_with_its_drive_on_ide_is_not_refused_when_first_seen() {
    converges_without_a_reboot(&Lab::new(&with_web1(
        "bios: ovmf, ciuser: first",
        "running: true",
    )));
}

/// Restarts the VM behind pvbook's back, and waits for its agent.
fn restart_by_hand(lab: &Lab) {
    for verb in ["stop", "start"] {
        lab.sim
            .api("POST", &format!("/nodes/pve1/qemu/101/status/{verb}"), &[])
            .unwrap();
    }
    lab.apply("- vm_wait:").success();
}

#[test]
fn somebody_elses_change_needs_no_reboot_after_their_own() {
    let lab = running();
    lab.sim
        .api(
            "PUT",
            "/nodes/pve1/qemu/101/config",
            &[("ipconfig0", "ip=192.0.2.7/24")],
        )
        .unwrap();
    restart_by_hand(&lab);
    converges_without_a_reboot(&lab);
}

#[test]
fn a_user_snippet_that_the_guest_booted_with_needs_no_reboot() {
    let file = r##"{volid: 'cephfs:snippets/u.yml', content: "#cloud-config\nhostname: a\n"}"##;
    let guests = with_web1("cicustom: 'user=cephfs:snippets/u.yml'", "running: true");
    let lab = Lab::new(&format!("files: [{file}]\n{guests}"));
    restart_by_hand(&lab);
    converges_without_a_reboot(&lab);
    let path = lab.sim.file_path("pve1", "cephfs:snippets/u.yml").unwrap();
    std::fs::write(path, "#cloud-config\nhostname: b\n").unwrap();
    lab.plan("--exit-code").exits(3).says("re-runs cloud-init");
    restart_by_hand(&lab);
    converges_without_a_reboot(&lab);
}

#[test]
fn node_dns_settings_that_the_guest_booted_with_are_no_new_instance() {
    let lab = running();
    lab.sim
        .api(
            "PUT",
            "/nodes/pve1/dns",
            &[("search", "example.org"), ("dns1", "192.0.2.54")],
        )
        .unwrap();
    restart_by_hand(&lab);
    converges_without_a_reboot(&lab);
}
