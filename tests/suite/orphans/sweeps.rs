//! `--prune` under the fault sweep, with the lease that every run of a fleet takes.

use pvbook_sim::State;

use crate::reliability::sweep::{Rules, Scenario, sweeps};

/// `old` stands for a host that the inventory does not have.
const PRUNE: Scenario = Scenario {
    cluster: "",
    hosts: "web1: {pve_vmid: 101, pve_fleet: prod}, web2: {pve_vmid: 102, pve_fleet: prod}",
    setup: Some(
        r#"
        - vm: {template: debian-12, ipconfig0: ip=dhcp, disks: {scsi1: {size: 7G, storage: ceph}}}
        - when: pve_vmid == 101
          block:
            - vm: {name: old, vmid: 103, template: debian-12, ipconfig0: ip=dhcp, ha: true, vendor_data: {packages: [git]}}
            - vm_info: {name: old, vmid: 103}
              register: old
            - pve_api:
                method: PUT
                path: "/nodes/{{ old.node }}/qemu/103/config"
                params: {description: "[//]: # (pvbook v1 vmid=103 made fleet=prod fleet.host=old)"}
        "#,
    ),
    tasks: "- vm_config: {onboot: true}",
    variables: "",
};

fn keeps_the_other_guests_disks(before: &State, now: &State) -> Result<(), String> {
    for vmid in [101, 102] {
        if now.disk(vmid, "scsi1") != before.disk(vmid, "scsi1") {
            return Err(format!("the data disk of {vmid} has changed"));
        }
    }
    Ok(())
}

const RULES: Rules = Rules {
    invariant: Some(keeps_the_other_guests_disks),
    flags: "--prune",
    ..Rules::USUAL
};

sweeps! {
    prune: PRUNE, RULES, 151;
    prune_from_a_saved_plan: PRUNE, Rules { saves_plan: true, ..RULES }, 151;
}
