//! `ansible.cfg` and the `ANSIBLE_*` variables.

use std::os::unix::fs::PermissionsExt;

use super::project;
use crate::support::{Invocation, Project};

fn forks_project() -> Project {
    project(&["{name: forks, debug: {msg: '{{ ansible_forks }}'}}"])
}

fn forks(command: Invocation) -> serde_json::Value {
    command.json().run().success().task("web1", "forks").result["msg"].clone()
}

#[test]
fn flags_beat_variables_which_beat_the_first_file_found() {
    let project = forks_project();
    let run = || project.pvbook("run site.yml -i hosts");
    assert_eq!(forks(run()), 5);
    project.write("../home/.ansible.cfg", "[defaults]\nforks = 6\n");
    assert_eq!(forks(run()), 6);
    project.write("ansible.cfg", "[defaults]\nforks = 7\n");
    assert_eq!(forks(run()), 7);
    project.write("other.cfg", "[defaults]\nforks = 8\n");
    assert_eq!(forks(run().env("ANSIBLE_CONFIG", "other.cfg")), 8);
    assert_eq!(forks(run().env("ANSIBLE_FORKS", "9")), 9);
    assert_eq!(forks(run().env("ANSIBLE_FORKS", "9").arg("-f10")), 10);
}

#[test]
fn paths_start_at_the_settings_file() {
    let project = Project::new()
        .with(
            "etc/ansible.cfg",
            "[defaults]\ninventory = hosts\nroles_path = nowhere:shared\n",
        )
        .with("etc/hosts", "web1\n")
        .with(
            "etc/shared/greet/tasks/main.yml",
            "- debug: {msg: from the role}\n",
        )
        .with(
            "site.yml",
            "- {hosts: web1, gather_facts: false, roles: [greet]}\n",
        );
    project
        .pvbook("run site.yml")
        .env("ANSIBLE_CONFIG", "etc")
        .run()
        .success()
        .says("from the role");
}

#[test]
fn connection_settings_reach_ssh() {
    let settings = "[defaults]\nremote_user = ops\nremote_port = 2200\nhost_key_checking = False\n\
                    [ssh_connection]\nssh_args = -o Ciphers=a\n";
    let project = super::flags::recording_ssh().with("ansible.cfg", settings);
    project.run("run site.yml -i hosts").exits(4);
    let arguments = project.read("arguments");
    for part in ["ops", "2200", "StrictHostKeyChecking=no", "Ciphers=a"] {
        assert!(arguments.contains(part), "{part} in {arguments}");
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_never_passed_over_in_silence() {
    let settings = "[defaults]\nhash_behaviour = merge\nfrks = 3\nnocows = 1\nretry_files_enabled = False\n\
                    become = yes\nremote_user = ops # for now\n";
    let project = forks_project().with("ansible.cfg", settings);
    let ran = project
        .pvbook("run site.yml -i hosts")
        .env("ANSIBLE_LOG_PATH", "log")
        .run()
        .success();
    let ran = ran
        .says("`hash_behaviour` is `merge`")
        .says("3 | frks = 3")
        .says("did you mean `forks`?");
    let ran = ran
        .says("put it under `[privilege_escalation]`")
        .says("`remote_user` has a `#`");
    ran.says("ANSIBLE_LOG_PATH")
        .never_says("nocows")
        .never_says("retry_files");
}

#[test]
fn a_bad_setting_stops_the_run() {
    let project = forks_project();
    for (line, complaint) in [
        ("forks = many", "a whole number"),
        ("strategy = mitogen_linear", "one of linear"),
    ] {
        project.write("ansible.cfg", &format!("[defaults]\n{line}\n"));
        project
            .run("run site.yml -i hosts")
            .exits(1)
            .says("ansible.cfg:2")
            .says(complaint);
    }
    project
        .pvbook("run site.yml")
        .env("ANSIBLE_CONFIG", "gone.cfg")
        .run()
        .exits(1)
        .says("gone.cfg");
}

#[test]
fn a_file_that_anyone_could_have_planted_is_not_read() {
    let project = forks_project().with("ansible.cfg", "[defaults]\nforks = 7\n");
    std::fs::set_permissions(project.path(""), std::fs::Permissions::from_mode(0o777)).unwrap();
    let ran = project
        .json("run site.yml -i hosts")
        .says("anyone can write to this directory");
    assert_eq!(ran.task("web1", "forks").result["msg"], 5);
}

#[test]
fn settings_for_tasks_take_effect() {
    let settings = "[defaults]\nansible_managed = hands off\ndisplay_skipped_hosts = no\n\
                    [diff]\nalways = yes\n[tags]\nskip = slow\n";
    let project = project(&[
        "template: {src: motd.j2, dest: motd}",
        "{fail: {}, tags: slow}",
        "{debug: {}, when: false}",
    ])
    .with("motd.j2", "{{ ansible_managed }}\n")
    .with("ansible.cfg", settings);
    project
        .run("run site.yml -i hosts -l web1")
        .success()
        .says("+hands off")
        .never_says("skipped  web1");
}
