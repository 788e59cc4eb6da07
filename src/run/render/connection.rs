//! How a machine is reached, from its variables, the task's keywords, and flags and configuration.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use pvbook_remote::{Defaults, Target};

use super::evaluator::Evaluator;
use super::iteration::Iteration;
use super::stop::Stop;
use crate::playbook::Context;
use crate::source::Diagnostic;
use crate::template::{self, Var, Vars};
use crate::vars::{RunVars, View};

/// Variables of the machine win over the task's keywords, which win over flags and configuration.
pub fn target(iteration: &Iteration, context: &Context) -> Result<Target, Stop> {
    let eval = &iteration.eval;
    let mut defaults = from_settings(&eval.view.run.fallback);
    let keywords = [
        (&mut defaults.connection, &context.connection),
        (&mut defaults.user, &context.remote_user),
        (&mut defaults.become_method, &context.become_method),
        (&mut defaults.become_user, &context.become_user),
        (&mut defaults.become_exe, &context.become_exe),
        (&mut defaults.become_flags, &context.become_flags),
    ];
    for (setting, keyword) in keywords {
        *setting = eval.optional_text(keyword)?.or(setting.take());
    }
    if let Some(port) = eval.count(&context.port)? {
        defaults.port = Some(
            u16::try_from(port).map_err(|_| Diagnostic::new(format!("{port} is not a port")))?,
        );
    }
    defaults.become_enabled = eval
        .flag(&context.escalate)?
        .unwrap_or(defaults.become_enabled);
    for node in &context.environment {
        for (name, value) in eval.entries(node, "`environment`")? {
            defaults
                .environment
                .retain(|(earlier, _)| **earlier != *name);
            defaults
                .environment
                .push((name.to_string(), template::to_text(&value)));
        }
    }
    let own = eval
        .view
        .host
        .map(|host| eval.view.run.name(host))
        .unwrap_or_default();
    connect(
        iteration
            .delegate
            .as_ref()
            .map_or(&own, |delegate| &delegate.name),
        &iteration.machine()?,
        &defaults,
    )
}

/// An inventory host by its own variables alone, as the task's keywords are not about it.
pub fn target_of_host(run: &Rc<RunVars>, name: &str) -> Result<Option<Target>, Stop> {
    let Some(host) = run.inventory.borrow().find(name) else {
        return Ok(None);
    };
    connect(
        name,
        &Evaluator::new(View::new(run, None, Some(host))),
        &from_settings(&run.fallback),
    )
    .map(Some)
}

fn connect(name: &str, machine: &Evaluator, defaults: &Defaults) -> Result<Target, Stop> {
    let stop = RefCell::new(None);
    let lookup = |variable: &str| match machine.or_stop(machine.view.given(variable)) {
        Ok(value) => value.as_ref().map(template::to_json),
        Err(error) => {
            stop.borrow_mut().get_or_insert(error);
            None
        }
    };
    let target = Target::from_vars(name, &lookup, defaults);
    if let Some(stop) = stop.take() {
        return Err(stop);
    }
    target.map_err(|error| Stop::failed(error.to_string()))
}

fn from_settings(settings: &Vars) -> Defaults {
    let text = |name: &str| match settings.get(name)? {
        Var::Data(value) | Var::Secret(value, _) => Some(template::to_text(value)),
        Var::Raw(node) => node.text().map(str::to_owned),
    };
    Defaults {
        connection: text("ansible_connection"),
        user: text("ansible_user"),
        port: text("ansible_port").and_then(|port| port.parse().ok()),
        private_key_file: text("ansible_ssh_private_key_file"),
        password: text("ansible_password"),
        ssh_executable: text("ansible_ssh_executable"),
        ssh_args: text("ansible_ssh_args"),
        ssh_common_args: text("ansible_ssh_common_args"),
        ssh_extra_args: text("ansible_ssh_extra_args"),
        timeout: text("ansible_ssh_timeout")
            .and_then(|seconds| seconds.parse().ok())
            .map(Duration::from_secs),
        retries: text("ansible_ssh_retries").and_then(|retries| retries.parse().ok()),
        host_key_checking: text("ansible_host_key_checking"),
        become_enabled: text("ansible_become")
            .and_then(|text| pvbook_converge::boolean(&text))
            .unwrap_or(false),
        become_method: text("ansible_become_method"),
        become_user: text("ansible_become_user"),
        become_password: text("ansible_become_password"),
        become_exe: text("ansible_become_exe"),
        become_flags: text("ansible_become_flags"),
        environment: Vec::new(),
    }
}
