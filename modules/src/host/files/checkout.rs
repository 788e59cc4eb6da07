//! The git checkouts on the control machine that sources come from. Git does not record who may read a
//! file, so the mode of a file that it tracks tells only of the umask under which it was checked out.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

/// For the root of each checkout, what it tracks. Git is asked once in a run.
static TRACKED: Mutex<BTreeMap<PathBuf, HashSet<PathBuf>>> = Mutex::new(BTreeMap::new());

/// The tracked files and the directories above them, relative to `root`; none if git cannot tell.
fn list_tracked(root: &Path) -> HashSet<PathBuf> {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z"])
        .current_dir(root)
        .stdin(Stdio::null());
    let listing = git.output().map(|output| output.stdout).unwrap_or_default();
    let mut tracked = HashSet::new();
    for name in listing
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
    {
        tracked.extend(
            Path::new(OsStr::from_bytes(name))
                .ancestors()
                .map(Path::to_owned),
        );
    }
    tracked
}

/// Whether git tracks `path`, and all that closes it to its group or to others is the checkout's umask.
pub(super) fn has_mode_from_git(path: &Path, mode: u32) -> bool {
    let Ok(path) = path.canonicalize() else {
        return false;
    };
    for root in path.ancestors() {
        // Git made `.git` under the same umask as the files, which need not be the umask of this run.
        let Ok(repository) = root.join(".git").metadata() else {
            continue;
        };
        let was_closed_by_hand = repository.mode() & !mode & 0o044 != 0;
        if was_closed_by_hand {
            return false;
        }
        let mut checkouts = TRACKED.lock().unwrap_or_else(PoisonError::into_inner);
        let tracked = checkouts
            .entry(root.to_owned())
            .or_insert_with(|| list_tracked(root));
        return path
            .strip_prefix(root)
            .is_ok_and(|name| tracked.contains(name));
    }
    false
}
