//! Arguments that `validate` refuses. Nothing here is run.

use crate::support::Project;

const REFUSED: &[(&str, &str)] = &[
    (
        "apt: {name: '-oDebug::x=1'}",
        "cannot be empty or start with `-`",
    ),
    ("apt: {name: curl-}", "\"curl-\" is not a package's name"),
    ("apt: {name: '*', state: absent}", "works only alone"),
    (
        "apt: {name: curl, upgrade: dist}",
        "only one of `name`, `upgrade` and `deb`",
    ),
    (
        "apt_repository: {repo: 'deb http://a.example.com b c', filename: ../x}",
        "must be a plain name",
    ),
    ("apt_key: {id: xyz}", "hexadecimal digits"),
    (
        "deb822_repository: {name: a, uris: 'http://a.example.com', suites: b}",
        "`components` is needed",
    ),
    (
        "dnf: {list: updates}",
        "dnf does not support the argument `list`",
    ),
    (
        "dnf: {name: /srv/app.rpm, state: absent}",
        "give its name and not its file",
    ),
    (
        "dnf: {name: curl wget, state: absent}",
        "a space does not separate them",
    ),
    (
        "dnf: {name: curl, state: latest, autoremove: true}",
        "`autoremove` works alone or with `state: absent`",
    ),
    ("pip: {name: [a, b], version: '1'}", "exactly one `name`"),
    (
        "user: {name: ann, seuser: x}",
        "user does not support the argument `seuser`",
    ),
    (
        "user: {name: ann, password: \"x\\nroot:y\"}",
        "`password` cannot hold a colon or a line break",
    ),
    (
        "authorized_key: {user: ann, key: '', exclusive: true}",
        "would lock the user out",
    ),
    (
        "authorized_key: {user: ann, key: 'not a key'}",
        "line 1 of `key` is not an SSH public key",
    ),
    (
        "known_hosts: {name: a.example.com, key: 'b.example.com ssh-rsa AAAA'}",
        "`key` is for b.example.com",
    ),
    (
        "cron: {name: a, job: \"one\\ntwo\"}",
        "`job` must be one line",
    ),
    ("cron: {name: a, job: b, cron_file: c}", "needs a `user`"),
    (
        "cron: {name: A, job: b, env: true, disabled: true}",
        "a variable has no schedule",
    ),
    (
        "debconf: {name: a, question: b, vtype: multiselect, value: [c, 1]}",
        "must be text",
    ),
    ("hostname: {name: 'a b'}", "is not a valid host name"),
    ("timezone: {name: ../../etc/shadow}", "not a path"),
    ("sysctl: {name: vm.swappiness}", "`value` is needed"),
    (
        "sysctl: {name: vm.swappiness, value: ''}",
        "`value` cannot be blank",
    ),
    (
        "lvol: {vg: a, lv: b, size: 50%ORIGIN}",
        "only a snapshot has an ORIGIN",
    ),
    (
        "modprobe: {name: a, params: '-r b'}",
        "cannot hold an option",
    ),
    (
        "mount: {path: /mnt, state: mounted}",
        "needs `src` and `fstype`",
    ),
    ("systemd: {name: 'web*', state: stopped}", "not a pattern"),
    ("ufw: {rule: allow, port: ''}", "`to_port` cannot be empty"),
    (
        "find: {paths: /var, size: 40GB}",
        "then one of b, k, m, g, t",
    ),
    (
        "firewalld: {masquerade: true, state: enabled, timeout: 60}",
        "this setting takes no `timeout`",
    ),
    (
        "firewalld: {port: 80/tcp, state: enabled, permanent: true, timeout: 60}",
        "`timeout` needs `immediate: true`",
    ),
    ("setup: {gather_subset: netwrok}", "did you mean `network`?"),
];

#[test]
fn arguments_that_would_do_harm_are_refused_before_a_run() {
    let tasks: String = REFUSED
        .iter()
        .map(|(task, _)| format!("    - {task}\n"))
        .collect();
    let ran = Project::new()
        .with("site.yml", &format!("- hosts: all\n  tasks:\n{tasks}"))
        .run("validate site.yml");
    assert_ne!(ran.code, Some(0));
    for (task, message) in REFUSED {
        assert!(
            ran.contains(message),
            "{task} did not give {message:?}\n{ran}"
        );
    }
}
