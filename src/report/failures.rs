//! Failures grouped by cause, and the command that retries them.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::text::{Text, Tone, some_of};
use super::{Finished, Recap, secrets};

const MOST_GROUPS: usize = 10;
const MOST_LINES: usize = 12;

#[derive(Default)]
pub(super) struct Failures {
    /// By task and by the message with the host's own names taken out.
    groups: IndexMap<(String, String), Group>,
}

struct Group {
    hosts: Vec<Arc<str>>,
    /// As the first host had it.
    message: String,
    location: Option<String>,
}

impl Failures {
    /// Returns whether this failure is the first of its kind.
    pub fn add(&mut self, finished: &Finished) -> bool {
        let message = finished.message();
        let mut general = replace_word(&message, &finished.host);
        if let Some(Value::Number(vmid)) = finished.result.get("vmid") {
            general = replace_word(&general, &vmid.to_string());
        }
        let group = self.groups.entry((finished.task.name.clone(), general)).or_insert_with(|| Group {
            hosts: Vec::new(),
            message,
            location: finished.task.location.clone(),
        });
        group.hosts.push(finished.host.clone());
        group.hosts.len() == 1
    }

    pub fn show(&self, text: &mut Text) {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.hosts.len()));
        for ((task, _), group) in groups.iter().take(MOST_GROUPS) {
            text.end().add(Tone::Red, "Failed on ").cell(Tone::Red, &some_of(&group.hosts, 5), 0);
            text.add(Tone::Plain, ": ").cell(Tone::Bold, task, 0);
            if let Some(location) = &group.location {
                text.add(Tone::Dim, &format!(" ({location})"));
            }
            text.end();
            for line in group.message.lines().take(MOST_LINES) {
                text.indented(4, Tone::Plain, line);
            }
            if group.message.lines().count() > MOST_LINES {
                text.indented(4, Tone::Dim, "(the rest is above)");
            }
        }
        if groups.len() > MOST_GROUPS {
            text.end().line(Tone::Red, &format!("{} other failures are above.", groups.len() - MOST_GROUPS));
        }
    }
}

fn replace_word(text: &str, word: &str) -> String {
    text.split_inclusive(|c: char| !(c.is_alphanumeric() || word.contains(c)))
        .map(|token| match token.strip_prefix(word) {
            Some(rest) if !rest.contains(char::is_alphanumeric) => rest,
            _ => token,
        })
        .collect()
}

/// The command line of this run, without its limit.
#[derive(Default)]
pub struct Retry {
    pub words: Vec<String>,
    /// The `-l` that was given.
    pub limit: Option<String>,
}

impl Retry {
    /// With `wary`, no `key=value` is repeated: a `no_log` task may have used it.
    pub(super) fn command(&self, recap: &Recap, wary: bool) -> Option<String> {
        let failed = recap.hosts.iter().filter(|(_, counts)| counts.failed + counts.unreachable > 0);
        let failed: Vec<&str> = failed.map(|(host, _)| &**host).collect();
        if failed.is_empty() {
            return None;
        }
        let mut words: Vec<String> = self.words.iter().map(|word| conceal(word, wary)).collect();
        // A play on localhost may be what makes the other hosts, so a limit would leave them out.
        let narrow = failed.len() < recap.hosts.len() && !recap.hosts.contains_key("localhost");
        if let Some(limit) = if narrow { Some(failed.join(",")) } else { self.limit.clone() } {
            words.extend(["-l".into(), limit]);
        }
        Some(words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
    }
}

/// A mask in place of a password would be taken for the new password, so the whole word goes.
fn conceal(word: &str, wary: bool) -> String {
    let assigns = word.contains(['=', '{']) && (!word.starts_with("--") || word.starts_with("--extra"));
    let lower = word.to_lowercase();
    let suspect = wary || ["pass", "secret", "token", "key"].iter().any(|hint| lower.contains(hint));
    if (assigns && suspect) || secrets::redact(word) != word { HIDDEN.into() } else { word.into() }
}

/// Left unquoted, it makes a shell refuse the line until the user has filled it in.
const HIDDEN: &str = "(as before)";

fn quote(word: &str) -> String {
    let plain =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./,:@=+".contains(c));
    if plain || word == HIDDEN { word.into() } else { shell_words::quote(word).into() }
}
