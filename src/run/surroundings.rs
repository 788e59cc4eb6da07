//! What a module may ask of its task: variables, the connection, files and templates.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use pvbook_converge::{self as converge, Error, Json, Map, Mode, Progress, Surroundings};
use pvbook_remote::{Defaults, Target};

use super::call::{Delegate, Turn};
use super::evaluate::{Eval, Stop};
use super::unit::Unit;
use crate::inventory::HostId;
use crate::playbook::Context;
use crate::report::secrets;
use crate::source::{Diagnostic, Source};
use crate::template::{self, FileOptions, Var, Vars};
use crate::vars::View;
use crate::{vault, yaml};

/// Enough of a file to tell whether it is a vault.
const VAULT_HEADER: u64 = 64;

pub struct Site {
    turn: Turn,
    context: Arc<Context>,
    /// Absent in a preflight check, which is silent.
    unit: Option<Rc<Unit>>,
    /// The first reason why something that the module asked for could not be rendered.
    pub stop: RefCell<Option<Stop>>,
}

impl Site {
    pub fn new(turn: &Turn, context: &Arc<Context>, unit: Option<Rc<Unit>>) -> Self {
        let delegate = turn
            .delegate
            .as_ref()
            .map(|Delegate { name, host }| Delegate { name: name.clone(), host: *host });
        let turn = Turn { eval: turn.eval.clone(), delegate, facts_to: None };
        Self { turn, context: context.clone(), unit, stop: RefCell::default() }
    }

    pub fn task(self: &Rc<Self>, id: u64, host: HostId) -> converge::Task {
        let inventory = self.turn.eval.view.run.inventory.borrow();
        let name = inventory.name(host).to_string();
        converge::Task {
            id,
            target_host: self.turn.delegate.as_ref().map_or(&name, |delegate| &delegate.name).clone(),
            host: (!inventory.is_implicit(host)).then_some(name),
            mode: Mode::Apply,
            diff: false,
            priority: 0,
            surroundings: self.clone(),
        }
    }

    fn pass<T>(&self, result: Result<T, Stop>) -> converge::Result<T> {
        result.map_err(|stop| match stop {
            Stop::Undetermined(reason) => Error::undetermined(reason),
            stop => {
                self.stop.borrow_mut().get_or_insert(stop.clone());
                Error::failed(stop.into_diagnostic().to_string())
            }
        })
    }
}

impl Surroundings for Site {
    fn var(&self, name: &str) -> converge::Result<Option<Json>> {
        let eval = &self.turn.eval;
        Ok(self.pass(eval.lift(eval.view.given(name)))?.as_ref().map(template::to_json))
    }

    fn var_of_every_host(&self, name: &str) -> Vec<Json> {
        let run = &self.turn.eval.view.run;
        let hosts = run.inventory.borrow().hosts();
        let value = |host| Eval::new(View::new(run, None, Some(host))).view.given(name).ok().flatten();
        hosts.into_iter().filter_map(value).map(|value| template::to_json(&value)).collect()
    }

    fn target(&self) -> converge::Result<Target> {
        self.pass(target(&self.turn, &self.context))
    }

    fn node_target(&self, node: &str) -> converge::Result<Option<Target>> {
        let run = &self.turn.eval.view.run;
        let Some(host) = run.inventory.borrow().find(node) else { return Ok(None) };
        let machine = Eval::new(View::new(run, None, Some(host)));
        self.pass(connect(node, &machine, &from_settings(&run.fallback))).map(Some)
    }

    fn find_file(&self, folder: &str, name: &str) -> converge::Result<PathBuf> {
        template::find_file(&self.turn.eval.scope, folder, name).ok_or_else(|| {
            let places = self
                .context
                .search_path
                .iter()
                .flat_map(|base| [base.join(folder).join(name), base.join(name)]);
            let mut places: Vec<String> = places.map(|place| place.display().to_string()).collect();
            places.dedup();
            Error::failed(format!("cannot find `{name}` on this machine"))
                .help(format!("looked for {}", places.join(", ")))
        })
    }

    fn decrypted(&self, path: &Path) -> converge::Result<Option<Vec<u8>>> {
        use std::io::Read;
        let failed =
            |error: &dyn std::fmt::Display| Error::failed(format!("cannot read {}: {error}", path.display()));
        let mut file = std::fs::File::open(path).map_err(|error| failed(&error))?;
        let mut bytes = Vec::new();
        file.by_ref().take(VAULT_HEADER).read_to_end(&mut bytes).map_err(|error| failed(&error))?;
        if !vault::is_encrypted(&bytes) {
            return Ok(None);
        }
        file.read_to_end(&mut bytes).map_err(|error| failed(&error))?;
        let plain = vault::decrypt(&bytes).map_err(|error| failed(&error))?;
        if let Ok(text) = std::str::from_utf8(&plain) {
            secrets::register(text);
        }
        Ok(Some(plain))
    }

    fn render_template(&self, path: &Path, given: &Map) -> converge::Result<String> {
        let mut options = FileOptions::default();
        for (name, value) in given {
            let value = template::from_json(value);
            match name.as_str() {
                "dest" => drop(options.vars.insert("template_destpath".into(), Var::Data(value))),
                _ => self.pass(options.set(name, &template::to_text(&value)).map_err(Stop::from))?,
            }
        }
        let eval = &self.turn.eval;
        self.pass(eval.lift(eval.templar().render_file(path, &options, &eval.scope)))
    }

    fn parse_yaml(&self, text: &str) -> converge::Result<Json> {
        let node = yaml::parse(&Source::new("the text", text))
            .map_err(|problem| Error::failed(problem.to_string()))?;
        Ok(template::to_json(&template::literal(&node)))
    }

    fn secret(&self, value: &str) {
        secrets::register(value);
    }

    fn progress(&self, progress: Progress) {
        if let Some(unit) = &self.unit {
            unit.progress(progress);
        }
    }
}

/// Variables of the machine win over the task's keywords, which win over flags and configuration.
pub fn target(turn: &Turn, context: &Context) -> Result<Target, Stop> {
    let eval = &turn.eval;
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
        defaults.port =
            Some(u16::try_from(port).map_err(|_| Diagnostic::new(format!("{port} is not a port")))?);
    }
    defaults.become_enabled = eval.flag(&context.escalate)?.unwrap_or(defaults.become_enabled);
    for node in &context.environment {
        for (name, value) in eval.entries(node, "`environment`")? {
            defaults.environment.retain(|(earlier, _)| **earlier != *name);
            defaults.environment.push((name.to_string(), template::to_text(&value)));
        }
    }
    let own = eval.view.host.map(|host| eval.view.run.name(host)).unwrap_or_default();
    connect(turn.delegate.as_ref().map_or(&own, |delegate| &delegate.name), &turn.machine()?, &defaults)
}

fn connect(name: &str, machine: &Eval, defaults: &Defaults) -> Result<Target, Stop> {
    let stop = RefCell::new(None);
    let lookup = |variable: &str| match machine.lift(machine.view.given(variable)) {
        Ok(value) => value.as_ref().map(template::to_json),
        Err(error) => {
            stop.borrow_mut().get_or_insert(error);
            None
        }
    };
    let target = Target::from_vars(name, &lookup, defaults);
    stop.take().map_or_else(|| target.map_err(|error| Stop::failed(error.to_string())), Err)
}

fn from_settings(settings: &Vars) -> Defaults {
    let text = |name: &str| match settings.get(name)? {
        Var::Data(value) => Some(template::to_text(value)),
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
