//! The run's one Ansible, and what is remembered of its answers.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::{Map, Value};

use crate::process::Process;
use crate::protocol::{Request, Work};
use crate::worker::Worker;
use crate::{Command, Error, Output, PluginCall, PluginKind, Task, Variables};

const INTERPRETER: &str = "ansible_python_interpreter";

static FALLBACK: OnceLock<Fallback> = OnceLock::new();

/// Lets this process use Ansible. Nothing is started yet.
pub fn enable() {
    FALLBACK.get_or_init(Fallback::default);
}

/// `None` without `--ansible-fallback`.
pub fn fallback() -> Option<&'static Fallback> {
    FALLBACK.get()
}

#[derive(Default)]
pub struct Fallback(Mutex<State>);

#[derive(Default)]
struct State {
    idle_workers: Vec<Worker>,
    process: Option<Result<Process, Error>>,
    folders: Vec<PathBuf>,
    /// The plugins that Ansible has been found to have, each with the collections that it was sought in.
    found: Vec<(PluginKind, String, Vec<String>)>,
    /// The Python that Ansible has discovered on each host.
    interpreters: HashMap<String, Value>,
}

impl State {
    fn new_worker(&mut self) -> Result<Worker, Error> {
        match &self.process {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(process)) => {
                if let Ok(worker) = Worker::connect(&process.socket()) {
                    return Ok(worker);
                }
            }
            None => {}
        }
        // Ansible has not been started yet, or has died.
        match self.process.insert(Process::start()) {
            Ok(process) => Worker::connect(&process.socket()),
            Err(error) => Err(error.clone()),
        }
    }
}

impl Fallback {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the plugins of a playbook's or a role's folder known, for the rest of the run as in Ansible.
    pub fn add_folder(&self, folder: &Path) {
        let folders = &mut self.state().folders;
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
    }

    fn take_worker(&self) -> Result<(Worker, Vec<PathBuf>), Error> {
        let mut state = self.state();
        state.idle_workers.retain(Worker::is_waiting);
        let worker = match state.idle_workers.pop() {
            Some(worker) => worker,
            None => state.new_worker()?,
        };
        Ok((worker, state.folders.clone()))
    }

    fn return_worker(&self, worker: Worker) {
        if !worker.is_busy() {
            self.state().idle_workers.push(worker);
        }
    }

    fn ask(&self, work: Work<'_>, variables: Option<&mut dyn Variables>) -> Result<Value, Error> {
        let (mut worker, folders) = self.take_worker()?;
        let folders = &folders;
        let answer = worker.ask(&Request { folders, work }, variables);
        self.return_worker(worker);
        answer
    }

    pub fn has(&self, kind: PluginKind, name: &str, collections: &[String]) -> Result<bool, Error> {
        let plugin = (kind, name.to_owned(), collections.to_vec());
        if self.state().found.contains(&plugin) {
            return Ok(true);
        }
        let work = Work::Find {
            kind,
            name,
            collections,
        };
        let is_found = self.ask(work, None)? == true;
        if is_found {
            self.state().found.push(plugin);
        }
        Ok(is_found)
    }

    /// The names of the filters, tests and lookups that Ansible has been found to have.
    pub fn template_plugins(&self) -> BTreeSet<String> {
        let state = self.state();
        let plugins = state
            .found
            .iter()
            .filter(|(kind, ..)| *kind != PluginKind::Module);
        plugins.map(|(_, name, _)| name.clone()).collect()
    }

    /// Whether `module` takes the `module_defaults` of `group`, such as `group/docker`. An unknown group is an error.
    pub fn is_in_group(
        &self,
        group: &str,
        module: &str,
        collections: &[Arc<str>],
    ) -> Result<bool, Error> {
        let collections = collections.iter().map(AsRef::as_ref).collect();
        Ok(self.ask(
            Work::Group {
                group,
                module,
                collections,
            },
            None,
        )? == true)
    }

    pub fn call(&self, call: &PluginCall, variables: &mut dyn Variables) -> Result<Value, Error> {
        self.ask(Work::Call(call), Some(variables))
    }

    /// The module's result, also if it has failed. `on_host` gives `None` if it cannot reach the host.
    pub async fn run(
        &self,
        mut task: Task,
        on_host: impl AsyncFnMut(Command) -> Option<Output>,
    ) -> Result<Map<String, Value>, Error> {
        let host = format!(
            "{} {} {:?}",
            task.host,
            task.is_local,
            task.variables.get(INTERPRETER)
        );
        if let Some(known) = self.state().interpreters.get(&host) {
            task.variables.insert(INTERPRETER.into(), known.clone());
        }
        let (mut worker, folders) = self.take_worker()?;
        let request = Request {
            folders: &folders,
            work: Work::Task(&task),
        };
        let answer = worker.run(&request, on_host).await;
        self.return_worker(worker);
        let mut result: Map<String, Value> = serde_json::from_value(answer?)?;
        if let Some(Value::Object(facts)) = result.get_mut("ansible_facts")
            && let Some(python) = facts.shift_remove("discovered_interpreter_python")
        {
            if facts.is_empty() {
                result.shift_remove("ansible_facts");
            }
            self.state().interpreters.insert(host, python);
        }
        Ok(result)
    }
}
