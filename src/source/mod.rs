//! The user's text files, and errors that point into them.
//!
//! Every playbook, inventory and variable file is read here, so encodings, line ends, the size
//! limit and Vault are dealt with once. Nothing here knows what the text means, and nothing prints.

mod diagnostic;
mod file;
pub mod read_log;
mod span;
mod suggest;
mod warnings;

pub use diagnostic::Diagnostic;
pub use file::{Source, decode, read, shown};
pub use span::Span;
pub use suggest::did_you_mean;
pub use warnings::{pointing_at, take_warnings, warn, without_warnings};
