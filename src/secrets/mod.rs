//! Keeps secrets out of the output, in three ways.
//!
//! This file has the process-wide list of secrets, and the filter that all output passes through. `task` hides
//! what one task rendered from a secret, and `appearance` what looks like a password or a key. `trail` is how
//! the templar tells a task which texts came from a secret. This folder depends on no other part of the engine.

mod appearance;
mod diffs;
mod matcher;
mod names;
mod source_lines;
mod task;
pub mod trail;
mod vault_texts;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};

pub use appearance::{is_named_secret, looks_secret};
use matcher::Secrets;
use names::announces_secret;
pub use names::may_name_secret;
use serde_json::Value;
pub use source_lines::{lines_with_secrets, may_hold_secret};
pub use task::TaskSecrets;
pub use trail::{Origin, SecretText, watch};
pub use vault_texts::VaultTexts;

pub const MASK: &str = "********";

/// A shorter secret is masked only as a whole word, or `1` would shred every number and name.
pub const ANYWHERE_FROM: usize = 6;
/// The lines of a long secret (a private key in a diff) are secrets too, unless they are trivial.
const LINE_FROM: usize = 12;

static SECRETS: RwLock<Option<Secrets>> = RwLock::new(None);
static SHOWS_PRIVATE: AtomicBool = AtomicBool::new(false);

/// From now on no output shows `secret`: plain, JSON-escaped, percent-encoded or shell-quoted.
pub fn register(secret: &str) {
    SECRETS
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .get_or_insert_default()
        .add(secret, LINE_FROM);
}

/// Whether `text` as a whole is a registered secret, and too long to be one by chance.
pub fn is_registered(text: &str) -> bool {
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    text.len() >= ANYWHERE_FROM
        && secrets
            .as_ref()
            .is_some_and(|secrets| secrets.contains(text))
}

/// Whether a map's key is a word such as `changed` or `user_name`, and so is no secret.
pub fn is_field_name(key: &str) -> bool {
    key.len() < 16 && key.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')
}

/// `--show-private`: from now on only registered secrets and `no_log` hide anything.
pub fn show_private() {
    SHOWS_PRIVATE.store(true, Ordering::Relaxed);
}

pub fn shows_private() -> bool {
    SHOWS_PRIVATE.load(Ordering::Relaxed)
}

/// Registers every string in `value`, at any depth. Keys are names, and stay readable.
pub fn register_strings(value: &Value) {
    match value {
        Value::String(text) => register(text),
        Value::Array(items) => items.iter().for_each(register_strings),
        Value::Object(map) => map.values().for_each(register_strings),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Registers what may be secret in a document such as a cloud-config: the values of keys and options that say so,
/// files' contents and whole command lines. Its other words are also those of hosts, users and packages, which
/// must stay readable.
pub fn register_document(key: &str, value: &Value) {
    match value {
        Value::String(text) => {
            let is_line = text.len() >= LINE_FROM && text.contains(char::is_whitespace);
            if announces_secret(key)
                || is_line
                || (key.ends_with("content") && text.len() >= ANYWHERE_FROM)
            {
                register(text);
            } else if let Some((option, value)) = text.split_once('=') {
                register_document(option, &value.into());
            }
        }
        Value::Number(number) => register_document(key, &number.to_string().into()),
        Value::Array(items) => {
            let mut option: Option<&str> = None;
            for item in items {
                register_document(
                    option
                        .filter(|option| announces_secret(option))
                        .unwrap_or(key),
                    item,
                );
                option = item
                    .as_str()
                    .filter(|text| text.starts_with('-') && !text.contains('='));
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                register_document(key, item);
            }
        }
        _ => {}
    }
}

pub fn redact(text: &str) -> Cow<'_, str> {
    match &*SECRETS.read().unwrap_or_else(PoisonError::into_inner) {
        Some(secrets) => secrets.redact(text),
        None => Cow::Borrowed(text),
    }
}

/// Masks inside the values, before they are serialised, so that no secret can break the structure.
pub fn redact_json(value: &mut Value) {
    if let Some(secrets) = &*SECRETS.read().unwrap_or_else(PoisonError::into_inner) {
        secrets.redact_json(value);
    }
}

/// Redacts, and spells out the characters that would steer a terminal. Keeps newlines and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    let text = redact(text);
    if !text.contains(steers_terminal) {
        return text;
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if steers_terminal(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    Cow::Owned(shown)
}

/// Control characters, and the marks that make text read in another order than it is stored.
pub fn steers_terminal(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(
            printable("a\x1b[2J\rb\r\n\u{9b}\u{202e}\t"),
            "a\\u{1b}[2J\\rb\n\\u{9b}\\u{202e}\t"
        );
    }
}
