//! Ctrl-C, and losing the node that the run talks to.

use pvbook_sim::{Options, When};

use crate::fleet::lab::Lab;
use crate::support::eventually;

const ROLLOUT: &str = "- vm_clone: {template: debian-12, full: true}\n- vm_power: {state: started}";

/// The clone cannot end before the lock is released, and waits for it for longer than any test runs.
fn blocked_clones() -> Lab {
    let durations = "durations: {request: 0, fork: 0, allocate: 0.001, copy_per_gib: 0, config: 0, start: 0, cloudinit_image: 0}";
    let lab = Lab::start(Options {
        time_scale: 30.0,
        ..Lab::options(durations)
    })
    .numbered(4);
    lab.sim.hold_storage_lock("pve1", "ceph", 1e6).unwrap();
    lab.play(ROLLOUT);
    lab
}

#[test]
fn the_first_interrupt_starts_nothing_new_and_lets_running_tasks_end() {
    let lab = blocked_clones();
    let mut run = lab.command("run", "").spawn();
    eventually("two clones", || lab.vmids().len() == 2);
    run.interrupt();
    run.wait_for("nterrupt");
    assert!(!run.has_ended());
    lab.sim.release_locks();
    run.wait().exits(130);
    assert!(
        lab.sim
            .state()
            .tasks
            .iter()
            .all(|task| task.exit_status.as_deref() == Some("OK"))
    );
    assert_eq!((lab.sim.writes().len(), lab.vmids().len()), (2, 2));
}

#[test]
fn the_second_interrupt_exits_and_lists_the_running_tasks() {
    let lab = blocked_clones();
    let mut run = lab.command("run", "").spawn();
    eventually("two clones to be polled", || {
        lab.vmids().len() == 2
            && lab
                .sim
                .requests()
                .iter()
                .filter(|r| r.path.contains("/tasks"))
                .count()
                > 3
    });
    run.interrupt();
    run.wait_for("nterrupt");
    run.interrupt();
    let ran = run.wait().exits(130);
    assert!(
        lab.sim
            .state()
            .tasks
            .iter()
            .all(|task| task.exit_status.is_none() && ran.contains(&task.upid)),
        "{ran}"
    );
}

#[test]
fn with_several_urls_the_run_survives_losing_the_node_that_it_talks_to() {
    let cluster =
        "templates: [{vmid: 9000, node: pve2, name: debian-12, config: {scsi0: 'ceph:3'}}]";
    let lab = Lab::start(Options {
        listener_per_node: true,
        ..Lab::options(cluster)
    });
    let lab = lab.hosts("a: {pve_vmid: 101, pve_node: pve2}, b: {pve_vmid: 102, pve_node: pve3}");
    let control = (**lab.sim).clone();
    lab.sim
        .hook(14, When::After, move || control.node_down("pve1").unwrap());
    lab.apply(ROLLOUT).success();
    let requests = lab.sim.requests();
    assert_eq!(
        (
            requests[0].entry.as_str(),
            requests.last().unwrap().entry != "pve1"
        ),
        ("pve1", true)
    );
    assert!(lab.vmids() == [101, 102] && lab.guest(101).running && lab.guest(102).running);
}
