//! A set of secrets, and the search for them in text.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Bound;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{ANYWHERE_FROM, MASK};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const FORM: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'*');
const PATH: &AsciiSet = &UNRESERVED.remove(b'/');

/// The search costs about the same for any number of secrets: a fleet can have a password and a key per host.
#[derive(Default)]
pub(super) struct Secrets {
    /// Each secret, in each way that it may be written.
    forms: BTreeSet<Box<[u8]>>,
    /// Tells at most positions of a text that no form starts there. See `slot`.
    starts: Vec<bool>,
}

const LONGEST_OVERLAP: usize = 256;
const SLOTS: usize = 1 << 16;

/// The slot of a form of [`ANYWHERE_FROM`] bytes or more, which is a hash of its first bytes. A shorter form has
/// the slot of its first byte.
fn slot(text: &[u8]) -> Option<usize> {
    let &[a, b, c, d, e, f, ..] = text else {
        return None;
    };
    let start = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
    Some(256 + (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize)
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.forms.contains(text.trim().as_bytes())
    }

    /// Adds `secret`, and each of its lines that has at least `shortest_line` bytes. Says whether it is new.
    pub fn add(&mut self, secret: &str, shortest_line: usize) -> bool {
        let secret = secret.trim();
        // The `*` or `!` that locks an account is no secret, and masking it would garble cron lines.
        let is_mark = secret.len() < ANYWHERE_FROM && !secret.contains(char::is_alphanumeric);
        if is_mark || self.contains(secret) {
            return false;
        }
        if secret.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            // No encoding writes it in another way.
            self.add_form(secret);
            return true;
        }
        let json = Value::from(secret).to_string();
        let json = json
            .strip_prefix('"')
            .and_then(|s| s.strip_suffix('"'))
            .unwrap_or(secret);
        self.add_form(secret);
        self.add_form(json);
        self.add_form(&ascii_json(json));
        self.add_form(&secret.replace('\'', r"'\''"));
        self.add_form(&secret.replace('\'', r#"'"'"'"#));
        self.add_form(&secret.replace('\'', "''"));
        self.add_form(
            &utf8_percent_encode(secret, FORM)
                .to_string()
                .replace("%20", "+"),
        );
        for set in [NON_ALPHANUMERIC, UNRESERVED, PATH] {
            self.add_form(&utf8_percent_encode(secret, set).to_string());
        }
        for line in secret.lines().map(str::trim) {
            let is_boilerplate =
                line == "#cloud-config" || (line.starts_with("-----") && line.ends_with("-----"));
            if line.len() >= shortest_line
                && line.contains(char::is_alphanumeric)
                && !is_boilerplate
            {
                self.add_form(line);
            }
        }
        true
    }

    fn add_form(&mut self, form: &str) {
        let Some(first) = form.bytes().next() else {
            return;
        };
        self.starts.resize(256 + SLOTS, false);
        self.starts[slot(form.as_bytes()).unwrap_or(first.into())] = true;
        self.forms.insert(form.as_bytes().into());
    }

    /// The length of the longest form that `text` starts with.
    fn longest_prefix(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            // The form that sorts just before the text is a prefix of it, or shows how long a prefix can be.
            let before = self
                .forms
                .range::<[u8], _>((Bound::Unbounded, Bound::Included(text)))
                .next_back()?;
            let shared = before.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == before.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
    }

    /// Where the longest secret that starts at `start` ends.
    fn end_of_match(&self, text: &str, start: usize) -> Option<usize> {
        let rest = &text.as_bytes()[start..];
        let starts_word = || !text[..start].ends_with(char::is_alphanumeric);
        let may_be_short = self.starts[usize::from(rest[0])] && starts_word();
        if !may_be_short && !matches!(slot(rest), Some(slot) if self.starts[slot]) {
            return None;
        }
        let mut length = self.longest_prefix(rest)?;
        while length < ANYWHERE_FROM
            && (!may_be_short || text[start + length..].starts_with(char::is_alphanumeric))
        {
            length = self.longest_prefix(&rest[..length - 1])?;
        }
        Some(start + length)
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_empty() {
            return Cow::Borrowed(text);
        }
        let mut masked = String::new();
        let mut done = 0;
        for start in 0..text.len() {
            // Comparing at every position inside a long secret that repeats itself would take quadratic time.
            if start + LONGEST_OVERLAP < done {
                continue;
            }
            let Some(end) = self.end_of_match(text, start) else {
                continue;
            };
            // Overlapping secrets share one mask, so that neither leaves a tail.
            if start >= done {
                masked.push_str(&text[done..start]);
                masked.push_str(MASK);
            }
            done = done.max(end);
        }
        if done == 0 {
            return Cow::Borrowed(text);
        }
        masked.push_str(&text[done..]);
        Cow::Owned(masked)
    }

    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.redact(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(map) => {
                self.redact_keys(map);
                for item in map.values_mut() {
                    self.redact_json(item);
                }
            }
            Value::Number(number) => {
                let digits = number.to_string();
                if digits.len() >= 4 && self.contains(&digits) {
                    *value = MASK.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn redact_keys(&self, map: &mut serde_json::Map<String, Value>) {
        if map.keys().any(|key| self.hides_key(key)) {
            let entries = std::mem::take(map).into_iter();
            *map = entries
                .map(|(key, item)| {
                    (
                        if self.hides_key(&key) {
                            self.redact(&key).into()
                        } else {
                            key
                        },
                        item,
                    )
                })
                .collect();
        }
    }

    /// Scripts look results up by key, so a password such as `changed` must not rename one.
    fn hides_key(&self, key: &str) -> bool {
        !super::is_field_name(key) && matches!(self.redact(key), Cow::Owned(_))
    }
}

/// JSON with everything outside ASCII escaped, as `to_json` writes it.
fn ascii_json(json: &str) -> String {
    json.encode_utf16()
        .map(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn knowing(secrets: &[&str]) -> Secrets {
        let mut known = Secrets::default();
        for secret in secrets {
            known.add(secret, super::super::LINE_FROM);
        }
        known
    }

    #[test]
    fn encoded_forms_are_masked() {
        let secrets = knowing(&["pä ss\"w'/rd\n"]);
        for form in [
            "pä ss\"w'/rd",
            r#"pä ss\"w'/rd"#,
            r#"p\u00e4 ss\"w'/rd"#,
            r#"pä ss"w'\''/rd"#,
            "p%C3%A4%20ss%22w%27%2Frd",
            "p%C3%A4+ss%22w%27%2Frd",
        ] {
            assert_eq!(secrets.redact(&format!("a{form}z")), "a********z", "{form}");
        }
    }

    #[test]
    fn a_secret_is_found_among_others_that_start_alike() {
        let secrets = knowing(&["ab", "ab-c", "password", "password-a1", "password-c"]);
        assert_eq!(
            secrets.redact("password-b ab-cd password-a1"),
            "********-b ********-cd ********"
        );
    }

    #[test]
    fn overlapping_secrets_leave_no_tail() {
        assert_eq!(
            knowing(&["abcdefgh", "efghijkl"]).redact("<abcdefghijkl>"),
            "<********>"
        );
    }

    #[test]
    fn a_short_secret_is_masked_only_as_a_word() {
        assert_eq!(
            knowing(&["pve"]).redact("pve1 password=pve"),
            "pve1 password=********"
        );
    }

    #[test]
    fn lines_of_a_long_secret_are_masked_on_their_own() {
        let secrets = knowing(&["first line of a key\nsecond line of a key\n"]);
        assert_eq!(secrets.redact("+second line of a key"), "+********");
    }

    #[test]
    fn common_secrets_leave_json_structure_alone() {
        let mut value = json!({"changed": true, "rc": 1, "msg": "true", "Tr0ub4dor": 987654});
        knowing(&["changed", "true", "1", "\"", "Tr0ub4dor", "987654"]).redact_json(&mut value);
        assert_eq!(
            value,
            json!({"changed": true, "rc": 1, "msg": MASK, MASK: MASK})
        );
    }
}
