//! Users, groups, roles, grants and tokens.

use super::{as_planned, converge, has, lab, lacks, objects};
use crate::fleet::lab::Lab;

const USER: &str = "users: {ci@pve: {}}";
const TOKEN: &str = "
    - pve_token: {user: ci@pve, name: deploy, regenerate: '{{ again | default(false) }}'}
      register: made
    - debug: {var: made}
    - copy: {content: '{{ made.token }}', dest: '{{ playbook_dir }}/token'}
      delegate_to: localhost
      when: made.secret is not none
    ";

/// Runs [`TOKEN`]. The token that it stored must be the one that the cluster has, and must not have been shown.
#[track_caller]
fn deliver(lab: &Lab, flags: &str) -> String {
    let ran = lab.play(TOKEN).command("run", flags).run().success();
    let stored = lab.project.read("token");
    assert_eq!(stored, lab.sim.token_of("ci@pve!deploy").unwrap());
    ran.never_says(stored.rsplit('=').next().unwrap());
    stored
}

#[test]
fn a_team_is_set_up_changed_and_removed() {
    let lab = lab("");
    converge(
        &lab,
        "
        - pve_group: {name: ops, comment: Operators}
        - pve_role: {name: Operator, privileges: [VM.PowerMgmt, VM.Audit]}
        - pve_user: {name: ada@pve, groups: ops, email: ada@example.com, initial_password: canary-password}
        - pve_token: {user: ada@pve, name: ci, comment: builds}
        - pve_acl: {path: /vms/, roles: Operator, groups: ops, tokens: ada@pve!ci}
        ",
    );
    has(
        &lab,
        &[
            ("groups/ops", "comment=Operators"),
            ("roles/Operator", "privs=VM.Audit,VM.PowerMgmt"),
            ("users/ada@pve", "email=ada@example.com groups=ops"),
            ("tokens/ada@pve!ci", "comment=builds expire=0 privsep=1"),
            ("acl/vms @ops Operator", "propagate=1"),
            ("acl/vms ada@pve!ci Operator", "propagate=1"),
        ],
    );
    assert_eq!(
        lab.sim.password("ada@pve").as_deref(),
        Some("canary-password")
    );
    converge(
        &lab,
        "
        - pve_role: {name: Operator, privileges: [VM.Audit]}
        - pve_user: {name: ada@pve, groups: [], email: '', enabled: false}
        - pve_token: {user: ada@pve, name: ci, comment: '', privsep: false}
        - pve_acl: {path: /vms, roles: Operator, groups: ops, propagate: false}
        - pve_acl: {path: /vms, roles: Operator, tokens: ada@pve!ci, state: absent}
        ",
    );
    has(
        &lab,
        &[
            ("roles/Operator", "privs=VM.Audit"),
            ("users/ada@pve", "enable=0 expire=0 groups="),
            ("tokens/ada@pve!ci", "expire=0 privsep=0"),
        ],
    );
    assert_eq!(
        Vec::from_iter(objects(&lab, "acl")),
        [("/vms @ops Operator".into(), "propagate=0".into())]
    );
    converge(
        &lab,
        "
        - pve_token: {user: ada@pve, name: ci, state: absent}
        - pve_user: {name: ada@pve, state: absent}
        - pve_group: {name: ops, state: absent}
        - pve_role: {name: Operator, state: absent}
        ",
    );
    lacks(&lab, &["acl", "users/", "groups/", "roles/", "tokens/"]);
}

#[test]
fn a_secret_reaches_register_once_and_no_output() {
    let lab = lab(USER);
    let first = deliver(&lab, "-vvvv -D");
    lab.settled().says("regenerate: true");
    assert_ne!(deliver(&lab, "--output json -e again=true"), first);
}

const GRANT: &str = "- pve_acl: {path: /vms, roles: PVEAuditor, tokens: ci@pve!deploy}";

#[test]
fn a_regenerated_token_keeps_its_grants_whatever_becomes_of_the_reply() {
    let lab = lab(USER);
    lab.project
        .write("inventory/group_vars/all.yml", "pve_retry_timeout: 3");
    let mut old = deliver(&lab, "");
    lab.apply(GRANT).success();
    for fault in ["slow=0", "596", "596-late=2"] {
        lab.inject(&format!("{fault},method=PUT,path=/token"));
        let new = deliver(&lab, "-e again=true");
        lab.sim.wait_idle();
        assert_eq!(lab.sim.token_of("ci@pve!deploy").unwrap(), new);
        assert_ne!(std::mem::replace(&mut old, new), old);
        has(&lab, &[("acl/vms ci@pve!deploy PVEAuditor", "propagate=1")]);
    }
}

#[test]
fn before_9_2_a_token_with_grants_is_regenerated_only_with_leave_to_lose_them() {
    let lab = lab(&format!("pve_version: 9.1\n{USER}"));
    assert_ne!(deliver(&lab, ""), deliver(&lab, "-e again=true"));
    lab.apply(GRANT).success();
    let task = "- pve_token: {user: ci@pve, name: deploy, regenerate: true";
    lab.refuses(&format!("{task}}}"))
        .says("needs PVE 9.2 or later, and this is 9.1");
    lab.play(&format!("{task}, discard_grants: true}}\n{GRANT}"))
        .plan("")
        .says("PVEAuditor on /vms for ci@pve!deploy");
    assert_eq!(lab.run().success().changed(), 2);
}

#[test]
fn a_token_whose_reply_was_lost_is_made_again() {
    for fault in ["596", "drop", "596-unsent", "596-late=2"] {
        let lab = lab(USER);
        lab.project
            .write("inventory/group_vars/all.yml", "pve_retry_timeout: 3");
        lab.inject(&format!("{fault},method=POST,path=/token"));
        deliver(&lab, "");
        lab.sim.wait_idle();
        assert_eq!(
            lab.project.read("token"),
            lab.sim.token_of("ci@pve!deploy").unwrap(),
            "{fault}"
        );
    }
}

#[test]
fn a_lost_secret_that_cannot_be_replaced_is_announced() {
    let lab = lab(USER);
    lab.inject("596,method=POST,path=/token")
        .inject("500=denied,method=DELETE");
    lab.apply(TOKEN).exits(2).says("a secret that nobody has");
}

#[test]
fn mistakes_stop_the_play_before_its_first_write() {
    let lab = lab(USER);
    let ran = lab.refuses(
        "
        - pve_group: {name: ops}
        - pve_user: {name: ada@pve, groups: opz}
        - pve_role: {name: Operator, privileges: [VM.Audot]}
        - pve_role: {name: PVEAdmin, privileges: [VM.Audit]}
        - pve_token: {user: root@pam, name: sim, regenerate: true}
        - pve_token: {user: cj@pve, name: deploy}
        ",
    );
    ran.says("did you mean `ops`")
        .says("did you mean `VM.Audit`")
        .says("is built in")
        .says("lock itself out")
        .says("no user `cj@pve`");
    lab.numbered(2)
        .refuses("- pve_token: {user: ci@pve, name: deploy}")
        .says("run_once");
}

#[test]
fn what_a_login_cannot_see_is_not_taken_for_absent() {
    let lab = lab(
        "pools: {web: {}}\nusers: {ci@pve: {tokens: {ci: {privsep: false}}}}\nlogin: ci@pve!ci\n\
                   acl: [{path: /, to: ci@pve, role: PVESysAdmin}]",
    );
    lab.refuses("- pve_pool: {name: web, state: absent}\n- firewall_group: {name: web}")
        .says("Pool.Audit on /pool/web")
        .says("lacks the privilege Sys.Modify");
}

#[test]
fn a_token_is_delivered_although_two_replies_in_a_row_are_lost() {
    let lab = lab(USER);
    lab.inject("596,method=POST,path=/token,nth=1")
        .inject("596,method=POST,path=/token,nth=2");
    // Each unanswered request is given a third of this to land.
    lab.project
        .write("inventory/group_vars/all.yml", "pve_retry_timeout: 9");
    deliver(&lab, "");
    assert_eq!(lab.sent("POST", "/deploy"), 3);
}

#[test]
fn a_plan_knows_that_grants_go_with_what_they_name() {
    let lab = lab(&format!("{USER}\npools: {{web: {{}}}}"));
    let grants = "
        - pve_acl: {path: /vms, roles: PVEVMUser, tokens: ci@pve!deploy, state: STATE}
        - pve_acl: {path: /pool/web, roles: PVEVMUser, users: ci@pve, state: STATE}
        ";
    let token =
        format!("\n        - pve_token: {{user: ci@pve, name: deploy, regenerate: true}}{grants}");
    lab.apply(&token.replace("STATE", "present")).success();
    assert_eq!(
        as_planned(&lab, &token.replace("STATE", "present")),
        [true, false, false]
    );
    let removals = "
        - pve_pool: {name: web, state: absent}
        - pve_acl: {path: /pool/web, roles: PVEVMUser, users: ci@pve, state: absent}
        - pve_user: {name: ci@pve, state: absent}";
    converge(
        &lab,
        &format!("{removals}{}", grants.replace("STATE", "absent")),
    );
    lacks(&lab, &["acl"]);
}

#[test]
fn a_plan_does_not_skip_the_task_that_stores_a_new_token() {
    let lab = lab(USER);
    let plan = lab
        .without_writes(|| lab.play(TOKEN).command("plan", "").json().run())
        .success();
    assert_eq!(plan.task("web1", "copy").status, "undetermined");
}

#[test]
fn privileges_may_be_separated_by_spaces_as_for_pveum() {
    let lab = lab("");
    converge(
        &lab,
        "- pve_role: {name: Operator, privs: VM.Audit VM.Clone}",
    );
    lab.play("- pve_role: {name: Operator, privs: [VM.Clone, VM.Audit]}")
        .settled();
}
