//! The nodes and ids that pvbook chooses do not depend on which host is quickest, or on the check before a play.

use super::compare::tasks;
use super::situations::{check, play};
use super::trial::{Bench, Reach, Setting};

fn bench(cluster: &str, hosts: &str) -> Bench {
    Bench::new(&Setting {
        reach: Reach::Embedded,
        cluster: cluster.to_owned(),
        inventory: format!("db: {{hosts: {{{hosts}}}}}"),
    })
}

fn with_graph(tasks: &[&str]) -> String {
    play(tasks).replace("  tasks:", "  strategy: graph\n  tasks:")
}

#[test]
fn automatic_ids_go_to_the_hosts_in_their_order() {
    let bench = bench(
        "{}",
        "a: {pve_node: pve3}, b: {pve_node: pve2}, c: {pve_node: pve1}",
    );
    let playbook = with_graph(&["vm_clone: {template: debian-12, storage: ceph}"]);
    let trial = check(&bench, &playbook, "changed changed changed");
    let ran = tasks(&trial.run);
    let ids: Vec<_> = ran.values().map(|task| &task["result"]["vmid"]).collect();
    assert_eq!(ids, [100, 101, 102]);
}

#[test]
fn hosts_keep_their_order_when_there_are_more_than_a_plan_takes_at_once() {
    let hosts: Vec<_> = (100..400).map(|id| format!("h{id}: {{}}")).collect();
    let bench = bench("{}", &hosts.join(", "));
    let playbook = with_graph(&["vm_create: {node: pve1}", "vm_config: {cores: 2}"]);
    let plan = bench.plan(&playbook);
    let planned = plan.tasks();
    assert_eq!(planned.len(), 600);
    for task in planned {
        assert_eq!(task.status, "changed");
        assert_eq!(format!("h{}", task.result["vmid"]), task.host);
    }
}

#[test]
fn a_host_that_is_late_gets_the_node_that_it_would_get_on_time() {
    let bench = bench("{}", "a: {pve_vmid: 120}, b: {pve_vmid: 121}");
    let playbook = with_graph(&[
        "{vm_clone: {template: debian-12, name: other, vmid: 130, node: pve3}, when: inventory_hostname == 'a'}",
        "vm_clone: {template: debian-12, storage: ceph, node: auto}",
    ]);
    let trial = check(&bench, &playbook, "changed skipped changed changed");
    let ran = tasks(&trial.run);
    let nodes: Vec<_> = ran.values().map(|task| &task["result"]["node"]).collect();
    assert_eq!(nodes[2..], ["pve1", "pve2"]);
}

#[test]
fn guests_leave_a_node_in_the_order_of_their_hosts() {
    let cluster = "guests: [{vmid: 120, name: a, node: pve1}, {vmid: 121, name: b, node: pve1}]";
    let bench = bench(cluster, "a: {pve_vmid: 120}, b: {pve_vmid: 121}");
    let playbook = with_graph(&[
        "{vm_config: {cores: 3}, when: inventory_hostname == 'a'}",
        "vm_migrate: {away_from: pve1}",
    ]);
    let trial = check(&bench, &playbook, "changed skipped changed changed");
    let ran = tasks(&trial.run);
    let nodes: Vec<_> = ran.values().map(|task| &task["result"]["node"]).collect();
    assert_eq!(nodes[2..], ["pve2", "pve3"]);
}

#[test]
fn the_node_for_a_later_task_does_not_move_an_earlier_task_s_guest() {
    let cluster = "nodes: [{name: pve1, memory_gib: 512}, {name: pve2, bridges: [vmbr0, vmbr1]}]";
    let playbook = play(&[
        "vm_create: {node: auto, net0: {bridge: vmbr0}}",
        "vm_destroy:",
        "vm_create: {node: auto, net0: {bridge: vmbr1}}",
    ]);
    let playbook = playbook.replace("  ignore_errors: true\n", "");
    let bench = bench(cluster, "a: {pve_vmid: 120}");
    let trial = check(&bench, &playbook, "changed changed changed");
    assert_eq!(trial.run.tasks()[0].result["node"], "pve1");
}

#[test]
fn a_destroyed_guest_s_node_is_free_again_though_its_name_returns_elsewhere() {
    let playbook = play(&[
        "vm_create: {memory: 4096, node: auto}",
        "vm_destroy:",
        "vm_create: {node: pve3}",
        "vm_create: {name: other, vmid: 121, node: auto}",
    ]);
    let bench = bench("{}", "a: {pve_vmid: 120}");
    let trial = check(&bench, &playbook, "changed changed changed changed");
    let ran = trial.run.tasks();
    assert_eq!(ran[3].result["node"], ran[0].result["node"]);
}

#[test]
fn only_the_host_that_made_a_pool_says_that_it_did() {
    let bench = bench("{}", "a: {}, b: {}, c: {}");
    let trial = bench.plan_and_run(&play(&["proxmox_pool: {poolid: web}"]));
    for task in trial.plan.tasks().into_iter().chain(trial.run.tasks()) {
        let says_created = task.result["msg"] == "Pool web successfully created";
        assert_eq!(says_created, task.status == "changed", "{}", task.result);
    }
}

#[test]
fn a_copy_that_is_restored_beside_its_original_does_not_take_its_address() {
    let cluster = "guests: [{vmid: 120, name: a, node: pve1, config: {scsi0: 'ceph:8', ipconfig0: 'ip=192.0.2.7/24'}}]";
    let bench = bench(cluster, "b: {pve_vmid: 121}, a: {pve_vmid: 120}");
    let playbook = play(&[
        "{vm_backup: {storage: local, vmid: 120, name: a}, run_once: true, register: saved}",
        "vm_destroy:",
        "vm_restore: {archive: '{{ saved.archive }}', node: pve1}",
        "vm_info:",
    ]);
    let statuses = "changed changed ok changed changed ok ok";
    let ran = tasks(&check(&bench, &playbook, statuses).run);
    let addresses: Vec<_> = ran
        .values()
        .map(|task| &task["result"]["config"]["ipconfig0"])
        .collect();
    assert_eq!(addresses[5..], ["ip=192.0.2.7/24", "ip=dhcp"]);
}
