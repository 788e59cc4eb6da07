//! Failing before the first write (also field cases E7 and E8).

use crate::fleet::identity::CLONE;
use crate::fleet::lab::{Lab, with_web1};
use crate::fleet::rollout::copy_example;
use crate::support::repository;

fn token_with(privileges: &str) -> String {
    format!(
        "login: ci@pve!t\nusers: {{ci@pve: {{tokens: {{t: {{privsep: false}}}}}}}}\n\
         roles: {{Ours: [{privileges}]}}\nacl: [{{path: /, to: ci@pve, role: Ours}}]\n"
    )
}

#[test]
fn everything_that_can_be_known_is_reported_at_once_with_its_fix() {
    let lab = Lab::new("").hosts(
        "good: {}, a: {pve_node: pve4}, b: {source: debain-12}, c: {store: local}, d: {store: cehp}, \
         e: {bridge: vmbr7, pve_node: pve1}, f_1: {}, g: {pve_vmid: 150}, h: {pve_vmid: 150}, i: {arguments: -S}",
    );
    let ran = lab.refuses(
        "
        - vm_clone:
            template: \"{{ source | default('debian-12') }}\"
            storage: '{{ store | default(omit) }}'
        - vm_config:
            net0: {bridge: \"{{ bridge | default('vmbr0') }}\"}
            args: '{{ arguments | default(omit) }}'
        ",
    );
    for expected in [
        "no node `pve4`",
        "did you mean `debian-12`?",
        "pvesm set local --content",
        "did you mean `ceph`?",
        "no bridge `vmbr7`",
        "not a valid guest name",
        "VMID 150 is given to both g and h",
        "only root@pam may set `args`",
    ] {
        assert!(ran.contains(expected), "{expected}\n{ran}");
    }
}

#[test]
fn missing_privileges_are_all_named_with_the_lines_that_grant_them() {
    let lab = Lab::new(&token_with(
        "VM.Audit, Datastore.Audit, SDN.Audit, VM.Clone",
    ));
    let ran = lab.refuses(&format!("{CLONE}\n- vm_power: {{state: started}}"));
    for privilege in [
        "VM.Allocate",
        "Datastore.AllocateSpace",
        "SDN.Use",
        "VM.Config.CPU",
        "VM.PowerMgmt",
    ] {
        assert!(
            ran.contains(&format!(
                "--privs {privilege}; pveum acl modify / --users 'ci@pve'"
            )),
            "{privilege}\n{ran}"
        );
    }
}

#[test]
fn a_read_only_token_can_check_for_drift() {
    let lab = Lab::new(&format!(
        "{}{}",
        token_with("VM.Audit"),
        with_web1("cores: 2", "")
    ));
    lab.play(CLONE).settled();
    lab.plan("--exit-code").success();
    lab.sim.edit_config(101, "cores", Some("1")).unwrap();
    lab.plan("--exit-code").exits(3).says("VM.Config.CPU");
}

#[test]
fn e7_a_raw_pci_device_with_a_token_is_refused_before_the_clone() {
    let lab = Lab::new("");
    lab.refuses("- vm_clone: {template: debian-12, hostpci0: '0000:01:00'}")
        .says("resource mapping");
    lab.refuses(&format!(
        "{CLONE}\n- vm_config: {{hostpci0: {{host: '01:00'}}}}"
    ))
    .says("resource mapping");
    lab.without_writes(|| {
        lab.project
            .run("exec vm_clone name=a template=9000 hostpci0=01:00.0")
    })
    .exits(2)
    .says("mapping");
}

#[test]
fn e8_the_documented_privileges_are_enough_for_the_example() {
    let manual = std::fs::read_to_string(repository("docs/first-rollout.md")).unwrap();
    let privileges = manual
        .split("--privs \"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    let lab = Lab::new(&token_with(
        &privileges
            .replace('\\', "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(", "),
    ));
    copy_example(&lab.project);
    lab.run().success();
    assert_eq!(lab.vmids().len(), 12);
    lab.apply("- vm_destroy: {stop: true}").success();
}

#[test]
fn a_token_that_is_limited_to_a_pool_clones_into_it() {
    let lab = Lab::new(
        "
        login: ci@pve!t
        users: {ci@pve: {tokens: {t: {privsep: false}}}}
        pools: {dev: {}}
        acl:
          - {path: /pool/dev, to: ci@pve, role: PVEAdmin}
          - {path: /vms/9000, to: ci@pve, role: PVETemplateUser}
          - {path: /storage, to: ci@pve, role: PVEDatastoreUser}
          - {path: /sdn, to: ci@pve, role: PVESDNUser}
        guests: [{vmid: 102, name: hidden}]
        ",
    );
    lab.inject("597,path=/clone")
        .apply("- vm_clone: {template: debian-12, pool: dev, full: true, cores: 2}")
        .success();
    assert_eq!(
        (
            lab.guest(101).pool.as_deref(),
            lab.value(101, "cores").as_str()
        ),
        (Some("dev"), "2")
    );
    lab.settled();
    lab.hosts("other: {pve_vmid: 102}")
        .refuses("- vm_clone: {template: debian-12, pool: dev}")
        .says("may not see");
}

#[test]
fn a_new_vms_disk_that_would_shrink_stops_the_play_before_the_clone() {
    Lab::new("")
        .refuses(&format!(
            "{CLONE}\n- disk_resize: {{disk: scsi0, size: 2G}}"
        ))
        .says("from 3G to 2G");
}

#[test]
fn what_follows_a_task_that_cannot_be_forecast_is_not_refused() {
    let lab = Lab::new("").hosts("web1: {}");
    lab.apply(
        "
        - {vm_clone: {template: debian-12}, register: made, until: made is succeeded}
        - snippet_upload: {storage: local, filename: s, content: x}
        ",
    )
    .success();
}
