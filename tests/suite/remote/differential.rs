//! The same tasks under real Ansible and under pvbook, on separate scratch trees.
//!
//! A case is one line of a file in `cases/`: a task in flow YAML, with `ROOT` for the tree. pvbook
//! runs it over SSH three times: in check mode, for real, and again. The real run must agree with
//! Ansible's, the check must foretell it, and the repeat must change nothing. A line that starts
//! with `!` is an action, which is run once.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;

use super::sshd::Sshd;
use super::transport::busybox_inventory;
use super::web::Web;
use crate::support::{Project, Ran};

/// Fields that differ between any two runs, or that name Ansible's own temporary files.
const VOLATILE: &[&str] = &[
    "_ansible_no_log",
    "action",
    "invocation",
    "diff",
    "exception",
    "warnings",
    "deprecations",
    "ansible_facts",
    "start",
    "end",
    "delta",
    "elapsed",
    "date",
    "atime",
    "mtime",
    "ctime",
    "inode",
    "version",
    "backup_file",
    "extract_results",
    "results_file",
    "ansible_job_id",
];

fn cases(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| {
        line.strip_prefix("! ")
            .map_or((line, false), |line| (line, true))
    })
}

fn playbook(text: &str, root: &Path, web: &str, thrice: bool) -> String {
    let mut playbook =
        "- hosts: all\n  gather_facts: false\n  ignore_errors: true\n  tasks:\n".to_owned();
    for (index, (task, is_action)) in cases(text).enumerate() {
        let task = task
            .replace("ROOT", root.to_str().unwrap())
            .replace("WEB", web);
        let passes: &[&str] = if thrice && !is_action {
            &["check, check_mode: true", "run", "again"]
        } else {
            &["run"]
        };
        for pass in passes {
            playbook.push_str(&format!(
                "  - {{name: {index} {pass}, register: result, {task}}}\n"
            ));
        }
    }
    playbook
}

/// Every entry below `root`, with its mode and its content or target.
fn snapshot(root: &Path, directory: &Path, entries: &mut BTreeMap<String, String>) {
    let dated = regex::Regex::new(r"\.\d+\.\d{4}-\d\d-\d\d@[\d:]+~$").unwrap();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_symlink() {
            path.read_link().unwrap().to_string_lossy().into_owned()
        } else if metadata.is_file() {
            format!(
                "{} {}",
                metadata.nlink(),
                fs::read(&path).unwrap().escape_ascii()
            )
        } else {
            if !path.ends_with(".git") {
                snapshot(root, &path, entries);
            }
            String::new()
        };
        let name = dated
            .replace(
                &path.strip_prefix(root).unwrap().to_string_lossy(),
                ".backup",
            )
            .into_owned();
        let owner = (metadata.uid(), metadata.gid());
        entries.insert(
            name,
            format!(
                "{:o} {owner:?} {}",
                metadata.mode(),
                content.replace(root.to_str().unwrap(), "ROOT")
            ),
        );
    }
}

/// Everything in Ansible's result that ours lacks or has otherwise.
fn differences(path: &str, theirs: &Value, ours: &Value, found: &mut Vec<String>) {
    match (theirs, ours) {
        (Value::Object(theirs), Value::Object(_)) => {
            for (key, value) in theirs
                .iter()
                .filter(|(key, _)| !VOLATILE.contains(&key.as_str()))
            {
                let is_scratch = value
                    .as_str()
                    .is_some_and(|text| text.contains("ansible-") || text.ends_with('~'));
                if !is_scratch {
                    differences(&format!("{path}.{key}"), value, &ours[key], found);
                }
            }
        }
        (Value::Array(theirs), Value::Array(ours))
            if theirs.len() == ours.len() && path.ends_with(".files") =>
        {
            let sorted = |items: &[Value]| {
                let mut items = items.to_vec();
                items.sort_by_key(|item| item.get("path").unwrap_or(item).to_string());
                items
            };
            for (theirs, ours) in sorted(theirs).iter().zip(&sorted(ours)) {
                differences(&format!("{path}[]"), theirs, ours, found);
            }
        }
        _ if theirs != ours => found.push(format!("{path}: Ansible has {theirs}, we have {ours}")),
        _ => {}
    }
}

fn result(ran: &Ran, name: &str, tree: &str) -> (String, Value) {
    let task = ran.task("box", name);
    let text = task
        .result
        .to_string()
        .replace(&format!("/{tree}"), "/tree");
    (task.status, serde_json::from_str(&text).unwrap())
}

/// Runs a tree's playbook with BusyBox's tools, and `http_client` in place of its own.
fn run_on_busybox(project: &Project, tree: &str, http_client: &str) -> Ran {
    let bin = tempfile::tempdir().unwrap();
    let tools = [http_client, "git", "file", "lsattr", "bash"];
    project.write("busybox.yml", &busybox_inventory(bin.path(), &tools));
    let arguments = format!("run {tree}.yml -i busybox.yml");
    project.json(&arguments).success()
}

/// `setup` is shell text that runs in each tree first, and `shared` once in the project.
fn compare(text: &str, shared: &str, setup: &str) {
    let (sshd, web) = (Sshd::start(), Web::start());
    let project = Project::new()
        .with("shared.sh", shared)
        .with("setup.sh", setup);
    project.program("sh", "-e shared.sh").run().success();
    // The names are equally long, so that a link into either tree has one size.
    for tree in ["tree-a", "tree-p", "tree-b", "tree-y"] {
        project
            .program(
                "sh",
                &format!("-ec 'mkdir {tree}; cd {tree}; . ../setup.sh'"),
            )
            .run()
            .success();
        project.write(
            &format!("{tree}.yml"),
            &playbook(text, &project.path(tree), &web.url, tree == "tree-p"),
        );
    }
    project.write("ssh.yml", &sshd.inventory(&["box"]));
    project.write(
        "local.ini",
        "box ansible_connection=local ansible_python_interpreter='{{ ansible_playbook_python }}' \
         ansible_async_dir='{{ playbook_dir }}/jobs'",
    );

    let ours = project.json("run tree-p.yml -i ssh.yml --diff").success();
    let busybox = run_on_busybox(&project, "tree-b", "curl");
    let mut runs = vec![(&ours, "tree-p"), (&busybox, "tree-b")];
    let without_curl;
    if text.contains("WEB") {
        without_curl = run_on_busybox(&project, "tree-y", "python3");
        runs.push((&without_curl, "tree-y"));
    }
    let theirs = project
        .ansible_playbook("tree-a.yml -i local.ini")
        .success();
    let mut problems = Vec::new();
    for (index, (task, is_action)) in cases(text).enumerate() {
        let mut found = Vec::new();
        let (expected, mut wanted) = result(&theirs, &format!("{index} run"), "tree-a");
        let why = wanted["msg"].clone();
        if expected == "failed" {
            // Our errors have their own words.
            wanted
                .as_object_mut()
                .unwrap()
                .retain(|key, _| ["rc", "stdout", "status"].contains(&key.as_str()));
        }
        for &(ran, tree) in &runs {
            let (status, got) = result(ran, &format!("{index} run"), tree);
            if status == expected {
                differences(tree, &wanted, &got, &mut found);
            } else {
                found.push(format!(
                    "{tree}: Ansible is {expected} ({why}), we are {status} ({})",
                    got["msg"]
                ));
            }
        }
        if !is_action && expected != "failed" {
            let pass = |name| result(&ours, &format!("{index} {name}"), "tree-p").0;
            if pass("check") != expected {
                found.push(format!("check mode said {}", pass("check")));
            }
            if !["ok", "skipped"].contains(&pass("again").as_str()) {
                found.push(format!("the repeat was {}", pass("again")));
            }
        }
        if !found.is_empty() {
            problems.push(format!("{task}\n    {}", found.join("\n    ")));
        }
    }
    let entries_of = |tree| {
        let mut entries = BTreeMap::new();
        snapshot(&project.path(tree), &project.path(tree), &mut entries);
        entries
    };
    let wanted = entries_of("tree-a");
    for (_, tree) in runs {
        let got = entries_of(tree);
        for name in wanted
            .keys()
            .chain(got.keys().filter(|name| !wanted.contains_key(*name)))
        {
            if wanted.get(name) != got.get(name) {
                problems.push(format!(
                    "{name:?}: Ansible left {:?}, we left {:?}",
                    wanted.get(name),
                    got.get(name)
                ));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
#[ignore = "needs Ansible, sshd and BusyBox"]
fn files_agree_with_ansible() {
    let shared = r#"
        mkdir -p files/tree/sub files/tree/empty files/single templates; echo only >files/single/only
        printf 'plain\n' >files/plain; printf '\377\000\376' >files/binary; chmod 754 files/binary
        echo one >files/tree/one; echo two >'files/tree/sub/t w'; ln -s one files/tree/link
        printf '{%% for n in [1, 2] %%}\n{{ n }} {{ inventory_hostname }}\n{%% endfor %%}\n' >templates/t.j2
        echo '{% if false %}never{% endif %}' >templates/silent.j2
    "#;
    let setup = "mkdir -p d/e; echo old >old; echo x >d/e/x.log; echo hidden >d/.h; echo 'a needle' >d/y.txt
                 chmod 600 old; echo aim >aim; ln -s aim link; ln -s aim link2; ln -s d dirlink
                 echo tool >tool; chmod 755 tool; ln -s tool to-tool; mkdir -p kept/a kept/m kept/z; ln -s kept to-kept
                 touch kept/a/1 kept/m/2 kept/z/3 kept/n; printf 'caf\\351\\n' >kept/b";
    compare(include_str!("cases/files.txt"), shared, setup);
}

#[test]
#[ignore = "needs Ansible, sshd and BusyBox"]
fn edits_agree_with_ansible() {
    let setup = r#"
        printf '#Port 22\nPort 23\n\377\376 raw\nUse x\nUse y\nlast' >conf; chmod 640 conf; ln -s conf link
        printf 'top\nmiddle\nend' >block
        printf '[a]\nx\n[b]\non\n' >hosts
        printf 'a=1\n[s]\na=2\nb=3\n\n[t]\na=4\n' >text
        printf 'top = 1\n[a]\n;x = 0\ny=1\ny = 2\n\n# note\n[b]\nz = 1\n[c]\nq = 1\n' >ini
    "#;
    compare(include_str!("cases/edits.txt"), "", setup);
}

#[test]
#[ignore = "needs Ansible, sshd, BusyBox, curl, git and zip"]
fn commands_and_downloads_agree_with_ansible() {
    let shared = r#"
        mkdir -p files pack/top/sub; printf '#!/bin/sh\necho "$# $1"\n' >files/hello.sh; echo note >files/note.txt
        echo a >pack/top/a; echo b >'pack/top/sub/b c'; chmod 750 pack/top/a
        (cd pack; zip -qr ../files/p.zip top; ln -s a top/link; tar czf ../files/p.tgz top; tar cf ../files/p.tar top)
        git init -q -b main repo; cd repo; git config user.email a@example.com; git config user.name a
        echo 1 >f; git add f; git commit -qm 1; git tag -a v1 -m v1; git branch old; echo 2 >f; git commit -qam 2
    "#;
    compare(
        include_str!("cases/commands.txt"),
        shared,
        "mkdir -p t z s dl releases/1; ln -s releases/1 current; cp ../files/p.tgz .; echo 'state: up' >log
         ln -s log to-log; mkdir stale; echo stale >stale/cached",
    );
}
