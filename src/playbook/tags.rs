//! `--tags` and `--skip-tags`.

use std::sync::Arc;

use super::Options;

/// Whether a task with these tags runs.
pub(super) fn selected(tags: &[Arc<str>], options: &Options) -> bool {
    let has = |name: &str| tags.iter().any(|tag| **tag == *name);
    let matches = |asked: &str| match asked {
        "tagged" => !tags.is_empty(),
        "untagged" => tags.is_empty(),
        name => has(name),
    };
    let wants = |asked: &str| match asked {
        "all" => !has("never"),
        "tagged" => matches(asked) && !has("never"),
        _ => matches(asked),
    };
    let skips = |asked: &str| {
        if asked == "all" {
            !has("always")
        } else {
            matches(asked)
        }
    };
    let wanted = if options.tags.is_empty() {
        wants("all")
    } else {
        names(&options.tags).any(wants)
    };
    (wanted || has("always")) && !names(&options.skip_tags).any(skips)
}

fn names(flags: &[String]) -> impl Iterator<Item = &str> {
    flags.iter().flat_map(|flag| flag.split(',')).map(str::trim)
}
