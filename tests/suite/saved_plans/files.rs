//! The plan's file: what it holds, and what happens to a bad one.

use super::{apply, refused, save, saved};
use crate::fleet::lab::{Lab, with_web1};

#[test]
fn the_file_shows_the_changes_and_holds_no_secret() {
    let lab = Lab::new(&with_web1("", ""));
    lab.project.write(
        "inventory/group_vars/all.yml",
        "admin_password: in-a-file-7Qx",
    );
    lab.play(
        "- vm_config: {cores: 4, cipassword: '{{ admin_password }}'}\n\
         - cloudinit_regen:\n\
         - vm_config: {description: '{{ note }}'}\n  no_log: true",
    );
    save(&lab, "-e note=on-the-line-9Zk").says("give it to `pvbook apply` again");
    let text = lab.project.read("plan.json");
    let token = lab.sim.token().rsplit('=').next().unwrap().to_owned();
    for secret in ["in-a-file-7Qx", "on-the-line-9Zk", &token] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    let file: serde_json::Value = serde_json::from_str(&text).unwrap();
    let changes = file["plan"]["tasks"][0]["changes"].as_array().unwrap();
    let cores = changes
        .iter()
        .find(|change| change["key"] == "cores")
        .unwrap();
    assert_eq!(
        (&cores["before"], &cores["after"]),
        (&"1".into(), &"4".into())
    );

    refused(&lab).says("an -e that sets note");
    lab.without_writes(|| apply(&lab, "-e note=other"))
        .exits(1)
        .says("has changed");
    apply(&lab, "-e note=on-the-line-9Zk").success();
    assert!(lab.value(101, "description").starts_with("on-the-line-9Zk"));
}

#[test]
fn a_damaged_file_or_one_of_a_later_format_is_refused() {
    let lab = saved("- vm_config: {cores: 4}");
    let good = lab.project.read("plan.json");
    for (text, problem) in [
        (good[..good.len() / 2].to_owned(), "is damaged"),
        (String::new(), "is damaged"),
        (
            good.replace("\"after\": \"4\"", "\"after\": \"8\""),
            "does not match its checksum",
        ),
        (
            good.replace("\"version\": 1", "\"version\": 2"),
            "has format version 2",
        ),
        (lab.project.read("site.yml"), "is not a saved plan"),
        ("[1, 2]".to_owned(), "is not a saved plan"),
    ] {
        lab.project.write("plan.json", &text);
        refused(&lab).says(problem);
    }
    std::fs::remove_file(lab.project.path("plan.json")).unwrap();
    refused(&lab).says("cannot read plan.json");

    let from_windows = format!("\u{feff}{}", good.replace('\n', "\r\n"));
    lab.project.write("plan.json", &from_windows);
    apply(&lab, "").success();
    assert_eq!(lab.value(101, "cores"), "4");
}

#[test]
fn saving_replaces_no_other_file() {
    let lab = saved("- vm_config: {cores: 4}");
    let playbook = lab.project.read("site.yml");
    lab.plan("--save site.yml")
        .exits(1)
        .says("is not a saved plan");
    assert_eq!(lab.project.read("site.yml"), playbook);

    let script =
        "# Makes a file of the format pvbook-plan.\npvbook plan site.yml --save plan.json\n";
    lab.project.write("plan.sh", script);
    lab.plan("--save plan.sh").exits(1);
    assert_eq!(lab.project.read("plan.sh"), script);
}

#[test]
fn a_plan_that_fails_is_not_saved() {
    let lab = saved("- disk_resize: {disk: scsi0, size: 40G}");
    let earlier = lab.project.read("plan.json");
    lab.plan("--save plan.json -e pve_vmid=9000")
        .exits(2)
        .says("not saved");
    assert_eq!(lab.project.read("plan.json"), earlier);
}

#[test]
fn apply_takes_no_flag_that_would_change_the_run() {
    let lab = saved("- vm_config: {cores: 4}");
    for flags in ["-l web1", "-i inventory", "--prune", "-t one", "-e cores=8"] {
        lab.without_writes(|| apply(&lab, flags)).exits(1);
    }
}

#[test]
fn an_extra_variable_is_saved_only_if_the_plan_shows_its_value_anyway() {
    let lab = Lab::new("");
    lab.play(
        "- vm:\n    template: '{{ image }}'\n    memory: '{{ size }}'\n    onboot: '{{ always }}'\n    \
             vendor_data: {runcmd: ['join {{ mesh | b64encode }} {{ pin }}']}\n\
         - {command: 'true {{ db.pw }}', delegate_to: localhost}",
    );
    let unseen = r#"-e mesh=k-9Zk1 -e pin=Zq -e '{"db": {"pw": "hunter2"}}'"#;
    let shown = "-e image=debian-12 -e size=4G -e always=yes";
    save(&lab, &format!("{unseen} {shown}")).says("the -e with mesh may hold a secret");
    let text = lab.project.read("plan.json");
    for secret in ["k-9Zk1", "Zq", "hunter2"] {
        assert!(!text.contains(secret), "{secret} is in {text}");
    }
    apply(&lab, unseen).success();
    assert_eq!(lab.value(101, "memory"), "4096");
}
