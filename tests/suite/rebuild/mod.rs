//! Rebuilding a VM in place, and handing a disk from one VM to another.

mod exchange;
mod going_back;
mod hand_over;
mod refusals;
mod sweeps;
mod triggers;

use pvbook_sim::{Guest, Volume};

use crate::fleet::lab::Lab;

/// Each image is told by the host key that it makes. `broken` never gets as far as its guest agent.
const TEMPLATES: &str = "
templates:
  - vmid: 9000
    name: old
    behaviour: {host_key: old-system}
    config: &image {scsi0: 'ceph:3', ide2: 'ceph:cloudinit', net0: 'virtio,bridge=vmbr0', agent: 1, boot: order=scsi0,
                    ostype: l26, scsihw: virtio-scsi-single}
  - {vmid: 9001, name: new, behaviour: {host_key: new-system}, config: *image}
  - {vmid: 9002, name: broken, behaviour: {host_key: broken-system, no_agent: true}, config: *image}
";
const DISKS: &str = "disks: {scsi0: {size: 10G, discard: 'on'}, scsi1: {size: 7G, storage: ceph}}";
const ALLOW: &str = "allow: [rebuild]";

fn task(template: &str, more: &str) -> String {
    format!("- vm: {{template: {template}, ipconfig0: ip=dhcp, {DISKS}, {more}}}\n")
}

/// A cluster on which `web1` runs from the template `old`. `cluster` follows [`TEMPLATES`] in the cluster file.
fn running(cluster: &str, more: &str) -> Lab {
    let lab = Lab::new(&format!("{TEMPLATES}{cluster}"));
    lab.apply(&task("old", more)).success();
    lab
}

/// An entry for [`TEMPLATES`]: the template 9003, named `other`.
fn other_template(config: &str) -> String {
    format!(
        "  - {{vmid: 9003, name: other, behaviour: {{host_key: other-system}}, config: {{ide2: 'ceph:cloudinit', \
         net0: 'virtio,bridge=vmbr0', agent: 1, {config}}}}}\n"
    )
}

/// Which image the VM last booted from.
fn system(vm: &Guest) -> String {
    vm.file("/etc/ssh/ssh_host_ed25519_key.pub")
}

#[track_caller]
fn disk(lab: &Lab, slot: &str) -> Volume {
    lab.sim.state().disk(101, slot).unwrap().clone()
}

/// Nothing of a rebuild is left: no spare VM, stray volume, unused disk or note.
#[track_caller]
fn assert_tidy(lab: &Lab) {
    let (state, vm) = (lab.sim.state(), lab.guest(101));
    assert_eq!(lab.vmids(), [101]);
    assert!(state.strays().is_empty(), "{:?}", state.strays());
    let has_unused = vm.config.iter().any(|(key, _)| key.starts_with("unused"));
    let has_note = lab.value(101, "description").contains("rebuild");
    assert!(!has_unused && !has_note, "{:?}", vm.config);
}

/// Fails the first request of this rule, so that the run leaves its rebuild unfinished.
#[track_caller]
fn interrupt(lab: &Lab, request: &str, tasks: &str) {
    lab.inject(&format!("500,{request},nth=1"));
    lab.apply(tasks).exits(2);
    lab.sim.clear_faults();
    lab.sim.wait_idle();
    assert!(lab.value(101, "description").contains(" rebuild="));
}
