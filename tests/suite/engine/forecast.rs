//! `plan` and `--check`, and how what is undetermined spreads.

use super::{message, project};

#[test]
fn what_depends_on_an_undetermined_result_is_undetermined_and_never_fails() {
    let ran = project(
        "
        - hosts: a
          tasks:
            - {name: source, command: hostname, register: out, notify: handler}
            - {name: when, fail: , when: out.rc != 0}
            - {name: loop, debug: , loop: '{{ out.stdout_lines }}'}
            - {name: until, debug: , until: out.rc == 0}
            - {name: failed_when, debug: , failed_when: out is failed}
            - {name: argument, assert: {that: \"out.stdout | default('') != ''\"}}
            - {name: fact, set_fact: {derived: '{{ out.stdout }}', known: 1}}
            - {name: derived, debug: {var: derived}}
            - {name: peer, debug: {var: hostvars.a.derived}}
            - {name: skipped all the same, fail: , when: [out.rc == 0, known == 2]}
            - {name: known, assert: {that: known == 1}}
            - {name: include, include_tasks: '{{ out.stdout }}.yml'}
            - {name: perhaps included, debug: {msg: '{{ from_the_file }}'}}
          handlers: [{name: handler, debug: }]
        ",
    )
    .json("plan site.yml")
    .success();
    let settled: Vec<_> = ran
        .tasks()
        .into_iter()
        .filter(|task| task.status != "undetermined")
        .collect();
    let settled: Vec<_> = settled
        .iter()
        .map(|task| (&*task.name, &*task.status))
        .collect();
    assert_eq!(
        settled,
        [("skipped all the same", "skipped"), ("known", "ok")]
    );
    assert_eq!(ran.recap()["a"].undetermined, 12);
    assert!(message(&ran, "a", "derived").contains("`derived`"));
}

#[test]
fn check_mode_false_runs_under_check_but_not_in_a_plan() {
    let project =
        project("- {hosts: a, tasks: [{name: real, command: touch made, check_mode: false}]}");
    assert_eq!(
        project
            .json("plan site.yml")
            .success()
            .task("a", "real")
            .status,
        "undetermined"
    );
    assert!(!project.path("made").exists());
    project.json("run site.yml --check").success();
    assert!(project.path("made").exists());
}

#[test]
fn check_mode_true_writes_nothing_in_a_run() {
    let project = project(
        "- {hosts: a, tasks: [{name: dry, copy: {dest: made, content: x}, check_mode: true}]}",
    );
    assert_eq!(
        project
            .json("run site.yml")
            .success()
            .task("a", "dry")
            .status,
        "changed"
    );
    assert!(!project.path("made").exists());
}

#[test]
fn a_plan_does_not_sit_out_pauses_or_retries() {
    let ran = project(
        "
        - hosts: a
          tasks:
            - pause: {minutes: 600}
            - {name: wait, stat: {path: later}, register: file, until: file.stat.exists, delay: 3600}
        ",
    )
    .json("plan site.yml")
    .success();
    assert_eq!(ran.task("a", "wait").status, "undetermined");
}
