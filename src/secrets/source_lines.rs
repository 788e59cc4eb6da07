//! Judges whether a source line may be quoted. An error can come before any variable has been
//! read, so this also goes by the look of the text, and errs towards showing nothing.

use super::appearance::{indentation, looks_secret, mask_lines};
use super::names::may_name_secret;
use super::redact;

/// Whether `line`, or a key in `before` that it is indented under, names a secret.
pub fn may_hold_secret(before: &str, line: &str) -> bool {
    if redact(line) != line
        || looks_secret(line)
        || assigns_secret(line)
        || has_credentials(line)
        || line.contains("PRIVATE KEY")
    {
        return true;
    }
    let mut depth = indentation(line);
    for earlier in before
        .lines()
        .rev()
        .filter(|earlier| !earlier.trim().is_empty())
    {
        if depth == 0 {
            break;
        }
        if indentation(earlier) < depth {
            depth = indentation(earlier);
            let key = earlier.split_once(':').map_or("", |(key, _)| key);
            if may_name_secret(key) {
                return true;
            }
        }
    }
    false
}

/// The numbers, from 1, of the lines that hold a known secret or what looks like one.
pub fn lines_with_secrets(text: &str) -> Vec<usize> {
    // A Vault has lines of 80 hexadecimal digits, which say nothing of what it holds.
    let is_ciphertext =
        |line: &str| line.len() == 80 && line.bytes().all(|b| b.is_ascii_hexdigit());
    let mut numbers = Vec::new();
    for (index, (line, masked)) in text.split('\n').zip(mask_lines(text)).enumerate() {
        let is_secret = masked != line || redact(line) != line || has_credentials(line);
        if is_secret && !is_ciphertext(line.trim()) {
            numbers.push(index + 1);
        }
    }
    numbers
}

/// `password: x`, `token=x` or `--password x`, unless `x` is only a reference to a variable.
fn assigns_secret(line: &str) -> bool {
    let mut rest = line;
    while let Some(end) = rest.find([':', '=', ' ', '\t']) {
        let (word, after) = rest.split_at(end);
        rest = after.get(1..).unwrap_or_default();
        let assigns = after.trim_start().starts_with([':', '=']) || word.starts_with("--");
        let is_first = line.trim_start().starts_with(word);
        if (assigns || is_first) && may_name_secret(word) && !is_reference(rest) {
            return true;
        }
    }
    false
}

fn is_reference(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let inner = value
        .strip_prefix("{{")
        .and_then(|value| value.strip_suffix("}}"));
    value.is_empty() || inner.is_some_and(|inner| !inner.contains(['"', '\'', '}']))
}

/// A PVE token, `user@realm!name=secret`, or a URL with a password.
fn has_credentials(line: &str) -> bool {
    let in_order = |word: &str, marks: [&str; 3]| {
        marks
            .iter()
            .try_fold(word, |rest, mark| Some(rest.split_once(mark)?.1))
            .is_some()
    };
    line.split_whitespace()
        .any(|word| in_order(word, ["@", "!", "="]) || in_order(word, ["://", ":", "@"]))
}
