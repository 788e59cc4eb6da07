//! `--ansible-fallback`: the user's Ansible runs one task on one host.
//!
//! Arguments and passwords reach it in files of a private directory, marked so that it does not
//! template them again. The result comes back as one marked line, whatever else it prints.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvbook_converge::{
    Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::library::{as_map, report_from_result};

static SPEC: Spec = Spec::host::<Fallback>("ansible fallback");

/// The module and arguments that have Ansible run its module `name`. `search` is the playbook's
/// directory, then those of the task's roles.
pub fn ansible_fallback(name: &str, args: Map, search: &[PathBuf]) -> (&'static Spec, Map) {
    (
        &SPEC,
        as_map(&Fallback {
            name: name.to_owned(),
            args: args.into(),
            search: search.to_vec(),
        }),
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fallback {
    name: String,
    args: Json,
    search: Vec<PathBuf>,
}

struct Call {
    command: Command,
    mark: String,
    _files: tempfile::TempDir,
}

enum Observed {
    ToRun(Box<Call>),
    Checked(Map),
}

fn yaml_text(text: &str) -> String {
    let plain = |c: char| (' '..='~').contains(&c) && c != '"' && c != '\\';
    let escape = |c: char| {
        if plain(c) {
            c.to_string()
        } else {
            format!("\\U{:08x}", u32::from(c))
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Flow YAML in which no text is a template.
fn literal(value: &Json) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        // Some releases read an `!unsafe` scalar as if it were unquoted, so only templates get the tag.
        Json::String(text) if ["{{", "{%", "{#"].iter().any(|start| text.contains(start)) => {
            format!("!unsafe {}", yaml_text(text))
        }
        Json::String(text) => yaml_text(text),
        Json::Array(items) => format!("[{}]", join(items.iter().map(literal).collect())),
        Json::Object(map) => {
            format!(
                "{{{}}}",
                join(
                    map.iter()
                        .map(|(k, v)| format!("{}: {}", yaml_text(k), literal(v)))
                        .collect()
                )
            )
        }
        scalar => scalar.to_string(),
    }
}

impl Fallback {
    async fn prepare(&self, observer: &Observer) -> Result<Call> {
        let target = observer.target_with_host_keys().await?;
        let mut variables = target.ansible_variables()?;
        let is_own = observer
            .host()
            .is_none_or(|host| host == observer.target_host());
        let interpreter = observer
            .var("ansible_python_interpreter")?
            .filter(|_| is_own);
        let default = if target.is_local() {
            "\"{{ ansible_playbook_python }}\""
        } else {
            "auto_silent"
        };
        let interpreter = interpreter.as_ref().map_or(default.to_owned(), literal);
        variables.retain(|_, value| !value.is_null());
        let inventory = format!(
            "all: {{vars: {{ansible_python_interpreter: {interpreter}}}, hosts: {{{}: {}}}}}\n",
            yaml_text(&observer.target_host().replace([':', '[', ']'], "_")),
            literal(&variables.into())
        );
        let mark = format!("result{:016x}", fastrand::u64(..));
        let tasks = format!(
            "- {}: {}\n  environment: {}\n  register: pvbook\n  ignore_errors: true\n  ignore_unreachable: true\n\
             - ansible.builtin.debug: {{msg: \"{mark}{{{{ pvbook | to_json | b64encode }}}}\"}}\n",
            yaml_text(&self.name),
            literal(&self.args),
            literal(&target.environment().iter().cloned().collect())
        );
        let write = || {
            let files = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir()?;
            std::fs::write(files.path().join("inventory.yml"), inventory)?;
            std::fs::write(files.path().join("tasks.yml"), tasks)?;
            // Ansible looks beside the task file first, as it would in the role.
            for folder in ["files", "templates"] {
                if let Some(found) = self
                    .search
                    .iter()
                    .skip(1)
                    .map(|role| role.join(folder))
                    .find(|path| path.is_dir())
                {
                    std::os::unix::fs::symlink(
                        std::path::absolute(found)?,
                        files.path().join(folder),
                    )?;
                }
            }
            std::io::Result::Ok(files)
        };
        let files = write()
            .map_err(|error| Error::failed(format!("cannot write Ansible's input: {error}")))?;

        let mut command = Command::new("ansible");
        command
            .args(["all", "-m", "ansible.builtin.include_tasks", "-a"])
            .arg(files.path().join("tasks.yml"));
        command.arg("-i").arg(files.path().join("inventory.yml"));
        if observer.check_mode() {
            command.arg("--check");
        }
        if observer.wants_diff() {
            command.arg("--diff");
        }
        if let Some(playbook) = self
            .search
            .first()
            .filter(|path| !path.as_os_str().is_empty())
        {
            command.arg("--playbook-dir").arg(playbook);
        }
        let mut libraries: Vec<_> = self
            .search
            .iter()
            .skip(1)
            .map(|role| role.join("library"))
            .filter(|p| p.is_dir())
            .collect();
        if !libraries.is_empty() {
            libraries.extend(
                std::env::var_os("ANSIBLE_LIBRARY")
                    .iter()
                    .flat_map(std::env::split_paths),
            );
            command.env(
                "ANSIBLE_LIBRARY",
                std::env::join_paths(libraries).unwrap_or_default(),
            );
        }
        // pvbook has applied the project's group_vars already, and they may be vaults that Ansible cannot open.
        command.envs([
            ("ANSIBLE_VARS_ENABLED", ""),
            ("ANSIBLE_INVENTORY_ENABLED", "yaml"),
            ("ANSIBLE_LOAD_CALLBACK_PLUGINS", "0"),
            ("ANSIBLE_NOCOLOR", "1"),
            ("ANSIBLE_ASK_VAULT_PASS", "0"),
            ("ANSIBLE_ASK_PASS", "0"),
            ("ANSIBLE_BECOME_ASK_PASS", "0"),
        ]);
        command
            .stdin(Stdio::null())
            .process_group(0)
            .kill_on_drop(true);
        Ok(Call {
            command,
            mark,
            _files: files,
        })
    }
}

impl Call {
    async fn run(mut self) -> Result<Map> {
        let output = self.command.output().await.map_err(|error| {
            Error::failed(format!("cannot start `ansible`: {error}"))
                .help("--ansible-fallback needs Ansible on PATH")
        })?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let encoded = stdout
            .rsplit_once(&self.mark)
            .and_then(|(_, rest)| rest.split(['"', '\n']).next());
        let result = encoded
            .and_then(|text| serde_json::from_slice::<Map>(&STANDARD.decode(text).ok()?).ok());
        let Some(mut result) = result else {
            // The lines after the first quote the task, with its arguments.
            let said = format!("{}{stdout}", String::from_utf8_lossy(&output.stderr));
            let line = said
                .lines()
                .find(|line| line.contains("ERROR"))
                .or(said.lines().last());
            return Err(Error::failed(format!(
                "Ansible gave no result: {}",
                line.unwrap_or("it printed nothing")
            )));
        };
        if result.get("unreachable") == Some(&Json::Bool(true)) {
            return Err(Error::unreachable(
                result
                    .get("msg")
                    .and_then(Json::as_str)
                    .unwrap_or("Ansible cannot reach it"),
            ));
        }
        if let Some(Json::Object(facts)) = result.get_mut("ansible_facts") {
            facts.shift_remove("discovered_interpreter_python");
        }
        Ok(result)
    }
}

impl Module for Fallback {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        observer.real_world(&format!("Ansible's module {}", self.name))?;
        if observer.check_mode() {
            // This also tells a machine that only the forecast has started from one that is down.
            observer.read(&pvbook_remote::Script::new("true")).await?;
            return self
                .prepare(observer)
                .await?
                .run()
                .await
                .map(Observed::Checked);
        }
        Ok(Observed::ToRun(self.prepare(observer).await?.into()))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let call = match observed {
            Observed::Checked(result) => return Ok(report_from_result(result).into()),
            Observed::ToRun(call) => call,
        };
        let step = Step::local(format!("run {} with Ansible", self.name), async {
            call.run().await.map(Json::from)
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
