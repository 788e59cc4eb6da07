//! What a newcomer gets wrong, in the project that `pvbook init` writes.

use crate::support::{Project, Sim};

const RUN: &str = "run playbooks/fleet.yml --sim-time-scale 0.002";

fn starter() -> Project {
    let project = Project::new();
    project.run("init .").success();
    project
}

fn misspelt(file: &str, right: &str, wrong: &str) -> Project {
    let project = starter();
    assert!(project.read(file).contains(right), "{right} in {file}");
    project.write(file, &project.read(file).replacen(right, wrong, 1));
    project
}

#[test]
fn habits_from_other_tools_get_a_tip() {
    let project = starter();
    project
        .run("playbooks/fleet.yml")
        .exits(1)
        .says("`pvbook run playbooks/fleet.yml`");
    project.run("apply").exits(1).says("`pvbook run PLAYBOOK`");
    project
        .run("run playbooks/fleet.yml --dry-run")
        .exits(1)
        .says("`pvbook plan PLAYBOOK`");
    project
        .run("run fleet.yml")
        .exits(1)
        .says("or `playbooks/fleet.yml`?");
    project
        .run("doc clone")
        .exits(1)
        .says("did you mean `ct_clone`, `vm_clone`?");
}

#[test]
fn a_run_that_does_nothing_says_why() {
    let project = starter();
    project
        .run(&format!("{RUN} -t web"))
        .success()
        .says("no task to run has the tag `web`");
    std::fs::remove_file(project.path("ansible.cfg")).unwrap();
    project.run(RUN).success().says("there is no inventory");
}

#[test]
fn hosts_that_match_nothing_are_pointed_at() {
    let project = misspelt("playbooks/fleet.yml", "hosts: fleet", "hosts: flet");
    for command in ["validate playbooks/fleet.yml", RUN] {
        project
            .run(command)
            .success()
            .says("|   hosts: flet")
            .says("did you mean `fleet`?");
    }
    project.write(
        "first.yml",
        "- {hosts: localhost, tasks: [add_host: {name: a, groups: flet}]}",
    );
    project
        .run("validate first.yml playbooks/fleet.yml")
        .success()
        .never_says("warning");
}

#[test]
fn a_failure_that_every_host_has_is_spelt_out_for_the_first() {
    let ran = misspelt("playbooks/fleet.yml", "vm_cores", "vm_core")
        .run(RUN)
        .exits(2);
    assert_eq!(ran.stdout.matches("(as on web").count(), 2, "{ran}");
    ran.says("^^^^^^^").says("did you mean `vm_cores`?");
}

#[test]
fn a_name_that_the_cluster_lacks_is_pointed_at_where_it_is_written() {
    for (right, wrong, meant) in [
        (
            "vm_template: debian-12",
            "vm_template: debian12",
            "debian-12",
        ),
        ("# vm_storage: ceph", "vm_storage: cep", "ceph"),
        ("pve_node: pve2", "pve_node: pvee2", "pve2"),
    ] {
        let project = misspelt("inventory/fleet.yml", right, wrong);
        let carets = format!(
            " {}\n",
            "^".repeat(wrong.split(' ').next_back().unwrap().len())
        );
        for command in [RUN, "plan playbooks/fleet.yml --sim"] {
            let ran = project
                .run(command)
                .exits(2)
                .says("--> inventory/fleet.yml:")
                .says(wrong)
                .says(&carets);
            ran.says(&format!("= help: did you mean `{meant}`?"));
        }
    }
}

#[test]
fn a_problem_that_every_item_of_a_loop_has_is_said_once() {
    let sim = Sim::start();
    let task = "{vm_clone: {template: alma, name: '{{ item }}'}, loop: [a, b, c]}";
    let project = super::project(&[task]).against(&sim);
    let failure = project
        .json("run site.yml -i hosts -l web1")
        .exits(2)
        .task("web1", "vm_clone")
        .result;
    assert_eq!(
        failure["msg"]
            .as_str()
            .unwrap()
            .matches("there is no template")
            .count(),
        1,
        "{failure}"
    );
}

#[test]
fn a_private_key_given_by_mistake_is_not_quoted() {
    let task = r#"vm_config: {sshkeys: "-----BEGIN OPENSSH PRIVATE KEY-----\ncanary"}"#;
    let ran = super::project(&[task]).run("validate site.yml").exits(1);
    ran.says("= help: give the public one").never_says("canary");
}
