//! Mappings of PCI devices, USB devices and directories.

use super::{as_planned, converge, has, lab, lacks};
use crate::fleet::lab::{Lab, with_web1};

const ON_1: &str = "{node: pve1, path: '0000:01:00', id: '10DE:2204', iommugroup: 14}";
const ON_2: &str = "{node: pve2, path: '0000:41:00', id: '10de:2204', iommugroup: 9}";

fn gpu(arguments: &str) -> String {
    format!("- pve_mapping: {{name: gpu, type: pci, {arguments}}}\n")
}

#[test]
fn each_type_is_made_changed_and_removed() {
    let lab = lab("");
    let others = "- pve_mapping: {name: key, type: usb, map: [{node: pve1, id: '1050:0407', path: 1-2}]}\n\
                  - pve_mapping: {name: key, type: dir, map: [{node: pve2, path: /srv/keys}]}";
    converge(
        &lab,
        &(gpu(&format!("map: [{ON_1}, {ON_2}], mdev: true")) + others),
    );
    converge(&lab, &gpu("description: Render farm, mdev: false"));
    let map = "id=10de:2204,iommugroup=14,node=pve1,path=0000:01:00\0id=10de:2204,iommugroup=9,node=pve2,path=0000:41:00";
    has(
        &lab,
        &[
            (
                "mapping/pci/gpu",
                &format!("description=Render farm map={map} mdev=0 type=pci"),
            ),
            (
                "mapping/usb/key",
                "map=id=1050:0407,node=pve1,path=1-2 type=usb",
            ),
            ("mapping/dir/key", "map=node=pve2,path=/srv/keys type=dir"),
        ],
    );
    converge(&lab, &gpu("state: absent"));
    lacks(&lab, &["mapping/pci"]);
}

#[test]
fn order_is_no_change_and_two_nodes_swapping_their_paths_is_one() {
    let lab = lab("");
    let entries = [
        ("map", "path=/a,node=pve1"),
        ("map", "node=pve2,path=/b"),
        ("id", "media"),
    ];
    lab.sim
        .api("POST", "/cluster/mapping/dir", &entries)
        .unwrap();
    let tasks = "
        - pve_mapping: {name: media, type: dir, map: [{node: pve2, path: /b}, {node: pve1, path: /a}]}
        - pve_mapping: {name: media, type: dir, map: [{node: pve2, path: /a}, {node: pve1, path: /b}]}
    ";
    assert_eq!(as_planned(&lab, tasks), [false, true]);
}

#[test]
fn what_a_vm_uses_goes_only_by_force() {
    let lab = Lab::new(&with_web1("hostpci0: 'mapping=gpu,pcie=1'", ""));
    converge(&lab, &gpu(&format!("map: [{ON_1}, {ON_2}]")));
    for arguments in ["state: absent".to_owned(), format!("map: [{ON_2}]")] {
        lab.refuses(&gpu(&arguments)).says("is in use: hostpci0 of");
    }
    converge(&lab, &gpu(&format!("map: [{ON_1}]")));
    converge(&lab, &gpu("state: absent, force: true"));
    lacks(&lab, &["mapping/"]);
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let lab = lab("pve_version: 8.3");
    for (arguments, message) in [
        (
            "type: dir, map: [{node: pve1, path: /a}]",
            "needs PVE 8.4 or later, and this is 8.3",
        ),
        (
            "type: pci, live_migration_capable: true",
            "`live_migration_capable` needs PVE 8.4",
        ),
        ("type: pci", "takes `map`"),
        (
            "type: pci, map: [{node: pve1, id: '10de:2204'}]",
            "needs `path`",
        ),
        ("type: usb, mdev: true", "does not go with `type: usb`"),
        (
            "type: usb, map: [{node: pve9, id: '1050:0407'}]",
            "no node `pve9`",
        ),
        (
            "type: dir, map: [{node: pve1, path: /a}, {node: pve1, path: /b}]",
            "too many for pve1",
        ),
    ] {
        lab.refuses(&format!(
            "- pve_pool: {{name: first}}\n- pve_mapping: {{name: it, {arguments}}}"
        ))
        .says(message);
    }
}
