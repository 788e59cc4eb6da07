//! The example playbooks, on the example inventory.

use super::backups::archives;
use crate::fleet::lab::Lab;
use crate::fleet::rollout::copy_example;
use crate::support::repository;

/// The cluster after fleet.yml has run for these hosts.
fn rolled_out(hosts: &str) -> Lab {
    let lab = Lab::new("");
    copy_example(&lab.project);
    lab.run_with(&format!("--limit {hosts}")).success();
    lab
}

fn choose(lab: &Lab, playbook: &str) {
    lab.project.write_bytes(
        "site.yml",
        &std::fs::read(repository(&format!("playbooks/{playbook}"))).unwrap(),
    );
}

#[test]
fn the_resize_rolls_and_stops_at_the_first_unhealthy_vm() {
    let vm = |n: u32| {
        format!(
            "{{vmid: 10{n}, name: web{n}, running: true, behaviour: {{no_agent: {}}}, \
             config: {{scsi0: 'ceph:20', net0: 'virtio,bridge=vmbr0', agent: 1, cores: 2, memory: 1024}}}}",
            n == 3
        )
    };
    let lab = Lab::new(&format!("guests: [{}]", [1, 2, 3, 4].map(vm).join(", ")));
    copy_example(&lab.project);
    choose(&lab, "resize.yml");
    let state = || {
        [101, 102, 103, 104].map(|vmid| (lab.value(vmid, "memory"), lab.guest(vmid).boots.len()))
    };
    let (new, old) = (("2048".to_owned(), 2), ("1024".to_owned(), 1));
    lab.run_with("--limit web1,web2").success();
    assert_eq!(
        state(),
        [new.clone(), new.clone(), old.clone(), old.clone()]
    );
    let ran = lab
        .run_with("--limit web3,web4 -e health_timeout=1")
        .exits(2);
    assert_eq!(ran.task("web3", "Check its health").status, "failed");
    assert_eq!(
        lab.without_writes(|| lab.run_with("--limit web1,web2").success())
            .changed(),
        0
    );
    assert_eq!(state(), [new.clone(), new.clone(), new, old]);
}

#[test]
fn a_failed_patch_is_rolled_back_and_ends_the_rollout() {
    let lab = rolled_out("web1,web2,web3");
    choose(&lab, "patch.yml");
    // A simulated guest has no shell, so stand-ins for the two commands run here.
    let commands = "{ansible_connection: local, patch_command: 'touch patched-{{ inventory_hostname }}', \
                    health_command: 'test {{ inventory_hostname }} != web2'}";
    lab.project.write("commands.yml", commands);
    let ran = lab
        .run_with("--limit web1,web2,web3 -e @commands.yml")
        .exits(2)
        .says("was rolled back to patch-");
    assert_eq!(lab.project.read("patched-web2"), "");
    assert_eq!(ran.task("web2", "Roll back").status, "changed");
    let tasks = lab.sim.state().tasks;
    let rollbacks = tasks.iter().filter(|task| task.kind == "qmrollback");
    assert_eq!(
        rollbacks
            .map(|task| (task.id.as_str(), task.exit_status.as_deref()))
            .collect::<Vec<_>>(),
        [("102", Some("OK"))]
    );
    let state = [101, 102, 103]
        .map(|vmid| lab.guest(vmid))
        .map(|vm| (vm.running, vm.boots.len(), vm.snapshot_names().len()));
    assert_eq!(state, [(true, 2, 1), (true, 3, 1), (true, 1, 0)]);
}

#[test]
fn the_fleet_is_drained_off_a_node_and_torn_down() {
    let lab = rolled_out("all");
    choose(&lab, "drain.yml");
    lab.plan("-e drain_node=pve1").says("node of template 9000");
    lab.run_with("-e drain_node=pve1").success();
    let state = lab.sim.state();
    assert!(
        state
            .guests
            .values()
            .all(|guest| guest.node != "pve1" && guest.running != guest.is_template())
    );
    assert!(state.peak_tasks(|task| task.kind == "qmigrate") > 1);
    assert_eq!(
        lab.without_writes(|| lab.run_with("-e drain_node=pve1").success())
            .changed(),
        0
    );

    choose(&lab, "teardown.yml");
    for _ in 0..2 {
        lab.run_with("--limit web2 -e backup_storage=local")
            .success();
        assert_eq!((archives(&lab).len(), lab.vmids().len()), (1, 11));
    }
    lab.run().success();
    assert!(lab.vmids().is_empty() && lab.sim.state().strays().is_empty());
    lab.settled();
}
