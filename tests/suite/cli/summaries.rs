//! What an operator acts on: the plan's summary, errors, and the retry command.

use super::project;
use crate::support::{Project, Ran, Sim};

fn fleet(hosts: &str, tasks: &str) -> Project {
    Project::new().with("hosts", hosts).with(
        "site.yml",
        &format!("- hosts: all\n  gather_facts: false\n  tasks: [{tasks}]\n"),
    )
}

fn four_vms() -> Sim {
    Sim::of(
        "
        name: prod-east
        guests:
          - {vmid: 101, name: web1, running: true, config: {onboot: 0}}
          - {vmid: 102, name: web2, running: true, config: {onboot: 0}}
          - {vmid: 103, name: web3, running: true, config: {onboot: 0}}
          - {vmid: 104, name: web4, running: true, config: {onboot: 1}}
        ",
    )
}

/// The hosts that the printed retry command runs on, once the cause is mended.
fn retried(project: &Project, failed: &Ran) -> Vec<String> {
    let (_, arguments) = failed
        .stdout
        .lines()
        .last()
        .unwrap()
        .split_once("pvbook ")
        .unwrap();
    project
        .json(&format!("{arguments} -e mended=1"))
        .success()
        .recap()
        .into_keys()
        .collect()
}

#[test]
fn a_plan_names_its_cluster() {
    let sim = four_vms();
    let project = fleet("web1", "vm_config: {onboot: true}").against(&sim);
    project
        .run("plan site.yml -i hosts")
        .success()
        .says(&format!("Cluster: prod-east at {}\n", sim.url()));
    let plan = project
        .json("plan site.yml -i hosts")
        .success()
        .events("plan")
        .remove(0);
    assert_eq!(
        plan["clusters"],
        serde_json::json!([{"name": "prod-east", "url": sim.url(), "hosts": ["web1"]}])
    );
    fleet("web1", "vm_clone: {template: debian-12}")
        .run("plan site.yml -i hosts --sim")
        .says("(simulated)");
}

#[test]
fn a_plan_of_two_clusters_says_which_host_is_in_which() {
    let (east, west) = (
        four_vms(),
        Sim::of("{name: prod-west, guests: [{vmid: 101, name: db1}]}"),
    );
    let line = |host: &str, sim: &Sim| {
        let (url, token, fingerprint) = (sim.url(), sim.token(), sim.fingerprint());
        format!("{host} pve_url={url} pve_token={token} pve_fingerprint={fingerprint}\n")
    };
    let project = fleet(
        &(line("web1", &east) + &line("db1", &west)),
        "vm_config: {onboot: true}",
    );
    let ran = project.run("plan site.yml -i hosts").success();
    ran.says(&format!("prod-east at {}\n    web1\n", east.url()))
        .says(&format!("prod-west at {}\n    db1\n", west.url()));
    project
        .run("run site.yml -i hosts --sim")
        .exits(2)
        .says("--sim simulates one cluster");
    project
        .run("plan site.yml -i hosts --sim -l db1")
        .never_says("simulates one cluster");
}

#[test]
fn hosts_with_the_same_block_share_it_and_each_is_counted() {
    let sim = four_vms();
    let project = fleet(
        "web[1:4]",
        "{vm_config: {onboot: true}}, {name: probe, command: 'true'}",
    )
    .against(&sim);
    let ran = project.run("plan site.yml -i hosts").success();
    ran.says(
        "\n~ web1 (101 on pve1), web2 (102 on pve1), web3 (103 on pve1)\n    ~ onboot: 0 -> 1  [live]\n\n",
    )
    .says("\n? web1, web2, web3, web4\n    ? probe  [undetermined]\n")
    .says("0 to create, 3 to change, 0 to destroy.\nChanges: 3 live.\nUndetermined: 4 tasks");
}

#[test]
fn a_guest_that_is_destroyed_and_made_again_counts_as_both() {
    let sim = Sim::of(
        "{templates: [{vmid: 9000, name: base, config: {scsi0: 'local-lvm:3'}}], guests: [{vmid: 101, name: web1}]}",
    );
    let project = fleet(
        "web1 pve_vmid=101",
        "{vm_destroy: }, {vm_clone: {template: base}}",
    )
    .against(&sim);
    let ran = project.run("plan site.yml -i hosts").success();
    ran.says("\n-/+ web1 (101 on pve1)\n")
        .says("1 to create, 0 to change, 1 to destroy.");
}

#[test]
fn one_mistake_is_one_error() {
    let sim = Sim::start();
    for module in [
        "vm_clone: {template: debian-12, storage: cehp",
        "vm_create: {net0: 'virtio,bridge=cehp'",
    ] {
        let project = fleet("web1 pve_vmid=101", &format!("{module}, node: auto}}")).against(&sim);
        for verb in ["run", "plan"] {
            let ran = project
                .run(&format!("{verb} site.yml -i hosts"))
                .exits(2)
                .says("pve2 and pve3");
            assert_eq!(ran.stdout.matches("`cehp`").count(), 1, "{ran}");
            assert!(ran.contains("site.yml:3:"), "the line is shown\n{ran}");
        }
    }
    let looping = project(&["{fail: {msg: 'no {{ item }}'}, loop: [room]}"]);
    let ran = looping.run("run site.yml -i hosts -l web1").exits(2);
    assert_eq!(ran.stdout.matches("no room").count(), 1, "{ran}");
}

#[test]
fn the_summary_repeats_an_error_that_has_scrolled_away() {
    let mut tasks = vec!["{fail: {msg: disk full}, when: inventory_hostname == 'web1'}"];
    tasks.extend(["set_fact: {a: 1}"; 30]);
    project(&tasks)
        .run("run site.yml -i hosts")
        .exits(2)
        .says("(site.yml:5)\n    disk full\n");
}

#[test]
fn the_retry_command_covers_every_host_that_is_not_done() {
    let failing = "gather_facts: false, tasks: [{fail: , when: inventory_hostname == 'web2' and mended is undefined}]";
    let later = "{hosts: 'web1,web4', gather_facts: false, tasks: [debug: ]}";
    for (plays, files, expected) in [
        (
            format!("[{{hosts: all, serial: 1, {failing}}}]"),
            "",
            "web2 web3 web4",
        ),
        (
            format!("[{{hosts: all, serial: 2, any_errors_fatal: true, {failing}}}]"),
            "",
            "web1 web2 web3 web4",
        ),
        (
            format!("[{{hosts: 'web2,web3', serial: 1, {failing}}}, {later}]"),
            "",
            "web1 web2 web3 web4",
        ),
        (
            format!("[{{hosts: 'web2,web3', {failing}}}]"),
            "later.yml",
            "web1 web2 web3 web4",
        ),
        (
            format!("[{{hosts: 'web2,web3', {failing}}}, {later}]"),
            "",
            "web2",
        ),
    ] {
        let project = Project::new()
            .with("hosts", "web[1:4]")
            .with("site.yml", &plays)
            .with("later.yml", &format!("[{later}]"));
        let failed = project
            .run(&format!("run site.yml {files} -i hosts"))
            .exits(2);
        assert_eq!(
            retried(&project, &failed).join(" "),
            expected,
            "{plays} {files}"
        );
    }
}

#[test]
fn the_retry_command_reaches_a_host_that_another_host_added() {
    let plays = "
        - {hosts: node, gather_facts: false, tasks: [add_host: {name: new, groups: made}]}
        - {hosts: made, gather_facts: false, tasks: [{fail: , when: mended is undefined}]}";
    let project = Project::new().with("hosts", "node").with("site.yml", plays);
    let failed = project.run("run site.yml -i hosts").exits(2);
    assert_eq!(retried(&project, &failed), ["new", "node"]);
}

#[test]
fn the_retry_command_covers_the_hosts_of_a_refused_play() {
    let sim = four_vms();
    let bridge =
        "{{ 'nowhere' if inventory_hostname == 'web2' and mended is undefined else 'vmbr0' }}";
    let project = fleet(
        "web[1:3]",
        &format!("vm_nic: {{nic: net0, bridge: \"{bridge}\"}}"),
    )
    .against(&sim);
    let failed = project.run("run site.yml -i hosts").exits(2);
    assert_eq!(retried(&project, &failed), ["web1", "web2", "web3"]);
}

#[test]
fn the_totals_count_each_guest_that_goes_and_each_that_comes() {
    let sim = four_vms();
    let clone = "vm_clone: {template: debian-12}";
    let plan = |host: &str, tasks: &str| {
        let project = fleet(host, tasks).against(&sim);
        project.run("plan site.yml -i hosts").success()
    };
    plan(
        "web1 pve_vmid=101",
        &format!("vm_power: {{state: stopped}}, vm_destroy: {{}}, {clone}"),
    )
    .says("-/+ web1")
    .says("Plan: 1 to create, 0 to change, 1 to destroy.");
    plan("web9 pve_vmid=109", &format!("{clone}, vm_destroy: {{}}"))
        .says("Plan: 1 to create, 0 to change, 1 to destroy.");
    plan(
        "web9 pve_vmid=109",
        &format!("{clone}, vm_config: {{cores: 3}}"),
    )
    .says("Plan: 1 to create, 0 to change, 0 to destroy.");
}
