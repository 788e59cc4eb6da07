//! Shows one changed value or file.

use std::time::Duration;

use pvbook_converge::{Diff, Impact};
use similar::ChangeTag;

use super::text::{Text, Tone, count};
use crate::secrets::MASK;

/// How long to search for the shortest diff. After that the diff is still correct, but may be longer.
const DIFF_TIME_LIMIT: Duration = Duration::from_millis(200);

pub(super) fn impact_name(impact: Impact) -> (&'static str, Tone) {
    match impact {
        Impact::Live => ("live", Tone::Dim),
        Impact::NeedsReboot => ("needs reboot", Tone::Yellow),
        Impact::RerunsCloudInit => ("re-runs cloud-init", Tone::Magenta),
        Impact::Downtime => ("downtime", Tone::Red),
        Impact::Destroys => ("destroys", Tone::Red),
    }
}

/// `mark_live` says to name the impact even when it is the harmless one.
pub(super) fn show(text: &mut Text, diff: &Diff, mark_live: bool) {
    heading(text, diff, mark_live);
    let before = diff.before.as_deref();
    let after = diff.after.as_deref();
    if diff.private && diff.text {
        for (sign, tone, side) in [("-", Tone::Red, before), ("+", Tone::Green, after)] {
            if let Some(summary) = side.filter(|summary| !summary.is_empty()) {
                text.spaces(6).line(tone, &format!("{sign}{summary}"));
            }
        }
    } else if is_file(diff) && before.is_some() && before == after {
        text.indented(6, Tone::Dim, "(only hidden values differ)");
    } else if is_file(diff) {
        unified(text, before.unwrap_or_default(), after.unwrap_or_default());
    }
}

/// Replaces the two sides of a private diff by the number of lines that go and come.
pub(super) fn summarise_private(diff: &mut Diff) {
    let before = diff.before.as_deref().unwrap_or_default();
    let after = diff.after.as_deref().unwrap_or_default();
    let lines = similar::TextDiff::configure()
        .timeout(DIFF_TIME_LIMIT)
        .diff_lines(before, after);
    let summary = |tag: ChangeTag, noun: &str| {
        if !diff.text {
            return MASK.to_owned();
        }
        let changes = lines.iter_all_changes();
        match changes.filter(|change| change.tag() == tag).count() {
            0 => String::new(),
            changed => format!("({}, private and not shown)", count(changed, noun)),
        }
    };
    let removed = summary(ChangeTag::Delete, "old line");
    let added = summary(ChangeTag::Insert, "new line");
    if let Some(side) = &mut diff.before {
        *side = removed;
    }
    if let Some(side) = &mut diff.after {
        *side = added;
    }
}

pub(super) fn is_file(diff: &Diff) -> bool {
    diff.text
        || [&diff.before, &diff.after]
            .into_iter()
            .flatten()
            .any(|side| side.trim_end().contains('\n'))
}

/// The whole of a changed value, and the first line for a file.
pub(super) fn heading(text: &mut Text, diff: &Diff, mark_live: bool) {
    let before = diff.before.as_deref();
    let after = diff.after.as_deref();
    let (sign, tone) = match (before, after) {
        (None, Some(_)) => ("+ ", Tone::Green),
        (Some(_), None) => ("- ", Tone::Red),
        _ => ("~ ", Tone::Yellow),
    };
    text.spaces(4)
        .add(tone, sign)
        .cell(Tone::Plain, &diff.key, 0);
    if !is_file(diff) {
        let sides: Vec<&str> = [before, after].into_iter().flatten().map(visible).collect();
        if !sides.is_empty() {
            text.add(Tone::Plain, ": ")
                .cell(Tone::Plain, &sides.join(" -> "), 0);
        }
    }
    if mark_live || diff.impact != Impact::Live {
        let (name, tone) = impact_name(diff.impact);
        text.spaces(2).add(tone, &format!("[{name}]"));
    }
    text.end();
}

fn visible(value: &str) -> &str {
    if value.is_empty() {
        "\"\""
    } else {
        value.trim_end_matches('\n')
    }
}

fn unified(text: &mut Text, before: &str, after: &str) {
    let diff = similar::TextDiff::configure()
        .timeout(DIFF_TIME_LIMIT)
        .diff_lines(before, after);
    for line in diff.unified_diff().to_string().split_terminator('\n') {
        let tone = match line.chars().next() {
            Some('+') => Tone::Green,
            Some('-') => Tone::Red,
            Some('@') => Tone::Cyan,
            _ => Tone::Plain,
        };
        text.spaces(6).line(tone, line);
    }
}
