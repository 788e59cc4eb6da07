//! `no_log`, secret variables, and what a target may not set.

use super::{message, project};

const OUTPUTS: [&str; 3] = ["-vvv -D", "--output json", "--check -vvv -D"];

#[test]
fn an_odd_reply_from_pve_is_quoted_only_in_part() {
    let reply = serde_json::json!({ "first": "é".repeat(5000), "last": 1 });
    let error = pvbook_converge::Error::odd_reply("no list", &reply);
    assert!(error.message().starts_with(r#"no list: {"first":"é"#));
    assert_eq!(error.message().chars().count(), "no list: ".len() + 200);
}

#[test]
fn nothing_of_a_no_log_task_is_shown() {
    let project = project(
        "
        - hosts: a
          ignore_errors: true
          vars: {canary: \"{{ 'can' ~ 'ary-1' }}\"}
          tasks:
            - no_log: true
              block:
                - debug: {msg: '{{ canary }}'}
                - {command: 'echo {{ item }}', loop: ['{{ canary }}']}
                - {command: 'ls {{ canary }}', retries: 1, delay: 0}
                - copy: {dest: '{{ playbook_dir }}/out', content: '{{ canary }}'}
                - debug: {msg: \"{{ 'canary-2' | int(base=nothing) }}\"}
                - {debug: , loop: '{{ {canary: 1}[canary ~ canary] }}'}
                - set_stats: {data: {kept: '{{ canary }}'}}
            - debug: {msg: '{{ item.value }}'}
              loop: [{value: plain, hide: false}, {value: '{{ canary }}', hide: true}]
              no_log: '{{ item.hide }}'
            - {debug: {msg: '{{ canary }}'}, no_log: '{{ misspelt }}'}
        ",
    );
    for flags in OUTPUTS {
        project
            .run(&format!("run site.yml {flags}"))
            .success()
            .never_says("canary-");
    }
    assert_eq!(project.read("out"), "canary-1");
}

#[test]
fn passwords_and_tokens_are_hidden_by_their_names() {
    let project = project(
        "
        - hosts: a
          vars:
            pve_token: \"ops@pve!ci={{ 'canary-' ~ 'token' }}\"
            ansible_become_password: canary-become
          tasks:
            - debug: {var: pve_token}
            - debug: {msg: 'is {{ ansible_become_password }}'}
            - set_fact: {pve_password: canary-fact}
            - add_host: {name: d, ansible_password: canary-host}
            - debug: {var: hostvars.b}
        ",
    )
    .with("host_vars/b.yml", "ansible_ssh_pass: canary-peer");
    for flags in OUTPUTS {
        project
            .run(&format!("run site.yml {flags}"))
            .success()
            .says("ops@pve!ci")
            .never_says("canary-");
    }
}

#[test]
fn a_prompt_with_no_terminal_takes_its_default_or_is_refused() {
    let project = project(
        "
        - hosts: a
          vars_prompt:
            - {name: size, default: 40G, private: false}
            - {name: release, prompt: Which}
            - {name: word, default: pw, encrypt: sha512_crypt, salt: abcdefgh}
          tasks: [{name: show, debug: {msg: '{{ size }} {{ word.split(\"$\")[-2] }} {{ release }}'}}]
        ",
    );
    project.run("run site.yml").exits(1).says("-e release=");
    assert_eq!(
        message(
            &project.json("run site.yml -e release=12").success(),
            "a",
            "show"
        ),
        "40G abcdefgh 12"
    );
}
