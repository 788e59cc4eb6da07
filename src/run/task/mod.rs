//! Runs one task on one host.
//!
//! `execute` is the way in, and `call` holds the state. `looping` goes through the items, and `attempts` takes each from
//! `when` to `until`. The action is done by `module`, `builtin`, `include` or `meta`, and `finish` records the result.

mod attempts;
mod builtin;
pub mod call;
pub mod execute;
mod facts;
mod finish;
mod gates;
mod include;
mod looping;
mod meta;
mod module;
pub mod module_context;
mod result_fields;
mod stopped;
mod timeout;

pub use finish::count;
