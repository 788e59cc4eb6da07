//! Settings that would not reach the guest stop a play before it writes.

use pvbook_sim::{Layout, Options};

use crate::fleet::lab::{Lab, with_web1};

const START: &str = "- vm_power: {state: started}";
const REBOOT: &str = "- vm_power: {state: rebooted, only_if_needed: true}";

fn upload(part: &str, content: &str) -> String {
    format!(
        "- snippet_upload: {{storage: cephfs, filename: {part}, content: {content:?}}}\n\
         - vm_config: {{cicustom: {{{part}: 'cephfs:snippets/{part}'}}}}\n"
    )
}

fn user_data(lab: &Lab, vmid: u32) -> String {
    lab.guest(vmid).received().unwrap().user_data.clone()
}

#[test]
fn a_vm_with_no_drive_is_not_started_without_its_settings() {
    let lab = Lab::new(&with_web1("ide2: ~", ""));
    let change = "- vm_config: {ciuser: ops}";
    lab.refuses(&format!("{change}\n{START}"))
        .says("no cloud-init drive");
    lab.apply(change).success();
    lab.settled().says("no cloud-init drive");
    lab.refuses(START).says("`cloudinit_regen`");
    lab.apply(&format!("- cloudinit_regen:\n{START}")).success();
    assert!(user_data(&lab, 101).contains("user: ops"));

    Lab::new("")
        .refuses(&format!("- vm_create: {{ciuser: ops}}\n{START}"))
        .says("no cloud-init drive");
}

#[test]
fn settings_that_pvbook_did_not_write_keep_no_vm_from_starting() {
    let lab = Lab::new(&with_web1("ide2: ~, ciuser: old", ""));
    lab.apply(&format!("- vm_config: {{cores: 2}}\n{START}"))
        .success()
        .never_says("do not reach");
}

#[test]
fn a_vm_is_not_started_from_an_iso_with_its_old_settings() {
    let lab = Lab::new(&with_web1("ciuser: old", ""));
    lab.apply("- cloudinit_iso:").success();
    lab.refuses(&format!("- vm_config: {{ciuser: ops}}\n{START}"))
        .says("`cloudinit_iso`");
    // A change that is taken back leaves the ISO as it was.
    lab.apply(&format!(
        "- vm_config: {{ciuser: ops}}\n- vm_config: {{ciuser: old}}\n- cloudinit_iso:\n{START}"
    ))
    .success();
    lab.apply(&format!(
        "- vm_config: {{ciuser: ops}}\n- cloudinit_iso:\n{REBOOT}"
    ))
    .success();
    assert!(user_data(&lab, 101).contains("user: ops"));
    lab.settled().never_says("do not reach");
}

#[test]
fn a_setting_that_a_snippet_voids_is_refused_in_either_order() {
    let lab = Lab::new(&with_web1("", ""));
    for (part, setting, content) in [
        ("user", "ciuser: ops", "#cloud-config\n"),
        ("network", "ipconfig0: ip=dhcp", "version: 2\n"),
    ] {
        let (snippet, setting) = (
            upload(part, content),
            format!("- vm_config: {{{setting}}}\n"),
        );
        lab.refuses(&format!("{snippet}{setting}")).says("voids");
        lab.refuses(&format!("{setting}{snippet}")).says("voids");
    }
    lab.refuses("- vm_config: {ciuser: ops}\n- cloudinit_iso: {user_data: {a: b}}")
        .says("voids ciuser");
}

#[test]
fn a_new_address_under_a_fixed_instance_id_is_refused() {
    let with_snippet = |id: &str, extra: &str| {
        upload("meta", &format!("instance-id: {id}\n# {extra}\n"))
            + &format!("- cloudinit_regen: {{{extra}}}\n")
    };
    let with_iso = |id: &str, extra: &str| {
        format!("- cloudinit_iso: {{meta_data: {{instance-id: {id}}}, {extra}}}\n")
    };
    for data in [&with_snippet as &dyn Fn(&str, &str) -> String, &with_iso] {
        let lab = Lab::new(&with_web1("", ""));
        let address = |host: u8| format!("- vm_config: {{ipconfig0: ip=192.0.2.{host}/24}}\n");
        lab.apply(&(address(1) + &data("one", "") + START))
            .success();
        lab.refuses(&(address(2) + &data("one", "keep_instance: false") + REBOOT))
            .says("instance-id");
        lab.refuses(&(address(2) + REBOOT)).says("do not reach");
        lab.apply(&(address(2) + &data("two", "") + REBOOT))
            .success();
        assert!(lab.guest(101).boots[1].first_boot);
        lab.apply(&(address(3) + &data("two", "keep_instance: true") + REBOOT))
            .success();
        assert!(!lab.guest(101).boots[2].first_boot);
        lab.settled();
    }
}

#[test]
fn vendor_keys_that_pve_overrides_are_refused() {
    let lab = Lab::new(&with_web1("", ""));
    let lost = "#cloud-config\nusers: [{name: deploy}]\nchpasswd: {expire: true}\n";
    lab.refuses(&(upload("vendor", lost) + "- cloudinit_regen:"))
        .says("get users, chpasswd.expire from");
    lab.refuses(&format!("- cloudinit_iso: {{vendor_data: {lost:?}}}"))
        .says("get users, chpasswd.expire from");
    let kept =
        "#cloud-config\nmanage_etc_hosts: true\nchpasswd: {users: []}\nssh_authorized_keys: []\n";
    lab.apply(&(upload("vendor", kept) + "- cloudinit_regen:"))
        .success();
}

#[test]
fn a_config_drive_for_linux_needs_json_vendor_data() {
    let lab = Lab::new(&with_web1("", ""));
    let format = "- vm_config: {citype: configdrive2}\n";
    for rest in [
        START.to_owned(),
        "- cloudinit_regen:".into(),
        upload("vendor", "#cloud-config\n") + "- cloudinit_regen:",
    ] {
        lab.refuses(&format!("{format}{rest}"))
            .says("unless the vendor data is JSON");
    }
    lab.apply(&format!(
        "{format}{}- cloudinit_regen:\n{START}",
        upload("vendor", "{} ")
    ))
    .success();
    Lab::new(&with_web1("ostype: win11", ""))
        .apply(&format!("{format}- cloudinit_regen:\n{START}"))
        .success();
}

#[test]
fn a_vm_does_not_move_to_a_node_with_another_version_of_its_snippet() {
    let file = |node, content| {
        format!("{{volid: 'local:snippets/s.yml', node: {node}, content: '{content}'}}")
    };
    let files = [
        file("pve1", "#cloud-config"),
        file("pve2", "#!/bin/sh"),
        file("pve3", "#cloud-config"),
    ]
    .join(", ");
    let guests = with_web1("cicustom: 'vendor=local:snippets/s.yml'", "");
    let lab = Lab::start(Options {
        layout: Layout::PerNode,
        ..Lab::options(&format!("files: [{files}]\n{guests}"))
    });
    lab.reach_nodes(super::NO_SSH);
    lab.refuses("- vm_migrate: {target: pve2}")
        .says("pve2 has another version of the snippet");
    lab.apply("- vm_migrate: {away_from: pve1}").success();
    assert_eq!(lab.guest(101).node, "pve3");
}

#[test]
fn an_ha_guests_iso_must_be_on_a_shared_storage() {
    let lab = Lab::new(&with_web1("", "running: true, ha: started"));
    lab.refuses("- cloudinit_iso: {storage: local}")
        .says("not shared");
}

#[test]
fn user_data_for_other_programs_is_on_the_iso_as_it_is() {
    for (data, raw) in [
        (r#"{"ignition": {"version": "3.4.0"}}"#, false),
        (
            "version: v1alpha1\nmachine:\n  type: worker\n---\nkind: HostnameConfig\n",
            false,
        ),
        ("[settings.host-containers]\r\n", true),
    ] {
        let lab = Lab::new(&with_web1("", ""));
        lab.play(&format!(
            "- cloudinit_iso: {{user_data: {data:?}, raw: {raw}}}\n{START}"
        ));
        lab.plan("").success().never_says("destroys");
        lab.run().success();
        assert_eq!(user_data(&lab, 101), data);
    }
}

#[test]
fn a_clone_is_not_started_from_its_sources_iso() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- cloudinit_iso:").success();
    let lab = lab.hosts("copy: {pve_vmid: 102}");
    lab.refuses(&format!("- vm_clone: {{template: 101}}\n{START}"))
        .says("`cloudinit_iso`");
    lab.apply(&format!(
        "- vm_clone: {{template: 101}}\n- cloudinit_iso:\n{START}"
    ))
    .success();
    assert!(user_data(&lab, 102).contains("hostname: copy"));
}

#[test]
fn a_config_drive_for_ignition_needs_no_vendor_data() {
    let lab = Lab::new(&with_web1("", ""));
    let ignition = upload("user", r#"{"ignition": {"version": "3.4.0"}} "#);
    lab.apply(&format!(
        "- vm_config: {{citype: configdrive2}}\n{ignition}- cloudinit_regen:\n{START}"
    ))
    .success();
    assert!(user_data(&lab, 101).contains("ignition"));
}
