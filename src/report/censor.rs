//! Takes the secrets out of a finished task, before any reporter sees it.

use std::borrow::Cow;

use serde_json::json;

use super::{Finished, Status};
use crate::secrets;

/// Masks before anything is cut, split into lines or compared, after which a secret could not be recognised.
pub(super) fn censor(finished: &mut Finished) {
    if finished.no_log {
        let changed = finished.status == Status::Changed;
        finished.result = json!({"censored": "hidden by no_log", "changed": changed});
        finished.diagnostic = None;
        finished.failed_pve_task = None;
    }
    secrets::redact_json(&mut finished.result);
    let mask = |text: &mut String| {
        if let Cow::Owned(masked) = secrets::redact(text) {
            *text = masked;
        }
    };
    if let Some(delegate) = &mut finished.delegated_to {
        mask(delegate);
    }
    for change in &mut finished.changes {
        let diff = &mut change.diff;
        mask(&mut diff.key);
        if let Some(guest) = &mut change.guest {
            mask(&mut guest.name);
        }
        diff.private &= !secrets::shows_private();
        if diff.private {
            super::diff::summarise_private(diff);
        }
        for side in [&mut diff.before, &mut diff.after].into_iter().flatten() {
            if finished.no_log {
                *side = secrets::MASK.into()
            } else {
                mask(side)
            }
        }
        if finished.no_log && !is_setting(&diff.key, change.guest.is_some()) {
            diff.key.clone_from(&finished.task.name);
        }
        // File contents are shown only to those who asked for diffs.
        if diff.text && !finished.show_diff {
            diff.before = None;
            diff.after = None;
        }
    }
}

/// A guest's setting, such as `memory`, is PVE's word. Any other key of a diff may hold an argument.
pub fn is_setting(key: &str, is_of_guest: bool) -> bool {
    is_of_guest && !key.contains([' ', ':', '/'])
}
