//! Cloud-init data reaches the guest, or the reason is named (field cases A4, A5, C7, E1 and F1).

mod delivery;
mod restarts;
mod snippet_removal;
mod snippets;
mod vendor_edits;

use pvbook_sim::{Layout, Options};

use super::lab::{GIB, KEY_A, Lab, with_web1};

const BOOT: &str =
    "- vm_config: {ciuser: me}\n- {name: regen, cloudinit_regen: }\n- vm_power: {state: started}";
const NO_SSH: &str = "ansible_ssh_executable: 'false'";

fn with_snippet(part: &str) -> String {
    format!(
        "- snippet_upload: {{storage: local, filename: s.yml, src: s.yml}}\n\
         - vm_config: {{cicustom: {{{part}: 'local:snippets/s.yml'}}}}\n\
         - {{name: regen, cloudinit_regen: }}\n- vm_power: {{state: started}}"
    )
}

fn user_data(lab: &Lab) -> Option<String> {
    lab.guest(101)
        .received()
        .map(|image| image.user_data.clone())
}

#[test]
fn a4_a_running_vms_image_is_regenerated_and_a_reboot_is_reported_until_it_happens() {
    let lab = Lab::new(&with_web1("", "running: true"));
    let ran = lab.apply("- vm_config: {ide2: 'ceph:cloudinit', ipconfig0: ip=192.0.2.9/24}\n- {name: regen, cloudinit_regen: }").success();
    assert_eq!(ran.task("web1", "regen").result["reboot_needed"], true);
    assert!(
        lab.sim
            .state()
            .disk(101, "ide2")
            .unwrap()
            .cloud_init
            .as_ref()
            .unwrap()
            .network_data
            .contains("192.0.2.9")
    );
    assert_eq!(
        lab.settled().task("web1", "regen").result["reboot_needed"],
        true
    );
    let ran = lab
        .apply("- vm_power: {state: rebooted, only_if_needed: true}\n- {name: regen, cloudinit_regen: }")
        .success();
    assert_eq!(
        (
            ran.changed(),
            &ran.task("web1", "regen").result["reboot_needed"]
        ),
        (1, &false.into())
    );
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .network_data
            .contains("192.0.2.9")
    );
    lab.settled();
}

#[test]
fn a5_a_missing_drive_is_added_where_the_guest_sees_it() {
    for (bios, slot) in [("seabios", "ide2"), ("ovmf", "scsi30")] {
        let lab = Lab::new(&with_web1(&format!("ide2: ~, bios: {bios}"), ""));
        assert_eq!(
            lab.apply(BOOT).success().task("web1", "regen").result["drive"],
            slot
        );
        assert!(user_data(&lab).unwrap().contains("user: me"));
        lab.settled();
    }
}

#[test]
fn a5_a_drive_that_ovmf_guests_miss_is_moved() {
    let lab = Lab::new(&with_web1("bios: ovmf", ""));
    lab.apply(BOOT).success();
    assert!(user_data(&lab).unwrap().contains("user: me") && lab.sim.state().strays().is_empty());
    lab.settled();
}

#[test]
fn a5_a_drive_that_ovmf_guests_miss_is_left_on_request_and_never_moved_under_a_running_vm() {
    let lab = Lab::new(&with_web1("bios: ovmf", ""));
    lab.apply(&BOOT.replace("cloudinit_regen: ", "cloudinit_regen: {move_drive: false}"))
        .success();
    assert_eq!(user_data(&lab), None);
    lab.play(BOOT).settled().says("move_drive: true");
    lab.refuses("- vm_config: {ciuser: other}\n- cloudinit_regen:")
        .says("stop it first");
    lab.refuses("- cloudinit_regen: {move_drive: true}")
        .says("stop it first");
    lab.apply(
        "- vm_power: {state: stopped}\n- cloudinit_regen: {move_drive: true}\n- vm_power: {state: started}",
    )
    .success();
    assert!(user_data(&lab).unwrap().contains("user: me") && lab.sim.state().strays().is_empty());
    lab.play("- cloudinit_regen: {move_drive: true}")
        .settled()
        .never_says("OVMF");
}

#[test]
fn f1_a_storage_without_snippets_fails_before_any_write_with_the_fix() {
    let lab =
        Lab::new("storages: [{name: local, content: [iso, backup]}, {name: ceph, type: rbd}]");
    let tasks = "- vm_clone: {template: debian-12}\n- snippet_upload: {storage: local, filename: a.yml, content: a}";
    lab.refuses(tasks)
        .says("pvesm set local --content backup,iso,snippets");
}

/// Each node has its own files, and only the API shows them.
fn without_ssh(files: &str, guests: &str) -> Lab {
    let lab = Lab::start(Options {
        layout: Layout::PerNode,
        ..Lab::options(&format!("files: [{files}]\n{guests}"))
    });
    lab.reach_nodes(NO_SSH);
    lab
}

#[test]
fn a5_a_snippet_on_another_node_is_named() {
    let guests = with_web1("cicustom: 'user=local:snippets/s.yml'", "");
    let lab = without_ssh(
        "{volid: 'local:snippets/s.yml', node: pve2, content: '#cloud-config'}",
        &guests,
    );
    lab.refuses("- cloudinit_regen:")
        .says("not on its node pve1")
        .says("another node");
}

#[test]
fn a_snippet_follows_its_vm_to_the_node_that_it_is_on_now() {
    let lab = Lab::new("");
    lab.project
        .write("cluster.yml", &with_web1("", "node: pve3"));
    lab.project.write("s.yml", "#cloud-config\n");
    let ran = lab
        .play(&with_snippet("vendor"))
        .run_with("--sim --sim-cluster cluster.yml --sim-time-scale 0.005")
        .success();
    assert_eq!(ran.task("web1", "snippet_upload").result["node"], "pve3");
}

#[test]
fn e1_without_ssh_fifty_snippets_share_a_listing_and_an_edit_is_noticed() {
    let each = |entry: fn(u32) -> String| (1..=50).map(entry).collect::<Vec<_>>().join(", ");
    let files = each(|n| format!("{{volid: 'local:snippets/{n}.yml', content: '#cloud-config'}}"));
    let guests = each(|n| {
        format!(
            "{{vmid: {}, name: vm{n}, config: {{ide2: 'ceph:cloudinit', cicustom: 'vendor=local:snippets/{n}.yml'}}}}",
            100 + n
        )
    });
    let lab = without_ssh(&files, &format!("guests: [{guests}]")).numbered(50);
    assert_eq!(
        lab.inject("596,path=/content,times=2")
            .apply("- cloudinit_regen:")
            .success()
            .changed(),
        50
    );
    assert!(
        lab.sent("GET", "/content") <= 5,
        "{}",
        lab.sent("GET", "/content")
    );
    std::fs::write(
        lab.sim.file_path("pve1", "local:snippets/7.yml").unwrap(),
        "#cloud-config\n# longer\n",
    )
    .unwrap();
    let ran = lab.run().success();
    assert_eq!((ran.changed(), ran.recap()["vm7"].changed), (1, 1));
}

#[test]
fn losing_ssh_is_no_change_by_itself() {
    let lab = Lab::new(&with_web1("", ""));
    lab.project.write("s.yml", "#cloud-config\n");
    lab.apply(&with_snippet("vendor")).success();
    lab.reach_nodes(NO_SSH);
    lab.play("- cloudinit_regen:").settled();
}

#[test]
fn a5_voided_settings_and_a_missing_header_are_named() {
    let lab = Lab::new(&with_web1("ciuser: me", ""));
    lab.apply(&format!("- vm_config: {{sshkeys: '{KEY_A}'}}"))
        .success();
    lab.project.write("s.yml", "packages: [vim]\n");
    lab.refuses(&with_snippet("user"))
        .says("voids ciuser, sshkeys");
    lab.apply("- vm_config: {delete: [ciuser, sshkeys]}")
        .success();
    lab.refuses(&with_snippet("user")).says("will ignore it");
    lab.project
        .write("s.yml", "#cloud-config\npackages: [vim]\n");
    lab.apply(&with_snippet("user"))
        .success()
        .says("sets no `hostname`");
    // A void setting is no input.
    lab.sim.edit_config(101, "ciuser", Some("other")).unwrap();
    lab.play("- cloudinit_regen:")
        .settled()
        .says("voids ciuser");
}

#[test]
fn a5_the_boot_order_survives_a_resize() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- disk_resize: {disk: scsi0, size: 40GiB}")
        .success();
    assert_eq!(
        (
            lab.value(101, "boot").as_str(),
            lab.sim.state().disk(101, "scsi0").unwrap().size
        ),
        ("order=scsi0;net0", 40 * GIB)
    );
}

#[test]
fn c7_the_plan_says_whether_an_edited_snippet_redoes_the_first_boot() {
    for (part, redoes) in [("user", true), ("vendor", false)] {
        let lab = Lab::new(&with_web1("", ""));
        lab.project.write("s.yml", "#cloud-config\nbootcmd: [a]\n");
        lab.apply(&with_snippet(part)).success();
        let disk = lab.value(101, "scsi0");
        lab.project.write("s.yml", "#cloud-config\nbootcmd: [b]\n");
        let plan = lab.plan("--exit-code").exits(3).says("+bootcmd: [b]");
        let line = plan
            .stdout
            .lines()
            .rfind(|line| line.contains("regenerated with new"))
            .unwrap_or_else(|| panic!("{plan}"));
        assert!(
            line.contains(if redoes {
                "re-runs cloud-init"
            } else {
                "needs reboot"
            }),
            "{plan}"
        );
        assert_eq!(
            lab.run().success().task("web1", "regen").result["reruns_first_boot"],
            redoes
        );
        lab.apply("- vm_power: {state: rebooted, only_if_needed: true}")
            .success();
        assert_eq!(
            (lab.guest(101).boots[1].first_boot, lab.value(101, "scsi0")),
            (redoes, disk)
        );
    }
}

#[test]
fn a_snippet_is_checked_and_cleaned_as_cloud_init_needs_it() {
    let lab = Lab::new("");
    let upload = "- snippet_upload: {storage: local, filename: s.yml, src: s.yml}";
    lab.project.write("s.yml", "#cloud-config\npackages: [a\n");
    lab.refuses(upload).says("not valid YAML");
    let clean = "#cloud-config\nhostname: größe\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        lab.project.write_bytes("s.yml", &saved);
        lab.apply(upload).success();
        assert_eq!(
            std::fs::read_to_string(lab.sim.file_path("pve1", "local:snippets/s.yml").unwrap())
                .unwrap(),
            clean
        );
    }
}

#[test]
fn a_template_is_rendered_for_each_host_and_two_hosts_cannot_fight_over_one_file() {
    let lab = Lab::new("").hosts("a: {pve_node: pve1}, b: {pve_node: pve1}");
    lab.project.write(
        "templates/s.j2",
        "#cloud-config\nhostname: {{ inventory_hostname }}\n",
    );
    lab.refuses("- snippet_upload: {storage: local, filename: s.yml, template: s.j2}")
        .says("wants other content");
    lab.apply("- snippet_upload: {storage: local, filename: '{{ inventory_hostname }}.yml', template: s.j2}")
        .success();
    let written =
        std::fs::read_to_string(lab.sim.file_path("pve1", "local:snippets/b.yml").unwrap())
            .unwrap();
    assert_eq!(written, "#cloud-config\nhostname: b\n");
    lab.settled();
}

#[test]
fn a_setting_alone_on_a_running_vm_of_another_tool_needs_a_reboot() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply("- vm_config: {ipconfig0: ip=192.0.2.9/24}")
        .success()
        .says("pending reboot");
    lab.apply("- vm_power: {state: rebooted, only_if_needed: true}")
        .success();
    assert!(
        lab.guest(101)
            .received()
            .unwrap()
            .network_data
            .contains("192.0.2.9")
    );
}

#[test]
fn a_stopped_vm_that_may_have_booted_is_said_to_redo_its_first_boot() {
    let lab = Lab::new("");
    lab.play("- vm_clone: {template: debian-12, ciuser: a}")
        .plan("")
        .success()
        .never_says("re-runs cloud-init");
    lab.run().success();
    lab.play("- vm_config: {ciuser: b}")
        .plan("")
        .success()
        .says("re-runs cloud-init");
}
