//! The fields of a registered result, including `diff` and `invocation`, which no report shows.

use super::tasks::{LOCAL, RUN, project};
use super::web::Web;
use crate::support::Project;

fn asserting_project() -> Project {
    let inventory =
        "box ansible_connection=local ansible_python_interpreter='{{ ansible_playbook_python }}'";
    Project::new()
        .with("hosts", inventory)
        .with("site.yml", include_str!("cases/results.yml"))
}

#[test]
fn registered_results_have_ansibles_fields() {
    asserting_project().run("run site.yml -i hosts").success();
}

#[test]
#[ignore = "needs Ansible"]
fn ansible_has_those_fields_too() {
    asserting_project()
        .ansible_playbook("site.yml -i hosts")
        .success();
}

#[test]
fn diff_and_invocation_print_no_secret() {
    let tasks = r#"
        shell: "umask 077; cp HERE/source HERE/private"
        lineinfile: {path: HERE/private, line: "{{ lookup('file', 'added') }}"}, loop: [1, 2], register: edited
        stat: {path: "HERE/{{ lookup('file', 'unlogged') }}"}, loop: [1], no_log: true, register: looked
        uri: {url: "http://127.0.0.1:1", creates: /, headers: {X-Token: "{{ lookup('file', 'header') }}"}}, loop: [1], register: asked
        assert: {that: "lookup('file', 'source') in edited.results[1].diff[0].before"}
        set_fact: {copied: "{{ edited.results[0].diff[0].after | upper }}"}
        debug: {msg: ["{{ edited }}", "{{ looked }}", "{{ asked }}", "{{ copied }}"]}
        debug: {msg: "path {{ edited.results[0].invocation.module_args.path | basename }}"}
    "#;
    let files = [
        ("source", "walrus"),
        ("added", "narwhal"),
        ("unlogged", "beluga"),
        ("header", "dugong-4711"),
    ];
    let project = project(LOCAL, tasks);
    for (name, secret) in files {
        project.write(name, secret);
    }
    for output in ["-vvv", "--output json"] {
        let mut ran = project.run(&format!("{RUN} --diff {output}")).success();
        for (_, secret) in files {
            ran = ran.never_says(secret).never_says(&secret.to_uppercase());
        }
        ran.says("path private");
    }
}

#[test]
#[ignore = "needs setpriv"]
fn find_and_fetch_pass_over_a_closed_directory() {
    let tasks = r#"
        find: {paths: HERE/d, recurse: true}, register: r, failed_when: "r.skipped_paths | list != ['HERE/d/closed']"
        fetch: {src: HERE/d/closed/f, dest: HERE/out, fail_on_missing: false}
    "#;
    // Root may search any directory, unless it gives up that right.
    let shell = r#"#!/bin/sh
        [ "$(id -u)" != 0 ] || exec setpriv --bounding-set -dac_override,-dac_read_search /bin/sh "$@"
        exec /bin/sh "$@"
    "#;
    let project = project(LOCAL, tasks)
        .with("shell", shell)
        .with("d/closed/f", "");
    let chmod = |arguments| project.program("chmod", arguments).run().success();
    chmod("755 shell");
    chmod("0 d/closed");
    let shell = project.path("shell");
    let ran = project.run(&format!(
        "{RUN} -e ansible_shell_executable={}",
        shell.display()
    ));
    chmod("700 d/closed");
    ran.success();
}

#[test]
fn a_password_that_a_server_sends_back_is_in_no_key_of_the_result() {
    let tasks = r#"
        uri: {url: WEB/telltale, user: u, password: swordfish}, register: r
        debug: {var: r}
        assert: {that: "r.json[0]['my_********'] == 'a ********' and r.json[0].VALUE_SPECIFIED_IN_NO_LOG_PARAMETER == 1"}
        uri: {url: WEB/telltale, user: u, password: swordfish, dest: HERE/no/such}, register: r, failed_when: r.status != 200
    "#;
    let project = project(LOCAL, &tasks.replace("WEB", &Web::start().url));
    for output in ["-vvv", "--output json"] {
        let ran = project.run(&format!("{RUN} {output}")).success();
        ran.never_says("swordfish").never_says("Swordfish");
    }
}

#[test]
fn a_missing_source_fails_a_check_and_is_undetermined_in_a_plan() {
    let tasks = "
        name: parts, assemble: {src: HERE/none, dest: HERE/whole}, ignore_errors: true
        name: link, get_url: {url: WEB/none, dest: HERE/got}, ignore_errors: true
    ";
    let project = project(LOCAL, &tasks.replace("WEB", &Web::start().url));
    for (command, status) in [("run --check", "failed"), ("plan", "undetermined")] {
        let ran = project.json(&format!("{command} site.yml -i hosts.yml"));
        for task in ["parts", "link"] {
            assert_eq!(ran.task("box", task).status, status, "{command}: {task}");
        }
    }
}
