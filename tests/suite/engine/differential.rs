//! The playbooks in `cases/` must do under pvbook, with either strategy, what they do under Ansible.
//!
//! `cases/expected/` has each host's results and counts. The ignored tests check those against real Ansible, and
//! write them when `PVBOOK_RECORD` is set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Project, Ran, repository};

fn cases() -> PathBuf {
    repository("tests/suite/engine/cases")
}

fn copy(project: &Project, folder: &Path) {
    for entry in std::fs::read_dir(cases().join(folder)).unwrap() {
        let path = folder.join(entry.unwrap().file_name());
        match std::fs::read(cases().join(&path)) {
            Ok(bytes) => project.write_bytes(path.to_str().unwrap(), &bytes),
            Err(_) => copy(project, &path),
        }
    }
}

/// The project and the arguments. A playbook's first line may give more of them.
fn prepare(case: &str) -> (Project, String) {
    let project = Project::new();
    copy(&project, Path::new(""));
    let playbook = project.read(&format!("{case}.yml"));
    let more = playbook
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("# run with:"))
        .unwrap_or("");
    (project, format!("{case}.yml -i hosts.yml{more}"))
}

/// What a task printed. The wording of failures is each tool's own.
fn printed(result: &Value) -> Value {
    if let Some(items) = result["results"].as_array() {
        return items.iter().map(printed).collect();
    }
    let shown = result
        .as_object()
        .unwrap()
        .iter()
        .find(|(key, _)| *key == "msg" || key.contains('.'));
    let failed_or_skipped = result["failed"] == true || result["skipped"] == true;
    let mut value = shown
        .map(|(_, value)| value.clone())
        .filter(|value| !failed_or_skipped && value != "")
        .unwrap_or_default();
    value.sort_all_objects();
    value
}

fn transcript(ran: &Ran) -> String {
    let mut hosts: BTreeMap<String, String> = BTreeMap::new();
    for task in ran.tasks() {
        let printed =
            Some(printed(&task.result)).filter(|value| !value.is_null() && value != "Hello world!");
        let printed = printed
            .map(|value| format!(": {value}"))
            .unwrap_or_default();
        *hosts.entry(task.host).or_default() +=
            &format!("  {} {}{printed}\n", task.status, task.name);
    }
    for (host, counts) in ran.recap() {
        *hosts.entry(host).or_default() += &format!("  {counts:?}\n");
    }
    let hosts: String = hosts
        .iter()
        .map(|(host, lines)| format!("{host}\n{lines}"))
        .collect();
    format!("{hosts}exit code {}\n", ran.code.unwrap())
}

fn expected(case: &str) -> PathBuf {
    cases().join(format!("expected/{case}.txt"))
}

#[track_caller]
fn assert_as_expected(case: &str, who: &str, ran: &Ran) {
    let (expected, actual) = (
        std::fs::read_to_string(expected(case)).unwrap(),
        transcript(ran),
    );
    let diff = similar::TextDiff::from_lines(&expected, &actual);
    assert!(
        expected == actual,
        "{case} under {who}:\n{}\n{}",
        diff.unified_diff().context_radius(1),
        ran.stderr
    );
}

fn under_pvbook(case: &str) {
    let (project, arguments) = prepare(case);
    for strategy in ["linear", "graph"] {
        let ran = project
            .pvbook(&format!("run {arguments}"))
            .env("ANSIBLE_STRATEGY", strategy)
            .json()
            .run();
        assert_as_expected(case, strategy, &ran);
    }
}

fn under_ansible(case: &str) {
    let (project, arguments) = prepare(case);
    let ran = project.ansible_playbook(&arguments);
    if std::env::var_os("PVBOOK_RECORD").is_some() {
        std::fs::write(expected(case), transcript(&ran)).unwrap();
    }
    assert_as_expected(case, "Ansible", &ran);
}

macro_rules! cases {
    ($($case:ident)*) => {$(
        mod $case {
            #[test]
            fn under_pvbook() {
                super::under_pvbook(stringify!($case));
            }

            #[test]
            #[ignore = "needs Ansible"]
            fn under_ansible() {
                super::under_ansible(stringify!($case));
            }
        }
    )*};
}

cases!(blocks check cleared fatal handlers loops names percentage roles together variables);
