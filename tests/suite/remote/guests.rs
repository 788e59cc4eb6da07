//! The ways into a guest that has no route.

use std::cell::Cell;
use std::process::Stdio;

use pvbook_remote::{Attributes, Error, Script, Target};
use tokio::io::AsyncWriteExt;

use super::sshd::Sshd;
use super::tasks::{RUN, project};
use super::transport::AWKWARD;
use crate::support::{Project, Sim};

/// Does what the agent's `exec` does with `/bin/sh` and `input-data`.
async fn agent(text: String) -> Result<String, Error> {
    assert!(
        text.is_ascii() && text.len() < 50_000,
        "PVE would refuse this request"
    );
    let mut shell = tokio::process::Command::new("/bin/sh");
    let mut shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shell
        .stdin
        .take()
        .unwrap()
        .write_all(text.as_bytes())
        .await
        .unwrap();
    Ok(String::from_utf8(shell.wait_with_output().await.unwrap().stdout).unwrap())
}

#[tokio::test]
async fn short_texts_carry_any_script_input_and_output() {
    let (scratch, calls) = (tempfile::tempdir().unwrap(), Cell::new(0));
    let run = async |script: Script| {
        let send = |text, _| {
            calls.set(calls.get() + 1);
            Box::pin(agent(text)) as _
        };
        script.by_courier(&Target::local(), &send).await.unwrap()
    };
    let output = run(Script::new("cat; echo err >&2; exit 3").stdin(AWKWARD)).await;
    assert_eq!(
        (output.status, output.stdout_text(), output.stderr_text()),
        (3, AWKWARD.into(), "err\n".into())
    );
    assert_eq!(calls.get(), 1);

    let path = scratch.path().join("file").to_str().unwrap().to_owned();
    let data: Vec<u8> = (0..=255).cycle().take(100_001).collect();
    assert!(
        run(Script::write_file(
            &path,
            data.clone(),
            &Attributes::default()
        ))
        .await
        .success()
    );
    assert!(
        run(Script::new(format!("cat{}", format!(" {path}").repeat(25))))
            .await
            .stdout
            == data.repeat(25)
    );
}

#[tokio::test]
async fn a_result_is_collected_after_the_agent_has_lost_its_command() {
    let scratch = tempfile::tempdir().unwrap();
    let (started, runs) = (scratch.path().join("started"), scratch.path().join("runs"));
    let script = Script::new(format!(
        "echo once >>{}; touch {}; sleep 1; echo upgraded; exit 3",
        runs.display(),
        started.display()
    ));
    let restarting_agent = async |text: String, resume: Option<String>| {
        let mut shell = tokio::process::Command::new("/bin/sh")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        shell
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .await
            .unwrap();
        crate::support::eventually("the script to start", || started.exists());
        shell.kill().await.unwrap();
        agent(resume.unwrap()).await
    };
    let output = script
        .by_courier(&Target::local(), &|text, resume| {
            Box::pin(restarting_agent(text, resume))
        })
        .await
        .unwrap();
    assert_eq!(
        (output.status, output.stdout_text()),
        (3, "upgraded\n".into())
    );
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "once\n");
}

#[test]
fn nothing_is_run_in_a_guest_that_is_not_the_host() {
    let sim = Sim::start();
    let hosts = "all: {hosts: {
        stranger: {ansible_connection: qemu_agent, pve_vmid: 9000},
        debian-12: {ansible_connection: pct, pve_vmid: 9000},
        absent: {ansible_connection: qemu_agent}}}";
    let ran = project(hosts, "name: try, command: 'true'")
        .against(&sim)
        .json(RUN)
        .exits(4);
    for (host, expected) in [
        ("stranger", "nothing was run"),
        ("debian-12", "nothing was run"),
        ("absent", "there is no"),
    ] {
        assert!(
            ran.task(host, "try").result["msg"]
                .as_str()
                .unwrap()
                .contains(expected),
            "{ran}"
        );
    }
    assert!(sim.writes().is_empty());
}

/// Adds the `ssh` called `node`, which leads to this machine. There everyone passes for root, and
/// `pct` only notes its arguments.
fn with_nodes(project: Project) -> Project {
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    project
        .with_script(
            "bin/node",
            "#!/bin/sh\nshift $(($# - 2)); NODE=$1 exec /bin/sh\n",
        )
        .with_script("bin/id", "#!/bin/sh\necho root\n")
        .with_script(
            "bin/pct",
            "#!/bin/sh\nexport ENTERED=\"$1 $2 $3\"; shift 3; exec \"$@\"\n",
        )
        .with_env("PATH", path)
}

#[test]
fn pct_exec_on_the_node_leads_into_the_container() {
    let hosts = "all: {hosts: {box: {ansible_connection: community.proxmox.proxmox_pct_remote, proxmox_vmid: 105, ansible_ssh_executable: node}}}";
    let ran = with_nodes(project(hosts, "name: inside, shell: echo $ENTERED"))
        .json(RUN)
        .success();
    assert_eq!(ran.task("box", "inside").result["stdout"], "exec 105 --");
}

#[test]
fn a_container_is_entered_on_the_node_that_the_cluster_names() {
    let sim = Sim::of("guests: [{vmid: 200, type: lxc, node: pve2, name: box, running: true}]");
    let hosts = "all: {hosts: {box: {ansible_connection: pct}, 'pve[1:3]': {ansible_ssh_executable: node, ansible_host: '{{ inventory_hostname }}.example.com'}}}";
    let project = with_nodes(project(hosts, "name: inside, shell: echo $NODE $ENTERED"));
    let ran = project
        .against(&sim)
        .json(&format!("{RUN} -l box"))
        .success();
    assert_eq!(
        ran.task("box", "inside").result["stdout"],
        "pve2.example.com exec 200 --"
    );
    assert!(sim.writes().is_empty());
}

#[test]
fn a_plan_sends_nothing_to_a_guest_agent_and_check_mode_looks() {
    let sim = Sim::of("guests: [{vmid: 101, name: box, running: true, config: {agent: 1}}]");
    let hosts = "all: {hosts: {box: {ansible_connection: qemu_agent}}}";
    let project = project(hosts, "name: look, file: {path: /srv, state: directory}").against(&sim);
    assert_eq!(
        project
            .json("plan site.yml -i hosts.yml")
            .success()
            .task("box", "look")
            .status,
        "undetermined"
    );
    assert!(sim.writes().is_empty());
    // The simulator has no shell to answer with.
    project.json(&format!("{RUN} --check"));
    assert!(
        sim.writes()
            .iter()
            .any(|request| request.path.ends_with("/101/agent/exec"))
    );
}

#[test]
#[ignore = "needs sshd"]
fn one_play_clones_a_vm_waits_for_it_and_configures_it() {
    let sim = Sim::of(
        "templates: [{vmid: 9000, name: base, behaviour: {address: 127.0.0.1}, \
         config: {agent: 1, scsi0: 'local-lvm:3', ide2: 'local-lvm:cloudinit', net0: 'virtio,bridge=vmbr0'}}]",
    );
    let sshd = Sshd::start();
    let mut vars = sshd.vars();
    vars.as_object_mut().unwrap().remove("ansible_host");
    let tasks = r#"
        vm_clone: {template: 9000}
        vm_power: {state: started}
        vm_wait: {}
        name: configure, copy: {content: "{{ inventory_hostname }} at {{ ansible_host }}", dest: HERE/motd}
    "#;
    let project = project(
        &serde_json::json!({"all": {"hosts": {"web1": vars}}}).to_string(),
        tasks,
    )
    .against(&sim);
    let planned = project.json("plan site.yml -i hosts.yml").success();
    assert_eq!(
        (
            planned.task("web1", "configure").status.as_str(),
            sshd.logins()
        ),
        ("undetermined", 0)
    );
    project.run(RUN).success();
    assert_eq!(
        (project.read("motd").as_str(), sshd.logins()),
        ("web1 at 127.0.0.1", 1)
    );
    assert_eq!(project.json(RUN).success().changed(), 0);
    assert_eq!(sim.state().named("web1").len(), 1);
}
