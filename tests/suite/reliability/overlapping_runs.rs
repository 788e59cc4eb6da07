//! Two runs that make the same guest at once, under different ids.

use std::sync::mpsc;
use std::time::Duration;

use pvbook_sim::{Request, When};

use crate::fleet::lab::{Lab, with_web1};
use crate::lifecycle::backups::archives;
use crate::support::{Ran, Running, eventually};

const PATIENCE: Duration = Duration::from_secs(60);
const CLONE: &str = "- vm_clone: {template: debian-12, cores: 2}";

fn makes_guest(request: &Request) -> bool {
    request.method == "POST"
        && ["/clone", "/qemu", "/lxc"]
            .iter()
            .any(|end| request.path.ends_with(end))
}

fn holders_of(lab: &Lab, name: &str) -> Vec<u32> {
    let guests = lab.sim.state().guests;
    guests
        .values()
        .filter(|guest| guest.name().is_some_and(|own| own.starts_with(name)))
        .map(|guest| guest.vmid)
        .collect()
}

/// Starts the play for the host `new`, which has these variables.
fn start(lab: &Lab, inventory: &str, variables: &str) -> Running {
    let host = format!("new: {{pve_node: pve1, pve_retry_timeout: 18, {variables}}}");
    // Automatic ids differ when only one inventory has given the lowest to another host.
    let spare = if inventory == "a" {
        "spare: {hosts: {db: {pve_vmid: 100}}}"
    } else {
        ""
    };
    lab.project.write(
        &format!("{inventory}.yml"),
        &format!("fleet: {{hosts: {{{host}}}}}\n{spare}\n"),
    );
    lab.project
        .pvbook(&format!("run site.yml -i {inventory}.yml"))
        .json()
        .spawn()
}

/// Holds the next request that `fits`, until the result is dropped. Call it before the run is started.
pub fn hold(
    lab: &Lab,
    when: When,
    fits: fn(&Request) -> bool,
) -> (mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrived, arrival), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let gate = std::sync::Arc::new(std::sync::Mutex::new(Some((arrived, released))));
    let so_far = lab.sim.request_count();
    for nth in 1..400 {
        let number = so_far + nth;
        let (gate, sim) = (gate.clone(), (**lab.sim).clone());
        lab.sim.hook(nth, when, move || {
            let is_it = sim
                .requests()
                .iter()
                .any(|request| request.number == number && fits(request));
            let taken = if is_it {
                gate.lock().unwrap().take()
            } else {
                None
            };
            if let Some((arrived, released)) = taken {
                let _ = (arrived.send(()), released.recv());
            }
        });
    }
    (arrival, release)
}

/// The run `a` has decided to make the guest when `b` makes it too, and finishes. Returns `a`, about to go on.
fn overtaken(lab: &Lab, a: &str, b: &str) -> (Running, mpsc::Sender<()>) {
    let (arrival, release) = hold(lab, When::Before, makes_guest);
    let mut late = start(lab, "a", a);
    eventually("the first request to make a guest", || {
        arrival.try_recv().is_ok() || late.has_ended()
    });
    start(lab, "b", b).wait().success();
    (late, release)
}

fn race(lab: &Lab, a: &str, b: &str) -> Ran {
    let (late, release) = overtaken(lab, a, b);
    let winner = holders_of(lab, "new");
    drop(release);
    let ran = late.wait();
    assert_eq!(
        (holders_of(lab, "new"), winner.len()),
        (winner.clone(), 1),
        "{ran}"
    );
    assert!(
        lab.sim.state().strays().is_empty()
            && !lab.value(winner[0], "description").contains("claim")
    );
    assert_eq!(
        lab.sim
            .writes()
            .iter()
            .filter(|request| request.method == "DELETE")
            .count(),
        1,
        "{ran}"
    );
    ran
}

/// Each task makes the guest `new`, at `pve_vmid` if the host has one.
fn every_maker_keeps_one(cluster: &str, tasks: impl Fn(&Lab) -> String) {
    let lab = Lab::new(cluster);
    race(lab.play(&tasks(&lab)), "", "")
        .success()
        .says("two runs made");
    let lab = Lab::new(cluster);
    race(lab.play(&tasks(&lab)), "pve_vmid: 150", "pve_vmid: 160")
        .exits(2)
        .says("already exists as");
}

#[test]
fn overlapping_clones_leave_one_vm() {
    every_maker_keeps_one("", |_| CLONE.into());
}

#[test]
fn overlapping_creations_leave_one_vm_although_it_is_protected() {
    every_maker_keeps_one("", |_| {
        "- vm_create: {scsi0: 'ceph:1', protection: true}".into()
    });
}

#[test]
fn overlapping_restores_leave_one_vm() {
    every_maker_keeps_one(&with_web1("scsi0: 'ceph:1'", ""), |lab| {
        lab.apply("- vm_backup: {storage: local}").success();
        format!("- vm_restore: {{archive: '{}'}}", archives(lab)[0])
    });
}

#[test]
fn overlapping_runs_of_proxmox_kvm_leave_one_vm() {
    every_maker_keeps_one("", |_| {
        "- proxmox_kvm: {name: new, node: pve1, vmid: '{{ pve_vmid | default(omit) }}'}".into()
    });
}

#[test]
fn overlapping_container_creations_leave_one() {
    let cluster = "files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]";
    let image = "ostemplate: 'local:vztmpl/debian.tar.zst', storage: local-lvm";
    every_maker_keeps_one(cluster, |_| format!("- ct_create: {{{image}}}"));
    every_maker_keeps_one(cluster, |_| {
        format!(
            "- proxmox: {{hostname: new, node: pve1, vmid: '{{{{ pve_vmid | default(omit) }}}}', {image}}}"
        )
    });
}

#[test]
fn overlapping_builds_leave_one_template() {
    every_maker_keeps_one("pve_version: 8.4", |_| {
        "- vm_template:
            name: new
            vmid: '{{ pve_vmid | default(omit) }}'
            url: https://images.example.com/noble.img
            checksum: sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
            storage: ceph"
            .into()
    });
}

#[test]
fn runs_that_see_each_other_keep_the_lower_id() {
    let lab = Lab::new("");
    lab.play(CLONE);
    let (arrival, release) = hold(&lab, When::Before, makes_guest);
    let lower = start(&lab, "b", "");
    arrival.recv_timeout(PATIENCE).unwrap();
    let (confirming, confirm) = hold(&lab, When::Before, |request| request.method == "PUT");
    let higher = start(&lab, "a", "");
    confirming.recv_timeout(PATIENCE).unwrap();
    drop(release);
    // The run of the higher id has stalled, so the other takes its guest for abandoned.
    lower.wait().success();
    drop(confirm);
    higher.wait().success();
    assert_eq!(
        (holders_of(&lab, "new"), lab.value(100, "cores")),
        (vec![100], "2".into())
    );
}

#[test]
fn a_rerun_finishes_taking_back_a_duplicate() {
    let moments = [None, Some(When::Before), Some(When::After)];
    for (a, b, exit) in [("", "", 0), ("pve_vmid: 150", "pve_vmid: 160", 2)] {
        for moment in moments {
            let lab = Lab::new("");
            let (late, release) = overtaken(lab.play(CLONE), a, b);
            let winner = holders_of(&lab, "new");
            // It is killed around the write that marks the duplicate, or else before it has looked at all.
            if let Some(when) = moment {
                let (arrival, _release) = hold(&lab, when, |request| request.method == "PUT");
                drop(release);
                arrival.recv_timeout(PATIENCE).unwrap();
                late.kill();
            } else {
                late.kill();
                drop(release);
                eventually("the duplicate", || holders_of(&lab, "new").len() == 2);
            }
            lab.sim.wait_idle();
            assert_eq!(holders_of(&lab, "new").len(), 2);
            start(&lab, "a", a).wait().exits(exit);
            assert_eq!(holders_of(&lab, "new"), winner);
            assert!(lab.sim.state().strays().is_empty());
        }
    }
}

#[test]
fn a_duplicate_that_has_been_started_is_not_destroyed() {
    let lab = with_abandoned_duplicate();
    for verb in ["start", "stop"] {
        lab.sim
            .api("POST", &format!("/nodes/pve1/qemu/150/status/{verb}"), &[])
            .unwrap();
    }
    lab.without_writes(|| start(&lab, "a", "pve_vmid: 150").wait())
        .exits(2)
        .says("has been started");
}

/// A cluster on which a killed run has left the duplicate 150 of VM 160.
fn with_abandoned_duplicate() -> Lab {
    let lab = Lab::new("");
    let (late, release) = overtaken(lab.play(CLONE), "pve_vmid: 150", "pve_vmid: 160");
    late.kill();
    drop(release);
    eventually("the duplicate", || holders_of(&lab, "new").len() == 2);
    lab.sim.wait_idle();
    lab
}

fn by_hand(lab: &Lab, method: &str, path: &str, params: &[(&str, &str)]) {
    lab.sim.api(method, path, params).unwrap();
    lab.sim.wait_idle();
}

/// Neither the duplicate's own rerun nor a run that goes by the name writes anything.
fn keeps_duplicate(lab: &Lab, why: &str) {
    for variables in ["pve_vmid: 150", ""] {
        lab.without_writes(|| start(lab, "a", variables).wait())
            .exits(2)
            .says(why);
    }
}

#[test]
fn a_duplicate_that_ran_on_another_node_is_not_destroyed() {
    let lab = with_abandoned_duplicate();
    for verb in ["start", "stop"] {
        by_hand(
            &lab,
            "POST",
            &format!("/nodes/pve1/qemu/150/status/{verb}"),
            &[],
        );
    }
    by_hand(
        &lab,
        "POST",
        "/nodes/pve1/qemu/150/migrate",
        &[("target", "pve2")],
    );
    keeps_duplicate(&lab, "so it is not removed");
}

#[test]
fn a_duplicate_is_kept_while_a_node_cannot_tell_its_history() {
    let lab = with_abandoned_duplicate();
    lab.sim.node_down("pve3").unwrap();
    lab.without_writes(|| start(&lab, "a", "pve_vmid: 150").wait())
        .says("pve3 is offline");
}

#[test]
fn a_duplicate_that_someone_has_worked_on_is_not_destroyed() {
    let cases = [
        (
            "PUT",
            "config",
            ("scsi1", "ceph:1"),
            "has been given a disk",
        ),
        ("PUT", "config", ("protection", "1"), "has been protected"),
        ("POST", "snapshot", ("snapname", "mine"), "has a snapshot"),
    ];
    for (method, path, param, why) in cases {
        let lab = with_abandoned_duplicate();
        by_hand(
            &lab,
            method,
            &format!("/nodes/pve1/qemu/150/{path}"),
            &[param],
        );
        keeps_duplicate(&lab, why);
    }
}

#[test]
fn an_old_claim_as_a_rollback_brings_it_back_destroys_nothing() {
    let lab = with_abandoned_duplicate();
    let marker = "[//]: # (pvbook v1 vmid=150 made claim=pending:1700000000:1:0)";
    by_hand(
        &lab,
        "PUT",
        "/nodes/pve1/qemu/150/config",
        &[("description", marker)],
    );
    keeps_duplicate(&lab, "over an hour ago");
    start(&lab, "a", "pve_vmid: 150, pve_duplicate_names: true")
        .wait()
        .success();
    assert_eq!(holders_of(&lab, "new"), [150, 160]);
}

#[test]
fn a_duplicate_that_was_restored_by_hand_is_not_destroyed() {
    let lab = with_abandoned_duplicate();
    by_hand(
        &lab,
        "POST",
        "/nodes/pve1/vzdump",
        &[("vmid", "150"), ("storage", "local")],
    );
    by_hand(&lab, "DELETE", "/nodes/pve1/qemu/150", &[]);
    by_hand(
        &lab,
        "POST",
        "/nodes/pve1/qemu",
        &[("vmid", "150"), ("archive", &archives(&lab)[0])],
    );
    keeps_duplicate(&lab, "qmrestore task");
}

#[test]
fn a_duplicate_stays_once_the_guest_that_it_gave_way_to_is_gone() {
    let lab = with_abandoned_duplicate();
    let marker = lab.value(150, "description").replace("pending", "lost");
    by_hand(
        &lab,
        "PUT",
        "/nodes/pve1/qemu/150/config",
        &[("description", &marker)],
    );
    by_hand(&lab, "DELETE", "/nodes/pve1/qemu/160", &[]);
    let (_, requests) = lab.recording(|| start(&lab, "a", "pve_vmid: 150").wait().success());
    assert!(requests.iter().all(|request| request.method != "DELETE"));
    assert!(!lab.value(150, "description").contains("claim"));
}

#[test]
fn a_name_is_given_to_a_second_id_only_on_request() {
    let lab = Lab::new("");
    start(lab.play(CLONE), "a", "pve_vmid: 150")
        .wait()
        .success();
    lab.without_writes(|| start(&lab, "b", "pve_vmid: 160").wait())
        .says("already exists as VM 150");
    start(&lab, "b", "pve_vmid: 160, pve_duplicate_names: true")
        .wait()
        .success();
    assert_eq!(holders_of(&lab, "new"), [150, 160]);
}
