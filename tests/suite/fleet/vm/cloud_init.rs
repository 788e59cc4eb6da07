//! How `vm` gets its cloud-init data to the guest, and removes it with the VM.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use super::{WHOLE, lab, result};
use crate::fleet::lab::Lab;

const NO_SSH: &str = "ansible_ssh_executable: 'false'";

fn task(vendor_data: &str, more: &str) -> String {
    format!("- vm: {{template: debian-12, vendor_data: {vendor_data}, {more}}}")
}

fn vendor_data(lab: &Lab) -> String {
    lab.guest(101).received().unwrap().vendor_data.clone()
}

/// The names of the snippets and ISOs on all storages.
fn files(lab: &Lab) -> Vec<String> {
    let mut names = Vec::new();
    for folder in [
        "local:snippets",
        "local:iso",
        "cephfs:snippets",
        "cephfs:iso",
    ] {
        let any = lab.sim.file_path("pve1", &format!("{folder}/any")).unwrap();
        for entry in std::fs::read_dir(any.parent().unwrap())
            .into_iter()
            .flatten()
        {
            names.push(entry.unwrap().file_name().into_string().unwrap());
        }
    }
    names
}

fn in_both_ways(check: impl Fn(&Lab, &str)) {
    check(&lab(), "snippet");
    let without_ssh = lab();
    without_ssh.reach_nodes(NO_SSH);
    check(&without_ssh, "iso");
}

#[test]
fn a_login_without_ssh_gets_an_iso_and_absent_takes_the_files_and_the_ha_entry() {
    in_both_ways(|lab, way| {
        lab.play(WHOLE)
            .plan("")
            .success()
            .says(if way == "iso" { "an ISO" } else { "snippets/" });
        assert_eq!(result(&lab.run().success())["cloud_init"], way);
        assert!(vendor_data(lab).contains("nginx"));
        assert_eq!((lab.guest(101).boots.len(), files(lab).len()), (1, 1));
        assert_eq!(result(&lab.settled())["cloud_init"], way);

        let ran = lab.run_with("-e state=absent").success();
        assert_eq!(result(&ran)["status"], "absent");
        let state = lab.sim.state();
        assert!(lab.vmids().is_empty() && state.strays().is_empty());
        assert!(!state.objects.keys().any(|name| name.starts_with("ha/")));
        assert_eq!(files(lab), [""; 0]);
        lab.without_writes(|| lab.run_with("-e state=absent").success());
    });
}

#[test]
fn a_login_that_can_do_neither_is_told_both_reasons() {
    let lab = Lab::new(
        "login: ci@pve!t\nusers: {ci@pve: {tokens: {t: {privsep: false}}}}\n\
         roles: {Disks: [Datastore.Audit, Datastore.AllocateSpace, SDN.Use, Sys.Audit]}\n\
         acl: [{path: /, to: ci@pve, role: Disks}, {path: /, to: ci@pve, role: PVEVMAdmin}]",
    );
    lab.reach_nodes(NO_SSH);
    lab.refuses(&task("{packages: [git]}", ""))
        .says("no snippet")
        .says("Datastore.AllocateTemplate");
}

#[test]
fn a_vm_keeps_its_way_when_the_login_changes() {
    let lab = lab();
    lab.apply(&task("{packages: [git]}", "")).success();
    // PVE lists a file's ctime, and the simulator its mtime, which may lie in the second before.
    let volid = "cephfs:snippets/pvbook-ci-101-vendor.yml";
    let file = std::fs::File::open(lab.sim.file_path("pve1", volid).unwrap()).unwrap();
    let ctime = Duration::from_secs(file.metadata().unwrap().ctime().unsigned_abs());
    file.set_modified(UNIX_EPOCH + ctime).unwrap();
    lab.reach_nodes(NO_SSH);
    assert_eq!(result(&lab.settled())["cloud_init"], "snippet");

    let lab = super::lab();
    lab.apply(&task("{packages: [git]}", "cloud_init: iso"))
        .success();
    let ran = lab.play(&task("{packages: [git]}", "")).settled();
    assert_eq!(result(&ran)["cloud_init"], "iso");
    lab.refuses(&task("{packages: [git]}", "cloud_init: snippet"))
        .says("first run");
}

#[test]
fn new_first_boot_work_is_done_at_the_next_allowed_reboot() {
    in_both_ways(|lab, _| {
        lab.apply(&task("{packages: [git]}", "")).success();
        lab.play(&task("{packages: [vim]}", ""));
        lab.plan("").success().says("re-runs cloud-init");
        lab.run().success().says("pending reboot");
        lab.settled().says("pending reboot");
        assert!(vendor_data(lab).contains("git"));

        lab.apply(&task("{packages: [vim]}", "allow: reboot"))
            .success();
        let boots = lab.guest(101).boots;
        assert!(boots.len() == 2 && boots[1].first_boot && vendor_data(lab).contains("vim"));
        lab.settled().never_says("pending reboot");

        // The instance-id is now pvbook's own, and must still follow the VM's settings.
        lab.apply(&task("{packages: [vim]}", "allow: reboot, ciuser: ops"))
            .success();
        let boots = lab.guest(101).boots;
        assert!(boots.len() == 3 && boots[2].first_boot);
        lab.settled();
    });
}

#[test]
fn work_for_every_boot_keeps_the_instance() {
    in_both_ways(|lab, _| {
        lab.apply(&task("{packages: [git]}", "")).success();
        lab.apply(&task("{packages: [git], bootcmd: [date]}", "allow: reboot"))
            .success();
        let boots = lab.guest(101).boots;
        assert!(boots.len() == 2 && !boots[1].first_boot && vendor_data(lab).contains("date"));
        lab.settled();
    });
}

#[test]
fn data_is_removed_by_an_empty_text_and_kept_by_a_task_that_gives_none() {
    in_both_ways(|lab, _| {
        lab.apply(&task("{bootcmd: [date]}", "")).success();
        lab.play("- vm: {allow: reboot}").settled();
        lab.apply(&task("''", "allow: reboot")).success();
        assert!(!vendor_data(lab).contains("date"));
        lab.settled();
    });
}

#[test]
fn a_clone_gets_snippets_of_its_own() {
    let lab = lab();
    lab.apply(&task("{packages: [git]}", "state: stopped"))
        .success();
    let lab = lab.hosts("web2: {pve_vmid: 102}");
    lab.apply("- vm: {template: 101, vendor_data: {packages: [git]}}")
        .success();
    assert!(lab.value(102, "cicustom").contains("pvbook-ci-102-"));
    lab.apply("- vm: {state: absent}").success();
    assert_eq!(files(&lab), ["pvbook-ci-101-vendor.yml"]);
}

#[test]
fn no_output_shows_the_data() {
    let lab = lab();
    lab.play("- vm: {template: debian-12, user_data: {hostname: web1, password: hunter-22}}");
    lab.plan("-vv").success().never_says("hunter-22");
    lab.run_with("--diff -vv").success().never_says("hunter-22");
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .user_data
            .contains("hunter-22")
    );
}
