//! Modules and arguments that only Ansible has: when they stop a run, and the report of them.

use super::with_tasks;

#[test]
fn a_module_of_ansible_s_fails_only_a_host_that_comes_to_it() {
    let project = with_tasks(
        "
        - {pacman: {name: git}, when: false}
        - {openssl_certificate: {path: x}, when: false}
        - {community.mysql.mysql_db: {name: x}, loop: []}
        - {include_tasks: arch.yml, when: false}
        - {copy: {src: a, dest: b, attributes: +i}, when: false}
        - {block: [{debug: }], rescue: [{community.general.zfs: }]}
        - command: touch ran
        - {community.general.snap: {name: x}, when: inventory_hostname is defined, failed_when: false}",
    )
    .with("arch.yml", "- community.general.pacman: {name: git}");
    project.run("validate site.yml").success();
    project
        .run("run site.yml")
        .exits(2)
        .says("`community.general.snap` needs Ansible")
        .says("--ansible-fallback");
    assert!(project.path("ran").exists());
}

#[test]
fn a_misspelt_module_or_one_that_is_certain_to_be_reached_stops_the_run_first() {
    for (task, message) in [
        (
            "{pacmann: {name: git}, when: false}",
            "there is no module `pacmann`",
        ),
        (
            "{ansible.posix.pacman: , when: false}",
            "there is no module",
        ),
        (
            "{find: {paths: /, encodin: utf-8}, when: false}",
            "has no argument",
        ),
        ("pacman: {name: git}", "`pacman` needs Ansible"),
        ("include_tasks: arch.yml", "`pacman` needs Ansible"),
        (
            "copy: {src: a, dest: b, attributes: +i}",
            "does not support",
        ),
        ("own:", "`own` needs Ansible"),
        ("my.kit.greet:", "`my.kit.greet` needs Ansible"),
    ] {
        let project = with_tasks(&format!("- command: touch ran\n- {task}"))
            .with("arch.yml", "- pacman:")
            .with(
                "library/own.py",
                "from ansible.module_utils.basic import AnsibleModule\n",
            )
            .with(
                "collections/ansible_collections/my/kit/plugins/modules/greet.py",
                "",
            );
        project.run("run site.yml").exits(1).says(message);
        assert!(!project.path("ran").exists());
    }
}

#[test]
fn without_ansible_the_fallback_is_refused_first_and_validate_warns() {
    let project = with_tasks("- command: touch ran\n- pacman:").with_env("PATH", "/nowhere");
    project
        .run("run site.yml --ansible-fallback")
        .exits(1)
        .says("needs Ansible on PATH");
    assert!(!project.path("ran").exists());
    project
        .run("validate site.yml --ansible-fallback")
        .success()
        .says("cannot check the module `pacman`");
}

#[test]
fn the_report_counts_each_task_once_also_behind_a_templated_include() {
    let project = with_tasks("- import_role: {name: web}\n- import_role: {name: web}")
        .with(
            "roles/web/tasks/main.yml",
            "- include_tasks: 'setup-{{ os }}.yml'\n- copy: {src: a, dest: b}\n",
        )
        .with(
            "roles/web/tasks/setup-Arch.yml",
            "- pacman: {name: git}\n- copy: {src: a, dest: b, attributes: +i}\n",
        )
        .with("roles/web/tasks/unused.yml", "- snap:\n");
    let ran = project
        .run("validate site.yml --report")
        .success()
        .says("setup-Arch.yml:1:3: pacman")
        .says("6 tasks: 4 native, 2 with the fallback, 0 refused.");
    let row = ran
        .stdout
        .lines()
        .find(|line| line.starts_with("copy"))
        .unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace()),
        ["copy", "1", "1", "0"]
    );

    project.write("roles/web/tasks/setup-Debian.yml", "- apt: {nam: git}\n");
    project
        .run("validate site.yml --report")
        .exits(1)
        .says("setup-Debian.yml:1:3: apt")
        .says("1 refused.")
        .says("did you mean `name`?");
}

#[test]
fn the_report_follows_role_path_and_names_the_includes_that_it_cannot_follow() {
    let tasks = "- include_tasks: '{{ role_path }}/tasks/os/{{ os }}.yml'\n- include_role: {name: '{{ next }}'}\n";
    with_tasks("- import_role: {name: web}")
        .with("roles/web/tasks/main.yml", tasks)
        .with(
            "roles/web/tasks/os/Arch.yml",
            "- include_tasks: 'os/more/{{ os }}.yml'\n",
        )
        .with("roles/web/tasks/os/more/Arch.yml", "- pacman:\n")
        .run("validate site.yml --report")
        .success()
        .says("more/Arch.yml:1:3: pacman")
        .says("is not counted:\n  roles/web/tasks/main.yml:2:");
}
