//! The modules that the engine runs itself, as they touch only its variables, its inventory or the user.
//!
//! Their arguments are declared in `run::builtin_specs`.

mod assert;
mod debug;
mod dispatch;
mod include_vars;
mod inventory;
mod merge;
mod pause;
mod set_fact;
mod set_stats;
mod validate;

pub use dispatch::run_builtin;
pub use validate::check_arguments;
