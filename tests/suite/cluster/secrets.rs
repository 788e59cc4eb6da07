//! Encryption keys and passwords, which PVE never shows again.

use super::{converge, lab, lacks, objects};
use crate::fleet::lab::Lab;

const VAULT: &str = "name: vault, type: pbs, server: 192.0.2.9, datastore: first";

fn with_key(fingerprint: &str, more: &str) -> String {
    let key = format!(r#"'{{"data": "canary-{fingerprint}", "fingerprint": "{fingerprint}"}}'"#);
    format!("- pve_storage: {{{VAULT}, options: {{encryption-key: {key}}}, {more}}}")
}

fn keys_sent(lab: &Lab) -> usize {
    lab.sim
        .writes()
        .iter()
        .filter(|write| write.param("encryption-key").is_some())
        .count()
}

#[test]
fn an_encryption_key_goes_only_when_the_task_says_so() {
    let lab = lab("");
    converge(&lab, &with_key("aa:01", ""));
    for task in [
        "- pve_storage: {name: vault, state: absent, force: true}",
        "- pve_storage: {name: vault, options: {encryption-key: ''}}",
        "- pve_resource: {path: /storage, key: storage, id: vault, state: absent}",
        "- pve_resource: {path: /storage/vault, secrets: {encryption-key: ''}, update_secrets: true}",
        &with_key("bb:02", "update_secrets: true"),
    ] {
        lab.refuses(task)
            .says("discard_encryption_key")
            .never_says("canary-");
    }
    lab.refuses("- pve_storage: {name: vault, datastore: second}")
        .says("encryption key")
        .never_says("absent");
    lab.apply(&with_key(
        "aa:01",
        "password: rotated, update_secrets: true",
    ))
    .success();
    lab.play("- pve_storage: {name: vault, options: {encryption-key: autogen}}")
        .settled();
    assert_eq!(keys_sent(&lab), 1);

    converge(&lab, &with_key("bb:02", "discard_encryption_key: true"));
    assert!(objects(&lab, "storage/vault")[""].contains("encryption-key=bb:02"));
    lab.play("- pve_storage: {name: vault, state: absent, discard_encryption_key: true}");
    lab.plan("")
        .success()
        .says("storage vault: encryption-key")
        .says("storage vault: password");
    lab.run().success();
    lacks(&lab, &["storage/vault"]);
}

#[test]
fn a_storage_without_a_key_gets_the_tasks_once() {
    let lab = lab("");
    converge(&lab, &format!("- pve_storage: {{{VAULT}}}"));
    converge(
        &lab,
        "- pve_storage: {name: vault, options: {encryption-key: autogen}}",
    );
    assert_eq!(keys_sent(&lab), 1);
    converge(
        &lab,
        "- pve_storage: {name: vault, options: {encryption-key: ''}, discard_encryption_key: true}",
    );
    assert!(!objects(&lab, "storage/vault")[""].contains("encryption-key"));
}

#[test]
fn a_password_that_is_not_sent_is_reported() {
    let lab = lab("");
    let tasks = |storage: &str, user: &str| {
        format!(
            "- pve_storage: {{{VAULT}, password: canary-one, {storage}}}\n\
             - pve_user: {{name: ada@pve, initial_password: canary-two, {user}}}"
        )
    };
    lab.apply(&tasks("username: old@pbs", ""))
        .success()
        .never_says("keeps the");
    lab.settled()
        .says("storage vault keeps the `password`")
        .says("user ada@pve keeps the `password`");
    lab.play(&tasks(
        "update_secrets: false",
        "update_password: on_create",
    ))
    .settled()
    .never_says("keeps the");
    lab.apply(&tasks("username: new@pbs", ""))
        .success()
        .never_says("storage vault keeps");
    assert_eq!(
        lab.sim.writes().last().unwrap().param("password"),
        Some("canary-one")
    );
}

#[test]
fn only_roots_own_login_sets_a_users_password() {
    let lab = lab("users: {ada@pve: {password: old-password}}");
    lab.refuses(
        "- pve_user: {name: ada@pve, initial_password: canary-new, update_password: always}",
    )
    .says("root@pam");
    let as_root = lab
        .command("run", "-vvv -D")
        .env("PVE_TOKEN", "")
        .env("PVE_USER", "root@pam");
    as_root
        .env("PVE_PASSWORD", lab.sim.password("root@pam").unwrap())
        .run()
        .success()
        .never_says("canary-");
    assert_eq!(lab.sim.password("ada@pve").as_deref(), Some("canary-new"));
}

#[test]
fn a_field_for_creation_that_differs_is_reported() {
    let lab = lab("");
    let task = |export: &str| {
        format!(
            "- pve_resource: {{path: /storage, key: storage, id: nas, create_only: {{type: nfs, server: 192.0.2.5, export: {export}}}}}"
        )
    };
    lab.apply(&task("/a")).success().never_says("keeps");
    lab.play(&task("/b")).settled().says("keeps export `/a`");
}
