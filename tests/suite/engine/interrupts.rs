//! Ctrl-C and the other signals that end a run.

use rustix::process::Signal;

use super::{order, project};
use crate::support::eventually;

const SLOW: &str = "
    - hosts: web
      strategy: graph
      tasks:
        - {name: slow, shell: 'touch started; ./await release', throttle: 1, notify: handler}
        - {name: next, command: touch next}
      handlers: [{name: handler, debug: }]
    - hosts: db
      tasks: [{name: later, debug: }]
    ";

#[test]
fn the_first_signal_lets_running_work_end_and_starts_nothing() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let project = project(SLOW);
        let mut running = project.interruptible("run site.yml").json().spawn();
        eventually("the task to start", || project.path("started").exists());
        running.signal(signal);
        running.wait_for("starting nothing new");
        project.write("release", "");
        let ran = running.wait().exits(130);
        assert_eq!(order(&ran), ["a:slow"]);
        assert_eq!(ran.task("a", "slow").status, "changed");
    }
}

#[test]
fn the_second_signal_leaves_at_once() {
    let project = project(SLOW);
    let mut running = project.interruptible("run site.yml").json().spawn();
    eventually("the task to start", || project.path("started").exists());
    running.interrupt();
    running.wait_for("starting nothing new");
    running.interrupt();
    let ran = running.wait().exits(130);
    project.write("release", "");
    assert!(ran.tasks().is_empty());
}

#[test]
fn a_signal_ends_delays_and_waits_for_other_hosts() {
    let project = project(
        "
        - hosts: all
          strategy: graph
          tasks:
            - {id: slow, name: slow, command: 'false', retries: 9, delay: 3600, when: inventory_hostname == 'a'}
            - {name: read, debug: {var: hostvars.a.x}, when: inventory_hostname == 'b'}
            - {name: need, needs: {task: slow, hosts: a}, debug: }
        ",
    );
    let mut running = project.interruptible("run site.yml").json().spawn();
    running.wait_for("\"retry\"");
    running.interrupt();
    assert_eq!(order(&running.wait().exits(130)), ["a:slow"]);
}

const NOISY: &str = "
    - hosts: a
      tasks:
        - name: migrate
          shell: touch started; ./await release; for n in 1 2 3; do seq 99999 && seq 99999 >&2 || exit; done; touch finished
    ";

#[test]
fn a_command_that_prints_goes_on_however_pvbook_ends() {
    for signals in [
        &[Signal::KILL][..],
        &[Signal::QUIT],
        &[Signal::INT, Signal::INT],
    ] {
        let project = project(NOISY);
        let mut running = project.interruptible("run site.yml").spawn();
        eventually("the task to start", || project.path("started").exists());
        for (count, signal) in signals.iter().enumerate() {
            if count > 0 {
                running.wait_for("starting nothing new");
            }
            running.signal(*signal);
        }
        let ran = running.wait();
        assert!(
            signals == [Signal::KILL] || ran.contains("commands go on to their end on: a"),
            "{ran}"
        );
        project.write("release", "");
        eventually("the command to finish", || {
            project.path("finished").exists()
        });
    }
}

#[test]
fn every_signal_leaves_whole_reports_and_no_temporary_file() {
    for signal in [
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
        Signal::USR1,
        Signal::USR2,
        Signal::ALARM,
        Signal::SYS,
    ] {
        let project =
            project("[{hosts: a, tasks: [{name: early, debug: }, {pause: {seconds: 600}}]}]");
        project.write("tmp/kept", "");
        let command =
            project.interruptible("run site.yml --sim --junit junit.xml --timeline timeline.html");
        let mut running = command.env("TMPDIR", project.path("tmp")).json().spawn();
        running.wait_for("early");
        running.signal(signal);
        assert_eq!(running.wait().exits(130).events("recap").len(), 1);
        assert!(
            project
                .read("junit.xml")
                .trim_end()
                .ends_with("</testsuites>")
        );
        assert!(project.read("timeline.html").contains("</html>"));
        assert_eq!(
            std::fs::read_dir(project.path("tmp")).unwrap().count(),
            1,
            "{signal:?}"
        );
    }
}

#[test]
fn a_signal_while_the_inventory_loads_leaves_a_whole_report() {
    let project =
        project(SLOW).with_script("slow.sh", "#!/bin/sh\ntouch started\n./await release\n");
    let mut running = project
        .interruptible("run site.yml -i slow.sh --junit junit.xml")
        .spawn();
    eventually("the inventory script to start", || {
        project.path("started").exists()
    });
    running.signal(Signal::TERM);
    running.wait().exits(130);
    assert!(
        project
            .read("junit.xml")
            .contains("the run was interrupted")
    );
}

#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let project = project(NOISY);
    let mut running = project
        .program("nohup", env!("CARGO_BIN_EXE_pvbook"))
        .arg("run")
        .arg("site.yml")
        .spawn();
    eventually("the task to start", || project.path("started").exists());
    running.signal(Signal::HUP);
    project.write("release", "");
    running.wait().success().never_says("interrupted");
}
