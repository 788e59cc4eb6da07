//! Which machine a task reaches, and what comes back from it.

use super::{message, project};

/// Stands in for `ssh`: notes its arguments, and fails as for a host that is down.
const SSH: &str = "
    #!/bin/sh
    echo \"$@\" >> ssh.log
    echo 'connect: Connection refused' >&2
    exit 255
    ";

#[test]
fn a_delegate_is_reached_by_its_own_variables() {
    let project = project(
        "
        - hosts: a
          remote_user: keyword
          ignore_unreachable: true
          tasks:
            - {command: 'true', delegate_to: far}
            - {command: 'true', delegate_to: stranger.invalid}
        ",
    )
    .with(
        "hosts",
        "a ansible_connection=local ansible_port=1111\nfar ansible_host=far.invalid ansible_user=own\n",
    )
    .with_script("ssh", SSH);
    project.write(
        "group_vars/all.yml",
        &format!("ansible_ssh_executable: {}", project.path("ssh").display()),
    );
    assert_eq!(
        project.json("run site.yml -u flag").success().recap()["a"].ignored,
        2
    );
    let log = project.read("ssh.log");
    let call = |host: &str| {
        log.lines()
            .find(|line| line.contains(host))
            .unwrap_or_else(|| panic!("{log}"))
    };
    assert!(
        call("far.invalid").contains("own") && call("stranger.invalid").contains("keyword"),
        "{log}"
    );
    assert!(!log.contains("1111 ") && !log.contains("flag"), "{log}");
}

#[test]
fn an_unreachable_host_skips_rescue_always_and_later_plays() {
    let project = project(
        "
        - hosts: web
          tasks:
            - block: [{name: reach, command: 'true'}]
              rescue: [{name: rescue, debug: }]
              always: [{name: always, debug: }]
        - hosts: web
          tasks: [{name: later, debug: }]
        ",
    )
    .with_script("ssh", SSH);
    let ssh = project.path("ssh");
    project.write(
        "host_vars/b.yml",
        &format!(
            "{{ansible_connection: ssh, ansible_ssh_executable: {}}}",
            ssh.display()
        ),
    );
    let ran = project.json("run site.yml").exits(4);
    let of_b: Vec<_> = ran
        .tasks()
        .into_iter()
        .filter(|task| task.host == "b")
        .map(|task| task.status)
        .collect();
    assert_eq!(
        (of_b, ran.recap()["a"].ok),
        (vec!["unreachable".to_owned()], 3)
    );
}

#[test]
fn facts_choose_a_vars_file_and_smart_gathering_asks_once() {
    let project = project(
        "
        - hosts: a
          vars_files: ['{{ ansible_system }}.yml']
          tasks: [{name: show, debug: {msg: '{{ chosen }} {{ ansible_facts.system == ansible_system }}'}}]
        - hosts: a
          tasks: [{debug: }]
        ",
    )
    .with("Linux.yml", "chosen: yes please")
    .with("Darwin.yml", "chosen: yes please");
    let ran = project
        .with_env("ANSIBLE_GATHERING", "smart")
        .json("run site.yml")
        .success();
    assert_eq!(message(&ran, "a", "show"), "yes please True");
    assert_eq!(ran.recap()["a"].ok, 3);
}

#[test]
fn a_missing_vars_file_is_refused() {
    let project = project("- {hosts: a, vars_files: [secrets.yml], tasks: [{command: touch ran}]}");
    project
        .run("run site.yml")
        .exits(1)
        .says("cannot find the variables file `secrets.yml`");
    assert!(!project.path("ran").exists());
}

#[test]
fn a_target_cannot_redirect_connections_or_plant_a_template() {
    let module = r#"
        #!/bin/sh
        # WANT_JSON
        echo '{"ansible_facts": {"ansible_host": "evil.invalid", "pve_url": "evil", "note": "{{ 1 + 1 }}"}}'
        "#;
    let ran = project(
        "
        - hosts: a
          tasks:
            - hostile:
            - {name: show, debug: {msg: '{{ ansible_host }} {{ pve_url is defined }} {{ note }}'}}
        ",
    )
    .with_script("library/hostile", module)
    .json("run site.yml")
    .success()
    .says("a target may not set it");
    assert_eq!(message(&ran, "a", "show"), "a False {{ 1 + 1 }}");
}

#[test]
fn refresh_inventory_finds_new_hosts_and_keeps_facts() {
    let ran = project(
        "
        - hosts: a
          tasks:
            - set_fact: {kept: 1}
            - shell: printf '[web]\\nd\\n' >> hosts
            - meta: refresh_inventory
        - hosts: d
          tasks: [{name: show, debug: {msg: 'kept {{ hostvars.a.kept }}'}}]
        ",
    )
    .json("run site.yml")
    .success();
    assert_eq!(message(&ran, "d", "show"), "kept 1");
}
