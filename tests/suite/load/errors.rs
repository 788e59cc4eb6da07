use super::{play, with_tasks};
use crate::support::Project;

#[test]
fn every_misspelling_is_reported_before_anything_runs() {
    let project = with_tasks(
        "
        - command: touch ran
        - debgu: {msg: hi}
        - debug: {mgs: hi}
        - debug: {msg: hi}
          whne: true
        - debug: {msg: \"{{ 1 | defualt(2) }}\"}
        - include_tasks: later.yml
        - import_role: {name: web}",
    )
    .with("later.yml", "- ansible.builtin.set_fatc: {a: 1}\n")
    .with(
        "roles/web/tasks/main.yml",
        "- fail: {msg: x}\n  ignore_error: true\n",
    );
    for command in [
        "run site.yml",
        "validate site.yml",
        "run site.yml --syntax-check",
    ] {
        let mut ran = project.run(command).exits(1);
        for (place, fix) in [
            ("site.yml:5:7", "`debug`"),
            ("site.yml:6:15", "`msg`"),
            ("site.yml:8:7", "`when`"),
            ("site.yml:9:", "`default`"),
            ("later.yml:1:3", "`ansible.builtin.set_fact`"),
            ("roles/web/tasks/main.yml:2:3", "`ignore_errors`"),
        ] {
            ran = ran.says(place).says(&format!("did you mean {fix}?"));
        }
    }
    assert!(!project.path("ran").exists());
}

#[test]
fn a_bad_task_is_refused_with_its_line_and_reason() {
    let cases = [
        ("- {debug: , fail: }", "two modules"),
        ("- {name: only a name}", "has no module"),
        ("- {debug: , msg: hi}", "indent it under `debug:`"),
        ("- debug: {msg: hi, when: x}", "`when` is a task keyword"),
        ("- debug: hello there", "takes only `key=value`"),
        ("- debug: msg=\"hello", "lack a closing \""),
        ("- debug: {verbosity: lots}", "bad value for `verbosity`"),
        ("- {debug: , become: maybe}", "must be true or false"),
        ("- {debug: , retries: -1}", "must be a whole number"),
        ("- {debug: , connection: winrm}", "`winrm` is not supported"),
        (
            "- {debug: , become_method: runas}",
            "`runas` is not supported",
        ),
        ("- {debug: , sudo: true}", "write `become`"),
        ("- {debug: , debugger: always}", "must be `never`"),
        ("- {debug: , loop: names}", "`loop` must be a list"),
        ("- {debug: , loop: [1], with_items: [2]}", "two loops"),
        ("- {debug: , with_itmes: [2]}", "did you mean `with_items`?"),
        (
            "- {debug: , loop: [1], loop_control: {loopvar: x}}",
            "did you mean `loop_var`?",
        ),
        (
            "- {debug: , register: my-result}",
            "cannot be the name of a variable",
        ),
        ("- {debug: , listen: x}", "only a handler listens"),
        ("- {debug: , when: {a: b}}", "must be an expression"),
        ("- {debug: , args: text}", "`args` must be a map"),
        (
            "- {debug: , module_defaults: {group/aws: {}}}",
            "`group/aws` is not supported",
        ),
        ("- {debug: , after: [nothing]}", "has the id `nothing`"),
        ("- block: [{debug: , id: inner}]", "only at the top level"),
        ("- {block: [], loop: [1]}", "loop over `include_tasks`"),
        ("- rescue: []", "has no `block`"),
        (
            "- {import_tasks: empty.yml, with_items: [1]}",
            "loop over `include_tasks`",
        ),
        ("- {include_tasks: empty.yml, become: true}", "`apply`"),
        (
            "- {import_tasks: empty.yml, failed_when: false}",
            "tasks do not inherit it",
        ),
        ("- import_tasks: emtpy.yml", "did you mean `empty.yml`?"),
        (
            "- import_tasks: '{{ inventory_hostname }}.yml'",
            "needed while loading",
        ),
        (
            "- include: empty.yml",
            "write `include_tasks` or `import_tasks`",
        ),
        (
            "- include_role: {name: absent}",
            "cannot find the role `absent`",
        ),
        (
            "- include_role: {tasks_from: x}",
            "needs the argument `name`",
        ),
        ("- meta: flush_handler", "did you mean `flush_handlers`?"),
        ("- meta: end_role", "only among a role's tasks"),
        ("- action: '{{ manager }} name=x'", "cannot be a template"),
        ("- community.docker.docker_swarm: {}", "--ansible-fallback"),
        ("- {debug: , notify: nobody}", "no handler is named"),
        ("- just text", "a task must be a map"),
    ];
    let project = Project::new().with("empty.yml", "");
    for (task, reason) in cases {
        project.write("site.yml", &play(task));
        project
            .run("validate site.yml")
            .exits(1)
            .says("site.yml:4:")
            .says(reason);
    }
}

#[test]
fn a_bad_play_is_refused_with_its_reason() {
    let cases = [
        ("", "has no plays"),
        ("hosts: all\n", "a playbook must be a list"),
        ("- tasks: []\n", "has no `hosts`"),
        ("- debug: {msg: hi}\n", "a task stands where a play belongs"),
        ("- {hosts: all, task: []}\n", "did you mean `tasks`?"),
        ("- {hosts: all, when: x}\n", "put it on a task or a block"),
        (
            "- {hosts: all, strategy: mitogen_linear}\n",
            "is not supported",
        ),
        (
            "- {hosts: all, serial: some}\n",
            "whole numbers and percentages",
        ),
        ("- {hosts: all, order: random}\n", "`shuffle`"),
        (
            "- {hosts: all, vars_files: [absent.yml]}\n",
            "cannot find this file of variables",
        ),
        (
            "- {hosts: all, vars_prompt: [{name: a, privat: no}]}\n",
            "did you mean `private`?",
        ),
        (
            "- {hosts: all, handlers: [{include_role: {name: x}}]}\n",
            "cannot be a handler",
        ),
        (
            "- {hosts: all, tasks: [{debug: , id: a}, {debug: , id: a}]}\n",
            "used twice",
        ),
        (
            "- import_playbook: absent.yml\n",
            "cannot find the playbook",
        ),
        ("- import_playbook: site.yml\n", "imports itself"),
        (
            "- hosts: all\n---\n- hosts: all\n",
            "a second YAML document",
        ),
        (
            "- hosts: all\n\ttasks: []\n",
            "a tab is used for indentation",
        ),
        ("- hosts: all\n\u{a0} tasks: []\n", "U+00A0"),
        ("- hosts: {{ group }}\n", "needs quotes"),
        ("- hosts: {{ group }}:web\n", "needs quotes"),
        ("- hosts: all\n  name: step: one\n", "put quotes around"),
        ("```yaml\n- hosts: all\n```\n", "Markdown code fence"),
        ("// plays\n[{\"hosts\": \"all\"}]\n", "starts no comment"),
        ("- hosts: !secret all\n", "unsupported YAML tag"),
    ];
    let project = Project::new();
    for (playbook, reason) in cases {
        project.write("site.yml", playbook);
        project
            .run("validate site.yml")
            .exits(1)
            .says("site.yml:")
            .says(reason);
    }
}

#[test]
fn an_error_quotes_its_line_unless_that_may_hold_a_secret() {
    with_tasks("- debug: {mgs: hunter2}")
        .run("validate site.yml")
        .exits(1)
        .says("{mgs: hunter2}")
        .says("^^^");
    for task in [
        "- debug: {mgs: x, api_password: hunter2}",
        "- debug: mgs=x token=hunter2",
        "- debug: {mgs: 'https://me:hunter2@example.com'}",
        "- debug: {mgs: 'root@pam!ci=hunter2'}",
        "- debug: {mgs: hunter2}\n  no_log: true",
        "- debug: {verbosity: hunter2}\n  no_log: true",
        "- block: [{debug: {mgs: hunter2}}]\n  no_log: true",
        "- set_fact:\n    passwords:\n      - \"hunter2\" x",
    ] {
        with_tasks(task)
            .run("validate site.yml")
            .exits(1)
            .says("site.yml:")
            .never_says("hunter2");
    }
    with_tasks("- debug:")
        .run("run site.yml -e 'pw=\"hunter2'")
        .exits(1)
        .never_says("hunter2");
}

#[test]
fn an_error_in_an_encrypted_file_shows_none_of_it() {
    let project = with_tasks("- import_tasks: hidden.yml").with("key", "sesame\n");
    for broken in ["- debug: {mgs: hunter2}\n", "- debug: \"hunter2\" x\n"] {
        project.write("hidden.yml", broken);
        project
            .run("vault encrypt hidden.yml --vault-password-file key")
            .success();
        project
            .run("validate site.yml --vault-password-file key")
            .exits(1)
            .says("hidden.yml:1:")
            .never_says("hunter2");
    }
    project
        .run("validate site.yml")
        .exits(1)
        .says("cannot decrypt hidden.yml");
}

#[test]
fn a_fault_that_a_run_may_never_reach_warns_there_and_fails_validate() {
    let project = with_tasks("- import_role: {name: web}")
        .with("roles/web/defaults/main.yml", "unused: \"{{ 1 | no_such_filter }}\"\n")
        .with("roles/web/templates/a.j2", "fine\n{{ 1 | nor_this }}\n")
        .with(
            "roles/web/tasks/main.yml",
            "- {include_tasks: absent.yml, when: false}\n- {template: src=a.j2 dest=a, when: false}\n",
        );
    project
        .run("run site.yml")
        .success()
        .says("no_such_filter")
        .says("absent.yml")
        .says("a.j2:2:");
    project
        .run("validate site.yml")
        .exits(1)
        .says("no_such_filter")
        .says("absent.yml")
        .says("a.j2:2:");
}

#[test]
fn a_duplicate_key_warns_and_the_last_wins() {
    let ran = with_tasks("- debug:\n    msg: first\n    msg: second")
        .json("run site.yml")
        .success();
    assert_eq!(super::messages(&ran), ["second"]);
    ran.says("`msg` is given twice");
}
