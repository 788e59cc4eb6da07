//! The fault sweep over templates, new VMs, files and cloud-init ISOs.

use crate::lifecycle::sweeps::sweeps;
use crate::reliability::sweep::Scenario;

const TEMPLATE: Scenario = Scenario {
    cluster: "",
    hosts: "a: {pve_node: pve2}",
    setup: None,
    tasks: "
        - vm_template:
            {name: noble, url: 'https://images.example.com/noble.img', checksum: 'md5:9f86d081884c7d659a2feaa0c55ad015',
             storage: local-lvm, disk_size: 5G}
    ",
    variables: "",
};

const SEEDED: &str = "
    - storage_file: {storage: local, src: site.yml, filename: tool.iso}
    - vm_create: {scsi0: 'ceph:2', ide2: 'ceph:cloudinit'}
    - cloudinit_iso: {storage: local, vendor_data: {bootcmd: ['echo {{ edition | default(1) }}']}}
    - vm_power: {state: started}
    - vm_power: {state: rebooted, only_if_needed: true}
";
const SEED: Scenario = Scenario {
    hosts: "a: {pve_node: pve1, pve_vmid: 150}",
    tasks: SEEDED,
    ..TEMPLATE
};
const RESEED: Scenario = Scenario {
    setup: Some(SEEDED),
    variables: "edition: 2",
    ..SEED
};
const REMOVE: Scenario = Scenario {
    setup: Some(SEEDED),
    tasks: "- vm_destroy: {stop: true}\n- storage_file: {storage: local, filename: tool.iso, state: absent}",
    ..SEED
};

sweeps! {
    a_template: TEMPLATE;
    a_new_vm_with_an_iso: SEED;
    a_changed_iso: RESEED;
    a_destroy_with_an_iso: REMOVE;
    a_replaced_upload: Scenario {
        setup: Some("- storage_file: {storage: local, src: site.yml, filename: tool.iso}"),
        tasks: "- storage_file: {storage: local, src: inventory/fleet.yml, filename: tool.iso}",
        ..TEMPLATE
    };
    a_download: Scenario {
        tasks: "- storage_file: {storage: local, url: 'https://images.example.com/rootfs.tar.zst'}",
        ..TEMPLATE
    };
    an_automatic_node_and_id: Scenario {
        cluster: "nodes: [{name: pve1, memory_gib: 8}, {name: pve2, memory_gib: 64}, {name: pve3, memory_gib: 16}]",
        hosts: "a: {pve_node: auto}",
        tasks: "- vm_create: {scsi0: 'local-lvm:2'}",
        ..TEMPLATE
    };
    a_conversion: Scenario {
        setup: Some("- vm_create: {scsi0: 'ceph:2'}"),
        tasks: "- vm_to_template:",
        ..SEED
    };
}
