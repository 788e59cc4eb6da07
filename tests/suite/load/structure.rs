//! Projects whose messages show what was loaded. `against_ansible` holds Ansible to the same messages.

use super::{messages, with_tasks};
use crate::support::Project;

pub struct Case {
    pub project: Project,
    pub flags: &'static str,
    pub messages: &'static [&'static str],
}

impl Case {
    #[track_caller]
    fn check(self) {
        assert_eq!(
            messages(
                &self
                    .project
                    .json(&format!("run site.yml {}", self.flags))
                    .success()
            ),
            self.messages
        );
    }
}

pub fn arguments() -> Case {
    let project = with_tasks(
        r#"
        - debug: msg="two  words"
        - debug: msg={{ 'a b' if 1 == 1 else '' }}
        - debug: msg='tab\there "quoted" a=b \d'
        - action: debug msg=action
        - action: {module: debug, msg: map}
        - local_action: ansible.legacy.debug msg=local
        - debug:
          args: {msg: args}
        - debug: msg=wins
          args: {msg: loses}
        - debug:
          args: "{{ {'msg': 'spread'} }}"
        - shell: >-
            X=1  printenv X; echo "chdir=a  b" $PWD chdir=/
          register: out
        - debug: {msg: "{{ out.stdout_lines | join('|') }}"}
        - command: |
            echo one \
              two
          register: out
        - debug: {msg: "{{ out.stdout }}"}
        - module_defaults:
            ansible.builtin.debug: {msg: default}
          block:
            - debug:
            - debug: {msg: own}
            - debug: {msg: "{{ absent | default(omit) }}"}
        - debug: {msg: !unsafe "{{ left alone }}"}
        - debug:
            <<: [{msg: first}, {msg: second}]"#,
    );
    let messages = &[
        "two  words",
        "a b",
        "tab\there \"quoted\" a=b \\d",
        "action",
        "map",
        "local",
        "args",
        "wins",
        "spread",
        "1|chdir=a  b /",
        "one two",
        "default",
        "own",
        "Hello world!",
        "{{ left alone }}",
        "first",
    ];
    Case {
        project,
        flags: "",
        messages,
    }
}

pub fn roles() -> Case {
    let site = r#"
        - hosts: localhost
          gather_facts: false
          pre_tasks:
            - debug: {msg: "pre {{ colour }} {{ size }} {{ private | default('-') }}"}
          roles:
            - web
            - base
            - {role: base, who: param}
            - role: db
              vars: {private: db}
            - acme.tools.greet
          tasks:
            - import_role: {name: base, tasks_from: extra}
            - include_role: {name: base}
              vars: {who: include}
            - include_role: {name: hidden}
            - debug: {msg: "after {{ secret_default | default('-') }}"}
            - include_role: {name: hidden, public: true}
            - debug: {msg: "after {{ secret_default }}"}
        "#;
    let project = Project::new()
        .with("site.yml", site)
        .with("ansible.cfg", "[defaults]\nroles_path = shared\n")
        .with("shared/base/defaults/main.yml", "who: nobody\ncolour: grey\n")
        .with("shared/base/tasks/main.yml", "- debug: {msg: 'base {{ who }} {{ colour }}'}\n")
        .with("shared/base/tasks/extra.yaml", "- import_tasks: sub/a.yml\n")
        .with("shared/base/tasks/sub/a.yml", "- include_tasks: b.yml\n")
        .with("shared/base/tasks/sub/b.yml", "- debug: {msg: 'nested {{ role_name }}'}\n")
        .with("roles/web/meta/main.yml", "galaxy_info: {author: us}\ndependencies: [base]\n")
        .with("roles/web/defaults/main/1.yml", "colour: red\n")
        .with("roles/web/defaults/main/2.yml", "colour: blue\n")
        .with("roles/web/vars/main.yml", "size: big\n")
        .with("roles/web/tasks/main.yml", "- debug: {msg: web}\n  changed_when: true\n  notify: 'web : reload'\n- debug: {msg: 'web {{ who }}'}\n")
        .with("roles/web/handlers/main.yml", "- name: reload\n  debug: {msg: 'reload {{ size }}'}\n")
        .with("roles/db/meta/main.yml", "dependencies:\n  - role: base\n")
        .with("roles/db/tasks/main.yml", "- debug: {msg: 'db {{ private }}'}\n")
        .with("roles/hidden/defaults/main.yml", "secret_default: seen\n")
        .with("collections/ansible_collections/acme/tools/roles/greet/tasks/main.yml", "- import_role: {name: wave}\n")
        .with("collections/ansible_collections/acme/tools/roles/wave/tasks/main.yml", "- debug: {msg: wave}\n");
    let messages = &[
        "pre grey big -",
        "base nobody grey",
        "web nobody",
        "base param grey",
        "db db",
        "wave",
        "nested base",
        "base include grey",
        "after -",
        "after seen",
        "reload big",
    ];
    Case {
        project,
        flags: "",
        messages,
    }
}

pub fn imports() -> Case {
    let site = r#"
        - import_playbook: plays/inner.yml
          vars: {from: import}
        - import_playbook: plays/inner.yml
          when: false
        - hosts: localhost
          gather_facts: false
          vars_files: [[absent.yml, names.yml]]
          tasks:
            - import_tasks: "{{ file }}"
              vars: {who: import}
            - include_tasks: "{{ file }}"
              vars: {who: include}
            - include_tasks: {file: count.yml, apply: {vars: {limit: 2}}}
        "#;
    let project = Project::new()
        .with("site.yml", site)
        .with("plays/inner.yml", "- hosts: localhost\n  gather_facts: false\n  vars: {from: play}\n  tasks:\n    - debug: {msg: '{{ from }} {{ playbook_dir | basename }}'}\n")
        .with("vars/names.yml", "file: tasks/who.yml\n")
        .with("tasks/who.yml", "- debug: {msg: '{{ who }}'}\n  vars: {who: task}\n")
        .with("count.yml", "- set_fact: {n: '{{ n | default(0) | int + 1 }}'}\n- debug: {msg: 'n{{ n }}'}\n- include_tasks: count.yml\n  when: n | int < limit\n");
    Case {
        project,
        flags: "",
        messages: &["import plays", "task", "include", "n1", "n2"],
    }
}

fn tagged() -> Project {
    with_tasks(
        "
        - {name: plain, debug: msg=plain}
        - {name: always, debug: msg=always, tags: always}
        - {name: never, debug: msg=never, tags: [never, rare]}
        - {import_tasks: inner.yml, tags: 'a, b'}
        - {name: dynamic, include_tasks: inner.yml, tags: a}
        - block:
            - {name: blocked, include_tasks: inner.yml}
          tags: c",
    )
    .with(
        "inner.yml",
        "- {name: inner, debug: msg=inner}\n- {name: slow, debug: msg=slow, tags: slow}\n",
    )
}

pub fn tags() -> Case {
    Case {
        project: tagged(),
        flags: "-t a,c,rare --skip-tags slow",
        messages: &["always", "never", "inner", "inner"],
    }
}

#[test]
fn arguments_can_be_written_in_every_form() {
    arguments().check();
}

#[test]
fn roles_run_once_and_share_what_they_should() {
    roles().check();
}

#[test]
fn imports_and_includes_pass_on_what_they_should() {
    imports().check();
}

#[test]
fn tags_reach_imports_but_not_includes() {
    tags().check();
    Case {
        project: tagged(),
        flags: "-t untagged",
        messages: &["plain", "always"],
    }
    .check();
    Case {
        project: tagged(),
        flags: "--skip-tags all",
        messages: &["always"],
    }
    .check();
    Case {
        project: tagged(),
        flags: "-t b --skip-tags always",
        messages: &["inner", "slow"],
    }
    .check();
}

#[test]
fn an_applied_tag_can_come_from_the_loop() {
    let task =
        "- {include_tasks: {file: a.yml, apply: {tags: '{{ item }}'}}, loop: [a, b], tags: always}";
    let project = with_tasks(task).with("a.yml", "- debug: msg={{ item }}\n");
    Case {
        project,
        flags: "-t b",
        messages: &["All items completed", "b"],
    }
    .check();
}

#[test]
fn tasks_and_tags_are_listed() {
    let project = tagged();
    let listed = project.run("run site.yml --list-tasks -t b").success();
    listed
        .says("always\tTAGS: [always]")
        .says("slow\tTAGS: [a, b, slow]")
        .never_says("plain");
    project
        .run("run site.yml --list-tags")
        .success()
        .says("TASK TAGS: [a, always, b, c, slow]");
}

#[test]
fn a_task_that_tags_leave_out_can_still_be_waited_for() {
    let site = "
        - hosts: localhost
          gather_facts: false
          strategy: graph
          tasks:
            - {id: first, debug: msg=first}
            - {after: first, debug: msg=second, tags: x}
        ";
    Case {
        project: Project::new().with("site.yml", site),
        flags: "-t x",
        messages: &["second"],
    }
    .check();
}

#[test]
fn a_text_argument_gets_what_was_typed() {
    let project = with_tasks(
        "
        - lineinfile: {path: a, create: true, line: 1.10}
        - lineinfile: {path: a, line: 52:54:00:12:34:56}
        - command: {argv: [touch, 007]}",
    );
    project.run("run site.yml").success();
    assert_eq!(project.read("a"), "1.10\n52:54:00:12:34:56\n");
    assert!(project.path("007").exists());
}

#[test]
fn a_mac_address_of_digits_reaches_pve_as_it_was_typed() {
    let project = with_tasks(
        "
        - vm_clone: {template: debian-12, vmid: 200, name: web, net0: {macaddr: 52:54:00:12:34:56}}
        - {name: read, vm_info: {vmid: 200}}",
    );
    let ran = project
        .json("run site.yml --sim --sim-time-scale 0.001")
        .success();
    assert!(
        ran.task("localhost", "read")
            .result
            .to_string()
            .contains("52:54:00:12:34:56")
    );
}

#[test]
fn a_role_checks_its_arguments_first() {
    let spec = "
        argument_specs:
          main:
            options:
              port: {type: int, required: true}
              mode: {choices: [fast, safe]}
              users:
                type: list
                elements: dict
                options: {name: {required: true}}
        ";
    let project = with_tasks("- import_role: {name: web}")
        .with("roles/web/meta/argument_specs.yml", spec)
        .with("roles/web/tasks/main.yml", "- debug: msg=reached\n");
    project
        .run("run site.yml -e port=80 -e mode=safe")
        .success()
        .says("reached");
    project
        .run("run site.yml")
        .exits(2)
        .says("missing required arguments: port")
        .never_says("reached");
    let ran = project
        .run("run site.yml -e '{port: http, mode: slow, users: [{nmae: x}]}'")
        .exits(2);
    ran.says("`port` must be of type int")
        .says("one of: fast, safe")
        .says("users.nmae")
        .says("users.name");
}
