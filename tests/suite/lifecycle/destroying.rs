//! Data goes only when a task names it, and the plan lists all that goes.

use crate::fleet::lab::{Lab, with_web1};
use crate::support::Ran;

const TWO_VMS: &str = "guests:
  - {vmid: 101, name: web1, running: true, config: {scsi0: 'ceph:4', scsi1: 'ceph:100'}}
  - {vmid: 102, name: web2, config: {scsi0: 'ceph:4'}}";

fn has_data_disk(lab: &Lab) -> bool {
    lab.sim
        .state()
        .volumes
        .iter()
        .any(|volume| volume.volid == "ceph:vm-101-disk-1")
}

/// Runs these tasks with the cluster itself as the only inventory, or after the inventory `first`.
fn run_live(lab: &Lab, first: &str, tasks: &str, flags: &str) -> Ran {
    lab.project
        .write("pve.yml", "plugin: pve\nfacts_prefix: proxmox_\n");
    lab.project.write(
        "live.yml",
        &format!("- {{hosts: web1, gather_facts: false, tasks: [{tasks}]}}\n"),
    );
    lab.project
        .pvbook(&format!("run live.yml {first} -i pve.yml {flags}"))
        .json()
        .run()
}

#[test]
fn a_detached_disk_stops_a_destroy_until_the_task_lets_it_go() {
    let lab = Lab::new(TWO_VMS);
    let detach = "- vm_disk: {disk: scsi1, state: detached}";
    lab.refuses(&format!("{detach}\n- vm_destroy: {{stop: true}}"))
        .says("ceph:vm-101-disk-1")
        .says("detached_disks");
    lab.apply(detach).success();
    lab.refuses("- community.proxmox.proxmox_kvm: {vmid: 101, state: absent, force: true}")
        .says("unused0");
    assert!(lab.guest(101).running && has_data_disk(&lab));

    lab.play("- vm_destroy: {stop: true, detached_disks: true}")
        .plan("")
        .says("ceph:vm-101-disk-1")
        .says("downtime");
    lab.run().success();
    assert!(!has_data_disk(&lab));
    lab.settled();
}

#[test]
fn a_disk_whose_detaching_is_pending_counts_as_detached() {
    let lab = Lab::new(&with_web1("sata1: 'ceph:100'", "running: true"));
    lab.apply("- vm_disk: {disk: sata1, state: detached}")
        .success();
    lab.refuses("- vm_destroy: {stop: true}")
        .says("detached disks")
        .says("sata1");
}

#[test]
fn a_containers_detached_volume_is_kept_from_a_destroy_and_from_a_replacement() {
    let lab = Lab::new("guests: [{vmid: 200, type: lxc, name: box}]").hosts("box: {pve_vmid: 200}");
    lab.apply("- ct_config: {mp0: 'local-lvm:1,mp=/data'}\n- ct_config: {delete: [mp0]}")
        .success();
    lab.refuses("- ct_destroy:").says("unused0");
    lab.refuses("- community.proxmox.proxmox: {vmid: 200, state: absent}")
        .says("destroy_unreferenced_disks");
    lab.apply(
        "- community.proxmox.proxmox: {vmid: 200, state: absent, destroy_unreferenced_disks: true}",
    )
    .success();
    assert!(lab.vmids().is_empty());
}

#[test]
fn a_volume_that_another_vm_has_attached_is_not_freed() {
    let lab = Lab::new(TWO_VMS);
    lab.apply("- vm_disk: {vmid: 102, name: web2, disk: scsi1, volume: 'ceph:vm-101-disk-1'}")
        .success();
    for task in [
        "vm_destroy: {stop: true, detached_disks: true}",
        "vm_disk: {disk: scsi1, state: absent}",
        "vm_disk: {disk: scsi1, storage: local-lvm}",
    ] {
        lab.refuses(&format!("- {task}"))
            .says("attached to VM 102 (web2)");
    }
    lab.play("- vm_disk: {vmid: 102, name: web2, disk: scsi1, state: absent}")
        .plan("")
        .says("keeps its data");
    lab.run().success();
    assert!(has_data_disk(&lab));
}

#[test]
fn a_teardown_that_would_be_refused_stops_nothing() {
    let lab = Lab::new(&with_web1("protection: 1", "running: true"));
    for task in [
        "vm_destroy:",
        "vm_disk: {disk: scsi0, state: absent}",
        "vm_snapshot: {snapshot: gone, state: rollback}",
    ] {
        lab.refuses(&format!("- vm_power: {{state: stopped}}\n- {task}"));
    }
    let lab = Lab::new(&with_web1("", "running: true, replicated_to: [pve2]"));
    lab.refuses("- vm_destroy: {stop: true, purge: false}")
        .says("replication job");
}

#[test]
fn an_id_from_the_live_inventory_is_no_consent() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_snapshot: {snapshot: old}").success();
    for task in [
        "vm_destroy: {}",
        "vm_destroy: {vmid: '{{ pve_vmid }}'}",
        "vm_disk: {disk: scsi0, state: absent}",
        "vm_snapshot: {snapshot: old, state: rollback}",
        "vm_to_template: {}",
        "community.proxmox.proxmox_kvm: {vmid: '{{ pve_vmid }}', state: absent}",
        "community.proxmox.proxmox_snap: {vmid: '{{ pve_vmid }}', snapname: old, state: rollback}",
    ] {
        lab.without_writes(|| run_live(&lab, "", &format!("{{{task}}}"), ""))
            .says("live inventory is not enough");
    }
    let from_localhost = "- {hosts: localhost, gather_facts: false, tasks: [vm_destroy: \
        {name: web1, vmid: '{{ hostvars.web1.pve_vmid }}'}]}";
    lab.project.write("loop.yml", from_localhost);
    lab.without_writes(|| lab.project.pvbook("run loop.yml -i pve.yml").run())
        .says("live inventory is not enough");
}

/// Runs these tasks on localhost, beside the live inventory.
fn run_on_localhost(lab: &Lab, tasks: &str) -> Ran {
    lab.project
        .write("pve.yml", "plugin: pve\nfacts_prefix: proxmox_\n");
    let vars = "{doomed: [{name: web1, id: 101}], again: '{{ doomed }}'}";
    lab.project.write(
        "local.yml",
        &format!("- {{hosts: localhost, gather_facts: false, vars: {vars}, tasks: [{tasks}]}}\n"),
    );
    lab.project.pvbook("run local.yml -i pve.yml").json().run()
}

#[test]
fn a_live_id_is_no_consent_however_it_reaches_the_task() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_snapshot: {snapshot: old}").success();
    for tasks in [
        "{set_fact: {id: '{{ hostvars.web1.proxmox_vmid }}'}}, {vm_destroy: {name: web1, vmid: '{{ id }}'}}",
        "{vm_destroy: {name: web1, vmid: '{{ item }}'}, loop: ['{{ hostvars.web1.pve_vmid }}']}",
        "{vm_destroy: {name: web1}, vars: {pve_vmid: '{{ hostvars.web1.pve_vmid }}'}}",
        "{proxmox_snap: {hostname: '{{ item }}', snapname: old, state: rollback}, loop: '{{ query(\"inventory_hostnames\", \"web*\") }}'}",
    ] {
        lab.without_writes(|| run_on_localhost(&lab, tasks))
            .says("live inventory is not enough");
    }
    lab.without_writes(|| run_live(&lab, "", "{vm_destroy: {vmid: '{{ proxmox_vmid }}'}}", ""))
        .says("live inventory is not enough");
}

#[test]
fn an_id_in_the_users_own_variables_is_consent() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_snapshot: {snapshot: old}").success();
    run_live(
        &lab,
        "",
        "{proxmox_snap: {hostname: web1, snapname: old, state: rollback}}",
        "",
    )
    .success();
    run_on_localhost(
        &lab,
        "{vm_destroy: {name: '{{ item.name }}', vmid: '{{ item.id }}'}, loop: '{{ again }}'}",
    )
    .success();
    assert!(lab.vmids().is_empty());
}

#[test]
fn an_id_that_the_user_wrote_is_consent_beside_the_live_inventory() {
    for (first, task, flags) in [
        ("", "{vm_destroy: {vmid: 101}}", ""),
        ("-i inventory", "{vm_destroy: {}}", ""),
        ("", "{vm_destroy: {}}", "-e pve_vmid=101"),
        ("", "{vm_destroy: {}}", "-e pve_trust_live_vmid=true"),
    ] {
        let lab = Lab::new(&with_web1("", ""));
        run_live(&lab, first, task, flags).success();
        assert!(lab.vmids().is_empty());
    }
    let lab = Lab::new("");
    lab.apply("- vm_clone: {template: debian-12}").success();
    run_live(&lab, "", "{vm_destroy: {}}", "").success();
    assert!(lab.vmids().is_empty());
}

#[test]
fn a_template_is_found_by_its_name() {
    let lab = Lab::new("").hosts("golden: {}");
    lab.refuses("- vm_destroy: {name: debian-12, allow_template: true}")
        .says("vmid: 9000");
    lab.apply("- vm_clone: {template: debian-12, full: true}\n- vm_to_template:")
        .success();
    let count = lab.sim.state().guests.len();
    lab.without_writes(|| lab.apply("- vm_destroy:"))
        .success()
        .says("stays unless `allow_template`");
    lab.apply("- vm_destroy: {allow_template: true}").success();
    assert_eq!(lab.sim.state().guests.len(), count - 1);
}

#[test]
fn the_plan_lists_what_goes_with_the_guest() {
    let lab = Lab::new(&format!(
        "users: {{ann@pve: {{}}}}\npools: {{gold: {{}}}}\n{}",
        with_web1(
            "scsi1: 'ceph:1'",
            "ha: stopped, pool: gold, replicated_to: [pve2]"
        )
    ));
    lab.sim.edit_config(101, "scsi1", None).unwrap();
    let api = |path: &str, data: &str| {
        format!("- pve_api: {{method: POST, path: {path}, params: {{{data}}}}}\n")
    };
    let setup = [
        "- vm_snapshot: {snapshot: monday}\n".to_owned(),
        api("/nodes/pve1/qemu/101/firewall/rules", "type: in, action: ACCEPT"),
        api("/cluster/backup", "id: nightly, vmid: '101', schedule: daily, storage: local"),
        api("/cluster/ha/rules", "rule: licensed, type: node-affinity, resources: 'vm:101', nodes: pve1"),
        "- pve_api: {method: PUT, path: /access/acl, params: {path: /vms/101, roles: PVEVMUser, users: ann@pve}}".into(),
    ];
    lab.apply(&setup.concat()).success();
    let plan = lab
        .play("- vm_destroy: {unreferenced_disks: true}")
        .plan("");
    for loss in [
        "monday",
        "firewall rules",
        "nightly",
        "licensed",
        "vm:101",
        "101-0 to pve2",
        "gold",
        "PVEVMUser for ann@pve",
        "ceph:vm-101-disk-1",
    ] {
        assert!(plan.contains(loss), "{loss}: {plan}");
    }
    lab.run().success();
    assert!(lab.vmids().is_empty());
}

#[test]
fn a_teardown_costs_the_same_for_each_guest_however_many_there_are() {
    let per_guest = |count: u32| {
        let guest = |n| {
            format!(
                "{{vmid: {}, name: vm{n}, config: {{scsi0: 'ceph:1'}}}}",
                100 + n
            )
        };
        let guests: Vec<_> = (1..=count).map(guest).collect();
        let lab = Lab::new(&format!("guests: [{}]", guests.join(", "))).numbered(count);
        let (_, requests) = lab.recording(|| lab.apply("- vm_destroy:").success());
        requests
            .iter()
            .filter(|request| request.path.ends_with("/pending"))
            .count()
            / count as usize
    };
    let (few, many) = (per_guest(3), per_guest(24));
    assert!(
        many <= few + 2,
        "{few} and {many} reads of a config for each guest"
    );
}
