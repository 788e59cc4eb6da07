//! What `git` does with a password, and with a checkout that is there already.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use super::privacy::after;
use super::tasks::{LOCAL, RUN, project};

const REPOSITORY: &str =
    "commit() { git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m $1; }
    git init -q -b main repo; cd repo; commit 1; commit 2";

/// Serves the files under `root` to `ann` with the password `tulip@4711`, and gives the address.
fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split([' ', '?']).nth(1).unwrap();
            let is_known = head
                .iter()
                .any(|line| line.ends_with("Basic YW5uOnR1bGlwQDQ3MTE="));
            let (status, body) = match std::fs::read(root.join(&path[1..])) {
                _ if !is_known => (
                    "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"r\"",
                    Vec::new(),
                ),
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Not Found", Vec::new()),
            };
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            drop(stream.write_all(&[head.as_bytes(), &body].concat()));
        }
    });
    address
}

#[test]
#[ignore = "needs git"]
fn the_password_of_a_url_is_in_no_arguments_and_not_in_the_checkout() {
    // The trace lists the arguments of git and of each program that it starts.
    let task = "git: {repo: 'http://ann:tulip%404711@{{ server }}/.git', dest: work}, environment: {GIT_TRACE: HERE/trace}";
    let project =
        project(LOCAL, task).with("setup.sh", &format!("{REPOSITORY}; git update-server-info"));
    project.program("sh", "-e setup.sh").run().success();
    let run = format!("{RUN} -e server={}", serve(project.path("repo")));
    assert_eq!(
        [(); 2].map(|()| project.json(&run).success().changed()),
        [1, 0]
    );
    let written = project.read("trace") + &project.read("work/.git/config");
    assert!(
        written.contains("remote-http") && !written.contains("tulip"),
        "{written}"
    );
}

#[test]
#[ignore = "needs git"]
fn arguments_that_shape_a_clone_are_compared_with_the_checkout() {
    let task =
        "git: {repo: HERE/repo, dest: work, depth: 1, single_branch: true, reference: HERE/repo}";
    let cloned = after(
        "022",
        &format!("{REPOSITORY}; git clone -q \"$PWD\" ../work"),
        task,
    );
    let made = after("022", REPOSITORY, task);
    for argument in ["`depth`", "`single_branch`", "`reference`"] {
        cloned.run(RUN).success().says(argument);
        made.run(RUN).success().never_says(argument);
    }
}

#[test]
#[ignore = "needs git"]
fn a_version_that_a_refspec_brings_follows_the_repository() {
    let task = "git: {repo: HERE/repo, dest: work, refspec: '+refs/pull/*:refs/remotes/pr/*', version: pr/7/head}";
    let project = after(
        "022",
        &format!("{REPOSITORY}; git update-ref refs/pull/7/head HEAD~"),
        task,
    );
    project
        .program("git", "-C repo update-ref refs/pull/7/head HEAD")
        .run()
        .success();
    project.run(RUN).success();
    assert_eq!(
        project
            .program("git", "-C work log -1 --format=%s")
            .run()
            .stdout,
        "2\n"
    );
}

#[test]
#[ignore = "needs git"]
fn a_submodule_that_an_interrupted_run_left_out_is_checked_out() {
    let setup = format!(
        "{REPOSITORY}; git init -q ../library; cd ../library; echo x >file; git add file; commit 1; cd ../repo
         git -c protocol.file.allow=always submodule -q add ../library; commit 3; git clone -q \"file://$PWD\" ../work"
    );
    let task = "git: {repo: HERE/repo, dest: work}, environment: {GIT_ALLOW_PROTOCOL: file}";
    assert_eq!(after("022", &setup, task).read("work/library/file"), "x\n");
}
