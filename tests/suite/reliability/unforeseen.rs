//! What a plan cannot know is undetermined: never a failure that the run does not have, nor stale data.

use crate::fleet::lab::{GIB, Lab, with_web1};

const CLONE: &str = "- vm_clone: {template: debian-12, vmid: 150, name: new}\n";

/// The status of each task in the plan. The run must then succeed.
#[track_caller]
fn planned(lab: &Lab, tasks: &str) -> Vec<String> {
    let plan = lab
        .without_writes(|| lab.play(tasks).command("plan", "").json().run())
        .success();
    lab.run().success();
    plan.tasks().into_iter().map(|task| task.status).collect()
}

#[test]
fn a_read_of_what_the_plan_has_changed_is_undetermined() {
    let lab = Lab::new(&with_web1("", "")).hosts("localhost: {}");
    let reads = "- proxmox_vm_info: {type: qemu}\n\
                 - vm_info:\n\
                 - pve_api: {path: /nodes/pve1/qemu/150/config}\n\
                 - pve_api: {path: /cluster/resources}\n\
                 - storage_info: {name: ceph, volumes: true}\n";
    let untouched = "- proxmox_vm_info: {vmid: 101}\n\
                     - ct_info:\n\
                     - pve_api: {path: /nodes/pve1/qemu/101/config}\n\
                     - pve_api: {path: /version}\n\
                     - storage_info: {content: iso, volumes: true}\n";
    let statuses = planned(&lab, &[CLONE, reads, untouched].concat());
    assert_eq!(
        statuses,
        [&["changed"][..], &["undetermined"; 5], &["ok"; 5]].concat()
    );
    assert_eq!(planned(&lab, &[CLONE, reads].concat()), ["ok"; 6]);

    let tasks = "- storage_file: {storage: cephfs, url: 'https://example.com/a.iso'}\n\
                 - pve_pool: {name: web}\n\
                 - storage_info: {name: cephfs, volumes: true}\n\
                 - pve_api: {path: /nodes/pve2/storage/cephfs/content}\n\
                 - pve_api: {path: /pools/web}\n\
                 - storage_info: {name: local, volumes: true}\n";
    assert_eq!(
        planned(&lab, tasks),
        [
            "changed",
            "changed",
            "undetermined",
            "undetermined",
            "undetermined",
            "ok"
        ]
    );
}

#[test]
fn a_task_that_counts_on_a_raw_call_or_a_command_is_undetermined() {
    let lab = Lab::new("");
    let configure = "- vm_config: {vmid: 700, name: raw, cores: 2}\n";
    lab.play(&format!("- command: hostname\n{configure}"))
        .plan("")
        .exits(2)
        .says("does not exist");
    lab.play(&format!("- command: qm create 700\n{configure}"))
        .plan("")
        .success()
        .says("does not exist");
    let create =
        "- pve_api: {method: POST, path: /nodes/pve1/qemu, params: {vmid: 700, name: raw}}\n";
    assert_eq!(
        planned(&lab, &[create, configure].concat()),
        ["undetermined"; 2]
    );
}

#[test]
fn a_raw_call_or_a_command_casts_doubt_only_on_what_it_names() {
    let lab = Lab::new(&with_web1("", ""));
    for raw in [
        "- pve_api: {method: PUT, path: /cluster/options, params: {keyboard: de}}\n",
        "- command: qm set 102 --cores 2\n",
        "- command: qm status 101\n",
        "- shell: ls /etc/pve\n",
    ] {
        for wrong in [
            "- disk_resize: {disk: scsi0, size: 1G}",
            "- vm_config: {net0: {bridge: vmbr9}}",
            "- vm_clone: {template: debain-12, vmid: 150, name: new}",
        ] {
            lab.play(&[raw, wrong].concat()).plan("").exits(2);
        }
    }
    let bridge = "- command: pvesh create /nodes/pve1/network --iface vmbr9 --type bridge\n\
                  - vm_config: {net0: {bridge: vmbr9}}";
    lab.play(bridge)
        .plan("")
        .success()
        .says("no bridge `vmbr9`");
}

#[test]
fn a_command_that_destroys_a_guest_casts_doubt_on_what_names_the_guest() {
    let lab = Lab::new(&with_web1("", ""));
    for command in [
        "qm destroy 101 --purge",
        "pvesh delete /nodes/pve1/qemu/101",
    ] {
        let tasks = format!("- command: {command}\n- pve_api: {{path: /cluster/ha/resources}}\n");
        lab.play(&tasks)
            .plan("")
            .success()
            .says("Undetermined: 2 tasks");
    }
}

#[test]
fn a_guest_that_a_raw_call_makes_is_not_planned_as_absent() {
    let tasks = "- pve_api: {method: POST, path: /nodes/pve1/qemu, params: {vmid: 700, name: raw}}\n\
                 - vm_destroy: {vmid: 700, name: raw}\n";
    assert_eq!(planned(&Lab::new(""), tasks), ["undetermined"; 2]);
}

#[test]
fn a_write_that_fails_on_the_simulator_is_a_failure_whatever_came_before() {
    let lab = Lab::new("");
    lab.play(&format!("- command: qm destroy 150\n{CLONE}"));
    let ran = lab
        .command(
            "run",
            "--sim --sim-time-scale 0.005 --sim-fault task-fails=full,path=/clone",
        )
        .run();
    ran.exits(2).says("failed=1");
}

#[test]
fn a_wait_for_a_guest_that_would_have_moved_is_undetermined() {
    let lab = Lab::new("files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]");
    let container = "{vmid: 300, name: ct, ";
    lab.apply(&format!(
        "- vm_clone: {{template: debian-12}}\n\
         - vm_power: {{state: started}}\n\
         - ct_create: {container}ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph, net0: {{bridge: vmbr0, ip: dhcp}}}}\n\
         - ct_power: {container}state: started}}\n"
    ))
    .success();
    let tasks = format!(
        "- vm_migrate: {{target: pve2}}\n- vm_wait:\n\
         - ct_migrate: {container}target: pve2, restart: true}}\n- ct_wait: {container}timeout: 20}}\n"
    );
    assert_eq!(
        planned(&lab, &tasks),
        ["changed", "undetermined", "changed", "undetermined"]
    );
}

#[test]
fn a_listing_of_new_snapshots_or_members_is_undetermined() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- pve_pool: {name: web}").success();
    let snapshot =
        "- vm_snapshot: {snapshot: s1}\n- pve_api: {path: /nodes/pve1/qemu/101/snapshot}\n";
    assert_eq!(planned(&lab, snapshot), ["changed", "undetermined"]);
    let member = "- pve_pool_member: {pool: web}\n- pve_api: {path: /pools/web}\n- proxmox_vm_info: {vmid: 101}\n";
    assert_eq!(
        planned(&lab, member),
        ["changed", "undetermined", "undetermined"]
    );
}

#[test]
fn what_follows_from_a_new_mac_address_is_undetermined() {
    let lab = Lab::new(&with_web1("", ""));
    let tasks = "
        - {vm_nic: {nic: net1, bridge: vmbr0}, register: nic}
        - vm_clone: {template: debian-12, vmid: 150, name: new, description: '{{ nic.macaddr.split(\":\")[5] }}'}
        - vm_power: {vmid: 150, name: new, state: started}
        - {vm_backup: {storage: local}, register: backup}
        - vm_restore: {vmid: 151, name: copy, archive: '{{ backup.archive }}', unique: true}
        - {vm_nic: {vmid: 151, name: copy, nic: net0, tag: 5}, register: copy}
        - debug: {var: copy.macaddr}
        - {vm_destroy: , when: 'nic.macaddr is match(\"BC:\")'}
    ";
    let (changed, unsure) = ("changed", "undetermined");
    assert_eq!(
        planned(&lab, tasks),
        [
            changed, unsure, unsure, changed, changed, changed, unsure, unsure
        ]
    );
}

#[test]
fn a_task_that_uses_a_new_mac_address_is_undetermined() {
    let lab = Lab::new(&with_web1("", ""));
    let tasks = "
        - {proxmox_kvm: {node: pve1, vmid: 150, name: new, net: {net0: 'virtio,bridge=vmbr0'}}, register: vm}
        - {vm_nic: {nic: net1, bridge: vmbr0}, register: nic}
        - vm_config: {description: '{{ vm.mac.net0 | upper }}'}
        - vm_config: {description: '{{ nic.macaddr }}'}
    ";
    assert_eq!(
        planned(&lab, tasks),
        ["changed", "changed", "undetermined", "undetermined"]
    );
}

#[test]
fn growing_an_imported_disk_by_an_amount_is_undetermined() {
    let lab = Lab::new(&format!(
        "{}files: [{{volid: 'local:import/a.raw', content: a}}]",
        with_web1("", "")
    ));
    let tasks = "
        - proxmox_disk: {vmid: 101, disk: scsi1, storage: local-lvm, import_from: 'local:import/a.raw'}
        - proxmox_disk: {vmid: 101, disk: scsi1, size: +5G, state: resized}
    ";
    assert_eq!(planned(&lab, tasks), ["changed", "undetermined"]);
    assert_eq!(lab.sim.state().disk(101, "scsi1").unwrap().size / GIB, 5);
}

#[test]
fn a_task_that_a_plan_passes_over_runs_no_lookup() {
    let lab = Lab::new(&with_web1("", ""));
    let tasks = "
        - {command: hostname, delegate_to: localhost, register: probe}
        - {vm_config: {description: \"{{ lookup('pipe', 'touch ran') }}\"}, when: probe.rc == 1}
    ";
    assert_eq!(planned(&lab, tasks), ["undetermined"; 2]);
    assert!(!lab.project.path("ran").exists());
}

#[test]
fn a_volume_that_a_command_fetches_may_be_missing_in_a_plan_and_on_the_simulator() {
    let lab = Lab::new("");
    for tasks in [
        "- command: pveam download local a.tar.xz\n- ct_create: {ostemplate: 'local:vztmpl/a.tar.xz', storage: ceph}",
        "- command: cp a.vma /var/lib/vz/dump\n- vm_restore: {archive: 'local:backup/a.vma'}",
        "- command: cp a.raw /var/lib/vz/import\n- vm_create: {scsi0: 'ceph:0,import-from=local:import/a.raw'}",
    ] {
        lab.play(tasks).plan("").success();
        lab.command("run", "--sim --sim-time-scale 0.005")
            .run()
            .success()
            .says("undetermined=2");
    }
}

#[test]
fn a_clone_of_what_a_raw_call_converts_is_undetermined() {
    let convert = "- pve_api: {method: POST, path: /nodes/pve1/qemu/101/template}\n";
    let tasks = [convert, &CLONE.replace("debian-12", "web1")].concat();
    assert_eq!(
        planned(&Lab::new(&with_web1("", "")), &tasks),
        ["undetermined"; 2]
    );
}
