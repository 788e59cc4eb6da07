//! `pvbook vault`: encrypts, decrypts, shows and edits files as `ansible-vault` does.
//!
//! Every file is converted and written beside itself before any is replaced, by a rename.

mod edit;

use std::io::{IsTerminal, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Exit, Failure};
use crate::config::Settings;
use crate::report;
use crate::signals::Signals;
use crate::source::{self, Diagnostic};
use crate::vault::format::{Envelope, seal};
use crate::vault::{Key, Passwords, Prompt, is_encrypted};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Encrypt files in place
    Encrypt {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        encryption: EncryptionFlags,
    },
    /// Decrypt files in place
    Decrypt {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        passwords: Passwords,
    },
    /// Print the plain text of encrypted files
    View {
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        passwords: Passwords,
    },
    /// Change an encrypted file in $EDITOR
    Edit {
        #[arg(value_name = "FILE")]
        path: PathBuf,
        #[command(flatten)]
        passwords: Passwords,
    },
    /// Encrypt files with a new password
    Rekey {
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
        /// The new password, as --vault-id takes it. Without this or the next, it is asked for
        #[arg(long, value_name = "[ID@]SOURCE")]
        new_vault_id: Option<String>,
        /// A file or a program that gives the new password
        #[arg(long, value_name = "FILE", conflicts_with = "new_vault_id")]
        new_vault_password_file: Option<String>,
        #[command(flatten)]
        passwords: Passwords,
    },
    /// Print a `!vault` value to paste into YAML
    #[command(alias = "encrypt_string")]
    EncryptString {
        /// The secret; without it, standard input, which keeps it out of the shell's history
        text: Option<String>,
        /// The variable's name
        #[arg(short, long, alias = "stdin-name")]
        name: Option<String>,
        #[command(flatten)]
        encryption: EncryptionFlags,
    },
}

#[derive(clap::Args)]
struct Files {
    /// `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    paths: Vec<PathBuf>,
    /// Write there, or with `-` to standard output, and leave the file as it is
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
struct EncryptionFlags {
    /// Which of several vault ids to encrypt with
    #[arg(long, value_name = "ID")]
    encrypt_vault_id: Option<String>,
    #[command(flatten)]
    passwords: Passwords,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = super::settings()?;
    match &args.action {
        Action::Encrypt { files, encryption } => {
            let key = encryption.key(&settings)?;
            files.convert("Encrypted", &|plain| {
                if is_encrypted(plain) {
                    Err("it is already encrypted".into())
                } else {
                    close(plain, &key, key.id.as_deref()).map(Into::into)
                }
            })?;
        }
        Action::Decrypt { files, passwords } => {
            let keys = keys(passwords, &settings, Prompt::Once)?;
            files.convert("Decrypted", &|sealed| open(sealed, &keys))?;
        }
        Action::View { paths, passwords } => {
            let keys = keys(passwords, &settings, Prompt::Once)?;
            for path in paths {
                report::out_verbatim(
                    &read(path)
                        .and_then(|sealed| open(&sealed, &keys))
                        .map_err(about(path))?,
                );
            }
        }
        Action::Edit { path, passwords } => {
            edit::edit(path, &keys(passwords, &settings, Prompt::Once)?).map_err(about(path))?;
        }
        Action::Rekey {
            paths,
            new_vault_id,
            new_vault_password_file,
            passwords,
        } => {
            let old_keys = keys(passwords, &settings, Prompt::Once)?;
            let new_password = Passwords {
                vault_id: Vec::from_iter(new_vault_id.clone()),
                vault_password_file: Vec::from_iter(new_vault_password_file.clone()),
                ask_vault_pass: false,
            };
            // The settings name the old password.
            let new_keys = keys(&new_password, &Settings::default(), Prompt::Twice)?;
            let key = new_keys.first().ok_or("there is no new password")?;
            let files = Files {
                paths: paths.clone(),
                output: None,
            };
            files.convert("Rekeyed", &|sealed| {
                close(&open(sealed, &old_keys)?, key, key.id.as_deref()).map(Into::into)
            })?;
        }
        Action::EncryptString {
            text,
            name,
            encryption,
        } => {
            let key = encryption.key(&settings)?;
            let plain = match text {
                Some(text) => text.clone().into(),
                None if std::io::stdin().is_terminal() => {
                    report::ask("Secret: ", true)?.unwrap_or_default().into()
                }
                None => read(Path::new("-"))?,
            };
            if plain.is_empty() {
                return Err("the text to encrypt is empty".into());
            }
            let label = name
                .as_ref()
                .map(|name| format!("{name}: "))
                .unwrap_or_default();
            let sealed = close(&plain, &key, key.id.as_deref())?;
            let body: String = sealed
                .lines()
                .map(|line| format!("          {line}\n"))
                .collect();
            report::out_verbatim(format!("{label}!vault |\n{body}").as_bytes());
        }
    }
    Ok(Exit::Done)
}

fn about(path: &Path) -> impl Fn(String) -> String {
    move |why| format!("{}: {why}", path.display())
}

/// Asks for a password if nothing names one.
fn keys(passwords: &Passwords, settings: &Settings, prompt: Prompt) -> Result<Vec<Key>, Failure> {
    let mut configured = settings.vault_sources();
    if settings.ask_vault_pass || passwords.is_empty() && configured.is_empty() {
        configured.push("prompt".into());
    }
    let keys = passwords.read(&configured, prompt)?;
    for key in &keys {
        if prompt == Prompt::Twice
            && let Some(file) = &key.marked_file
        {
            let message = format!(
                "{file} begins with a byte-order mark, which Ansible takes as part of the password"
            );
            let help = "save it as UTF-8 without one, to open this vault with Ansible";
            source::warn(Diagnostic::new(message).help(help));
        }
    }
    Ok(keys)
}

impl EncryptionFlags {
    fn key(&self, settings: &Settings) -> Result<Key, Failure> {
        let mut keys = keys(&self.passwords, settings, Prompt::Twice)?;
        let known = keys.iter().map(Key::name).collect::<Vec<_>>().join(", ");
        match self
            .encrypt_vault_id
            .as_ref()
            .or(settings.vault_encrypt_identity.as_ref())
        {
            Some(wanted) => keys
                .into_iter()
                .find(|key| key.name() == wanted)
                .ok_or_else(|| {
                    format!("there is no vault id `{wanted}`; there is: {known}").into()
                }),
            None if keys.len() == 1 => Ok(keys.remove(0)),
            None => Err(format!(
                "there are several vault passwords ({known}); choose one with --encrypt-vault-id"
            )
            .into()),
        }
    }
}

type Conversion<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, String>;

impl Files {
    fn convert(&self, done: &str, conversion: Conversion) -> Result<(), Failure> {
        if self.output.is_some() && self.paths.len() > 1 {
            return Err("--output takes only one input file".into());
        }
        let converted = self.paths.iter().map(|path| {
            read(path)
                .and_then(|bytes| conversion(&bytes))
                .map_err(|why| about(path)(why) + "; no file was changed")
        });
        let converted = converted.collect::<Result<Vec<_>, _>>()?;
        if self
            .output
            .as_deref()
            .or(self.paths.first().map(PathBuf::as_path))
            != Some(Path::new("-"))
        {
            // A signal must not leave a temporary file behind, so the few writes that remain go on through it.
            super::block_on(async {
                Signals::listen().map_err(|error| format!("cannot catch signals: {error}").into())
            })?;
        }
        let cannot_write =
            |target: &Path, error| format!("cannot write {}: {error}", target.display());
        let mut replacements = Vec::new();
        for (path, bytes) in self.paths.iter().zip(converted) {
            let target = self.output.as_ref().unwrap_or(path);
            if target == Path::new("-") {
                report::out_verbatim(&bytes);
            } else {
                let replacement = Replacement::write(target, &bytes)
                    .map_err(|error| cannot_write(target, error) + "; no file was changed")?;
                replacements.push((target, replacement));
            }
        }
        for (target, replacement) in replacements {
            replacement
                .commit()
                .map_err(|error| cannot_write(target, error))?;
            report::err(&format!("{done} {}", target.display()));
        }
        Ok(())
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let content = if path == Path::new("-") {
        let mut piped = Vec::new();
        std::io::stdin().read_to_end(&mut piped).map(|_| piped)
    } else {
        std::fs::read(path)
    };
    content.map_err(|error| format!("cannot read it: {error}"))
}

fn open(sealed: &[u8], keys: &[Key]) -> Result<Vec<u8>, String> {
    Envelope::parse(sealed)
        .and_then(|envelope| Ok(envelope.open(keys)?.0))
        .map_err(|error| error.to_string())
}

fn close(plain: &[u8], key: &Key, id: Option<&str>) -> Result<String, String> {
    seal(plain, key.password(), id, None).map_err(|error| error.to_string())
}

/// A file's new content, which waits beside it.
struct Replacement {
    temporary: tempfile::TempPath,
    path: PathBuf,
}

impl Replacement {
    /// Follows a link, and keeps the owner. Plain text is only for its owner to read.
    fn write(path: &Path, bytes: &[u8]) -> std::io::Result<Self> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let old = path.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(std::io::Error::other(
                "it is not a regular file; `--output -` prints",
            ));
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(bytes)?;
        if let Some(old) = old {
            // Only root may give a file away; anyone else becomes its owner, as with an editor.
            let _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            let mode = old.mode() & if is_encrypted(bytes) { 0o777 } else { 0o700 };
            file.as_file()
                .set_permissions(PermissionsExt::from_mode(mode))?;
        }
        file.as_file().sync_all()?;
        Ok(Self {
            temporary: file.into_temp_path(),
            path,
        })
    }

    fn commit(self) -> std::io::Result<()> {
        Ok(self.temporary.persist(self.path)?)
    }
}
