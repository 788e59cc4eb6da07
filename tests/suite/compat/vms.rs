//! What the fronts for VMs add to the collection, and where they differ from it on purpose.

use crate::fleet::lab::{GIB, Lab, with_web1};

/// The host's own `pve_vmid`, `pve_node` and name must play no part.
fn lab(cluster: &str) -> Lab {
    Lab::new(cluster).hosts("control: {pve_vmid: 777, pve_node: pve3, ansible_connection: local}")
}

pub(super) const ROLLOUT: &str = "
    - proxmox_kvm: {node: pve1, target: pve2, clone: debian-12, name: web, cores: 2}
    - proxmox_kvm: {node: pve2, name: web, update: true, cores: 4, ipconfig: {ipconfig0: ip=dhcp}}
    - proxmox_disk: {name: web, disk: scsi0, size: 10G, state: resized}
    - proxmox_disk: {name: web, disk: scsi1, storage: ceph, size: 2, format: raw, ssd: true}
    - proxmox_nic: {name: web, interface: net1, bridge: vmbr0, tag: 7}
    - proxmox_snap: {hostname: web, snapname: fresh}
    - proxmox_kvm: {name: web, state: started}
";

#[test]
fn a_rollout_is_planned_then_made_then_left_alone() {
    let lab = lab("");
    lab.play(ROLLOUT)
        .plan("")
        .success()
        .says("3G -> 10G")
        .says("1 to create");
    assert_eq!(lab.run().success().changed(), 7);
    let web = lab.guest(100);
    assert_eq!(
        (web.name(), web.node.as_str(), web.running),
        (Some("web"), "pve2", true)
    );
    assert_eq!(
        (lab.value(100, "cores").as_str(), web.snapshot_names()),
        ("4", vec!["fresh"])
    );
    lab.settled();
}

#[test]
fn a_clone_whose_settings_were_never_written_gets_them_on_the_next_run() {
    let lab = lab("");
    lab.inject("500=planted,method=PUT,path=/config");
    lab.apply("- proxmox_kvm: {node: pve1, clone: debian-12, newid: 150, name: web, cores: 3}")
        .exits(2);
    lab.sim.clear_faults();
    assert_eq!(lab.run().success().changed(), 1);
    assert_eq!(lab.value(150, "cores"), "3");
    lab.settled();
}

#[test]
fn a_relative_size_is_added_once_a_run_even_if_the_reply_is_lost() {
    let lab = lab(&with_web1("", ""));
    lab.inject("596,method=PUT,path=/resize,nth=1");
    lab.play("- proxmox_disk: {vmid: 101, disk: scsi0, size: +5G, state: resized}")
        .plan("")
        .says("32G -> 37G");
    for expected in [37, 42] {
        assert_eq!(lab.run().success().changed(), 1);
        assert_eq!(
            lab.sim.state().disk(101, "scsi0").unwrap().size,
            expected * GIB
        );
    }
}

#[test]
fn a_forced_disk_is_made_once_a_run_even_if_the_reply_is_lost() {
    let lab = lab(&with_web1("", ""));
    lab.inject("596,method=POST,path=/config,nth=1");
    lab.apply("- proxmox_disk: {vmid: 101, disk: scsi0, storage: ceph, size: 8, create: forced}")
        .success();
    lab.sim.wait_idle();
    assert_eq!(lab.sim.state().disk(101, "scsi0").unwrap().size, 8 * GIB);
    assert_eq!(
        lab.guest(101)
            .config
            .iter()
            .filter(|(key, _)| key.starts_with("unused"))
            .count(),
        1
    );
}

#[test]
fn a_strangers_vm_goes_only_by_its_id() {
    let lab = lab(&with_web1("", "running: true"));
    for task in [
        "{node: pve1, clone: debian-12, newid: 101, name: new}",
        "{node: pve1, vmid: 101, name: new}",
        "{vmid: 101, name: new, state: absent, force: true}",
    ] {
        lab.refuses(&format!("- proxmox_kvm: {task}"))
            .says("belongs to VM 101 (web1)");
    }
    lab.refuses("- proxmox_kvm: {name: web1, state: absent, force: true}")
        .says("vmid: 101");
    lab.play("- proxmox_kvm: {node: pve1, clone: debian-12, name: web1, cores: 8}")
        .settled();
    lab.play("- proxmox_kvm: {vmid: 101, state: absent}")
        .settled()
        .says("is running");
    lab.apply("- proxmox_kvm: {vmid: 101, state: absent, force: true}")
        .success();
    assert!(lab.vmids().is_empty());
    lab.settled();
}

#[test]
fn devices_keep_their_identity_and_what_no_task_names() {
    let lab = lab(&with_web1(
        "net0: 'virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=5,mtu=1400'",
        "",
    ));
    lab.apply("- proxmox_nic: {vmid: 101, interface: net0, firewall: true, mtu: 0}")
        .success()
        .says("keeps");
    assert_eq!(
        lab.value(101, "net0"),
        "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,tag=5"
    );

    let disk = lab.value(101, "scsi0");
    let update =
        "vmid: 101, update: true, net: {net0: 'virtio,bridge=vmbr0'}, scsi: {scsi0: 'ceph:32'}";
    lab.play(&format!("- proxmox_kvm: {{{update}}}"))
        .settled()
        .says("update_unsafe");
    lab.apply(&format!("- proxmox_kvm: {{{update}, update_unsafe: true}}"))
        .success();
    assert_eq!(
        lab.value(101, "net0"),
        "virtio=BC:24:11:00:00:01,bridge=vmbr0"
    );
    assert_eq!(lab.value(101, "scsi0"), disk);
    lab.settled();
}

#[test]
fn a_running_vm_is_paused_resumed_and_reset() {
    let lab = lab(&with_web1("", "running: true"));
    let boots = lab.guest(101).boots.len();
    lab.play(
        "- proxmox_kvm: {vmid: 101, state: paused}\n- proxmox_kvm: {vmid: 101, state: started}",
    );
    assert_eq!(lab.run_with("--check").success().changed(), 2);
    lab.apply("- proxmox_kvm: {vmid: 101, state: paused}")
        .success();
    assert!(lab.guest(101).paused);
    lab.settled();
    lab.apply("- proxmox_kvm: {vmid: 101, state: started}\n- proxmox_kvm: {vmid: 101, state: restarted, force: true}")
        .success();
    assert_eq!(
        (
            lab.guest(101).paused,
            lab.guest(101).boots.len(),
            lab.sent("POST", "/reset")
        ),
        (false, boots + 1, 1)
    );
}

#[test]
fn a_template_is_built_once_and_found_by_its_name() {
    let lab = lab("");
    let build = "
        - proxmox_kvm: {node: pve1, name: gold, storage: ceph, scsi: {scsi0: 4}, template: true}
        - proxmox_disk: {name: gold, disk: scsi0, size: 4G, state: resized}
        - proxmox_kvm: {name: gold, state: template}
        - proxmox_kvm: {node: pve1, clone: gold, name: copy, full: false}
    ";
    lab.play(build).plan("").success().says("2 to create");
    lab.run().success();
    assert!(lab.guest(100).is_template() && lab.value(101, "scsi0").contains("base-100"));
    lab.settled();
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let lab = lab(&with_web1("", ""));
    for (task, named) in [
        (
            "proxmox_kvm: {vmid: 101, update: true, skiplock: true}",
            "`skiplock`",
        ),
        ("proxmox_kvm: {state: started}", "names no guest"),
        (
            "proxmox_kvm: {vmid: 101, update: true, cores: 2, digest: stale}",
            "`digest`",
        ),
        (
            "proxmox_disk: {vmid: 101, disk: scsi0, state: moved, target_disk: scsi1}",
            "`target_vmid`",
        ),
        (
            "proxmox_disk: {vmid: 101, disk: scsi0, state: resized, size: 40}",
            "unit",
        ),
        (
            "proxmox: {vmid: 200, node: pve1, hostname: a, ip_address: 192.0.2.9}",
            "`ip_address`",
        ),
    ] {
        lab.refuses(&format!("- {task}")).says(named);
    }
}

#[test]
fn an_archive_is_restored_once_under_a_free_id() {
    let lab = lab(&with_web1("", ""));
    let backup = lab
        .apply("- vm_backup: {vmid: 101, name: web1, storage: local}")
        .success();
    let archive = &backup.tasks()[0].result["archive"];
    lab.apply(&format!(
        "- proxmox_kvm: {{node: pve1, name: copy, archive: {archive}}}"
    ))
    .success();
    assert_eq!(
        (lab.guest(100).name(), lab.value(100, "memory").as_str()),
        (Some("copy"), "2048")
    );
    lab.settled();
}

#[test]
fn hosts_that_restore_at_once_each_get_an_id() {
    for module in ["proxmox_kvm", "vm_restore"] {
        let lab = Lab::new(&with_web1("", ""));
        let backup = lab.apply("- vm_backup: {storage: local}").success();
        let archive = &backup.tasks()[0].result["archive"];
        let lab = lab.hosts("'copy[1:4]': {ansible_connection: local}");
        lab.play(&format!(
            "- {module}: {{node: pve1, name: '{{{{ inventory_hostname }}}}', archive: {archive}}}"
        ));
        lab.plan("").success();
        lab.inject("596,method=POST,path=/qemu$,times=1")
            .run()
            .success();
        let mut names: Vec<_> = lab
            .vmids()
            .iter()
            .map(|vmid| lab.value(*vmid, "name"))
            .collect();
        names.sort();
        assert_eq!(names, ["copy1", "copy2", "copy3", "copy4", "web1"]);
        lab.settled();
    }
}

#[test]
fn an_argument_that_the_state_has_no_use_for_is_named() {
    let lab = Lab::new(
        "guests: [{vmid: 101, name: web1, config: {scsi0: 'ceph:8'}}, {vmid: 102, type: lxc, name: box}]",
    );
    let ran = lab.project.with(
        "site.yml",
        "
        - hosts: localhost
          gather_facts: false
          tasks:
            - proxmox_disk: {vmid: 101, disk: scsi0, state: resized, size: 8G, target_storage: ceph}
            - proxmox_snap: {vmid: 101, state: absent, retention: 2}
            - proxmox: {vmid: 102, state: stopped, purge: true}
            - proxmox_disk: {vmid: 101, disk: scsi0, storage: ceph, size: 20}
            - proxmox_kvm: {vmid: 101, state: stopped, update: true}
        ",
    );
    ran.run("run site.yml")
        .success()
        .says("`target_storage`")
        .says("`retention`")
        .says("`purge`")
        .says("`size`")
        .says("`update`");
}

#[test]
fn a_vm_hibernates_and_wakes_without_a_boot() {
    let lab = lab(&with_web1("", "running: true"));
    let boots = lab.guest(101).boots.len();
    lab.apply("- proxmox_kvm: {vmid: 101, state: hibernated}")
        .success();
    assert_eq!(
        (lab.guest(101).running, lab.value(101, "lock").as_str()),
        (false, "suspended")
    );
    lab.settled();
    lab.apply("- proxmox_kvm: {vmid: 101, state: started}")
        .success();
    let web = lab.guest(101);
    assert_eq!(
        (web.running, web.lock(), web.boots.len()),
        (true, None, boots)
    );
    lab.apply("- proxmox_kvm: {vmid: 101, state: '{{ item }}'}\n  loop: [hibernated, absent]")
        .success();
    assert!(lab.vmids().is_empty());
    assert!(lab.sim.state().strays().is_empty());
}

#[test]
fn root_sets_a_lock_and_writes_past_one() {
    let mut lab = lab(&with_web1("", ""));
    let locking = "- proxmox_kvm: {vmid: 101, update: true, cores: 2, lock: backup}";
    lab.refuses(locking).says("only root@pam");
    let password = lab.sim.password("root@pam").unwrap();
    lab.project = lab
        .project
        .with_env("PVE_TOKEN", "")
        .with_env("PVE_USER", "root@pam")
        .with_env("PVE_PASSWORD", &password);
    assert_eq!(lab.apply(locking).success().changed(), 1);
    assert_eq!(lab.run().success().changed(), 0);
    lab.apply("- proxmox_kvm: {vmid: 101, update: true, cores: 3, skiplock: true}")
        .success();
    assert_eq!(
        ["cores", "lock"].map(|key| lab.value(101, key)),
        ["3", "backup"]
    );
}

#[test]
fn a_disk_goes_to_another_vm_once() {
    let guests = "guests: [{vmid: 101, name: web, config: {scsi0: 'ceph:8', scsi1: 'ceph:2'}}, \
                  {vmid: 102, name: db, config: {scsi0: 'ceph:1'}}]";
    let lab = lab(guests);
    let task = "- proxmox_disk: {vmid: 101, state: moved, target_vmid: 102,";
    lab.refuses(&format!("{task} disk: scsi0}}"))
        .says("already has a disk at scsi0");
    lab.play(&format!("{task} disk: scsi1, target_disk: virtio0}}"))
        .plan("")
        .success()
        .says("virtio0");
    lab.inject("596,method=POST,nth=1").run().success();
    assert_eq!(
        (
            lab.value(101, "scsi1").as_str(),
            lab.sim.state().disk(102, "virtio0").unwrap().size
        ),
        ("", 2 * GIB)
    );
    lab.settled();
}

#[test]
fn a_vm_with_only_an_id_is_made_started_and_removed_with_its_strays() {
    let lab = lab("");
    lab.apply(
        "- proxmox_kvm: {node: pve1, vmid: 150, memory: 256}\n- proxmox_kvm: {vmid: 150, state: started}",
    )
    .success();
    assert_eq!(
        (lab.guest(150).name(), lab.guest(150).running),
        (None, true)
    );
    lab.settled();
    lab.apply(
        "- proxmox_kvm: {vmid: 150, state: absent, force: true, destroy_unreferenced_disks: true}",
    )
    .success();
    assert!(lab.vmids().is_empty());
    assert_eq!(
        lab.sim
            .writes()
            .last()
            .unwrap()
            .param("destroy-unreferenced-disks"),
        Some("1")
    );
}

#[test]
fn local_disks_follow_a_running_vm_unless_the_task_forbids_it() {
    let lab = lab(&with_web1("scsi1: 'local-lvm:1'", "running: true"));
    let task = |local: bool| {
        format!(
            "- proxmox_kvm: {{vmid: 101, node: pve2, migrate: true, with_local_disks: {local}}}"
        )
    };
    lab.refuses(&task(false)).says("scsi1");
    lab.apply(&task(true)).success();
    assert_eq!(lab.guest(101).node, "pve2");
}

#[test]
fn tasks_that_are_sent_to_the_background_are_done_and_can_be_asked_about() {
    let lab = lab("");
    lab.play(
        "
        - proxmox_kvm: {node: pve1, clone: debian-12, name: 'web{{ item }}', newid: '{{ item }}'}
          loop: [101, 102]
          async: 600
          poll: 0
          register: jobs
        - async_status: {jid: '{{ item.ansible_job_id }}'}
          loop: '{{ jobs.results }}'
          register: done
          until: done.finished
        - assert: {that: 'done.results[1].vmid == 102'}
        - async_status: {jid: '{{ jobs.results[0].ansible_job_id }}', mode: cleanup}
        ",
    );
    lab.plan("").success().says("2 to create");
    lab.run().success();
    assert_eq!(lab.vmids(), [101, 102]);
    lab.settled();
    lab.refuses("- vm_destroy: {vmid: 101, name: web101}\n- {file: {path: a}, async: 9, poll: 0}")
        .exits(1)
        .says("`poll: 0`");
}
