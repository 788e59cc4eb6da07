//! Which VM a task means, where it is, and whose it is (field cases B, D8 and D9).

use pvbook_sim::{GuestSpec, Options, When};

use super::lab::{GIB, Lab, with_web1};
use crate::support::eventually;

pub const CLONE: &str = "- {name: clone, vm_clone: {template: debian-12, cores: 2}}";

fn stranger(vmid: u32, node: &str) -> GuestSpec {
    GuestSpec {
        vmid,
        name: Some("stranger".into()),
        node: Some(node.into()),
        ..GuestSpec::default()
    }
}

#[test]
fn b1_a_vm_that_ha_moved_is_found_and_left_where_it_is() {
    let lab = Lab::new("");
    lab.apply(CLONE).success();
    lab.sim.move_guest(101, "pve3").unwrap();
    assert_eq!(lab.settled().task("web1", "clone").result["node"], "pve3");
    lab.apply("- vm_clone: {template: debian-12, cores: 3}")
        .success();
    assert_eq!(
        (
            lab.guest(101).node.as_str(),
            lab.value(101, "cores").as_str()
        ),
        ("pve3", "3")
    );
    assert_eq!(lab.sent("POST", "/clone"), 1);
}

#[test]
fn b2_an_update_waits_for_a_migration_and_follows_it() {
    let lab = Lab::new(&with_web1("", ""));
    lab.sim.hold_config_lock(101, "migrate", 1e6).unwrap();
    let run = lab
        .play("- vm_clone: {template: debian-12, cores: 2}")
        .command("run", "")
        .spawn();
    eventually("several looks", || lab.sent("GET", "/101/pending") > 3);
    assert!(lab.sim.writes().is_empty());
    lab.sim.move_guest(101, "pve2").unwrap();
    lab.sim.release_locks();
    run.wait().success();
    assert_eq!(
        (
            lab.guest(101).node.as_str(),
            lab.value(101, "cores").as_str()
        ),
        ("pve2", "2")
    );
}

#[test]
fn b3_a_clone_reaches_another_nodes_local_storage_even_if_killed_on_the_way() {
    let lab = Lab::new("").hosts("web1: {pve_vmid: 101, pve_node: pve2}");
    lab.inject("595,path=/migrate,times=always");
    let run = lab
        .play("- vm_clone: {template: debian-12, storage: local-lvm, cores: 2}")
        .command("run", "")
        .spawn();
    eventually("the move", || lab.sent("POST", "/migrate") > 0);
    run.kill();
    assert_eq!(lab.guest(101).node, "pve1");
    lab.sim.clear_faults();
    lab.run().success();
    let state = lab.sim.state();
    let disk = state.disk(101, "scsi0").unwrap();
    assert_eq!(
        (
            disk.node.as_deref(),
            disk.volid.starts_with("local-lvm:"),
            disk.size
        ),
        (Some("pve2"), true, 3 * GIB)
    );
    assert!(state.strays().is_empty());
    lab.settled();
    // Once placed, it is never moved back.
    lab.sim.move_guest(101, "pve3").unwrap();
    lab.settled();
}

#[test]
fn a_clone_reaches_a_storage_that_only_its_own_node_has() {
    let storages = "storages: [{name: ceph, type: rbd}, {name: local-lvm, type: lvmthin}, {name: fast, type: lvm, nodes: [pve2]}, {name: tank, type: zfspool, nodes: [pve2]}]";
    let lab = Lab::new(storages).hosts("web1: {pve_vmid: 101, pve_node: pve2}");
    lab.refuses("- vm_clone: {template: debian-12, storage: tank}")
        .says("keep a copy of the template on pve2");
    lab.apply("- vm_clone: {template: debian-12, storage: fast}")
        .success();
    let state = lab.sim.state();
    assert!(
        state.disk(101, "scsi0").unwrap().volid.starts_with("fast:") && state.strays().is_empty()
    );
    lab.settled();
}

#[test]
fn b4_the_target_nodes_own_template_is_used() {
    let template = |n| {
        format!("{{vmid: 900{n}, node: pve{n}, name: debian-12, config: {{scsi0: 'local-lvm:3'}}}}")
    };
    let lab = Lab::new(&format!(
        "templates: [{}, {}, {}]",
        template(1),
        template(2),
        template(3)
    ))
    .numbered(3);
    lab.apply(CLONE).success();
    for n in 1..=3 {
        assert_eq!(
            lab.sent("POST", &format!("/nodes/pve{n}/qemu/900{n}/clone")),
            1
        );
    }
    assert_eq!(lab.sent("POST", "/migrate"), 0);
    lab.hosts("web9: {pve_vmid: 109}")
        .refuses(CLONE)
        .says("several templates")
        .says("9002 on pve2");
}

#[test]
fn b5_guests_of_a_node_that_is_down_are_unreachable_and_never_absent() {
    let lab = Lab::new("").numbered(3);
    lab.apply(CLONE).success();
    lab.sim.node_down("pve2").unwrap();
    let ran = lab
        .play("- vm_clone: {template: debian-12, cores: 4}")
        .run_with("-e pve_retry_timeout=9")
        .exits(4);
    assert_eq!(
        ran.recap()
            .values()
            .map(|counts| counts.unreachable)
            .collect::<Vec<_>>(),
        [0, 1, 0]
    );
    assert_eq!(
        [101, 102, 103].map(|vmid| lab.value(vmid, "cores")),
        ["4", "2", "4"]
    );
    let lab = lab.hosts("vm2: {pve_node: pve1, pve_retry_timeout: 2}");
    lab.without_writes(|| lab.run()).exits(4);
    lab.without_writes(|| lab.apply("- vm_destroy:")).exits(4);
}

#[test]
fn a_strangers_guest_is_never_changed() {
    let lab = Lab::new("guests: [{vmid: 101, name: mail}, {vmid: 102, type: lxc, name: web1}]");
    for task in [
        CLONE,
        "- vm_config: {cores: 2}",
        "- vm_power: {state: started}",
        "- vm_destroy:",
        "- cloudinit_regen:",
    ] {
        lab.refuses(task).says("belongs to VM 101 (mail)");
    }
    lab.refuses("- vm_destroy: {vmid: 102}")
        .says("container 102");
    lab.refuses("- vm_config: {vmid: 9000, name: debian-12, cores: 2}")
        .says("is a template");
}

#[test]
fn a_name_alone_configures_a_vm_but_neither_claims_nor_destroys_it() {
    let lab = Lab::new(&with_web1("", "")).hosts("web1: {}");
    lab.apply("- vm_config: {cores: 2}\n- cloudinit_regen:")
        .success();
    lab.refuses(CLONE).says("vmid: 101");
    lab.refuses("- vm_destroy:").says("vmid: 101");
    lab.without_writes(|| lab.project.run("exec vm_destroy vmid=101"))
        .says("never goes by an id alone");
    lab.sim
        .add_guest(GuestSpec {
            name: Some("web1".into()),
            ..stranger(150, "pve2")
        })
        .unwrap();
    lab.refuses("- vm_config: {cores: 3}")
        .says("2 guests are named");
}

#[test]
fn automatic_ids_are_found_again_by_name_before_the_cluster_listing_has_it() {
    let lab = Lab::new("durations: {stats: 1000000}")
        .hosts("a: {}, b: {pve_node: pve2}, c: {pve_vmid: 100}, d: {}");
    lab.apply(CLONE).success();
    assert_eq!(
        (lab.vmids(), lab.value(100, "name").as_str()),
        (vec![100, 101, 102, 103], "c")
    );
    lab.settled();
    lab.apply("- vm_destroy:").success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn d8_an_automatic_id_that_is_taken_meanwhile_is_given_up() {
    for node in ["pve1", "pve3"] {
        let lab = Lab::new("").hosts("web1: {}");
        lab.inject("595,path=/clone,times=always");
        let run = lab.play(CLONE).command("run", "").spawn();
        eventually("a first try", || lab.sent("POST", "/clone") > 0);
        run.kill();
        lab.sim.clear_faults();
        // The same run again, with the id taken just as the clone request arrives.
        let requests = lab
            .sim
            .requests()
            .iter()
            .position(|request| request.path.ends_with("/clone"))
            .unwrap();
        let control = (**lab.sim).clone();
        lab.sim.hook(requests as u64 + 1, When::Before, move || {
            control.add_guest(stranger(100, node)).unwrap()
        });
        lab.run().success();
        assert_eq!(
            [100, 101].map(|vmid| lab.value(vmid, "name")),
            ["stranger", "web1"]
        );
        assert_eq!(
            (lab.value(100, "cores").as_str(), lab.vmids().len()),
            ("", 2)
        );
    }
}

#[test]
fn d9_a_failed_clones_id_that_someone_else_takes_is_left_alone() {
    let lab = Lab::new("");
    lab.inject("task-fails,path=/clone").apply(CLONE).exits(2);
    lab.sim.add_guest(stranger(101, "pve1")).unwrap();
    lab.refuses(CLONE).says("stranger");
    assert_eq!(lab.sent("DELETE", "/101"), 0);
}

#[test]
fn two_processes_make_one_vm_for_each_name() {
    let lab = Lab::start(Options {
        time_scale: 0.02,
        ..Lab::options("")
    })
    .hosts("'vm[1:6]': {}");
    lab.play(CLONE);
    lab.project.write(
        "other.yml",
        &lab.project
            .read("site.yml")
            .replace("  tasks:", "  order: reverse_sorted\n  tasks:"),
    );
    let (one, other) = (
        lab.command("run", "").spawn(),
        lab.project.pvbook("run other.yml -i inventory").spawn(),
    );
    one.wait().success();
    other.wait().success();
    assert_eq!(lab.vmids().len(), 6);
    lab.settled();
}

/// Another process would take the lowest free id, so a higher one could give one name two VMs.
#[test]
fn no_automatic_id_passes_over_one_that_is_still_free() {
    for fault in ["595", "596-unsent", "no-worker"] {
        let lab = Lab::new("").hosts("a: {}, b: {}");
        lab.inject(&format!("{fault},path=/clone,times=3"))
            .apply(CLONE)
            .success();
        let clones = lab
            .sim
            .writes()
            .into_iter()
            .filter(|request| request.path.ends_with("/clone"));
        let ids = clones
            .map(|request| request.param("newid").unwrap().to_owned())
            .collect::<Vec<_>>();
        assert_eq!(ids, ["100", "100", "100", "100", "101"], "{fault}");
        assert_eq!(lab.vmids(), [100, 101]);
    }
}

#[test]
fn an_automatic_id_that_stays_in_doubt_holds_others_up_only_until_its_host_gives_up() {
    let lab =
        Lab::new("templates: [{vmid: 9000, name: a}, {vmid: 9001, name: b}]").hosts("a: {}, b: {}");
    lab.inject("596-unsent,path=/9000/clone,times=always");
    lab.play("- vm_clone: {template: '{{ inventory_hostname }}'}")
        .run_with("-e pve_retry_timeout=9")
        .exits(2);
    assert_eq!(
        lab.vmids()
            .iter()
            .map(|vmid| lab.value(*vmid, "name"))
            .collect::<Vec<_>>(),
        ["b"]
    );
}

#[test]
fn a_clone_that_got_no_answer_is_not_repeated_once_another_process_has_made_the_vm() {
    let lab = Lab::new("templates: [{vmid: 9000, name: one}, {vmid: 9001, name: other}]")
        .hosts("web1: {}");
    lab.inject("596-unsent,path=/9000/clone,times=always");
    let run = lab
        .play("- vm_clone: {template: '{{ from | default(9000) }}'}")
        .command("run", "")
        .spawn();
    eventually("a first try", || lab.sent("POST", "/clone") > 0);
    lab.run_with("-e from=9001 -e pve_vmid=150").success();
    run.wait().success();
    assert_eq!(lab.vmids(), [150]);
}

#[test]
fn renaming_is_explicit() {
    for hosts in ["www: {pve_vmid: 100}", "www: {}"] {
        let lab = Lab::new("").hosts("web1: {}");
        lab.apply(CLONE).success();
        let lab = lab.hosts(hosts);
        lab.refuses("- vm_config: {cores: 2}");
        lab.apply("- vm_clone: {template: debian-12, rename_from: web1}")
            .success();
        assert_eq!(
            (lab.vmids(), lab.value(100, "name").as_str()),
            (vec![100], "www")
        );
        lab.settled();
    }
}

#[test]
fn automatic_placement_spreads_the_group_and_counts_what_it_has_placed() {
    let nodes = "nodes: [{name: pve1, memory_gib: 64}, {name: pve2, memory_gib: 128}, {name: pve3, memory_gib: 24}]\n";
    let lab = Lab::new(&format!("{nodes}{}", with_web1("", "node: pve2")));
    let lab = lab.hosts("web1: {pve_vmid: 101}, 'web[2:6]': {pve_node: auto}");
    lab.apply("- vm_clone: {template: debian-12, memory: 16G}")
        .success();
    let on = |node| {
        lab.vmids()
            .iter()
            .filter(|vmid| lab.guest(**vmid).node == node)
            .count()
    };
    // pve3 has room for only one; pve2 had web1 already, and wins the tie with its free memory.
    assert_eq!(["pve1", "pve2", "pve3"].map(on), [2, 3, 1]);
    lab.settled();
    lab.hosts("huge: {pve_node: auto}")
        .refuses("- vm_clone: {template: debian-12, memory: 1T}")
        .says("no node has 1T");
}

#[test]
fn an_empty_name_means_no_guest() {
    let lab = Lab::new("guests: [{vmid: 300, running: true}]").hosts("web1: {target: ''}");
    for task in [
        "vm_power: {state: stopped",
        "vm_config: {cores: 7",
        "vm_destroy: {vmid: 300, stop: true",
    ] {
        lab.refuses(&format!("- {task}, name: '{{{{ target }}}}'}}"))
            .says("`name` is empty");
    }
}

#[test]
fn an_automatic_id_is_never_one_that_another_host_is_given() {
    let lab = Lab::new("").hosts("a: {}, b: {pve_vmid: 100}");
    lab.play(CLONE).run_with("-l a").success();
    assert_eq!(lab.vmids(), [101]);
    let lab = lab.hosts("c: {id: 150}, d: {id: 150}");
    lab.refuses("- vm_clone: {template: debian-12, vmid: '{{ id }}'}")
        .says("which this play also makes");
}

#[test]
fn an_unfinished_placement_follows_the_playbook() {
    let lab = Lab::new("");
    lab.inject("task-fails,path=/migrate")
        .play("- vm_clone: {template: debian-12, storage: local-lvm}");
    lab.run_with("-e pve_node=pve2").exits(2);
    lab.run().success();
    lab.without_writes(|| lab.run_with("-e pve_node=pve2"))
        .success();
    assert_eq!(lab.guest(101).node, "pve1");
}
