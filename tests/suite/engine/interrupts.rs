//! Ctrl-C and SIGTERM.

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
    for signal in [Signal::INT, Signal::TERM] {
        let project = project(SLOW);
        let mut running = project.pvbook("run site.yml").json().spawn();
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
    let mut running = project.pvbook("run site.yml").json().spawn();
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
    let mut running = project.pvbook("run site.yml").json().spawn();
    running.wait_for("\"retry\"");
    running.interrupt();
    assert_eq!(order(&running.wait().exits(130)), ["a:slow"]);
}
