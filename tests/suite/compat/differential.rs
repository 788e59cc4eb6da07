//! One playbook under the real collection and under pvbook, each against a fresh `pvbook sim serve`.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Project, Ran};

pub struct Both {
    pub ansible: Ran,
    pub pvbook: Ran,
}

/// Runs `tasks` on localhost under both tools, logged in through `PROXMOX_*`, and asserts that both succeed and
/// leave the same cluster. `cluster` is a cluster file.
#[track_caller]
pub fn same_end_state(cluster: &str, tasks: &str) -> Both {
    same_end_state_in(&Project::new, cluster, tasks)
}

/// As [`same_end_state`], in projects that `project` makes.
#[track_caller]
pub fn same_end_state_in(project: &dyn Fn() -> Project, cluster: &str, tasks: &str) -> Both {
    let (pvbook, ours) = served(project(), cluster, tasks, &|project| {
        project.json("run site.yml")
    });
    let (ansible, theirs) = served(project(), cluster, tasks, &|project| {
        project.ansible_playbook("site.yml")
    });
    let keys: BTreeSet<_> = theirs.keys().chain(ours.keys()).collect();
    let differing = keys
        .into_iter()
        .filter(|key| theirs.get(*key) != ours.get(*key));
    let differing: Vec<_> = differing
        .map(|key| {
            format!(
                "{key}: Ansible {:?}, pvbook {:?}",
                theirs.get(key),
                ours.get(key)
            )
        })
        .collect();
    assert!(
        differing.is_empty(),
        "the clusters differ:\n{}",
        differing.join("\n")
    );
    Both { ansible, pvbook }
}

impl Both {
    /// Asserts that the task of that name returned the same at each JSON pointer, and that Ansible's has it.
    #[track_caller]
    pub fn agree(&self, task: &str, pointers: &[&str]) -> &Self {
        let [theirs, ours] =
            [&self.ansible, &self.pvbook].map(|ran| ran.task("localhost", task).result);
        for pointer in pointers {
            assert!(
                theirs.pointer(pointer).is_some(),
                "{task}: no {pointer} in {theirs}"
            );
            assert_eq!(
                ours.pointer(pointer),
                theirs.pointer(pointer),
                "{task}: {pointer}\n{ours}\n{theirs}"
            );
        }
        self
    }
}

#[track_caller]
fn served(
    project: Project,
    cluster: &str,
    tasks: &str,
    run: &dyn Fn(&Project) -> Ran,
) -> (Ran, BTreeMap<String, String>) {
    project.write(
        "cluster.yml",
        if cluster.is_empty() { "{}" } else { cluster },
    );
    project.write("tasks.yml", tasks);
    let play = "hosts: localhost, gather_facts: false, collections: [community.proxmox]";
    project.write(
        "site.yml",
        &format!("- {{{play}, tasks: [import_tasks: tasks.yml]}}"),
    );
    let mut server = project
        .pvbook("sim serve --time-scale 0.0005 --cluster cluster.yml --state state")
        .spawn();
    let greeting = server.wait_for("}\n").document();
    let (user, token) = greeting["token"].as_str().unwrap().split_once('!').unwrap();
    let (id, secret) = token.split_once('=').unwrap();
    let project = project
        .with_env("PROXMOX_HOST", "127.0.0.1")
        .with_env(
            "PROXMOX_PORT",
            greeting["url"]
                .as_str()
                .unwrap()
                .rsplit(':')
                .next()
                .unwrap(),
        )
        .with_env("PVE_FINGERPRINT", greeting["fingerprint"].as_str().unwrap())
        .with_env("PROXMOX_USER", user)
        .with_env("PROXMOX_TOKEN_ID", id)
        .with_env("PROXMOX_TOKEN_SECRET", secret);
    let ran = run(&project).success();
    server.signal(Signal::TERM);
    server.wait().success();
    let state: Value = serde_json::from_str(&project.read("state")).unwrap();
    let mut facts = BTreeMap::new();
    flatten("", &state["world"], &Chance::new(), &mut facts);
    for file in state["files"].as_array().unwrap() {
        facts.insert(
            format!("file {} {}", file["node"], file["volid"]),
            file["base64"].to_string(),
        );
    }
    (ran, facts)
}

/// What two runs of one tool would not agree on either, and our marker.
struct Chance {
    paths: Regex,
    marker: Regex,
    random: Regex,
}

impl Chance {
    fn new() -> Self {
        let paths = r"/(secret|password|started|created|time|snaptime|digest|lease|leases|meta|cloud_init|ssh_host_\w+\.pub)$|^/access/\w*key";
        let random =
            r"BC:24:11(:[0-9A-F]{2}){3}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\$[56]\$\S+";
        let [paths, marker, random] = [paths, r"\s*\[//\]: # \(pvbook [^)]*\)\s*", random]
            .map(|text| Regex::new(text).unwrap());
        Self {
            paths,
            marker,
            random,
        }
    }
}

fn flatten(path: &str, value: &Value, chance: &Chance, facts: &mut BTreeMap<String, String>) {
    let mut descend =
        |key: &str, value: &Value| flatten(&format!("{path}/{key}"), value, chance, facts);
    match value {
        _ if chance.paths.is_match(path) => {}
        Value::Object(map) => map.iter().for_each(|(key, value)| descend(key, value)),
        Value::Array(list) => list
            .iter()
            .enumerate()
            .for_each(|(at, value)| descend(&at.to_string(), value)),
        Value::String(text) => {
            let text = chance.marker.replace_all(text, "");
            let text = chance.random.replace_all(text.trim_end(), "*");
            // PVE keeps some property strings in the order in which they were sent.
            // It also keeps their spelling, and the agent's first part may go with or without its name.
            let mut parts: Vec<_> = text.trim_start_matches("enabled=").split(',').collect();
            parts.sort_unstable();
            facts.extend((!text.is_empty()).then(|| (path.to_owned(), parts.join(","))));
        }
        other => drop(facts.insert(path.to_owned(), other.to_string())),
    }
}
