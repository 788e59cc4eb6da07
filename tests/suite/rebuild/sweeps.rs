//! The fault sweep over rebuilds and hand-overs, with the rule that no moment may be without the data.

use pvbook_sim::State;

use super::{TEMPLATES, system};
use crate::reliability::sweep::{Rules, Scenario, sweeps};

const TASK: &str = "
- vm:
    template: \"{{ image | default('old') }}\"
    storage: '{{ store | default(omit) }}'
    ha: '{{ ha | default(omit) }}'
    timeout: '{{ patience | default(omit) }}'
    ipconfig0: ip=dhcp
    disks: {scsi0: {size: 10G}, scsi1: {size: 7G, storage: ceph}}
    allow: [rebuild]
  register: vm
  failed_when: vm.failed and not (image == 'broken' and vm.rolled_back | default(false))
";

const LINKED: Scenario = Scenario {
    cluster: TEMPLATES,
    hosts: "web1: {pve_vmid: 101, pve_node: pve1, ha: started}",
    setup: Some(TASK),
    tasks: TASK,
    variables: "image: new",
};
/// The spare is made beside the template, and migrated.
const ON_LOCAL_STORAGE: Scenario = Scenario {
    hosts: "web1: {pve_vmid: 101, pve_node: pve2, store: local-lvm}",
    ..LINKED
};
const GOING_BACK: Scenario = Scenario {
    hosts: "web1: {pve_vmid: 101, pve_node: pve1}",
    variables: "image: broken, patience: 1",
    ..LINKED
};
const HAND_OVER: Scenario = Scenario {
    cluster: "
        templates: []
        guests:
          - {vmid: 101, name: web1, running: true, config: {scsi0: 'ceph:3'}}
          - {vmid: 102, name: db, config: {scsi0: 'ceph:3', scsi1: 'ceph:7'}}",
    hosts: "web1: {pve_vmid: 101}",
    setup: None,
    tasks: "- vm_disk: {disk: scsi1, take_from: {name: db, vmid: 102}}",
    variables: "",
};

/// The data disk is untouched, and the VM has its old system disk until it has booted from a sound new one.
fn keeps_data_and_a_system(before: &State, now: &State) -> Result<(), String> {
    if now.disk(101, "scsi1") != before.disk(101, "scsi1") {
        return Err("the data disk has changed".into());
    }
    let vm = &now.guests[&101];
    let in_slot = now.disk(101, "scsi0").ok_or("the VM has no system disk")?;
    let old = before.disk(101, "scsi0").unwrap();
    let mut slots = vm.config.iter().filter_map(|(slot, _)| now.disk(101, slot));
    let has_old = slots.any(|disk| disk.volid == old.volid && disk.size == old.size);
    let booted_from = vm.boots.last().unwrap().config.get("scsi0").unwrap();
    let runs_new =
        vm.running && booted_from.starts_with(&in_slot.volid) && system(vm) == "new-system";
    if in_slot.size != old.size || !(has_old || runs_new) {
        return Err(format!(
            "there is no whole system to go back to: {:?}",
            vm.config
        ));
    }
    Ok(())
}

/// The one volume of the data disk's size exists. If PVE has left it between the VMs, the taker's marker names it.
fn keeps_the_disk(before: &State, now: &State) -> Result<(), String> {
    let size = before.disk(102, "scsi1").unwrap().size;
    let copies = now
        .volumes
        .iter()
        .filter(|volume| volume.size == size)
        .count();
    let marker = now.guests[&101]
        .config
        .get("description")
        .unwrap_or_default();
    let is_noted =
        |volid: &str| marker.contains(&format!("incoming.scsi1={},", volid.replace(':', "%3A")));
    if copies != 1 || !now.strays().iter().all(|stray| is_noted(&stray.volid)) {
        return Err(format!("the data disk is lost: {:?}", now.volumes));
    }
    Ok(())
}

const REBUILD: Rules = Rules {
    invariant: Some(keeps_data_and_a_system),
    ..Rules::USUAL
};

sweeps! {
    linked_under_ha: LINKED, REBUILD, 401;
    on_local_storage: ON_LOCAL_STORAGE, REBUILD, 401;
    from_a_saved_plan: ON_LOCAL_STORAGE, Rules { saves_plan: true, ..REBUILD }, 401;
    going_back: GOING_BACK, Rules { settles: false, ..REBUILD }, 401;
    hand_over: HAND_OVER, Rules { invariant: Some(keeps_the_disk), ..Rules::USUAL }, 101;
}
