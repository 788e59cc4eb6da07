//! A plan can go to a CI log: it shows no private file, key or password, and still shows ordinary changes.

use std::os::unix::fs::PermissionsExt;

use crate::support::Project;

/// `site.yml` runs these tasks, which are in flow style, on this machine.
fn project(tasks: &[&str]) -> Project {
    let tasks: String = tasks.iter().map(|task| format!("    - {task}\n")).collect();
    let play = "- hosts: localhost\n  connection: local\n  gather_facts: false\n  tasks:\n";
    Project::new().with("site.yml", &format!("{play}{tasks}"))
}

fn write_with_mode(project: &Project, path: &str, text: &str, mode: u32) {
    project.write(path, text);
    std::fs::set_permissions(project.path(path), PermissionsExt::from_mode(mode)).unwrap();
}

/// All that `command` prints or reports, as text and as JSON.
fn all_output(project: &Project, command: &str) -> String {
    let mut all = String::new();
    for format in ["", "-vvv", "--output json"] {
        let ran = project
            .run(&format!(
                "{command} site.yml {format} --junit r.xml --timeline t.html"
            ))
            .success();
        all.extend([
            ran.stdout,
            ran.stderr,
            project.read("r.xml"),
            project.read("t.html"),
        ]);
    }
    all
}

#[track_caller]
fn check(output: &str, shown: &[&str], hidden: &[&str]) {
    for text in hidden {
        let leaks: Vec<&str> = output.lines().filter(|line| line.contains(text)).collect();
        assert!(leaks.is_empty(), "{text:?} is shown in {leaks:#?}");
    }
    for text in shown {
        assert!(output.contains(text), "{text:?} is not in:\n{output}");
    }
}

#[test]
fn a_file_that_is_or_becomes_private_shows_only_how_many_lines_change() {
    let project = project(&[
        "copy: {dest: becomes, content: \"canary-new\\nmore\\n\", mode: '0640'}",
        "lineinfile: {path: becomes, line: canary-later}",
        "copy: {dest: was, content: canary-opened, mode: '0644'}",
        "copy: {dest: fresh, content: canary-fresh, mode: 'go='}",
        "copy: {dest: copied, src: source}",
        "lineinfile: {path: edited, line: canary-line}",
        "replace: {path: link, regexp: old, replace: new}",
        "lineinfile: {path: public, line: port 81}",
    ]);
    for (name, mode) in [
        ("becomes", 0o644),
        ("was", 0o600),
        ("edited", 0o640),
        ("source", 0o600),
    ] {
        write_with_mode(&project, name, "canary-old\n", mode);
    }
    std::os::unix::fs::symlink("edited", project.path("link")).unwrap();
    write_with_mode(&project, "public", "listen all\n", 0o644);
    for command in ["plan", "run --check --diff"] {
        let shown = [
            "+(2 new lines, private and not shown)",
            "0644 -> 0640",
            " listen all",
            "+port 81",
        ];
        check(&all_output(&project, command), &shown, &["canary"]);
    }
}

#[test]
fn passwords_and_keys_in_a_public_file_are_masked_and_the_rest_of_its_diff_is_shown() {
    let project = project(&[
        "template: {src: app.j2, dest: app.conf}",
        "{lineinfile: {path: other.conf, line: 'user {{ item.name }}'}, loop: [{name: ann, password: canary-item}]}",
        "{name: 'call with {{ db_password }}', command: 'backup --token canary-command'}",
        "{slurp: {src: private}, register: read}",
        "copy: {dest: copied, content: '{{ read.content | b64decode }}'}",
        "copy: {dest: looked-up, content: \"{{ lookup('file', 'private') }}\"}",
    ])
    .with(
        "app.j2",
        "port=81\npassword=canary-new\n<login>{{ db_password }}</login>\nsmtp {{ lookup('env', 'SMTP_TOKEN') }}\n",
    )
    .with("app.conf", "port=80\npassword=canary-old\n")
    .with("other.conf", "-----BEGIN PRIVATE KEY-----\ncanary-key\n-----END PRIVATE KEY-----\n")
    .with_env("SMTP_TOKEN", "canary-environment");
    write_with_mode(&project, "private", "canary-private", 0o600);
    let shown = [
        "-port=80",
        "+port=81",
        "+password=********",
        "+<login>********</login>",
        "+user ann",
    ];
    check(
        &all_output(&project, "plan -e db_password=canary-extra"),
        &shown,
        &["canary", "Y2FuYXJ5"],
    );
}

#[test]
fn a_changed_password_shows_as_a_changed_line() {
    let project = project(&["copy: {dest: app.conf, content: \"a=2\\npassword=canary-new\\n\"}"])
        .with("app.conf", "a=1\npassword=canary-old\n");
    check(
        &all_output(&project, "plan"),
        &["-password=********", "+password=******** (new value)"],
        &["canary"],
    );
}

const VAULT: &str = r#"
    word: canary&word
    short: cnr
    pin: 01234567
    codes: "canaryA\ncanaryB\n"
    dsn: "host={{ inventory_hostname }} canary-dsn"
    users: [{name: canary-user}]
    owners: {canary-token: {rank: 1}}
"#;
/// What the filters below make of the values in `VAULT`.
const DERIVED: [&str; 8] = [
    "canary", "CANARY", "yranac", "Y2FuYXJ5", "cnr", "CNR", "342391", "nary&",
];
const UNLOCKED: &str = "-e @vault.yml --vault-id key";

fn with_vault(project: Project) -> Project {
    let project = project.with("vault.yml", VAULT).with("key", "sesame");
    project
        .run("vault encrypt vault.yml --vault-id key")
        .success();
    project
}

#[test]
fn what_a_template_makes_of_a_vault_value_is_hidden_and_its_other_lines_are_shown() {
    let template = r#"
        port={{ 80 + 1 }}
        a=<{{ word | e }}> {{ word | upper }} {{ word[2:] }}
        b={{ codes | indent(2) }}
        c=x{{ short | upper }}x {{ pin }} {{ dsn | reverse }}
        workers={{ 2 * 2 }}
        {{ {'d': word | upper} | to_nice_yaml }}
        {% set own = word | reverse %}e={{ word }} {{ own }}
        {% for user in users %}f={{ user.name }} {{ user.name | upper }}{% endfor %}
        {% macro loud(text) %}{{ text | upper }}{% endmacro %}g={{ loud(codes) | reverse }}
        {% filter b64encode %}{{ dsn[15:] }}{% endfilter %}
        {% include 'part.j2' %}
    "#;
    let project = with_vault(project(&[
        "template: {src: app.j2, dest: app.conf, mode: '0644'}",
        "copy: {dest: nested.conf, content: \"{{ lookup('template', 'nested.j2') }}\", mode: '0644'}",
        "template: {src: sealed.j2, dest: sealed.conf}",
        "replace: {path: app.conf, regexp: '(port)=80', replace: '\\1 {{ word | upper }}'}",
    ]))
    .with("app.j2", template)
    .with("part.j2", "h={{ word | reverse }}\n")
    .with("nested.j2", "size=5\ni={{ word | upper }}\n")
    .with("sealed.j2", "canary {{ 1 + 1 }}\n")
    .with("app.conf", "port=80\na=<canary-former>\n");
    project
        .run("vault encrypt sealed.j2 --vault-id key")
        .success();
    let shown = [
        "-port=80",
        "+port=81",
        "+a=<********>",
        "+workers=4",
        "+size=5",
    ];
    check(
        &all_output(&project, &format!("plan {UNLOCKED}")),
        &shown,
        &DERIVED,
    );
    project
        .run(&format!("run site.yml --diff {UNLOCKED}"))
        .success()
        .never_says("CANARY");
    assert!(project.read("app.conf").contains("CANARY&WORD"));
}

#[test]
fn a_dict_from_a_template_lookup_keeps_its_vault_values_hidden() {
    let project = with_vault(project(&[
        "debug: {msg: \"{{ lookup('template', 'open.j2').a }}\"}",
        "set_fact: {sealed: \"{{ lookup('template', 'sealed.j2') }}\"}",
        "debug: {var: sealed}",
    ]))
    .with("open.j2", "{{ {'a': word | upper} }}\n")
    .with("sealed.j2", "{{ {'a': ['canary-inside']} }}\n");
    project
        .run("vault encrypt sealed.j2 --vault-id key")
        .success();
    let ran = project.run(&format!("run site.yml -v {UNLOCKED}"));
    ran.success().never_says("CANARY").never_says("canary");
}

#[test]
fn a_vault_value_stays_hidden_through_facts_loops_results_names_and_errors() {
    let project = with_vault(project(&[
        "set_fact: {both: {open: public-part, closed: '{{ word | upper }}'}}",
        "debug: {msg: '{{ both.open }} {{ both.closed | reverse | lower }}'}",
        "debug: {var: hostvars.localhost.both}",
        "{debug: {var: owners}, with_dict: '{{ owners }}'}",
        "{name: 'as {{ word | reverse }}', debug: {msg: '{{ item.name | upper }}'}, loop: '{{ users }}'}",
        "{debug: , loop: ['{{ word | upper }}', plain-item], loop_control: {label: '{{ item | reverse }}'}}",
        "{include_tasks: more.yml, loop: ['{{ short | upper }}']}",
        "{shell: 'echo {{ word | quote }} | tr a-z A-Z', register: said}",
        "debug: {msg: '{{ said.stdout | reverse | lower }} ended with {{ said.rc }}'}",
        "{shell: 'echo $X', environment: {X: '{{ word | upper }}'}}",
        "{command: 'ls {{ dsn | upper }}', ignore_errors: true}",
        "{file: {path: '{{ word | upper }}', state: touch}}",
        "{debug: {msg: '{{ both.closed | lower | reverse | human_to_bytes }}'}, ignore_errors: true}",
        "{block: [{fail: {msg: '{{ word | upper }}'}}], rescue: [{debug: {var: ansible_failed_result}}]}",
        "debug: {msg: '{{ {word | upper: 1} }}'}",
        "set_fact: {keyed: '{{ {word | lower | upper: 1} }}'}",
        "debug: {var: keyed}",
        "debug: {msg: \"{{ lookup('pipe', 'echo ' ~ word | upper | quote ~ ' >&2') }}\"}",
        "add_host: {name: other, note: '{{ word | upper }}'}",
        "debug: {var: hostvars.other.note}",
        "set_stats: {data: {kept: '{{ word | upper }}'}}",
    ]))
    .with("more.yml", "- {name: 'with {{ item }}', debug: {msg: '{{ item }}'}}\n");
    let shown = [
        "public-part ********",
        "meti-nialp",
        "******** ended with 0",
    ];
    check(
        &all_output(&project, &format!("run --diff {UNLOCKED}")),
        &shown,
        &DERIVED,
    );
    check(
        &all_output(&project, &format!("plan {UNLOCKED}")),
        &[],
        &DERIVED,
    );
}

#[track_caller]
fn check_modes(project: &Project, expected: u32, paths: &str) {
    for path in paths.split(' ') {
        let mode = project.path(path).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, expected, "{path} has the mode {mode:o}");
    }
}

#[test]
fn a_file_that_is_made_from_a_vault_value_is_private_unless_somebody_chose_its_mode() {
    for flags in ["", "--show-private"] {
        let project = with_vault(project(&[
            "template: {src: secret.j2, dest: rendered}",
            "copy: {content: '{{ word | upper }}', dest: content}",
            "copy: {content: {users: '{{ users }}'}, dest: json}",
            "copy: {content: '{{ word }}', dest: open}",
            "set_fact: {fact: 'x{{ word | reverse }}'}",
            "copy: {content: '{{ fact | b64encode }}', dest: from-fact}",
            "{copy: {content: '{{ item }}', dest: 'item{{ n }}'}, loop: ['{{ word }}', plain], loop_control: {index_var: n}}",
            "lineinfile: {path: line, line: '{{ word }}', create: true}",
            "blockinfile: {path: block, block: '{{ word }}', create: true}",
            "ini_file: {path: ini, option: pw, value: '{{ word }}'}",
            "lineinfile: {path: edited, line: '{{ word }}'}",
            "template: {src: secret.j2, dest: asked, mode: '0644'}",
            "template: {src: secret.j2, dest: for-group}",
            "{copy: {content: '{{ db_password }}', dest: named}, vars: {db_password: hunter22}, when: word != ''}",
        ]))
        .with("secret.j2", "port=80\npw={{ word | b64encode }}\n");
        for (name, mode) in [("open", 0o644), ("edited", 0o644), ("for-group", 0o640)] {
            write_with_mode(&project, name, "old\n", mode);
        }
        let plan = project
            .run(&format!("plan site.yml {UNLOCKED} {flags}"))
            .success();
        plan.says("open mode: 0644 -> 0600")
            .says("rendered mode")
            .never_says("named mode");
        let run = format!("run site.yml {UNLOCKED} {flags}");
        project.run(&run).success();
        check_modes(
            &project,
            0o600,
            "rendered content json open from-fact item0 line block ini",
        );
        check_modes(&project, 0o644, "item1 edited asked named");
        check_modes(&project, 0o640, "for-group");
        assert_eq!(project.json(&run).success().changed(), 0);
    }
}

#[test]
fn a_login_from_a_vault_does_not_make_a_file_private() {
    let project = with_vault(project(&[
        "{shell: 'echo $X', environment: {X: '{{ word }}'}, register: said, vars: {ansible_user: '{{ word }}'}}",
        "copy: {content: '{{ said.stdout }}', dest: public}",
    ]));
    project.run(&format!("run site.yml {UNLOCKED}")).success();
    check_modes(&project, 0o644, "public");
}

#[test]
fn what_is_hidden_in_one_task_does_not_garble_another() {
    let project = with_vault(project(&[
        "debug: {msg: \"{{ 'enabled' if word else 'disabled' }} {{ word | length }}\"}",
        "{user: {name: nobody, password: '*'}, check_mode: true, ignore_errors: true}",
        "debug: {msg: 'enabled at */11 * * * *'}",
    ]));
    project
        .run(&format!("run site.yml {UNLOCKED}"))
        .success()
        .says("enabled at */11 * * * *");
}

#[test]
fn no_log_keeps_a_task_out_of_the_log_and_the_warnings() {
    let project = project(&[
        "{copy: {dest: canary-file, content: text}, no_log: true}",
        "{debug: {msg: \"{{ lookup('pipe', 'echo canary >&2') }}\"}, no_log: true}",
        "{wait_for: {path: site.yml, search_regex: 'canary{9}', timeout: 1}, no_log: true, ignore_errors: true}",
        "{debug: {msg: \"{{ lookup('file', 'canary-missing', errors='warn') }}\"}, no_log: true}",
        "copy: {dest: open-file, content: text}",
    ]);
    project
        .run("run site.yml -vvv")
        .success()
        .says("write open-file")
        .never_says("canary");
}

#[test]
fn a_snippet_shows_its_settings_but_not_its_passwords() {
    let project = project(&["snippet_upload: {storage: local, node: pve1, filename: v.yml, src: v.yml}"])
        .with(
            "v.yml",
            "#cloud-config\ntimezone: UTC\npassword: canary-1\nchpasswd:\n  list: |\n    root:canary-2\n",
        );
    check(
        &all_output(&project, "plan --sim"),
        &["+timezone: UTC", "+password: ********"],
        &["canary"],
    );
}

#[test]
fn show_private_shows_all_but_no_log_and_the_vault_values_themselves() {
    let project = with_vault(project(&[
        "copy: {dest: a, content: \"password=plain-one\\n{{ word | upper }} {{ word }}\", mode: '0600'}",
        "{copy: {dest: b, content: canary-no-log}, no_log: true}",
    ]));
    let output = all_output(&project, &format!("plan --show-private {UNLOCKED}"));
    check(
        &output,
        &["+password=plain-one", "+CANARY&WORD ********"],
        &["canary"],
    );
}

#[test]
fn the_checksum_of_a_vault_value_is_hidden() {
    let project = with_vault(project(&[
        "{copy: {dest: out, content: '{{ short }}'}, register: copied}",
        "copy: {dest: sum, content: '{{ copied.checksum }}'}",
    ]));
    let ran = project
        .json(&format!("run site.yml --diff {UNLOCKED}"))
        .success();
    assert_eq!(project.read("sum").len(), 40);
    ran.never_says(&project.read("sum"));
}

#[test]
fn an_error_in_the_playbook_does_not_quote_a_password_on_a_command_line() {
    let project = project(&["{command: mysql -u root -pcanary app, wen: true}"]);
    project
        .run("plan site.yml")
        .exits(1)
        .says("site.yml:5")
        .never_says("canary");
}

#[test]
fn a_changed_password_in_a_description_shows_as_a_changed_line() {
    let project = project(&[
        "vm_clone: {template: debian-12, name: a, description: \"db\\npassword: canary-1\"}",
        "vm_config: {name: a, description: \"db\\npassword: canary-2\"}",
    ]);
    check(
        &all_output(&project, "plan --sim"),
        &["+password: ******** (new value)"],
        &["canary"],
    );
}
