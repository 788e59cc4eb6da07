//! Everything the user sees. The engine sends [`Event`]s to one [`Sink`], which feeds the terminal, JSON,
//! JUnit and timeline reporters. Nothing else prints, and all of it passes through [`secrets`].

mod event;
pub mod secrets;
mod sink;
pub mod terminal;

pub use event::{Counts, Event, Finished, Recap, Status, TaskInfo, UnitId, Wait};
pub use sink::Sink;
use terminal::Stream;
pub use terminal::ask;

/// Prints a line on standard output.
pub fn out(text: &str) {
    terminal::write(Stream::Out, format!("{}\n", secrets::printable(text)).as_bytes());
}

/// Prints a line on standard error.
pub fn err(text: &str) {
    terminal::write(Stream::Err, format!("{}\n", secrets::printable(text)).as_bytes());
}

pub fn warn(text: &str) {
    err(&format!("warning: {text}"));
}

/// Prints data that the user asked for, such as a decrypted vault: nothing is masked or added.
pub fn out_verbatim(bytes: &[u8]) {
    terminal::write(Stream::Out, bytes);
}

/// Prints an error. A rendered diagnostic, which has its own heading, is left as it is.
pub fn error(text: &str) {
    if text.starts_with("error") { err(text) } else { err(&format!("error: {text}")) }
}
