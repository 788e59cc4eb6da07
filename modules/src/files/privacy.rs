//! How private a source is, so that a copy for which the task gives no `mode` is as private.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use super::File;

/// The mode of a new file on the control machine. Asking for the umask would mean setting it, under the
/// feet of other threads.
static ORDINARY_MODE: LazyLock<u32> = LazyLock::new(|| {
    let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile();
    file.and_then(|file| file.as_file().metadata()).map_or(0o644, |metadata| metadata.permissions().mode())
});

#[derive(Clone, Copy, Default)]
pub(crate) struct Privacy {
    /// All permissions of the group, and of others, if they may not read the source.
    closed: u32,
    /// Somebody made it so. Under a strict umask, a checkout's /etc/hosts is as private as its keys.
    deliberate: bool,
}

impl Privacy {
    pub fn of_remote(mode: u32) -> Self {
        let group = if mode & 0o040 == 0 { 0o070 } else { 0 };
        let others = if mode & 0o004 == 0 { 0o007 } else { 0 };
        Self { closed: group | others, deliberate: true }
    }

    pub fn of_local(mode: u32) -> Self {
        let closed = Self::of_remote(mode).closed;
        Self { closed, deliberate: closed != 0 && closed & *ORDINARY_MODE & 0o044 != 0 }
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
}
