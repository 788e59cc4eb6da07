//! Takes the secrets out of a finished task, before any reporter sees it.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::json;

use super::{Finished, Status, secrets};

/// Masks before anything is cut, split into lines or compared, after which a secret could not be recognised.
pub(super) fn censor(finished: &mut Finished) {
    if finished.no_log {
        let changed = finished.status == Status::Changed;
        finished.result = json!({"censored": "hidden by no_log", "changed": changed});
        finished.diagnostic = None;
    }
    secrets::redact_json(&mut finished.result);
    let mask = |text: &mut String| {
        if let Cow::Owned(masked) = secrets::redact(text) {
            *text = masked;
        }
    };
    finished.delegated_to.iter_mut().for_each(mask);
    for change in &mut finished.changes {
        let diff = &mut change.diff;
        mask(&mut diff.key);
        change.guest.iter_mut().for_each(|guest| mask(&mut guest.name));
        if diff.private {
            super::diff::withhold(diff);
        }
        hide_former_secret(diff);
        for side in [&mut diff.before, &mut diff.after].into_iter().flatten() {
            if finished.no_log { *side = secrets::MASK.into() } else { mask(side) }
        }
        if finished.no_log && change.guest.is_none() {
            diff.key.clone_from(&finished.task.name);
        }
        // File contents are shown only to those who asked for diffs.
        if diff.text && !finished.show_diff {
            (diff.before, diff.after) = (None, None);
        }
    }
}

/// What a secret replaces is most likely its former value, which nobody has registered.
fn hide_former_secret(diff: &mut pvbook_converge::Diff) {
    let (Some(before), Some(after)) = (&mut diff.before, &diff.after) else { return };
    if secrets::redact(after) != after.as_str() {
        let kept: HashSet<&str> = after.lines().collect();
        let lines = before
            .split('\n')
            .map(|line| if line.is_empty() || kept.contains(line) { line } else { secrets::MASK });
        *before = lines.collect::<Vec<_>>().join("\n");
    }
}
