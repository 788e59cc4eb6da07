//! Masks the secrets in a diff line by line, so that a reviewer can still read the rest.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use pvbook_converge::Diff;

use super::{ANYWHERE_FROM, MASK, TaskSecrets, appearance, shows_private};

thread_local! {
    /// The lines with a secret that tasks have rendered, which a later task's diff may have as its context.
    static RENDERED_LINES: RefCell<HashSet<String>> = RefCell::default();
    /// By file, the lines that were hidden as former secrets. In a plan they are still there for later tasks.
    static FORMER_LINES: RefCell<HashMap<String, HashSet<String>>> = RefCell::default();
    /// The files that a plan has shown as private. Later tasks still see their old modes, as nothing was written.
    static PRIVATE_FILES: RefCell<HashSet<String>> = RefCell::default();
}

/// One line of one side.
struct Line<'a> {
    plain: &'a str,
    shown: String,
    /// It holds a secret that is known as one, and does not only look like one.
    has_known_secret: bool,
}

impl TaskSecrets {
    /// Has the diffs of later tasks hide those lines of `text` that hold one of this task's secrets.
    pub fn remember_lines(&self, text: &str) {
        if self.is_empty() {
            return;
        }
        for line in text.lines().map(str::trim) {
            if line.len() >= ANYWHERE_FROM && self.mask_own(line) != line {
                RENDERED_LINES.with_borrow_mut(|lines| lines.insert(line.to_owned()));
            }
        }
    }

    pub fn mask_diff(&self, diff: &mut Diff) {
        diff.key = self.mask_own(&super::redact(&diff.key)).into_owned();
        if diff.text && self.by_appearance {
            PRIVATE_FILES.with_borrow_mut(|files| {
                if diff.private {
                    files.insert(diff.key.clone());
                }
                diff.private = files.contains(&diff.key);
            });
        }
        if diff.private && !shows_private() {
            return;
        }
        let mut before = self.lines(diff.before.as_deref(), diff.text);
        let mut after = self.lines(diff.after.as_deref(), diff.text);
        if after.iter().any(|line| line.has_known_secret) {
            hide_former_secrets(&diff.key, &mut before, &after);
        } else if diff.text && self.given_to_module.get() {
            // The module has made something else of the secret, so any line may hold it.
            diff.private = true;
            return;
        }
        // A value of several lines, such as a guest's description, is shown as a file is.
        if diff.text || after.len() > 1 {
            for line in before.iter_mut().chain(&mut after) {
                if !line.has_known_secret && was_hidden_earlier(&diff.key, line.plain) {
                    line.shown = MASK.into();
                }
            }
            mark_new_values(&before, &mut after);
        }
        let [before, after] = [before, after].map(|side| {
            side.into_iter()
                .map(|line| line.shown)
                .collect::<Vec<_>>()
                .join("\n")
        });
        if let Some(side) = &mut diff.before {
            *side = before;
        }
        if let Some(side) = &mut diff.after {
            *side = after;
        }
    }

    fn lines<'a>(&self, side: Option<&'a str>, is_file: bool) -> Vec<Line<'a>> {
        let Some(side) = side else { return Vec::new() };
        // A secret with short lines is recognised only whole.
        let mut whole_secrets = super::redact(side).into_owned();
        if whole_secrets.split('\n').count() == side.split('\n').count() {
            whole_secrets.clear();
        }
        let lines_left: HashSet<&str> = whole_secrets.split('\n').collect();
        let mut lines = Vec::new();
        let mut masked = Vec::new();
        for plain in side.split('\n') {
            let registered = super::redact(plain);
            let mut shown = self.mask_own(&registered).into_owned();
            let is_in_whole_secret =
                !whole_secrets.is_empty() && !lines_left.contains(plain) && !plain.is_empty();
            if shown == plain && (is_in_whole_secret || (!is_file && self.is_part(plain))) {
                shown = MASK.into();
            }
            lines.push(Line {
                plain,
                has_known_secret: shown != plain,
                shown: String::new(),
            });
            masked.push(shown);
        }
        let masked = masked.join("\n");
        let shown = if shows_private() {
            masked.split('\n').map(Cow::from).collect()
        } else {
            appearance::mask_lines(&masked)
        };
        for (line, shown) in lines.iter_mut().zip(shown) {
            line.shown = shown.into_owned();
        }
        lines
    }
}

fn was_hidden_earlier(file: &str, line: &str) -> bool {
    RENDERED_LINES.with_borrow(|lines| lines.contains(line.trim()))
        || FORMER_LINES
            .with_borrow(|files| files.get(file).is_some_and(|lines| lines.contains(line)))
}

/// The name in a line such as `port = 80` or `listen 80;`.
fn setting(line: &str) -> Option<&str> {
    Some(line.trim_start().split_once(['=', ':', ' ', '\t'])?.0)
}

/// A line that goes may hold a secret's former value, which nothing marks as one. It is shown only if it sets
/// something that the new text sets in the open.
fn hide_former_secrets(file: &str, before: &mut [Line], after: &[Line]) {
    let kept: HashSet<&str> = after.iter().map(|line| line.plain).collect();
    let settings = |secret: bool| -> HashSet<&str> {
        after
            .iter()
            .filter(|line| line.has_known_secret == secret)
            .filter_map(|line| setting(line.plain))
            .collect()
    };
    let open = settings(false);
    let secret = settings(true);
    for line in before
        .iter_mut()
        .filter(|line| !line.plain.trim().is_empty() && !kept.contains(line.plain))
    {
        if !setting(line.plain).is_some_and(|name| open.contains(name) && !secret.contains(name)) {
            line.shown = MASK.into();
            FORMER_LINES.with_borrow_mut(|files| {
                files
                    .entry(file.into())
                    .or_default()
                    .insert(line.plain.into())
            });
        }
    }
}

/// Without a mark, a line whose hidden value changes would look the same on both sides, and drop out of the diff.
fn mark_new_values(before: &[Line], after: &mut [Line]) {
    let old_lines: HashSet<&str> = before.iter().map(|line| line.plain).collect();
    let old_shown: HashSet<&str> = before.iter().map(|line| line.shown.as_str()).collect();
    for line in after {
        if !old_lines.contains(line.plain) && old_shown.contains(line.shown.as_str()) {
            line.shown = line.shown.replacen(MASK, &format!("{MASK} (new value)"), 1);
        }
    }
}
