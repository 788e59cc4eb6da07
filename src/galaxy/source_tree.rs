//! Turning a collection's source into what ansible-galaxy would install from it.

use std::fs;
use std::path::Path;

use glob::Pattern;
use serde_json::{Value as Json, json};

/// Left out wherever they are.
const TOOL_FOLDERS: [&str; 7] = [".bzr", ".git", ".hg", ".svn", ".tox", "CVS", "__pycache__"];
/// Left out like the patterns of `build_ignore`, which are matched against a path from the top.
const ALWAYS_IGNORED: [&str; 4] = ["galaxy.yml", "*.pyc", "*.retry", "tests/output"];

/// Removes what is to be left out of `root`, and writes a manifest from `info`, the content of `galaxy.yml`.
pub fn build(root: &Path, info: &Json) -> std::io::Result<()> {
    let own = info["build_ignore"].as_array().into_iter().flatten();
    let patterns = own.filter_map(Json::as_str).chain(ALWAYS_IGNORED);
    // One star already matches across folders.
    let patterns: Vec<_> = patterns
        .filter_map(|pattern| Pattern::new(&pattern.replace("**", "*")).ok())
        .collect();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            let relative = path.strip_prefix(root).unwrap_or(&path);
            let is_ignored = TOOL_FOLDERS.iter().any(|name| entry.file_name() == *name)
                || patterns
                    .iter()
                    .any(|pattern| pattern.matches_path(relative));
            match (entry.file_type()?.is_dir(), is_ignored) {
                (true, true) => fs::remove_dir_all(&path)?,
                (true, false) => folders.push(path),
                (false, true) => fs::remove_file(&path)?,
                (false, false) => {}
            }
        }
    }
    let manifest = json!({"collection_info": info, "format": 1});
    // `create_new` does not write through a link of that name.
    let file = fs::File::create_new(root.join("MANIFEST.json"))?;
    Ok(serde_json::to_writer_pretty(file, &manifest)?)
}
