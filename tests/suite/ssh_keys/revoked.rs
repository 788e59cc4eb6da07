//! A key that is taken out of `sshkeys` stops working.

use serde_json::json;

use super::login_with;
use crate::fleet::lab::{KEY_A, KEY_B, Lab, with_web1};
use crate::lifecycle::backups::archives;
use crate::remote::sshd::Sshd;

const ADMINS: &str = "/home/admin/.ssh/authorized_keys";
const ROOTS: &str = "/root/.ssh/authorized_keys";
const UNFINISHED: &str = "may still log in";

fn set_keys(keys: &[&str]) -> String {
    format!("- vm_config: {{sshkeys: {}}}\n", json!(keys.join("\n")))
}

/// `web1` has booted with both keys.
fn booted(head: &str, config: &str, behaviour: &str) -> Lab {
    let lab = Lab::new(&format!(
        "{head}{}",
        with_web1(config, &format!("behaviour: {{{behaviour}}}"))
    ));
    lab.apply(&format!(
        "{}- vm_power: {{state: started}}",
        set_keys(&[KEY_A, KEY_B])
    ))
    .success();
    assert!(lab.guest(101).file(ROOTS).contains(KEY_A));
    lab
}

fn booted_as_admin() -> Lab {
    booted("", "ciuser: admin", "boot_seconds: 0")
}

fn write(lab: &Lab, path: &str, content: &str) {
    lab.sim
        .api(
            "POST",
            "/nodes/pve1/qemu/101/agent/file-write",
            &[("file", path), ("content", content)],
        )
        .unwrap();
}

#[track_caller]
fn assert_only_b_is_left(lab: &Lab, vmid: u32, path: &str) {
    for file in [lab.guest(vmid).file(path), lab.guest(vmid).file(ROOTS)] {
        assert!(!file.contains(KEY_A) && file.contains(KEY_B), "{file}");
    }
}

#[test]
fn the_key_goes_from_the_user_and_from_root_and_other_keys_stay() {
    let lab = booted_as_admin();
    let own = "ssh-rsa AAAAB3NzaC1yc2E= added by hand";
    write(
        &lab,
        ADMINS,
        &format!("{}{own}\n", lab.guest(101).file(ADMINS)),
    );
    write(
        &lab,
        "/etc/passwd",
        &format!(
            "{}deploy:x:5:5::/srv:/bin/sh\n",
            lab.guest(101).file("/etc/passwd")
        ),
    );
    write(&lab, "/srv/.ssh/authorized_keys", KEY_A);

    lab.play(&set_keys(&[KEY_B]))
        .plan("")
        .success()
        .says(ADMINS)
        .never_says(UNFINISHED);
    lab.run().success().never_says(UNFINISHED);
    assert_only_b_is_left(&lab, 101, ADMINS);
    assert!(lab.guest(101).file(ADMINS).contains(own));
    assert_eq!(lab.guest(101).file("/srv/.ssh/authorized_keys"), KEY_A);
    let (_, requests) = lab.recording(|| lab.settled());
    assert!(
        requests
            .iter()
            .all(|request| !request.path.contains("/agent/"))
    );
}

#[test]
fn the_images_default_user_loses_its_keys_when_sshkeys_is_deleted() {
    let lab = booted("", "", "boot_seconds: 0");
    write(&lab, ROOTS, "\n");
    lab.apply("- vm_config: {delete: sshkeys}").success();
    assert_eq!(lab.guest(101).file("/home/debian/.ssh/authorized_keys"), "");
}

#[test]
fn a_key_with_a_new_comment_is_not_revoked() {
    let lab = booted_as_admin();
    lab.apply(&set_keys(&[&format!("{KEY_A} renamed"), KEY_B]))
        .success();
    assert!(lab.guest(101).file(ADMINS).contains(KEY_A));
}

#[test]
fn a_stopped_vm_is_reported_on_every_run_and_loses_the_key_once_it_is_up() {
    let lab = booted_as_admin();
    lab.apply(&format!(
        "- vm_power: {{state: stopped}}\n{}",
        set_keys(&[KEY_B])
    ))
    .success()
    .says(UNFINISHED);
    lab.settled().says(UNFINISHED);
    lab.plan("--exit-code").exits(3).says(UNFINISHED);
    lab.apply("- vm_power: {state: started}\n- vm_wait:")
        .success()
        .never_says(UNFINISHED);
    lab.plan("--exit-code").success();
    assert_only_b_is_left(&lab, 101, ADMINS);
    lab.settled();
}

#[test]
fn without_the_right_to_run_commands_it_is_reported_until_the_key_is_gone() {
    let lab = booted(
        &login_with("VM.GuestAgent.FileRead"),
        "ciuser: admin",
        "boot_seconds: 0",
    );
    let lab = lab.hosts("web1: {pve_vmid: 101, ansible_connection: local}");
    lab.apply(&set_keys(&[KEY_B]))
        .success()
        .says(UNFINISHED)
        .says("VM.GuestAgent.Unrestricted");
    lab.settled().says(UNFINISHED);
    write(&lab, ADMINS, KEY_B);
    write(&lab, ROOTS, KEY_B);
    lab.run().success().never_says(UNFINISHED);
}

#[test]
fn a_lost_reply_to_the_removal_still_ends_with_the_key_gone() {
    let lab = booted_as_admin();
    lab.inject("drop,path=/agent/exec$")
        .apply(&set_keys(&[KEY_B]))
        .success();
    assert_only_b_is_left(&lab, 101, ADMINS);
    lab.settled().never_says(UNFINISHED);
}

#[test]
fn a_vm_with_a_cloud_init_iso_loses_the_key() {
    let lab = Lab::new(&with_web1("ciuser: admin", "behaviour: {boot_seconds: 0}"));
    let rest = "- cloudinit_iso: {storage: local}\n- vm_power: {state: started}\n- vm_wait:";
    lab.apply(&(set_keys(&[KEY_A, KEY_B]) + rest)).success();
    assert!(lab.guest(101).file(ADMINS).contains(KEY_A));
    lab.apply(&(set_keys(&[KEY_B]) + rest)).success();
    assert_only_b_is_left(&lab, 101, ADMINS);
}

#[test]
fn a_clone_loses_the_key_that_its_source_booted_with() {
    let lab = booted_as_admin().hosts("copy: {pve_vmid: 102, pve_node: pve1}");
    let clone = format!("- vm_clone: {{template: 101, ciuser: other, sshkeys: '{KEY_B}'}}\n");
    lab.apply(&clone)
        .success()
        .says(UNFINISHED)
        .says("`admin` remains");
    lab.apply(&format!(
        "{clone}- vm_power: {{state: started}}\n- vm_wait:"
    ))
    .success();
    assert_only_b_is_left(&lab, 102, ADMINS);
    assert!(lab.guest(101).file(ADMINS).contains(KEY_A));
    lab.settled().never_says(UNFINISHED);
}

#[test]
fn a_former_user_remains_and_loses_keys_that_are_revoked_later() {
    let lab = booted_as_admin();
    lab.play("- vm_config: {ciuser: other}\n- vm_power: {state: rebooted}\n- vm_wait:");
    lab.plan("").says("`admin` remains");
    lab.run().success().says("`admin` remains");
    lab.apply(&set_keys(&[KEY_B])).success();
    assert_only_b_is_left(&lab, 101, ADMINS);
    assert_only_b_is_left(&lab, 101, "/home/other/.ssh/authorized_keys");
}

const START: &str = "- vm_power: {state: started}\n- vm_wait:\n";
const STOP: &str = "- vm_power: {state: stopped}\n";

/// Backs up `web1`, and gives the backup's volume id.
fn back_up(lab: &Lab) -> String {
    lab.apply("- vm_backup: {storage: local}").success();
    archives(lab).remove(0)
}

#[test]
fn a_snapshot_from_before_the_removal_does_not_bring_the_key_back_for_good() {
    let lab = booted_as_admin();
    lab.apply(&format!(
        "{STOP}{}- vm_snapshot: {{snapshot: between}}\n{START}",
        set_keys(&[KEY_B])
    ))
    .success();
    assert_only_b_is_left(&lab, 101, ADMINS);
    lab.play(&set_keys(&[KEY_B]))
        .settled()
        .never_says(UNFINISHED);

    lab.apply("- vm_snapshot: {snapshot: between, state: rollback}")
        .success();
    assert!(lab.guest(101).file(ADMINS).contains(KEY_A));
    lab.apply("- vm_wait:").success();
    assert_only_b_is_left(&lab, 101, ADMINS);
    lab.settled().never_says(UNFINISHED);

    let lab = lab.hosts("copy: {pve_vmid: 102, pve_node: pve1}");
    lab.apply(&format!(
        "- vm_clone: {{template: 101, snapshot: between}}\n{START}"
    ))
    .success();
    assert_only_b_is_left(&lab, 102, ADMINS);
}

#[test]
fn a_copy_that_is_restored_from_before_the_removal_loses_the_key() {
    let lab = booted_as_admin();
    lab.apply(&format!("{STOP}{}", set_keys(&[KEY_B])))
        .success();
    let archive = back_up(&lab);
    let lab = lab.hosts("copy: {pve_vmid: 102, pve_node: pve1}");
    lab.apply(&format!("- vm_restore: {{archive: '{archive}'}}\n{START}"))
        .success();
    assert_only_b_is_left(&lab, 102, ADMINS);
}

#[test]
fn a_rollback_or_a_restore_warns_that_it_puts_a_key_back_into_sshkeys() {
    const WARNING: &str = "puts a key back";
    let lab = booted_as_admin();
    lab.apply(&format!("{STOP}- vm_snapshot: {{snapshot: before}}"))
        .success();
    let tasks = [
        "- vm_snapshot: {snapshot: before, state: rollback}".to_owned(),
        format!(
            "- vm_restore: {{archive: '{}', replace: true}}",
            back_up(&lab)
        ),
    ];
    for task in &tasks {
        lab.play(task).plan("").success().never_says(WARNING);
        lab.apply(&set_keys(&[KEY_B])).success();
        lab.play(task).plan("").success().says(WARNING);
        lab.run().success().says(WARNING);
    }
}

#[test]
fn a_key_that_a_template_lists_is_removed_if_it_is_there_and_otherwise_not_mentioned() {
    let lab = booted_as_admin();
    lab.apply(STOP).success();
    lab.sim
        .api("POST", "/nodes/pve1/qemu/101/template", &[])
        .unwrap();
    for (vmid, agent) in [(102, true), (103, false)] {
        let clone = format!(
            "- vm_clone: {{template: 101, name: c{vmid}, vmid: {vmid}, agent: {agent}, sshkeys: '{KEY_B}'}}\n\
             - vm_power: {{name: c{vmid}, vmid: {vmid}, state: started}}\n"
        );
        lab.apply(&clone).success().never_says(UNFINISHED);
        lab.run().success().never_says(UNFINISHED);
        lab.settled().never_says(UNFINISHED);
    }
    assert_only_b_is_left(&lab, 102, ADMINS);
}

#[test]
fn a_key_that_moves_from_sshkeys_to_a_snippet_stays() {
    for part in ["user", "vendor"] {
        let lab = booted_as_admin();
        lab.project.write(
            "s.yml",
            &format!("#cloud-config\nuser: admin\nssh_authorized_keys: ['{KEY_B}']\n"),
        );
        lab.apply(&format!(
            "{STOP}- snippet_upload: {{storage: local, filename: s.yml, src: s.yml}}\n\
             - vm_config: {{cicustom: {{{part}: 'local:snippets/s.yml'}}, delete: [sshkeys, ciuser]}}\n{START}"
        ))
        .success();
        assert_only_b_is_left(&lab, 101, ADMINS);
        lab.play("- vm_wait:").settled().never_says(UNFINISHED);
    }
}

#[test]
fn the_user_can_say_that_a_key_is_gone_from_a_guest_that_cannot_be_entered() {
    let lab = booted("", "agent: ~, ciuser: admin", "")
        .hosts("web1: {pve_vmid: 101, ansible_connection: local}");
    let ran = lab
        .apply(&set_keys(&[KEY_B]))
        .success()
        .says(UNFINISHED)
        .to_string();
    let advice = regex::Regex::new("`(-e pve_removed_keys=[^`]+)`")
        .unwrap()
        .captures(&ran)
        .unwrap()[1]
        .to_owned();
    lab.run_with("-e pve_removed_keys=yes")
        .exits(2)
        .says("the text that the warning gives");
    lab.run_with(&advice).success().never_says(UNFINISHED);
    lab.settled().never_says(UNFINISHED);
    // It speaks for that key alone.
    lab.play("- vm_config: {delete: sshkeys}")
        .run_with(&advice)
        .success()
        .says(UNFINISHED);
}

#[test]
#[ignore = "needs root and sshd"]
fn without_an_agent_the_key_goes_over_ssh_but_only_from_the_vm_itself() {
    // The server's /root is the fixture's, and its /home is a scratch one.
    let sshd = Sshd::with_accounts(&format!(
        "mkdir -p \"$DIR/root/.ssh\" \"$DIR/net/eth0\"; mount --bind \"$DIR/root\" /root\n\
         mount --bind \"$DIR/net\" /sys/class/net; ln -s /root/.ssh /home/trusted/.ssh\n\
         printf '%s\\n' '{KEY_A}' '{KEY_B}' >/root/team_keys; ln -s ../team_keys /root/.ssh/authorized_keys"
    ));
    let keys = || std::fs::read_to_string(sshd.path("root/.ssh/authorized_keys")).unwrap();
    let mut variables = sshd.vars();
    variables["pve_vmid"] = 101.into();
    variables["ansible_user"] = "trusted".into();
    let config = "agent: ~, ciuser: trusted, net0: 'virtio=BC:24:11:00:00:07,bridge=vmbr0'";
    let lab = booted("", config, "").hosts(&format!("web1: {variables}"));

    lab.apply(&set_keys(&[KEY_B]))
        .success()
        .says(UNFINISHED)
        .says("MAC addresses");
    assert!(keys().contains(KEY_A));
    std::fs::write(sshd.path("net/eth0/address"), "bc:24:11:00:00:07\n").unwrap();
    lab.run().success().never_says(UNFINISHED);
    assert_eq!(keys(), format!("{KEY_B}\n"));
    assert!(sshd.path("root/.ssh/authorized_keys").is_symlink());
    lab.settled();
}

#[test]
fn a_deleted_password_is_said_to_remain() {
    let lab = booted_as_admin();
    lab.apply("- vm_config: {cipassword: first secret}")
        .success()
        .never_says("still works");
    lab.play("- vm_config: {delete: cipassword}");
    lab.plan("").says("the password of `admin` still works");
    lab.run()
        .success()
        .says("the password of `admin` still works");
}
