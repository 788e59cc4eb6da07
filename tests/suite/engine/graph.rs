//! Running ahead, `after`, `needs`, barriers and reading peers. Files stand in for clocks: a task that waits for
//! one can end only if the task that makes it is allowed to run meanwhile.

use serde_json::json;

use super::{assert_before, message, order, project};

#[test]
fn linear_keeps_hosts_in_step_and_graph_serves_the_furthest_first() {
    let project = project(
        "
        - hosts: web
          tasks: [{name: one, debug: }, {name: two, debug: }]
        ",
    );
    assert_eq!(
        order(&project.json("run site.yml").success()),
        ["a:one", "b:one", "a:two", "b:two"]
    );
    let ran = project
        .pvbook("run site.yml")
        .env("ANSIBLE_STRATEGY", "free")
        .json()
        .run()
        .success();
    assert_eq!(order(&ran), ["a:one", "a:two", "b:one", "b:two"]);
}

#[test]
fn under_linear_a_rescue_waits_for_the_others_and_included_files_take_turns() {
    let ran = project(
        "
        - hosts: web
          tasks:
            - block:
                - {name: fails, fail: , when: inventory_hostname == 'a'}
                - {name: body, debug: }
              rescue: [{name: rescue, debug: }]
            - {name: include, include_tasks: '{{ inventory_hostname }}.yml'}
        ",
    )
    .with("a.yml", "[{name: a1, debug: }, {name: a2, debug: }]")
    .with("b.yml", "[{name: b1, debug: }]")
    .json("run site.yml")
    .success();
    assert_eq!(
        order(&ran),
        [
            "a:fails",
            "b:body",
            "a:rescue",
            "a:include",
            "b:include",
            "a:a1",
            "a:a2",
            "b:b1"
        ]
    );
}

#[test]
fn a_host_runs_ahead_of_a_slow_one() {
    let ran = project(
        "
        - hosts: web
          strategy: graph
          tasks:
            - {name: slow, command: ./await b-ended, when: inventory_hostname == 'a'}
            - {name: last, command: 'touch {{ inventory_hostname }}-ended'}
        ",
    )
    .json("run site.yml")
    .success();
    assert_before(&ran, "b:last", "a:last");
}

#[test]
fn branches_overlap_on_one_host_and_a_plain_task_joins_them() {
    for strategy in ["linear", "graph"] {
        let project = project(
            "
            - hosts: a
              tasks:
                - {id: left, name: left, command: ./await right, register: left}
                - {id: right, name: right, after: [], command: touch right, register: right}
                - {name: join, debug: {msg: '{{ left.rc }} {{ right.rc }}'}}
            ",
        );
        let ran = project
            .with_env("ANSIBLE_STRATEGY", strategy)
            .json("run site.yml")
            .success();
        assert_eq!(message(&ran, "a", "join"), "0 0");
    }
}

#[test]
fn a_branch_does_not_see_another_even_after_that_has_ended() {
    let ran = project(
        "
        - hosts: a
          strategy: graph
          tasks:
            - id: left
              block:
                - set_fact: {token: 1}
                - command: touch left
            - {id: wait, after: [], command: ./await left}
            - {name: race, after: [wait], debug: {msg: '{{ token }}'}}
        ",
    )
    .json("run site.yml")
    .exits(2);
    assert!(
        message(&ran, "a", "race").contains("add `left` to this task's `after`"),
        "{ran}"
    );
}

#[test]
fn after_may_name_a_later_task_but_never_passes_pre_tasks() {
    let ran = project(
        "
        - hosts: a
          strategy: graph
          pre_tasks: [{name: pre, command: 'true'}]
          tasks:
            - {name: first, after: [second], debug: }
            - {name: second, id: second, after: [], debug: }
        ",
    )
    .json("run site.yml")
    .success();
    assert_eq!(order(&ran), ["a:pre", "a:second", "a:first"]);
}

#[test]
fn a_cycle_in_any_play_stops_the_run_before_its_first_task() {
    let project = project(
        "
        - hosts: a
          tasks: [{command: touch ran}]
        - hosts: a
          tasks:
            - {id: x, after: [y], debug: }
            - {id: y, debug: }
        ",
    );
    project
        .run("run site.yml")
        .exits(1)
        .says("cycle: `x`, `y`")
        .says("site.yml:5");
    assert!(!project.path("ran").exists());
}

#[test]
fn a_failure_blocks_its_dependants_and_no_other_branch() {
    let ran = project(
        "
        - hosts: a
          strategy: graph
          tasks:
            - {id: broken, name: broken, fail: }
            - {name: dependant, after: [broken], debug: }
            - {name: apart, after: [], debug: }
            - {name: join, debug: }
        ",
    )
    .json("run site.yml")
    .exits(2);
    assert!(message(&ran, "a", "dependant").contains("blocked by `broken`"));
    let mut ended = order(&ran);
    ended.sort();
    assert_eq!(ended, ["a:apart", "a:broken"]);
}

const JOIN: &str = "
    - hosts: all
      strategy: graph
      gather_facts: false
      serial: '{{ batch | default(0) }}'
      tasks:
        - id: server
          when: \"'db' in group_names\"
          block:
            - {name: install, command: '{{ install | default(\"true\") }}'}
            - {name: token, set_fact: {token: t0}}
        - name: join
          when: \"'web' in group_names\"
          needs: {task: server, hosts: db}
          debug: {msg: '{{ hostvars.c.token | default(\"no token\") }}'}
    ";

#[test]
fn needs_waits_for_a_task_on_other_hosts() {
    let ran = project(JOIN).json("run site.yml").success();
    assert_before(&ran, "c:token", "a:join");
    assert_eq!(message(&ran, "b", "join"), "t0");
}

#[test]
fn needs_waits_for_no_other_host() {
    let ran = project(
        "
        - hosts: all
          strategy: graph
          tasks:
            - {id: server, name: server, command: \"{{ './await joined' if inventory_hostname == 'b' else 'true' }}\"}
            - {name: join, needs: {task: server, hosts: db}, command: touch joined}
        ",
    )
    .json("run site.yml")
    .success();
    assert_before(&ran, "c:server", "a:join");
}

#[test]
fn a_failed_need_blocks_the_hosts_that_wait_for_it() {
    for strategy in ["linear", "graph"] {
        let playbook = JOIN.replace("strategy: graph", &format!("strategy: {strategy}"));
        let ran = project(&playbook)
            .json("run site.yml -e install=false")
            .exits(2);
        assert_eq!(
            message(&ran, "a", "join"),
            "blocked by `server`, which did not succeed on c"
        );
        assert_eq!(ran.recap()["b"].failed, 1);
    }
}

#[test]
fn needing_a_host_of_a_later_batch_is_refused_before_anything_runs() {
    let ran = project(JOIN)
        .json("run site.yml -e batch=2")
        .exits(1)
        .says("later `serial` batch");
    assert!(ran.tasks().is_empty());
}

#[test]
fn a_needed_host_of_an_earlier_batch_is_done() {
    let ran = project(&JOIN.replace("hosts: all", "hosts: db:web"))
        .json("run site.yml -e batch=1")
        .success();
    assert_eq!(message(&ran, "b", "join"), "t0");
}

#[test]
fn a_needed_host_outside_the_limit_counts_as_done_with_a_warning() {
    let ran = project(JOIN)
        .json("run site.yml -l web")
        .success()
        .says("outside the limit");
    assert_eq!(message(&ran, "a", "join"), "no token");
}

#[test]
fn needing_hosts_that_the_play_lacks_is_refused() {
    project(&JOIN.replace("hosts: all", "hosts: web"))
        .run("run site.yml")
        .exits(1)
        .says("names no host of this play");
}

#[test]
fn these_stay_barriers_under_graph() {
    let barriers = [
        "debug: , run_once: true",
        "add_host: {name: d}",
        "group_by: {key: seen}",
        "pause: {prompt: go on}",
        "debug: , any_errors_fatal: true",
        "debug: , delegate_to: b",
        "debug: , delegate_to: '{{ groups.web | last }}'",
        "debug: , delegate_to: '{{ item }}', loop: [b]",
    ];
    let others = [
        "debug: ",
        "debug: , delegate_to: c",
        "debug: , delegate_to: '{{ groups.db[0] }}'",
    ];
    for task in barriers.iter().chain(&others) {
        let playbook = format!(
            "[{{hosts: web, strategy: graph, tasks: [{{name: before, debug: }}, {{{task}}}, {{name: after, debug: }}]}}]"
        );
        let ran = project(&playbook).json("run site.yml").success();
        if barriers.contains(task) {
            assert_before(&ran, "b:before", "a:after");
        } else {
            assert_before(&ran, "a:after", "b:before");
        }
    }
}

#[test]
fn a_peer_is_awaited_and_read_as_it_was_at_that_task() {
    let ran = project(
        "
        - hosts: all
          strategy: graph
          tasks:
            - {command: ./await b-ended, when: inventory_hostname == 'c'}
            - set_fact: {stage: early}
            - name: read
              debug: {msg: \"{{ [hostvars.b.stage, hostvars.c.stage] }}\"}
              when: inventory_hostname != 'b'
            - set_fact: {stage: late}
            - {name: end, command: 'touch {{ inventory_hostname }}-ended'}
        ",
    )
    .json("run site.yml")
    .success();
    for host in ["a", "c"] {
        assert_eq!(
            ran.task(host, "read").result["msg"],
            json!(["early", "early"])
        );
    }
}

#[test]
fn a_host_that_waits_for_a_peer_holds_no_fork() {
    let project = project(
        "
        - hosts: web
          strategy: graph
          tasks:
            - {command: 'echo {{ inventory_hostname }}', register: own}
            - template: {src: peers.j2, dest: '{{ playbook_dir }}/{{ inventory_hostname }}.txt'}
              throttle: 1
        ",
    )
    .with(
        "peers.j2",
        "{% for host in groups.web %}{{ hostvars[host].own.stdout }}{% endfor %}",
    );
    project.json("run site.yml -f 1").success();
    assert_eq!(project.read("a.txt"), "ab");
}

#[test]
fn a_failed_peer_and_one_outside_the_batch_are_read_at_once() {
    let ran = project(
        "
        - hosts: web
          strategy: graph
          tasks:
            - set_fact: {seen: '{{ inventory_hostname }}'}
            - {fail: , when: inventory_hostname == 'b'}
            - {name: read, debug: {msg: \"{{ hostvars.b.seen }} {{ hostvars.c.seen | default('-') }}\"}}
        ",
    )
    .json("run site.yml")
    .exits(2);
    assert_eq!(message(&ran, "a", "read"), "b -");
}

#[test]
fn every_host_may_read_every_other() {
    let project = project(
        "
        - hosts: all
          strategy: graph
          tasks:
            - set_fact: {one: 1}
            - assert: {that: \"groups.all | map('extract', hostvars, 'one') | sum == 50\", quiet: true}
        ",
    );
    assert_eq!(
        project
            .with("hosts", "h[01:50]\n")
            .json("run site.yml")
            .success()
            .recap()
            .len(),
        50
    );
}

#[test]
fn the_graph_is_drawn_in_three_forms() {
    let project = project(JOIN);
    project
        .run("graph site.yml")
        .success()
        .says("after 1; needs 1 on db");
    project
        .run("graph site.yml --format dot")
        .success()
        .says("n1 -> n2 [style=dashed, label=\"db\"];");
    project
        .run("graph site.yml --format mermaid")
        .success()
        .says("n1 -.->|\"db\"| n2");
}
