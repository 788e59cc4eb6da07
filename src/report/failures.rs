//! Failures grouped by cause.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::text::{Text, Tone, abbreviated_list, replace_word};
use super::{FailedPveTask, Finished};

const MOST_GROUPS: usize = 10;
const MOST_LINES: usize = 12;
/// An error that began fewer lines ago than this is still in sight, and the summary does not repeat it.
const LINES_STILL_VISIBLE: usize = 30;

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
    /// The line of the output at which the first host's error was printed.
    printed_at: usize,
}

/// How a failure compares with those before it.
#[derive(PartialEq)]
pub(super) enum Repetition {
    New,
    /// It differs from an earlier one only in the host's name, its VMID or the details of a PVE task.
    Alike,
    SameAs(Arc<str>),
}

impl Failures {
    pub fn add(&mut self, finished: &Finished, printed_at: usize) -> Repetition {
        let message = finished.message();
        let mut general = match &finished.failed_pve_task {
            Some(task) => general_cause(task, &finished.host),
            None => replace_word(&message, &finished.host, ""),
        };
        if let Some(Value::Number(vmid)) = finished.result.get("vmid") {
            general = replace_word(&general, &vmid.to_string(), "");
        }
        let group = self
            .groups
            .entry((finished.task.name.clone(), general))
            .or_insert_with(|| Group {
                hosts: Vec::new(),
                message: message.clone(),
                location: finished.task.location.clone(),
                printed_at,
            });
        let repetition = match group.hosts.first() {
            None => Repetition::New,
            Some(first) if group.message == message => Repetition::SameAs(first.clone()),
            Some(_) => Repetition::Alike,
        };
        group.hosts.push(finished.host.clone());
        repetition
    }

    /// `printed` is the number of lines that were printed before `text`.
    pub fn show(&self, text: &mut Text, printed: usize) {
        let summary_at = printed + text.line_count();
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.hosts.len()));
        for ((task, _), group) in groups.iter().take(MOST_GROUPS) {
            text.end().add(Tone::Red, "Failed on ").cell(
                Tone::Red,
                &abbreviated_list(&group.hosts, 5),
                0,
            );
            text.add(Tone::Plain, ": ").cell(Tone::Bold, task, 0);
            if let Some(location) = &group.location {
                text.add(Tone::Dim, &format!(" ({location})"));
            }
            text.end();
            if summary_at - group.printed_at < LINES_STILL_VISIBLE {
                continue;
            }
            for line in group.message.lines().take(MOST_LINES) {
                text.indented(4, Tone::Plain, line);
            }
            if group.message.lines().count() > MOST_LINES {
                text.indented(4, Tone::Dim, "(the rest is above)");
            }
        }
        if groups.len() > MOST_GROUPS {
            text.end().line(
                Tone::Red,
                &format!("{} other failures are above.", groups.len() - MOST_GROUPS),
            );
        }
    }
}

/// Why a PVE task failed, without the host, the node and the numbers, which differ for every guest.
fn general_cause(task: &FailedPveTask, host: &str) -> String {
    let reason = replace_word(&replace_word(&task.reason, host, ""), &task.node, "");
    format!(
        "{}: {}",
        task.kind,
        reason.replace(|c: char| c.is_ascii_digit(), "")
    )
}
