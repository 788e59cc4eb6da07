//! `unarchive` compares without room for a second copy, and notices every kind of drift.

use super::privacy::{after, modes};
use super::tasks::{LOCAL, RUN, project};

const PACK: &str =
    "mkdir -p in/top/sub out; cd in/top; echo one >'a \"é'; echo tool >sub/tool; chmod 4755 sub/tool
    ln sub/tool hard; ln -s hard link; cd ../..; tar -C in --owner=absent:4321 -czf p.tgz top";

#[test]
fn a_plan_needs_no_room_for_the_unpacked_archive() {
    let project = project(
        LOCAL,
        "name: unpack, unarchive: {src: HERE/p.tgz, dest: out, remote_src: true}",
    )
    .with(
        "pack.sh",
        "mkdir out; head -c 3000000 /dev/zero >large; tar czf p.tgz large",
    )
    .with(
        "plan.sh",
        &format!(
            "ulimit -f 1000; exec {:?} plan site.yml -i hosts.yml \"$@\"",
            env!("CARGO_BIN_EXE_pvbook")
        ),
    );
    project.program("sh", "-e pack.sh").run().success();
    let plan = || {
        project
            .program("sh", "plan.sh")
            .json()
            .run()
            .success()
            .task("box", "unpack")
            .status
    };
    assert_eq!(plan(), "changed");
    project.run(RUN).success();
    assert_eq!(plan(), "ok");
}

#[test]
fn whatever_drifted_is_put_back() {
    // The second option has the comparison made with a scratch copy.
    for options in ["[]", "[--delay-directory-restore]"] {
        let project = after(
            "022",
            PACK,
            &format!("unarchive: {{src: p.tgz, dest: out, extra_opts: {options}}}"),
        );
        let state = || {
            project
                .program(
                    "sh",
                    "-c 'cd out/top; stat -c \"%a %u %g %N\" * sub/*; cat hard a*'",
                )
                .run()
                .stdout
        };
        let unpacked = state();
        let mut drifts = vec![
            "echo two >a*",
            "ln -sf sub link",
            "rm hard",
            "chmod 700 sub",
        ];
        if modes(&project, "out/top/hard") == "4755" {
            drifts.extend(["chmod u-s hard", "chgrp 1 a*", "chown 1 a*"]);
        }
        for drift in drifts {
            project
                .program("bash", &format!("-c 'cd out/top; {drift}'"))
                .run()
                .success();
            project.program("sh", "run.sh").run().success();
            assert_eq!(state(), unpacked, "{drift} with {options}");
        }
    }
}

#[test]
fn an_archive_that_has_a_name_twice_converges() {
    let setup = "mkdir out; echo 1 >f; tar cf p.tar f; echo 22 >f; tar rf p.tar f";
    assert_eq!(
        after("022", setup, "unarchive: {src: p.tar, dest: out}").read("out/f"),
        "22\n"
    );
}

#[test]
fn a_link_to_a_directory_stays_a_link() {
    let setup = format!("{PACK}; mkdir real; ln -s ../real out/top");
    let project = after("022", &setup, "unarchive: {src: p.tgz, dest: out}");
    assert!(project.path("out/top").is_symlink());
    assert_eq!(project.read("real/sub/tool"), "tool\n");
}

#[test]
fn the_mode_of_the_task_reaches_members_and_the_directories_that_they_imply() {
    let setup = "mkdir -p out in/a; echo k >in/a/key; tar -C in -cf p.tar a/key";
    let project = after(
        "022",
        setup,
        "unarchive: {src: p.tar, dest: out, mode: '0750'}",
    );
    assert_eq!(modes(&project, "out out/a out/a/key"), "755 750 750");
}

#[test]
#[ignore = "needs zip"]
fn a_zip_archive_may_follow_a_program() {
    let task = "name: unpack, unarchive: {src: p.run, dest: HERE/out}";
    let pack = "mkdir out; echo one >a; zip -q p.zip a; cat pack.sh p.zip >p.run; zip -qA p.run";
    let project = project(LOCAL, task).with("pack.sh", pack);
    project.program("sh", "-e pack.sh").run().success();
    let ran = project.json(RUN).success();
    let printed = ran.task("box", "unpack").result["extract_results"]["out"].to_string();
    assert!(printed.contains("out/a"), "{printed}");
    assert_eq!(project.read("out/a"), "one\n");
    assert_eq!(project.json(RUN).success().changed(), 0);
}
