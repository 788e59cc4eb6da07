//! `run`, `exec`, `validate` and `graph`, and their exit codes.

use super::project;

const TOUCH: &str = "{name: touch, copy: {dest: '{{ inventory_hostname }}.txt', content: new}}";

#[test]
fn a_failed_host_exits_with_2_and_an_unreachable_one_with_4() {
    let project = project(&[
        "{fail: {}, when: inventory_hostname == 'web1'}",
        "command: 'true'",
    ])
    .with_script(
        "no-route",
        "#!/bin/sh\necho 'ssh: No route to host' >&2\nexit 255\n",
    );
    project.run("run site.yml -i hosts -l web2").success();
    project.run("run site.yml -i hosts").exits(2);
    project
        .run("run site.yml -i hosts -e 'ansible_connection=ssh ansible_ssh_executable=./no-route'")
        .exits(4);
}

#[test]
fn an_error_in_a_later_playbook_stops_the_first() {
    let project = project(&[TOUCH]).with("bad.yml", "- hosts: all\n  tasks:\n    - comand: ls\n");
    project
        .run("run site.yml bad.yml -i hosts")
        .exits(1)
        .says("bad.yml:3")
        .says("did you mean `command`");
    project
        .run("run site.yml missing.yml -i hosts")
        .exits(1)
        .says("missing.yml");
    project
        .run("run site.yml -i nowhere")
        .exits(1)
        .says("nowhere");
    project
        .run("run site.yml -i hosts -l web9")
        .exits(1)
        .says("web9");
    assert!(!project.path("web1.txt").exists());
}

#[test]
fn check_mode_and_plan_write_nothing_and_the_plan_detects_drift() {
    let project = project(&[TOUCH]);
    project
        .run("run site.yml -i hosts -C -D")
        .success()
        .says("+new");
    project
        .run("plan site.yml -i hosts")
        .success()
        .says("~ web1")
        .says("3 to change");
    project.run("plan site.yml -i hosts --exit-code").exits(3);
    assert!(!project.path("web1.txt").exists());
    project
        .run("run site.yml -i hosts")
        .success()
        .never_says("+new");
    project
        .run("plan site.yml -i hosts --exit-code")
        .success()
        .says("Plan: no changes.");
}

#[test]
fn a_plan_that_fails_says_that_it_is_incomplete() {
    let ran = project(&["fail:"]).run("plan site.yml -i hosts --exit-code");
    ran.exits(2)
        .says("The plan is incomplete")
        .never_says("no changes");
}

#[test]
fn a_plan_lists_what_it_cannot_foresee() {
    let ran = project(&["{name: guess, command: date}"]).run("plan site.yml -i hosts --exit-code");
    ran.success()
        .says("? guess  [undetermined]")
        .says("Undetermined: 3 tasks");
}

#[test]
fn exec_runs_on_localhost_or_on_the_limit() {
    let project = project(&[]).with("some", "web3\n");
    let hosts = |flags: &str| -> Vec<String> {
        project
            .json(&format!("exec debug msg=hi -i hosts {flags}"))
            .success()
            .recap()
            .into_keys()
            .collect()
    };
    assert_eq!(hosts(""), ["localhost"]);
    assert_eq!(hosts("-l localhost"), ["localhost"]);
    assert_eq!(hosts("-l 'web:!web2'"), ["web1", "web3"]);
    assert_eq!(hosts("-l @some"), ["web3"]);
    project.run("exec debug -i hosts -l db").exits(1).says("db");
    project.run("exec debug mgs=hi").exits(1).says("mgs");
    project
        .run("exec command -- echo -n 'two words'")
        .success()
        .says("stdout: two words");
}

#[test]
fn validate_reports_playbook_order_and_inventory_errors_together() {
    let project = project(&["{id: a, after: [b], debug: {}}", "{id: b, debug: {}}"])
        .with("bad.yml", "- hosts: all\n  tasks:\n    - debgu:\n")
        .with("group_vars/web.yml", "a: [\n")
        .with("good.yml", "- hosts: all\n  tasks:\n    - debug:\n");
    let ran = project.run("validate site.yml bad.yml -i hosts").exits(1);
    ran.says("cycle")
        .says("debgu")
        .says("group_vars/web.yml")
        .says("3 errors");
    project
        .run("validate good.yml")
        .success()
        .says("good.yml: ok");
}

#[test]
fn graph_draws_in_three_languages() {
    let project = project(&["{name: first, debug: {}}", "{name: second, debug: {}}"]);
    project
        .run("graph site.yml")
        .success()
        .says("first")
        .says("second");
    project
        .run("graph site.yml --format dot")
        .success()
        .says("digraph")
        .says("->");
    project
        .run("graph site.yml --format mermaid")
        .success()
        .says("flowchart")
        .says("-->");
}

#[test]
fn graph_draws_fact_gathering_only_where_it_happens() {
    let play = |name: &str, keyword: &str| {
        format!("- {{name: {name}, hosts: all, {keyword}tasks: [debug: ]}}\n")
    };
    let project = project(&[]).with(
        "site.yml",
        &(play("Silent", "") + &play("Asking", "gather_facts: true, ")),
    );
    let count = || {
        project
            .run("graph site.yml")
            .success()
            .stdout
            .matches("Gathering Facts")
            .count()
    };
    assert_eq!(count(), 2);
    project.write("ansible.cfg", "[defaults]\ngathering = explicit\n");
    assert_eq!(count(), 1);
}
