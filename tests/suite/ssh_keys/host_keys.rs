//! A host key that `known_hosts` lacks or contradicts is checked against the guest's own.

use std::fs;

use serde_json::{Value, json};

use super::login_with;
use crate::fleet::lab::{KEY_A, Lab, with_web1};
use crate::lifecycle::backups::archives;
use crate::remote::sshd::Sshd;

/// `web1` is `sshd`, whose key the user does not know.
fn web1_at(sshd: &Sshd, cluster_head: &str, config: &str) -> Lab {
    let key = fs::read_to_string(sshd.path("host_key.pub")).unwrap();
    let vm = with_web1(
        config,
        &format!("running: true, behaviour: {{host_key: '{}'}}", key.trim()),
    );
    fs::write(sshd.path("known_hosts"), "").unwrap();
    Lab::new(&format!("{cluster_head}{vm}")).hosts(&host(sshd, "web1", json!({"pve_vmid": 101})))
}

fn host(sshd: &Sshd, name: &str, mut variables: Value) -> String {
    variables
        .as_object_mut()
        .unwrap()
        .extend(sshd.vars().as_object().unwrap().clone());
    format!("{name}: {variables}")
}

#[test]
#[ignore = "needs sshd"]
fn an_unknown_or_changed_key_is_confirmed_by_the_agent_and_known_hosts_is_left_alone() {
    let sshd = Sshd::start();
    for head in [
        login_with("VM.GuestAgent.FileRead"),
        format!("pve_version: '8.4'\n{}", login_with("VM.Monitor")),
    ] {
        let lab = web1_at(&sshd, &head, "");
        for known in [String::new(), format!("fixture {KEY_A}\n")] {
            fs::write(sshd.path("known_hosts"), &known).unwrap();
            lab.without_writes(|| {
                lab.apply("- ping:\n- meta: reset_connection\n- ping:")
                    .success()
            });
            assert_eq!(fs::read_to_string(sshd.path("known_hosts")).unwrap(), known);
        }
    }
    assert_eq!(sshd.logins(), 8);
}

#[test]
#[ignore = "needs Ansible and sshd"]
fn ansible_is_given_the_key_that_the_agent_confirmed() {
    let sshd = Sshd::start();
    let lab = web1_at(&sshd, "", "");
    let module = "#!/usr/bin/python3\nfrom ansible.module_utils.basic import AnsibleModule\n\
                  AnsibleModule({}).exit_json(said='hello')\n";
    lab.project.write("library/greet.py", module);
    lab.play("- {greet: {}, vars: {ansible_python_interpreter: /usr/bin/python3}}");
    let ran = lab.run_with("--ansible-fallback").success();
    assert_eq!(ran.task("web1", "greet").result["said"], "hello");
    assert_eq!(fs::read_to_string(sshd.path("known_hosts")).unwrap(), "");
}

#[test]
#[ignore = "needs sshd"]
fn a_known_key_costs_no_request() {
    let sshd = Sshd::start();
    let lab = Lab::new(&with_web1("", "running: true")).hosts(&host(
        &sshd,
        "web1",
        json!({"pve_vmid": 101}),
    ));
    lab.apply("- ping:").success();
    assert_eq!(lab.sim.request_count(), 0);
}

#[test]
#[ignore = "needs sshd"]
fn a_key_that_is_not_the_guests_or_is_marked_revoked_is_refused() {
    let sshd = Sshd::start();
    let lab = web1_at(&sshd, "", "");
    let key = fs::read_to_string(sshd.path("host_key.pub")).unwrap();
    fs::write(sshd.path("known_hosts"), format!("@revoked * {key}")).unwrap();
    lab.apply("- ping:").exits(4).says("revoked");

    fs::write(sshd.path("known_hosts"), "").unwrap();
    let file = [
        ("file", "/etc/ssh/ssh_host_ed25519_key.pub"),
        ("content", KEY_A),
    ];
    lab.sim
        .api("POST", "/nodes/pve1/qemu/101/agent/file-write", &file)
        .unwrap();
    lab.run().exits(4).says("none of the host keys of VM 101");
    assert_eq!(sshd.logins(), 0);
}

#[test]
#[ignore = "needs sshd"]
fn another_guests_agent_cannot_vouch_for_a_host() {
    let sshd = Sshd::start();
    let lab = web1_at(&sshd, "", "").hosts(&host(&sshd, "db1", json!({"pve_vmid": 101})));
    lab.apply("- ping:")
        .exits(4)
        .says("belongs to VM 101 (web1)");
    let lab = lab.hosts(&host(&sshd, "web1", json!({})));
    lab.run().exits(4).says("only its name");

    let lab = lab.hosts(&host(&sshd, "web1", json!({"pve_vmid": 101})));
    lab.project.write(
        "inventory/other.yml",
        &format!("all: {{hosts: {{{}}}}}", host(&sshd, "other", json!({}))),
    );
    lab.apply("- {ping: {}, delegate_to: other}")
        .exits(4)
        .says("Host key verification failed");
    assert_eq!(sshd.logins(), 0);
}

#[test]
#[ignore = "needs sshd"]
fn a_guest_that_pvbook_made_vouches_by_its_name() {
    let sshd = Sshd::start();
    let lab = web1_at(
        &sshd,
        "",
        "description: '[//]: # (pvbook v1 vmid=101 made)'",
    );
    lab.hosts(&host(&sshd, "web1", json!({})))
        .apply("- ping:")
        .success();
}

#[test]
#[ignore = "needs sshd"]
fn a_wait_for_a_login_ends_at_once_when_nothing_can_confirm_the_key() {
    let sshd = Sshd::start();
    let wait = "- wait_for_connection: {timeout: 600}";
    web1_at(&sshd, &login_with("VM.GuestAgent.Audit"), "")
        .apply(wait)
        .exits(4)
        .says("VM.GuestAgent.FileRead");
    web1_at(&sshd, "", "agent: ~")
        .apply(wait)
        .exits(4)
        .says("has no guest agent");
}

#[test]
fn the_plan_warns_of_a_host_key_that_cannot_be_learnt() {
    const WARNING: &str = "SSH host key of VM 101";
    for task in [
        "- vm_config: {ipconfig0: ip=192.0.2.9/24}",
        "- vm_snapshot: {snapshot: before, state: rollback}",
    ] {
        let plan = |head: &str, config: &str, behaviour: &str| {
            let vm = with_web1(
                config,
                &format!("running: true, snapshots: [before], behaviour: {{{behaviour}}}"),
            );
            Lab::new(&format!("{head}{vm}"))
                .play(task)
                .plan("")
                .success()
        };
        plan("", "", "").never_says(WARNING);
        plan("", "agent: ~", "").says(WARNING).says("agent: true");
        plan("", "", "no_agent: true")
            .says(WARNING)
            .says("qemu-guest-agent");
        plan(&login_with("VM.GuestAgent.Audit"), "", "")
            .says(WARNING)
            .says("VM.GuestAgent.FileRead");
    }
}

#[test]
fn the_plan_of_a_restore_warns_of_a_host_key_that_cannot_be_learnt() {
    let plan = |config: &str| {
        let lab = Lab::new(&with_web1(config, ""));
        lab.apply("- vm_backup: {storage: local}").success();
        lab.play(&format!(
            "- vm_restore: {{archive: '{}', replace: true}}",
            archives(&lab)[0]
        ))
        .plan("")
        .success()
    };
    plan("").never_says("SSH host key");
    plan("agent: ~")
        .says("SSH host key of VM 101 (web1) may change")
        .says("agent: true");
}

#[test]
fn the_plan_of_a_first_boot_warns_if_an_ssh_task_follows_and_the_key_cannot_be_learnt() {
    let plan = |agent: bool| {
        let lab = Lab::new(&with_web1("", ""))
            .hosts("web2: {pve_vmid: 102, pve_node: pve1, ansible_ssh_executable: 'false'}");
        let clone = format!("- vm_clone: {{template: 101, agent: {agent}}}");
        lab.play(&format!("{clone}\n- vm_power: {{state: started}}\n- ping:"))
            .plan("")
            .success()
    };
    plan(true).never_says("new SSH host key");
    plan(false).says("new SSH host key").says("agent: true");
}

#[test]
#[ignore = "needs sshd"]
fn a_containers_key_is_confirmed_through_its_node() {
    let sshd = Sshd::start();
    fs::write(sshd.path("known_hosts"), "").unwrap();
    let mut lab = Lab::new("guests: [{vmid: 201, type: lxc, name: box, running: true}]")
        .hosts(&host(&sshd, "box", json!({"pve_vmid": 201})));
    // In container 201 alone, `cat` prints the file `key` whatever it is asked for.
    let pct = "#!/bin/sh\n[ \"$2\" = 201 ] || exit 1\nshift 3; PATH=$INSIDE:$PATH exec \"$@\"\n";
    let cat =
        "#!/bin/sh\ncase $1 in /etc/ssh/*) set -- \"$INSIDE/key\";; esac\nexec /bin/cat \"$@\"\n";
    let path = format!(
        "{}:{}",
        lab.project.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let inside = lab.project.path("inside").display().to_string();
    lab.project = (lab
        .project
        .with_script("bin/pct", pct)
        .with_script("inside/cat", cat))
    .with_env("PATH", path)
    .with_env("INSIDE", inside);

    lab.project.write("inside/key", KEY_A);
    lab.apply("- ping:")
        .exits(4)
        .says("none of the host keys of container 201");
    lab.project.write(
        "inside/key",
        &fs::read_to_string(sshd.path("host_key.pub")).unwrap(),
    );
    lab.run().success();
    assert_eq!(
        (
            sshd.logins(),
            fs::read_to_string(sshd.path("known_hosts")).unwrap()
        ),
        (1, String::new())
    );
}

#[test]
#[ignore = "needs sshd"]
fn a_key_that_was_learnt_does_not_keep_known_hosts_from_deciding_on_the_next() {
    let (first, second) = (Sshd::start(), Sshd::start());
    let lab = web1_at(&first, "", "");
    let tasks = format!("- ping:\n- {{ping: {{}}, vars: {}}}", second.vars());
    lab.apply(&tasks).success();

    let key = fs::read_to_string(second.path("host_key.pub")).unwrap();
    fs::write(second.path("known_hosts"), format!("@revoked * {key}")).unwrap();
    lab.run().exits(4).says("revoked");
}
