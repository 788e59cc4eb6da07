//! `forks`, `throttle`, `host_limit` and `timeout`.

use super::{message, project};

/// Logs its start and end, and stays until `$1` have started: the limit must be reached, and not passed.
const BUSY: &str = r#"
    #!/bin/sh
    echo + >> log
    test "$(grep -c + log)" -ge "$1" && touch full
    ./await full && sleep 0.1
    echo - >> log
"#;

#[track_caller]
fn assert_most_at_once(limit: i32, play: &str, flags: &str) {
    let playbook = format!(
        "- {{{}}}",
        play.replace("BUSY", &format!("command: ./busy {limit}"))
    );
    let project = project(&playbook)
        .with_script("busy", BUSY)
        .with("hosts", "h[1:5] ansible_connection=local\n");
    project.json(&format!("run site.yml {flags}")).success();
    let (mut now, mut most) = (0, 0);
    for line in project.read("log").lines() {
        now += if line == "+" { 1 } else { -1 };
        most = most.max(now);
    }
    assert_eq!(most, limit, "{play}");
}

#[test]
fn forks_and_throttle_hold_under_both_strategies() {
    for strategy in ["linear", "graph"] {
        assert_most_at_once(
            2,
            &format!("hosts: all, strategy: {strategy}, tasks: [{{BUSY}}]"),
            "-f 2",
        );
        assert_most_at_once(
            3,
            &format!("hosts: all, strategy: {strategy}, tasks: [{{BUSY, throttle: 3}}]"),
            "",
        );
    }
}

#[test]
fn serial_holds_under_graph() {
    assert_most_at_once(
        2,
        "hosts: all, strategy: graph, serial: 2, tasks: [{BUSY}]",
        "",
    );
}

#[test]
fn host_limit_counts_branches_and_delegated_tasks() {
    assert_most_at_once(
        2,
        "hosts: all, host_limit: 2, tasks: [{BUSY, delegate_to: localhost}]",
        "",
    );
    let branches =
        "hosts: h1, strategy: graph, tasks: [{BUSY}, {BUSY, after: []}, {BUSY, after: []}]";
    assert_most_at_once(2, branches, "-e host_limit=2");
}

#[test]
fn a_host_between_tries_lends_its_fork() {
    project(
        "
        - hosts: web
          strategy: graph
          tasks:
            - command: \"{{ 'test -e made' if inventory_hostname == 'a' else 'touch made' }}\"
              retries: 2000
              delay: 0.05
        ",
    )
    .json("run site.yml -f 1")
    .success();
}

#[test]
fn the_recap_names_the_limit_that_was_waited_on() {
    let ran = project("- {hosts: all, tasks: [{command: sleep 0.05, throttle: 1}]}")
        .json("run site.yml")
        .success();
    assert!(
        ran.events("recap")[0]["waits"]["throttle"].as_f64() > Some(0.0),
        "{ran}"
    );
}

#[test]
fn a_task_past_its_timeout_fails() {
    let project =
        project("- {hosts: a, tasks: [{name: slow, command: ./await release, timeout: 1}]}");
    let ran = project.json("run site.yml").exits(2);
    project.write("release", "");
    assert!(message(&ran, "a", "slow").contains("timed out after 1 s"));
}

#[test]
fn a_number_too_large_to_count_means_without_end() {
    let project = project(
        "
        - hosts: a
          tasks:
            - {name: tries, debug: , register: r, until: r.attempts > 1, retries: '{{ 10**30 }}', delay: 0}
            - {name: pause, pause: {seconds: 1.0e+30}, timeout: 1}
        ",
    );
    let ran = project.json("run site.yml").exits(2);
    assert_eq!(ran.task("a", "tries").result["attempts"], 2);
    assert!(message(&ran, "a", "pause").contains("timed out after 1 s"));
}

#[test]
fn a_module_that_only_waits_lends_its_fork() {
    project(
        "
        - hosts: web
          strategy: graph
          tasks:
            - {wait_for: {path: '{{ playbook_dir }}/made', timeout: 120}, when: inventory_hostname == 'a'}
            - command: touch made
        ",
    )
    .json("run site.yml -f 1")
    .success();
}
