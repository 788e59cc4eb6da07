//! Failures grouped by cause.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::Finished;
use super::text::{Text, Tone, some_of};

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

/// How a failure compares with those before it.
#[derive(PartialEq)]
pub(super) enum Novelty {
    New,
    /// It differs from an earlier one only in the host's name, its VMID or the details of a PVE task.
    Alike,
    SameAs(Arc<str>),
}

impl Failures {
    pub fn add(&mut self, finished: &Finished) -> Novelty {
        let message = finished.message();
        let mut general = cause(&replace_word(&message, &finished.host));
        if let Some(Value::Number(vmid)) = finished.result.get("vmid") {
            general = replace_word(&general, &vmid.to_string());
        }
        let group = self.groups.entry((finished.task.name.clone(), general)).or_insert_with(|| Group {
            hosts: Vec::new(),
            message: message.clone(),
            location: finished.task.location.clone(),
        });
        let novelty = match group.hosts.first() {
            None => Novelty::New,
            Some(first) if group.message == message => Novelty::SameAs(first.clone()),
            Some(_) => Novelty::Alike,
        };
        group.hosts.push(finished.host.clone());
        novelty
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

/// A failed PVE task's message without its id, log, node and numbers, which differ for every guest.
fn cause(message: &str) -> String {
    let Some((head, upid)) = message.split_once("\nUPID:") else { return message.to_owned() };
    let node = upid.split(':').next().unwrap_or_default();
    replace_word(head, node).replace(|c: char| c.is_ascii_digit(), "")
}

fn replace_word(text: &str, word: &str) -> String {
    text.split_inclusive(|c: char| !(c.is_alphanumeric() || word.contains(c)))
        .map(|token| match token.strip_prefix(word) {
            Some(rest) if !rest.contains(char::is_alphanumeric) => rest,
            _ => token,
        })
        .collect()
}
