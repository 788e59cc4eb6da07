//! Playbooks: from YAML to a checked tree of plays, blocks and tasks.
//!
//! Imports and roles are expanded, inherited keywords resolved and tags applied, so the runner sees
//! only what will run. Loading goes on after an error, to report them all at once. Nothing here
//! knows of hosts or contacts anything.

mod action;
mod arg_spec;
mod args;
mod call;
mod catalog;
mod check;
mod command_line;
mod context;
mod directives;
mod external;
mod include;
mod inherit;
pub mod keywords;
mod kv;
mod listing;
mod loader;
mod looping;
mod order;
mod paths;
mod play;
mod role;
mod role_files;
mod role_names;
mod survey;
mod tags;
mod task;
mod tree;
mod vars;
mod walk;

pub use action::{Action, Args, External, Include, Meta, RoleOptions};
pub use arg_spec::ArgumentSpec;
pub use command_line::extra_vars;
pub use context::Context;
pub use directives::{DIRECTIVES, Directive};
pub use include::Target;
pub use listing::{list_tags, list_tasks};
pub use loader::{Loader, Options};
pub use survey::{Support, Survey, SurveyedTask};
pub use tree::{
    Block, Item, Label, Loop, Need, Order, Play, Playbook, Prompt, Role, Strategy, Task,
};
pub use vars::{is_variable_name, read_vars};
