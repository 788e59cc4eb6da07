//! What a task does.

use std::path::PathBuf;
use std::sync::Arc;

use pvbook_converge::Spec;

use super::ArgumentSpec;
use super::walk::Fields;
use crate::source::Diagnostic;
use crate::yaml::{Map, Node};

pub enum Action {
    /// Run by the executor.
    Module(&'static Spec, Args),
    /// Run by the engine itself.
    Builtin(&'static Spec, Args),
    /// A module that is not ours.
    External(External, Args),
    /// `include_tasks` or `include_role`, which [`super::Loader::include`] expands.
    Include(Include),
    Meta(Meta),
    /// The check of a role's variables that comes before its tasks.
    CheckArguments(Arc<ArgumentSpec>),
}

/// A module's arguments, from `module_defaults`, `args:`, `k=v` text and the module's own map.
#[derive(Clone, Default)]
pub struct Args {
    /// Rarely any. Each renders to a map of arguments; a later one wins, and `named` beats all.
    pub spread: Vec<Node>,
    /// Aliases are resolved, free-form text is under the module's free-form argument (`_raw_params`
    /// for an external one), and a scalar for a text argument is already the text that was typed.
    pub named: Map,
}

pub enum External {
    /// An executable in a `library/` folder.
    Library(PathBuf),
    /// Left to the user's Ansible, under the task's `action_name`.
    Ansible,
    /// Only Ansible has it, and cannot be asked. A host that comes to the task fails with this.
    Unavailable(Diagnostic),
}

pub struct Include {
    /// The file's or the role's name.
    pub target: Node,
    /// Absent for `include_tasks`.
    pub role: Option<RoleOptions>,
    pub(super) apply: Fields,
    /// The templates among the tags of `apply`, which may use a host's or the loop's variables.
    pub(super) late_tags: Vec<Node>,
}

/// The arguments of `include_role` and `import_role`.
#[derive(Clone, Default)]
pub struct RoleOptions {
    pub(super) tasks_from: Option<Node>,
    pub(super) vars_from: Option<Node>,
    pub(super) defaults_from: Option<Node>,
    pub(super) handlers_from: Option<Node>,
    pub(super) public: Option<Node>,
    pub(super) allow_duplicates: Option<Node>,
    pub(super) rolespec_validate: Option<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meta {
    ClearFacts,
    ClearHostErrors,
    EndBatch,
    EndHost,
    EndPlay,
    EndRole,
    FlushHandlers,
    Noop,
    RefreshInventory,
    ResetConnection,
}
