//! What a module may ask of its task: variables, the connection, files and templates.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use pvbook_converge::{
    self as converge, Error, Json, Map, Mode, Progress, TaskContext, TaskOrigin,
};
use pvbook_pve::Vmid;
use pvbook_remote::Target;

use crate::inventory::HostId;
use crate::playbook::Context;
use crate::run::render::connection;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::reporter::TaskReporter;
use crate::secrets::{self, Origin, SecretText, VaultTexts};
use crate::source::Source;
use crate::source::read_log::{self, ReadAs};
use crate::template::{self, FileOptions, Var};
use crate::vars::View;
use crate::{vault, yaml};

/// Enough of a file to tell whether it is a vault.
const VAULT_HEADER: u64 = 64;

pub struct ModuleContext {
    iteration: Iteration,
    context: Arc<Context>,
    /// Absent in a preflight check, which is silent.
    reporter: Option<Rc<TaskReporter>>,
    /// What this one call's arguments and templates took from a vault.
    from_vault: VaultTexts,
    /// The first reason why something that the module asked for could not be rendered.
    pub stop: RefCell<Option<Stop>>,
}

impl ModuleContext {
    pub fn new(
        iteration: &Iteration,
        context: &Arc<Context>,
        reporter: Option<Rc<TaskReporter>>,
    ) -> Self {
        Self {
            iteration: iteration.clone(),
            context: context.clone(),
            reporter,
            from_vault: VaultTexts::default(),
            stop: RefCell::default(),
        }
    }

    pub fn with_vault_texts(self, from_vault: VaultTexts) -> Self {
        Self { from_vault, ..self }
    }

    pub fn task(self: &Rc<Self>, id: u64, host: HostId) -> converge::Task {
        let inventory = self.iteration.eval.view.run.inventory.borrow();
        let name = inventory.name(host).to_string();
        converge::Task {
            id,
            batch: 0,
            target_host: self
                .iteration
                .delegate
                .as_ref()
                .map_or(&name, |delegate| &delegate.name)
                .clone(),
            host: (!inventory.is_implicit(host)).then_some(name),
            mode: Mode::Apply,
            diff: false,
            registered: false,
            priority: 0,
            context: self.clone(),
        }
    }

    fn record_stop<T>(&self, result: Result<T, Stop>) -> converge::Result<T> {
        result.map_err(|stop| match stop {
            Stop::Undetermined(reason) => Error::undetermined(reason),
            stop => {
                self.stop.borrow_mut().get_or_insert(stop.clone());
                Error::failed(stop.into_diagnostic().to_string())
            }
        })
    }
}

impl TaskContext for ModuleContext {
    fn var(&self, name: &str) -> converge::Result<Option<Json>> {
        let eval = &self.iteration.eval;
        Ok(self
            .record_stop(eval.or_stop(eval.view.given(name)))?
            .as_ref()
            .map(template::to_json))
    }

    fn var_of_every_host(&self, name: &str) -> Vec<Json> {
        let run = &self.iteration.eval.view.run;
        let hosts = run.inventory.borrow().hosts();
        let value = |host| {
            Evaluator::new(View::new(run, None, Some(host)))
                .view
                .given(name)
                .ok()
                .flatten()
        };
        hosts
            .into_iter()
            .filter_map(value)
            .map(|value| template::to_json(&value))
            .collect()
    }

    fn is_live_vmid(&self, vmid: Vmid) -> bool {
        self.iteration
            .guest
            .is_live_vmid(&self.iteration.eval.view, vmid)
    }

    fn is_lasting_host(&self, name: &str) -> bool {
        let inventory = self.iteration.eval.view.run.inventory.borrow();
        inventory.is_lasting_host(name)
    }

    fn has_a_guest_per_host(&self) -> bool {
        let Iteration { eval, guest, .. } = &self.iteration;
        let runs_once = !matches!(eval.flag(&self.context.run_once), Ok(None | Some(false)));
        // Only a loop, of the task or of an include around it, has local variables.
        !guest.has_fixed_name && !runs_once && eval.view.locals.is_none()
    }

    fn target(&self) -> converge::Result<Target> {
        let target = || connection::target(&self.iteration, &self.context);
        // The task's `environment` may come from a secret.
        self.record_stop(match &self.reporter {
            Some(reporter) => reporter.secrets.collect(target),
            None => target(),
        })
    }

    fn target_var(&self, name: &str) -> converge::Result<Option<Json>> {
        let machine = self.record_stop(self.iteration.machine())?;
        Ok(self
            .record_stop(machine.or_stop(machine.view.given(name)))?
            .as_ref()
            .map(template::to_json))
    }

    fn node_target(&self, node: &str) -> converge::Result<Option<Target>> {
        self.record_stop(connection::target_of_host(
            &self.iteration.eval.view.run,
            node,
        ))
    }

    fn find_file(&self, folder: &str, name: &str) -> converge::Result<PathBuf> {
        let found = template::find_file(&self.iteration.eval.scope, folder, name);
        let found = found.inspect(|path| read_log::note(path, ReadAs::Data));
        found.ok_or_else(|| {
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
        let failed = |error: &dyn std::fmt::Display| {
            Error::failed(format!("cannot read {}: {error}", path.display()))
        };
        let mut file = std::fs::File::open(path).map_err(|error| failed(&error))?;
        let mut bytes = Vec::new();
        file.by_ref()
            .take(VAULT_HEADER)
            .read_to_end(&mut bytes)
            .map_err(|error| failed(&error))?;
        if !vault::is_encrypted(&bytes) {
            return Ok(None);
        }
        file.read_to_end(&mut bytes)
            .map_err(|error| failed(&error))?;
        let plain = vault::decrypt(&bytes).map_err(|error| failed(&error))?;
        if let Ok(text) = std::str::from_utf8(&plain) {
            secrets::register(text);
        }
        if let Some(reporter) = &self.reporter {
            let text = String::from_utf8_lossy(&plain).into();
            reporter.secrets.add_for_module(vec![SecretText {
                text,
                origin: Origin::Vault,
            }]);
        }
        Ok(Some(plain))
    }

    fn render_template(&self, path: &Path, given: &Map) -> converge::Result<String> {
        let mut options = FileOptions::default();
        for (name, value) in given {
            let value = template::from_json(value);
            match name.as_str() {
                "src" => {
                    options
                        .vars
                        .insert("template_path".into(), Var::Data(value));
                }
                "dest" => {
                    options
                        .vars
                        .insert("template_destpath".into(), Var::Data(value));
                }
                _ => self.record_stop(
                    options
                        .set(name, &template::to_text(&value))
                        .map_err(Stop::from),
                )?,
            }
        }
        let eval = &self.iteration.eval;
        let (rendered, secret_texts) =
            secrets::watch(|| eval.templar().render_file(path, &options, &eval.scope));
        self.from_vault.add(&secret_texts);
        if let Some(reporter) = &self.reporter {
            reporter.secrets.add_for_module(secret_texts);
            if let Ok(text) = &rendered {
                reporter.secrets.remember_lines(text);
            }
        }
        self.record_stop(eval.or_stop(rendered))
    }

    fn holds_vault_value(&self, text: &str) -> bool {
        self.from_vault.occur_in(text)
    }

    fn parse_yaml(&self, text: &str) -> converge::Result<Json> {
        let node = yaml::parse(&Source::new("the text", text))
            .map_err(|problem| Error::failed(problem.to_string()))?;
        Ok(template::to_json(&template::literal(&node)))
    }

    fn secret(&self, value: &str) {
        secrets::register(value);
    }

    fn origin(&self) -> Option<TaskOrigin> {
        let check_mode = self.iteration.eval.flag(&self.context.check_mode);
        let info = &self.reporter.as_ref()?.info;
        Some(TaskOrigin {
            name: info.name.clone(),
            module: info.module.clone(),
            location: info.location.clone(),
            only_checks: matches!(check_mode, Ok(Some(true))),
        })
    }

    fn progress(&self, progress: Progress) {
        if let Some(reporter) = &self.reporter {
            reporter.progress(progress);
        }
    }
}
