//! `--sim` and its flags, `sim serve`, and the plan of VMs.

use rustix::process::Signal;

use crate::support::{Project, Sim};

const CLONE: &str = "exec vm_clone template=debian-12 name=one vmid=150 --sim-time-scale 0.002";

#[test]
fn any_sim_flag_keeps_the_run_away_from_real_clusters_and_programs() {
    let real = Sim::start();
    let project = Project::new().against(&real);
    assert_eq!(project.json(CLONE).success().changed(), 1);
    assert!(real.requests().is_empty());
    let ran = project
        .json("exec command touch escaped --sim-seed 1")
        .success();
    assert_eq!(ran.task("localhost", "command").status, "undetermined");
    assert!(!project.path("escaped").exists());
}

#[test]
fn faults_are_injected_and_bad_values_refused() {
    let project = Project::new();
    project
        .run(&format!(
            "{CLONE} --sim-fault 500=planted,method=POST,path=/clone"
        ))
        .exits(2)
        .says("planted");
    for bad in [
        "--sim-fault 123",
        "--sim-pve-version 6.4",
        "--sim-time-scale nan",
        "--sim-cluster gone.yml",
    ] {
        let value = bad.split(' ').next_back().unwrap();
        project
            .run(&format!("exec debug {bad}"))
            .exits(1)
            .says(value);
    }
}

#[test]
fn a_plan_marks_what_is_created_and_destroyed() {
    let play = |task: &str| format!("- {{hosts: localhost, gather_facts: false, tasks: [{task}]}}");
    let project = Project::new()
        .with(
            "make.yml",
            &play("vm_clone: {template: debian-12, name: two, vmid: 151}"),
        )
        .with("remove.yml", &play("vm_destroy: {name: one, vmid: 150}"));
    project.run(&format!("{CLONE} --sim-state state")).success();
    let plan = "plan make.yml remove.yml --sim-state state --sim-time-scale 0.002";
    let ran = project
        .run(plan)
        .success()
        .says("- one (150 on pve1)")
        .says("[destroys]")
        .says("+ two (151 on pve1)");
    ran.says("Plan: 1 to create, 0 to change, 1 to destroy.");
    assert_eq!(
        project.json(plan).success().events("plan")[0]["impacts"]["destroys"],
        1
    );
}

#[test]
fn sim_serve_prints_how_to_reach_it_and_saves_its_state_when_stopped() {
    let project = Project::new();
    let serve =
        "sim serve --time-scale 0.002 --pve-version 8.4 --root disks --state state --requests log";
    let mut server = project.pvbook(serve).spawn();
    let greeting = server.wait_for("}\n").document();
    let field = |name: &str| greeting[name].as_str().unwrap();
    assert!(field("url").starts_with("https://127.0.0.1:"));
    let client = |arguments: &str| {
        let command = project
            .pvbook(arguments)
            .env("PVE_URL", field("url"))
            .env("PVE_TOKEN", field("token"));
        command.env("PVE_FINGERPRINT", field("fingerprint")).run()
    };
    client("exec vm_clone template=debian-12 name=one vmid=150").success();
    assert!(project.path("disks").is_dir());
    server.signal(Signal::TERM);
    server.wait().success();
    let clone = r#""method":"POST","path":"/nodes/pve1/qemu/9000/clone","status":200}"#;
    assert_eq!(
        project
            .read("log")
            .lines()
            .filter(|line| line.ends_with(clone))
            .count(),
        1
    );
    assert_eq!(
        project
            .json(&format!("{CLONE} --sim-state state"))
            .success()
            .changed(),
        0
    );
}

#[test]
fn a_call_that_the_simulator_does_not_model_is_undetermined() {
    let project = Project::new();
    for task in [
        "pve_api method=POST path=/nodes/pve1/apt/update",
        "pve_resource path=/cluster/acme/plugins key=plugin id=a",
    ] {
        let ran = project
            .json(&format!("exec {task} --sim"))
            .success()
            .says("does not model");
        assert_eq!(ran.tasks()[0].status, "undetermined");
    }
}

#[test]
fn a_run_without_a_cluster_says_so_once() {
    let project = Project::new();
    project.run("init .").success();
    let ran = project.run("run playbooks/fleet.yml").exits(2);
    assert_eq!(ran.stdout.matches("Failed on ").count(), 1, "{ran}");
}

#[test]
fn running_guests_use_their_nodes_memory() {
    let sim = Sim::of(
        "guests: [{vmid: 101, name: a, node: pve2, running: true, config: {memory: 8192}}]",
    );
    let nodes = Project::new()
        .against(&sim)
        .json("exec node_info")
        .success()
        .tasks()
        .remove(0)
        .result;
    let used = |index: usize| nodes["nodes"][index]["mem"].as_u64().unwrap();
    assert_eq!(used(1) - used(0), 8 << 30);
}
