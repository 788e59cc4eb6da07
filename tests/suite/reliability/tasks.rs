//! PVE's tasks, locks and failures (field cases A1, A2, D and E1 to E3).

use pvbook_sim::Options;

use crate::fleet::identity::CLONE;
use crate::fleet::lab::{GIB, Lab, with_web1};
use crate::support::eventually;

const RESIZE: &str = "- disk_resize: {disk: scsi0, size: 40G}";

fn size(lab: &Lab) -> u64 {
    lab.sim.state().disk(101, "scsi0").unwrap().size / GIB
}

#[test]
fn a1_three_full_clones_with_snippets_come_up_through_599s() {
    let lab = Lab::new("pve_version: '7.4'").hosts("'vm[1:3]': {pve_node: pve1}");
    lab.inject("599,path=/tasks,nth=2,times=4")
        .inject("599,method=PUT,times=2");
    lab.apply(
        "
        - snippet_upload: {storage: local, filename: user.yml, content: \"#cloud-config\\nhostname: x\\n\"}
        - snippet_upload: {storage: local, filename: net.yml, content: \"version: 2\\n\"}
        - vm_clone:
            template: debian-12
            full: true
            cicustom: user=local:snippets/user.yml,network=local:snippets/net.yml
        - vm_power: {state: started}
        ",
    )
    .success();
    assert!(
        lab.sim
            .requests()
            .iter()
            .any(|request| request.status == Some(599))
    );
    assert_eq!((lab.vmids().len(), lab.sent("POST", "/clone")), (3, 3));
    assert!(
        lab.vmids()
            .iter()
            .all(|vmid| lab.guest(*vmid).received().unwrap().network_data == "version: 2\n")
    );
}

#[test]
fn a2_a_vm_that_another_tool_left_half_made_is_finished() {
    let disks: String = (0..6).map(|n| format!("scsi{n}: 'ceph:3', ")).collect();
    let lab = Lab::new(&format!(
        "guests: [{{vmid: 2005, name: db, config: {{{disks}}}}}]"
    ))
    .hosts("db: {pve_vmid: 2005}");
    lab.apply(&format!("{CLONE}\n- vm_power: {{state: started}}"))
        .success();
    let guest = lab.guest(2005);
    assert!(guest.running && guest.config.has("scsi5") && guest.config.get("cores") == Some("2"));
    assert_eq!((lab.vmids(), lab.sent("POST", "/clone")), (vec![2005], 0));
}

#[test]
fn d1_a_task_with_warnings_succeeds_and_shows_them() {
    Lab::new("")
        .inject("task-warns=volume is busy,path=/clone")
        .apply(CLONE)
        .success()
        .says("volume is busy");
}

#[test]
fn d2_a_failed_task_shows_its_node_upid_and_log_at_once() {
    let lab = Lab::new("");
    let ran = lab
        .inject("task-fails=out of space,path=/clone")
        .apply(CLONE)
        .exits(2);
    ran.says("on pve1")
        .says(&lab.sim.state().tasks[0].upid)
        .says("| TASK ERROR: clone failed: out of space");
    assert_eq!(lab.sent("POST", "/clone"), 1);
}

#[test]
fn d3_a_rerun_waits_for_the_long_clone_of_a_killed_run() {
    for hosts in ["web1: {pve_vmid: 100}", "web1: {}"] {
        let lab = Lab::new("durations: {copy_per_gib: 120}").hosts(hosts);
        let run = lab
            .play("- vm_clone: {template: debian-12, full: true, cores: 2}")
            .command("run", "")
            .spawn();
        eventually("the clone to begin", || !lab.vmids().is_empty());
        run.kill();
        lab.run().success();
        assert_eq!(
            (
                lab.vmids(),
                lab.sent("POST", "/clone"),
                lab.value(100, "cores").as_str()
            ),
            (vec![100], 1, "2")
        );
    }
}

#[test]
fn a_lock_that_a_dead_clone_left_is_a_failure_with_commands_that_work() {
    for hosts in ["web1: {pve_vmid: 100}", "web1: {}"] {
        let lab = Lab::new("").hosts(hosts);
        lab.inject("task-killed,path=/clone")
            .apply(CLONE)
            .exits(2)
            .says("qm unlock 100");
        assert_eq!(lab.follow_advice(&lab.refuses(CLONE)), 1);
        lab.run().success();
        assert!(lab.vmids() == [100] && lab.sim.state().strays().is_empty());
    }
}

#[test]
fn without_sys_audit_a_locked_clone_is_waited_for_and_then_said_to_be_unknown() {
    let login = "login: ci@pve!t\nusers: {ci@pve: {tokens: {t: {privsep: false}}}}\nacl: [{path: /, to: ci@pve, role: PVEVMAdmin}]\n";
    let lab = Lab::new(&format!("{login}{}", with_web1("lock: clone", "")));
    lab.without_writes(|| lab.play(CLONE).run_with("-e pve_lock_timeout=1"))
        .exits(2)
        .says("cannot tell");
}

#[test]
fn d4_a_resize_whose_task_fails_is_reported() {
    let lab = Lab::new(&with_web1("", ""));
    lab.inject("task-fails=pool is full,path=/resize")
        .apply(RESIZE)
        .exits(2)
        .says("pool is full");
    lab.run().success();
    assert_eq!(size(&lab), 40);
}

#[test]
fn d4_a_resize_that_times_out_ends_at_exactly_the_size_asked() {
    for fault in [
        "task-fails=got timeout",
        "task-fails-after",
        "596",
        "596-late",
    ] {
        let lab = Lab::new(&with_web1("", ""));
        assert_eq!(
            lab.inject(&format!("{fault},path=/resize"))
                .apply(RESIZE)
                .success()
                .changed(),
            1
        );
        lab.sim.wait_idle();
        assert_eq!(size(&lab), 40, "{fault}");
        lab.settled();
    }
}

#[test]
fn d4_a_volume_that_grew_without_its_config_is_recorded() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply(RESIZE).success();
    lab.sim
        .edit_config(
            101,
            "scsi0",
            Some(&lab.value(101, "scsi0").replace("40G", "32G")),
        )
        .unwrap();
    lab.run().success();
    assert!(size(&lab) == 40 && lab.value(101, "scsi0").ends_with("size=40G"));
    lab.settled();
}

#[test]
fn d5_shrinking_fails_clearly_also_in_the_plan_of_a_vm_that_does_not_exist() {
    let lab = Lab::new(&with_web1("", ""));
    lab.refuses("- disk_resize: {disk: scsi0, size: 20G}")
        .says("cannot shrink scsi0 of VM 101 (web1) from 32G to 20G");
    lab.plan("").exits(2).says("cannot shrink");
    let lab = lab.hosts("new: {}");
    lab.play(&format!(
        "{CLONE}\n- disk_resize: {{disk: scsi0, size: 2G}}"
    ))
    .plan("")
    .exits(2)
    .says("from 3G to 2G");
}

#[test]
fn d6_a_held_lock_is_waited_out_and_named() {
    let lab = Lab::new(&with_web1("", ""));
    lab.sim.hold_vm_lock(101, 1e6).unwrap();
    let run = lab
        .play("- vm_config: {cores: 2}")
        .command("run", "")
        .spawn();
    eventually("a third try", || lab.sent("PUT", "/config") > 2);
    lab.sim.release_locks();
    run.wait().success();
    assert_eq!(lab.value(101, "cores"), "2");

    lab.sim.hold_config_lock(101, "backup", 1e6).unwrap();
    lab.settled();
    lab.play(RESIZE)
        .run_with("-e pve_lock_timeout=1")
        .exits(2)
        .says("waiting for the `backup` lock on VM 101");
    let mut run = lab.command("run", "").spawn();
    run.wait_for("the `backup` lock on VM 101");
    lab.sim.release_locks();
    run.wait().success();
    assert_eq!(size(&lab), 40);
}

#[test]
fn d7_clones_to_a_slow_locked_storage_all_succeed_and_hold_up_no_other() {
    let lab = Lab::new("storages: [{name: ceph, type: rbd}, {name: slow, type: nfs, slowness: 3}]");
    let lab = lab.hosts("'vm[01:12]': {store: slow}, other: {store: ceph}");
    let ids = "pve_vmid: '{{ 100 + groups.fleet.index(inventory_hostname) }}'";
    lab.project.write("inventory/group_vars/all.yml", ids);
    lab.sim.hold_storage_lock("pve1", "slow", 1e6).unwrap();
    let mut run = lab
        .play("- vm_clone: {template: debian-12, storage: '{{ store }}'}")
        .command("run", "")
        .json()
        .spawn();
    run.wait_for("\"host\":\"other\"");
    eventually("a lock timeout", || {
        lab.sim
            .state()
            .tasks
            .iter()
            .any(|task| format!("{:?}", task.exit_status).contains("lock request timeout"))
    });
    lab.sim.release_locks();
    run.wait().success();
    assert!(lab.vmids().len() == 13 && lab.sim.state().strays().is_empty());
}

#[test]
fn d10_a_stale_cloud_init_volume_is_named_with_a_fix_that_works() {
    let lab = Lab::new("volumes: [{volid: 'ceph:vm-101-cloudinit'}]");
    let ran = lab
        .apply(CLONE)
        .exits(2)
        .says("pvesm free ceph:vm-101-cloudinit");
    assert_eq!(
        (lab.sent("POST", "/clone"), lab.follow_advice(&ran)),
        (1, 1)
    );
    lab.run().success();
}

#[test]
fn d11_a_running_ha_guest_is_destroyed_once_it_has_really_stopped() {
    let lab = Lab::start(Options {
        time_scale: 0.05,
        ..Lab::options(&with_web1("", "running: true, ha: started"))
    });
    let rule = [
        ("rule", "home"),
        ("type", "node-affinity"),
        ("resources", "vm:101"),
        ("nodes", "pve1"),
    ];
    lab.sim.api("POST", "/cluster/ha/rules", &rule).unwrap();
    let ha_entries = || {
        ["resources", "rules"].map(|list| {
            lab.sim
                .api("GET", &format!("/cluster/ha/{list}"), &[])
                .unwrap()
                .as_array()
                .unwrap()
                .len()
        })
    };
    assert_eq!(ha_entries(), [1, 1]);
    lab.apply("- vm_destroy: {stop: true}").success();
    assert_eq!(ha_entries(), [0, 0]);
    let deletes: Vec<_> = lab
        .sim
        .writes()
        .into_iter()
        .filter(|request| request.method == "DELETE")
        .collect();
    assert_eq!(
        deletes
            .iter()
            .map(|request| (request.status, request.param("purge")))
            .collect::<Vec<_>>(),
        [(Some(200), Some("1"))]
    );
    assert!(lab.vmids().is_empty());
    lab.settled();
}

#[test]
fn an_ha_guest_is_started_and_stopped_by_its_real_state() {
    let lab = Lab::start(Options {
        time_scale: 0.03,
        ..Lab::options(&with_web1("", "ha: stopped"))
    });
    for (state, running) in [("started", true), ("stopped", false)] {
        lab.apply(&format!("- vm_power: {{state: {state}}}"))
            .success();
        assert_eq!(lab.guest(101).running, running);
    }
    // HA ignores the VM for its shutdown, as it would cut the power of a slow one, and then has it back.
    let writes = lab.sim.writes();
    let sent: Vec<_> = writes
        .iter()
        .filter_map(|write| write.path.rsplit('/').next())
        .collect();
    assert_eq!(sent, ["start", "vm:101", "shutdown", "vm:101"]);
    assert_eq!(lab.guest(101).ha, Some(pvbook_sim::HaState::Stopped));
}

#[test]
fn an_id_is_not_reused_after_a_destroy_that_got_no_answer() {
    let lab = Lab::new(&with_web1("", ""));
    lab.inject("596-unsent,method=DELETE")
        .apply(&format!("- vm_destroy:\n{CLONE}"))
        .exits(2)
        .says("may still take effect");
    assert!(lab.vmids().is_empty());
    lab.apply(CLONE).success();
}

#[test]
fn a_change_whose_reply_was_lost_is_still_a_change() {
    let lab = Lab::new(&with_web1("", ""));
    assert_eq!(
        lab.inject("597,method=PUT")
            .apply("- vm_config: {cores: 2}")
            .success()
            .changed(),
        1
    );
    assert_eq!(lab.sent("PUT", "/config"), 1);
}

#[test]
fn a_reboot_that_got_no_answer_is_not_repeated() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.inject("596-unsent,path=/reboot")
        .play("- vm_power: {state: rebooted}");
    lab.run_with("-e pve_retry_timeout=2")
        .exits(2)
        .says("outcome unknown");
    lab.inject("597,path=/reboot").run().success();
    assert_eq!(
        (lab.sent("POST", "/reboot"), lab.guest(101).boots.len()),
        (2, 2)
    );
}

#[test]
fn e1_slow_replies_and_a_flaky_listing_pass_and_fifty_snippets_share_their_reads() {
    let lab = Lab::new("");
    lab.inject("596,path=/storage,rate=0.4")
        .inject("slow=12,times=always");
    lab.apply("- snippet_upload: {storage: local, filename: 's{{ item }}', content: x}\n  loop: '{{ range(50) | list }}'").success();
    assert!(
        lab.sim
            .file_path("pve1", "local:snippets/s49")
            .unwrap()
            .exists()
    );
    assert!(lab.sim.request_count() < 20, "{}", lab.sim.request_count());
}

#[test]
fn e2_a_permanent_500_fails_on_the_first_try_and_an_endless_596_at_the_deadline() {
    let lab = Lab::new(&with_web1("", ""));
    lab.inject("500=no way,method=PUT,times=always")
        .apply("- vm_config: {cores: 2}")
        .exits(2)
        .says("no way");
    assert_eq!(lab.sent("PUT", "/config"), 1);
    for rule in ["596-unsent,method=PUT,times=always", "596,times=always"] {
        lab.sim.clear_faults();
        lab.inject(rule)
            .run_with("-e pve_retry_timeout=1")
            .exits(2)
            .says("gave up after")
            .says("596");
    }
}

#[test]
fn a_task_on_a_node_that_died_is_not_polled_for_ever() {
    let cluster =
        "templates: [{vmid: 9000, node: pve2, name: debian-12, config: {scsi0: 'ceph:3'}}]";
    let lab = Lab::new(&format!("{cluster}\ndurations: {{copy_per_gib: 1000000}}"));
    lab.play("- vm_clone: {template: debian-12, full: true}");
    let run = lab.command("run", "-e pve_retry_timeout=2").spawn();
    eventually("the clone to begin", || lab.vmids() == [101]);
    lab.sim.node_down("pve2").unwrap();
    run.wait().exits(4).says("pve2 is offline");
}

#[test]
fn a_task_that_cannot_be_polled_is_judged_by_what_it_did() {
    let lab = Lab::new(&with_web1("", ""));
    lab.inject("596,path=/tasks/,times=always").play(RESIZE);
    assert_eq!(
        lab.run_with("-e pve_retry_timeout=1").success().changed(),
        1
    );
    assert_eq!((size(&lab), lab.sent("PUT", "/resize")), (40, 1));
}

#[test]
fn e3_an_expired_ticket_is_renewed_and_a_wrong_password_is_not_retried() {
    let lab = Lab::new("").numbered(3);
    let login = |password: &str| format!("{{pve_user: root@pam, pve_password: '{password}'}}");
    lab.project
        .write("inventory/group_vars/all.yml", &login("not-the-password"));
    lab.apply(CLONE).exits(2).says("401");
    assert_eq!(lab.sim.request_count(), 1);
    lab.project.write(
        "inventory/group_vars/all.yml",
        &login(&lab.sim.password("root@pam").unwrap()),
    );
    let control = (**lab.sim).clone();
    lab.sim.hook(18, pvbook_sim::When::Before, move || {
        control.expire_tickets()
    });
    lab.run().success();
    assert_eq!(
        (lab.vmids().len(), lab.sent("POST", "/access/ticket")),
        (3, 3)
    );
}

#[test]
fn a_lost_quorum_is_waited_out() {
    let lab = Lab::new("");
    lab.sim.set_quorum(false);
    let run = lab.play(CLONE).command("run", "").spawn();
    eventually("a second try", || lab.sent("POST", "/clone") > 1);
    lab.sim.set_quorum(true);
    run.wait().success();
    assert_eq!(lab.vmids(), [101]);

    lab.sim.set_quorum(false);
    let mut run = lab
        .play("- vm_config: {cores: 3}")
        .command("run", "")
        .spawn();
    run.wait_for("waiting for another try");
    lab.sim.set_quorum(true);
    run.wait().success();
    assert_eq!(lab.value(101, "cores"), "3");
}

#[test]
fn time_in_a_queue_does_not_count_against_the_retry_deadline() {
    let lab = Lab::new("durations: {copy_per_gib: 100}").numbered(2);
    lab.inject("595,path=/clone,nth=1")
        .inject("595,path=/clone,nth=3,times=2");
    lab.play("- vm_clone: {template: debian-12, full: true}")
        .run_with("-e pve_retry_timeout=1 -e pve_node_limit=1")
        .success();
    assert_eq!(lab.vmids(), [101, 102]);
}

#[test]
fn destroys_on_a_slow_storage_do_not_time_each_other_out_and_leave_disks() {
    let guest = |n| format!("{{vmid: 10{n}, name: vm{n}, config: {{scsi0: 'ceph:1'}}}}");
    let slow = "storages: [{name: ceph, type: rbd, slowness: 30}]";
    let lab = Lab::new(&format!("{slow}\nguests: [{}, {}]", guest(1), guest(2))).numbered(2);
    lab.apply("- vm_destroy:").success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
}
