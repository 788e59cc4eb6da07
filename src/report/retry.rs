//! The command that finishes a failed run.

use std::collections::BTreeSet;

use super::Recap;
use crate::secrets;

/// The command line of this run, without its limit.
#[derive(Default)]
pub struct Retry {
    words: Vec<String>,
    /// The `-l` that was given.
    limit: Option<String>,
}

impl Retry {
    pub fn of_this_process(limit: Option<&str>) -> Self {
        Self {
            words: words_without_limit(limit),
            limit: limit.map(Into::into),
        }
    }

    /// With `wary`, no `key=value` is repeated: a `no_log` task may have used it.
    pub(super) fn command(&self, recap: &Recap, hide_assignments: bool) -> Option<String> {
        let failed = recap
            .hosts
            .iter()
            .filter(|(_, counts)| counts.failed + counts.unreachable > 0);
        let mut not_done: BTreeSet<&str> = failed.map(|(host, _)| &**host).collect();
        if not_done.is_empty() {
            return None;
        }
        not_done.extend(recap.unfinished.hosts.iter().map(|host| &**host));
        let some_are_done = recap.hosts.keys().any(|host| !not_done.contains(&**host));
        // A play on localhost may be what makes the other hosts, so a limit would leave them out.
        let makes_hosts = recap.unfinished.added_hosts || recap.hosts.contains_key("localhost");
        // `apply` takes no limit, as its hosts are those of the saved plan.
        let takes_limit = self.words.get(1).is_none_or(|command| command != "apply");
        let narrow = takes_limit && some_are_done && !recap.unfinished.plays && !makes_hosts;
        let limit = if narrow {
            Some(Vec::from_iter(not_done).join(","))
        } else {
            self.limit.clone().filter(|_| takes_limit)
        };
        let mut words: Vec<String> = self
            .words
            .iter()
            .map(|word| conceal(word, hide_assignments))
            .collect();
        if let Some(limit) = limit {
            words.extend(["-l".into(), limit]);
        }
        Some(
            words
                .iter()
                .map(|word| quote(word))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

/// A mask in place of a password would be taken for the new password, so the whole word goes.
fn conceal(word: &str, hide_assignments: bool) -> String {
    let assigns =
        word.contains(['=', '{']) && (!word.starts_with("--") || word.starts_with("--extra"));
    let suspect =
        hide_assignments || secrets::may_name_secret(word) || word.to_lowercase().contains("key");
    if (assigns && suspect) || secrets::redact(word) != word {
        HIDDEN.into()
    } else {
        word.into()
    }
}

/// Left unquoted, it makes a shell refuse the line until the user has filled it in.
const HIDDEN: &str = "(as before)";

fn quote(word: &str) -> String {
    let plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./,:@=+".contains(c));
    if plain || word == HIDDEN {
        word.into()
    } else {
        shell_words::quote(word).into()
    }
}

/// This process's command line, less any spelling of `-l LIMIT`, `-vl LIMIT` included.
fn words_without_limit(limit: Option<&str>) -> Vec<String> {
    let mut words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let Some(limit) = limit else { return words };
    for (at, word) in words.iter().enumerate() {
        let value_follows = words.get(at + 1).is_some_and(|next| next == limit);
        let (flag, length) = if value_follows && is_limit_flag(word) {
            (word.as_str(), 2)
        } else if let Some(start) = word.strip_suffix(limit)
            && is_limit_flag(start.trim_end_matches('='))
        {
            (start.trim_end_matches('='), 1)
        } else {
            continue;
        };
        // Of `-vl`, the `-v` stays.
        let other_flags = flag
            .strip_suffix('l')
            .filter(|rest| *rest != "-")
            .map(str::to_owned);
        words.splice(at..at + length, other_flags);
        break;
    }
    words
}

/// `--limit`, `-l`, or `-l` at the end of other short flags that take no value.
fn is_limit_flag(flag: &str) -> bool {
    let others = flag
        .strip_prefix('-')
        .and_then(|flags| flags.strip_suffix('l'));
    flag == "--limit" || others.is_some_and(|others| others.chars().all(|c| "vCDbkKJ".contains(c)))
}
