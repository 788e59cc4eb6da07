//! The keywords that a task inherits from its play, roles, imports and blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Role;
use crate::template::Vars;
use crate::yaml::Node;

/// Inheritance is already resolved: a list has the outermost entry first, and of single values the
/// innermost has won. Tasks that add nothing share their parent's context.
#[derive(Clone, Default)]
pub struct Context {
    /// Conditions that must all hold.
    pub when: Vec<Node>,
    pub tags: Vec<Arc<str>>,
    /// Each renders to a handler's name or topic, or to a list of them.
    pub notify: Vec<Node>,
    /// Each renders to a map; a later one wins.
    pub environment: Vec<Node>,
    /// Block, import and task `vars`: above role variables, below `include_vars` and `set_fact`.
    pub vars: Arc<Vars>,
    /// The `vars` of enclosing dynamic includes: above role parameters, below extra variables.
    pub include_params: Arc<Vars>,
    pub role: Option<Arc<Role>>,
    /// Absolute folders in which, and in whose `files/` or `templates/`, a relative file is sought.
    pub search_path: Arc<[PathBuf]>,

    pub any_errors_fatal: Option<Node>,
    pub check_mode: Option<Node>,
    pub delegate_facts: Option<Node>,
    /// `local_action` sets this to `localhost`.
    pub delegate_to: Option<Node>,
    pub diff: Option<Node>,
    pub ignore_errors: Option<Node>,
    pub ignore_unreachable: Option<Node>,
    pub no_log: Option<Node>,
    pub run_once: Option<Node>,
    pub throttle: Option<Node>,
    pub timeout: Option<Node>,

    pub connection: Option<Node>,
    pub port: Option<Node>,
    pub remote_user: Option<Node>,
    /// `become`.
    pub escalate: Option<Node>,
    pub become_exe: Option<Node>,
    pub become_flags: Option<Node>,
    pub become_method: Option<Node>,
    pub become_user: Option<Node>,

    /// A module's or group's name and its default arguments. These are already in each task's arguments.
    pub(super) module_defaults: Vec<(Arc<str>, Node)>,
    /// Where short names of roles and external modules are sought, in the order of the search.
    pub collections: Vec<Arc<str>>,
    /// The files that led here, outermost first.
    pub(super) trail: Vec<Arc<Path>>,
    /// How much of `trail` comes before the last dynamic include.
    pub(super) imports_from: usize,
    /// The tasks were included by a handler.
    pub(super) ignores_tags: bool,
    /// A loop, a `rescue` or an include's condition decides whether a host comes to the tasks.
    pub(super) is_optional: bool,
}

impl Context {
    pub(super) fn optional(&self) -> Arc<Self> {
        Arc::new(Self {
            is_optional: true,
            ..self.clone()
        })
    }
}
