//! Which of the user's files have been read, for a saved plan. It is off unless a command starts it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadAs {
    /// A playbook, an inventory, a template, or a file of variables or settings.
    Source,
    /// A file that a lookup reads or a task uploads.
    Data,
}

#[derive(Clone, Default)]
pub struct ReadLog {
    pub files: BTreeMap<PathBuf, ReadAs>,
    /// What each inventory program printed first, by the program and its arguments.
    pub outputs: BTreeMap<(PathBuf, String), String>,
}

thread_local! {
    static LOG: RefCell<Option<ReadLog>> = const { RefCell::new(None) };
}

pub fn start() {
    LOG.set(Some(ReadLog::default()));
}

pub fn so_far() -> ReadLog {
    LOG.with_borrow(Clone::clone).unwrap_or_default()
}

pub fn note(path: &Path, read_as: ReadAs) {
    LOG.with_borrow_mut(|log| {
        if let Some(log) = log {
            log.files.entry(path.to_owned()).or_insert(read_as);
        }
    });
}

pub fn note_output(program: &Path, arguments: &[&str], output: &serde_json::Value) {
    note(program, ReadAs::Source);
    LOG.with_borrow_mut(|log| {
        if let Some(log) = log {
            let mut output = output.clone();
            output.sort_all_objects();
            let command = (program.to_owned(), arguments.join(" "));
            log.outputs.entry(command).or_insert(format!("{output:#}"));
        }
    });
}
