//! What a file has besides its content and mode: ACLs, extended attributes and an SELinux context.

use serde_json::json;

use super::sshd::Sshd;
use super::tasks::{LOCAL, RUN, project};
use super::transport::busybox_shell;
use crate::support::Project;

fn sh(project: &Project, text: &str) -> String {
    project
        .program("sh", &shell_words::join(["-ec", text]))
        .run()
        .success()
        .stdout
}

#[test]
#[ignore = "needs acl, attr and BusyBox"]
fn a_replaced_file_keeps_its_acl_and_extended_attributes() {
    let tasks = r#"
        lineinfile: {path: HERE/d/edited, line: more}
        copy: {content: secret, dest: HERE/d/narrowed, mode: "0640", validate: "sh -c 'stat -c %%a ${0%%/*} >HERE/around' %s"}
        copy: {content: new, dest: HERE/d/bare}
    "#;
    let bin = tempfile::tempdir().unwrap();
    let busybox = json!({"ansible_connection": "local", "ansible_shell_executable": busybox_shell(bin.path())});
    let tools = "for tool in getfacl setfacl getfattr setfattr; do ln -sf \"$(command -v $tool)\" BIN; done";
    sh(
        &Project::new(),
        &tools.replace("BIN", bin.path().to_str().unwrap()),
    );
    for hosts in [
        LOCAL.to_owned(),
        json!({"all": {"hosts": {"box": busybox}}}).to_string(),
    ] {
        let project = project(&hosts, tasks);
        sh(
            &project,
            "mkdir d; cd d; for f in edited narrowed bare; do echo old >$f; chmod 644 $f; done
             setfacl -m u:4242:rw edited narrowed; setfattr -n user.note -v 'a=b c' edited narrowed
             setfacl -d -m u:4343:r .; touch -d 2001-01-01 edited",
        );
        let show = |name| {
            sh(
                &project,
                &format!("getfacl -cnE d/{name}; getfattr -d d/{name}"),
            )
        };
        let before = ["edited", "narrowed", "bare"].map(show);
        project.run(RUN).success();
        assert_eq!(project.read("d/edited"), "old\nmore\n");
        assert!(before[0].contains("user:4242:rw-") && before[0].contains("a=b c"));
        assert_eq!(show("edited"), before[0]);
        assert_eq!(
            show("narrowed"),
            before[1]
                .replace("mask::rw-", "mask::r--")
                .replace("other::r", "other::-")
        );
        assert_eq!(show("bare"), before[2]);
        assert_eq!(
            project.read("around"),
            "700\n",
            "others could open the secret under the old mode"
        );
        assert_eq!(
            sh(&project, "find d -mtime +1; ls -A d"),
            "bare\nedited\nnarrowed\n"
        );
    }
}

#[test]
#[ignore = "needs sshd and root"]
fn selinux_contexts_are_kept_and_set_only_where_selinux_is_enabled() {
    let tasks = r#"
        name: kept, lineinfile: {path: HERE/d/kept, line: more}
        name: written, copy: {content: new, dest: HERE/d/written, setype: web_t}
        name: set, file: {path: HERE/d/tree, recurse: true, seuser: staff_u, selevel: "s0:c1"}
    "#;
    // Without a policy the kernel stores any context, so the real chcon and stat work. It gives a
    // new file none, so only old ones can be tried.
    let sshd = Sshd::with_accounts(
        "mount -t tmpfs none /sys/fs; mkdir -p /sys/fs/selinux /etc/selinux
         touch /sys/fs/selinux/enforce /etc/selinux/config",
    );
    let labelled = |hosts: &str| {
        let project = project(hosts, tasks);
        sh(
            &project,
            "mkdir -p d/tree; touch d/kept d/written d/tree/leaf; chcon -R system_u:object_r:etc_t:s0 d",
        );
        project
    };
    let contexts = "cd d; stat -c %C kept written tree/leaf";
    let enabled = labelled(&sshd.inventory(&["box"]));
    let ran = enabled.json(RUN).success();
    assert_eq!(
        sh(&enabled, contexts),
        "system_u:object_r:etc_t:s0\nsystem_u:object_r:web_t:s0\nstaff_u:object_r:etc_t:s0:c1\n"
    );
    assert_eq!(
        ran.task("box", "written").result["secontext"],
        "system_u:object_r:web_t:s0"
    );
    assert_eq!(enabled.json(RUN).success().changed(), 0);
    sh(&enabled, "chcon -t etc_t d/written");
    assert_eq!(
        enabled.json(RUN).success().task("box", "written").status,
        "changed"
    );

    let disabled = labelled(LOCAL);
    assert_eq!(disabled.json(RUN).success().task("box", "set").status, "ok");
    assert!(!sh(&disabled, contexts).contains("web_t"));
    assert_eq!(disabled.json(RUN).success().changed(), 0);
}

#[test]
#[ignore = "needs sshd and root"]
fn a_file_that_cannot_be_renamed_over_is_overwritten_only_when_allowed() {
    let sshd = Sshd::with_accounts(
        "echo old >/home/real; touch /home/bound; mount --bind /home/real /home/bound",
    );
    let tasks = r#"
        name: refused, copy: {content: x, dest: /home/bound}, ignore_errors: true
        copy: {content: new, dest: /home/bound, mode: "0600", unsafe_writes: true}
        name: look, shell: "stat -c %a /home/real; cat /home/real; ls -A /home | grep pvbook; true"
    "#;
    let ran = project(&sshd.inventory(&["box"]), tasks)
        .json(RUN)
        .success();
    assert_eq!(ran.task("box", "refused").status, "failed");
    assert_eq!(ran.task("box", "look").result["stdout"], "600\nnew");
}

#[test]
#[ignore = "needs chattr, and a file system with flags"]
fn file_sets_and_clears_flags_once() {
    let tasks = r#"
        name: set, file: {path: HERE/f, state: touch, attributes: +Ad}
        name: set again, file: {path: HERE/f, attr: +A}
        name: clear, file: {path: HERE/f, attributes: -d}
        name: clear again, file: {path: HERE/f, attributes: -d}
        stat: {path: HERE/f}, register: f, failed_when: "f.stat.attributes | difference(['extents']) != ['noatime']"
    "#;
    let ran = project(LOCAL, tasks).json(RUN).success();
    let statuses =
        ["set", "set again", "clear", "clear again"].map(|name| ran.task("box", name).status);
    assert_eq!(statuses, ["changed", "ok", "changed", "ok"]);
}
