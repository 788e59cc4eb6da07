//! Reads a text file however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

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

    /// Decodes a file's or a program's bytes, and decrypts them if they are a Vault.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Arc<Self>, Diagnostic> {
        let text = decode(path, bytes)?;
        let envelope = text.trim_start().as_bytes();
        if !vault::is_encrypted(envelope) {
            return Ok(Self::new(path, text));
        }
        let plain = vault::decrypt(envelope).map_err(|error| {
            Diagnostic::new(format!("cannot decrypt {}", shown(path))).cause(error.to_string())
        })?;
        Ok(Self::secret(path, decode(path, plain)?))
    }

    fn build(path: PathBuf, text: String, secret: bool) -> Arc<Self> {
        Arc::new(Self { path, text, secret, line_starts: OnceLock::new() })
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
            std::iter::once(0).chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let line = starts.partition_point(|&start| start <= offset);
        (line, starts.get(line.saturating_sub(1)).copied().unwrap_or(0))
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
    let inside = path.strip_prefix(HERE.get_or_init(|| std::env::current_dir().unwrap_or_default()));
    inside.ok().filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(path).display().to_string()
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
            .cause(format!("the limit for a text file is {} MiB", MAX_FILE_BYTES >> 20))
            .help("split it into several files"));
    }
    Source::from_bytes(path, bytes)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Diagnostic {
    let failed = Diagnostic::new(format!("cannot read {}", shown(path)));
    if error.kind() != std::io::ErrorKind::NotFound {
        return failed.cause(error.to_string());
    }
    let folder = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let neighbours = std::fs::read_dir(folder).into_iter().flatten().flatten().take(1000);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    failed
        .cause("there is no such file")
        .suggest(&name, neighbours.filter_map(|entry| entry.file_name().into_string().ok()))
}

fn decode(path: &Path, bytes: Vec<u8>) -> Result<String, Diagnostic> {
    let wide = match bytes.as_slice() {
        [0xFF, 0xFE, 0, 0, ..] => Some(utf32(&bytes, u32::from_le_bytes)),
        [0, 0, 0xFE, 0xFF, ..] => Some(utf32(&bytes, u32::from_be_bytes)),
        // Without a mark, the zero half of a first ASCII character gives UTF-16 away.
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => Some(utf16(&bytes, u16::from_le_bytes)),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => Some(utf16(&bytes, u16::from_be_bytes)),
        _ => None,
    };
    let mut text = match wide {
        Some(text) => text.ok_or_else(|| {
            Diagnostic::new(format!("{} is not text", shown(path)))
                .cause("it begins like UTF-16 or UTF-32, but the rest is damaged or cut short")
                .help("save it as UTF-8")
        })?,
        None => String::from_utf8(bytes).map_err(|error| {
            let at = error.utf8_error().valid_up_to();
            let before = String::from_utf8_lossy(error.as_bytes().get(..at).unwrap_or_default());
            Diagnostic::new(format!("{} is not UTF-8", shown(path)))
                .at(&Span::new(&Source::secret(path, before), at..at))
                .cause("a byte here is in another encoding, such as Latin-1 or Windows-1252")
                .help("save it as UTF-8")
        })?,
    };
    text.drain(..text.len() - text.trim_start_matches('\u{FEFF}').len());
    if text.contains('\r') {
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    if let Some(at) = text.find('\0') {
        return Err(Diagnostic::new(format!("{} is not text", shown(path)))
            .at(&Span::new(&Source::secret(path, text), at..at))
            .cause("it holds a NUL byte")
            .help("save it as UTF-8"));
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok).collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().copied().map(unit).map(char::from_u32).collect()
}
