//! Judges whether a source line may be quoted. An error can come before any variable has been
//! read, so this also goes by the look of the text, and errs towards showing nothing.

use crate::secrets;

const SECRET_WORDS: &[&str] = &[
    "pass",
    "pwd",
    "secret",
    "token",
    "apikey",
    "api_key",
    "private_key",
    "credential",
    "authorization",
];

/// Whether `line`, or a key in `before` that it is indented under, names a secret.
pub(super) fn may_hold_secret(before: &str, line: &str) -> bool {
    if secrets::redact(line) != line
        || secrets::looks_secret(line)
        || assigns_secret(line)
        || has_credentials(line)
        || line.contains("PRIVATE KEY")
    {
        return true;
    }
    let mut depth = indent(line);
    for earlier in before
        .lines()
        .rev()
        .filter(|earlier| !earlier.trim().is_empty())
    {
        if depth == 0 {
            break;
        }
        if indent(earlier) < depth {
            depth = indent(earlier);
            let key = earlier.split_once(':').map_or("", |(key, _)| key);
            if names_secret(key) {
                return true;
            }
        }
    }
    false
}

/// A list's dash counts as indentation, because its items may stand level with their key.
fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t', '-']).len()
}

fn names_secret(word: &str) -> bool {
    let word = word.to_lowercase();
    SECRET_WORDS.iter().any(|secret| word.contains(secret))
}

/// `password: x`, `token=x` or `--password x`, unless `x` is only a reference to a variable.
fn assigns_secret(line: &str) -> bool {
    let mut rest = line;
    while let Some(end) = rest.find([':', '=', ' ', '\t']) {
        let (word, after) = rest.split_at(end);
        rest = after.get(1..).unwrap_or_default();
        let assigns = after.trim_start().starts_with([':', '=']) || word.starts_with("--");
        let is_first = line.trim_start().starts_with(word);
        if (assigns || is_first) && names_secret(word) && !is_reference(rest) {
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
