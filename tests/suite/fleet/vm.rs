//! `vm`: one task describes a VM.

mod cloud_init;
mod sweeps;

use pvbook_sim::HaState;
use serde_json::{Value, json};

use super::lab::{GIB, Lab, with_web1};
use crate::support::Ran;

const WHOLE: &str = "
- vm:
    template: debian-12
    cores: '{{ cores | default(2) }}'
    memory: 4G
    disks:
      scsi0: {size: 20G, discard: 'on'}
      scsi1: {size: 100G, storage: ceph}
    ciuser: admin
    ipconfig0: {ip: 192.0.2.10/24, gw: 192.0.2.1}
    vendor_data: {packages: [nginx]}
    pool: web
    ha: started
    allow: '{{ allow | default([]) }}'
    state: '{{ state | default(omit) }}'
- {name: next, debug: {msg: '{{ ansible_host | default(0) }}'}}
";

fn lab() -> Lab {
    Lab::new("pools: {web: {}}")
}

fn result(ran: &Ran) -> Value {
    ran.task("web1", "vm").result
}

#[test]
fn a_new_vm_is_right_at_its_only_boot_and_the_next_task_has_its_address() {
    let lab = lab();
    let ran = lab.apply(WHOLE).success();
    let (guest, state) = (lab.guest(101), lab.sim.state());
    let [boot] = &guest.boots[..] else {
        panic!("{:#?}", guest.boots)
    };
    let at_boot = |key| boot.config.get(key).unwrap();
    assert_eq!((at_boot("cores"), at_boot("memory")), ("2", "4096"));
    assert!(at_boot("scsi0").contains("discard=on") && at_boot("scsi0").contains("size=20G"));
    assert!(at_boot("scsi1").starts_with("ceph:"));
    assert_eq!(state.disk(101, "scsi1").unwrap().size, 100 * GIB);
    let data = boot.cloud_init.as_ref().unwrap();
    assert!(data.user_data.contains("admin") && data.network_data.contains("192.0.2.10"));
    assert!(data.vendor_data.contains("nginx"));
    assert_eq!(guest.pool.as_deref(), Some("web"));
    assert_eq!(guest.ha, Some(HaState::Started));
    assert!(guest.pending.is_empty() && state.strays().is_empty());

    for ran in [ran, lab.settled()] {
        assert_eq!(
            result(&ran)["address"]
                .as_str()
                .zip(result(&ran)["cloud_init"].as_str()),
            Some(("192.0.2.10", "snippet"))
        );
        assert_eq!(ran.task("web1", "next").result["msg"], "192.0.2.10");
        assert!(ran.events("warning").is_empty(), "{ran}");
    }
}

#[test]
fn the_plan_for_a_missing_vm_shows_all_of_it() {
    lab()
        .play(WHOLE)
        .plan("")
        .success()
        .says("1 to create")
        .says("20G")
        .says("scsi1: ceph:100")
        .says("pvbook-ci-101-vendor.yml")
        .says("192.0.2.10")
        .says("running")
        .never_says("nginx")
        .never_says("undetermined");
}

#[test]
fn a_change_that_needs_a_reboot_is_reported_until_that_is_allowed() {
    let lab = lab();
    lab.apply(WHOLE).success();
    let first = lab.run_with("-e cores=4").success();
    let again = lab.without_writes(|| lab.run_with("-e cores=4").success());
    for ran in [first, again] {
        assert_eq!(result(&ran)["pending"], json!(["cores"]));
        ran.says("pending reboot");
    }
    assert_eq!(
        (lab.guest(101).boots.len(), &*lab.value(101, "cores")),
        (1, "2")
    );

    let allowed = "-e cores=4 -e allow=reboot";
    lab.plan(allowed).success().says("downtime");
    let ran = lab.run_with(allowed).success().never_says("pending reboot");
    assert_eq!(result(&ran)["reboot_needed"], false);
    assert_eq!(
        (lab.guest(101).boots.len(), &*lab.value(101, "cores")),
        (2, "4")
    );
    lab.without_writes(|| lab.run_with(allowed).success());
}

#[test]
fn power_and_ha_follow_the_task() {
    let lab = lab();
    let steps = [
        ("state: stopped", false, None),
        ("state: stopped, ha: true", false, Some(HaState::Stopped)),
        (
            "ha: {state: started, max_restart: 3}",
            true,
            Some(HaState::Started),
        ),
        ("ha: stopped", false, Some(HaState::Stopped)),
        ("ha: false", true, None),
    ];
    for (arguments, running, ha) in steps {
        lab.apply(&format!("- vm: {{template: debian-12, {arguments}}}"))
            .success();
        let guest = lab.guest(101);
        assert_eq!((guest.running, guest.ha), (running, ha), "{arguments}");
        lab.settled();
    }
    assert_eq!(lab.guest(101).boots.len(), 2);
}

#[test]
fn it_returns_only_when_cloud_init_has_ended_well() {
    let boot = |outcome: &str, seconds: u32| {
        let lab = Lab::new(&with_web1(
            "",
            &format!("behaviour: {{cloud_init: {outcome}}}"),
        ));
        let ran = lab.apply(&format!("- vm: {{timeout: {seconds}}}"));
        (lab, ran)
    };
    boot("hangs", 2).1.exits(2).says("cloud-init in VM 101");
    boot("not_installed", 200).1.success();
    let (lab, ran) = boot("error", 200);
    ran.exits(2).says("ended with errors");
    lab.settled().says("ended with errors");
}

#[test]
fn a_boot_that_cannot_be_seen_is_said_or_waited_for_in_vain() {
    let lab = Lab::new(&with_web1("agent: ~, ipconfig0: ip=192.0.2.8/24", ""));
    let ran = lab.apply("- vm:").success().says("may still be booting");
    assert_eq!(result(&ran)["address"], "192.0.2.8");
    lab.settled().never_says("may still be booting");

    let lab = Lab::new(&with_web1("", "behaviour: {no_agent: true}"));
    lab.apply("- vm: {timeout: 1}")
        .exits(2)
        .says("qemu-guest-agent");
    let ran = lab.play("- vm: {wait: false}").settled();
    assert_eq!(result(&ran)["address"], Value::Null);
}

#[test]
fn two_disks_are_moved_and_grown_in_one_task() {
    let lab = Lab::new(&with_web1(
        "scsi1: 'ceph:4', scsi2: 'ceph:4'",
        "running: true",
    ));
    lab.apply(
        "- vm: {disks: {scsi1: {storage: local-lvm, size: 8G}, scsi2: {storage: local-lvm}}}",
    )
    .success();
    let state = lab.sim.state();
    for (slot, size) in [("scsi1", 8), ("scsi2", 4)] {
        assert!(lab.value(101, slot).starts_with("local-lvm:"));
        assert_eq!(state.disk(101, slot).unwrap().size, size * GIB);
    }
    assert!(state.strays().is_empty());
    lab.settled();
}

#[test]
fn a_vm_that_the_separate_tasks_made_is_unchanged() {
    let lab = lab();
    lab.apply(
        r##"
        - snippet_upload: {storage: local, filename: web.yml, content: "#cloud-config\npackages: [nginx]\n"}
        - vm_clone: {template: debian-12, pool: web, cores: 2, cicustom: {vendor: "local:snippets/web.yml"}}
        - disk_resize: {disk: scsi0, size: 20G}
        - vm_disk: {disk: scsi1, storage: ceph, size: 100G}
        - cloudinit_regen:
        - vm_power: {state: started}
        - ha_resource: {state: started}
        "##,
    )
    .success();
    lab.play(
        r##"
        - vm:
            template: debian-12
            pool: web
            cores: 2
            disks: {scsi0: {size: 20G}, scsi1: {size: 100G, storage: ceph}}
            vendor_data: "#cloud-config\npackages: [nginx]\n"
            ha: started
            allow: [reboot]
        "##,
    );
    assert!(lab.settled().events("warning").is_empty());
}

#[test]
fn bad_arguments_are_refused_before_any_write() {
    let lab = lab();
    let cases = [
        ("disks: {scsi0: {size: 1G}}", "shrink"),
        ("disks: {scsi1: {size: 1G}}", "has no disk at scsi1"),
        ("disks: {scsi1: {size: 1G, storage: nowhere}}", "nowhere"),
        ("disks: {scsi0: {sise: 9G}}", "sise"),
        ("disks: {scsi0: 20G}", "size: 20G"),
        ("disks: {net0: {size: 9G}}", "takes a slot"),
        (
            "disks: {scsi1: {size: 9G}}, scsi1: 'ceph:9'",
            "in `disks` alone",
        ),
        ("state: started, ha: stopped", "disagree"),
        ("ha: {restarts: 2}", "restarts"),
        ("allow: [anything]", "unknown choice"),
        ("wait: false, timeout: 5", "turns off"),
        ("vendor_data: 'packages: [git]'", "#cloud-config"),
        (
            "vendor_data: {packages: []}, cicustom: 'user=local:snippets/a.yml'",
            "`cicustom`",
        ),
        ("user_data: {hostname: a}, ciuser: me", "voids ciuser"),
        ("cloud_init: iso", "goes with"),
        ("pool: nowhere", "nowhere"),
    ];
    for (arguments, problem) in cases {
        lab.refuses(&format!("- vm: {{template: debian-12, {arguments}}}"))
            .says(problem);
    }
    lab.refuses("- vm: {cores: 2}").says("give the `template`");
}

#[test]
fn a_strangers_vm_is_neither_changed_nor_destroyed() {
    let lab = Lab::new(&with_web1("", "")).hosts("web1: {}");
    lab.refuses("- vm: {template: debian-12, cores: 4}");
    lab.refuses("- vm: {state: absent}");
}
