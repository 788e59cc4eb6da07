//! `--ansible-fallback`: the user's Ansible runs one task on one host, through pvbook's own connection.

use std::path::PathBuf;

use pvbook_ansible::Command;
use pvbook_converge::{
    Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::{Output, Script, quote_path};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::library::{as_map, report_from_result};
use crate::host::files::template_as_copy;

pub(super) const NAME: &str = "ansible fallback";

static SPEC: Spec = Spec::host::<AnsibleModule>(NAME);

const INTERPRETER: &str = "ansible_python_interpreter";
const REMOTE_TMP: &str = "ansible_remote_tmp";

/// A call of one of Ansible's modules.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AnsibleModule {
    pub name: String,
    pub args: Json,
    /// Where a short name is sought first.
    pub collections: Vec<String>,
    /// Where relative files are sought, in order.
    pub search_path: Vec<PathBuf>,
    pub is_delegated: bool,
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

    /// The host's variables for Ansible.
    async fn variables(&self, observer: &Observer) -> Result<Map> {
        if self.name.rsplit('.').next() == Some("synchronize") {
            return self.rsync_variables(observer).await;
        }
        let mut variables = Map::new();
        for name in [INTERPRETER, REMOTE_TMP] {
            if let Some(value) = observer.target_var(name)? {
                variables.insert(name.into(), value);
            }
        }
        // The `become` user makes Ansible's temporary folder, and may have no home to make it in.
        if observer.target()?.uses_become() {
            variables.insert(REMOTE_TMP.into(), "/var/tmp".into());
        }
        Ok(variables)
    }

    /// `synchronize` has rsync log in by itself, so it needs the host's address, user and keys.
    async fn rsync_variables(&self, observer: &Observer) -> Result<Map> {
        // Ansible is told of one host only, and would copy from the control machine to the delegate.
        if self.is_delegated {
            let error = Error::failed("`synchronize` cannot be delegated");
            return Err(error.help("run rsync on the delegate with `command`"));
        }
        let target = observer.target_with_host_keys().await?;
        let mut variables = target.ansible_variables()?;
        variables.retain(|_, value| !value.is_null());
        Ok(variables)
    }

    async fn task(&self, observer: &Observer) -> Result<pvbook_ansible::Task> {
        let target = observer.target()?;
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
            is_local: target.is_local(),
            variables: self.variables(observer).await?,
        })
    }
}

/// Ansible's own text sets the task's environment, and for the module alone.
fn script_of(command: Command) -> Script {
    let script = match command {
        Command::Run { text, stdin } => Script::new(text).stdin(stdin),
        Command::Put {
            source,
            destination,
        } => Script::new(format!("cat >{}", quote_path(&destination)))
            .input(Some(source.into()))
            .self_contained(),
        Command::Fetch {
            source,
            destination,
        } => Script::new(format!("cat <{}", quote_path(&source)))
            .stdout_to(destination)
            .self_contained(),
    };
    script.without_environment()
}

async fn run(
    task: pvbook_ansible::Task,
    on_target: impl AsyncFn(&Script) -> Result<Output>,
) -> Result<Map> {
    let help = "--ansible-fallback needs Ansible on PATH";
    let fallback = pvbook_ansible::fallback().ok_or_else(|| Error::failed(help))?;
    // Ansible is told of a failure and decides whether to go on, as an action that reboots expects to be cut off.
    let mut first_failure = None;
    let on_host = async |command| match on_target(&script_of(command)).await {
        Ok(output) => Some(pvbook_ansible::Output {
            status: output.status,
            stdout: output.stdout,
            stderr: output.stderr,
        }),
        Err(error) => {
            first_failure.get_or_insert(error);
            None
        }
    };
    let result = fallback
        .run(task, on_host)
        .await
        .map_err(|error| match error {
            pvbook_ansible::Error::CannotStart(_) => Error::failed(error.to_string()).help(help),
            _ => Error::failed(error.to_string()),
        })?;
    if result.get("unreachable") == Some(&Json::Bool(true)) {
        let message = result.get("msg").and_then(Json::as_str);
        let message = message.unwrap_or("Ansible cannot reach it");
        return Err(first_failure.unwrap_or_else(|| Error::unreachable(message)));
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
        observer.read(&Script::new("true")).await?;
        let task = self.task(observer).await?;
        let result = run(task, async |script| observer.read(script).await).await?;
        Ok(Observed::Checked(result))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let task = match observed {
            Observed::Checked(result) => return Ok(report_from_result(result).into()),
            Observed::ToRun(task) => task,
        };
        let label = format!("run {} with Ansible", self.name);
        let step = Step::scripts(label, async |shell| {
            let result = run(*task, async |script| shell.run(script).await).await?;
            Ok(result.into())
        });
        let change = Change::new(Report::new()).step(step).finish(|_, mut done| {
            let result = done.pop().and_then(|done| done.reply.as_object().cloned());
            Ok(report_from_result(result.unwrap_or_default()))
        });
        Ok(change.into())
    }
}
