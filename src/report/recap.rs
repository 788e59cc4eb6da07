//! The end of a run, for a person: counts per host, and where the time went.

use std::time::Duration;

use indexmap::IndexMap;

use super::text::{Text, Tone, abbreviated_list, duration};
use super::timing::Timing;
use super::{Counts, Recap};

/// On a terminal, more hosts than this share a line when their counts are the same.
const ONE_SCREEN: usize = 20;
const CRITICAL_STEPS: usize = 6;

pub(super) fn show_counts(text: &mut Text, recap: &Recap, on_terminal: bool) {
    let mut hosts: Vec<_> = recap.hosts.iter().collect();
    hosts.sort_by_key(|(host, _)| *host);
    let rows: Vec<(String, &Counts)> = if on_terminal && hosts.len() > ONE_SCREEN {
        let mut alike: IndexMap<&Counts, Vec<&str>> = IndexMap::new();
        for (host, counts) in hosts {
            alike.entry(counts).or_default().push(host);
        }
        alike
            .into_iter()
            .map(|(counts, hosts)| (abbreviated_list(&hosts, 1), counts))
            .collect()
    } else {
        hosts
            .into_iter()
            .map(|(host, counts)| (host.to_string(), counts))
            .collect()
    };
    let width = rows
        .iter()
        .map(|(name, _)| name.len())
        .max()
        .unwrap_or(0)
        .min(32);
    text.end().line(Tone::Bold, "RECAP");
    for (name, counts) in rows {
        text.cell(Tone::Plain, &name, width).add(Tone::Plain, " :");
        let columns = [
            ("ok", counts.ok, Tone::Green),
            ("changed", counts.changed, Tone::Yellow),
            ("unreachable", counts.unreachable, Tone::Red),
            ("failed", counts.failed, Tone::Red),
        ];
        let extras = [
            ("skipped", counts.skipped, Tone::Cyan),
            ("rescued", counts.rescued, Tone::Plain),
            ("ignored", counts.ignored, Tone::Plain),
            ("undetermined", counts.undetermined, Tone::Magenta),
        ];
        for (label, number, tone) in columns
            .into_iter()
            .chain(extras.into_iter().filter(|extra| extra.1 > 0))
        {
            text.spaces(1).add(
                if number > 0 { tone } else { Tone::Plain },
                &format!("{label}={number}"),
            );
        }
        text.end();
    }
}

pub(super) fn show_timing(text: &mut Text, timing: &Timing, total: Duration) {
    let mut steps = timing.longest_critical(CRITICAL_STEPS);
    steps.retain(|step| step.took() >= total / 50);
    text.end()
        .add(Tone::Plain, &format!("Took {}.", duration(total)));
    text.line(
        Tone::Plain,
        if steps.is_empty() {
            ""
        } else {
            " Critical path:"
        },
    );
    let width = steps.iter().map(|step| step.host.len()).max().unwrap_or(0);
    for step in steps {
        text.add(Tone::Plain, &format!("{:>8}  ", duration(step.took())));
        text.cell(Tone::Plain, &step.host, width)
            .spaces(2)
            .cell(Tone::Plain, &step.task.name, 0);
        if step.queued() >= step.took() / 20 {
            text.add(
                Tone::Dim,
                &format!(" ({} on limits)", duration(step.queued())),
            );
        }
        text.end();
    }
    let waits: Vec<_> = timing
        .waits
        .iter()
        .filter(|(_, time)| **time >= total / 100)
        .collect();
    if !waits.is_empty() {
        text.line(Tone::Plain, "Waiting, summed over hosts:");
    }
    for (limit, time) in waits {
        text.line(Tone::Plain, &format!("{:>8}  {limit}", duration(*time)));
    }
}
