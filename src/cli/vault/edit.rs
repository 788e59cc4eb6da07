//! `pvbook vault edit`: the plain text is in a private folder for as long as the editor runs.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};
use tokio::signal::unix::SignalKind;

use super::{Replacement, close};
use crate::signals::Signals;
use crate::vault::Key;
use crate::vault::format::Envelope;

const TIME_TO_END: Duration = Duration::from_secs(2);

pub(super) fn edit(path: &Path, keys: &[Key]) -> Result<(), String> {
    let sealed = std::fs::read(path).map_err(|error| format!("cannot read it: {error}"))?;
    let envelope = Envelope::parse(&sealed).map_err(|error| error.to_string())?;
    let (plain, key) = envelope.open(keys).map_err(|error| error.to_string())?;

    let (edited, ended) = crate::cli::block_on(async { Ok(edit_draft(path, &plain).await) })
        .map_err(|_| "cannot start the editor")??;
    if let Some(signal) = ended {
        let stopped = format!(
            "stopped by signal {}; the file is unchanged",
            signal.as_raw_value()
        );
        if edited == plain {
            return Err(stopped);
        }
        let kept = rescue(&close(&edited, key, envelope.id.as_deref())?)
            .map_err(|error| format!("{stopped}: {error}"))?;
        return Err(format!(
            "{stopped}, and what the editor saved is kept, encrypted, in {}",
            kept.display()
        ));
    }
    if edited == plain {
        return Ok(());
    }
    let resealed = close(&edited, key, envelope.id.as_deref())?;
    let saved = match std::fs::read(path) {
        Ok(now) if now != sealed => {
            Err(std::io::Error::other("something else changed it meanwhile"))
        }
        _ => Replacement::write(path, resealed.as_bytes()).and_then(Replacement::commit),
    };
    saved.map_err(|error| match rescue(&resealed) {
        Ok(kept) => format!(
            "cannot save it: {error}; your edit is kept, encrypted, in {}",
            kept.display()
        ),
        Err(_) => format!("cannot save it: {error}; your edit, encrypted, is:\n{resealed}"),
    })
}

/// Gives the text as the editor left it, and the signal that ended the session, if one did.
async fn edit_draft(path: &Path, plain: &[u8]) -> Result<(Vec<u8>, Option<SignalKind>), String> {
    // Dying of a signal from here on would leave the plain text on disk.
    let mut signals =
        Signals::listen().map_err(|error| format!("cannot catch signals: {error}"))?;
    // A private folder also takes in the editor's swap and backup files.
    let folder = tempfile::Builder::new()
        .prefix("pvbook-vault-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let draft = folder
        .path()
        .join(path.file_name().unwrap_or("vault".as_ref()));
    Replacement::write(&draft, plain)
        .and_then(Replacement::commit)
        .map_err(|error| format!("cannot write a temporary file: {error}"))?;
    let ended = run_editor(&draft, &mut signals)
        .await
        .map_err(|why| why + "; the file is unchanged")?;

    let edited =
        std::fs::read(&draft).map_err(|error| format!("cannot read the edited text: {error}"))?;
    Ok((edited, ended))
}

fn rescue(sealed: &str) -> std::io::Result<PathBuf> {
    let mut file = tempfile::Builder::new()
        .prefix("pvbook-edit-")
        .suffix(".vault")
        .tempfile()?;
    file.write_all(sealed.as_bytes())?;
    Ok(file.keep()?.1)
}

async fn run_editor(draft: &Path, signals: &mut Signals) -> Result<Option<SignalKind>, String> {
    let editor = ["ANSIBLE_EDITOR", "EDITOR"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    let editor = editor.unwrap_or_else(|| "vi".into());
    let words = shell_words::split(&editor).unwrap_or_default();
    let (program, options) = words
        .split_first()
        .ok_or_else(|| format!("`{editor}` is not a command"))?;
    let cannot_run = |error| format!("cannot run `{editor}`: {error}; set EDITOR");
    let mut child = Command::new(program)
        .args(options)
        .arg(draft)
        .spawn()
        .map_err(cannot_run)?;
    loop {
        tokio::select! {
            biased;
            signal = signals.next() => {
                // The terminal sends these two to the editor as well, and they are the editor's to handle.
                if signal != SignalKind::interrupt() && signal != SignalKind::quit() {
                    stop(&mut child).await;
                    return Ok(Some(signal));
                }
            }
            status = child.wait() => {
                let status = status.map_err(cannot_run)?;
                if status.success() {
                    return Ok(None);
                }
                return match signals.after_child_failed().await {
                    Some(signal) => Ok(Some(signal)),
                    None => Err(format!("`{editor}` ended with {status}")),
                };
            }
        }
    }
}

/// The editor must be gone before its folder is removed, as it may write a recovery file while it ends.
async fn stop(editor: &mut Child) {
    if let Some(pid) = editor.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = rustix::process::kill_process(pid, Signal::TERM);
    }
    if tokio::time::timeout(TIME_TO_END, editor.wait())
        .await
        .is_err()
    {
        let _ = editor.kill().await;
    }
}
