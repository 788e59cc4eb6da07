//! What a rebuild replaces, and what it keeps.

use pvbook_sim::HaState;

use super::{ALLOW, TEMPLATES, assert_tidy, disk, other_template, running, system, task};
use crate::fleet::lab::{GIB, Lab};
use crate::support::repository;

#[test]
fn only_the_system_disk_is_exchanged_in_one_shutdown_and_boot() {
    let settings = "pool: web, ha: started, vendor_data: {packages: [git]}";
    let lab = running("pools: {web: {}}", settings);
    lab.apply(
        "- firewall_rule: {scope: guest, comment: ssh, action: ACCEPT, proto: tcp, dport: 22}\n\
         - backup_job: {name: nightly, schedule: '02:00', storage: local, guests: [101]}",
    )
    .success();
    let (before, objects) = (lab.guest(101), lab.sim.state().objects);
    let (old, data) = (disk(&lab, "scsi0"), disk(&lab, "scsi1"));

    lab.play(&task("new", &format!("{settings}, {ALLOW}")));
    let plan = lab.plan("").success().never_says("spare");
    let line = |text: &str| {
        plan.stdout
            .lines()
            .find(|line| line.contains(text))
            .unwrap_or_default()
    };
    assert!(line(&old.volid).contains("destroys"), "{plan}");
    assert!(line("status").contains("downtime"), "{plan}");
    plan.says("0 to create, 1 to change, 0 to destroy");

    let (ran, requests) = lab.recording(|| lab.run().success());
    let after = lab.guest(101);
    assert_eq!(system(&after), "new-system");
    assert!(after.running && after.ha == Some(HaState::Started));
    assert_eq!(after.boots.len(), before.boots.len() + 1);
    assert!(after.boots.last().unwrap().first_boot);
    for (key, value) in before.config.iter() {
        if key != "scsi0" && key != "description" {
            assert_eq!(after.config.get(key), Some(value.as_str()), "{key}");
        }
    }
    assert_eq!(
        (after.pool, lab.sim.state().objects),
        (before.pool, objects)
    );
    assert_eq!(disk(&lab, "scsi1"), data);
    let new = disk(&lab, "scsi0");
    assert_eq!(
        (new.size, new.base.as_deref()),
        (10 * GIB, Some("ceph:base-9001-disk-0"))
    );
    assert!(lab.value(101, "scsi0").contains("discard=on"));
    assert!(ran.tasks()[0].result["address"].is_string(), "{ran}");
    assert_tidy(&lab);
    lab.settled().never_says("rebuild");

    // All that takes time is done while the VM runs.
    let writes = requests.iter().filter(|request| request.is_write());
    let paths: Vec<_> = writes
        .map(|request| request.path.rsplit('/').next().unwrap())
        .collect();
    let shutdown = paths.iter().position(|path| *path == "shutdown").unwrap();
    assert_eq!(paths[shutdown..][..3], ["shutdown", "config", "start"]);
}

#[test]
fn the_new_disk_is_on_the_node_and_storage_of_the_old_one() {
    let lab = Lab::new(TEMPLATES).hosts("web1: {pve_vmid: 101, pve_node: pve2}");
    lab.apply(&task("old", "storage: local-lvm")).success();
    lab.apply(&task("new", ALLOW)).success();
    let new = disk(&lab, "scsi0");
    assert!(new.volid.starts_with("local-lvm:vm-101-"), "{new:?}");
    assert_eq!((new.node.as_deref(), new.size), (Some("pve2"), 10 * GIB));
    assert_eq!(system(&lab.guest(101)), "new-system");
    assert_tidy(&lab);
}

#[test]
fn a_second_disk_from_the_template_keeps_its_data_and_the_efi_disk_goes_with_the_system() {
    let config = "scsi0: 'ceph:3', scsi2: 'ceph:2', efidisk0: 'ceph:1', boot: order=scsi0, protection: 1, onboot: 1";
    let lab = Lab::new(&format!("{TEMPLATES}{}", other_template(config)));
    let of_generation = |number| {
        task(
            "other",
            &format!("protection: false, generation: {number}, {ALLOW}"),
        )
    };
    lab.apply(&of_generation(1)).success();
    let [system_disk, efi, second] = ["scsi0", "efidisk0", "scsi2"].map(|slot| disk(&lab, slot));
    lab.apply(&of_generation(2))
        .success()
        .says("keeps its own scsi2");
    assert_eq!(disk(&lab, "scsi2"), second);
    assert_ne!(disk(&lab, "scsi0").volid, system_disk.volid);
    assert_ne!(disk(&lab, "efidisk0").volid, efi.volid);
    assert_tidy(&lab);
    lab.settled();
}

#[test]
fn the_old_disk_counts_as_a_destroy_and_the_spare_does_not() {
    let lab = running("", "");
    let old = disk(&lab, "scsi0");
    lab.play(&task("new", ALLOW));
    lab.without_writes(|| lab.run_with("--max-destroy 0"))
        .exits(1)
        .says(&old.volid);
    lab.run_with("--max-destroy 1").success();
    assert_eq!(system(&lab.guest(101)), "new-system");
}

#[test]
fn a_vm_that_is_to_stay_stopped_is_not_started() {
    let lab = running("", "");
    lab.apply(&task("new", &format!("state: stopped, {ALLOW}")))
        .success();
    assert_eq!(
        (lab.guest(101).running, lab.guest(101).boots.len()),
        (false, 1)
    );
    assert_tidy(&lab);
    lab.apply(&task("new", "")).success();
    assert_eq!(system(&lab.guest(101)), "new-system");
}

#[test]
fn a_login_with_rights_only_in_the_pool_can_rebuild() {
    let cluster = "pools: {web: {}}\nlogin: ci@pve!t\nusers: {ci@pve: {tokens: {t: {privsep: false}}}}\n\
                   acl: [{path: /pool/web, to: ci@pve, role: PVEAdmin}, {path: /storage, to: ci@pve, role: PVEDatastoreUser},\
                   {path: /sdn, to: ci@pve, role: PVESDNUser}, {path: /vms/9000, to: ci@pve, role: PVETemplateUser},\
                   {path: /vms/9001, to: ci@pve, role: PVETemplateUser}]";
    let lab = running(cluster, "pool: web");
    lab.apply(&task("new", &format!("pool: web, {ALLOW}")))
        .success();
    assert_eq!(system(&lab.guest(101)), "new-system");
    assert_tidy(&lab);
}

#[test]
fn the_example_refreshes_one_vm_at_a_time_and_stops_at_a_broken_image() {
    let hosts = "web1: {pve_vmid: 101, pve_node: pve1}, web2: {pve_vmid: 102, pve_node: pve2}";
    let lab = Lab::new(TEMPLATES).hosts(hosts);
    let example = std::fs::read_to_string(repository("playbooks/image-refresh.yml")).unwrap();
    lab.project.write("site.yml", &example);
    let refresh = |template: &str| {
        lab.run_with(&format!(
            "--skip-tags health -e vm_template={template} -e vm_boot_timeout=2"
        ))
    };
    let systems = || [101, 102].map(|vmid| system(&lab.guest(vmid)));
    lab.run_with("--skip-tags health -e vm_template=old")
        .success();

    refresh("broken").exits(2);
    assert_eq!(systems(), ["old-system"; 2]);
    assert_eq!(lab.guest(102).boots.len(), 1);

    let (_, requests) = lab.recording(|| {
        lab.run_with("--skip-tags health -e vm_template=new")
            .success()
    });
    assert_eq!(systems(), ["new-system"; 2]);
    let writes = requests.iter().filter(|request| request.is_write());
    let power: Vec<_> = writes
        .filter_map(|request| request.path.split_once("/qemu/")?.1.split_once("/status/"))
        .collect();
    assert_eq!(
        power,
        [
            ("101", "shutdown"),
            ("101", "start"),
            ("102", "shutdown"),
            ("102", "start")
        ]
    );
}

#[test]
#[ignore = "needs sshd"]
fn an_ssh_task_follows_with_the_host_key_of_the_new_system() {
    let sshd = crate::remote::sshd::Sshd::start();
    let key = std::fs::read_to_string(sshd.path("host_key.pub")).unwrap();
    let known = format!("fixture {}\n", crate::fleet::lab::KEY_A);
    std::fs::write(sshd.path("known_hosts"), known).unwrap();
    let mut variables = sshd.vars();
    variables["pve_vmid"] = 101.into();
    let cluster = TEMPLATES.replace("new-system", &format!("'{}'", key.trim()));
    let lab = Lab::new(&cluster).hosts(&format!("web1: {variables}"));
    // Only the new system has the key that the server presents.
    lab.apply(&(task("old", "") + "- ping:"))
        .says("Host key verification failed");
    lab.apply(&(task("new", ALLOW) + "- ping:")).success();
}
