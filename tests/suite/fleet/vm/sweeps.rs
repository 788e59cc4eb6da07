//! `vm` under the fault sweep.

use pvbook_sim::{Options, When};

use crate::fleet::lab::Lab;
use crate::reliability::overlapping_runs::hold;
use crate::reliability::sweep::{Rules, Scenario, sweeps};
use crate::support::eventually;

const TASK: &str = r#"
    - vm:
        template: debian-12
        storage: "{{ store | default(omit) }}"
        cores: "{{ cores | default(2) }}"
        disks:
          scsi0: {size: "{{ size | default('10G') }}"}
          scsi1: {size: 5G, storage: ceph}
        ipconfig0: ip=dhcp
        vendor_data: {packages: ["{{ package | default('git') }}"]}
        cloud_init: "{{ way | default(omit) }}"
        cloud_init_storage: local
        ha: "{{ ha | default(omit) }}"
        allow: [reboot]
        state: "{{ state | default(omit) }}"
"#;

/// One VM has snippets and is under HA. The other has an ISO and an automatic id, and is migrated to a local storage.
const MAKE: Scenario = Scenario {
    cluster: "",
    hosts: "a: {pve_vmid: 150, pve_node: pve2, ha: true}, b: {pve_node: pve3, store: local-lvm, way: iso}",
    setup: None,
    tasks: TASK,
    variables: "",
};
const CHANGE: Scenario = Scenario {
    setup: Some(TASK),
    variables: "cores: 4, size: 20G, package: vim",
    ..MAKE
};
const REMOVE: Scenario = Scenario {
    setup: Some(TASK),
    variables: "state: absent",
    ..MAKE
};

const SAVED: Rules = Rules {
    saves_plan: true,
    ..Rules::USUAL
};

sweeps! {
    making: MAKE, Rules::USUAL, 151;
    changing: CHANGE, Rules::USUAL, 151;
    removing: REMOVE, Rules::USUAL, 151;
    making_from_a_saved_plan: MAKE, SAVED, 151;
    changing_from_a_saved_plan: CHANGE, SAVED, 151;
}

#[test]
fn a_clone_that_ends_while_it_is_looked_for_is_not_taken_for_a_leftover() {
    let lab = Lab::start(Options {
        time_scale: 0.5,
        ..Lab::options("")
    });
    lab.play("- vm: {template: debian-12, state: stopped}");
    lab.inject("596,method=POST,path=/clone");
    let (arrival, release) = hold(&lab, When::Before, |request| {
        request.path.ends_with("/tasks")
    });
    let run = lab.command("run", "").spawn();
    eventually("the list of tasks", || arrival.try_recv().is_ok());
    assert!(lab.guest(101).config.get("lock").is_some());
    eventually("the clone's end", || {
        lab.guest(101).config.get("lock").is_none()
    });
    drop(release);
    run.wait().success();
    lab.settled();
}
