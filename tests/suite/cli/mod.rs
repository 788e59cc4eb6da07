//! The command line, settings and reports.

mod commands;
mod flags;
mod galaxy;
mod init;
mod ls;
mod mistakes;
mod output;
mod report_files;
mod saved_files;
mod secrets;
mod settings;
mod simulator;
mod summaries;
mod terminal;
mod usage;

use crate::support::Project;

/// Three local hosts in `hosts`, and `site.yml` with these tasks, which are in flow style.
fn project(tasks: &[&str]) -> Project {
    let tasks: String = tasks.iter().map(|task| format!("    - {task}\n")).collect();
    Project::new()
        .with("hosts", "[web]\nweb[1:3] ansible_connection=local\n")
        .with(
            "site.yml",
            &format!("- name: Site\n  hosts: all\n  gather_facts: false\n  tasks:\n{tasks}"),
        )
}
