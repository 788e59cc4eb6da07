//! Replication jobs.

use super::{as_planned, converge, has, lacks};
use crate::fleet::lab::Lab;

pub(super) const CLUSTER: &str = "
storages:
  - {name: local, type: dir, content: [iso, snippets]}
  - {name: local-lvm, type: lvmthin}
  - {name: ceph, type: rbd}
  - {name: tank, type: zfspool, nodes: [pve1, pve2]}
guests:
  - {vmid: 101, name: web1, config: {scsi0: 'tank:1', scsi1: 'ceph:1', scsi2: 'local-lvm:1,replicate=0'}}
  - {vmid: 102, name: thin, config: {scsi0: 'tank:1', scsi1: 'local-lvm:1'}}
  - {vmid: 103, name: shared, config: {scsi0: 'ceph:1'}}
  - {vmid: 200, type: lxc, name: proxy, replicated_to: [pve2], config: {rootfs: 'tank:1'}}
";

fn lab() -> Lab {
    Lab::new(CLUSTER).hosts("web1: {}")
}

#[test]
fn a_job_is_made_changed_removed_and_made_again_in_one_play() {
    let lab = lab();
    let tasks = "
        - replication_job: {target: pve2, rate: 50, enabled: false}
        - replication_job: {schedule: '*/15', rate: 50}
        - replication_job: {enabled: true, rate: ''}
        - replication_job: {state: absent}
        - replication_job: {state: absent}
        - replication_job: {target: pve2, schedule: '*/5', comment: Für Köln}
        - replication_job: {name: proxy, rate: 10}
    ";
    assert_eq!(
        as_planned(&lab, tasks),
        [true, false, true, true, false, true, true]
    );
    has(
        &lab,
        &[
            (
                "replication/101-0",
                "comment=Für Köln schedule=*/5 source=pve1 target=pve2 type=local",
            ),
            (
                "replication/200-0",
                "rate=10 source=pve1 target=pve2 type=local",
            ),
        ],
    );
}

#[test]
fn the_replica_is_deleted_only_on_request() {
    let lab = lab();
    for (more, keeps) in [("", true), ("delete_replica: true", false)] {
        lab.apply("- replication_job: {target: pve2}").success();
        lab.play(&format!("- replication_job: {{state: absent, {more}}}"));
        assert_eq!(lab.plan("").contains("the replica of"), !keeps);
        let (ran, requests) = lab.recording(|| lab.run());
        ran.success();
        let removal = requests.iter().find(|request| request.method == "DELETE");
        assert_eq!(
            removal.unwrap().params.iter().any(|(key, _)| key == "keep"),
            keeps
        );
        lacks(&lab, &["replication/101"]);
    }
}

#[test]
fn a_job_that_a_migration_has_turned_round_is_left_so() {
    let lab = Lab::new(CLUSTER).hosts("proxy: {}");
    let tasks = "
        - ct_migrate: {target: pve2}
        - replication_job: {target: pve2, rate: 20}
    ";
    converge(&lab, tasks);
    lab.settled().says("replicates to pve1");
    has(
        &lab,
        &[(
            "replication/200-0",
            "rate=20 source=pve2 target=pve1 type=local",
        )],
    );
}

#[test]
fn what_cannot_work_stops_the_play_before_its_first_write() {
    let lab = lab();
    for (arguments, message) in [
        ("rate: 5", "takes `target`"),
        ("target: pve1", "cannot be replicated there"),
        ("target: pve3", "tank"),
        ("name: thin, target: pve2", "local-lvm is not ZFS"),
        ("name: shared, target: pve2", "no local disk"),
        ("name: proxy, target: pve3", "cannot become `pve3`"),
        (
            "name: proxy, target: pve2, number: 1",
            "`number: 0` means that job",
        ),
        (
            "name: proxy, target: pve3, state: absent",
            "replicates to pve2, not to pve3",
        ),
    ] {
        lab.refuses(&format!(
            "- pve_pool: {{name: first}}\n- replication_job: {{{arguments}}}"
        ))
        .says(message);
    }
}
