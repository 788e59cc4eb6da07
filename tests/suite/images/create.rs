use crate::fleet::lab::{GIB, Lab, with_web1};

const CREATE: &str = "
    - vm_create: {cores: 2, scsi0: {storage: local-lvm, size: 8G}, net0: {bridge: vmbr0}, tags: [b, a], cipassword: sesame-42}
    - disk_resize: {disk: scsi0, size: 10G}
";

#[test]
fn a_vm_is_made_in_one_request_and_forecast_with_its_disk() {
    let lab = Lab::new("");
    lab.play(CREATE)
        .plan("")
        .success()
        .says("8G")
        .says("10G")
        .never_says("sesame-42");
    lab.run().success().never_says("sesame-42");
    assert_eq!(
        (
            lab.sent("POST", "/qemu"),
            lab.sent("POST", "/config") + lab.sent("PUT", "/config")
        ),
        (1, 1)
    );
    // The second write only confirms the VM's claim on its name.
    let keys: Vec<_> = lab.sim.writes()[1]
        .params
        .iter()
        .map(|(key, _)| key.clone())
        .collect();
    assert_eq!(keys, ["description", "digest"]);
    assert_eq!(
        (lab.value(101, "name"), lab.value(101, "cores")),
        ("web1".into(), "2".into())
    );
    assert!(lab.value(101, "description").contains("vmid=101 made"));
    assert_eq!(lab.sim.state().disk(101, "scsi0").unwrap().size, 10 * GIB);
    lab.settled();
    lab.apply("- vm_create: {cores: 3}").success();
    assert_eq!(
        (lab.value(101, "cores"), lab.vmids()),
        ("3".into(), vec![101])
    );
}

#[test]
fn automatic_ids_and_nodes_spread_over_the_nodes_that_have_the_storage() {
    let lab = Lab::new(
        "{templates: [], storages: [{name: local-lvm, type: lvmthin, content: [images], nodes: [pve2, pve3]}]}",
    )
    .hosts("a: {pve_node: auto}, b: {pve_node: auto}");
    lab.apply(CREATE).success();
    let mut nodes = [lab.guest(100).node, lab.guest(101).node];
    nodes.sort();
    assert_eq!(nodes, ["pve2", "pve3"]);
    lab.settled();
}

#[test]
fn a_strangers_vm_and_a_missing_node_are_refused() {
    let lab = Lab::new(&with_web1("", "")).hosts("other: {pve_vmid: 101, pve_node: pve1}");
    lab.refuses("- vm_create:").says("not to `other`");
    let lab = lab.hosts("web1: {pve_node: pve1}");
    lab.refuses("- vm_create:").says("was not made by pvbook");
    lab.hosts("new: {}")
        .refuses("- vm_create:")
        .says("does not say where");
}

#[test]
fn a_spread_group_counts_its_members_that_exist_outside_the_play() {
    let lab = Lab::new(
        "nodes: [{name: pve1, memory_gib: 8}, {name: pve2, memory_gib: 64}, {name: pve3, memory_gib: 16}]\n\
         guests: [{vmid: 101, name: db1, node: pve2}]",
    )
    .hosts("db2: {pve_node: auto, pve_spread: db}");
    lab.project
        .write("inventory/db.yml", "db: {hosts: {db1: {}, db2: {}}}\n");
    lab.apply("- vm_create: {vmid: 102}").success();
    assert_eq!(lab.guest(102).node, "pve3");
    lab.hosts("db3: {pve_node: auto, pve_spread: dbs}")
        .refuses("- vm_create:")
        .says("no inventory group");
}
