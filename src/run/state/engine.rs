//! What lasts for a whole run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use pvbook_converge::{Executor, Json, Map, Mode};
use serde_json::json;
use tokio::sync::watch;

use super::jobs::AsyncJobs;
use crate::inventory::HostId;
use crate::playbook::Loader;
use crate::report::{Counts, Event, Recap, Sink, Unfinished};
use crate::run::options::{Options, Services};
use crate::run::render::stop::Stop;
use crate::source::Diagnostic;
use crate::template::{self, Var, Vars};
use crate::vars::RunVars;

/// The release of ansible-core whose behaviour is followed, for roles that test `ansible_version`.
const ANSIBLE_VERSION: (u8, u8, u8) = (2, 19, 0);

pub struct Engine {
    pub options: Options,
    pub vars: Rc<RunVars>,
    pub loader: Rc<Loader>,
    pub executor: Executor,
    pub sink: Sink,
    /// Hosts that have failed or were unreachable. Later plays leave them out.
    pub failed_hosts: RefCell<HashSet<HostId>>,
    pub unfinished: RefCell<Unfinished>,
    pub left_undone: Cell<bool>,
    /// From `set_stats`, for the run or for one host.
    pub stats: RefCell<BTreeMap<Option<Arc<str>>, Map>>,
    /// The name given to `--start-at-task`, until that task is found.
    pub start_at: RefCell<Option<String>>,
    pub jobs: AsyncJobs,
    counts: RefCell<HashMap<HostId, Counts>>,
    numbers: Cell<u64>,
    interrupted: watch::Sender<bool>,
}

impl Engine {
    pub fn new(services: Services, options: Options) -> Self {
        let vars = RunVars {
            inventory: RefCell::new(services.inventory),
            simulated: options.simulated,
            forecasting: options.mode != pvbook_converge::Mode::Apply,
            settings: settings(&options),
            playbook_dir: RefCell::default(),
            extra: options.extra_vars.clone(),
            fallback: options.fallback_vars.clone(),
            written: RefCell::default(),
        };
        Self {
            start_at: RefCell::new(options.start_at_task.clone()),
            options,
            vars: Rc::new(vars),
            jobs: AsyncJobs::default(),
            loader: services.loader,
            executor: services.executor,
            sink: services.sink,
            failed_hosts: RefCell::default(),
            unfinished: RefCell::default(),
            left_undone: Cell::new(false),
            stats: RefCell::default(),
            counts: RefCell::default(),
            numbers: Cell::new(0),
            interrupted: watch::Sender::new(false),
        }
    }

    /// A number that nothing else in the run has.
    pub fn next_number(&self) -> u64 {
        self.numbers.replace(self.numbers.get() + 1)
    }

    pub fn count(&self, host: HostId, change: impl FnOnce(&mut Counts)) {
        change(self.counts.borrow_mut().entry(host).or_default());
    }

    /// Whether a task has failed on any host, other than one that was ignored or rescued.
    pub fn has_failures(&self) -> bool {
        let counts = self.counts.borrow();
        counts
            .values()
            .any(|counts| counts.failed + counts.unreachable > 0)
    }

    /// From here on, the `group_vars` and `host_vars` in this folder count.
    pub fn enter_playbook_dir(&self, dir: &Path) -> Result<(), Diagnostic> {
        self.vars.playbook_dir.replace(Some(dir.to_owned()));
        self.vars.inventory.borrow_mut().set_playbook_dir(dir)
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.sink.emit(Event::Warning(text.into()));
    }

    pub fn interrupt(&self) {
        self.interrupted.send_replace(true);
        self.executor.interrupt();
    }

    pub fn is_interrupted(&self) -> bool {
        *self.interrupted.borrow()
    }

    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut interrupted = self.interrupted.subscribe();
        tokio::select! {
            biased;
            _ = interrupted.wait_for(|interrupted| *interrupted) => Err(Stop::Cancelled),
            done = work => Ok(done),
        }
    }

    /// A plan does not sleep, because it has started nothing that a delay could wait for.
    pub async fn sleep(&self, seconds: f64) -> Result<(), Stop> {
        if seconds <= 0.0 || self.options.mode == Mode::Plan {
            return Ok(());
        }
        let time = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Box::pin(self.unless_interrupted(tokio::time::sleep(time))).await
    }

    /// Asks on the terminal. `None` if there is none.
    pub async fn ask(&self, prompt: String, private: bool) -> Result<Option<String>, Stop> {
        let (send, answer) = tokio::sync::oneshot::channel();
        // Not the runtime's pool, which would keep an interrupted run alive until the user answers.
        std::thread::spawn(move || send.send(crate::report::ask(&prompt, private)));
        let answer = self.unless_interrupted(answer).await?.unwrap_or(Ok(None));
        answer.map_err(|error| Stop::failed(format!("cannot read the answer: {error}")))
    }

    pub fn recap(&self, ended: Result<(), Vec<Diagnostic>>) -> Recap {
        for problem in ended.as_ref().err().into_iter().flatten() {
            self.sink.emit(Event::Error(problem.render()));
        }
        for (host, stats) in self.stats.take() {
            let whose = host.as_deref().unwrap_or("the run");
            self.sink.emit(Event::Notice(format!(
                "stats of {whose}: {}",
                Json::Object(stats)
            )));
        }
        let mut recap = Recap {
            interrupted: self.is_interrupted(),
            refused: ended.is_err(),
            unfinished: self.unfinished.take(),
            left_undone: self.left_undone.get(),
            ..Recap::default()
        };
        recap.hosts.extend(
            self.counts
                .take()
                .into_iter()
                .map(|(host, counts)| (self.vars.name(host), counts)),
        );
        recap.hosts.sort_unstable_keys();
        recap
    }
}

fn settings(options: &Options) -> Vars {
    let (major, minor, revision) = ANSIBLE_VERSION;
    let full = format!("{major}.{minor}.{revision}");
    let absolute = |path| {
        std::path::absolute(path)
            .ok()
            .map(|path| path.display().to_string())
    };
    let sources: Vec<String> = (options.inventory_sources.iter())
        .map(|source| match absolute(source) {
            Some(path) if source.exists() => path,
            _ => source.display().to_string(),
        })
        .collect();
    let values = [
        ("ansible_check_mode", json!(options.mode != Mode::Apply)),
        ("ansible_diff_mode", json!(options.diff)),
        ("ansible_forks", json!(options.forks)),
        ("ansible_verbosity", json!(options.verbosity)),
        (
            "ansible_run_tags",
            if options.tags.is_empty() {
                json!(["all"])
            } else {
                json!(options.tags)
            },
        ),
        ("ansible_skip_tags", json!(options.skip_tags)),
        ("ansible_inventory_sources", json!(sources)),
        (
            "ansible_config_file",
            json!(options.config_file.as_ref().and_then(absolute)),
        ),
        ("ansible_playbook_python", json!("python3")),
        (
            "ansible_version",
            json!({"string": full, "full": full, "major": major, "minor": minor, "revision": revision}),
        ),
    ];
    let limit = options
        .limit
        .as_ref()
        .map(|limit| ("ansible_limit", json!(limit)));
    values
        .into_iter()
        .chain(limit)
        .map(|(name, value)| (name.into(), Var::Data(template::from_json(&value))))
        .collect()
}
