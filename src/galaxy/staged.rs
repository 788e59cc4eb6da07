//! Roles and collections that are unpacked, and wait to be moved into their places.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::requirements::{Origin, Requirement};
use super::{Result, Server, archive, cannot, git, shown};
use crate::source::Diagnostic;

#[derive(Default)]
pub struct Work {
    /// Each is on the file system of the places that it holds files for.
    scratch_folders: Vec<TempDir>,
    /// From where, and to where.
    moves: Vec<(PathBuf, PathBuf)>,
    lines: Vec<String>,
}

/// The archive of a requirement that names its own source.
pub async fn fetch(requirement: &Requirement, server: &Server) -> Result<Vec<u8>> {
    let source = &requirement.source;
    match requirement.origin {
        Origin::Git => {
            let url = source.split('#').next().unwrap_or_default();
            git::archive(
                url,
                requirement.version.as_deref(),
                requirement.is_collection(),
            )
        }
        Origin::Folder => {
            archive::pack(Path::new(source)).map_err(cannot("read", Path::new(source)))
        }
        _ if source.starts_with("http") && source.contains("://") => server.download(source).await,
        _ if source.contains("://") && !source.starts_with("file://") => {
            let error = requirement.error(format!("cannot fetch {}", shown(source)));
            Err(error.help("an archive comes over http or https; write `git+` before a repository"))
        }
        _ => {
            let path = Path::new(source.trim_start_matches("file://"));
            std::fs::read(path).map_err(cannot("read", path))
        }
    }
}

impl Work {
    fn scratch_folder(&mut self, within: &Path) -> Result<PathBuf> {
        std::fs::create_dir_all(within).map_err(cannot("make", within))?;
        let made = tempfile::Builder::new()
            .prefix(".pvbook-")
            .tempdir_in(within);
        let folder = made.map_err(cannot("write to", within))?;
        let path = folder.path().join("files");
        self.scratch_folders.push(folder);
        Ok(path)
    }

    /// Returns a new folder in `within` that has the archive's files.
    pub fn unpack(&mut self, bytes: &[u8], source: &str, within: &Path) -> Result<PathBuf> {
        let folder = self.scratch_folder(within)?;
        std::fs::create_dir(&folder)
            .and_then(|()| archive::unpack(bytes, &folder))
            .map_err(|error| {
                Diagnostic::new(format!("cannot unpack {}", shown(source))).cause(error.to_string())
            })?;
        Ok(folder)
    }

    pub fn install(&mut self, title: &str, files: PathBuf, place: PathBuf) -> Result<()> {
        archive::check_links(&files).map_err(|error| {
            Diagnostic::new(format!("cannot install {title}")).cause(error.to_string())
        })?;
        // A link is somebody's working copy, and so is a checkout.
        if place.is_symlink() || place.join(".git").exists() {
            let problem = format!(
                "{} is a link or a git checkout, so it is not replaced",
                place.display()
            );
            return Err(Diagnostic::new(problem).help("move it away first"));
        }
        self.lines
            .push(format!("installed {title} in {}", place.display()));
        self.moves.push((files, place));
        Ok(())
    }

    pub fn keep(&mut self, title: &str, place: &Path) {
        self.lines
            .push(format!("{title} is in {} already", place.display()));
    }

    pub fn note(&mut self, line: String) {
        self.lines.push(line);
    }

    /// Moves all into place, or else puts back what it has moved. Returns a line about each.
    pub fn commit(mut self) -> Result<Vec<String>> {
        let mut renames = Vec::new();
        for (files, place) in std::mem::take(&mut self.moves) {
            let parent = place.parent().unwrap_or(&place);
            std::fs::create_dir_all(parent).map_err(cannot("make", parent))?;
            if place.exists() {
                renames.push((place.clone(), self.scratch_folder(parent)?));
            }
            renames.push((files, place));
        }
        for (done, (from, to)) in renames.iter().enumerate() {
            if let Err(error) = std::fs::rename(from, to) {
                for (from, to) in renames.iter().take(done).rev() {
                    let _ = std::fs::rename(to, from);
                }
                return Err(cannot("move", from)(error));
            }
        }
        Ok(self.lines)
    }
}
