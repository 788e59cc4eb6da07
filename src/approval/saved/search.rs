//! Finds the files that a run may read although its plan has not, such as the templates of a host that is yet to be.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

/// Where Ansible looks, beside a playbook and in a role.
const ROLE_FOLDERS: [&str; 8] = [
    "tasks",
    "handlers",
    "defaults",
    "vars",
    "meta",
    "templates",
    "files",
    "library",
];
const VARS_FOLDERS: [&str; 2] = ["group_vars", "host_vars"];
/// Ends the walk of a folder that links to itself.
const DEEPEST: usize = 32;

/// The folders whose files all count, whether or not they exist yet.
pub fn folders<'a>(
    playbook_dirs: &BTreeSet<PathBuf>,
    inventories: &[PathBuf],
    sources: impl Iterator<Item = &'a PathBuf>,
) -> BTreeSet<PathBuf> {
    let mut roles = playbook_dirs.clone();
    for folder in sources.filter_map(|source| source.parent()) {
        let parts = ["tasks", "meta", "defaults"];
        if parts.iter().any(|part| folder.ends_with(part)) {
            roles.extend(folder.parent().map(Path::to_owned));
        }
    }
    let mut folders = BTreeSet::new();
    for role in &roles {
        folders.extend(ROLE_FOLDERS.map(|part| role.join(part)));
    }
    let mut beside: Vec<&Path> = playbook_dirs.iter().map(PathBuf::as_path).collect();
    for inventory in inventories.iter().filter(|source| source.exists()) {
        if inventory.is_dir() {
            beside.push(inventory);
        } else {
            beside.extend(inventory.parent());
        }
    }
    for dir in beside {
        folders.extend(VARS_FOLDERS.map(|part| dir.join(part)));
    }
    folders
}

/// All files below `folder`, except hidden ones and what editors and Python leave behind.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![(folder.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = entry.path();
            if name.starts_with('.') || name.ends_with('~') || name == "__pycache__" {
                continue;
            }
            if path.is_file() {
                files.push(path);
            } else if depth < DEEPEST {
                folders.push((path, depth + 1));
            }
        }
    }
    files
}

/// The files and folders that a task file or a template names, as seen from any of `dirs`. A template in a name
/// stands for any text.
pub fn named_in<'a>(text: &str, dirs: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    static PATTERNS: LazyLock<Option<[Regex; 3]>> = LazyLock::new(|| {
        let name = r"((?:[\w./-]|\{\{[^{}]*\}\})+)";
        let argument = r#"\b(?:src|file|script|include_tasks|include_vars)["']?\s*[:=]\s*["']?"#;
        let lookup = r#"\(\s*["'][\w.]*(?:template|file)["']\s*,\s*["']"#;
        let statement = r#"\{%[-+]?\s*(?:include|import|extends|from)\s+["']"#;
        Some([
            Regex::new(&format!("(?:{argument}|{lookup}|{statement}){name}")).ok()?,
            Regex::new(r"^\{\{\s*playbook_dir\s*\}\}/").ok()?,
            Regex::new(r"(?:\{\{[^{}]*\}\})+").ok()?,
        ])
    });
    let Some([mention, playbook_dir, template]) = &*PATTERNS else {
        return Vec::new();
    };
    let mut patterns = BTreeSet::new();
    for name in mention.captures_iter(text).filter_map(|found| found.get(1)) {
        let name = playbook_dir.replace(name.as_str(), "");
        let pattern = template.replace_all(&name, "*").into_owned();
        // Anything else would match the whole project.
        let is_specific = pattern.ends_with(char::is_alphanumeric)
            || (!pattern.contains('*') && pattern.contains(char::is_alphanumeric));
        if is_specific && !pattern.starts_with('/') {
            patterns.insert(pattern);
        }
    }
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let mut found = Vec::new();
    for dir in dirs {
        let dir = glob::Pattern::escape(&dir.to_string_lossy());
        for pattern in &patterns {
            let paths = glob::glob_with(&format!("{dir}/{pattern}"), options);
            found.extend(paths.into_iter().flatten().flatten());
        }
    }
    found
}
