//! What only a shell on a node can tell or do: the contents and checksums of the files on its storages.

mod checksum;
mod files;

pub use checksum::sha256;
pub use files::NodeFile;
use pvbook_remote::{Output, lines_of};

use crate::{Error, Result};

/// The output of a script that exited with 0. Otherwise an error that says "cannot `what`".
pub fn succeeded(what: &str, output: Output) -> Result<Output> {
    if output.status == 0 {
        return Ok(output);
    }
    Err(
        Error::failed(format!("cannot {what}: {}", output.complaint()))
            .with("rc", output.status)
            .with("stdout", output.stdout_text())
            .with("stdout_lines", lines_of(&output.stdout_text()))
            .with("stderr", output.stderr_text())
            .with("stderr_lines", lines_of(&output.stderr_text())),
    )
}
