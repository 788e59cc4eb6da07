//! A rebuild that fails, or that is interrupted and then not simply run again.

use pvbook_sim::HaState;

use super::{ALLOW, assert_tidy, disk, interrupt, running, system, task};
use crate::fleet::lab::Lab;

const HAND_OVER: &str = "method=POST,path=*/move_disk$";
const SHUTDOWN: &str = "method=POST,path=*/status/shutdown$";

#[track_caller]
fn assert_runs(lab: &Lab, wanted: &str) {
    let vm = lab.guest(101);
    assert_eq!((vm.running, system(&vm).as_str()), (true, wanted));
    assert_tidy(lab);
}

#[test]
fn a_system_that_does_not_come_up_is_exchanged_back_and_the_task_fails() {
    for (ha, state) in [("", None), ("ha: started, ", Some(HaState::Started))] {
        let lab = running("", ha);
        let before = lab.guest(101).config;
        let ran = lab
            .apply(&task("broken", &format!("{ha}timeout: 1, {ALLOW}")))
            .exits(2);
        assert_eq!(ran.tasks()[0].result["rolled_back"], true, "{ran}");
        ran.says("has its old system disk back")
            .says("the guest agent");
        assert_runs(&lab, "old-system");
        let vm = lab.guest(101);
        assert_eq!((vm.config, vm.ha), (before, state));
        assert!(!vm.boots.last().unwrap().first_boot);
    }
}

#[test]
fn an_error_of_cloud_init_brings_the_old_system_back_even_if_an_earlier_run_began_the_boot() {
    let image = "  - {vmid: 9003, name: other, behaviour: {cloud_init: error}, config: *image}";
    let lab = running(image, "");
    interrupt(
        &lab,
        "method=GET,path=*/agent/file-read$",
        &task("other", ALLOW),
    );
    lab.run().exits(2).says("ended with errors");
    assert_runs(&lab, "old-system");
}

#[test]
fn a_start_that_fails_brings_the_old_system_back() {
    let lab = running("", "");
    lab.inject("task-fails=QEMU exited with code 1,method=POST,path=*/status/start$,nth=1");
    lab.apply(&task("new", ALLOW))
        .exits(2)
        .says("has its old system disk back");
    assert_runs(&lab, "old-system");
}

#[test]
fn without_an_agent_the_ssh_port_shows_that_the_system_is_up() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("-e ansible_port={}", listener.local_addr().unwrap().port());
    let lab = Lab::new(super::TEMPLATES);
    let run = |template: &str| {
        let settings = "agent: false, ipconfig0: ip=127.0.0.1/8, timeout: 1";
        lab.play(&format!(
            "- vm: {{template: {template}, {settings}, {ALLOW}}}"
        ))
        .run_with(&port)
    };
    run("old").success();
    run("new").success();
    drop(listener);
    run("old").exits(2).says("at 127.0.0.1 to open");
    assert_runs(&lab, "new-system");
}

#[test]
fn a_refused_exchange_leaves_the_old_system_running() {
    let lab = running("", "");
    interrupt(
        &lab,
        "method=POST,path=*/qemu/101/config$",
        &task("new", ALLOW),
    );
    assert!(lab.guest(101).running);
    assert_eq!(system(&lab.guest(101)), "old-system");
    lab.run().success();
    assert_runs(&lab, "new-system");
}

#[test]
fn an_interrupted_rebuild_follows_the_task_as_it_is_now() {
    for request in [HAND_OVER, SHUTDOWN] {
        let lab = running("", "");
        interrupt(&lab, request, &task("broken", ALLOW));
        lab.without_writes(|| lab.apply(&task("broken", "")))
            .says("was interrupted");
        lab.apply(&task("old", ALLOW)).success();
        assert_runs(&lab, "old-system");
        assert_eq!(lab.guest(101).boots.len(), 1);

        interrupt(&lab, request, &task("broken", ALLOW));
        lab.apply(&task("new", ALLOW)).success();
        assert_runs(&lab, "new-system");
        assert_eq!(lab.guest(101).boots.len(), 2);
    }
}

#[test]
fn a_data_disk_that_is_detached_during_a_rebuild_is_kept() {
    let lab = running("", "");
    let data = disk(&lab, "scsi1");
    interrupt(&lab, HAND_OVER, &task("new", ALLOW));
    lab.apply("- vm_disk: {disk: scsi1, state: detached}\n- vm: {template: new, allow: [rebuild]}")
        .success();
    assert_eq!(system(&lab.guest(101)), "new-system");
    assert_eq!(disk(&lab, "unused0"), data);
}

#[test]
fn an_old_disk_that_somebody_has_put_back_is_not_taken_for_the_new_one() {
    let lab = running("", "");
    let old = disk(&lab, "scsi0");
    lab.inject("500,method=POST,path=*/qemu/101/config$,nth=2");
    lab.apply(&task("new", ALLOW)).exits(2);
    let new = disk(&lab, "scsi0");
    let swap = format!(
        "- vm_power: {{state: stopped}}\n- pve_api: {{method: PUT, path: /nodes/pve1/qemu/101/config, params: {{scsi0: '{}'}}}}",
        old.volid
    );
    lab.apply(&swap).success();
    lab.apply(&task("old", ALLOW)).success().says("is given up");
    assert_eq!(system(&lab.guest(101)), "old-system");
    assert_eq!(
        [old.volid, new.volid],
        ["scsi0", "unused1"].map(|slot| disk(&lab, slot).volid)
    );
}

#[test]
fn a_snapshot_that_is_taken_during_the_copy_is_found_before_the_shutdown() {
    let lab = running("", "");
    interrupt(&lab, HAND_OVER, &task("new", ALLOW));
    lab.apply("- vm_snapshot: {snapshot: late}").success();
    lab.apply(&task("new", ALLOW))
        .says("part of the snapshot `late`");
    assert_eq!(lab.sent("POST", "/status/shutdown"), 0);
}

#[test]
fn a_vm_that_is_destroyed_takes_its_spare_with_it() {
    for removal in ["- vm: {state: absent}", "- vm_destroy: {stop: true}"] {
        let lab = running("", "");
        interrupt(&lab, HAND_OVER, &task("new", ALLOW));
        assert_eq!(lab.vmids().len(), 2);
        lab.apply(removal).success();
        assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    }
}

#[test]
fn a_new_disk_that_a_failed_move_has_left_between_the_vms_is_used_by_the_rerun() {
    let lab = running("", "");
    lab.inject("task-fails,path=/move_disk");
    lab.apply(&task("new", ALLOW)).exits(2);
    assert_eq!(lab.sim.state().strays().len(), 1);
    lab.run().success();
    assert!(lab.sim.state().strays().is_empty());
    assert_eq!(system(&lab.guest(101)), "new-system");
    assert!(!lab.value(101, "description").contains("incoming"));
}
