use crate::fleet::lab::{Lab, with_web1};
use crate::support::eventually;

pub fn archives(lab: &Lab) -> Vec<String> {
    let folder = lab
        .sim
        .file_path("pve1", "local:backup/any")
        .unwrap()
        .with_file_name("");
    let names = std::fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut volids = names
        .map(|name| format!("local:backup/{name}"))
        .collect::<Vec<_>>();
    volids.sort();
    volids
}

#[test]
fn retention_spares_protected_backups_and_those_with_other_notes() {
    let lab = Lab::new(&with_web1("", "running: true"));
    lab.apply(
        "
        - vm_backup: {storage: local, notes: by hand}
        - vm_backup: {storage: local, protected: true}
        - {vm_backup: {storage: local}, loop: [1, 2]}",
    )
    .success();
    let before = archives(&lab);
    lab.play("- {name: last, vm_backup: {storage: local, keep: 2}}")
        .plan("")
        .says(&before[2])
        .never_says(&before[3]);
    let newest = lab.run().success().task("web1", "last").result["archive"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        archives(&lab),
        [
            before[0].clone(),
            before[1].clone(),
            before[3].clone(),
            newest
        ]
    );
    lab.play("- vm_backup: {storage: local, keep: 2, max_age: 3600}")
        .settled();
    lab.refuses("- vm_backup: {storage: ceph}")
        .says("content type `backup`");
}

#[test]
fn a_storages_own_retention_neither_prunes_nor_limits() {
    let access = "users: {ops@pve: {tokens: {ci: {privsep: false}}}}\n\
                  roles: {Ops: [VM.Audit, VM.Backup, Datastore.AllocateSpace]}\nacl: [{path: /, to: ops@pve, role: Ops}]";
    let lab = Lab::new(&format!("{}{access}", with_web1("", "")));
    lab.sim
        .api("PUT", "/storage/local", &[("prune-backups", "keep-last=1")])
        .unwrap();
    lab.apply("- {vm_backup: {storage: local}, loop: [1, 2]}")
        .success();
    assert_eq!(archives(&lab).len(), 2);
    let limited = lab
        .command("run", "")
        .env("PVE_TOKEN", lab.sim.token_of("ops@pve!ci").unwrap())
        .run();
    limited
        .exits(2)
        .says("max backup limit of 1")
        .says("Datastore.Allocate on /storage/local");
}

#[test]
fn a_backup_waits_for_the_vms_file_lock() {
    let lab = Lab::new(&with_web1("", ""));
    lab.sim.hold_vm_lock(101, 1e6).unwrap();
    let mut run = lab
        .play("- vm_backup: {storage: local}")
        .command("run", "")
        .spawn();
    eventually("a second try", || {
        lab.sent("POST", "/vzdump") > 1 || run.has_ended()
    });
    lab.sim.release_locks();
    run.wait().success();
    assert_eq!(archives(&lab).len(), 1);
}

#[test]
fn retention_spares_a_backup_that_was_renamed() {
    let lab = Lab::new(&with_web1("", ""));
    lab.apply("- vm_backup: {storage: local}").success();
    let renamed = "local:backup/golden-101-before-upgrade.vma.zst";
    let path = |volid: &str| lab.sim.file_path("pve1", volid).unwrap();
    std::fs::rename(path(&archives(&lab)[0]), path(renamed)).unwrap();
    let filter = [("content", "backup"), ("vmid", "101")];
    let listed = lab
        .sim
        .api("GET", "/nodes/pve1/storage/local/content", &filter)
        .unwrap();
    assert_eq!(listed[0]["notes"], "pvbook: web1");

    lab.apply("- vm_backup: {storage: local, keep: 1}")
        .success();
    let kept = archives(&lab);
    assert_eq!((kept.len(), kept[0].as_str()), (2, renamed));
}
