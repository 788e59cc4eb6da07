//! What has no end state runs exactly once, whatever becomes of its reply.

use super::backups::archives;
use super::succeeded;
use crate::fleet::lab::{Lab, with_web1};

fn prepared() -> Lab {
    let lab = Lab::new(&with_web1("", ""))
        .hosts("web1: {pve_vmid: 101, pve_node: pve1, pve_retry_timeout: 6}");
    lab.apply("- vm_snapshot: {snapshot: good}\n- vm_backup: {storage: local}")
        .success();
    lab
}

/// Each time, `task` must succeed as a change and add exactly one PVE task of type `kind`.
fn runs_once(lab: &Lab, path: &str, kind: &str, task: impl Fn(usize) -> String) {
    for (index, fault) in ["595", "596", "596-late=60", "599", "drop", "drop-unsent"]
        .into_iter()
        .enumerate()
    {
        let before = succeeded(lab, kind);
        let ran = lab
            .inject(&format!("{fault},method=POST,path={path}$"))
            .apply(&task(index))
            .success();
        lab.sim.wait_idle();
        let struck = lab
            .sim
            .requests()
            .iter()
            .filter(|request| request.fault.is_some())
            .count();
        assert_eq!(
            (succeeded(lab, kind) - before, ran.changed(), struck),
            (1, 1, index + 1),
            "{fault}\n{ran}"
        );
    }
}

#[test]
fn a_rollback_runs_once_whatever_becomes_of_its_reply() {
    let lab = prepared();
    runs_once(&lab, "/rollback", "qmrollback", |_| {
        "- vm_snapshot: {snapshot: good, state: rollback, start: true}".into()
    });
    assert!(lab.guest(101).running);
}

#[test]
fn a_backup_runs_once_whatever_becomes_of_its_reply() {
    let lab = prepared();
    runs_once(&lab, "/vzdump", "vzdump", |_| {
        "- vm_backup: {storage: local}".into()
    });
    assert_eq!(archives(&lab).len(), 7);
}

#[test]
fn a_restore_runs_once_whatever_becomes_of_its_reply() {
    for replace in [false, true] {
        let lab = prepared();
        let archive = &archives(&lab)[0];
        runs_once(&lab, "/qemu", "qmrestore", |index| {
            if replace {
                format!("- vm_restore: {{archive: '{archive}', replace: true}}")
            } else {
                format!(
                    "- vm_restore: {{archive: '{archive}', vmid: 15{index}, name: copy{index}}}"
                )
            }
        });
        assert!(lab.sim.state().strays().is_empty());
    }
}

#[test]
fn a_backup_that_failed_unseen_is_reported_and_not_repeated() {
    let lab = prepared();
    lab.inject("drop,method=POST,path=/vzdump$")
        .inject("task-fails=disk full,path=/vzdump$");
    lab.apply("- vm_backup: {storage: local}")
        .exits(2)
        .says("job errors");
    assert_eq!((lab.sent("POST", "/vzdump"), archives(&lab).len()), (2, 1));
}
