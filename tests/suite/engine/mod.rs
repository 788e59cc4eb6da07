//! The engine: what a playbook means, and in what order hosts go through it.

mod blame;
mod cluster;
mod differential;
mod forecast;
mod graph;
mod interrupts;
mod limits;
mod machines;
mod private_output;
mod secrecy;

use crate::support::{Project, Ran};

/// Waits for a file that another task makes. Only a task that can never be overtaken gives up.
const AWAIT: &str = r#"
    #!/bin/sh
    for try in $(seq 6000); do
        test -e "$1" && exit 0
        sleep 0.02
    done
    exit 1
"#;

/// A project with the hosts `a`, `b` (group `web`) and `c` (group `db`), all on this machine, and `./await`.
fn project(playbook: &str) -> Project {
    Project::new()
        .with(
            "ansible.cfg",
            "[defaults]\ninventory = hosts\ngathering = explicit\n",
        )
        .with(
            "hosts",
            "[web]\na\nb\n[db]\nc\n[all:vars]\nansible_connection=local\n",
        )
        .with_script("await", AWAIT)
        .with("site.yml", playbook)
}

/// `host:task` for each task that was not skipped, in the order in which they ended.
fn order(ran: &Ran) -> Vec<String> {
    let tasks = ran
        .tasks()
        .into_iter()
        .filter(|task| task.status != "skipped");
    tasks
        .map(|task| format!("{}:{}", task.host, task.name))
        .collect()
}

#[track_caller]
fn assert_before(ran: &Ran, earlier: &str, later: &str) {
    let order = order(ran);
    let place = |wanted| {
        order
            .iter()
            .position(|task| task == wanted)
            .unwrap_or_else(|| panic!("no {wanted}\n{ran}"))
    };
    assert!(
        place(earlier) < place(later),
        "{earlier} must end before {later}: {order:?}"
    );
}

fn message(ran: &Ran, host: &str, task: &str) -> String {
    ran.task(host, task).result["msg"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}
