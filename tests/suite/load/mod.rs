//! Loading playbooks: what is refused and how it is said, what is accepted, and the reference.

mod against_ansible;
mod errors;
mod external;
mod files;
mod limits;
mod manual;
mod reference;
mod structure;

use crate::support::{Project, Ran};

/// A play on localhost around `tasks`, whose first line is line 4 of the file.
fn play(tasks: &str) -> String {
    let indent = tasks
        .lines()
        .find(|line| !line.trim().is_empty())
        .map_or(0, |line| line.len() - line.trim_start().len());
    let lines = tasks
        .trim_start_matches('\n')
        .lines()
        .map(|line| format!("    {}\n", line.get(indent..).unwrap_or("")));
    format!(
        "- hosts: localhost\n  gather_facts: false\n  tasks:\n{}",
        lines.collect::<String>()
    )
}

/// A project whose `site.yml` is [`play`].
fn with_tasks(tasks: &str) -> Project {
    Project::new().with("site.yml", &play(tasks))
}

/// The `msg` of each task that ran, in order.
fn messages(ran: &Ran) -> Vec<String> {
    let ran = ran.tasks().into_iter().filter(|task| task.status == "ok");
    let text =
        |msg: &serde_json::Value| msg.as_str().map_or_else(|| msg.to_string(), str::to_owned);
    ran.filter_map(|task| task.result.get("msg").map(text))
        .collect()
}
