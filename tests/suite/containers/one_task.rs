//! `ct`: one task describes a container.

use super::{ARCHIVE, BOX, box_cluster, with_box};
use crate::fleet::lab::{GIB, Lab};
use crate::lifecycle::sweeps::sweeps;
use crate::reliability::sweep::Scenario;

const CLUSTER: &str = "
files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]
pools: {web: {}}
templates: [{vmid: 900, type: lxc, name: base, config: {rootfs: 'ceph:2', unprivileged: 1, net0: 'name=eth0,bridge=vmbr0'}}]";
const FROM_ARCHIVE: &str = "ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph";

/// A `ct` task with these arguments.
fn ct(arguments: &str) -> String {
    format!("- ct: {{{arguments}}}\n")
}

/// The storage of a volume of container 201, and its size in GiB.
fn volume(lab: &Lab, slot: &str) -> (String, u64) {
    let state = lab.sim.state();
    let volume = state.disk(201, slot).unwrap();
    let (storage, _) = volume.volid.split_once(':').unwrap();
    (storage.to_owned(), volume.size / GIB)
}

#[test]
fn a_container_is_whole_at_its_one_start_and_the_next_task_has_its_address() {
    for source in [FROM_ARCHIVE, "template: base"] {
        let lab = Lab::new(CLUSTER).hosts(BOX);
        let task = ct(&format!(
            "{source}, cores: 2, pool: web, ha: true, net0: {{bridge: vmbr0, ip: 192.0.2.31/24}}, \
             disks: {{rootfs: {{size: 8G}}, mp0: {{size: 20G, storage: ceph, mp: /srv, backup: true}}}}"
        ));
        lab.play(&format!(
            "{task}- assert: {{that: ansible_host == '192.0.2.31'}}"
        ));
        lab.plan("").success().says("1 to create").says("/srv");
        let result = lab.run().success().task("box", "ct").result;
        assert_eq!(result["address"], "192.0.2.31");
        assert_eq!(result["status"], "running");

        let container = lab.guest(201);
        assert!(container.running && container.pending.is_empty());
        assert_eq!(container.boots.len(), 1);
        assert_eq!(container.pool.as_deref(), Some("web"));
        assert_eq!(volume(&lab, "rootfs"), ("ceph".to_owned(), 8));
        assert_eq!(volume(&lab, "mp0"), ("ceph".to_owned(), 20));
        assert!(lab.value(201, "mp0").contains("backup=1"));
        let ha = lab.sim.api("GET", "/cluster/ha/resources/ct:201", &[]);
        assert_eq!(ha.unwrap()["state"], "started");
        assert!(lab.sim.state().strays().is_empty());
        lab.settled().never_says("warning:");
        lab.plan("--exit-code").success();
    }
}

#[test]
fn an_archive_is_unpacked_into_volumes_of_their_final_size() {
    let lab = Lab::new(CLUSTER).hosts(BOX);
    let disks = "disks: {rootfs: {size: 8G, storage: local-lvm}, mp0: {size: 3G, mp: /srv}}";
    lab.apply(&ct(&format!("{FROM_ARCHIVE}, {disks}, state: stopped")))
        .success();
    assert_eq!(volume(&lab, "rootfs"), ("local-lvm".to_owned(), 8));
    assert_eq!(volume(&lab, "mp0"), ("ceph".to_owned(), 3));
    assert_eq!(lab.sent("PUT", "/resize"), 0);
    assert!(lab.guest(201).boots.is_empty());
    lab.settled();
}

#[test]
fn a_clone_goes_to_the_storage_of_its_root_volume() {
    let lab = Lab::new(CLUSTER).hosts(BOX);
    lab.apply(&ct(
        "template: base, state: stopped, disks: {rootfs: {storage: local-lvm}}",
    ))
    .success();
    assert_eq!(volume(&lab, "rootfs"), ("local-lvm".to_owned(), 2));
    lab.settled();
}

#[test]
fn volumes_of_a_running_container_are_added_and_grown_without_a_restart() {
    for source in [FROM_ARCHIVE, "storage: ceph"] {
        let lab = with_box("mp0: 'ceph:2,mp=/a'", "running: true");
        let disks = "disks: {rootfs: {size: 9G}, mp0: {size: 5G}, mp1: {size: 1G, mp: /b}}";
        lab.apply(&ct(&format!("{source}, {disks}, allow: [reboot]")))
            .success();
        let sizes = ["rootfs", "mp0", "mp1"].map(|slot| volume(&lab, slot).1);
        assert_eq!((sizes, lab.guest(201).boots.len()), ([9, 5, 1], 1));
        lab.settled();
    }
}

#[test]
fn a_change_that_needs_a_restart_waits_for_leave() {
    let lab = with_box("mp0: 'ceph:2,mp=/a,ro=1'", "running: true");
    let change = "nameserver: 192.0.2.53, disks: {mp0: {size: 3G, mp: /b, delete: [ro]}}";
    let waiting = lab.apply(&ct(change)).success().task("box", "ct").result;
    assert_eq!(waiting["reboot_needed"], true);
    assert_eq!(lab.guest(201).boots.len(), 1);
    lab.settled().says("nameserver");

    lab.play(&ct(&format!("{change}, allow: [reboot]")))
        .plan("")
        .says("downtime");
    let done = lab.run().success().task("box", "ct").result;
    assert_eq!(done["reboot_needed"], false);
    assert_eq!(lab.guest(201).boots.len(), 2);
    assert_eq!(lab.value(201, "nameserver"), "192.0.2.53");
    let mount = lab.value(201, "mp0");
    assert!(
        mount.contains("mp=/b") && mount.contains("size=3G") && !mount.contains("ro="),
        "{mount}"
    );
    lab.settled();
}

#[test]
fn a_container_in_no_pool_joins_the_tasks() {
    let lab = Lab::new(&format!("pools: {{web: {{}}}}\n{}", box_cluster("", ""))).hosts(BOX);
    lab.apply(&ct(&format!("{FROM_ARCHIVE}, pool: web, state: stopped")))
        .success();
    assert_eq!(lab.guest(201).pool.as_deref(), Some("web"));
    lab.settled();
}

#[test]
fn the_same_task_stops_it_and_destroys_it() {
    let lab = with_box("", "running: true, ha: started");
    let task = |state| ct(&format!("{FROM_ARCHIVE}, ha: true, state: {state}"));
    lab.apply(&task("stopped")).success();
    assert!(!lab.guest(201).running);
    lab.settled();
    lab.play(&task("absent")).plan("").says("1 to destroy");
    lab.run().success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn what_cannot_be_done_to_a_volume_is_refused_before_any_other_change() {
    let lab = with_box("", "running: true");
    for (disks, problem) in [
        ("rootfs: {size: 4G}", "cannot shrink rootfs"),
        ("rootfs: {storage: ceph}", "pct move-volume 201 rootfs ceph"),
        ("mp0: {size: 1G, storage: ceph}", "the path to mount it at"),
        ("mp0: {size: 1G, mp: /a}", "`storage` and `size`"),
        ("mp0: {size: 1G, storage: cehp, mp: /a}", "cehp"),
    ] {
        lab.refuses(&ct(&format!("cores: 4, disks: {{{disks}}}")))
            .says(problem);
    }
}

#[test]
fn arguments_that_cannot_hold_are_refused() {
    let lab = Lab::new(ARCHIVE).hosts(BOX);
    for (arguments, problem) in [
        ("memory: 512", "does not exist"),
        (
            "template: base, ostemplate: 'local:vztmpl/a.tar'",
            "not both",
        ),
        ("template: 'local:vztmpl/a.tar'", "as `ostemplate`"),
        ("template: base, password: canary", "go with `ostemplate`"),
        (
            "ostemplate: 'local:vztmpl/a.tar', full: true",
            "go with `template`",
        ),
        ("template: base, allow: [rebuild]", "reboot"),
        ("template: base, generation: 2", "never rebuilt"),
        ("template: base, vendor_data: x", "no cloud-init"),
        ("disks: {scsi0: {size: 1G}}", "not a container's volume"),
        ("disks: {mp0: {size: 1}}", "unit"),
        ("disks: {mp0: {bakup: true}}", "bakup"),
        ("mp0: 'ceph:1', disks: {mp0: {size: 1G}}", "`disks` alone"),
        ("state: stopped, ha: started", "disagree"),
    ] {
        lab.refuses(&ct(arguments)).says(problem);
    }
}

#[test]
fn a_vm_of_that_name_is_never_touched() {
    let lab = Lab::new(&format!("{ARCHIVE}guests: [{{vmid: 201, name: box}}]")).hosts(BOX);
    for state in ["started", "absent"] {
        lab.refuses(&ct(&format!("{FROM_ARCHIVE}, state: {state}")));
    }
}

const WHOLE: &str = r#"
    - ct:
        ostemplate: local:vztmpl/debian.tar.zst
        storage: ceph
        password: sweep-password
        pool: web
        ha: true
        net0: {bridge: vmbr0, ip: dhcp}
        nameserver: "192.0.2.{{ edition | default(1) }}"
        disks:
          rootfs: {size: "{{ size | default('5G') }}"}
          mp0: "{{ data | default(omit) }}"
        allow: [reboot]
"#;
const MAKE: Scenario = Scenario {
    cluster: CLUSTER,
    hosts: "a: {pve_vmid: 150, pve_node: pve2}",
    setup: None,
    tasks: WHOLE,
    variables: "",
};

sweeps! {
    from_an_archive: MAKE;
    from_a_template: Scenario {
        hosts: "b: {pve_node: pve3}",
        tasks: "- ct: {template: base, net0: {ip: dhcp}, disks: {rootfs: {size: 5G}, mp0: {size: 1G, storage: ceph, mp: /a}}}",
        ..MAKE
    };
    a_change: Scenario {
        setup: Some(WHOLE),
        variables: "edition: 2, size: 6G, data: {size: 1G, mp: /data}",
        ..MAKE
    };
}
