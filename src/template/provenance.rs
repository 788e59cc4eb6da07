//! Tracks which texts were made from a secret, so that they can be hidden whatever a filter did to them.
//!
//! Reading a secret adds its text to a list. If the list grows while an expression is evaluated, the expression's
//! value is added too. The runner collects the list with [`watch`], and masks those texts in the task's output.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{evaluation, lazy, python};
use crate::report::secrets;

/// A number with fewer digits, such as a count of cores, is not worth a mask.
const FEWEST_DIGITS: usize = 3;
const MAX_DEPTH: usize = 200;

#[derive(Default)]
struct Trail {
    watchers: usize,
    texts: Vec<Arc<str>>,
    /// The last text that a template put out, whose secret parts are in `texts` already.
    last_output: Option<String>,
}

thread_local! {
    static TRAIL: RefCell<Trail> = RefCell::default();
}

/// Runs `work`, and also gives the texts that it read from a secret or made from one.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Vec<Arc<str>>) {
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
pub(super) fn position() -> usize {
    TRAIL.with_borrow(|trail| trail.texts.len())
}

/// Notes that a secret was read. From here on, no error of this evaluation quotes a value.
pub(super) fn note(text: &str) {
    if let Ok(evaluation) = evaluation::current() {
        evaluation.read_secret.set(true);
    }
    TRAIL.with_borrow_mut(|trail| {
        if trail.watchers > 0 {
            trail.texts.push(text.into());
        }
    });
}

/// Notes each text and number in `value`.
pub(super) fn note_value(value: &Value) {
    each_text(value, 0, &mut note);
}

/// Notes those of a stored value's texts that were secret when it was stored.
pub(super) fn note_stored(value: &Value, secret: &HashSet<Arc<str>>) {
    each_text(value, 0, &mut |text| {
        if secret.contains(text) {
            note(text);
        }
    });
}

/// In a forecast, notes a value whose name says that it is a password or a key.
pub(super) fn note_if_named_secret(name: &str, value: &Value) {
    if let Some(text) = value.as_str()
        && evaluation::current().is_ok_and(|evaluation| evaluation.forecasting)
        && secrets::is_named_secret(name, text)
    {
        note(text);
    }
}

/// Notes the value of an expression that read a secret. The output of another template, passed on as it is, keeps
/// its ordinary lines readable.
pub(super) fn note_derived(value: &Value) {
    let text = value.as_str().map(str::trim_end);
    if text.is_none() || TRAIL.with_borrow(|trail| trail.last_output.as_deref() != text) {
        note_value(value);
    }
}

/// Notes a template's output, in which `parts` came from a secret.
pub(super) fn note_output(output: &str, parts: &[Value]) {
    for part in parts {
        note_derived(part);
        let part = part.as_str().unwrap_or_default().trim();
        if !output.contains(part) {
            // A filter block has changed it since.
            note(output);
        } else if !part.is_empty() && part.len() < secrets::ANYWHERE_FROM {
            // So short a text is masked only as a whole word, which it may not be here.
            let glued = |word: &&str| word.contains(part) && *word != part;
            let emitted = parts.iter().filter(|other| other.as_str().map(str::trim) == Some(part)).count();
            if output.split(|c: char| !c.is_alphanumeric()).filter(|word| *word == part).count() < emitted {
                output.split_whitespace().filter(glued).for_each(note);
            }
        }
    }
    TRAIL.with_borrow_mut(|trail| trail.last_output = Some(output.trim_end().to_owned()));
}

/// Makes the last output count as secret throughout, if it is passed on.
pub(super) fn distrust_last_output() {
    TRAIL.with_borrow_mut(|trail| trail.last_output = None);
}

pub(super) fn each_text(value: &Value, depth: usize, visit: &mut dyn FnMut(&str)) {
    match value.kind() {
        ValueKind::String => visit(value.as_str().unwrap_or_default()),
        ValueKind::Bytes => visit(&String::from_utf8_lossy(value.as_bytes().unwrap_or_default())),
        ValueKind::Number => {
            let digits = super::to_text(value);
            if digits.len() >= FEWEST_DIGITS {
                visit(&digits);
            }
        }
        // `hostvars` and `vars` note each entry as it is read.
        _ if depth > MAX_DEPTH || lazy::is_lazy(value) => {}
        ValueKind::Seq | ValueKind::Iterable => {
            python::loose_items(value).iter().flatten().for_each(|item| each_text(item, depth + 1, visit));
        }
        ValueKind::Map => {
            python::loose_pairs(value)
                .iter()
                .flatten()
                .for_each(|(_, item)| each_text(item, depth + 1, visit));
        }
        _ => {}
    }
}
