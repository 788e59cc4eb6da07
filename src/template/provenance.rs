//! Tracks which texts were made from a secret, so that they can be hidden whatever a filter did to them.
//!
//! Reading a secret adds its text to the list in [`trail`]. If the list grows while an expression is evaluated, the
//! expression's value is added too.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{evaluation, lazy, python};
use crate::secrets::{self, Origin, trail};

/// A number with fewer digits, such as a count of cores, is not worth a mask.
const FEWEST_DIGITS: usize = 3;
const MAX_DEPTH: usize = 200;

/// Notes that a secret was read. From here on, no error of this evaluation quotes a value.
pub(super) fn note(text: &str, origin: Origin) {
    if let Ok(evaluation) = evaluation::current() {
        evaluation.read_secret.set(true);
        if origin == Origin::Vault {
            evaluation.read_vault.set(true);
        }
    }
    trail::push(text, origin);
}

/// Notes a text that was made from the secrets that this evaluation has read.
fn note_derived_text(text: &str) {
    let read_vault = evaluation::current().is_ok_and(|evaluation| evaluation.read_vault.get());
    note(
        text,
        if read_vault {
            Origin::Vault
        } else {
            Origin::Other
        },
    );
}

/// Notes each text and number in a value from a vault.
pub(super) fn note_vault_value(value: &Value) {
    each_text(value, &mut |text| note(text, Origin::Vault));
}

/// Notes what a filter made of the secret that was just read. It may become a map's key, and the keys of an
/// expression's value are otherwise left readable.
pub(super) fn note_filtered(input: &Value, output: &Value) {
    let (Some(input), Some(output)) = (input.as_str(), output.as_str()) else {
        return;
    };
    if trail::ends_with(input) {
        note_derived_text(output);
    }
}

/// Notes those of a stored value's texts that were secret when it was stored.
pub(super) fn note_stored(value: &Value, secret: &HashMap<Arc<str>, Origin>) {
    each_text_and_key(value, &mut |text| {
        if let Some(origin) = secret.get(text) {
            note(text, *origin);
        }
    });
}

/// In a forecast, notes a value whose name says that it is a password or a key.
pub(super) fn note_if_named_secret(name: &str, value: &Value) {
    if let Some(text) = value.as_str()
        && evaluation::current().is_ok_and(|evaluation| evaluation.forecasting)
        && secrets::is_named_secret(name, text)
    {
        note(text, Origin::Other);
    }
}

/// Notes the value of an expression that read a secret. The output of another template, passed on as it is, keeps
/// its ordinary lines readable.
pub(super) fn note_derived(value: &Value) {
    let text = value.as_str().map(str::trim_end);
    if !text.is_some_and(trail::is_last_output) {
        each_text(value, &mut note_derived_text);
    }
}

/// Notes a template's output, in which `parts` came from a secret.
pub(super) fn note_output(output: &str, parts: &[Value]) {
    for part in parts {
        note_derived(part);
        let part = part.as_str().unwrap_or_default().trim();
        if !output.contains(part) {
            // A filter block has changed it since.
            note_derived_text(output);
        } else if !part.is_empty() && part.len() < secrets::ANYWHERE_FROM {
            // So short a text is masked only as a whole word, which it may not be here.
            let glued = |word: &&str| word.contains(part) && *word != part;
            let emitted = parts
                .iter()
                .filter(|other| other.as_str().map(str::trim) == Some(part))
                .count();
            if output
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| *word == part)
                .count()
                < emitted
            {
                for word in output.split_whitespace().filter(glued) {
                    note_derived_text(word);
                }
            }
        }
    }
    trail::set_last_output(Some(output.trim_end()));
}

/// Makes the last output count as secret throughout, if it is passed on.
pub(super) fn distrust_last_output() {
    trail::set_last_output(None);
}

fn each_text(value: &Value, visit: &mut dyn FnMut(&str)) {
    walk(value, 0, false, visit);
}

/// Also visits the keys of maps, unless they are the names of fields.
pub(super) fn each_text_and_key(value: &Value, visit: &mut dyn FnMut(&str)) {
    walk(value, 0, true, visit);
}

fn walk(value: &Value, depth: usize, with_keys: bool, visit: &mut dyn FnMut(&str)) {
    match value.kind() {
        ValueKind::String => visit(value.as_str().unwrap_or_default()),
        ValueKind::Bytes => visit(&String::from_utf8_lossy(
            value.as_bytes().unwrap_or_default(),
        )),
        ValueKind::Number => {
            let digits = super::to_text(value);
            if digits.len() >= FEWEST_DIGITS {
                visit(&digits);
            }
        }
        // `hostvars` and `vars` note each entry as it is read.
        _ if depth > MAX_DEPTH || lazy::is_lazy(value) => {}
        ValueKind::Seq | ValueKind::Iterable => {
            for item in python::loose_items(value).iter().flatten() {
                walk(item, depth + 1, with_keys, visit);
            }
        }
        ValueKind::Map => {
            for (key, item) in python::loose_pairs(value).iter().flatten() {
                if with_keys
                    && let Some(key) = key.as_str()
                    && !secrets::is_field_name(key)
                {
                    visit(key);
                }
                walk(item, depth + 1, with_keys, visit);
            }
        }
        _ => {}
    }
}
