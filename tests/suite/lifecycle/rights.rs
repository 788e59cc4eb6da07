use pvbook_sim::Options;

use crate::fleet::lab::{Lab, with_web1};

const TASKS: &str = "
    - vm_disk: {disk: scsi1, storage: local-lvm, size: 2G}
    - vm_disk: {disk: scsi0, storage: local-lvm}
    - vm_snapshot: {snapshot: good}
    - vm_snapshot: {snapshot: good, state: rollback}
    - vm_snapshot: {snapshot: good, state: absent}
    - {vm_backup: {storage: local, keep: 1}, loop: [1, 2], register: saved}
    - vm_migrate: {target: pve2}
    - vm_restore: {archive: '{{ saved.results[1].archive }}', vmid: 150, name: copy}
";

fn lab(version: &str, privileges: &str) -> Lab {
    let access = format!(
        "users: {{ops@pve: {{tokens: {{ci: {{privsep: false}}}}}}}}\nlogin: ops@pve!ci\n\
         roles: {{Ops: [VM.Audit, VM.Config.Disk, Datastore.AllocateSpace, {privileges}]}}\n\
         acl: [{{path: /, to: ops@pve, role: Ops}}]"
    );
    let cluster = format!(
        "{}{access}",
        with_web1("scsi0: 'ceph:2', net0: null, boot: null", "running: true")
    );
    Lab::start(Options {
        version: Some(version.parse().unwrap()),
        ..Lab::options(&cluster)
    })
}

#[test]
fn missing_privileges_are_named_before_the_first_write() {
    let ran = lab("9.2", "VM.PowerMgmt, VM.Allocate, VM.Config.Options").refuses(TASKS);
    ran.says("privilege VM.Snapshot")
        .says("privilege VM.Backup")
        .says("privilege VM.Migrate");
}

#[test]
fn the_privileges_that_are_asked_for_suffice_on_the_oldest_and_newest_pve() {
    for version in ["7.4", "9.2"] {
        let lab = lab(
            version,
            "VM.PowerMgmt, VM.Allocate, VM.Config.Options, VM.Snapshot, VM.Backup, VM.Migrate",
        );
        lab.apply(TASKS).success();
        assert_eq!(
            (lab.guest(101).node.as_str(), lab.vmids()),
            ("pve2", vec![101, 150])
        );
    }
}

#[test]
fn a_login_with_rights_on_a_pool_makes_tagged_guests_in_it() {
    let lab = Lab::new(
        "
        templates: []
        files: [{volid: 'local:vztmpl/debian.tar.zst', content: x}]
        users: {ops@pve: {tokens: {ci: {privsep: false}}}}
        login: ops@pve!ci
        acl: [{path: /pool/team, to: ops@pve, role: PVEVMAdmin}, {path: /storage, to: ops@pve, role: PVEDatastoreUser}]
        pools: {team: {}}",
    );
    lab.play(
        "
        - vm_create: {pool: team, tags: [x]}
        - ct_create: {vmid: 200, name: box, ostemplate: 'local:vztmpl/debian.tar.zst', storage: ceph, pool: team, tags: [x]}",
    );
    lab.plan("").success().says("tags");
    lab.run().success();
    assert_eq!([101, 200].map(|vmid| lab.value(vmid, "tags")), ["x", "x"]);
    lab.settled();
}
