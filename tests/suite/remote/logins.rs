//! Getting in, and switching user, against a real sshd, sudo and su.

use std::fs;

use futures_util::future::join_all;
use pvbook_remote::{Pool, Script};
use serde_json::{Value, json};

use super::sshd::{PASSWORD, Sshd};
use super::tasks::{RUN, project};
use super::transport::target;

/// The user that a script runs as, or the error.
async fn who(sshd: &Sshd, more: &Value) -> String {
    let mut vars = sshd.vars();
    for (name, value) in more.as_object().unwrap() {
        vars[format!("ansible_{name}")] = value.clone();
    }
    let pool = Pool::new();
    let result = pool
        .run(
            &target(&vars),
            &Script::new("id -un; cat >&2").stdin("input"),
        )
        .await;
    pool.close().await;
    match result {
        Ok(output) => format!(
            "I am {} with {}",
            output.stdout_text().trim(),
            output.stderr_text()
        ),
        Err(error) => error.to_string(),
    }
}

#[tokio::test]
#[ignore = "needs sshd, root, sudo, tcsh, fish and zsh"]
async fn passwords_sudo_su_and_odd_login_shells() {
    let sshd = Sshd::with_accounts("");
    let no_key = "-o PubkeyAuthentication=no";
    let su = |user, password| json!({"user": user, "become": true, "become_method": "su", "become_user": "asked", "become_password": password});
    let cases = [
        (
            json!({"user": "plain", "password": PASSWORD, "ssh_extra_args": no_key}),
            "I am plain with input",
        ),
        (
            json!({"user": "plain", "password": "wrong", "ssh_extra_args": no_key}),
            "Permission denied",
        ),
        (
            json!({"user": "plain", "ssh_extra_args": no_key}),
            "Check ansible_user",
        ),
        (
            json!({"user": "trusted", "become": true}),
            "I am root with input",
        ),
        (
            json!({"user": "trusted", "become": true, "become_password": PASSWORD}),
            "I am root with input",
        ),
        (
            json!({"user": "trusted", "become": true, "become_user": "plain"}),
            "I am plain with input",
        ),
        (
            json!({"user": "trusted", "become": true, "become_user": "ghost"}),
            "unknown user",
        ),
        (
            json!({"user": "asked", "become": true, "become_password": PASSWORD}),
            "I am root with input",
        ),
        (
            json!({"user": "asked", "become": true, "become_password": "wrong"}),
            "the password is incorrect",
        ),
        (
            json!({"user": "asked", "become": true}),
            "--ask-become-pass",
        ),
        (
            json!({"user": "plain", "become": true, "become_password": PASSWORD}),
            "sudoers",
        ),
        (
            json!({"user": "root", "become": true, "become_exe": "no-sudo-here"}),
            "I am root with input",
        ),
        (su("plain", PASSWORD), "I am asked with input"),
        (su("plain", "wrong"), "Authentication failure"),
        (su("plain", ""), "a password is required"),
        (su("root", ""), "I am asked with input"),
        (json!({"user": "tcsh"}), "I am tcsh with input"),
        (json!({"user": "fish"}), "I am fish with input"),
        (
            json!({"user": "zsh", "become": true}),
            "I am root with input",
        ),
    ];
    for batch in cases.chunks(8) {
        let answers = join_all(batch.iter().map(|(vars, _)| who(&sshd, vars))).await;
        for ((vars, expected), answer) in batch.iter().zip(answers) {
            assert!(
                answer.contains(expected) && !answer.contains("canary"),
                "{vars}: {answer}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn a_jump_host_is_used() {
    let sshd = Sshd::start();
    let answer = who(&sshd, &json!({"ssh_common_args": "-o ProxyJump=localhost"})).await;
    assert!(answer.starts_with("I am"), "{answer}");
    assert_eq!(sshd.logins(), 2);
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn host_keys_are_checked() {
    let sshd = Sshd::start();
    let accept_new = json!({"host_key_checking": "accept-new"});
    fs::write(sshd.path("known_hosts"), "").unwrap();
    assert!(who(&sshd, &json!({})).await.contains("accept-new"));
    assert!(who(&sshd, &accept_new).await.starts_with("I am"));
    let another = fs::read_to_string(sshd.path("key.pub")).unwrap();
    fs::write(sshd.path("known_hosts"), format!("fixture {another}")).unwrap();
    let answer = who(&sshd, &accept_new).await;
    assert!(answer.contains("If the machine was rebuilt"), "{answer}");
    assert_eq!(sshd.logins(), 1);
}

#[test]
#[ignore = "needs sshd"]
fn a_key_that_only_the_agent_holds_logs_in() {
    let sshd = Sshd::start();
    let config = fs::read_to_string(sshd.path("ssh_config")).unwrap();
    fs::write(
        sshd.path("ssh_config"),
        config.replace("IdentityAgent none\n", ""),
    )
    .unwrap();
    let project = project(&sshd.inventory(&["box"]), "ping: {}");
    fs::rename(sshd.path("key"), project.path("moved")).unwrap();
    project.run(RUN).exits(4).says("Permission denied");
    // This agent is the test's own, and ends with its command.
    let run = format!(
        "sh -c 'ssh-add -q moved && rm moved && \"$0\" {RUN}' {}",
        env!("CARGO_BIN_EXE_pvbook")
    );
    project.program("ssh-agent", &run).run().success();
    assert_eq!(sshd.logins(), 1);
}

#[test]
fn the_prompt_of_sudo_rs_is_answered() {
    let sudo = "#!/bin/sh\nwhile [ \"$1\" != -p ]; do shift; done\nprintf '[sudo: %s] Password: ' \"$2\" >&2\n\
                shift 4; read -r password; [ \"$password\" = sesame ] && exec \"$@\"\n";
    let hosts = "all: {hosts: {box: {ansible_connection: local, ansible_become_password: sesame}}}";
    let project = project(hosts, "command: 'true', become: true, become_user: nobody")
        .with_script("sudo", sudo);
    project
        .run(&format!(
            "{RUN} -e ansible_become_exe={}",
            project.path("sudo").display()
        ))
        .success();
}
