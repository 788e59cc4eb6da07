//! `pvbook vault edit`: the plain text is in a private folder for as long as the editor runs.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{close, replace};
use crate::vault::Key;
use crate::vault::format::Envelope;

pub(super) fn edit(path: &Path, keys: &[Key]) -> Result<(), String> {
    let sealed = std::fs::read(path).map_err(|error| format!("cannot read it: {error}"))?;
    let envelope = Envelope::parse(&sealed).map_err(|error| error.to_string())?;
    let (plain, key) = envelope.open(keys).map_err(|error| error.to_string())?;

    // A private folder also takes in the editor's swap and backup files.
    let folder = tempfile::Builder::new()
        .prefix("pvbook-vault-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let draft = folder.path().join(path.file_name().unwrap_or("vault".as_ref()));
    replace(&draft, &plain).map_err(|error| format!("cannot write a temporary file: {error}"))?;
    run_editor(&draft).map_err(|why| why + "; the file is unchanged")?;

    let edited = std::fs::read(&draft).map_err(|error| format!("cannot read the edited text: {error}"))?;
    if edited == plain {
        return Ok(());
    }
    let resealed = close(&edited, key, envelope.id.as_deref())?;
    let saved = match std::fs::read(path) {
        Ok(now) if now != sealed => Err(std::io::Error::other("something else changed it meanwhile")),
        _ => replace(path, resealed.as_bytes()),
    };
    saved.map_err(|error| match rescue(&resealed) {
        Ok(kept) => format!("cannot save it: {error}; your edit is kept, encrypted, in {}", kept.display()),
        Err(_) => format!("cannot save it: {error}; your edit, encrypted, is:\n{resealed}"),
    })
}

fn rescue(sealed: &str) -> std::io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("pvbook-edit-").suffix(".vault").tempfile()?;
    file.write_all(sealed.as_bytes())?;
    Ok(file.keep()?.1)
}

fn run_editor(draft: &Path) -> Result<(), String> {
    let editor = ["ANSIBLE_EDITOR", "EDITOR"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let editor = editor.unwrap_or_else(|| "vi".into());
    let words = shell_words::split(&editor).unwrap_or_default();
    let (program, options) = words.split_first().ok_or_else(|| format!("`{editor}` is not a command"))?;
    let status = crate::cli::block_on(async {
        // Ctrl-C is the editor's to handle. Dying of it here would leave the plain text on disk.
        let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt());
        Ok(std::process::Command::new(program).args(options).arg(draft).status())
    });
    match status {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("`{editor}` ended with {status}")),
        Ok(Err(error)) => Err(format!("cannot run `{editor}`: {error}; set EDITOR")),
        Err(_) => Err("cannot start the editor".into()),
    }
}
