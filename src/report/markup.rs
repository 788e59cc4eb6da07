//! What the JUnit and HTML reports share: escaping, and the file that they go to.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::terminal;
use crate::secrets;

/// Masked, and safe both as content and in a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in secrets::printable(text).chars() {
        match c {
            '&' | '<' | '>' | '"' | '\'' | '\n' => {
                escaped.push_str(&format!("&#{};", u32::from(c)))
            }
            // XML cannot hold these at all.
            '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Opened before the run, so that a bad path stops it while nothing has been changed.
pub(super) struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self, String> {
        let failed = |error| format!("cannot write {}: {error}", path.display());
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).map_err(failed)?;
        }
        let file = File::create(path).map_err(failed)?;
        Ok(Self {
            path: path.to_owned(),
            file,
        })
    }

    pub fn write(&mut self, text: &str) {
        if let Err(error) = self.file.write_all(text.as_bytes()) {
            terminal::lost(std::io::Error::other(format!(
                "cannot write {}: {error}",
                self.path.display()
            )));
        }
    }
}
