//! Data on a host goes only when a task names it.

use super::privacy::after;

const REPOSITORY: &str = "git init -q -b main repo; cd repo; echo 1 >f; git add f; git -c user.name=a -c user.email=a@example.com commit -qm 1";
const COMMIT: &str = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm more";

#[test]
#[ignore = "needs git"]
fn git_discards_untracked_files_and_unpushed_commits_only_with_force() {
    let task = "git: {repo: HERE/repo, dest: work, force: '{{ force | default(false) }}'}";
    for local_work in ["true", COMMIT] {
        let project = after("022", REPOSITORY, task);
        let work = format!(
            "cd repo; echo theirs >new; {COMMIT}; cd ../work; echo mine >new; {local_work}"
        );
        project.write("work.sh", &work);
        project.program("sh", "-e work.sh").run().success();
        project.program("sh", "run.sh").run().exits(2);
        assert_eq!(project.read("work/new"), "mine\n");
        project
            .program("sh", "run.sh -e force=true")
            .run()
            .success();
        assert_eq!(project.read("work/new"), "theirs\n");
    }
}

#[test]
fn a_file_that_a_copied_link_replaces_is_backed_up() {
    let setup = "mkdir tree out; ln -s elsewhere tree/name; echo mine >out/name";
    let project = after(
        "022",
        setup,
        "copy: {src: HERE/tree/, dest: out, remote_src: true, backup: true}",
    );
    assert!(project.path("out/name").is_symlink());
    assert_eq!(
        project.program("sh", "-c 'cat out/name.*'").run().stdout,
        "mine\n"
    );
}
