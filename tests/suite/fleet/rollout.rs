//! The shipped example, on every PVE version.

use pvbook_sim::{Options, Version};

use super::lab::{GIB, Lab};
use crate::remote::sshd::Sshd;
use crate::support::{Project, repository};

pub fn copy_example(project: &Project) {
    copy_playbook(project, "playbooks/fleet.yml");
}

fn copy_playbook(project: &Project, playbook: &str) {
    for (to, from) in [
        ("site.yml", playbook),
        ("files/web.yml", "playbooks/files/web.yml"),
        ("files/db.yml", "playbooks/files/db.yml"),
        ("inventory/fleet.yml", "inventory/demo.yml"),
    ] {
        project.write_bytes(to, &std::fs::read(repository(from)).unwrap());
    }
}

const STEP_BY_STEP: &str = "playbooks/step-by-step.yml";

/// The cluster that an example has made.
fn rolled_out(playbook: &str, version: Version) -> Lab {
    let lab = Lab::start(Options {
        version: Some(version),
        ..Lab::options("")
    });
    copy_playbook(&lab.project, playbook);
    let first = lab.run().success();
    let state = lab.sim.state();
    assert_eq!(lab.vmids().len(), 12);
    for (name, vmid, node, cores, size, package) in [
        ("web5", 105, "pve2", "2", 20, "nginx"),
        ("db3", 203, "pve3", "4", 40, "postgresql"),
    ] {
        let guest = &state.guests[&vmid];
        assert_eq!(
            (guest.name(), guest.node.as_str(), guest.config.get("cores")),
            (Some(name), node, Some(cores))
        );
        assert_eq!(state.disk(vmid, "scsi0").unwrap().size, size * GIB);
        assert!(guest.received().unwrap().vendor_data.contains(package));
    }
    assert!(
        state
            .disk(203, "scsi0")
            .unwrap()
            .volid
            .starts_with("local-lvm:")
    );
    assert!(
        lab.vmids()
            .iter()
            .all(|vmid| state.guests[vmid].running && state.guests[vmid].boots.len() == 1)
    );
    assert_eq!(
        first.task("db2", "Show the address").result["msg"],
        "192.0.2.22"
    );
    assert!(state.strays().is_empty() && state.locks().is_empty());
    lab.settled();
    lab
}

fn separate_tasks_follow_a_snippet(version: Version) {
    let lab = rolled_out(STEP_BY_STEP, version);
    lab.project.write(
        "files/db.yml",
        "#cloud-config\npackages: [mariadb-server]\n",
    );
    lab.without_writes(|| lab.run())
        .exits(2)
        .says("keeps its instance-id");
    lab.project.write(
        "files/db.yml",
        "#cloud-config\nbootcmd: [apt-get install mariadb-server]\n",
    );
    let (edited, requests) = lab.recording(|| lab.run().success());
    let mut rebuilt: Vec<_> = requests
        .iter()
        .filter(|r| r.is_write() && r.path.ends_with("/cloudinit"))
        .map(|r| r.path.as_str())
        .collect();
    rebuilt.sort_unstable();
    assert_eq!(
        rebuilt,
        [
            "/nodes/pve1/qemu/201/cloudinit",
            "/nodes/pve2/qemu/202/cloudinit",
            "/nodes/pve3/qemu/203/cloudinit"
        ]
    );
    assert!(
        edited
            .recap()
            .iter()
            .all(|(host, counts)| (counts.changed > 0) == host.starts_with("db"))
    );
    let image = lab
        .sim
        .state()
        .disk(202, "ide2")
        .unwrap()
        .cloud_init
        .clone()
        .unwrap();
    assert!(image.vendor_data.contains("mariadb-server"));
    assert_eq!(lab.guest(202).boots.len(), 1, "nothing is rebooted unasked");
    lab.settled();
}

#[test]
fn the_example_works_on_the_oldest_and_the_newest_version() {
    let [oldest, .., newest] = Version::ALL;
    for version in [oldest, newest] {
        rolled_out("playbooks/fleet.yml", version);
    }
}

#[test]
fn vm_takes_over_what_the_separate_tasks_have_made() {
    let lab = Lab::new("");
    copy_playbook(&lab.project, STEP_BY_STEP);
    lab.run_with("-l web1,db2").success();
    copy_example(&lab.project);
    let ran = lab.without_writes(|| lab.run_with("-l web1,db2").success());
    assert_eq!(ran.changed(), 0);
}

#[test]
fn the_separate_tasks_work_on_pve_7() {
    Version::ALL
        .into_iter()
        .take(1)
        .for_each(separate_tasks_follow_a_snippet);
}

#[test]
fn the_separate_tasks_work_on_every_later_version() {
    Version::ALL
        .into_iter()
        .skip(1)
        .for_each(separate_tasks_follow_a_snippet);
}

/// The command that runs an example on the built-in simulator, and keeps its state.
fn simulated(playbook: &str) -> String {
    let (playbook, inventory) = (repository(playbook), repository("inventory/demo.yml"));
    format!("run {playbook:?} -i {inventory:?} --sim --sim-state state.json --sim-time-scale 0.01")
}

#[test]
fn the_first_command_of_the_readme_works_and_its_state_is_kept() {
    let (project, line) = (Project::new(), simulated("playbooks/fleet.yml"));
    let first = project.json(&line).success().never_says("warning:");
    assert_eq!((first.recap().len(), first.changed()), (12, 12));
    assert_eq!(project.json(&line).success().changed(), 0);
}

#[test]
fn hosts_share_the_uploads_of_a_snippet() {
    let (project, line) = (Project::new(), simulated(STEP_BY_STEP));
    let plan = project.run(&line.replacen("run", "plan", 1)).success();
    assert_eq!(plan.stdout.matches("+#cloud-config").count(), 2, "{plan}");
    plan.says("(as shown for web1)");
    let first = project.json(&line).success();
    // Two files on each of three nodes, however many hosts ask for them. One host may write all three.
    let uploads = first
        .tasks()
        .into_iter()
        .filter(|task| task.name.contains("vendor snippet") && task.status == "changed");
    assert!((2..=6).contains(&uploads.count()));
    let state: serde_json::Value = serde_json::from_str(&project.read("state.json")).unwrap();
    for file in ["snippets/pvbook-web.yml", "snippets/pvbook-db.yml"] {
        assert_eq!(
            state["files"].to_string().matches(file).count(),
            3,
            "{file}"
        );
    }
    assert_eq!(project.json(&line).success().changed(), 0);
}

#[test]
fn a_misspelling_stops_the_run_before_any_request() {
    for (task, wrong, right) in [
        ("vm_clon: {template: debian-12}", "vm_clon", "vm_clone"),
        (
            "vm_clone: {template: debian-12, memroy: 2048}",
            "memroy",
            "memory",
        ),
        (
            "{vm_power: {state: started}, regsiter: vm}",
            "regsiter",
            "register",
        ),
    ] {
        let lab = Lab::new("");
        lab.play(&format!("- vm_clone: {{template: debian-12}}\n- {task}\n"));
        lab.command("run", "")
            .run()
            .exits(1)
            .says("site.yml:6")
            .says(wrong)
            .says(&format!("`{right}`"));
        assert_eq!(lab.sim.request_count(), 0);
    }
}

#[test]
fn a_module_runs_ad_hoc_by_id_and_over_hosts() {
    let lab = Lab::new("").numbered(3);
    lab.apply("- vm_clone: {template: debian-12}").success();
    let resized = lab
        .project
        .json("exec disk_resize vmid=101 disk=scsi0 size=40G")
        .success();
    assert_eq!(resized.tasks()[0].result["name"], "vm1");
    lab.project
        .json("exec disk_resize disk=scsi0 size=50G -i inventory -l vm2,vm3")
        .success();
    let state = lab.sim.state();
    assert_eq!(
        [101, 102, 103].map(|vmid| state.disk(vmid, "scsi0").unwrap().size / GIB),
        [40, 50, 50]
    );
    lab.without_writes(|| {
        lab.project
            .run("exec disk_resize vmid=101 disk=scsi0 size=50")
    })
    .exits(1)
    .says("unit");
}

#[test]
fn heavy_tasks_keep_to_the_limits() {
    let lab = Lab::start(Options {
        time_scale: 0.02,
        ..Lab::options("")
    })
    .numbered(9);
    lab.play("- vm_clone: {template: debian-12, storage: ceph}");
    lab.run_with("-e pve_storage_limit=3 -e pve_node_limit=9 -l vm1,vm2,vm3,vm4,vm5")
        .success();
    assert!(lab.sim.state().peak_tasks(|task| task.kind == "qmclone") <= 3);
    let earlier = lab.sim.state().tasks.last().unwrap().began;
    lab.run_with("-e pve_node_limit=1").success();
    assert_eq!(
        lab.sim
            .state()
            .peak_tasks(|task| task.kind == "qmclone" && task.began > earlier),
        1
    );
}

const UPLOAD: &str =
    "- {name: upload, snippet_upload: {storage: local, filename: \"it's $(a) b.yml\", src: data}}";

fn uploaded(lab: &Lab) -> std::path::PathBuf {
    lab.sim
        .file_path("pve1", "local:snippets/x")
        .unwrap()
        .with_file_name("it's $(a) b.yml")
}

#[test]
#[ignore = "needs sshd"]
fn a_snippet_goes_over_real_ssh_once_and_is_compared_by_content() {
    let (lab, sshd) = (
        Lab::new("").hosts("a: {pve_node: pve1}, b: {pve_node: pve1}"),
        Sshd::start(),
    );
    lab.reach_nodes(sshd.vars().to_string().trim_matches(['{', '}']));
    let bytes = b"#!/bin/sh\necho '\xff $(x)'\nno line end";
    lab.project.write_bytes("data", bytes);
    assert_eq!(lab.apply(UPLOAD).success().changed(), 1);
    assert_eq!(std::fs::read(uploaded(&lab)).unwrap(), bytes);
    assert!(sshd.logins() > 0);
    lab.settled();
    // The same size, so only the content tells.
    std::fs::write(uploaded(&lab), bytes.map(|_| b'x')).unwrap();
    assert_eq!(lab.run().success().changed(), 1);
    assert_eq!(std::fs::read(uploaded(&lab)).unwrap(), bytes);
    assert_eq!(
        std::fs::read_dir(uploaded(&lab).parent().unwrap())
            .unwrap()
            .count(),
        1,
        "no temporary file is left"
    );
}

#[test]
#[ignore = "needs sshd, root, sudo and tcsh"]
fn f2_a_snippet_is_written_through_sudo_from_another_login_shell() {
    let (lab, sshd) = (Lab::new(""), Sshd::with_accounts(""));
    let mut login = sshd.vars();
    login["ansible_user"] = "tcsh".into();
    lab.reach_nodes(login.to_string().trim_matches(['{', '}']));
    let text = "#cloud-config\nruncmd: ['echo !! $HOME `x` \\']\n";
    lab.project.write("data", text);
    lab.apply(UPLOAD).exits(2).says("ansible_become");
    login["ansible_become"] = true.into();
    lab.reach_nodes(login.to_string().trim_matches(['{', '}']));
    lab.run().success();
    assert_eq!(std::fs::read_to_string(uploaded(&lab)).unwrap(), text);
    lab.settled();
}
