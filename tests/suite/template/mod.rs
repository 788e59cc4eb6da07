//! Templating and Vault, through the real binary and against real Ansible.

mod behaviour;
mod cases;
mod fuzz;
mod saved_files;
mod url_lookup;
mod vault;

use serde_json::Value;

use crate::support::{Project, Ran};

/// Writes a play that renders each template as one item of a loop, which real Ansible runs in seconds.
fn write_batch(project: &Project, templates: &[String]) {
    let line =
        |(index, text): (usize, &String)| format!("case{index}: {}\n", Value::from(text.as_str()));
    project.write(
        "batch.yml",
        &templates.iter().enumerate().map(line).collect::<String>(),
    );
    if !project.path("vars.yml").exists() {
        project.write("vars.yml", "n: 5\n");
    }
    let play = r#"
        - hosts: localhost
          gather_facts: false
          vars_files: [vars.yml, batch.yml]
          tasks:
            - debug: {msg: {value: "{{ lookup('vars', 'case' ~ item) }}"}}
              loop: "{{ range(COUNT) | list }}"
              register: outcome
              ignore_errors: true
            - name: outcomes
              debug: {msg: "{{ outcome.results | map(attribute='msg') | list }}"}
    "#;
    project.write(
        "site.yml",
        &play.replace("COUNT", &templates.len().to_string()),
    );
}

/// Each template's value, or its error message.
fn outcomes(ran: Ran) -> Vec<Result<Value, String>> {
    let messages = ran.success().task("localhost", "outcomes").result["msg"].take();
    let outcome = |message: &Value| {
        message
            .get("value")
            .cloned()
            .ok_or_else(|| message.to_string())
    };
    messages.as_array().unwrap().iter().map(outcome).collect()
}

fn render(templates: &[String]) -> Vec<Result<Value, String>> {
    let project = Project::new();
    write_batch(&project, templates);
    let outcomes = outcomes(project.json("run site.yml"));
    assert_eq!(outcomes.len(), templates.len());
    outcomes
}
