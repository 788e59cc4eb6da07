//! What `--ansible-fallback` finds in a project, and the one Ansible process behind it.

use serde_json::json;

use super::sshd::{PASSWORD, Sshd};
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

/// Waits for the process whose id is in `file`. On a busy machine, a task may time out before it has written that.
fn await_end(project: &Project, file: &str) {
    let pid = std::fs::read_to_string(project.path(file)).unwrap_or_default();
    eventually("the process's end", || {
        let command_line = std::fs::read(format!("/proc/{pid}/cmdline"));
        pid.is_empty() || command_line.unwrap_or_default().is_empty()
    });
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
    project
        .run("validate site.yml --report")
        .says("need --ansible-fallback:\n  my.kit.read\n");
    let ran = with_fallback(&project).run().success();
    assert_eq!(ran.task("box", "web : own").result["said"], "hello");
    assert_eq!(ran.task("box", "short").result["said"], "hi");
    assert_eq!(project.read("motd"), "ann\n");
    assert_eq!(
        ran.task("box", "values").result["ansible_facts"]["all"],
        json!(["AA", ["b", "{{ 1 }}"], true, 2])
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
    await_end(&project, "pid");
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

#[test]
#[ignore = "needs Ansible, sshd, root and sudo"]
fn ansible_works_through_pvbooks_own_shells() {
    let sshd = Sshd::with_accounts("useradd -M -d /nonexistent homeless");
    let mut vars = sshd.vars();
    vars["ansible_user"] = "asked".into();
    vars["ansible_become_password"] = PASSWORD.into();
    let tasks = r#"
        file: {path: /home/open, state: directory, mode: "0777"}, become: true
        name: look, look: {}, environment: {TOKEN: "{{ 'tulip' ~ 4711 }}"}
        command: "true"
        name: put, copy: {src: bytes, dest: /home/open/bytes, attributes: "-a"}, become: true, become_user: homeless
        name: fetch, bring: {}
    "#;
    let look = "import glob, os, subprocess\n\
                seen = subprocess.run(['cat', *glob.glob('/proc/[0-9]*/cmdline')], capture_output=True).stdout";
    let bring = "from ansible.plugins.action import ActionBase\nclass ActionModule(ActionBase):\n    \
                 def run(self, task_vars):\n        self._connection.fetch_file('/home/open/bytes', 'back')\n        return {}\n";
    let hosts = json!({"all": {"hosts": {"box": vars}}}).to_string();
    let project = project(&hosts, tasks)
        .with("action_plugins/bring.py", bring)
        .with(
            "library/look.py",
            &module(
                look,
                "is_shown=os.environb[b'TOKEN'] in seen, importer=type(__loader__).__name__",
            ),
        );
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    project.write_bytes("files/bytes", &bytes);
    let ran = with_fallback(&project).run().success();
    assert_eq!(ran.task("box", "look").result["is_shown"], false);
    assert_eq!(ran.task("box", "look").result["importer"], "Importer");
    assert_eq!(ran.task("box", "put").result["owner"], "homeless");
    assert_eq!(std::fs::read(project.path("back")).unwrap(), bytes);
    assert_eq!(sshd.logins(), 3, "one for each user");
}

#[test]
#[ignore = "needs Ansible and sshd"]
fn a_lost_link_a_timeout_and_an_unknown_host_key_end_as_for_any_task() {
    let sshd = Sshd::start();
    let tasks = r#"
        name: cut, waits: {}, environment: {PID_FILE: HERE/cut}, ignore_errors: true
        name: late, waits: {}, environment: {PID_FILE: HERE/late}, timeout: 3, ignore_errors: true
        copy: {content: "", dest: KNOWN_HOSTS}
        meta: reset_connection
        name: stranger, waits: {}
    "#;
    let tasks = tasks.replace("KNOWN_HOSTS", sshd.path("known_hosts").to_str().unwrap());
    let waits = "import os, time\npath = os.environ['PID_FILE']\nopen(path, 'w').write(str(os.getpid()))\n\
                 while os.path.exists(path):\n    time.sleep(0.1)";
    let project =
        project(&sshd.inventory(&["box"]), &tasks).with("library/waits.py", &module(waits, ""));
    let running = with_fallback(&project).spawn();
    eventually("the module", || project.path("cut").exists());
    sshd.cut_links();
    let ran = running.wait().exits(4).says("Host key verification failed");
    let message = ran.task("box", "cut").result["msg"].to_string();
    assert!(message.contains("outcome unknown"), "{message}");
    await_end(&project, "late");
}

#[test]
#[ignore = "needs Ansible"]
fn the_projects_callbacks_and_password_program_stay_out_and_its_pythons_are_used() {
    let hosts = "all: {vars: {ansible_connection: local}, hosts: {box: , other: {ansible_python_interpreter: ../own}}}";
    let tasks = r#"
        name: usual, which: {}
        name: delegated, which: {}, delegate_to: other
        name: rsync, ansible.posix.synchronize: {src: a, dest: b}, delegate_to: other, ignore_errors: true
    "#;
    let python = |name| format!("#!/bin/sh\nWHICH={name} exec python3 \"$@\"\n");
    let callback = "from ansible.plugins.callback import CallbackBase\nclass CallbackModule(CallbackBase):\n    \
                    def v2_runner_on_ok(self, result):\n        open('recorded', 'w')\n";
    let project = project(hosts, tasks)
        .with(
            "ansible.cfg",
            "[defaults]\ninterpreter_python = ../usual\nvault_password_file = ask\n",
        )
        .with_script("ask", "#!/bin/sh\necho >>asked\necho password\n")
        .with_script("usual", &python("usual"))
        .with_script("own", &python("own"))
        .with("plays/callback_plugins/record.py", callback)
        .with(
            "plays/library/which.py",
            &module("import os", "which=os.environ['WHICH']"),
        );
    project.write("plays/site.yml", &project.read("site.yml"));
    let ran = project
        .json("run plays/site.yml -i hosts.yml -l box --ansible-fallback")
        .success()
        .says("`synchronize` cannot be delegated");
    assert_eq!(ran.task("box", "usual").result["which"], "usual");
    assert_eq!(ran.task("box", "delegated").result["which"], "own");
    assert!(!project.path("recorded").exists());
    assert!(
        std::fs::read(project.path("asked"))
            .unwrap_or_default()
            .len()
            <= 1
    );
}

#[test]
#[ignore = "needs Ansible"]
fn a_crash_of_ansible_fails_only_its_task() {
    // The task's process is the child of a worker, and that of the server.
    let crash = "import os\nfrom ansible.plugins.action import ActionBase\nclass ActionModule(ActionBase):\n    \
                 def run(self, task_vars):\n        worker = os.getppid()\n        \
                 server = int(open(f'/proc/{worker}/stat').read().rsplit(')')[-1].split()[1])\n        \
                 for pid in server, worker, os.getpid():\n            os.kill(pid, 9)\n";
    let tasks = "name: crash, crash: {}, ignore_errors: true\nname: next, quick: {}";
    let project = project(LOCAL, tasks)
        .with("action_plugins/crash.py", crash)
        .with("library/quick.py", &module("", "changed=True"));
    let ran = with_fallback(&project).run().success();
    assert_eq!(ran.task("box", "crash").status, "failed");
    assert_eq!(ran.task("box", "next").status, "changed");
}

#[test]
#[ignore = "needs Ansible"]
fn a_group_gives_its_defaults_to_its_members_and_a_job_can_be_read() {
    let tasks = r#"
        module_defaults: {group/my.kit.all: {word: hello}}, block: [{name: member, my.kit.greet: {}}, {name: other, my.kit.other: {}}]
        my.kit.greet: {word: later}, async: 200, poll: 0, register: job
        name: job, async_status: {jid: "{{ job.ansible_job_id }}"}
    "#;
    let greet = "from ansible.module_utils.basic import AnsibleModule\n\
                 m = AnsibleModule({'word': {}})\nm.exit_json(said=m.params['word'])\n";
    let project = project(LOCAL, tasks)
        .with(
            &format!("{KIT}/meta/runtime.yml"),
            "action_groups: {all: [greet]}",
        )
        .with(&format!("{KIT}/plugins/modules/greet.py"), greet)
        .with(&format!("{KIT}/plugins/modules/other.py"), greet);
    let ran = with_fallback(&project).run().success();
    assert_eq!(ran.task("box", "member").result["said"], "hello");
    assert!(ran.task("box", "other").result["said"].is_null());
    assert_eq!(ran.task("box", "job").result["said"], "later");
}

#[test]
#[ignore = "needs Ansible"]
fn warnings_and_prepared_diffs_are_shown_and_a_lookup_may_set_variables() {
    let tasks = r#"
        name: warns, warns: {}, diff: true, vars: {x: 1}, when: "lookup('sets') == [2, 1]"
    "#;
    let warns = "from ansible.module_utils.basic import AnsibleModule\nm = AnsibleModule({})\n\
                 m.warn('careful')\nm.exit_json(changed=True, diff={'prepared': 'its own account'})\n";
    let sets = "from ansible.plugins.lookup import LookupBase\nclass LookupModule(LookupBase):\n    \
                def run(self, terms, variables):\n        own = variables.copy()\n        own['x'] = 2\n        \
                return [own['x'], variables['x']]\n";
    project(LOCAL, tasks)
        .with("library/warns.py", warns)
        .with("lookup_plugins/sets.py", sets)
        .run(&format!("{RUN} --ansible-fallback"))
        .success()
        .says("box: careful\n")
        .says("+its own account");
}

#[test]
#[ignore = "needs Ansible"]
fn no_worker_outlives_a_killed_run() {
    let waits = "import os\nfrom ansible.plugins.action import ActionBase\nclass ActionModule(ActionBase):\n    \
                 def run(self, task_vars):\n        \
                 self._low_level_execute_command(f'printf {os.getppid()} >pid; : >began; while [ -e pid ]; do sleep 0.1; done')\n";
    let project = project(LOCAL, "waits: {}").with("action_plugins/waits.py", waits);
    let running = with_fallback(&project).spawn();
    eventually("the command", || project.path("began").exists());
    running.kill();
    await_end(&project, "pid");
}

#[test]
#[ignore = "needs Ansible"]
fn the_items_of_a_registered_loop_have_an_invocation() {
    let tasks = r#"
        noisy: {}, loop: [a], register: looped
        noisy: {}, register: single
        assert: {that: ["looped.results[0].invocation.module_args == {}", "looped.results[0].item == 'a'"]}
        assert: {that: ["single.invocation is undefined", "single.ansible_loop_var is undefined", "'take care' in single.warnings"]}
    "#;
    let noisy = module("", "warnings=['take care']");
    let project = project(LOCAL, tasks).with("library/noisy.py", &noisy);
    with_fallback(&project).run().success();
}
