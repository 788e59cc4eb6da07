//! An edit of vendor data takes effect or is refused, and reboots a guest only if that makes a difference.

use crate::fleet::lab::{Lab, with_web1};

const BOOT: &str =
    "- vm_power: {state: started}\n- vm_power: {state: rebooted, only_if_needed: true}";
const FIRST: &str = "packages: [vim]\nbootcmd: [date]";

/// The tasks that deliver this cloud-config, given the options of the last of them.
type Tasks = fn(&str, &str) -> String;

fn as_snippet(config: &str, options: &str) -> String {
    let content = format!("#cloud-config\n{config}\n");
    format!(
        "- snippet_upload: {{storage: cephfs, filename: v.yml, content: {content:?}}}\n\
         - vm_config: {{cicustom: {{vendor: 'cephfs:snippets/v.yml'}}}}\n\
         - cloudinit_regen: {{{options}}}\n{BOOT}"
    )
}

fn as_iso(config: &str, options: &str) -> String {
    let content = format!("#cloud-config\n{config}\n");
    format!("- cloudinit_iso: {{vendor_data: {content:?}, {options}}}\n{BOOT}")
}

fn with_a_booted_guest(check: impl Fn(&Lab, Tasks)) {
    for tasks in [as_snippet as Tasks, as_iso] {
        let lab = Lab::new(&with_web1("", ""));
        lab.apply(&tasks(FIRST, "")).success();
        check(&lab, tasks);
        lab.settled();
    }
}

#[test]
fn new_first_boot_work_is_refused_and_once_accepted_causes_no_reboot() {
    with_a_booted_guest(|lab, tasks| {
        let edited = FIRST.replace("vim", "vim, git");
        lab.refuses(&tasks(&edited, ""))
            .says("keeps its instance-id")
            .says("keep_instance");
        lab.play(&tasks(&edited, "keep_instance: true"))
            .plan("")
            .success()
            .never_says("needs reboot");
        lab.run().success();
        assert_eq!(lab.guest(101).boots.len(), 1);
    });
}

#[test]
fn new_first_boot_work_is_done_along_with_a_new_instance_id() {
    with_a_booted_guest(|lab, tasks| {
        lab.apply(&format!(
            "- vm_config: {{ciuser: ops}}\n{}",
            tasks("packages: [git]", "")
        ))
        .success();
        let guest = lab.guest(101);
        assert!(guest.boots[1].first_boot && guest.received().unwrap().vendor_data.contains("git"));
    });
}

#[test]
fn only_work_for_every_boot_causes_a_reboot() {
    with_a_booted_guest(|lab, tasks| {
        lab.apply(&tasks(
            "# A comment.\nbootcmd: [date]\nssh_deletekeys: false\npackages: [vim]",
            "",
        ))
        .success();
        assert_eq!(lab.guest(101).boots.len(), 1);
        lab.apply(&tasks(&FIRST.replace("date", "uptime"), ""))
            .success();
        assert!(
            lab.guest(101)
                .received()
                .unwrap()
                .vendor_data
                .contains("uptime")
        );
    });
}

#[test]
fn a_running_vm_with_a_vendor_snippet_is_not_rebooted_when_first_seen() {
    let file = r##"{volid: 'cephfs:snippets/v.yml', content: "#cloud-config\npackages: [vim]\n"}"##;
    let guests = with_web1("cicustom: 'vendor=cephfs:snippets/v.yml'", "running: true");
    let lab = Lab::new(&format!("files: [{file}]\n{guests}"));
    lab.apply(&as_snippet("packages: [vim]", "")).success();
    assert_eq!(lab.guest(101).boots.len(), 1);
    lab.settled();
}

#[test]
fn a_vm_that_has_not_booted_yet_takes_new_first_boot_work() {
    for tasks in [as_snippet as Tasks, as_iso] {
        let lab = Lab::new(&with_web1("", ""));
        lab.apply(&tasks(FIRST, "").replace(BOOT, "")).success();
        lab.apply(&tasks("packages: [git]", ""))
            .success()
            .says("keeps its instance-id");
        let guest = lab.guest(101);
        assert!(guest.boots[0].first_boot && guest.received().unwrap().vendor_data.contains("git"));
    }
}
