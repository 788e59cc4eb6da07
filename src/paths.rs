//! Resolves the paths that users write, with their `~` and environment variables.

use std::path::{Component, Path, PathBuf};

/// From the root, with `.` and `..` resolved and links left alone, as Ansible has its paths.
pub fn absolute(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)
        .as_deref()
        .unwrap_or(path)
        .components()
    {
        match part {
            Component::ParentDir if !resolved.is_symlink() => {
                resolved.pop();
            }
            _ => resolved.push(part),
        }
    }
    resolved
}

/// Expands a leading `~`, and variables.
pub fn expand(path: &str) -> PathBuf {
    expand_variables(&expand_user(path)).into()
}

/// Expands `$NAME` and `${NAME}`. One that is not set stays as it is.
pub fn expand_variables(text: &str) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|braced| braced.split_once('}'))
            .unwrap_or_else(|| {
                piece.split_at(
                    piece
                        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                        .unwrap_or(piece.len()),
                )
            });
        match std::env::var(name) {
            Ok(value) => expanded.extend([&value, rest]),
            Err(_) => expanded.extend(["$", piece]),
        }
    }
    expanded
}

/// Expands a leading `~`.
pub fn expand_user(path: &str) -> String {
    match (path.strip_prefix('~'), std::env::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            format!("{}{rest}", home.to_string_lossy().trim_end_matches('/'))
        }
        _ => path.into(),
    }
}
