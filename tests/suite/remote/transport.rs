//! What the pool promises about a script, through each shell and through a real sshd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use pvbook_remote::{Attributes, Defaults, Error, Output, Pool, Script, Target, quote};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::sshd::Sshd;
use crate::support::eventually;

pub const AWKWARD: &str = "-a b'c\"d\n$(touch x)`y`\\n%s*é!";

pub fn target(vars: &Value) -> Target {
    Target::from_vars(
        "host",
        &|name| vars.get(name).cloned(),
        &Defaults::default(),
    )
    .unwrap()
}

fn noise(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..size).map(|_| random.u8(..)).collect()
}

fn names(directory: &Path) -> Vec<String> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

async fn until(done: impl Fn() -> bool) {
    while !done() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// `target` must share this machine's files.
async fn keeps_every_promise(target: &Target) {
    let (pool, scratch) = (Pool::new(), TempDir::new().unwrap());
    let run = async |script: Script| pool.run(target, &script).await.unwrap();
    let at = |name: &str| scratch.path().join(name).to_str().unwrap().to_owned();

    let output = run(Script::new(format!(
        "printf %s {}; printf err >&2; exit 255",
        quote(AWKWARD)
    )))
    .await;
    assert_eq!(
        output,
        Output {
            status: 255,
            stdout: AWKWARD.into(),
            stderr: b"err".into()
        }
    );
    assert_ne!(run(Script::new("if 'unclosed")).await.status, 0);
    for size in [1, 5000, 300_000] {
        let data = noise(size);
        assert!(run(Script::new("cat").stdin(data.clone())).await.stdout == data);
        assert!(
            run(Script::new("cat >&2").stdin(data.clone()).self_contained())
                .await
                .stderr
                == data
        );
        // Input that the script leaves unread is never run.
        let commands = format!("touch {}\n", at("ran")).repeat(size / 30 + 1);
        assert!(run(Script::new("true").stdin(commands)).await.success());
    }
    assert_eq!(
        run(Script::new("cd /; left=over; cat")).await,
        Output::default()
    );
    assert_eq!(
        run(Script::new("echo ${left-none}")).await.stdout,
        b"none\n"
    );
    assert!(names(scratch.path()).is_empty());

    // Each waits for the other two, so they can only finish together.
    let meet = |name| {
        let wait = "until [ -e a -a -e b -a -e c ]; do sleep 0.05; done; echo met";
        run(Script::new(format!("cd {}; : >{name}; {wait}", at(""))))
    };
    assert!(
        join_all(["a", "b", "c"].map(meet))
            .await
            .iter()
            .all(|output| output.stdout == b"met\n")
    );

    let chatter = run(Script::new(
        "while sleep 0.01 && echo chatter; do :; done &",
    ))
    .await;
    assert!(chatter.success());
    assert_eq!(
        run(Script::new("sleep 0.1; echo clean")).await.stdout,
        b"clean\n"
    );

    let daemon = run(Script::new("sleep 600 >/dev/null 2>&1 & echo $!"))
        .await
        .stdout_text();
    let stuck = Script::new(format!("sh -c 'echo $$ >{}; exec sleep 600'; :", at("pid")));
    let pid = || fs::read_to_string(at("pid")).unwrap_or_default();
    tokio::select! {
        result = pool.run(target, &stuck) => panic!("{result:?}"),
        () = until(|| pid().ends_with('\n')) => {}
    }
    eventually("the dropped command to end", || !is_running(&pid()));
    assert!(
        is_running(&daemon),
        "stopping one script killed what an earlier one left running"
    );
    run(Script::new(format!("kill {daemon}"))).await;
    let late = pool
        .run(
            target,
            &Script::new("sleep 600").timeout(Duration::from_millis(50)),
        )
        .await;
    assert!(matches!(late, Err(Error::Timeout { .. })), "{late:?}");

    let (path, data) = (at(&format!("new/{AWKWARD}")), noise(100_000));
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o7777;
    let attributes = Attributes {
        mode: Some("0640".into()),
        parents: true,
        ..Attributes::default()
    };
    assert_eq!(
        run(Script::write_file(&path, b"old".to_vec(), &attributes)).await,
        Output::default()
    );
    fs::write(at("source"), &data).unwrap();
    let source = scratch.path().join("source");
    assert_eq!(
        run(Script::write_file(&path, source, &Attributes::default())).await,
        Output::default()
    );
    let refusing = Attributes {
        validate: Some("grep -q fine \"$pv_new\"".into()),
        ..Attributes::default()
    };
    assert!(
        !run(Script::write_file(&path, b"bad".to_vec(), &refusing))
            .await
            .success()
    );
    assert_eq!(
        (mode(), names(&scratch.path().join("new"))),
        (0o640, vec![AWKWARD.to_owned()])
    );
    run(Script::new(format!("cat {}", quote(&path))).stdout_to(at("back"))).await;
    run(Script::new("echo partial; false").stdout_to(at("back"))).await;
    assert!(fs::read(at("back")).unwrap() == data);
    pool.close().await;
}

#[tokio::test]
async fn a_local_shell_keeps_every_promise() {
    keeps_every_promise(&Target::local()).await;
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn ssh_to_bash_keeps_every_promise() {
    let sshd = Sshd::start();
    let mut vars = sshd.vars();
    vars["ansible_shell_executable"] = json!("/bin/bash");
    keeps_every_promise(&target(&vars)).await;
}

/// A shell whose every command is BusyBox's.
pub fn busybox_shell(directory: &Path) -> String {
    let bin = directory.display();
    let installed = std::process::Command::new("busybox")
        .args(["--install", "-s"])
        .arg(directory)
        .status();
    assert!(installed.expect("busybox is not installed").success());
    let shell = directory.join("only-busybox");
    let writer =
        format!("printf '%s\\n' '#!/bin/sh' 'PATH={bin} exec {bin}/sh \"$@\"' >$0; chmod 755 $0");
    // Written by a child, as a file that this process held open could be busy when it is run.
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &writer])
            .arg(&shell)
            .status()
            .unwrap()
            .success()
    );
    shell.to_str().unwrap().to_owned()
}

#[tokio::test]
#[ignore = "needs BusyBox"]
async fn busybox_keeps_every_promise() {
    let bin = TempDir::new().unwrap();
    let vars = json!({"ansible_connection": "local", "ansible_shell_executable": busybox_shell(bin.path())});
    keeps_every_promise(&target(&vars)).await;
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn a_link_cut_during_a_copy_leaves_the_old_file_whole() {
    let (sshd, pool, scratch) = (Sshd::start(), Pool::new(), TempDir::new().unwrap());
    let (source, directory) = (scratch.path().join("source"), scratch.path().join("there"));
    fs::File::create(&source)
        .unwrap()
        .set_len(64 << 20)
        .unwrap();
    fs::create_dir(&directory).unwrap();
    let path = directory.join("file");
    fs::write(&path, "old").unwrap();
    let (target, script) = (
        target(&sshd.vars()),
        Script::write_file(path.to_str().unwrap(), source, &Attributes::default()),
    );
    // The copy advances only while this thread polls it, so it cannot finish during the cut.
    let cut = async {
        until(|| names(&directory).len() == 2).await;
        sshd.cut_links();
    };
    let (result, ()) = tokio::join!(pool.run(&target, &script), cut);
    assert!(
        matches!(result, Err(Error::OutcomeUnknown { .. })),
        "{result:?}"
    );
    eventually("the temporary file to go", || names(&directory) == ["file"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn one_connection_serves_many_scripts_and_is_replaced_when_lost() {
    let (sshd, pool) = (Sshd::start(), Pool::new());
    let target = target(&sshd.vars());
    for _ in 0..20 {
        assert!(
            pool.run(&target, &Script::new("true").self_contained())
                .await
                .unwrap()
                .success()
        );
    }
    assert_eq!(sshd.logins(), 1);
    sshd.cut_links();
    assert!(
        pool.run(&target, &Script::new("true").read_only())
            .await
            .unwrap()
            .success()
    );
    assert_eq!(sshd.logins(), 2);
}

#[test]
fn unusable_settings_are_refused_by_name() {
    for (vars, expected) in [
        (json!({"ansible_connection": "winrm"}), "connection `winrm`"),
        (
            json!({"ansible_become": "yes", "ansible_become_method": "doas"}),
            "method `doas`",
        ),
        (
            json!({"ansible_host": "-oProxyCommand=true"}),
            "not a host name",
        ),
        (json!({"ansible_host": "a;b"}), "not a host name"),
        (json!({"ansible_user": "$(id)"}), "not a user name"),
        (json!({"ansible_port": 70000}), "ansible_port"),
        (
            json!({"ansible_ssh_common_args": "-o 'a"}),
            "unclosed quote",
        ),
    ] {
        let error = Target::from_vars("web", &|name| vars.get(name).cloned(), &Defaults::default())
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

/// An inventory whose `box` has BusyBox's programs, which it keeps in `directory`, and of this machine's only `tools`.
pub fn busybox_inventory(directory: &Path, tools: &[&str]) -> String {
    let shell = busybox_shell(directory);
    for tool in tools {
        let link = directory.join(tool);
        if !link.exists() {
            std::os::unix::fs::symlink(Path::new("/usr/bin").join(tool), link).unwrap();
        }
    }
    format!(
        "all: {{hosts: {{box: {{ansible_connection: local, ansible_shell_executable: {shell}}}}}}}"
    )
}
