//! Everything the user sees. The engine sends [`Event`]s to one [`Sink`], which feeds the terminal, JSON,
//! JUnit and timeline reporters. Nothing else prints, and all of it passes through [`crate::secrets`].

mod activity;
mod censor;
mod diff;
mod event;
mod failures;
mod json;
mod junit;
mod lines;
mod live;
pub mod log;
mod markup;
mod plan;
mod recap;
mod retry;
mod sink;
mod table;
pub mod terminal;
mod text;
mod timeline;
mod timing;

pub use censor::is_setting;
pub use event::{
    Change, Counts, Event, FailedPveTask, Finished, Recap, Status, TaskInfo, TaskRunId, Unfinished,
    Wait,
};
pub use retry::Retry;
pub use sink::{Format, Options, Sink};
pub use table::{json_line, table};
use terminal::Stream;
pub use terminal::{ask, ask_in_background};
use text::{Text, Tone};
pub use text::{count, set_color};

/// Prints a line on standard output.
pub fn out(text: &str) {
    Text::new(Stream::Out).line(Tone::Plain, text).print();
}

/// Prints a line on standard error.
pub fn err(text: &str) {
    Text::new(Stream::Err).line(Tone::Plain, text).print();
}

pub fn warn(text: &str) {
    Text::new(Stream::Err).diagnostic("warning", text).print();
}

pub fn error(text: &str) {
    Text::new(Stream::Err).diagnostic("error", text).print();
}

/// Prints the warnings that reading the user's files has queued.
pub fn source_warnings() {
    for warning in crate::source::take_warnings() {
        warn(&warning.render());
    }
}

/// Prints data that the user asked for, such as a decrypted vault: nothing is masked or added.
pub fn out_verbatim(bytes: &[u8]) {
    terminal::write(Stream::Out, bytes);
}

/// Why the task has failed, if that stops its host.
pub fn failure_of(finished: &Finished) -> Option<String> {
    finished.stops_host().then(|| finished.message())
}
