//! Judges whether a source line may be quoted. An error can come before any variable has been
//! read, so this also goes by the look of the text, and errs towards showing nothing.

use super::appearance::{indentation, looks_secret};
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
