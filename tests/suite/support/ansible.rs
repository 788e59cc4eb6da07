//! Real Ansible, on the same project.

use serde_json::{Value, json};

use super::{Project, Ran};

impl Project {
    /// Runs `ansible-playbook` and rewrites its report as pvbook's JSON events, so that `tasks`, `task` and
    /// `recap` read both alike. Ansible's other programs run through `program`.
    pub fn ansible_playbook(&self, arguments: &str) -> Ran {
        let mut ran = self
            .program("ansible-playbook", arguments)
            .env("ANSIBLE_STDOUT_CALLBACK", "ansible.posix.json")
            .env("ANSIBLE_PIPELINING", "1")
            .run();
        let start = ran.stdout.rfind("\n{\n").unwrap_or(0);
        if let Ok(report) = serde_json::from_str(&ran.stdout[start..]) {
            ran.stdout = events(&report)
                .iter()
                .map(|event| format!("{event}\n"))
                .collect();
        }
        ran
    }
}

fn events(report: &Value) -> Vec<Value> {
    let mut events = Vec::new();
    let plays = report["plays"].as_array().unwrap();
    for task in plays
        .iter()
        .flat_map(|play| play["tasks"].as_array().unwrap())
    {
        for (host, result) in task["hosts"].as_object().unwrap() {
            let flagged = ["unreachable", "failed", "skipped", "changed"]
                .into_iter()
                .find(|flag| result[flag] == true);
            let (name, status) = (&task["task"]["name"], flagged.unwrap_or("ok"));
            events.push(
                json!({"event": "task", "host": host, "name": name, "status": status, "result": result}),
            );
        }
    }
    events.push(json!({"event": "recap", "hosts": report["stats"]}));
    events
}
