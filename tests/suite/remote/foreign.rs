//! Modules that are not ours: executables in `library/`, and Ansible's.

use super::sshd::{PASSWORD, Sshd};
use super::tasks::{LOCAL, RUN, project};

#[test]
fn library_modules_get_json_or_words_and_are_not_checked_unless_they_can_be() {
    let tasks = r#"
        name: json, echoes: {text: "it's", list: [1]}
        name: words, sources: {path: "HERE/a b"}
        name: broken, mumbles: {}, ignore_errors: true
    "#;
    let echoes = "#!/bin/sh\n# WANT_JSON _ansible_check_mode\necho noise; echo \"{\\\"changed\\\": true, \\\"got\\\": $(cat \"$1\")}\"\n";
    let project = project(LOCAL, tasks)
        .with_script("library/echoes", echoes)
        .with_script(
            "library/sources.sh",
            "#!/bin/sh\n. \"$1\"; : >\"$path\"; echo '{}'\n",
        )
        .with_script("library/mumbles", "#!/bin/sh\necho oops >&2\n");
    let checked = project.json(&format!("{RUN} --check")).success();
    assert_eq!(
        checked.task("box", "json").result["got"]["_ansible_check_mode"],
        true
    );
    assert_eq!(checked.task("box", "words").status, "skipped");
    assert!(!project.path("a b").exists());

    let ran = project.json(RUN).success();
    let json = ran.task("box", "json");
    assert_eq!(
        (json.status.as_str(), &json.result["got"]["text"]),
        ("changed", &"it's".into())
    );
    assert!(project.path("a b").exists());
    assert_eq!(ran.task("box", "broken").result["module_stderr"], "oops\n");
    assert_eq!(
        std::fs::read_dir(project.path("../home")).unwrap().count(),
        0
    );
}

#[test]
#[ignore = "needs Ansible and sshd"]
fn ansible_runs_a_task_that_we_cannot_only_when_asked() {
    let sshd = Sshd::start();
    let tasks = r#"
        name: theirs, ansible.builtin.assemble: {src: parts, remote_src: false, dest: HERE/whole, delimiter: !unsafe "{{ é }}", mode: "0600", attributes: "-a"}
    "#;
    let project = project(&sshd.inventory(&["box"]), tasks)
        .with("files/parts/1", "a\n")
        .with("files/parts/2", "b\n");
    project.run(RUN).exits(1).says("--ansible-fallback");
    let checked = project
        .json(&format!("{RUN} --ansible-fallback --check"))
        .success();
    assert!(checked.task("box", "theirs").status != "ok" && !project.path("whole").exists());
    let task = project
        .json(&format!("{RUN} --ansible-fallback"))
        .success()
        .task("box", "theirs");
    assert_eq!(
        (task.status.as_str(), &task.result["mode"]),
        ("changed", &"0600".into())
    );
    assert_eq!(project.read("whole"), "a\n{{ é }}\nb\n");
}

#[test]
#[ignore = "needs Ansible, sshd, root and sudo"]
fn ansible_is_given_the_tasks_become_and_check_mode() {
    let sshd = Sshd::with_accounts("");
    let mut vars = sshd.vars();
    vars["ansible_user"] = "asked".into();
    vars["ansible_become_password"] = PASSWORD.into();
    vars["ansible_python_interpreter"] = "/usr/bin/python3".into();
    let module = "#!/usr/bin/python3\nimport os\nfrom ansible.module_utils.basic import AnsibleModule\n\
                  m = AnsibleModule({}, supports_check_mode=True)\nm.exit_json(who=os.getuid(), checking=m.check_mode)\n";
    let hosts = serde_json::json!({"all": {"hosts": {"box": vars}}}).to_string();
    let project =
        project(&hosts, "name: theirs, whoami: {}, become: true").with("library/whoami.py", module);
    let ran = project
        .json(&format!("{RUN} --ansible-fallback --check"))
        .success()
        .never_says("canary");
    let result = ran.task("box", "theirs").result;
    assert_eq!(
        (&result["who"], &result["checking"]),
        (&0.into(), &true.into())
    );
}

#[test]
fn a_module_path_adds_to_the_library() {
    let project = project(LOCAL, "name: mine, greets: {}").with_script(
        "elsewhere/greets",
        "#!/bin/sh\necho '{\"said\": \"hello\"}'\n",
    );
    project.run(RUN).exits(1).says("greets");
    let ran = project.json(&format!("{RUN} -M elsewhere")).success();
    assert_eq!(ran.task("box", "mine").result["said"], "hello");
}
