//! Realms and their sync.

use super::{as_planned, converge, has, lab, lacks, objects};

const OFFICE: &str =
    "name: office, type: ldap, server1: 192.0.2.40, base_dn: 'dc=example', user_attr: uid";
const SSO: &str = "name: sso, type: openid, issuer_url: 'https://192.0.2.41', client_id: pve";

#[test]
fn the_default_moves_from_one_realm_to_the_next_as_planned() {
    let lab = lab("");
    let tasks = format!(
        "
- pve_realm: {{{OFFICE}, default: true, mode: ldaps, port: 1636, user_classes: [person, user]}}
- pve_realm: {{name: pve, default: true, comment: Local}}
- pve_realm: {{name: office, default: false}}
- pve_realm: {{name: office, type: ldap, port: '', case_sensitive: true, user_classes: [user, person]}}
"
    );
    assert_eq!(as_planned(&lab, &tasks), [true, true, false, true]);
    let office = "base_dn=dc=example mode=ldaps server1=192.0.2.40 type=ldap user_attr=uid user_classes=person,user";
    has(
        &lab,
        &[
            ("domains/office", office),
            ("domains/pve", "comment=Local default=1 type=pve"),
        ],
    );
}

#[test]
fn a_client_key_follows_the_task_a_password_waits_for_leave_and_neither_is_printed() {
    let lab = lab("");
    let send = |secret: &str, more: &str| {
        lab.play(&format!(
            "- pve_realm: {{{SSO}, client_key: {secret}}}\n\
             - pve_realm: {{{OFFICE}, bind_dn: cn=pve, password: {secret}, {more}}}\n\
             - pve_realm: {{name: sso}}"
        ));
        lab.plan("-vvv").success().never_says("canary-");
        lab.run_with("-vvv --diff").success().never_says("canary-");
        assert!(objects(&lab, "domains/")["sso"].contains(secret));
        objects(&lab, "priv/realm/")["office"].clone()
    };
    let first = send("canary-1", "");
    assert_eq!(send("canary-2", ""), first);
    assert_ne!(send("canary-2", "update_secrets: true"), first);
}

#[test]
fn a_realm_with_users_or_a_job_goes_only_by_force() {
    let lab = lab("");
    converge(
        &lab,
        &format!(
            "- pve_realm: {{{OFFICE}}}\n- pve_user: {{name: ada@office}}\n\
             - pve_realm_sync_job: {{name: nightly, realm: office, schedule: daily, scope: both}}"
        ),
    );
    let job = "realm=office remove-vanished=none schedule=daily scope=both type=realm-sync";
    has(&lab, &[("realm-sync/nightly", job)]);
    converge(
        &lab,
        "- pve_realm_sync_job: {name: nightly, remove_vanished: [entry, acl], enabled: false}",
    );
    lab.refuses("- pve_realm: {name: office, state: absent}")
        .says("in use: sync job nightly, user ada@office");
    converge(
        &lab,
        "- pve_realm_sync_job: {name: nightly, state: absent}\n- pve_realm: {name: office, state: absent, force: true}",
    );
    lacks(&lab, &["domains/", "realm-sync/"]);
}

/// The simulator's directories are empty, so every user of the realm has vanished.
#[test]
fn a_sync_removes_only_what_the_task_names_whatever_the_realm_says() {
    let lab = lab("");
    let defaults = "{sync-defaults-options: 'remove-vanished=acl;entry'}";
    lab.apply(&format!(
        "- pve_realm: {{{OFFICE}}}\n- pve_user: {{name: ada@office}}\n\
         - pve_resource: {{path: /access/domains/office, fields: {defaults}}}\n\
         - pve_realm_sync: {{realm: office, scope: both}}"
    ))
    .success();
    assert!(objects(&lab, "users/").contains_key("ada@office"));
    lab.play("- pve_realm_sync: {realm: office, scope: users, remove_vanished: entry}");
    lab.plan("")
        .says("any users that the directory lacks")
        .says("destroys");
    lab.run().success();
    lacks(&lab, &["users/ada@office"]);
}

/// Without the parameter, PVE follows the realm, which may say that new users start disabled.
#[test]
fn a_sync_enables_new_users_only_if_the_task_or_the_realm_says_so() {
    let lab = lab("");
    lab.apply(&format!("- pve_realm: {{{OFFICE}}}")).success();
    for (more, is_sent) in [("", false), ("enable_new: true", true)] {
        let task = format!("- pve_realm_sync: {{realm: office, scope: both, {more}}}");
        let (_, requests) = lab.recording(|| lab.apply(&task).success());
        let sync = requests.iter().find(|request| request.is_write()).unwrap();
        assert_eq!(
            format!("{sync:?}").contains("enable-new"),
            is_sent,
            "{sync:?}"
        );
    }
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let lab = lab("pve_version: 7.4");
    for (task, message) in [
        (
            "pve_realm: {name: office, type: ad, server1: dc}",
            "takes `domain`",
        ),
        (
            "pve_realm: {name: office, server1: dc}",
            "a task without `type`",
        ),
        ("pve_realm: {name: pam, state: absent}", "built in"),
        (
            "pve_realm: {name: sso, type: openid, groups_claim: groups}",
            "`groups_claim` needs PVE 8.4",
        ),
        (
            "pve_realm_sync: {realm: pve, scope: both}",
            "only `ldap` and `ad`",
        ),
        (
            "pve_realm_sync_job: {name: nightly}",
            "needs PVE 8.0 or later, and this is 7.4",
        ),
    ] {
        lab.refuses(&format!("- pve_pool: {{name: first}}\n- {task}"))
            .says(message);
    }
}
