//! What a run is given: its options, and the services that it works with.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use pvbook_converge::{Executor, Mode};

use crate::config::Gathering;
use crate::inventory::Inventory;
use crate::playbook::Loader;
use crate::report::Sink;
use crate::source::Diagnostic;
use crate::template::Vars;

/// Reads the inventory's sources again.
pub type Reload = Rc<dyn Fn() -> LocalBoxFuture<'static, Result<Inventory, Diagnostic>>>;

#[derive(Clone)]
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
    /// Destroy the orphans after the last play.
    pub prune: bool,
    pub max_destroy: Option<usize>,
    pub force_handlers: bool,
    pub any_errors_fatal: bool,
    pub gathering: Gathering,
    /// Seconds; the default of the `timeout` keyword.
    pub task_timeout: Option<u64>,
    /// The default of the `no_log` keyword.
    pub no_log: bool,
    /// This is the silent plan ahead of a run.
    pub is_review: bool,
    /// What the user has typed for `vars_prompt` during that plan, by the prompt's place and variable.
    pub answers: Rc<RefCell<HashMap<String, String>>>,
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
            prune: false,
            max_destroy: None,
            force_handlers: false,
            any_errors_fatal: false,
            gathering: Gathering::default(),
            task_timeout: None,
            no_log: false,
            is_review: false,
            answers: Rc::default(),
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
