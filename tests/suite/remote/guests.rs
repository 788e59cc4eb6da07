//! The ways into a guest that has no route.

use std::cell::Cell;
use std::process::Stdio;

use pvbook_remote::{Attributes, Error, Script, Target};
use tokio::io::AsyncWriteExt;

use super::tasks::{RUN, project};
use super::transport::AWKWARD;
use crate::support::Sim;

/// Does what the agent's `exec` does with `/bin/sh` and `input-data`.
async fn agent(text: String) -> Result<String, Error> {
    assert!(text.is_ascii() && text.len() < 50_000, "PVE would refuse this request");
    let mut shell = tokio::process::Command::new("/bin/sh");
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(text.as_bytes()).await.unwrap();
    Ok(String::from_utf8(shell.wait_with_output().await.unwrap().stdout).unwrap())
}

#[tokio::test]
async fn short_texts_carry_any_script_input_and_output() {
    let (scratch, calls) = (tempfile::tempdir().unwrap(), Cell::new(0));
    let run = async |script: Script| {
        let send = |text| {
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
    assert!(run(Script::write_file(&path, data.clone(), &Attributes::default())).await.success());
    assert!(
        run(Script::new(format!("cat{}", format!(" {path}").repeat(25)))).await.stdout == data.repeat(25)
    );
}

#[test]
fn nothing_is_run_in_a_guest_that_is_not_the_host() {
    let sim = Sim::start();
    let hosts = "all: {hosts: {
        stranger: {ansible_connection: qemu_agent, pve_vmid: 9000},
        debian-12: {ansible_connection: pct, pve_vmid: 9000},
        absent: {ansible_connection: qemu_agent}}}";
    let ran = project(hosts, "name: try, command: 'true'").against(&sim).json(RUN).exits(4);
    for (host, expected) in
        [("stranger", "nothing was run"), ("debian-12", "nothing was run"), ("absent", "there is no")]
    {
        assert!(ran.task(host, "try").result["msg"].as_str().unwrap().contains(expected), "{ran}");
    }
    assert!(sim.writes().is_empty());
}

#[test]
fn pct_exec_on_the_node_leads_into_the_container() {
    let hosts = "all: {hosts: {box: {ansible_connection: community.proxmox.proxmox_pct_remote, proxmox_vmid: 105, ansible_ssh_executable: node}}}";
    // The node is this machine, where everyone passes for root and `pct` only notes its arguments.
    let project = project(hosts, "name: inside, shell: echo $ENTERED")
        .with_script("bin/node", "#!/bin/sh\nexec /bin/sh\n")
        .with_script("bin/id", "#!/bin/sh\necho root\n")
        .with_script("bin/pct", "#!/bin/sh\nexport ENTERED=\"$1 $2 $3\"; shift 3; exec \"$@\"\n");
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    let ran = project.with_env("PATH", path).json(RUN).success();
    assert_eq!(ran.task("box", "inside").result["stdout"], "exec 105 --");
}
