//! `--ansible-fallback`: the user's Ansible runs one task on one host.

use std::path::PathBuf;

use pvbook_converge::{
    Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::library::{as_map, report_from_result};
use crate::host::files::template_as_copy;

static SPEC: Spec = Spec::host::<AnsibleModule>("ansible fallback");

const INTERPRETER: &str = "ansible_python_interpreter";

/// A call of one of Ansible's modules.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AnsibleModule {
    pub name: String,
    pub args: Json,
    /// Where a short name is sought first.
    pub collections: Vec<String>,
    /// Where relative files are sought, in order.
    pub search_path: Vec<PathBuf>,
}

pub enum Observed {
    ToRun(Box<pvbook_ansible::Task>),
    Checked(Map),
}

impl AnsibleModule {
    /// The module and arguments for the executor.
    pub fn call(&self) -> (&'static Spec, Map) {
        (&SPEC, as_map(self))
    }

    async fn task(&self, observer: &Observer) -> Result<pvbook_ansible::Task> {
        let target = observer.target_with_host_keys().await?;
        let mut connection = target.ansible_variables()?;
        connection.retain(|_, value| !value.is_null());
        let is_delegated = observer
            .host()
            .is_some_and(|host| host != observer.target_host());
        if !is_delegated && let Some(interpreter) = observer.var(INTERPRETER)? {
            connection.insert(INTERPRETER.into(), interpreter);
        }
        let mut module = self.name.clone();
        let mut args = self.args.as_object().cloned().unwrap_or_default();
        // Ansible does not have the play's variables, so it cannot render a template.
        if let Some(copy) = template_as_copy(observer, &module, &args)? {
            (module, args) = ("ansible.builtin.copy".into(), copy);
        }
        Ok(pvbook_ansible::Task {
            module,
            args,
            collections: self.collections.clone(),
            search_path: self.search_path.clone(),
            environment: target.environment().iter().cloned().collect(),
            check_mode: observer.check_mode(),
            diff: observer.wants_diff(),
            host: observer.target_host().replace([':', '[', ']'], "_"),
            connection,
        })
    }
}

async fn run(task: pvbook_ansible::Task) -> Result<Map> {
    let help = "--ansible-fallback needs Ansible on PATH";
    let fallback = pvbook_ansible::fallback().ok_or_else(|| Error::failed(help))?;
    let result = fallback.run(task).await.map_err(|error| match error {
        pvbook_ansible::Error::CannotStart(_) => Error::failed(error.to_string()).help(help),
        _ => Error::failed(error.to_string()),
    })?;
    if result.get("unreachable") == Some(&Json::Bool(true)) {
        let message = result.get("msg").and_then(Json::as_str);
        return Err(Error::unreachable(
            message.unwrap_or("Ansible cannot reach it"),
        ));
    }
    Ok(result)
}

impl Module for AnsibleModule {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        observer.real_world(&format!("Ansible's module {}", self.name))?;
        if !observer.check_mode() {
            return Ok(Observed::ToRun(self.task(observer).await?.into()));
        }
        // This also tells a machine that only the forecast has started from one that is down.
        observer.read(&pvbook_remote::Script::new("true")).await?;
        Ok(Observed::Checked(run(self.task(observer).await?).await?))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let task = match observed {
            Observed::Checked(result) => return Ok(report_from_result(result).into()),
            Observed::ToRun(task) => task,
        };
        let step = Step::local(format!("run {} with Ansible", self.name), async {
            run(*task).await.map(Json::from)
        });
        let change = Change::new(Report::new())
            .step(step.action())
            .finish(|_, mut done| {
                let result = done.pop().and_then(|done| done.reply.as_object().cloned());
                Ok(report_from_result(result.unwrap_or_default()))
            });
        Ok(change.into())
    }
}
