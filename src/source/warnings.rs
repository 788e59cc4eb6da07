//! Warnings about the user's files, queued where they are found until a reporter takes them.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Diagnostic, Span};
use crate::secrets::TaskSecrets;

const MAX_WARNINGS: usize = 1000;

struct Warnings {
    seen: BTreeSet<String>,
    waiting: Vec<Diagnostic>,
}

fn warnings() -> MutexGuard<'static, Warnings> {
    static WARNINGS: Mutex<Warnings> = Mutex::new(Warnings {
        seen: BTreeSet::new(),
        waiting: Vec::new(),
    });
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same warning is queued only once in a process, and none is for a task with `no_log`.
pub fn warn(warning: Diagnostic) {
    if TaskSecrets::running_has_no_log() {
        return;
    }
    let mut warnings = warnings();
    if warnings.seen.len() < MAX_WARNINGS && warnings.seen.insert(warning.to_string()) {
        warnings.waiting.push(warning.into_warning());
    }
}

/// The warnings queued since the last call.
pub fn take_warnings() -> Vec<Diagnostic> {
    std::mem::take(&mut warnings().waiting)
}

/// Gives a place to the error and the warnings of work that knows only a text, such as a host pattern.
pub fn pointing_at<T>(
    span: &Span,
    work: impl FnOnce() -> Result<T, Diagnostic>,
) -> Result<T, Diagnostic> {
    let earlier = take_warnings();
    let done = work();
    let placed = take_warnings()
        .into_iter()
        .map(|warning| warning.or_at(span));
    warnings().waiting.extend(earlier.into_iter().chain(placed));
    done.map_err(|error| error.or_at(span))
}

/// Drops the warnings of `work`, which would quote a secret.
pub fn without_warnings<T>(work: impl FnOnce() -> T) -> T {
    let earlier = take_warnings();
    let done = work();
    warnings().waiting = earlier;
    done
}
