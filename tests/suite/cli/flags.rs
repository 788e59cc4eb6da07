//! ansible-playbook's flags each take effect.

use super::project;
use crate::support::Project;

fn tagged() -> Project {
    project(&[
        "{name: one, debug: {}, tags: a}",
        "{name: two, debug: {}, tags: [b, c]}",
        "{name: three, debug: {}}",
    ])
}

#[test]
fn tags_and_start_at_task_choose_tasks() {
    let project = tagged();
    let ran = |flags: &str| -> Vec<String> {
        let ran = project
            .json(&format!("run site.yml -i hosts -l web1 {flags}"))
            .success();
        ran.tasks().into_iter().map(|task| task.name).collect()
    };
    assert_eq!(ran("-t 'a, b'"), ["one", "two"]);
    assert_eq!(ran("-t a -t b --skip-tags c"), ["one"]);
    assert_eq!(ran("--start-at-task two"), ["two", "three"]);
}

#[test]
fn listings_run_nothing() {
    let project = tagged();
    let list = |flags: &str| {
        project
            .run(&format!("run site.yml -i hosts {flags}"))
            .success()
            .never_says("RECAP")
    };
    list("--list-hosts -l 'web1,web3'").says("hosts (2):\n      web1\n      web3");
    list("--list-tasks --skip-tags a")
        .says("two\tTAGS: [b, c]")
        .never_says("one");
    list("--list-tags").says("TASK TAGS: [a, b, c]");
    list("--syntax-check").says("playbook: site.yml");
    project.write("site.yml", "- hosts: '{{ target }}'\n");
    list("--list-hosts -e target=web2").says("hosts (1):\n      web2");
}

#[test]
#[ignore = "needs Ansible"]
fn listings_are_laid_out_as_ansible_does() {
    let (project, flags) = (
        tagged(),
        "site.yml -i hosts -l web2 --list-hosts --list-tasks --list-tags",
    );
    let theirs = project.program("ansible-playbook", flags).run().success();
    assert_eq!(
        project.run(&format!("run {flags}")).success().stdout,
        theirs.stdout
    );
}

#[test]
fn force_handlers_runs_them_after_a_failure() {
    let project = Project::new().with(
        "site.yml",
        "
        - hosts: localhost
          gather_facts: false
          tasks: [{debug: {}, changed_when: true, notify: tidy}, fail: {}]
          handlers: [{name: tidy, debug: {}}]
        ",
    );
    project.run("run site.yml").exits(2).never_says("tidy");
    project
        .run("run site.yml --force-handlers")
        .exits(2)
        .says("tidy (handler)");
}

/// A project whose `ssh` is a script that records its arguments and fails.
pub fn recording_ssh() -> Project {
    project(&["command: 'true'"])
        .with("hosts", "box ansible_ssh_executable=./record\n")
        .with_script("record", "#!/bin/sh\necho \"$*\" >> arguments\nexit 255\n")
}

#[test]
fn connection_flags_reach_ssh() {
    let project = recording_ssh().with("key", "");
    let flags = "-u deploy --private-key key -T 7 --ssh-common-args '-o Ciphers=a' --ssh-extra-args '-o MACs=b'";
    project
        .run(&format!("run site.yml -i hosts {flags}"))
        .exits(4);
    let arguments = project.read("arguments");
    for part in ["deploy", "key", "ConnectTimeout=7", "Ciphers=a", "MACs=b"] {
        assert!(arguments.contains(part), "{part} in {arguments}");
    }
    project.run("run site.yml -i hosts -c local").success();
}

#[test]
fn become_flags_reach_sudo() {
    let project = project(&["command: 'true'"])
        .with_script("sudo", "#!/bin/sh\necho \"$*\" >> arguments\nexit 1\n");
    let sudo = project.path("sudo");
    let run = |flags: &str| {
        let arguments = format!("run site.yml -i hosts -l web1 --become-user nobody {flags}");
        project
            .pvbook(&arguments)
            .env("ANSIBLE_BECOME_EXE", &sudo)
            .run()
    };
    run("").success();
    assert!(!project.path("arguments").exists());
    run("-b").exits(2);
    assert!(project.read("arguments").contains("nobody"));
}

#[test]
fn a_password_prompt_needs_a_terminal() {
    for flag in ["-k", "-K"] {
        tagged()
            .run(&format!("run site.yml -i hosts {flag}"))
            .exits(1)
            .says("no terminal");
    }
    tagged()
        .run("run site.yml -i hosts --become-password-file nowhere")
        .exits(1)
        .says("nowhere");
}
