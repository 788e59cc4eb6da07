//! Reads a text file however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::read_log::{self, ReadAs};
use super::{Diagnostic, Span};
use crate::vault;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Text with `\n` line ends and no byte-order mark, and where it came from.
pub struct Source {
    path: PathBuf,
    text: String,
    secret: bool,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    /// Text that is in no file, such as a command-line argument. `name` stands in for the path.
    pub fn new(name: impl Into<PathBuf>, text: impl Into<String>) -> Arc<Self> {
        Self::build(name.into(), text.into(), false)
    }

    /// Like [`Source::new`], for text that no message may quote.
    pub fn secret(name: impl Into<PathBuf>, text: impl Into<String>) -> Arc<Self> {
        Self::build(name.into(), text.into(), true)
    }

    /// Decodes a file's bytes, and decrypts them if they are a Vault.
    fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Arc<Self>, Diagnostic> {
        let text = decode(path, &bytes)?;
        let envelope = text.trim_start().as_bytes();
        if !vault::is_encrypted(envelope) {
            return Ok(Self::new(path, text));
        }
        let plain = vault::decrypt(envelope).map_err(|error| {
            Diagnostic::new(format!("cannot decrypt {}", shown(path))).cause(error.to_string())
        })?;
        Ok(Self::secret(path, decode(path, &plain)?))
    }

    fn build(path: PathBuf, text: String, secret: bool) -> Arc<Self> {
        Arc::new(Self {
            path,
            text,
            secret,
            line_starts: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the text was decrypted, and so must not be shown.
    pub fn is_secret(&self) -> bool {
        self.secret
    }

    /// The number, from 1, and the first byte of the line that holds byte `offset`.
    pub(super) fn line_at(&self, offset: usize) -> (usize, usize) {
        let starts = self.line_starts.get_or_init(|| {
            std::iter::once(0)
                .chain(self.text.match_indices('\n').map(|(at, _)| at + 1))
                .collect()
        });
        let line = starts.partition_point(|&start| start <= offset);
        (
            line,
            starts.get(line.saturating_sub(1)).copied().unwrap_or(0),
        )
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// A path as messages give it: from the current folder, if it is inside that.
pub fn shown(path: &Path) -> String {
    static HERE: OnceLock<PathBuf> = OnceLock::new();
    let inside =
        path.strip_prefix(HERE.get_or_init(|| std::env::current_dir().unwrap_or_default()));
    inside
        .ok()
        .filter(|inside| !inside.as_os_str().is_empty())
        .unwrap_or(path)
        .display()
        .to_string()
}

/// Reads one of the user's text files.
pub fn read(path: impl AsRef<Path>) -> Result<Arc<Source>, Diagnostic> {
    let path = path.as_ref();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Diagnostic::new(format!("{} is too large", shown(path)))
            .cause(format!(
                "the limit for a text file is {} MiB",
                MAX_FILE_BYTES >> 20
            ))
            .help("split it into several files"));
    }
    read_log::note(path, ReadAs::Source);
    Source::from_bytes(path, bytes)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Diagnostic {
    let failed = Diagnostic::new(format!("cannot read {}", shown(path)));
    if error.kind() != std::io::ErrorKind::NotFound {
        return failed.cause(error.to_string());
    }
    let folder = path
        .parent()
        .filter(|dir| !dir.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let entries = || {
        std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(1000)
    };
    let name = path.file_name().unwrap_or_default();
    let failed = failed.cause("there is no such file");
    // `fleet.yml` for `playbooks/fleet.yml`.
    let below = entries().map(|entry| path.with_file_name(entry.file_name()).join(name));
    let mut below: Vec<_> = below
        .filter(|file| file.is_file())
        .map(|file| shown(&file))
        .collect();
    below.sort();
    if !below.is_empty() {
        return failed.help(format!("did you mean `{}`?", below.join("` or `")));
    }
    failed.suggest(
        &name.to_string_lossy(),
        entries().filter_map(|entry| entry.file_name().into_string().ok()),
    )
}

/// UTF-8, or UTF-16 after a byte-order mark. Nothing is guessed.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, Diagnostic> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{FEFF}');
    let text = text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let (at, expected, cause) = if let Some(at) = text.find('\0') {
        (
            at,
            "text",
            "it holds a NUL byte, as UTF-32 does, and UTF-16 without a byte-order mark",
        )
    } else if malformed {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        (
            at,
            encoding.name(),
            "a byte here is damaged, or in another encoding such as Windows-1252",
        )
    } else {
        return Ok(text);
    };
    Err(
        Diagnostic::new(format!("{} is not {expected}", shown(path)))
            .at(&Span::new(&Source::secret(path, text), at..at))
            .cause(cause)
            .help("save it as UTF-8"),
    )
}
