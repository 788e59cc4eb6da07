//! What `--ansible-fallback` finds in a project, and the one Ansible process behind it.

use super::tasks::{LOCAL, RUN, project};
use crate::support::{Project, eventually};

const KIT: &str = "collections/ansible_collections/my/kit";

/// A module whose result is these keyword arguments.
fn module(imports: &str, result: &str) -> String {
    format!(
        "{imports}\nfrom ansible.module_utils.basic import AnsibleModule\nAnsibleModule({{}}).exit_json({result})\n"
    )
}

fn with_fallback(project: &Project) -> crate::support::Invocation {
    project.pvbook(&format!("{RUN} --ansible-fallback")).json()
}

#[test]
#[ignore = "needs Ansible"]
fn the_plugins_of_roles_and_collections_are_found() {
    let tasks = r#"
        import_role: {name: web}
        name: short, greet: {}, collections: [my.kit]
        name: template, template: {src: motd.j2, dest: HERE/motd, attributes: "-a"}, vars: {who: ann}
        name: values, set_fact: {all: "{{ ['a' | shout(times=2), 'b' | my.kit.twice, 'c' is my.kit.short, lookup('my.kit.read', 'far')] }}"}, vars: {far: "{{ 1 + 1 }}", broken: "{{ nothing }}"}
    "#;
    let class = |kind: &str, method: &str, entry: &str| {
        format!("class {kind}Module:\n    def {method}(self):\n        return {{{entry}}}\n")
    };
    let lookup = "from ansible.plugins.lookup import LookupBase\nclass LookupModule(LookupBase):\n    \
                  def run(self, terms, variables):\n        return [variables[terms[0]]]\n";
    let project = project(LOCAL, tasks)
        .with("motd.j2", "{{ who }}\n")
        .with("roles/web/tasks/main.yml", "- {name: own, own: {}}")
        .with("roles/web/module_utils/words.py", "WORD = 'hello'\n")
        .with(
            "roles/web/library/own.py",
            &module("from ansible.module_utils.words import WORD", "said=WORD"),
        )
        .with(
            "roles/web/filter_plugins/f.py",
            &class(
                "Filter",
                "filters",
                "'shout': lambda text, times: text.upper() * times",
            ),
        )
        .with(
            &format!("{KIT}/plugins/modules/greet.py"),
            &module("", "said='hi'"),
        )
        .with(
            &format!("{KIT}/plugins/filter/f.py"),
            &class(
                "Filter",
                "filters",
                "'twice': lambda text: [text, '{{ 1 }}']",
            ),
        )
        .with(
            &format!("{KIT}/plugins/test/t.py"),
            &class("Test", "tests", "'short': lambda text: len(text) < 2"),
        )
        .with(&format!("{KIT}/plugins/lookup/read.py"), lookup);
    project.run(RUN).exits(1).says("unknown filter `shout`");
    let ran = with_fallback(&project).run().success();
    assert_eq!(ran.task("box", "web : own").result["said"], "hello");
    assert_eq!(ran.task("box", "short").result["said"], "hi");
    assert_eq!(project.read("motd"), "ann\n");
    assert_eq!(
        ran.task("box", "values").result["ansible_facts"]["all"],
        serde_json::json!(["AA", ["b", "{{ 1 }}"], true, 2])
    );
}

#[test]
#[ignore = "needs Ansible"]
fn a_name_that_ansible_lacks_too_stops_the_run_first() {
    for (task, message) in [
        ("copi: {}", "did you mean `copy`?"),
        ("not.installed.thing: {}, when: false", "there is no module"),
        ("debug: {msg: '{{ 1 | my.kit.nothing }}'}", "unknown filter"),
    ] {
        let project = project(LOCAL, &format!("command: touch HERE/ran\n{task}"));
        with_fallback(&project).run().exits(1).says(message);
        assert!(!project.path("ran").exists());
    }
}

#[test]
#[ignore = "needs Ansible"]
fn one_ansible_serves_all_tasks_ends_one_that_times_out_and_leaves_nothing() {
    let hosts = "all: {hosts: {'h[1:3]': {ansible_connection: local}}}";
    let tasks = "quick: {}\nslow: {}, timeout: 3, run_once: true, ignore_errors: true\nquick: {}";
    let slow = "import os, time\nopen(os.environ['PID_FILE'], 'w').write(str(os.getpid()))\ntime.sleep(600)";
    let project = project(hosts, tasks)
        .with("library/quick.py", &module("", "changed=True"))
        .with("library/slow.py", &module(slow, ""))
        .with("temporary/kept", "")
        .with_script(
            "bin/ansible-playbook",
            "#!/bin/sh\necho >>starts\nPATH=${PATH#*:} exec ansible-playbook \"$@\"\n",
        );
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let run = with_fallback(&project)
        .env("PATH", path)
        .env("PID_FILE", project.path("pid"))
        .env("TMPDIR", project.path("temporary"));
    assert_eq!(run.run().success().changed(), 6);
    assert_eq!(project.read("starts"), "\n");
    let command_line = format!("/proc/{}/cmdline", project.read("pid"));
    eventually("the slow module's end", || {
        std::fs::read(&command_line).unwrap_or_default().is_empty()
    });
    eventually("the removal of Ansible's folder", || {
        let mut names = project.path("temporary").read_dir().unwrap();
        names.all(|entry| {
            !entry
                .unwrap()
                .file_name()
                .to_string_lossy()
                .starts_with("pvbook")
        })
    });
}
