//! The process-wide list of secrets, and the filter that all output passes through.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub const MASK: &str = "********";

/// A shorter secret is masked only as a whole word, or `1` would shred every number and name.
const ANYWHERE_FROM: usize = 6;
/// The lines of a long secret (a private key in a diff) are secrets too, unless they are trivial.
const LINE_FROM: usize = 12;

/// How a word ends that announces a secret.
const SECRET_WORDS: &[&str] =
    &["password", "passwd", "pass", "passphrase", "token", "secret", "key", "private", "psk"];

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
const PATH: &AsciiSet = &UNRESERVED.remove(b'/');

static SECRETS: RwLock<Option<Secrets>> = RwLock::new(None);

/// From now on no output shows `secret`: plain, JSON-escaped, percent-encoded or shell-quoted.
pub fn register(secret: &str) {
    SECRETS.write().unwrap_or_else(PoisonError::into_inner).get_or_insert_default().add(secret);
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
            if announces_secret(key) || is_line || (key.ends_with("content") && text.len() >= ANYWHERE_FROM) {
                register(text);
            } else if let Some((option, value)) = text.split_once('=') {
                register_document(option, &value.into());
            }
        }
        Value::Number(number) => register_document(key, &number.to_string().into()),
        Value::Array(items) => {
            let mut option: Option<&str> = None;
            for item in items {
                register_document(option.filter(|option| announces_secret(option)).unwrap_or(key), item);
                option = item.as_str().filter(|text| text.starts_with('-') && !text.contains('='));
            }
        }
        Value::Object(map) => map.iter().for_each(|(key, item)| register_document(key, item)),
        _ => {}
    }
}

fn announces_secret(key: &str) -> bool {
    let is_one = |word: &str| SECRET_WORDS.iter().any(|ending| word.ends_with(ending));
    // `list` is `chpasswd`'s.
    key == "list" || key.to_ascii_lowercase().split(['_', '-']).any(is_one)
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
        if steers_terminal(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Control characters, and the marks that make text read in another order than it is stored.
pub(super) fn steers_terminal(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Forms are found by lookup at each position, so the cost does not grow with their number: a fleet
/// can have a password per host.
#[derive(Default)]
struct Secrets {
    forms: HashSet<Box<str>>,
    /// By first byte: the lengths of the forms that start with it, longest first.
    lengths: Vec<Vec<usize>>,
}

impl Secrets {
    fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.is_empty() || self.forms.contains(secret) {
            return;
        }
        let json = Value::from(secret).to_string();
        let json = json.strip_prefix('"').and_then(|s| s.strip_suffix('"')).unwrap_or(secret);
        self.add_form(secret);
        self.add_form(json);
        self.add_form(&ascii_json(json));
        self.add_form(&secret.replace('\'', r"'\''"));
        self.add_form(&secret.replace('\'', "''"));
        self.add_form(&utf8_percent_encode(secret, FORM).to_string().replace("%20", "+"));
        for set in [NON_ALPHANUMERIC, UNRESERVED, PATH] {
            self.add_form(&utf8_percent_encode(secret, set).to_string());
        }
        for line in
            secret.lines().map(str::trim).filter(|line| line.len() >= LINE_FROM && *line != "#cloud-config")
        {
            self.add_form(line);
        }
    }

    fn add_form(&mut self, form: &str) {
        self.lengths.resize_with(256, Vec::new);
        let Some(first) = form.bytes().next() else { return };
        let lengths = &mut self.lengths[usize::from(first)];
        if let Err(at) = lengths.binary_search_by(|known| form.len().cmp(known)) {
            lengths.insert(at, form.len());
        }
        self.forms.insert(form.into());
    }

    /// Where the longest secret that starts at `start` ends.
    fn end_of_match(&self, text: &str, start: usize, first: u8) -> Option<usize> {
        self.lengths.get(usize::from(first))?.iter().map(|length| start + length).find(|&end| {
            text.get(start..end).is_some_and(|found| self.forms.contains(found))
                && (end - start >= ANYWHERE_FROM
                    || !(text[..start].ends_with(char::is_alphanumeric)
                        || text[end..].starts_with(char::is_alphanumeric)))
        })
    }

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut masked = String::new();
        let mut done = 0;
        for (start, first) in text.bytes().enumerate() {
            let Some(end) = self.end_of_match(text, start, first) else { continue };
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

    fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.redact(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(map) => {
                if map.keys().any(|key| self.hides_key(key)) {
                    let entries = std::mem::take(map).into_iter();
                    *map = entries
                        .map(|(key, item)| {
                            (if self.hides_key(&key) { self.redact(&key).into() } else { key }, item)
                        })
                        .collect();
                }
                map.values_mut().for_each(|item| self.redact_json(item));
            }
            Value::Number(number) => {
                let digits = number.to_string();
                if digits.len() >= 4 && self.forms.contains(digits.as_str()) {
                    *value = MASK.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Scripts look results up by key, so a password such as `changed` must not rename one.
    fn hides_key(&self, key: &str) -> bool {
        let field_name = key.len() < 16 && key.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        !field_name && matches!(self.redact(key), Cow::Owned(_))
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
        secrets.iter().for_each(|secret| known.add(secret));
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
    fn overlapping_secrets_leave_no_tail() {
        assert_eq!(knowing(&["abcdefgh", "efghijkl"]).redact("<abcdefghijkl>"), "<********>");
    }

    #[test]
    fn a_short_secret_is_masked_only_as_a_word() {
        assert_eq!(knowing(&["pve"]).redact("pve1 password=pve"), "pve1 password=********");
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
        assert_eq!(value, json!({"changed": true, "rc": 1, "msg": MASK, MASK: MASK}));
    }

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\x1b[2J\rb\r\n\u{9b}\u{202e}\t"), "a\\u{1b}[2J\\rb\n\\u{9b}\\u{202e}\t");
    }
}
