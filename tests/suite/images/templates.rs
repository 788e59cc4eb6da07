use pvbook_sim::Guest;

use super::{per_node, stored};
use crate::fleet::lab::{GIB, Lab, with_web1};
use crate::support::eventually;

const SUM: &str = "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

fn build(more: &str) -> String {
    format!(
        "- vm_template: {{name: noble, url: 'https://images.example.com/noble.img', checksum: '{SUM}', {more}}}\n"
    )
}

fn copies(lab: &Lab, name: &str) -> Vec<Guest> {
    let mut copies: Vec<_> = lab.sim.state().named(name).into_iter().cloned().collect();
    copies.sort_by_key(|copy| copy.node.clone());
    assert!(copies.iter().all(Guest::is_template), "{copies:#?}");
    copies
}

/// Port 22 is closed: `ssh` is a script that notes the attempt and fails.
fn without_ssh(lab: Lab) -> Lab {
    let project = lab
        .project
        .with_script("bin/ssh", "#!/bin/sh\ntouch \"$0.ran\"; exit 255\n");
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let lab = Lab {
        project: project.with_env("PATH", path),
        sim: lab.sim,
    };
    lab.reach_nodes("ansible_connection: ssh");
    lab
}

#[test]
fn f4_an_ubuntu_image_becomes_a_template_with_only_a_token() {
    let lab = without_ssh(Lab::new("pve_version: 8.4"));
    let tasks = build(
        "vmid: 9100, storage: ceph, efi: true, disk_size: 8G, cores: 2, scsi0: {ssd: 1}",
    ) + "- vm_clone: {template: noble}\n- disk_resize: {disk: scsi0, size: 20G}\n- vm_power: {state: started}\n";
    lab.play(&tasks)
        .plan("")
        .success()
        .says("linked clone of template 9100 (noble)")
        .says("8G")
        .says("20G");
    lab.run().success();
    assert_eq!(
        stored(&lab, "pve1", "import"),
        ["noble-9f86d081884c7d65.qcow2"]
    );
    assert_eq!(copies(&lab, "noble").len(), 1);
    let value = |key| lab.value(9100, key);
    assert!(
        value("scsi0").contains("base-9100-disk") && value("scsi0").contains("ssd=1"),
        "{}",
        value("scsi0")
    );
    assert!(value("efidisk0").contains("efitype=4m") && value("scsi30").contains("cloudinit"));
    assert_eq!(
        ["bios", "agent", "cores", "boot"].map(value),
        ["ovmf", "1", "2", "order=scsi0"]
    );
    assert_eq!(lab.sim.state().disk(9100, "scsi0").unwrap().size, 8 * GIB);
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .user_data
            .contains("hostname: web1")
    );
    lab.settled();
    assert!(!lab.project.path("bin/ssh.ran").exists());

    lab.apply(&build("vmid: 9100, storage: ceph, cores: 4"))
        .success();
    assert_eq!(
        (lab.value(9100, "cores"), lab.sent("POST", "/download-url")),
        ("4".into(), 1)
    );
}

#[test]
fn each_node_that_has_a_host_gets_one_copy_and_clones_link_to_it() {
    let lab = per_node("")
        .hosts("a: {pve_node: pve2}, b: {pve_node: pve3}, c: {pve_node: pve2, pve_vmid: 300}");
    lab.play(&(build("storage: local-lvm") + "- vm_clone: {template: noble}\n"))
        .plan("")
        .success();
    lab.run().success();
    let nodes: Vec<_> = copies(&lab, "noble")
        .into_iter()
        .map(|copy| copy.node)
        .collect();
    assert_eq!(nodes, ["pve2", "pve3"]);
    assert_eq!(
        ["/download-url", "/qemu", "/migrate"].map(|path| lab.sent("POST", path)),
        [2, 2, 0]
    );
    assert_eq!((lab.vmids().len(), lab.sim.state().strays().len()), (3, 0));
    lab.settled();
}

#[test]
fn the_example_playbook_builds_a_copy_on_every_node() {
    let lab = per_node("");
    lab.project
        .write("site.yml", include_str!("../../../playbooks/template.yml"));
    lab.without_writes(|| lab.run()).says("SHA512SUMS");
    let flags = format!("-e image_checksum=sha512:{}", "5a".repeat(64));
    lab.run_with(&flags).success();
    assert_eq!(copies(&lab, "debian-13").len(), 3);
    assert_eq!(
        lab.without_writes(|| lab.run_with(&flags))
            .success()
            .changed(),
        0
    );
}

/// Runs `task`, whose import must be a `qm set` on pve1. Also returns the commands that `qm` got. If there is a file
/// `bin/qm.earlier`, it holds the arguments of another run's `qm`, which ends just before this run's first.
fn imported_on_the_node(lab: Lab, task: &str) -> (Lab, Vec<String>) {
    // This `qm` hands its command to the test, which runs it on the simulator as root.
    let qm = "#!/bin/sh\n[ \"$1\" = list ] && exit\n\
              [ -e \"$0.earlier\" ] && [ \"$1\" = config ] && echo 'scsi0: imported' && set -- $(cat \"$0.earlier\")\n\
              [ \"$1\" = config ] && exit\necho \"qm $*\" >\"$0.new\"; mv \"$0.new\" \"$0.asked\"\n\
              while [ -e \"$0.asked\" ]; do sleep 0.05; done\n";
    let project = lab.project.with_script("bin/qm", qm);
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let lab = Lab {
        project: project.with_env("PATH", path),
        sim: lab.sim,
    };
    let mut run = lab.play(task).command("run", "").spawn();
    let (asked, mut commands) = (lab.project.path("bin/qm.asked"), Vec::new());
    eventually("the run's end", || {
        if let Ok(command) = std::fs::read_to_string(&asked) {
            let done = lab.sim.shell("pve1", &command);
            std::fs::remove_file(&asked).unwrap();
            done.unwrap();
            commands.push(command);
        }
        run.has_ended()
    });
    run.wait().success();
    assert_eq!(stored(&lab, "pve1", "iso"), ["noble-9f86d081884c7d65.img"]);
    assert_eq!(
        (
            copies(&lab, "noble").len(),
            lab.sim.state().disk(9100, "scsi0").unwrap().size
        ),
        (1, 3 * GIB)
    );
    (lab, commands)
}

#[test]
fn before_8_4_the_import_runs_on_the_node() {
    let task = build("vmid: 9100, storage: local-lvm, image_storage: local");
    let (lab, commands) = imported_on_the_node(Lab::new("pve_version: 7.4"), &task);
    assert!(
        commands.len() == 1 && commands[0].contains("--digest"),
        "{commands:?}"
    );
    lab.settled();
}

#[test]
fn an_import_that_a_killed_run_left_running_on_the_node_is_not_repeated() {
    let lab = Lab::new("pve_version: 7.4");
    let image = lab
        .sim
        .file_path("pve1", "local:iso/noble-9f86d081884c7d65.img")
        .unwrap();
    let earlier = format!(
        "set 9100 --scsi0 local-lvm:0,import-from={}",
        image.display()
    );
    lab.project.write("bin/qm.earlier", &earlier);
    let (_, commands) = imported_on_the_node(
        lab,
        &build("vmid: 9100, storage: local-lvm, image_storage: local"),
    );
    assert_eq!(commands, [format!("qm {earlier}\n")]);
}

#[test]
fn a_compressed_image_is_unpacked_by_the_node_and_imported_there() {
    let task =
        build("vmid: 9100, storage: local-lvm, image_storage: local").replace(".img", ".raw.xz");
    let (lab, _) = imported_on_the_node(Lab::new(""), &task);
    lab.settled();
    lab.refuses(&task.replace("vmid", "import_via: api, vmid"))
        .says("compressed");
}

#[test]
fn before_8_4_a_node_without_ssh_fails_before_the_download() {
    let lab = without_ssh(Lab::new("pve_version: 8.2"));
    let ran = lab.without_writes(|| lab.apply(&build("storage: ceph")));
    ran.exits(4).says("before PVE 8.4");
}

#[test]
fn a_strangers_template_and_one_of_another_image_are_left_alone() {
    let lab = Lab::new("");
    let task = build("storage: ceph");
    lab.refuses(&task.replace("name: noble", "name: debian-12"))
        .says("not built by vm_template");
    lab.refuses(&build("storage: ceph, vmid: 9000"))
        .says("not to `noble`");
    lab.refuses(&build("storage: ceph, net0: {bridge: vmbr9}"))
        .says("no bridge `vmbr9`");
    lab.refuses(&task.replace(".img", ".tar.xz"))
        .says("not a disk image");
    lab.apply(&task).success();
    lab.refuses(&task.replace("9f86", "0000"))
        .says("another checksum")
        .says("vm_destroy");
}

#[test]
fn a_vm_is_converted_only_when_it_is_meant_and_able() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.refuses("- vm_to_template:").says("is running");
    lab.apply("- vm_power: {state: stopped}").success();
    let lab = lab.hosts("web1: {}");
    lab.refuses("- vm_to_template:")
        .says("was not made by pvbook");
    lab.apply("- vm_to_template: {vmid: 101}").success();
    assert!(lab.guest(101).is_template() && lab.value(101, "scsi0").contains("base-101"));
    lab.settled();
}

#[test]
fn a_rerun_does_not_make_a_converted_vm_again() {
    for make in [
        "vm_create: {scsi0: 'ceph:1'}",
        "vm_clone: {template: debian-12}",
    ] {
        let lab = Lab::new("").hosts("own: {pve_node: pve1}");
        let tasks = format!("- {make}\n- vm_to_template:");
        lab.apply(&tasks).success();
        lab.refuses(&tasks)
            .says("is a template")
            .says("allow_template");
        lab.play(&tasks.replace('}', ", allow_template: true}"))
            .settled();
    }
}

#[test]
fn a_conversion_that_stopped_half_way_is_finished() {
    let lab = Lab::new(&with_web1("", ""));
    lab.sim.edit_config(101, "template", Some("1")).unwrap();
    assert_eq!(lab.apply("- vm_to_template:").success().changed(), 1);
    assert!(lab.value(101, "scsi0").contains("base-101"));
    lab.settled();
}

#[test]
fn each_copy_is_planned_as_a_guest_of_its_own_under_the_id_that_it_gets() {
    let lab = per_node("").hosts("a: {}");
    let plan = lab
        .play(&build("storage: local-lvm, disk_size: 8G"))
        .plan("")
        .success()
        .says("3 to create");
    lab.run().success();
    let made: Vec<_> = copies(&lab, "noble")
        .into_iter()
        .map(|copy| (copy.vmid, copy.node))
        .collect();
    assert_eq!(
        made,
        [
            (100, "pve1".into()),
            (101, "pve2".into()),
            (102, "pve3".into())
        ]
    );
    made.iter().fold(plan, |plan, (vmid, node)| {
        plan.says(&format!("+ noble ({vmid} on {node})"))
    });
}

#[test]
fn a_template_with_linked_clones_is_not_planned_away() {
    let lab = Lab::new("");
    let (clone, destroy) = (
        "- vm_clone: {template: debian-12}\n",
        "- vm_destroy: {vmid: 9000, name: debian-12, allow_template: true}\n",
    );
    lab.play(&[clone, destroy].concat())
        .plan("")
        .exits(2)
        .says("linked clones: VM 101 (web1)");
    lab.apply(clone).success();
    lab.refuses(destroy).says("linked clones: VM 101 (web1)");
    lab.play(&["- vm_destroy:\n", destroy].concat())
        .plan("")
        .success();
    lab.run().success();
    assert!(lab.sim.state().guests.is_empty());
}
