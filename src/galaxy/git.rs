//! One commit of a git repository, as an archive.

use std::path::Path;
use std::process::{Command, Stdio};

use super::{Result, cannot, shown};
use crate::source::Diagnostic;

fn git(folder: &Path, url: &str, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    command
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .stdin(Stdio::null());
    let output = command.output().map_err(cannot("run", Path::new("git")))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr).replace(url, &shown(url));
    Err(Diagnostic::new(format!("cannot fetch {}", shown(url))).cause(said.trim().to_owned()))
}

/// `version` is a branch, a tag or a commit; by default the repository's own branch.
/// Unless `is_whole`, the files that the repository marks with `export-ignore` are left out.
pub fn archive(url: &str, version: Option<&str>, is_whole: bool) -> Result<Vec<u8>> {
    let clone = tempfile::tempdir().map_err(cannot("make", &std::env::temp_dir()))?;
    let folder = clone.path().to_string_lossy();
    git(
        Path::new("."),
        url,
        &["clone", "--quiet", "--bare", "--", url, &folder],
    )?;
    if is_whole {
        let info = clone.path().join("info");
        std::fs::create_dir_all(&info)
            .and_then(|()| {
                std::fs::write(info.join("attributes"), "* -export-ignore -export-subst\n")
            })
            .map_err(cannot("write to", &info))?;
    }
    git(
        clone.path(),
        url,
        &["archive", "--end-of-options", version.unwrap_or("HEAD")],
    )
}
