//! Notification targets and matchers.

use super::{as_planned, converge, has, lab, lacks, objects};

#[test]
fn targets_and_a_matcher_are_made_changed_and_removed() {
    let lab = lab("");
    converge(
        &lab,
        "
        - pve_notification_target: {name: ops, type: sendmail, mailto: [a@example.com, b@example.com], author: PVE}
        - pve_notification_target: {name: push, type: gotify, server: 'https://192.0.2.70', token: canary-1}
        - pve_notification_matcher:
            name: failures
            target: [ops, push]
            match_severity: [error, warning]
            match_field: ['exact:type=vzdump, replication']
            comment: Failed jobs
        - pve_notification_matcher: {name: default-matcher, enabled: false}
        ",
    );
    lab.refuses("- pve_notification_target: {name: push, state: absent}")
        .says("in use: matcher failures");
    converge(
        &lab,
        "
        - pve_notification_target: {name: ops, type: sendmail, mailto: [], mailto_user: root@pam, author: ''}
        - pve_notification_matcher: {name: failures, target: ops, comment: ''}
        - pve_notification_target: {name: push, state: absent}
        - pve_notification_matcher: {name: default-matcher, enabled: true}
        ",
    );
    let matcher = "match-field=exact:type=vzdump,replication match-severity=warning,error target=ops type=matcher";
    has(
        &lab,
        &[
            ("notifications/ops", "mailto-user=root@pam type=sendmail"),
            ("notifications/failures", matcher),
        ],
    );
    lacks(&lab, &["notifications/push", "priv/notifications"]);
}

#[test]
fn a_password_goes_with_a_new_login_and_otherwise_only_on_request() {
    let lab = lab("");
    let send = |more: &str| {
        let smtp = "name: mail, type: smtp, server: 192.0.2.25, from_address: p@example.com, mailto: a@example.com";
        lab.play(&format!("- pve_notification_target: {{{smtp}, {more}}}"));
        lab.run_with("-vvv --diff").success().never_says("canary-");
        objects(&lab, "priv/notifications/")["mail"].clone()
    };
    let first = send("username: a, password: canary-1");
    assert_eq!(send("username: a, password: canary-2, port: 2525"), first);
    assert_ne!(send("username: b, password: canary-2"), first);
    assert_eq!(send("password: canary-1, update_secrets: true"), first);
}

#[test]
fn a_webhook_keeps_its_secrets_when_it_gains_one_and_prints_nothing_in_any_encoding() {
    let lab = lab("");
    let send = |more: &str| {
        let hook = "name: chat, type: webhook, method: post, headers: {Authorization: canary-0}";
        lab.play(&format!("- pve_notification_target: {{{hook}, {more}}}"));
        lab.plan("--save saved.plan").success();
        let saved = lab.project.read("saved.plan");
        assert!(
            !saved.contains("canary") && !saved.contains("Y2FuYXJ5"),
            "{saved}"
        );
        for ran in [lab.plan("-vvv"), lab.run_with("-vvv --diff")] {
            ran.success().never_says("canary").never_says("Y2FuYXJ5");
        }
        objects(&lab, "priv/notifications/")
            .remove("chat")
            .unwrap_or_default()
    };
    let first = send("url: 'https://192.0.2.71/canary-1', body: canary-2, secrets: {a: canary-3}");
    let second = send("url: 'https://192.0.2.71/canary-4', secrets: {a: canary-5, b: canary-6}");
    assert!(second.starts_with(&format!("{first} b=")), "{second}");
    lab.settled().says("keeps the `secret`");
    let third = send("secrets: {a: canary-5}, update_secrets: true");
    assert!(third != first && !third.contains("b="), "{third}");
    assert_eq!(send("secrets: {}"), "");
    let fields = "body=Y2FuYXJ5LTI= header=name=Authorization,value=Y2FuYXJ5LTA= method=post type=webhook \
                  url=https://192.0.2.71/canary-4";
    has(&lab, &[("notifications/chat", fields)]);
}

#[test]
fn a_name_that_a_play_has_freed_can_take_another_type() {
    let tasks = "
        - pve_notification_target: {name: ops, type: sendmail, mailto: a@example.com}
        - pve_notification_target: {name: ops, state: absent}
        - pve_notification_target: {name: ops, state: absent}
        - pve_notification_matcher: {name: ops}
    ";
    assert_eq!(as_planned(&lab(""), tasks), [true, true, false, true]);
}

#[test]
fn what_pve_would_refuse_stops_the_play_before_its_first_write() {
    let recent = lab("pve_version: 8.2");
    for (task, message) in [
        (
            "target: {name: chat, type: webhook}",
            "`type: webhook` needs PVE 8.3",
        ),
        ("target: {name: ops, type: sendmail}", "no recipient"),
        (
            "target: {name: ops, type: gotify, server: 'https://a'}",
            "takes `token`",
        ),
        (
            "target: {name: ops, type: sendmail, port: 25}",
            "does not go with `type: sendmail`",
        ),
        ("target: {name: mail-to-root, state: absent}", "is built in"),
        (
            "target: {name: mail-to-root, type: smtp}",
            "cannot become `smtp`",
        ),
        (
            "target: {name: default-matcher, state: absent}",
            "name of a matcher",
        ),
        (
            "matcher: {name: all, target: nowhere}",
            "no notification target `nowhere`",
        ),
        (
            "matcher: {name: all, match_field: ['regex:type=(']}",
            "regular expression",
        ),
    ] {
        recent
            .refuses(&format!(
                "- pve_pool: {{name: first}}\n- pve_notification_{task}"
            ))
            .says(message);
    }
    lab("pve_version: 8.0")
        .refuses("- pve_notification_matcher: {name: all}")
        .says("needs PVE 8.1 or later, and this is 8.0");
}
