//! Unpacking an archive that nobody has vouched for.

use std::io::{Error, Read};
use std::path::{Component, Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const LARGEST_CONTENT: u64 = 1 << 30;
const MOST_FILES: usize = 200_000;

/// `bytes` is a tar archive, which may be compressed with gzip. Nothing is written outside `folder`.
pub fn unpack(bytes: &[u8], folder: &Path) -> std::io::Result<()> {
    let stream: Box<dyn Read> = if bytes.starts_with(&GZIP) {
        Box::new(MultiGzDecoder::new(bytes))
    } else {
        Box::new(bytes)
    };
    let mut archive = Archive::new(stream);
    archive.set_mask(0o022);
    let mut total = 0_u64;
    for (index, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        total = total.saturating_add(entry.size());
        if total > LARGEST_CONTENT || index >= MOST_FILES {
            return Err(Error::other(format!(
                "it holds over {} GiB or {MOST_FILES} files",
                LARGEST_CONTENT >> 30
            )));
        }
        let path = entry.path()?.into_owned();
        if !is_below(&path) {
            return Err(Error::other(format!(
                "{} would be outside its folder",
                path.display()
            )));
        }
        let kinds = [EntryType::Regular, EntryType::Symlink, EntryType::Link];
        if kinds.contains(&entry.header().entry_type()) {
            // This refuses to write through a link that leads out of `folder`.
            entry.unpack_in(folder)?;
        }
    }
    Ok(())
}

/// Whether a relative path stays within the folder that it starts from.
pub fn is_below(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

pub fn pack(folder: &Path) -> std::io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.follow_symlinks(false);
    builder.append_dir_all(".", folder)?;
    builder.into_inner()
}

/// Fails for a symbolic link that leads out of `root`, through which a role would read or write other files.
pub fn check_links(root: &Path) -> std::io::Result<()> {
    let root = root.canonicalize()?;
    let mut folders: Vec<PathBuf> = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_symlink() {
                let target = path.canonicalize();
                let target = target.or_else(|_| {
                    path.read_link()
                        .map(|link| crate::paths::absolute(&folder.join(link)))
                })?;
                if !target.starts_with(&root) {
                    let name = path.strip_prefix(&root).unwrap_or(&path).display();
                    return Err(Error::other(format!(
                        "the link {name} leads out of its folder"
                    )));
                }
            }
        }
    }
    Ok(())
}
