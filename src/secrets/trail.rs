//! The list of the texts that rendering has read from a secret or made from one.
//!
//! The templar adds to the list. Whoever has something rendered collects the list with [`watch`], and masks those
//! texts in its output.

use std::cell::RefCell;
use std::sync::Arc;

/// Why a text is hidden.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It was made from a Vault value, so a file that holds it is kept private too.
    Vault,
    /// It only may be a secret, as the value of `db_password` or a command's output may.
    Other,
}

#[derive(Clone)]
pub struct SecretText {
    pub text: Arc<str>,
    pub origin: Origin,
}

#[derive(Default)]
struct Trail {
    watchers: usize,
    texts: Vec<SecretText>,
    /// The last text that a template put out, whose secret parts are in `texts` already.
    last_output: Option<String>,
}

thread_local! {
    static TRAIL: RefCell<Trail> = RefCell::default();
}

/// Runs `work`, and also gives the texts that it read from a secret or made from one.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Vec<SecretText>) {
    let start = position();
    TRAIL.with_borrow_mut(|trail| trail.watchers += 1);
    let result = work();
    TRAIL.with_borrow_mut(|trail| {
        trail.watchers -= 1;
        if trail.watchers == 0 {
            (result, std::mem::take(trail).texts)
        } else {
            (result, trail.texts[start..].to_vec())
        }
    })
}

/// A secret was read between two calls if they give different numbers.
pub fn position() -> usize {
    TRAIL.with_borrow(|trail| trail.texts.len())
}

/// Adds a text to the list, unless nobody is watching.
pub fn push(text: &str, origin: Origin) {
    TRAIL.with_borrow_mut(|trail| {
        if trail.watchers > 0 {
            trail.texts.push(SecretText {
                text: text.into(),
                origin,
            });
        }
    });
}

/// Whether `text` is the newest entry of the list.
pub fn ends_with(text: &str) -> bool {
    TRAIL.with_borrow(|trail| trail.texts.last().is_some_and(|last| *last.text == *text))
}

/// Records the output of a template whose secret parts are in the list already.
pub fn set_last_output(output: Option<&str>) {
    TRAIL.with_borrow_mut(|trail| trail.last_output = output.map(str::to_owned));
}

pub fn is_last_output(text: &str) -> bool {
    TRAIL.with_borrow(|trail| trail.last_output.as_deref() == Some(text))
}
