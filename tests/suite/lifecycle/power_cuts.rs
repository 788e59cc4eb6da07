//! No guest loses its power without `force`, and every stop shows as downtime.

use pvbook_sim::HaState;

use super::succeeded;
use crate::fleet::lab::{Lab, with_web1};

const STUBBORN: &str = "running: true, behaviour: {ignores_shutdown: true}";

fn container(more: &str) -> Lab {
    Lab::new(&format!(
        "guests: [{{vmid: 200, type: lxc, name: box, {more}}}]"
    ))
    .hosts("box: {pve_vmid: 200}")
}

#[test]
fn ha_does_not_cut_the_power_of_a_slow_vm() {
    let lab = Lab::new(&with_web1("", &format!("{STUBBORN}, ha: started")));
    lab.apply("- vm_power: {state: stopped, timeout: 5}")
        .exits(2)
        .says("force: true");
    let guest = lab.guest(101);
    assert_eq!((guest.running, guest.ha), (true, Some(HaState::Started)));

    lab.apply("- vm_power: {state: stopped, timeout: 5, force: true}")
        .success();
    assert!(!lab.guest(101).running);
}

#[test]
fn a_shutdown_under_ha_leaves_the_resource_stopped_with_its_comment() {
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.apply("- ha_resource: {comment: ours}").success();
    lab.play("- vm_power: {state: stopped}")
        .plan("")
        .says("downtime");
    lab.run().success();
    let guest = lab.guest(101);
    assert_eq!((guest.running, guest.ha), (false, Some(HaState::Stopped)));
    lab.settled();
    lab.play("- ha_resource: {comment: ours}").settled();
}

#[test]
fn a_shutdown_that_pve_refuses_leaves_the_vm_under_ha() {
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.apply("- ha_resource: {comment: ours}").success();
    lab.inject("500=refused,path=/shutdown$");
    lab.apply("- vm_power: {state: stopped}")
        .exits(2)
        .never_says("may still ignore");
    let guest = lab.guest(101);
    assert_eq!((guest.running, guest.ha), (true, Some(HaState::Started)));
    lab.play("- ha_resource: {comment: ours}").settled();
}

#[test]
fn a_task_that_fails_after_the_shutdown_says_that_ha_ignores_the_vm() {
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.apply("- vm_snapshot: {snapshot: old}").success();
    lab.inject("500=refused,path=/rollback$");
    lab.apply("- vm_snapshot: {snapshot: old, state: rollback}")
        .exits(2)
        .says("HA may still ignore VM 101");
    lab.sim.clear_faults();
    lab.run().success().never_says("may still ignore");
    let guest = lab.guest(101);
    assert_eq!((guest.running, guest.ha), (true, Some(HaState::Started)));
}

#[test]
fn the_next_run_hands_a_guest_back_to_ha_after_an_interrupted_shutdown() {
    for (task, ha) in [
        ("vm_power: {state: stopped}", HaState::Stopped),
        ("vm_power: {state: started}", HaState::Started),
        ("ha_resource: {comment: ours}", HaState::Started),
        ("ha_resource: {state: stopped}", HaState::Stopped),
    ] {
        let lab = Lab::new(&with_web1("", "running: true, ha: started"));
        lab.apply(
            "- pve_api: {method: PUT, path: '/cluster/ha/resources/vm:101', \
             params: {state: ignored, comment: 'ours [ignored while pvbook shuts it down]'}}",
        )
        .success();
        lab.apply(&format!("- {task}")).success();
        assert_eq!(lab.guest(101).ha, Some(ha), "{task}");
        lab.play("- ha_resource: {comment: ours}").settled();
    }
}

#[test]
fn a_login_that_may_not_have_ha_ignore_a_vm_stops_it_only_with_force() {
    let lab = Lab::new(&format!(
        "users: {{ops@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}\nlogin: ops@pve!ci\n\
         roles: {{Ops: [VM.Audit, VM.PowerMgmt, Sys.Audit]}}\nacl: [{{path: /, to: ops@pve, role: Ops}}]\n{}",
        with_web1("", "running: true, ha: started")
    ));
    lab.refuses("- vm_power: {state: stopped}")
        .says("Sys.Console")
        .says("force: true");
    lab.apply("- vm_power: {state: stopped, force: true}")
        .success();
    assert!(!lab.guest(101).running);
}

#[test]
fn one_stopped_vm_does_not_keep_the_others_from_their_reboot() {
    let lab = Lab::new("guests: [{vmid: 101, name: web1, running: true}, {vmid: 102, name: web2}]")
        .hosts("web1: {pve_vmid: 101}, web2: {pve_vmid: 102}");
    lab.apply("- vm_power: {state: rebooted}")
        .exits(2)
        .says("(web2) is stopped");
    assert_eq!(succeeded(&lab, "qmreboot"), 1);
}

#[test]
fn a_guest_that_the_user_has_ha_ignore_stays_ignored() {
    let lab = Lab::new(&with_web1("", "running: true, ha: ignored"));
    lab.apply("- vm_power: {state: stopped}").success();
    assert_eq!(lab.guest(101).ha, Some(HaState::Ignored));
}

#[test]
fn force_stops_a_slow_container_under_ha() {
    let lab = container(&format!("{STUBBORN}, ha: started"));
    lab.apply("- ct_power: {state: stopped, force: true, timeout: 5}")
        .success();
    let guest = lab.guest(200);
    assert_eq!((guest.running, guest.ha), (false, Some(HaState::Stopped)));
}

#[test]
fn a_reboot_kills_a_slow_container_only_with_force() {
    let lab = container(STUBBORN);
    for task in [
        "ct_power: {state: rebooted, timeout: 5}",
        "community.proxmox.proxmox: {vmid: 200, state: restarted}",
    ] {
        lab.apply(&format!("- {task}")).exits(2).says("force: true");
        assert_eq!(
            (lab.guest(200).running, lab.value(200, "description")),
            (true, String::new())
        );
    }
    lab.apply("- ct_power: {state: rebooted, timeout: 5, force: true}")
        .success();
    assert!(lab.guest(200).running && succeeded(&lab, "vzreboot") == 1);
}

#[test]
fn the_next_run_starts_a_container_whose_reboot_was_interrupted() {
    let lab = container("running: true");
    lab.inject("task-fails=no memory,path=/start$");
    lab.apply("- ct_power: {state: rebooted}").exits(2);
    assert!(!lab.guest(200).running);
    lab.sim.clear_faults();
    lab.apply("- ct_power: {state: rebooted, only_if_needed: true}")
        .success();
    assert!(lab.guest(200).running);
    assert_eq!(lab.value(200, "description"), "");
    lab.settled();
}

#[test]
fn a_rollback_shuts_the_guest_down_unless_it_is_forced() {
    let rollback = "- vm_snapshot: {snapshot: old, state: rollback";
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.apply("- vm_snapshot: {snapshot: old}\n- vm_config: {onboot: true}")
        .success();
    lab.play(&format!("{rollback}}}"))
        .plan("")
        .says("downtime")
        .says("onboot");
    lab.run().success();
    let guest = lab.guest(101);
    assert_eq!(
        (guest.running, guest.ha, succeeded(&lab, "qmshutdown")),
        (true, Some(HaState::Started), 1)
    );
    assert_eq!(lab.value(101, "description"), "");

    let lab = Lab::new(&with_web1("", STUBBORN));
    lab.apply(&format!(
        "- vm_snapshot: {{snapshot: old}}\n{rollback}, timeout: 5}}"
    ))
    .exits(2)
    .says("force: true");
    assert!(lab.guest(101).running && succeeded(&lab, "qmrollback") == 0);
    lab.play(&format!("{rollback}, force: true}}"))
        .plan("")
        .says("downtime");
    lab.run().success();
    assert_eq!(succeeded(&lab, "qmrollback"), 1);
}

#[test]
fn every_stop_reboot_and_pause_is_downtime() {
    let lab = Lab::new(&with_web1("", "running: true"));
    let kvm = |state| format!("community.proxmox.proxmox_kvm: {{vmid: 101, state: {state}}}");
    let own = ["vm_power: {state: stopped}", "vm_power: {state: rebooted}"].map(String::from);
    for task in own
        .into_iter()
        .chain(["paused", "hibernated", "restarted, force: true"].map(kvm))
    {
        lab.play(&format!("- {task}")).plan("").says("downtime");
    }
    container("running: true")
        .play("- ct_power: {state: rebooted}")
        .plan("")
        .says("downtime");
    container("running: false")
        .play("- ct_power: {state: started}")
        .plan("")
        .never_says("downtime");
}
