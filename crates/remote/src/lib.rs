//! Runs POSIX shell scripts on a machine: this one, or another through the system's `ssh`.
//!
//! A [`Target`] says where and as whom, a [`Script`] says what, and the [`Pool`] keeps a shell open
//! for each target, so that a script costs one round trip. Scripts, their input and passwords all
//! travel on standard input, never in a process's arguments.

mod courier;
mod error;
mod files;
mod host_key;
mod login;
mod pool;
mod quote;
mod script;
mod session;
mod stream;
mod target;
mod variables;
mod wire;
mod write;

pub use error::Error;
pub use host_key::HostKey;
pub use pool::Pool;
pub use quote::{quote, quote_path};
pub use script::{Content, Output, Script, lines_of};
pub use target::{Guest, Target};
pub use variables::Defaults;
pub use write::Attributes;
