//! How private a source is, so that a copy for which the task gives no `mode` is as private.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use super::File;
use super::checkout::has_mode_from_git;

/// The mode of a new file on the control machine. Asking for the umask would mean setting it, under the
/// feet of other threads.
static ORDINARY_MODE: LazyLock<u32> = LazyLock::new(|| {
    let file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile();
    file.and_then(|file| file.as_file().metadata())
        .map_or(0o644, |metadata| metadata.permissions().mode())
});

#[derive(Clone, Copy, Default)]
pub(crate) struct Privacy {
    /// The permission bits to withhold: all of the group's if it may not read the source, and likewise for others.
    closed: u32,
    /// Whether somebody chose the source's mode. A strict umask on this machine makes every file private, so such a
    /// mode says nothing about the content.
    deliberate: bool,
}

impl Privacy {
    pub fn of_remote(mode: u32) -> Self {
        let group = if mode & 0o040 == 0 { 0o070 } else { 0 };
        let others = if mode & 0o004 == 0 { 0o007 } else { 0 };
        Self {
            closed: group | others,
            deliberate: true,
        }
    }

    pub fn of_local(path: &Path, mode: u32) -> Self {
        let closed = Self::of_remote(mode).closed;
        if closed == 0 || has_mode_from_git(path, mode) {
            return Self::default();
        }
        Self {
            closed,
            deliberate: closed & *ORDINARY_MODE & 0o044 != 0,
        }
    }

    pub fn of_vault() -> Self {
        Self::of_remote(0o600)
    }

    /// The permissions that the copy at `file` must not have. One that is there and closed to others
    /// keeps its mode, as somebody chose which group may read it.
    pub fn withheld_from(self, file: &File) -> u32 {
        match &file.entry {
            Some(entry) if entry.mode() & 0o004 == 0 || !self.deliberate => 0,
            _ => self.closed,
        }
    }

    /// For a task without `argument`, a warning if `file` is closed only for the umask of the control machine.
    pub fn umask_warning(self, file: &File, argument: &str) -> Option<String> {
        if self.deliberate || self.withheld_from(file) & !file.umask & 0o044 == 0 {
            return None;
        }
        Some(format!(
            "{} is made private, as your umask makes its source; give `{argument}` if other users must read it",
            file.path
        ))
    }
}
