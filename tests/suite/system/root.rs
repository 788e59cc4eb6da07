//! Running a file of cases in throwaway roots, and comparing what each tool did.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::{Project, Ran, repository};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    /// Shell text that sets the root up. It may call what `fixtures.sh` defines.
    prepare: String,
    /// Shell text that prints the state which both tools must leave after each step.
    snapshot: String,
    /// Returned fields that must be equal, as JSON pointers without the first slash.
    #[serde(default)]
    fields: Vec<String>,
    /// Run pvbook once more, with BusyBox as the shell and the utilities.
    #[serde(default)]
    busybox: bool,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    #[serde(default)]
    expect: Expect,
    /// Text that the snapshot must hold afterwards.
    shows: Option<String>,
    /// Text that pvbook's result must hold.
    says: Option<String>,
    /// Text that a warning or a diff must hold, in check mode and in the run.
    notes: Option<String>,
    /// Shell text to run first.
    first: Option<String>,
    /// Why Ansible is not asked. Such a step changes nothing, or no compared step follows it.
    alone: Option<String>,
    #[serde(flatten)]
    task: Map<String, Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Expect {
    /// A change, and then none.
    #[default]
    Changed,
    /// A change, which is not tried twice.
    Once,
    /// A change that check mode cannot foresee, and then none.
    Unforeseen,
    /// No change, though check mode foresees one.
    NoEffect,
    Ok,
    Failed,
}

fn read(file: &str) -> String {
    std::fs::read_to_string(repository("tests/suite/system").join(file)).unwrap()
}

/// A project whose `sandbox` runs a program in a fresh root.
pub fn project(prepare: &str) -> Project {
    let path = std::env::var_os("PATH").unwrap();
    let ansible = std::env::split_paths(&path)
        .map(|folder| folder.join("ansible-playbook"))
        .find(|file| file.exists());
    let project = Project::new()
        .with_script("sandbox", &read("sandbox.sh"))
        .with("prepare", &format!("{}\n{prepare}", read("fixtures.sh")))
        .with(
            "hosts",
            "box ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n",
        )
        .with_script(
            "bin/ansible-playbook",
            &format!("#!/bin/sh\nexec ./sandbox {:?} \"$@\"\n", ansible.unwrap()),
        );
    let path = std::env::join_paths(
        [project.path("bin")]
            .into_iter()
            .chain(std::env::split_paths(&path)),
    );
    project.with_env("PATH", path.unwrap())
}

pub fn pvbook(project: &Project, playbook: &str, busybox: bool) -> Ran {
    let arguments = format!(
        "sandbox {:?} run --diff -i hosts {playbook}",
        env!("CARGO_BIN_EXE_pvbook")
    );
    project
        .program("sh", &arguments)
        .env("BUSYBOX", if busybox { "1" } else { "" })
        .json()
        .run()
        .success()
}

fn playbook(cases: &Cases, ours: bool) -> String {
    let mut tasks = Vec::new();
    for (index, step) in cases
        .steps
        .iter()
        .enumerate()
        .filter(|(_, step)| ours || step.alone.is_none())
    {
        let task = |label: &str, check: bool| {
            let mut task = step.task.clone();
            task.insert("name".into(), format!("{label} {index}").into());
            task.extend([
                ("check_mode".into(), check.into()),
                ("ignore_errors".into(), true.into()),
            ]);
            Value::Object(task)
        };
        // `raw` costs Ansible far less than a module does.
        let look = |label: &str| json!({"name": format!("{label} {index}"), "raw": "sh /srv/project/snapshot"});
        tasks.extend(step.first.iter().map(|text| json!({"raw": text})));
        if ours {
            tasks.extend([look("before"), task("check", true), look("checked")]);
        }
        tasks.extend([task("apply", false), look("after")]);
        if ours && matches!(step.expect, Expect::Changed | Expect::Unforeseen) {
            tasks.extend([task("again", false), look("finally")]);
        }
    }
    json!([{"hosts": "box", "gather_facts": false, "tasks": tasks}]).to_string()
}

/// The events of the finished tasks.
struct Run(Vec<Value>);

impl Run {
    fn of(ran: &Ran) -> Self {
        Self(ran.events("task"))
    }

    fn event(&self, label: &str, index: usize) -> Option<&Value> {
        self.0
            .iter()
            .find(|event| event["name"] == format!("{label} {index}"))
    }

    fn task(&self, label: &str, index: usize) -> Option<(&str, &Value)> {
        let event = self.event(label, index)?;
        let (status, result) = (event["status"].as_str()?, &event["result"]);
        Some((
            if status == "ignored" {
                "failed"
            } else {
                status
            },
            result,
        ))
    }

    fn snapshot(&self, label: &str, index: usize) -> &str {
        self.task(label, index).unwrap().1["stdout"]
            .as_str()
            .unwrap()
    }
}

fn difference(what: &str, one: &str, other: &str) -> Option<String> {
    let diff = similar::TextDiff::from_lines(one, other);
    (one != other).then(|| format!("{what}:\n{}", diff.unified_diff().context_radius(1)))
}

fn problems(
    cases: &Cases,
    index: usize,
    step: &Step,
    ours: &Run,
    theirs: Option<&Run>,
) -> Vec<String> {
    let (status, result) = ours.task("apply", index).unwrap();
    let [before, checked, after] =
        ["before", "checked", "after"].map(|label| ours.snapshot(label, index));
    let (expected, foreseen): (_, &[&str]) = match step.expect {
        Expect::Changed | Expect::Once => ("changed", &["changed"]),
        Expect::Unforeseen => ("changed", &["skipped", "ok"]),
        Expect::NoEffect => ("ok", &["changed"]),
        Expect::Ok => ("ok", &["ok"]),
        Expect::Failed => ("failed", &["failed", "undetermined", "skipped", "changed"]),
    };
    let check = ours.task("check", index).unwrap();
    let mut found = vec![
        (status != expected).then(|| format!("{status}, not {expected}: {result}")),
        (!foreseen.contains(&check.0)).then(|| format!("check mode says {}: {}", check.0, check.1)),
        difference("check mode wrote", before, checked),
        step.shows
            .as_ref()
            .filter(|text| !after.contains(*text))
            .map(|text| format!("no {text:?} in\n{after}")),
        step.says
            .as_ref()
            .filter(|text| !result.to_string().contains(*text))
            .map(|text| format!("no {text:?} in {result}")),
    ];
    for label in ["check", "apply"] {
        let event = ours.event(label, index).unwrap().to_string();
        let missing = step.notes.as_ref().filter(|text| !event.contains(*text));
        found.push(missing.map(|text| format!("no {text:?} in {event}")));
    }
    match step.expect {
        Expect::NoEffect | Expect::Ok | Expect::Failed => {
            found.push(difference("it wrote", before, after))
        }
        Expect::Once => {}
        _ => found.push((before == after).then(|| "the snapshot shows no change".to_owned())),
    }
    if let Some((status, result)) = ours.task("again", index) {
        found.push((status != "ok").then(|| format!("the second time is {status}: {result}")));
        found.push(difference(
            "the second time wrote",
            after,
            ours.snapshot("finally", index),
        ));
    }
    if let Some(theirs) = theirs.filter(|_| step.alone.is_none()) {
        let (their_status, their_result) = theirs.task("apply", index).unwrap();
        let message = &their_result["msg"];
        found.push(
            (their_status != status).then(|| format!("Ansible says {their_status}: {message}")),
        );
        found.push(difference(
            "Ansible (-) left another state",
            theirs.snapshot("after", index),
            after,
        ));
        for field in cases.fields.iter().filter(|_| status != "failed") {
            let [our, their] =
                [result, their_result].map(|result| result.pointer(&format!("/{field}")));
            found.push(
                (their.is_some() && our != their)
                    .then(|| format!("{field} is {our:?}, and Ansible's {their:?}")),
            );
        }
    }
    found
        .into_iter()
        .flatten()
        .map(|problem| format!("step {index} {}\n  {problem}\n", json!(step.task)))
        .collect()
}

/// Runs each step under pvbook in check mode, for real and once more, and with `compare` under Ansible.
pub fn check(name: &str, compare: bool) {
    // `yes` and `0644` reach the modules as text.
    let options =
        serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true };
    let cases: Cases =
        serde_saphyr::from_str_with_options(&read(&format!("cases/{name}.yml")), options).unwrap();
    let project = project(&cases.prepare)
        .with(
            "snapshot",
            &format!(
                "exec 2>&1; PATH=/usr/sbin:/usr/bin:/sbin:/bin\n{}\ntrue\n",
                cases.snapshot
            ),
        )
        .with("ours.yml", &playbook(&cases, true))
        .with("theirs.yml", &playbook(&cases, false));
    let mut runs = vec![("", Run::of(&pvbook(&project, "ours.yml", false)))];
    if cases.busybox {
        runs.push((
            "with BusyBox, ",
            Run::of(&pvbook(&project, "ours.yml", true)),
        ));
    }
    let theirs =
        compare.then(|| Run::of(&project.ansible_playbook("-i hosts theirs.yml").success()));
    for (flavour, ours) in &runs {
        let each = cases.steps.iter().enumerate();
        let found: String = each
            .flat_map(|(index, step)| problems(&cases, index, step, ours, theirs.as_ref()))
            .collect();
        assert!(found.is_empty(), "{flavour}{found}");
    }
}
