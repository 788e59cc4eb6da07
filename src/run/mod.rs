//! Runs playbooks.
//!
//! `play` takes a play through its batches; `dispatch` turns the schedule's jobs into futures; `call` is one
//! task on one host (`when`, `loop`, `until`), which `module` hands to the executor or `builtin` does on the
//! spot. All tasks share one thread. Nothing here decides an order, writes to a machine or prints.

mod blame;
pub mod builtin;
mod call;
mod connection;
mod dispatch;
mod engine;
mod evaluate;
mod facts;
mod finish;
mod flow;
mod handlers;
mod interrupts;
mod jobs;
mod limits;
mod looping;
mod module;
mod needs;
mod outcome;
mod outline;
mod play;
mod play_vars;
mod preflight;
mod program;
mod task_context;
mod unit;
mod unknown;
mod written_id;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
pub use outline::outline;
use pvbook_converge::{Executor, Mode};

use crate::config::Gathering;
use crate::inventory::Inventory;
use crate::playbook::{Loader, Playbook};
use crate::report::{Recap, Sink};
use crate::signals::Signals;
use crate::source::Diagnostic;
use crate::template::Vars;

/// Reads the inventory's sources again.
pub type Reload = Box<dyn Fn() -> LocalBoxFuture<'static, Result<Inventory, Diagnostic>>>;

pub struct Options {
    pub mode: Mode,
    pub diff: bool,
    pub forks: usize,
    pub verbosity: u8,
    pub limit: Option<String>,
    pub extra_vars: Arc<Vars>,
    /// Connection settings from flags and configuration, under their `ansible_*` names. Keywords and all
    /// variables win over them.
    pub fallback_vars: Vars,
    /// The loader applies these two; here they only fill `ansible_run_tags` and `ansible_skip_tags`.
    pub tags: Vec<String>,
    pub skip_tags: Vec<String>,
    pub start_at_task: Option<String>,
    pub force_handlers: bool,
    pub any_errors_fatal: bool,
    pub gathering: Gathering,
    /// Seconds; the default of the `timeout` keyword.
    pub task_timeout: Option<u64>,
    /// The default of the `no_log` keyword.
    pub no_log: bool,
    pub simulated: bool,
    pub inventory_sources: Vec<PathBuf>,
    pub config_file: Option<PathBuf>,
    /// For `meta: refresh_inventory`.
    pub reload: Option<Reload>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Apply,
            diff: false,
            forks: 5,
            verbosity: 0,
            limit: None,
            extra_vars: Arc::default(),
            fallback_vars: Vars::default(),
            tags: Vec::new(),
            skip_tags: Vec::new(),
            start_at_task: None,
            force_handlers: false,
            any_errors_fatal: false,
            gathering: Gathering::default(),
            task_timeout: None,
            no_log: false,
            simulated: false,
            inventory_sources: Vec::new(),
            config_file: None,
            reload: None,
        }
    }
}

pub struct Services {
    pub inventory: Inventory,
    pub loader: Rc<Loader>,
    pub executor: Executor,
    pub sink: Sink,
}

/// Runs the playbooks in order, inside a `LocalSet`. Whatever goes wrong is sent to the sink.
pub async fn play_all(
    playbooks: &[Playbook],
    services: Services,
    options: Options,
    signals: &mut Signals,
) -> Recap {
    let engine = Rc::new(engine::Engine::new(services, options));
    let ended = tokio::select! {
        // First, so that nothing starts after a signal that has already come.
        biased;
        () = interrupts::watch(&engine, signals) => Ok(()),
        ended = play::run_all(&engine, playbooks) => ended,
    };
    engine.recap(ended)
}
