//! The engine's part in PVE tasks: checking ahead, limits, and interrupts.

use super::{message, project};
use crate::support::{Project, Sim, eventually};

const FLEET: &str = "
    [web]
    a pve_vmid=101 pve_node=pve1
    b pve_vmid=102 pve_node=pve2
    c pve_vmid=103 pve_node=pve3
    ";

fn fleet(sim: &Sim, playbook: &str) -> Project {
    project(playbook).with("hosts", FLEET).against(sim)
}

#[test]
fn every_problem_that_can_be_known_is_reported_before_the_first_write() {
    let sim = Sim::start();
    let ran = fleet(
        &sim,
        "
        - hosts: web
          serial: 1
          tasks:
            - set_fact: {image: \"{{ 'debain-12' if inventory_hostname == 'b' else 'debian-12' }}\"}
            - name: clone
              vm_clone: {template: '{{ image }}', storage: \"{{ 'nfs9' if inventory_hostname == 'c' else omit }}\"}
        ",
    )
    .json("run site.yml")
    .exits(2);
    assert!(message(&ran, "b", "clone").contains("debain-12"), "{ran}");
    assert!(message(&ran, "c", "clone").contains("nfs9"), "{ran}");
    assert!(sim.writes().is_empty());
}

#[test]
fn checking_ahead_never_stops_a_play_that_would_succeed() {
    let sim = Sim::start();
    let project = fleet(
        &sim,
        "
        - hosts: a
          vars: {image: missing, wanted: true}
          tasks:
            - {debug: {msg: debian-12}, register: found}
            - set_fact: {image: '{{ found.msg }}', wanted: false}
            - vm_clone: {template: '{{ image }}', description: \"{{ lookup('pipe', 'echo x | tee -a calls') }}\"}
            - {vm_clone: {template: missing, vmid: 900, name: x}, when: wanted}
            - {vm_clone: {template: missing, vmid: 900, name: x}, ignore_errors: true}
            - block: [{vm_clone: {template: missing, vmid: 900, name: x}}]
              rescue: [{debug: }]
            - meta: end_host
            - vm_clone: {template: missing, vmid: 900, name: x}
        ",
    );
    project.json("run site.yml").success();
    assert_eq!(sim.state().named("a").len(), 1);
    assert_eq!(project.read("calls"), "x\n");
}

/// Clones that stay running until `release_locks`.
fn stalled(strategy: &str) -> (Sim, Project) {
    let sim = Sim::with(pvbook_sim::Options {
        time_scale: 0.05,
        ..Sim::options()
    });
    sim.hold_storage_lock("pve1", "ceph", 1e6).unwrap();
    let tasks = "[{name: clone, vm_clone: {template: debian-12}}, {name: start, vm_power: {state: started}}]";
    let project = fleet(
        &sim,
        &format!("- {{hosts: 'a,b', strategy: {strategy}, tasks: {tasks}}}"),
    );
    (sim, project)
}

fn clones(sim: &Sim) -> Vec<String> {
    sim.state()
        .tasks
        .into_iter()
        .filter(|task| task.kind == "qmclone")
        .map(|task| task.upid)
        .collect()
}

#[test]
fn under_graph_forks_does_not_count_pve_tasks() {
    let (sim, project) = stalled("graph");
    let running = project.pvbook("run site.yml -f 1").json().spawn();
    eventually("two clones at once", || {
        sim.state().peak_tasks(|task| task.kind == "qmclone") == 2
    });
    sim.release_locks();
    running.wait().success();
}

#[test]
fn the_first_interrupt_sees_a_pve_task_to_its_end() {
    let (sim, project) = stalled("linear");
    let mut running = project.pvbook("run site.yml -f 1").json().spawn();
    eventually("a clone", || !clones(&sim).is_empty());
    running.interrupt();
    running.wait_for("starting nothing new");
    sim.release_locks();
    running.wait().exits(130);
    let tasks = sim.state().tasks;
    assert!(
        tasks
            .iter()
            .all(|task| task.id != "102" && task.exit_status.is_some()),
        "{tasks:?}"
    );
    assert_eq!(clones(&sim).len(), 1);
}

#[test]
fn the_second_interrupt_lists_the_running_upids() {
    let (sim, project) = stalled("linear");
    let mut running = project.pvbook("run site.yml -f 1").json().spawn();
    eventually("the clone to be polled", || {
        sim.requests()
            .iter()
            .any(|request| request.path.contains("UPID"))
    });
    running.interrupt();
    running.wait_for("starting nothing new");
    running.interrupt();
    running.wait().exits(130).says(&clones(&sim)[0]);
}

#[test]
fn what_a_simulation_cannot_gather_is_undetermined() {
    let ran = project(
        "
        - hosts: a
          gather_facts: true
          tasks:
            - {name: by fact, fail: , when: ansible_os_family != 'Debian'}
            - {name: by map, debug: {var: ansible_facts.distribution}}
            - {name: plain, assert: {that: other is not defined}}
        ",
    )
    .json("run site.yml --sim")
    .success();
    let statuses: Vec<String> = ran.tasks().into_iter().map(|task| task.status).collect();
    assert_eq!(
        statuses,
        ["undetermined", "undetermined", "undetermined", "ok"]
    );
}
