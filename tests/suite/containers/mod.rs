//! Containers, from an archive or a clone to their removal.

mod cloning;
mod creating;
mod one_task;
mod restoring;
mod rewrites;
mod running;
mod settings;
mod sweeps;

use crate::fleet::lab::Lab;

const ARCHIVE: &str = "files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]\n";

/// A cluster with one container, `box` (201) on pve1, which is also the inventory. `config` adds to its config and
/// `more` to its entry; both are the insides of a YAML flow map.
fn with_box(config: &str, more: &str) -> Lab {
    Lab::new(&box_cluster(config, more)).hosts(BOX)
}

const BOX: &str = "box: {pve_vmid: 201, pve_node: pve1}";

fn box_cluster(config: &str, more: &str) -> String {
    format!(
        "{ARCHIVE}guests: [{{vmid: 201, type: lxc, name: box, config: {{rootfs: 'local-lvm:8', memory: 512, swap: 512, \
         unprivileged: 1, net0: 'name=eth0,bridge=vmbr0,ip=dhcp', {config}}}, {more}}}]\n"
    )
}
