//! Snippets, ISO images and other files, which are real files under the simulator's root.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::World;
use crate::StorageSpec;
use crate::error::{Failure, Outcome, die};

/// The content types that are files, with their usual subdirectories.
const DIRECTORIES: [(&str, &str); 5] = [
    ("iso", "template/iso"),
    ("vztmpl", "template/cache"),
    ("snippets", "snippets"),
    ("import", "import"),
    ("backup", "dump"),
];

/// How file storages are laid out under the root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// One directory for each storage, which all nodes see, and which the API reports as its `path`.
    #[default]
    Shared,
    /// Each node has a file system of its own below its node root. The API reports the usual paths.
    PerNode,
}

#[derive(Clone)]
pub(crate) struct Files {
    pub root: PathBuf,
    pub layout: Layout,
}

/// One file of a storage.
pub(crate) struct Entry {
    pub volid: String,
    pub content: &'static str,
    pub path: PathBuf,
    pub size: u64,
    pub modified: u64,
}

/// The storage, content type and file name in an id such as `local:snippets/a.yml`.
pub(crate) fn split_file_volid(volid: &str) -> Option<(&str, &str, &str)> {
    let (storage, rest) = volid.split_once(':')?;
    let (content, name) = rest.split_once('/')?;
    let known = DIRECTORIES.iter().any(|(known, _)| *known == content);
    (known && !name.contains('/') && !matches!(name, "" | "." | ".."))
        .then_some((storage, content, name))
}

fn subdirectory<'a>(storage: &'a StorageSpec, content: &'a str) -> &'a str {
    let usual = DIRECTORIES
        .iter()
        .find(|(known, _)| *known == content)
        .map_or(content, |(_, usual)| usual);
    storage
        .content_dirs
        .get(content)
        .map_or(usual, |custom| custom.trim_start_matches('/'))
}

fn is_listed(content: &str, name: &str) -> bool {
    let extensions: &[&str] = match content {
        "iso" => &[".iso", ".img"],
        "vztmpl" => &[".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2", ".tar"],
        "import" => &[".ova", ".ovf", ".qcow2", ".raw", ".vmdk"],
        _ => &[""],
    };
    !name.starts_with('.')
        && extensions
            .iter()
            .any(|extension| name.to_lowercase().ends_with(extension))
}

impl Files {
    /// What to put before a path on that node to reach it on this machine.
    pub fn node_root(&self, node: &str) -> PathBuf {
        match self.layout {
            Layout::Shared => PathBuf::from("/"),
            Layout::PerNode => self.root.join("nodes").join(node),
        }
    }

    /// The storage's `path` in the API.
    pub fn reported_path(&self, storage: &StorageSpec) -> String {
        match self.layout {
            Layout::Shared => self.root.join(&storage.name).to_string_lossy().into_owned(),
            Layout::PerNode => storage.mount_point(),
        }
    }

    /// A file's `path` in the API.
    pub fn reported_file(&self, storage: &StorageSpec, content: &str, name: &str) -> String {
        format!(
            "{}/{}/{name}",
            self.reported_path(storage),
            subdirectory(storage, content)
        )
    }

    fn storage_directory(&self, node: &str, storage: &StorageSpec) -> PathBuf {
        self.node_root(node)
            .join(self.reported_path(storage).trim_matches('/'))
    }

    /// Makes the directories that activating each storage would make.
    pub fn prepare(&self, world: &World) -> io::Result<()> {
        for storage in world
            .storages
            .values()
            .filter(|storage| storage.has_files())
        {
            for node in world.nodes.keys().filter(|node| storage.is_on(node)) {
                let directory = self.storage_directory(node, storage);
                if self.layout == Layout::PerNode && storage.is_shared() && !directory.exists() {
                    let target = self.root.join("shared").join(&storage.name);
                    fs::create_dir_all(&target)?;
                    fs::create_dir_all(directory.parent().unwrap_or(&self.root))?;
                    std::os::unix::fs::symlink(target, &directory)?;
                }
                for (content, _) in DIRECTORIES
                    .iter()
                    .filter(|(content, _)| storage.holds(content))
                {
                    fs::create_dir_all(directory.join(subdirectory(storage, content)))?;
                }
            }
        }
        Ok(())
    }

    /// Where a file volume is on this machine, whether or not it exists.
    pub fn locate(&self, world: &World, node: &str, volid: &str) -> Outcome<PathBuf> {
        let Some((storage, content, name)) = split_file_volid(volid) else {
            let name = volid.split_once(':').map_or(volid, |(_, name)| name);
            return die(format!("unable to parse directory volume name '{name}'"));
        };
        match world.storage_on(node, storage)? {
            storage if storage.has_files() => Ok(self
                .storage_directory(node, storage)
                .join(subdirectory(storage, content))
                .join(name)),
            _ => die(format!("unable to parse volume name '{content}/{name}'")),
        }
    }

    pub fn existing(&self, world: &World, node: &str, volid: &str) -> Outcome<PathBuf> {
        let path = self.locate(world, node, volid)?;
        if path.is_file() {
            Ok(path)
        } else {
            die(format!("volume '{volid}' does not exist"))
        }
    }

    pub fn write(&self, world: &World, node: &str, volid: &str, bytes: &[u8]) -> Outcome<PathBuf> {
        let path = self.locate(world, node, volid)?;
        let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
        parent
            .and_then(|()| fs::write(&path, bytes))
            .map_err(|cause| cannot("write", &path, &cause))?;
        Ok(path)
    }

    /// The files of the content types that the storage holds.
    pub fn list(&self, node: &str, storage: &StorageSpec) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (content, _) in DIRECTORIES
            .into_iter()
            .filter(|(c, _)| storage.has_files() && storage.holds(c))
        {
            let directory = self
                .storage_directory(node, storage)
                .join(subdirectory(storage, content));
            for file in fs::read_dir(directory).into_iter().flatten().flatten() {
                let (name, path) = (file.file_name().to_string_lossy().into_owned(), file.path());
                let Some(meta) = fs::metadata(&path)
                    .ok()
                    .filter(|m| m.is_file() && is_listed(content, &name))
                else {
                    continue;
                };
                let modified = meta
                    .modified()
                    .ok()
                    .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
                let (volid, modified) = (
                    format!("{}:{content}/{name}", storage.name),
                    modified.unwrap_or_default(),
                );
                entries.push(Entry {
                    volid,
                    content,
                    path,
                    size: meta.len(),
                    modified: modified.as_secs(),
                });
            }
        }
        entries.sort_by(|a, b| a.volid.cmp(&b.volid));
        entries
    }

    pub fn read(path: &Path) -> Outcome<Vec<u8>> {
        fs::read(path).map_err(|cause| cannot("open", path, &cause))
    }

    pub fn remove(path: &Path) -> Outcome {
        fs::remove_file(path).map_err(|cause| cannot("unlink", path, &cause))
    }
}

fn cannot(action: &str, path: &Path, cause: &io::Error) -> Failure {
    Failure::died(format!("can't {action} '{}' - {cause}", path.display()))
}
