//! A rerun that starts while the PVE task of a killed run is still going.

use pvbook_sim::Options;

use crate::fleet::lab::{Lab, with_web1};
use crate::lifecycle::backups::archives;
use crate::support::{Ran, eventually};

/// A cluster on which a copy, a snapshot and a migration outlast the start of a rerun.
fn slow(guests: &str) -> Lab {
    let cluster = format!("{guests}durations: {{snapshot: 600, copy_per_gib: 300, migrate: 600}}");
    Lab::start(Options {
        time_scale: 0.005,
        ..Lab::options(&cluster)
    })
}

fn small_web1() -> Lab {
    slow(&with_web1("scsi0: 'ceph:2'", ""))
}

fn tasks(lab: &Lab, kind: &str) -> usize {
    lab.sim
        .state()
        .tasks
        .iter()
        .filter(|task| task.kind == kind)
        .count()
}

/// Kills a run of `first` once it has begun a task of this type, and at once runs `second`.
fn kill_then_run(lab: &Lab, kind: &str, first: &str, second: &str) -> Ran {
    let before = tasks(lab, kind);
    let run = lab.play(first).command("run", "").spawn();
    eventually("the task", || tasks(lab, kind) > before);
    run.kill();
    lab.apply(second)
}

#[test]
fn a_rerun_takes_the_backup_of_a_killed_run() {
    let lab = small_web1();
    let task = "- {name: save, vm_backup: {storage: local}}";
    let ran = kill_then_run(&lab, "vzdump", task, task).success();
    assert_eq!((tasks(&lab, "vzdump"), ran.changed()), (1, 1));
    assert_eq!(
        ran.task("web1", "save").result["archive"],
        archives(&lab)[0]
    );
}

#[test]
fn a_running_backup_with_other_notes_is_not_taken_for_the_tasks_own() {
    let lab = small_web1();
    let other = "- vm_backup: {storage: local, notes: nightly}";
    kill_then_run(&lab, "vzdump", other, "- vm_backup: {storage: local}").success();
    assert_eq!(archives(&lab).len(), 2);
}

#[test]
fn a_rerun_takes_a_rollback_only_if_it_is_to_the_same_snapshot() {
    let lab = small_web1();
    lab.apply(
        "- vm_snapshot: {snapshot: aa}\n- vm_config: {cores: 5}\n- vm_snapshot: {snapshot: bb}",
    )
    .success();
    let rollback = |to: &str| format!("- vm_snapshot: {{snapshot: {to}, state: rollback}}");
    let ran = kill_then_run(&lab, "qmrollback", &rollback("aa"), &rollback("aa")).success();
    assert_eq!(
        (
            tasks(&lab, "qmrollback"),
            ran.changed(),
            lab.value(101, "cores")
        ),
        (1, 1, "1".into())
    );
    kill_then_run(&lab, "qmrollback", &rollback("aa"), &rollback("bb")).success();
    assert_eq!(
        (tasks(&lab, "qmrollback"), lab.value(101, "cores")),
        (3, "5".into())
    );
}

#[test]
fn a_rerun_takes_a_restore_only_if_it_is_of_the_same_backup() {
    let lab = small_web1();
    lab.apply(
        "- vm_backup: {storage: local}\n- vm_config: {cores: 5}\n- vm_backup: {storage: local}",
    )
    .success();
    let restore = |index: usize| {
        format!(
            "- vm_restore: {{archive: '{}', replace: true}}",
            archives(&lab)[index]
        )
    };
    let ran = kill_then_run(&lab, "qmrestore", &restore(0), &restore(0)).success();
    assert_eq!(
        (
            tasks(&lab, "qmrestore"),
            ran.changed(),
            lab.value(101, "cores")
        ),
        (1, 1, "1".into())
    );
    kill_then_run(&lab, "qmrestore", &restore(0), &restore(1)).success();
    assert_eq!(
        (tasks(&lab, "qmrestore"), lab.value(101, "cores")),
        (3, "5".into())
    );
}

#[test]
fn a_rerun_finds_the_nameless_vm_that_a_killed_run_is_restoring() {
    let lab = small_web1();
    lab.apply("- vm_backup: {storage: local}").success();
    let lab = lab.hosts("copy: {pve_node: pve1}");
    let task = format!("- vm_restore: {{archive: '{}'}}", archives(&lab)[0]);
    kill_then_run(&lab, "qmrestore", &task, &task).success();
    assert_eq!(
        (
            tasks(&lab, "qmrestore"),
            lab.sim.state().named("copy").len()
        ),
        (1, 1)
    );
}

#[test]
fn a_rerun_does_not_move_a_clone_again_whose_migration_has_not_yet_locked_it() {
    let lab = Lab::start(Options {
        time_scale: 0.7,
        ..Lab::options("durations: {copy_per_gib: 0}")
    })
    .hosts("web1: {pve_vmid: 101, pve_node: pve2}");
    let task = "- vm_clone: {template: debian-12, storage: local-lvm}";
    kill_then_run(&lab, "qmigrate", task, task).success();
    assert_eq!(
        (lab.sent("POST", "/migrate"), lab.guest(101).node),
        (1, "pve2".into())
    );
}

#[test]
fn a_rerun_names_the_volume_that_a_killed_runs_migration_could_not_free() {
    let lab = slow(&with_web1("scsi0: 'local-lvm:1'", ""));
    lab.sim.hold_storage_lock("pve1", "local-lvm", 1e6).unwrap();
    let task = "- vm_migrate: {target: pve2}";
    let ran = kill_then_run(&lab, "qmigrate", task, task).success();
    assert_eq!((tasks(&lab, "qmigrate"), ran.changed()), (1, 1));
    lab.sim.release_locks();
    assert_eq!(lab.follow_advice(&ran), 1, "{ran}");
    assert!(lab.sim.state().strays().is_empty());
}

#[test]
fn a_stopped_vm_counts_as_stopped_while_it_is_backed_up() {
    let lab = small_web1();
    kill_then_run(
        &lab,
        "vzdump",
        "- vm_backup: {storage: local}",
        "- vm_power: {state: started}",
    )
    .success();
    assert!(lab.guest(101).running);
    assert_eq!(lab.sent("POST", "/status/resume"), 0);
}

#[test]
fn a_write_without_quorum_names_quorum() {
    let lab = Lab::new(&with_web1("", ""));
    lab.sim.set_quorum(false);
    let ran = lab
        .play("- vm_config: {cores: 3}")
        .run_with("-e pve_lock_timeout=1");
    ran.exits(2)
        .says("no quorum")
        .says("pvecm status")
        .never_says("still busy");
}
