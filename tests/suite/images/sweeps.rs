use crate::reliability::sweep::Scenario;

const TEMPLATE: Scenario = Scenario {
    cluster: "",
    hosts: "a: {pve_node: pve2}",
    setup: None,
    tasks: "
        - vm_template:
            {name: noble, url: 'https://images.example.com/noble.img', checksum: 'md5:9f86d081884c7d659a2feaa0c55ad015',
             storage: local-lvm, disk_size: 5G}
        - vm_clone: {template: noble}
    ",
    variables: "",
};

const SEEDED: &str = "
    - storage_file: {storage: local, src: site.yml, filename: tool.iso}
    - vm_create: {scsi0: 'ceph:2', ide2: 'ceph:cloudinit'}
    - cloudinit_iso: {storage: local, vendor_data: {edition: '{{ edition | default(1) }}'}}
    - vm_power: {state: started}
    - vm_power: {state: rebooted, only_if_needed: true}
";
const SEED: Scenario = Scenario { hosts: "a: {pve_node: pve1, pve_vmid: 150}", tasks: SEEDED, ..TEMPLATE };
const RESEED: Scenario = Scenario { setup: Some(SEEDED), variables: "edition: 2", ..SEED };
const REMOVE: Scenario = Scenario {
    setup: Some(SEEDED),
    tasks: "- vm_destroy: {stop: true}\n- storage_file: {storage: local, filename: tool.iso, state: absent}",
    ..SEED
};

#[test]
fn a_template_survives_a_sample_of_faults() {
    TEMPLATE.sweep("template", 101);
}

#[test]
fn a_new_vm_with_an_iso_survives_a_sample_of_faults() {
    SEED.sweep("seed", 101);
}

#[test]
fn a_destroy_with_an_iso_survives_a_sample_of_faults() {
    REMOVE.sweep("remove", 101);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_template() {
    TEMPLATE.sweep("template", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_new_vm_with_an_iso() {
    SEED.sweep("seed", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_changed_iso() {
    RESEED.sweep("reseed", 1);
}

#[test]
#[ignore = "the long form"]
fn full_sweep_of_a_destroy_with_an_iso() {
    REMOVE.sweep("remove", 1);
}
