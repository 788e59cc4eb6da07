//! What the value tables cannot show: messages, conditions, untrusted text and simulated runs.

use crate::support::Project;

fn play(tasks: &str) -> Project {
    let head = "- hosts: localhost\n  gather_facts: false\n  vars: {vm_name: web1, sum: '1 + 1'}\n  tasks:\n";
    let tasks: String = tasks
        .trim()
        .lines()
        .map(|line| format!("    {}\n", line.trim()))
        .collect();
    Project::new().with("site.yml", &format!("{head}{tasks}"))
}

#[test]
fn an_undefined_variable_is_placed_and_a_near_name_offered() {
    let ran = play(r#"- debug: {msg: "is {{ vm_nmae | upper }}"}"#)
        .run("run site.yml")
        .exits(2);
    ran.says("`vm_nmae` is undefined")
        .says("site.yml:5:27")
        .says("did you mean `vm_name`?");
}

#[test]
fn a_fault_in_an_included_file_names_that_file_and_line() {
    play(r#"- debug: {msg: "{{ lookup('template', 'outer.j2') }}"}"#)
        .with("templates/outer.j2", "{% include 'inner.j2' %}")
        .with("templates/inner.j2", "fine\n{{ vm_name + 1 }}")
        .run("run site.yml")
        .exits(2)
        .says("cannot apply + to text and a number")
        .says("inner.j2:2:4");
}

#[test]
fn a_cycle_is_named() {
    let project = play(r#"- {debug: {msg: "{{ a }}"}, vars: {a: "{{ b }}", b: "x{{ a }}"}}"#);
    project.run("run site.yml").exits(2).says("a -> b -> a");
}

#[test]
fn unknown_plugins_are_found_offline() {
    let project = play(
        r#"- debug: {msg: "{{ vm_name | uppr }} {{ lookup('flie', 'a') }} {{ [] | map('lowr') }}"}
           - {debug: {}, when: "vm_name is defnied"}"#,
    );
    let ran = project.run("validate site.yml").exits(1);
    ran.says("did you mean `upper`?")
        .says("`file`?")
        .says("`lower`?")
        .says("`defined`?");
}

#[test]
fn text_from_a_command_is_never_templated() {
    let project = play(
        r#"- {command: cat hostile.txt, register: out}
           - set_fact: {copied: "{{ out.stdout }}"}
           - {name: shown, debug: {msg: "{{ [copied, via, lookup('vars', 'via')] }}"}, vars: {via: "{{ copied }}"}}
           - {name: tested, debug: {}, when: "{{ copied[2:-2] }} == ''", ignore_errors: true}"#,
    );
    let hostile = "{{ lookup('pipe', 'touch pwned') }}";
    project.write("hostile.txt", hostile);
    let ran = project.json("run site.yml").success();
    assert_eq!(
        ran.task("localhost", "shown").result["msg"],
        serde_json::json!([hostile, hostile, hostile])
    );
    assert_eq!(ran.task("localhost", "tested").status, "failed");
    assert!(!project.path("pwned").exists());
}

#[test]
fn old_style_conditions_still_work() {
    let project = play(
        r#"- {name: text, debug: {}, when: vm_name}
           - {name: wrapped, debug: {}, when: "{{ vm_name == 'db1' }}"}
           - {name: spliced, debug: {}, when: "{{ sum }} == 2"}
           - {name: quoted, debug: {}, when: "'{{ inventory_hostname }}' == 'localhost'"}"#,
    );
    let ran = project
        .json("run site.yml")
        .success()
        .says("this condition is text");
    let statuses =
        ["text", "wrapped", "spliced", "quoted"].map(|name| ran.task("localhost", name).status);
    assert_eq!(statuses, ["ok", "skipped", "ok", "ok"]);
}

#[test]
fn a_simulated_run_starts_no_program_and_writes_no_password() {
    let project = play(
        r#"- {name: pipe, debug: {msg: "{{ lookup('pipe', 'touch ran', errors='ignore') | default('') }}"}}
           - {name: password, debug: {msg: "{{ lookup('password', 'kept') }}"}}"#,
    );
    let ran = project.json("run site.yml --sim").success();
    assert_eq!(
        ["pipe", "password"].map(|name| ran.task("localhost", name).status),
        ["undetermined"; 2]
    );
    assert!(!project.path("ran").exists() && !project.path("kept").exists());
}
