//! What playbooks rely on beyond single results: lost links, jobs, waits, limits and secrets.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use super::sshd::Sshd;
use super::transport::{busybox_inventory, busybox_shell};
use super::web::Web;
use crate::support::{Project, Sim, eventually};

/// A project whose `site.yml` runs `tasks`, one to a line in flow YAML, on every host of `hosts.yml`.
pub fn project(inventory: &str, tasks: &str) -> Project {
    let project = Project::new();
    let lines = tasks.lines().map(str::trim).filter(|line| !line.is_empty());
    let tasks: String = lines.map(|task| format!("  - {{{task}}}\n")).collect();
    let tasks = tasks.replace("HERE/", project.path("").to_str().unwrap());
    project.with("hosts.yml", inventory).with(
        "site.yml",
        &format!("- hosts: all\n  gather_facts: false\n  tasks:\n{tasks}"),
    )
}

pub const LOCAL: &str = "all: {hosts: {box: {ansible_connection: local}}}";
pub const RUN: &str = "run site.yml -i hosts.yml";

#[test]
fn hosts_that_edit_one_file_lose_no_line() {
    let hosts = "all: {hosts: {'h[1:12]': {ansible_connection: local}}}";
    let task = "lineinfile: {path: HERE/shared, line: '{{ inventory_hostname }}', create: true}, delegate_to: localhost";
    let project = project(hosts, task);
    project.run(&format!("{RUN} -f 12")).success();
    assert_eq!(project.read("shared").lines().count(), 12);
}

#[test]
fn a_local_relative_path_starts_at_the_playbook_and_only_the_environment_expands_in_it() {
    let project = project(
        LOCAL,
        "copy: {content: x, dest: '$NAME-$f-${d}'}, environment: {NAME: a b}",
    );
    project.write("plays/site.yml", &project.read("site.yml"));
    project.run("run plays/site.yml -i hosts.yml").success();
    assert_eq!(project.read("plays/a b-$f-${d}"), "x");
}

#[test]
fn a_plan_shows_file_changes_and_makes_none() {
    let tasks = r#"
        copy: {content: "new\n", dest: HERE/old, mode: "0664"}
        file: {path: HERE/made, state: directory}
        name: command, command: touch HERE/ran
    "#;
    let project = project(LOCAL, tasks).with("old", "previous\n");
    project
        .run("plan site.yml -i hosts.yml")
        .success()
        .says("-previous")
        .says("+new");
    assert_eq!(
        project
            .json(&format!("{RUN} --check"))
            .task("box", "command")
            .status,
        "skipped"
    );
    assert_eq!(project.read("old"), "previous\n");
    assert!(!project.path("made").exists() && !project.path("ran").exists());
}

#[test]
fn unsafe_or_unimplemented_arguments_are_refused() {
    for (task, expected) in [
        (
            "file: {path: 'HERE/kept/..', state: absent}",
            "refusing to remove",
        ),
        (
            "file: {path: HERE/kept/file, src: HERE/kept/file, state: link, force: true}",
            "link to itself",
        ),
        (
            "copy: {content: x, dest: HERE/kept/file, attributes: +i}",
            "chattr",
        ),
        (
            "copy: {content: x, dest: HERE/kept/file, setype: _default}",
            "restorecon",
        ),
        (
            "copy: {content: x, dest: HERE/kept/file, mode: '0999'}",
            "octal or symbolic",
        ),
        ("copy: {content: x, dest: HERE/kept}", "not a regular file"),
        (
            "replace: {path: HERE/kept/file, regexp: w, replace: '\\2'}",
            "no group 2",
        ),
        (
            "fetch: {src: 'HERE/kept/../kept/file', dest: out}",
            "would write outside",
        ),
        (
            "copy: {content: x, dest: HERE/kept/file}, async: 9, poll: 0",
            "works with command and shell",
        ),
        ("reboot: {reboot_command: 'false'}", "control machine"),
    ] {
        let project = project(LOCAL, task).with("kept/file", "whole");
        assert_ne!(project.run(RUN).says(expected).code, Some(0), "{task}");
        assert_eq!(project.read("kept/file"), "whole");
    }
}

#[test]
fn a_shell_tasks_text_is_in_no_process_arguments() {
    let task = r#"name: look, shell: ": canary-$((0))-text; cat /proc/[0-9]*/cmdline >HERE/seen 2>/dev/null; true""#;
    let project = project(LOCAL, task);
    project.run(RUN).success();
    let seen = String::from_utf8_lossy(&fs::read(project.path("seen")).unwrap()).into_owned();
    assert!(seen.contains("site.yml") && !seen.contains("canary-$((0))-text"));
}

#[test]
fn a_job_runs_beside_later_tasks_and_is_stopped_at_its_limit() {
    let tasks = r#"
        shell: "until [ -e HERE/go -o ! -d HERE/ ]; do sleep 0.05; done; echo went", async: 200, poll: 0, register: job
        name: early, async_status: {jid: "{{ job.ansible_job_id }}"}
        file: {path: HERE/go, state: touch}
        name: late, async_status: {jid: "{{ job.ansible_job_id }}"}, register: s, until: s.finished, retries: 200, delay: 0.1
        name: cleanup, async_status: {jid: "{{ job.ansible_job_id }}", mode: cleanup}
        command: {cmd: "false", creates: HERE/go}, async: 200, poll: 0, register: job
        name: needless, async_status: {jid: "{{ job.ansible_job_id }}"}, register: s, until: s.finished, retries: 200, delay: 0.1
        async_status: {jid: "{{ job.ansible_job_id }}", mode: cleanup}
        name: slow, command: sleep 600, async: 1, poll: 1, ignore_errors: true
    "#;
    let project = project(LOCAL, tasks);
    let ran = project.json(RUN).success();
    assert_eq!(ran.task("box", "early").result["finished"], false);
    assert_eq!(ran.task("box", "late").result["stdout"], "went");
    assert_eq!(ran.task("box", "cleanup").result["stdout"], "");
    assert_eq!(ran.task("box", "needless").result["changed"], false);
    assert!(
        ran.task("box", "slow").result["msg"]
            .as_str()
            .unwrap()
            .contains("did not complete")
    );
    assert_eq!(
        fs::read_dir(project.path("../home/.ansible_async"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn the_first_interrupt_lets_a_command_finish() {
    let tasks = r#"
        shell: ": >HERE/began; until [ -e HERE/go -o ! -d HERE/ ]; do sleep 0.05; done; : >HERE/ended"
        command: touch HERE/next
    "#;
    let project = project(LOCAL, tasks);
    let mut running = project.pvbook(RUN).spawn();
    eventually("the command", || project.path("began").exists());
    running.interrupt();
    running.wait_for("nterrupt");
    project.write("go", "");
    running.wait().exits(130);
    assert!(project.path("ended").exists() && !project.path("next").exists());
}

#[test]
#[ignore = "needs bash and BusyBox"]
fn ports_and_downloads_work_with_bash_or_with_busybox_alone() {
    let (web, bin) = (Web::start(), tempfile::tempdir().unwrap());
    let open = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = open.local_addr().unwrap().port();
    std::thread::spawn(move || {
        open.incoming()
            .flatten()
            .for_each(|mut peer| drop(std::io::Write::write(&mut peer, b"SSH-2.0-x\n")))
    });
    // As on macOS: bash and nc, but no `timeout`.
    let mac = tempfile::tempdir().unwrap();
    let shells = [bin.path(), mac.path()].map(busybox_shell);
    fs::remove_file(mac.path().join("timeout")).unwrap();
    std::os::unix::fs::symlink("/bin/bash", mac.path().join("bash")).unwrap();
    let dash = format!(
        "#!/bin/sh\nPATH={} exec /bin/dash \"$@\"\n",
        mac.path().display()
    );
    fs::write(&shells[1], dash).unwrap();
    let hosts = format!(
        "all: {{vars: {{ansible_connection: local}}, hosts: {{usual: , tiny: {{ansible_shell_executable: {}}}, \
         mac: {{ansible_shell_executable: {}}}}}}}",
        shells[0], shells[1]
    );
    let tasks = format!(
        "wait_for: {{port: {port}, timeout: 30}}
         name: greeting, wait_for: {{port: {port}, search_regex: 'SSH-(...)', timeout: 30}}
         name: open, wait_for: {{port: {port}, state: stopped, timeout: 0}}, ignore_errors: true
         wait_for: {{port: {port}, state: drained, active_connection_states: [SYN_SENT]}}
         get_url: {{url: '{0}/moved', dest: 'HERE/{{{{ inventory_hostname }}}}'}}
         name: live link, get_url: {{url: '{0}/moved', dest: HERE/later}}, check_mode: true
         name: dead link, get_url: {{url: '{0}/none', dest: HERE/later}}, check_mode: true, ignore_errors: true
         name: missing, uri: {{url: '{0}/none', status_code: 404}}",
        web.url
    );
    let project = project(&hosts, &tasks);
    let ran = project.json(RUN).success();
    for host in ["usual", "tiny", "mac"] {
        assert_eq!(ran.task(host, "greeting").result["match_groups"][0], "2.0");
        assert_eq!(ran.task(host, "open").status, "failed");
        assert_eq!(ran.task(host, "missing").result["status"], 404);
        assert_eq!(ran.task(host, "live link").status, "changed");
        assert_eq!(ran.task(host, "dead link").status, "failed");
        assert_eq!(project.read(host), "payload\n");
    }
}

#[test]
#[ignore = "needs sshd"]
fn a_command_cut_off_is_unknown_and_not_repeated_but_a_job_survives() {
    let sshd = Sshd::start();
    let tasks = r#"
        name: cut, shell: "echo ran >>HERE/runs; until [ -e HERE/go -o ! -d HERE/ ]; do sleep 0.05; done", ignore_errors: true
        name: job, shell: ": >HERE/job; until [ -e HERE/go -o ! -d HERE/ ]; do sleep 0.05; done; echo done", async: 200, poll: 1
    "#;
    let project = project(&sshd.inventory(&["box"]), tasks);
    let mut running = project.pvbook(&format!("{RUN} -vv")).json().spawn();
    eventually("the command", || project.path("runs").exists());
    sshd.cut_links();
    running.wait_for("the job to end");
    sshd.cut_links();
    project.write("go", "");
    let ran = running.wait().success();
    assert!(
        ran.task("box", "cut").result["msg"]
            .as_str()
            .unwrap()
            .contains("outcome unknown")
    );
    assert_eq!(project.read("runs"), "ran\n");
    assert_eq!(ran.task("box", "job").result["stdout"], "done");
}

#[test]
#[ignore = "needs sshd"]
fn reboot_waits_for_a_new_boot_and_orders_it_once() {
    let sshd = Sshd::start();
    let tasks = r#"
        name: reboot, reboot: {reboot_command: "echo order >>HERE/orders; until [ -s HERE/boot ]; do sleep 0.05; done", boot_time_command: "echo id; cat HERE/boot"}
        wait_for_connection: {timeout: 200}
    "#;
    let project = project(&sshd.inventory(&["box"]), tasks).with("boot", "");
    let mut running = project.pvbook(&format!("{RUN} -vv")).json().spawn();
    eventually("the order", || project.path("orders").exists());
    sshd.cut_links();
    running.wait_for("the machine to come back");
    project.write("boot", "second");
    assert_eq!(
        running.wait().success().task("box", "reboot").result["rebooted"],
        true
    );
    assert_eq!(project.read("orders"), "order\n");
}

#[test]
#[ignore = "needs sshd"]
fn a_file_task_takes_one_round_trip_to_look_and_one_to_change() {
    let sshd = Sshd::start();
    let tasks = "
        file: {path: HERE/d, state: directory}
        copy: {content: x, dest: HERE/d/a}
        lineinfile: {path: HERE/b, line: two}
        file: {path: HERE/d/c, src: HERE/d/a, state: link}
    ";
    let project = project(&sshd.inventory(&["box"]), tasks).with("b", "one\n");
    let project = project.with_script("tap", "#!/bin/sh\ntee sent | ssh \"$@\"\n");
    for (changed, scripts) in [(4, 8), (0, 4)] {
        let ran = project
            .json(&format!("{RUN} -e ansible_ssh_executable=./tap"))
            .success();
        assert_eq!(
            (
                ran.changed(),
                project.read("sent").matches("(eval ").count()
            ),
            (changed, scripts)
        );
    }
    assert_eq!(sshd.logins(), 2);
}

#[test]
#[ignore = "needs sshd"]
fn more_hosts_than_descriptors_allow_shells_for() {
    let sshd = Sshd::start();
    let hosts: Vec<_> = (0..24).map(|n| format!("h{n}")).collect();
    let inventory = sshd.inventory(&hosts.iter().map(String::as_str).collect::<Vec<_>>());
    let project = project(
        &inventory,
        "copy: {content: x, dest: 'HERE/{{ inventory_hostname }}'}",
    );
    let limited = format!("-c 'ulimit -n 64; exec \"$0\" {RUN} -f 24'");
    project
        .program("sh", &limited)
        .arg(env!("CARGO_BIN_EXE_pvbook"))
        .run()
        .success();
    assert!(hosts.iter().all(|host| project.read(host) == "x"));
}

#[test]
#[ignore = "needs sshd, and 3 GB of disk"]
fn full_gigabyte_goes_there_and_back_in_little_memory() {
    let sshd = Sshd::start();
    let tasks =
        "copy: {src: big, dest: HERE/there}\nfetch: {src: HERE/there, dest: back, flat: true}";
    let project = project(&sshd.inventory(&["box"]), tasks).with("big", "start");
    fs::File::options()
        .write(true)
        .open(project.path("big"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let limited = format!("-c 'ulimit -d 65536; exec \"$0\" {RUN}'");
    project
        .program("sh", &limited)
        .arg(env!("CARGO_BIN_EXE_pvbook"))
        .run()
        .success();
    project.program("cmp", "big back").run().success();
}

#[test]
#[ignore = "needs sshd, root and sudo"]
fn files_are_written_as_the_user_that_was_become() {
    let sshd = Sshd::with_accounts("chmod 700 /home/trusted");
    let mut vars = sshd.vars();
    vars["ansible_user"] = "trusted".into();
    let tasks = r#"
        name: own, copy: {content: x, dest: ~/own}, become: true, become_user: plain
        file: {path: ~/, recurse: true, mode: go-w}, become: true, become_user: plain
        name: given, copy: {content: x, dest: /etc/given, owner: asked, group: plain, mode: "4750"}, become: true
        name: kept, lineinfile: {path: /etc/given, line: more}, become: true
        name: after, stat: {path: /etc/given}
        file: {path: /home/shut/in, state: directory, mode: "0700", owner: plain}, become: true
        name: shut, file: {path: /home/shut/in, state: absent}, ignore_errors: true
        name: denied, copy: {content: x, dest: /etc/denied}, ignore_errors: true
    "#;
    let project = project(
        &serde_json::json!({"all": {"hosts": {"box": vars}}}).to_string(),
        tasks,
    );
    let ran = project.json(RUN).success();
    let own = ran.task("box", "own").result;
    assert_eq!([&own["dest"], &own["owner"]], ["/home/plain/own", "plain"]);
    let stat = &ran.task("box", "after").result["stat"];
    assert_eq!(
        [&stat["pw_name"], &stat["gr_name"], &stat["mode"]],
        ["asked", "plain", "4750"]
    );
    for name in ["shut", "denied"] {
        assert!(
            ran.task("box", name).result["msg"]
                .as_str()
                .unwrap()
                .contains("Permission denied"),
            "{name}"
        );
    }
}

#[test]
fn a_password_in_a_url_is_written_and_not_shown() {
    let tasks = r#"
        lineinfile: {path: HERE/list, create: true, line: "deb https://ann:tulip-4711@deb.example.com/ a b"}
        name: echo, command: {argv: [echo, "--index=https://bob:box@pip.example.com"]}
    "#;
    let project = project(LOCAL, tasks);
    let ran = project
        .json(&format!("{RUN} --diff"))
        .success()
        .never_says("tulip-4711");
    assert_eq!(
        ran.task("box", "echo").result["stdout"],
        "--index=https://********@pip.example.com"
    );
    assert_eq!(
        project.read("list"),
        "deb https://ann:tulip-4711@deb.example.com/ a b\n"
    );
}

#[test]
fn temporary_files_are_private_and_never_made_in_check_mode() {
    let tasks = r#"
        name: file, tempfile: {path: HERE/t, prefix: "a b.", suffix: .conf}
        name: directory, tempfile: {state: directory}, environment: {TMPDIR: HERE/t}
    "#;
    let project = project(LOCAL, tasks);
    fs::create_dir(project.path("t")).unwrap();
    project.run(&format!("{RUN} --check")).success();
    let ran = project.json(RUN).success();
    assert_eq!(fs::read_dir(project.path("t")).unwrap().count(), 2);
    for (name, start, end, mode) in [
        ("file", "t/a b.", ".conf", 0o100600),
        ("directory", "t/ansible.", "", 0o40700),
    ] {
        let path = ran.task("box", name).result["path"]
            .as_str()
            .unwrap()
            .to_owned();
        assert!(
            path.starts_with(project.path(start).to_str().unwrap()) && path.ends_with(end),
            "{path}"
        );
        assert_eq!(fs::metadata(path).unwrap().mode(), mode);
    }
}

#[test]
fn a_polled_job_gives_its_result_to_later_tasks() {
    let tasks = r#"
        name: job, shell: "echo out; exit 3", async: 200, poll: 1, register: job, failed_when: job.rc != 3
        copy: {content: "{{ job.stdout }}", dest: HERE/seen}, async: 200, poll: 1
    "#;
    let project = project(LOCAL, tasks);
    assert_eq!(
        project.json(RUN).success().task("box", "job").status,
        "changed"
    );
    assert_eq!(project.read("seen"), "out");
}

#[test]
#[ignore = "needs curl"]
fn a_certificate_is_checked_unless_told_otherwise() {
    check_certificates(LOCAL);
}

#[test]
#[ignore = "needs BusyBox and Python"]
fn a_certificate_is_checked_on_a_target_without_curl() {
    let bin = tempfile::tempdir().unwrap();
    check_certificates(&busybox_inventory(bin.path(), &["python3"]));
}

fn check_certificates(inventory: &str) {
    let sim = pvbook_sim::Simulator::start(Sim::options()).unwrap();
    let tasks = r#"
        name: uri, uri: {REQUEST}, ignore_errors: true
        name: download, get_url: {REQUEST, dest: HERE/refused}, ignore_errors: true
        name: trusted, uri: {REQUEST, ca_path: HERE/ca.pem}
        get_url: {REQUEST, dest: HERE/trusted, ca_path: HERE/ca.pem}
        get_url: {REQUEST, dest: HERE/unchecked, validate_certs: false}
    "#;
    let request = format!(
        "url: '{}/api2/json/version', headers: {{Authorization: 'PVEAPIToken={}'}}",
        sim.url(),
        sim.token()
    );
    let project =
        project(inventory, &tasks.replace("REQUEST", &request)).with("ca.pem", sim.ca_pem());
    let ran = project.json(RUN).success();
    for name in ["uri", "download"] {
        assert!(
            ran.task("box", name).result["msg"]
                .as_str()
                .unwrap()
                .contains("certificate"),
            "{ran}"
        );
    }
    assert!(ran.task("box", "trusted").result["json"]["data"]["version"].is_string());
    assert!(project.read("trusted").contains("version") && !project.path("refused").exists());
    assert_eq!(project.read("unchecked"), project.read("trusted"));
    assert_eq!(
        sim.requests().len(),
        3,
        "the token went to a server that was not trusted"
    );
}

#[test]
fn known_hosts_registers_its_diff_also_without_a_change() {
    let tasks = r#"
        known_hosts: {path: HERE/known, name: a.example.com, key: KEY}, register: added
        known_hosts: {path: HERE/known, name: a.example.com, key: KEY}, register: kept
        assert: {that: ["added.diff.before == ''", "added.diff.after.splitlines() == ['KEY']", kept.diff.before == added.diff.after, kept.diff.after == kept.diff.before]}
    "#;
    let key = "a.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    let project = project(LOCAL, &tasks.replace("KEY", key));
    project.run(RUN).success();
    assert_eq!(project.read("known"), format!("{key}\n"));
}
