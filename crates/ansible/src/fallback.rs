//! The run's one Ansible, and what is remembered of its answers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::{Map, Value};

use crate::process::Process;
use crate::protocol::{Request, Work};
use crate::worker::Worker;
use crate::{Error, PluginCall, PluginKind, Task, Variables};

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
    /// The Python that Ansible has discovered behind each connection.
    interpreters: HashMap<String, Value>,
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
        let worker = match state.idle_workers.pop() {
            Some(worker) => worker,
            None => match state.process.get_or_insert_with(Process::start) {
                Ok(process) => Worker::connect(&process.socket())?,
                Err(error) => return Err(error.clone()),
            },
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

    pub fn call(&self, call: &PluginCall, variables: &mut dyn Variables) -> Result<Value, Error> {
        self.ask(Work::Call(call), Some(variables))
    }

    /// The module's result, also if it has failed.
    pub async fn run(&self, mut task: Task) -> Result<Map<String, Value>, Error> {
        let connection = format!("{} {:?}", task.host, task.connection);
        if let Some(known) = self.state().interpreters.get(&connection) {
            task.connection.insert(INTERPRETER.into(), known.clone());
        }
        let (mut worker, folders) = self.take_worker()?;
        let request = Request {
            folders: &folders,
            work: Work::Task(&task),
        };
        let answer = worker.ask_async(&request).await;
        self.return_worker(worker);
        let mut result: Map<String, Value> = serde_json::from_value(answer?)?;
        if let Some(Value::Object(facts)) = result.get_mut("ansible_facts")
            && let Some(python) = facts.shift_remove("discovered_interpreter_python")
        {
            if facts.is_empty() {
                result.shift_remove("ansible_facts");
            }
            self.state().interpreters.insert(connection, python);
        }
        Ok(result)
    }
}
