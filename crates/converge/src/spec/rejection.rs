//! Carries a module's own error past serde, whose errors hold only text.

use std::cell::Cell;

use crate::Error;

thread_local! {
    static REJECTION: Cell<Option<Error>> = const { Cell::new(None) };
}

pub(super) fn keep(error: Error) {
    REJECTION.set(Some(error));
}

/// The error that was kept since the last call.
pub(super) fn take() -> Option<Error> {
    REJECTION.take()
}
