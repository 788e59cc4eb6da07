//! Nothing that a task writes is more readable than its source.

use std::os::unix::fs::MetadataExt;

use super::tasks::{LOCAL, RUN, project};
use crate::support::Project;

/// Runs `setup` as shell text, and then the tasks twice under `umask`. The second run must change nothing.
pub fn after(umask: &str, setup: &str, tasks: &str) -> Project {
    let pvbook = format!(
        "{:?} {RUN} --vault-password-file password",
        env!("CARGO_BIN_EXE_pvbook")
    );
    let project = project(LOCAL, tasks)
        .with("password", "canary\n")
        .with(
            "setup.sh",
            &format!(
                "umask 022; PVBOOK={:?}\n{setup}",
                env!("CARGO_BIN_EXE_pvbook")
            ),
        )
        .with("run.sh", &format!("umask {umask}; exec {pvbook} \"$@\""));
    project.program("sh", "-e setup.sh").run().success();
    project.program("sh", "run.sh").run().success();
    assert_eq!(
        project
            .program("sh", "run.sh")
            .json()
            .run()
            .success()
            .changed(),
        0
    );
    project
}

pub fn modes(project: &Project, paths: &str) -> String {
    let mode = |path| {
        format!(
            "{:o}",
            project.path(path).metadata().unwrap().mode() & 0o7777
        )
    };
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
    assert_eq!(
        modes(&project, "a b c d open for-group asked"),
        "600 600 600 600 600 640 644"
    );
}

#[test]
fn a_checkout_under_a_strict_umask_does_not_close_the_files_that_it_replaces() {
    let project = after(
        "077",
        "echo new >src; chmod 600 src; echo old >hosts",
        "copy: {src: src, dest: hosts}",
    );
    assert_eq!(
        (
            project.read("hosts").as_str(),
            modes(&project, "hosts").as_str()
        ),
        ("new\n", "644")
    );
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
    assert_eq!(
        modes(&project, "sent sent/closed sent/key sent/open"),
        "755 700 600 644"
    );
    assert_eq!(modes(&project, "above above/closed"), "755 700");
    assert_eq!(
        modes(&project, "moved moved/closed moved/key moved/open"),
        "751 700 600 644"
    );
}

#[test]
fn a_private_file_is_written_where_nobody_can_open_it_and_its_backup_is_private() {
    let project = after(
        "022",
        "echo old >key; chmod 600 key; echo 'stat -c %a \"${1%/*}\" >seen' >check.sh",
        "lineinfile: {path: HERE/key, line: new, backup: true, validate: 'sh check.sh %s'}",
    );
    assert_eq!(project.read("seen"), "700\n");
    assert_eq!(
        project
            .program("sh", "-c 'stat -c %a key key.*'")
            .run()
            .stdout,
        "600\n600\n"
    );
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

#[test]
#[ignore = "needs git"]
fn the_umask_of_a_checkout_closes_only_what_git_does_not_track() {
    for umask in ["027", "077"] {
        let setup = format!(
            "umask {umask}; git init -q role; cd role; mkdir -p site/css; echo p >page.j2; echo c >site/css/main
             git add .; (umask 077; echo k >site/key); umask 022; echo old >../hosts"
        );
        let project = after(
            "022",
            &setup,
            "template: {src: role/page.j2, dest: page}
             template: {src: role/page.j2, dest: hosts}
             copy: {src: role/site, dest: www}",
        );
        let found = modes(
            &project,
            "page hosts www/site www/site/css www/site/css/main www/site/key",
        );
        assert_eq!(found, "644 644 755 755 644 600", "{umask}");
    }
}

#[test]
#[ignore = "needs git"]
fn a_tracked_file_that_was_closed_by_hand_stays_private() {
    let setup = "umask 027; git init -q role; cd role; echo k >key; git add .; chmod 600 key";
    assert_eq!(
        modes(
            &after("022", setup, "copy: {src: role/key, dest: key}"),
            "key"
        ),
        "600"
    );
}

#[test]
fn a_task_warns_when_only_the_umask_makes_a_new_file_private() {
    // The target is the control machine, so its shell needs a umask of its own.
    let hosts =
        "all: {hosts: {box: {ansible_connection: local, ansible_shell_executable: ./shell}}}";
    let project = project(hosts, "copy: {src: page, dest: HERE/sent}")
        .with_script("shell", "#!/bin/sh\numask 022; exec sh \"$@\"\n")
        .with(
            "run.sh",
            &format!(
                "umask 077; echo p >page; exec {:?} {RUN}",
                env!("CARGO_BIN_EXE_pvbook")
            ),
        );
    project
        .program("sh", "run.sh")
        .run()
        .success()
        .says("sent is made private, as your umask makes its source");
    assert_eq!(modes(&project, "sent"), "600");
}
