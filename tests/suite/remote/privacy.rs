//! Nothing that a task writes is more readable than its source.

use std::os::unix::fs::MetadataExt;

use super::tasks::{LOCAL, RUN, project};
use crate::support::Project;

/// Runs `setup` as shell text, and then the tasks twice under `umask`. The second run must change nothing.
pub fn after(umask: &str, setup: &str, tasks: &str) -> Project {
    let pvbook = format!("{:?} {RUN} --vault-password-file password", env!("CARGO_BIN_EXE_pvbook"));
    let project = project(LOCAL, tasks)
        .with("password", "canary\n")
        .with("setup.sh", &format!("umask 022; PVBOOK={:?}\n{setup}", env!("CARGO_BIN_EXE_pvbook")))
        .with("run.sh", &format!("umask {umask}; exec {pvbook} \"$@\""));
    project.program("sh", "-e setup.sh").run().success();
    project.program("sh", "run.sh").run().success();
    assert_eq!(project.program("sh", "run.sh").json().run().success().changed(), 0);
    project
}

pub fn modes(project: &Project, paths: &str) -> String {
    let mode = |path| format!("{:o}", project.path(path).metadata().unwrap().mode() & 0o7777);
    paths.split(' ').map(mode).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_fetched_file_is_private_if_its_source_is() {
    let project = after(
        "022",
        "echo k >key; chmod 640 key; echo o >open; echo old >b",
        "fetch: {src: key, dest: a, flat: true}
         fetch: {src: key, dest: b, flat: true}
         fetch: {src: open, dest: c, flat: true}",
    );
    assert_eq!(modes(&project, "a b c"), "600 600 644");
}

#[test]
fn a_copy_of_a_private_file_or_a_vault_is_private_unless_somebody_chose_its_mode() {
    let project = after(
        "022",
        "echo k >key; chmod 600 key; echo v >vault; $PVBOOK vault encrypt vault --vault-password-file password
         chmod 644 vault; echo old >open; echo old >for-group; chmod 640 for-group",
        "copy: {src: key, dest: a}
         copy: {src: HERE/key, dest: b, remote_src: true}
         copy: {src: vault, dest: c}
         template: {src: vault, dest: d}
         copy: {src: vault, dest: open}
         copy: {src: vault, dest: for-group}
         copy: {src: key, dest: asked, mode: '0644'}",
    );
    assert_eq!(modes(&project, "a b c d open for-group asked"), "600 600 600 600 600 640 644");
}

#[test]
fn a_checkout_under_a_strict_umask_does_not_close_the_files_that_it_replaces() {
    let project =
        after("077", "echo new >src; chmod 600 src; echo old >hosts", "copy: {src: src, dest: hosts}");
    assert_eq!((project.read("hosts").as_str(), modes(&project, "hosts").as_str()), ("new\n", "644"));
}

#[test]
fn a_copied_tree_keeps_its_private_parts_private() {
    let project = after(
        "022",
        "mkdir -p tree/closed; echo k >tree/key; echo o >tree/open; chmod 600 tree/key; chmod 700 tree/closed",
        "copy: {src: tree/, dest: sent}
         copy: {src: tree/closed, dest: above}
         copy: {src: HERE/tree/, dest: moved, remote_src: true, mode: '0751'}",
    );
    assert_eq!(modes(&project, "sent sent/closed sent/key sent/open"), "755 700 600 644");
    assert_eq!(modes(&project, "above above/closed"), "755 700");
    assert_eq!(modes(&project, "moved moved/closed moved/key moved/open"), "751 700 600 644");
}

#[test]
fn a_private_file_is_written_where_nobody_can_open_it_and_its_backup_is_private() {
    let project = after(
        "022",
        "echo old >key; chmod 600 key; echo 'stat -c %a \"${1%/*}\" >seen' >check.sh",
        "lineinfile: {path: HERE/key, line: new, backup: true, validate: 'sh check.sh %s'}",
    );
    assert_eq!(project.read("seen"), "700\n");
    assert_eq!(project.program("sh", "-c 'stat -c %a key key.*'").run().stdout, "600\n600\n");
}

#[test]
fn a_file_system_with_fixed_modes_takes_a_file() {
    // As pmxcfs does, it allows only mode 640, so `mkdir -m` makes the directory and then fails.
    let project = after(
        "022",
        r#"mkdir bin; echo old >cfg; chmod 640 cfg; echo k >key; chmod 600 key
           printf '#!/bin/sh\n/bin/mkdir "$@"; [ "$1" != -m ]\n' >bin/mkdir
           printf '#!/bin/sh\ncase $* in *"640 "*) /bin/chmod "$@";; *) exit 1;; esac\n' >bin/chmod; chmod +x bin/*"#,
        "copy: {content: new, dest: cfg, mode: '0640'}, environment: {PATH: 'HERE/bin:/usr/bin:/bin'}
         copy: {src: key, dest: made}, environment: {PATH: 'HERE/bin:/usr/bin:/bin'}",
    );
    assert_eq!(project.read("cfg") + &project.read("made"), "newk\n");
}
