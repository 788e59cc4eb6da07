//! The facts that a module returns, and which of them a target may not set.

use pvbook_converge::{Json, Kind, Spec};

use super::call::TaskCall;
use crate::run::outcome::Outcome;
use crate::run::render::iteration::Iteration;
use crate::run::render::unknown::mark_unknown;
use crate::template;
use crate::vars::Level;

pub fn mark_facts_unknown(call: &TaskCall, spec: &Spec, iteration: &Iteration) {
    if spec.name != "vm_wait" {
        mark_unknown(&call.task, &mut call.pending.borrow_mut());
    }
    let finds_address = matches!(spec.name, "vm" | "ct" | "vm_wait");
    if finds_address && matches!(iteration.eval.view.given("ansible_host"), Ok(None)) {
        call.write(iteration, Level::Fact, "ansible_host".into(), None);
    }
}

pub fn keep_facts(call: &TaskCall, spec: &Spec, iteration: &Iteration, outcome: &Outcome) {
    let Some(Json::Object(facts)) = outcome.result.get("ansible_facts") else {
        return;
    };
    for (name, value) in facts {
        if spec.kind == Kind::Host && steers_connection(name) {
            call.engine().warn(format!(
                "{}: the fact `{name}` is ignored, as a target may not set it",
                call.reporter.host
            ));
        } else {
            call.write(
                iteration,
                Level::Fact,
                name.as_str().into(),
                Some(call.to_var(template::from_json(value))),
            );
        }
    }
}

/// A variable that says where commands and credentials go, or which program runs on this machine.
fn steers_connection(name: &str) -> bool {
    const NAMES: [&str; 9] = [
        "connection",
        "host",
        "host_key_checking",
        "password",
        "port",
        "private_key_file",
        "shell_executable",
        "timeout",
        "user",
    ];
    let steers = |setting: &str| {
        NAMES.contains(&setting)
            || ["become", "sudo_", "su_", "ssh_"]
                .iter()
                .any(|start| setting.starts_with(start))
                && !setting.starts_with("ssh_host_key_")
            || setting == "ssh_host_key_checking"
            || setting.ends_with("_interpreter")
    };
    name.starts_with("pve_") || name.strip_prefix("ansible_").is_some_and(steers)
}
