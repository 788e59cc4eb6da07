//! Power and migration under HA, whose manager loses a command that comes while it is busy with the guest.

use pvbook_sim::HaState;

use crate::fleet::lab::{Lab, with_web1};

/// Rounds of 1 s, so that the next task comes before the manager has seen the end of the last.
const SLOW_ROUNDS: &str = "durations: {ha: 200}";

fn stubborn_container() -> Lab {
    Lab::new(
        "guests: [{vmid: 200, type: lxc, name: box, running: true, ha: started, behaviour: {ignores_shutdown: true}}]",
    )
    .hosts("box: {pve_vmid: 200}")
}

#[test]
fn each_command_waits_until_the_manager_is_at_rest() {
    let lab = Lab::new(&format!("{}{SLOW_ROUNDS}", with_web1("", "running: true")));
    lab.apply(
        "
        - ha_resource:
        - vm_migrate: {target: pve2}
        - vm_power: {state: stopped}
        - vm_migrate: {target: pve3}
        ",
    )
    .success();
    let guest = lab.guest(101);
    assert_eq!((guest.node.as_str(), guest.running), ("pve3", false));
    assert_eq!(
        (lab.sent("POST", "/migrate"), lab.sent("POST", "/shutdown")),
        (2, 1)
    );
}

#[test]
fn a_destroy_stops_a_guest_that_ha_has_only_just_taken_on() {
    let lab = Lab::new(&format!("{}{SLOW_ROUNDS}", with_web1("", "running: true")));
    lab.apply("- ha_resource:\n- vm_destroy: {stop: true}")
        .success();
    assert!(lab.vmids().is_empty());
}

#[test]
fn a_shutdown_that_ha_would_turn_into_a_power_cut_is_refused() {
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.refuses("- vm_power: {state: stopped, timeout: 0}")
        .says("`force: true`");
    let rights = "users: {ops@pve: {tokens: {ci: {privsep: false}}}}\nlogin: ops@pve!ci\n\
                  acl: [{path: /, to: ops@pve, role: PVEVMAdmin}]";
    let lab = Lab::new(&format!(
        "{}{rights}",
        with_web1("", "running: true, ha: started")
    ));
    lab.refuses("- vm_power: {state: stopped, timeout: 30}")
        .says("would cut the power")
        .says("Sys.Console");
    lab.apply("- vm_power: {state: stopped, force: true}")
        .success();
    assert!(!lab.guest(101).running);
    lab.settled();
}

#[test]
fn a_long_shutdown_under_ha_gets_all_of_its_timeout() {
    // pvbook's own deadlines shrink only with the built-in simulator's clock.
    let lab = Lab::new("");
    let cluster = with_web1(
        "",
        "running: true, ha: started, behaviour: {ignores_shutdown: true}",
    );
    lab.project.write("cluster.yml", &cluster);
    lab.play("- vm_power: {state: stopped, timeout: 320, force: true}");
    let ran = lab
        .run_with("--sim-cluster cluster.yml --sim-time-scale 0.05")
        .success();
    assert_eq!(ran.tasks()[0].result["status"], "stopped");
}

#[test]
fn a_container_that_ha_failed_to_stop_is_reported_with_the_way_out() {
    let lab = stubborn_container();
    lab.apply("- ct_power: {state: stopped, timeout: 5}")
        .exits(2)
        .says("error state")
        .says("state: disabled");
    lab.refuses("- ct_power: {state: stopped, force: true, timeout: 0}")
        .says("error state");
    lab.refuses("- ct_migrate: {target: pve2, restart: true}")
        .says("error state");
    for verb in ["stop", "shutdown"] {
        let raw = format!("- pve_api: {{method: POST, path: /nodes/pve1/lxc/200/status/{verb}}}");
        lab.apply(&raw)
            .exits(2)
            .says("must be disabled and fixed first");
    }

    let lab = stubborn_container();
    lab.play("- ha_resource: {state: stopped}")
        .run_with("-e pve_lock_timeout=30")
        .exits(2)
        .says("error state");

    let lab = stubborn_container();
    lab.apply("- ct_power: {state: stopped, force: true, timeout: 0}")
        .success()
        .never_says("no effect");
    assert!(!lab.guest(200).running);
}

#[test]
fn a_disabled_resource_is_stopped_as_the_plan_says() {
    let lab = Lab::new(&format!(
        "{}{SLOW_ROUNDS}",
        with_web1("", "running: true, ha: started")
    ));
    lab.play(
        "
        - ha_resource: {state: disabled}
        - {vm_info: , register: vm}
        - assert: {that: vm.status == 'stopped'}
        ",
    );
    lab.plan("").success();
    lab.run().success();
    assert_eq!(lab.guest(101).ha, Some(HaState::Disabled));
}
