//! The paths of playbooks, task files and roles, and the error for one that is not there.

use std::path::{Path, PathBuf};

pub(super) use crate::paths::absolute;
use crate::paths::expand_user;
use crate::source::{Diagnostic, Span};

/// `name` as seen from `dir`, or from the home folder if it starts with `~`.
pub(super) fn within(dir: &Path, name: &str) -> PathBuf {
    absolute(&dir.join(expand_user(name)))
}

pub(super) fn folder_of(file: &Path) -> PathBuf {
    absolute(file)
        .parent()
        .map(Path::to_owned)
        .unwrap_or_default()
}

/// Says where something was sought, and which neighbour has nearly its name.
pub(super) fn not_found(what: &str, tried: &[PathBuf], span: &Span) -> Diagnostic {
    let shown: Vec<_> = tried
        .iter()
        .map(|path| crate::source::shown(path))
        .collect();
    let name = tried
        .first()
        .and_then(|path| path.file_name())
        .unwrap_or_default()
        .to_string_lossy();
    let neighbours = tried
        .iter()
        .filter_map(|path| path.parent()?.read_dir().ok())
        .flatten()
        .flatten()
        .take(5000);
    Diagnostic::new(format!("cannot find {what}"))
        .at(span)
        .cause(format!("looked for {}", shown.join(", ")))
        .suggest(
            &name,
            neighbours.filter_map(|entry| entry.file_name().into_string().ok()),
        )
}
